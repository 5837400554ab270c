"""The papers' tables on the user's data: each method of a preset, with shared stages computed once."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.build import build_tier
from dpatch.ann.lookup import Index, Request, look_up
from dpatch.data.batches import Batch, TrainingImages, UsersImages, cut
from dpatch.data.ingest import Preparation
from dpatch.data.sources import Source
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.planes import resized
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.results import Evaluation, Predictions
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import scratch
from dpatch.settings import Settings
from dpatch.store.files import digest
from dpatch.verbs.fit import Training
from dpatch.verbs.predict import evaluate

WHOLE_IMAGE = "whole image, nearest neighbour"

# The baseline compares images as squares of at most this side.
_WHOLE_SIDE = 32


class Row(NamedTuple):
    method: str
    evaluation: Evaluation
    seconds: float  # to fit and evaluate, beyond the stages that rows above computed


def methods(training: Training) -> dict[str, Settings]:
    """The baseline, which takes only the images' settings from its recipe, then the preset's methods."""
    return {WHOLE_IMAGE: training.first} | _patch_methods(training)


def _patch_methods(training: Training) -> dict[str, Settings]:
    base = training.first
    if base.preset == "auto":
        return training.recipes
    plain = replace(base, distance="euclidean", rule="vote")
    if base.preset == "deselaers2005":
        rules = {
            "nearest neighbour": "nearest",
            "naive Bayes": "naive-bayes",
            "Gaussian": "gaussian",
            "log-linear": "loglinear",
        }
        return {"patch search, direct voting": plain} | {
            name: replace(plain, rule=rule) for name, rule in rules.items()
        }
    size, side = base.patch_size, base.height or base.size or training.seen.shorter_side
    scales = base.scales or tuple(
        range(size, min(2 * size, max(side, size)) + 1, max(min(size // 2, side - size), 1))
    )
    return {
        "direct voting": replace(plain, scales=()),
        "kernel density": replace(plain, scales=(), rule="kernel"),
        "multi-scale, direct voting": replace(plain, scales=scales),
        "multi-scale, kernel density": replace(plain, scales=scales, rule="kernel"),
        "DCT, direct voting": replace(plain, scales=(), reduction="dct"),
        "Sobel, direct voting": replace(plain, scales=(), sobel=True),
        "Sobel, tangent distance, direct voting": replace(plain, scales=(), sobel=True, distance="tangent"),
        "tangent distance, direct voting": replace(plain, scales=(), distance="tangent"),
        "tangent distance, kernel density": replace(plain, scales=(), distance="tangent", rule="kernel"),
    }


class _WholeImages(NamedTuple):
    """Each image as one vector: to be indexed if it has `tags`, and else to be looked up."""

    batch: Batch
    side: int
    dimensions: int
    tags: np.ndarray

    def vectors(self) -> tuple[np.ndarray, list[str]]:
        rows, errors = [], []
        for image, _ in self.batch.images():
            errors.append(str(image) if isinstance(image, UnreadableImage) else "")
            blank = np.zeros(self.dimensions, np.float32)
            rows.append(
                blank
                if isinstance(image, UnreadableImage)
                else resized(image, (self.side, self.side)).ravel()
            )
        return np.stack(rows), errors


class _Indexed:
    def __init__(self, images: _WholeImages) -> None:
        self.images, self.count = images, len(images.tags)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        return self.images.vectors()[0], self.images.tags


class _Asking(NamedTuple):
    images: _WholeImages

    def load(self) -> tuple[Queries, Any]:
        vectors, errors = self.images.vectors()
        return Queries.of(vectors), errors

    def finish(self, found: Neighbours, context: Any) -> tuple[np.ndarray, list[str]]:
        return found.labels[:, 0], context


def whole_image_baseline(journal: Journal, training: Training, test: Source) -> Evaluation:
    """The label of the nearest training image under the Euclidean distance."""
    settings = replace(training.first, index="exact", shard_size=4096)
    found = training.ingest(journal, settings)
    held, side = (
        found.collection,
        min(settings.height or settings.size or training.seen.shorter_side, _WHOLE_SIDE),
    )
    dimensions = side**2 * (3 if settings.keeps_colour else 1)
    whole = partial(_WholeImages, side=side, dimensions=dimensions)
    images, tags = (
        TrainingImages(held, np.arange(len(held))),
        np.stack([held.ids, held.labels, held.ids], axis=1),
    )
    parts: list[Any] = [
        _Indexed(whole(images.batch(start, start + 1024), tags=tags[start : start + 1024]))
        for start in range(0, len(held), 1024)
    ]
    index = Index(
        journal.store, [build_tier(journal, digest("whole", held.key), parts, dimensions, settings)]
    )
    batches = cut(UsersImages(test, Preparation(settings, found.ranges)), 2048, journal.runner.threads)
    results = look_up(
        journal.runner,
        "match-images",
        index,
        [_Asking(whole(own, tags=tags[:0])) for own in batches],
        Request(1),
    )
    chosen = np.concatenate([labels for labels, _ in results])[:, None] == np.arange(len(training.classes))
    errors = [error for _, own in results for error in own]
    if all(errors):
        raise InputError(f"no image could be read; the first is {test.paths[0]}: {errors[0]}")
    return Evaluation(
        Predictions(test.paths, training.classes, chosen.astype(float), errors),
        list(map(str, test.labels or ())),
    )


def compare(
    runner: Runner, training: Training, test: Source, only: Mapping[str, Settings] | None = None
) -> Iterator[Row]:
    """A row for each of the preset's methods, or for each of `only`."""
    workdir = training.first.workdir
    runner.reach(test.places())
    with scratch(runner, workdir) as folder:
        journal = Journal(folder, runner)
        for name, settings in (only or methods(training)).items():
            started = time.monotonic()
            if name == WHOLE_IMAGE:
                evaluation = whole_image_baseline(journal, training, test)
            else:
                training.plan(settings).refuse_if_too_large(folder, runner.memory)
                evaluation = evaluate(runner, Model(folder, training.train(journal, settings)), test, workdir)
            yield Row(name, evaluation, time.monotonic() - started)

"""The papers' tables on the user's data: each method of a preset, with shared stages computed once."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.build import Space, build_tier
from dpatch.ann.index import Index, Request
from dpatch.ann.lookup import look_up
from dpatch.data.batches import Batch, TrainingImages, UsersImages, cut
from dpatch.data.ingest import Preparation
from dpatch.data.sources import Source
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.planes import resized
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.training import Training
from dpatch.results import Evaluation, Predictions
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import digest
from dpatch.verbs.evaluate import evaluate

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
    """Asks with each image as one vector."""

    side: int
    dimensions: int

    def load(self, batch: Batch) -> tuple[list[Queries], list[str]]:
        rows, errors = [], []
        for image, *_ in batch.images():
            if isinstance(image, UnreadableImage):
                rows.append(np.zeros(self.dimensions, np.float32))
            else:
                rows.append(resized(image, (self.side, self.side)).ravel())
            errors.append(str(image) if isinstance(image, UnreadableImage) else "")
        return [Queries.of(np.stack(rows))], errors

    def finish(self, found: list[Neighbours], errors: list[str]) -> tuple[np.ndarray, list[str]]:
        return found[0].labels[:, 0], errors


class _Indexed:
    def __init__(self, whole: _WholeImages, batch: Batch, tags: np.ndarray) -> None:
        self.whole, self.batch, self.tags, self.count = whole, batch, tags, len(tags)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        return self.whole.load(self.batch)[0][0].rows[:, 0], self.tags


def whole_image_baseline(job: Job, training: Training, test: Source) -> Evaluation:
    """The label of the nearest training image under the Euclidean distance."""
    settings = replace(training.first, index="exact", shard_size=4096)
    found = training.ingest(job, settings)
    stored = found.collection
    side = min(settings.height or settings.size or training.seen.shorter_side, _WHOLE_SIDE)
    whole = _WholeImages(side, side**2 * (settings.colours if settings.keeps_colour else 1))
    images, tags = (
        TrainingImages(stored, np.arange(len(stored))),
        np.c_[stored.ids, stored.labels, stored.ids],
    )
    parts: list[Any] = [_Indexed(whole, images.batch(a, b), tags[a:b]) for a, b in cut(len(stored), 1024, 1)]
    tier = build_tier(job, digest("whole", stored.key), parts, Space(whole.dimensions), settings)
    tests = UsersImages(test, Preparation(settings, found.ranges))
    batches = [tests.batch(*span) for span in cut(len(tests), 2048, job.runner.threads)]
    searches = [(Index(job.store, [tier]), Request(1))]
    labels, causes = zip(*look_up(job, "match-images", searches, whole, batches, len(batches)), strict=True)
    chosen = np.concatenate(labels)[:, None] == np.arange(len(training.classes))
    errors = [error for some in causes for error in some]
    if all(errors):
        raise InputError(f"no image could be read; the first is {test.paths[0]}: {errors[0]}")
    predictions = Predictions(test.paths, training.classes, chosen.astype(float), errors)
    return Evaluation(predictions, list(map(str, test.labels or ())))


def compare(
    job: Job, training: Training, test: Source, only: Mapping[str, Settings] | None = None
) -> Iterator[Row]:
    """A row for each of the preset's methods, or for each of `only`."""
    job.runner.reach(test.places())
    with job.scratch() as folder:
        job = job.within(folder)
        for name, settings in (only or methods(training)).items():
            started = time.monotonic()
            if name == WHOLE_IMAGE:
                evaluation = whole_image_baseline(job, training, test)
            else:
                training.plan(settings).refuse_if_too_large(folder, job.runner)
                evaluation = evaluate(job, training.train(job, settings), test)
            yield Row(name, evaluation, time.monotonic() - started)

"""Scoring images with a detector."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from dpatch.data.batches import UsersImages
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.features.planes import resized
from dpatch.heads.scoring import Scored, score
from dpatch.model.model import Model
from dpatch.model.scale import check_sizes, samples_for
from dpatch.results import Detections
from dpatch.rules.novelty import Strangeness
from dpatch.runtime.job import Job
from dpatch.verbs.decisive import decisive_row
from dpatch.verbs.score_tiles import score_wholes


class Stitched(NamedTuple):
    """The strangeness of a tiled image."""

    values: np.ndarray
    peak: int  # the row of its strangest tile

    def map(self, height: int, width: int) -> np.ndarray:
        return resized(self.values, (height, width))[:, :, 0]


class Detected(NamedTuple):
    """Of the source's images from the row `first` on."""

    first: int
    detections: Detections
    strangeness: Sequence[Strangeness | Stitched | None]
    about: Scored


def detections_of(
    model: Model, paths: list[str], scores: np.ndarray, errors: list[str], whole: bool = False
) -> Detections:
    """Of samples, or of `whole` tiled images."""
    good = model.whole_scores if whole else model.good_scores
    p_values = np.where(np.isnan(scores), np.nan, good.p_values(scores))
    return Detections(paths, scores, p_values, good.threshold(model.false_alarms), errors)


def _of_samples(job: Job, model: Model, source: Source, row: int) -> Iterator[Detected]:
    parts = score(job, model.members, UsersImages(source, model.preparation, row), attrgetter("strangeness"))
    warned = isinstance(source, Tiles)
    # Enough at a time that work on them can keep all workers busy.
    while some := list(itertools.islice(parts, job.runner.threads)):
        lattices, about = [lattice for part in some for lattice in part.scores[0]], Scored.joined(some)
        scores = np.array([lattice.score if lattice else np.nan for lattice in lattices])
        paths = source.paths[row : row + len(scores)]
        warned = warned or check_sizes(model, paths, about.sizes)
        yield Detected(row, detections_of(model, paths, scores, about.errors), lattices, about)
        row += len(scores)


def _of_wholes(job: Job, model: Model, tiles: Tiles) -> Iterator[Detected]:
    for scored in score_wholes(job, model, tiles, fine=True):
        whole, errors = tiles.wholes[scored.number], [scored.error]
        assert scored.map is not None
        yield Detected(
            scored.number,
            detections_of(model, [whole.path], scored.pooled(model), errors, whole=True),
            [None if scored.error else Stitched(np.nan_to_num(scored.map), decisive_row(scored))],
            Scored([], errors, [scored.digest], [""], [whole.size]),
        )


def detect_in_parts(
    job: Job, model: Model, samples: Source, first: int = 0, wholes: bool = True
) -> Iterator[Detected]:
    """From the row `first` on, as the results come, and last the files that gave no sample.

    Of tiles it gives their `wholes`, from the first on, or else each tile.
    """
    model.require_detector()
    job.runner.reach([model.store.url, *samples.places()])
    if wholes := wholes and isinstance(samples, Tiles):
        yield from _of_wholes(job, model, cast(Tiles, samples))
    else:
        yield from _of_samples(job, model, samples, min(first, len(samples)))
    if failures := samples.failures[max(first - len(samples), 0) :]:
        paths, causes = map(list, zip(*failures, strict=True))
        detections = detections_of(model, paths, np.full(len(paths), np.nan), causes, wholes)
        yield Detected(len(samples), detections, [None] * len(paths), Scored.unread(causes))


def joined(parts: Sequence[Detections]) -> Detections:
    return Detections(
        [path for part in parts for path in part.paths],
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.p_values for part in parts]),
        parts[0].threshold,
        [error for part in parts for error in part.errors],
    )


def detect(job: Job, model: Model, source: Source, wholes: bool = True) -> Detections:
    """A row for each image or, without `wholes`, for each of its tiles."""
    samples = samples_for(job, model, source)
    found = joined([part.detections for part in detect_in_parts(job, model, samples, wholes=wholes)])
    return (
        replace(found, boxes=samples.listed_boxes()) if isinstance(samples, Tiles) and not wholes else found
    )

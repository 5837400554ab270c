"""Scoring images with a detector."""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from dpatch.data.batches import UsersImages
from dpatch.data.regions import entries_of
from dpatch.data.sources import Source
from dpatch.heads.scoring import Scored, score
from dpatch.model.model import Model
from dpatch.results import Detections
from dpatch.rules.novelty import Strangeness, groups_for
from dpatch.runtime.job import Job

_STRANGEST, _MOST_SUSPECTS = 5, 1000


class Detected(NamedTuple):
    """Of the source's images from the row `first` on."""

    first: int
    detections: Detections
    strangeness: Sequence[Strangeness | None]
    about: Scored


def _detections(model: Model, paths: list[str], scores: np.ndarray, errors: list[str]) -> Detections:
    good = model.good_scores
    p_values = np.where(np.isnan(scores), np.nan, good.p_values(scores))
    return Detections(paths, scores, p_values, good.threshold(model.false_alarms), errors)


def detect_in_parts(job: Job, model: Model, source: Source, first: int = 0) -> Iterator[Detected]:
    """From the row `first` on, as the results come. The files that a store could not ingest come last."""
    model.require_detector()
    job.runner.reach([model.store.url, *source.places()])
    row = min(first, len(source))
    parts = score(job, model.members, UsersImages(source, model.preparation, row), attrgetter("strangeness"))
    # Enough at a time that work on them can keep all workers busy.
    while some := list(itertools.islice(parts, job.runner.threads)):
        lattices = [lattice for part in some for lattice in part.scores[0]]
        about = Scored([], *([value for part in some for value in part[n]] for n in range(1, 5)))  # type: ignore[arg-type]
        scores = np.array([lattice.score if lattice else np.nan for lattice in lattices])
        paths = source.paths[row : row + len(scores)]
        yield Detected(row, _detections(model, paths, scores, about.errors), lattices, about)
        row += len(scores)
    if failures := source.failures[max(first - row, 0) :]:
        (paths, causes), count = map(list, zip(*failures, strict=True)), len(failures)
        detections = _detections(model, paths, np.full(count, np.nan), causes)
        yield Detected(row, detections, [None] * count, Scored.unread(causes))


def joined(parts: Sequence[Detections]) -> Detections:
    return Detections(
        [path for part in parts for path in part.paths],
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.p_values for part in parts]),
        parts[0].threshold,
        [error for part in parts for error in part.errors],
    )


def detect(job: Job, model: Model, source: Source) -> Detections:
    return joined([part.detections for part in detect_in_parts(job, model, source)])


def threshold_facts(model: Model) -> dict[str, Any]:
    """What the threshold promises, and the strangest of the good images."""
    good, asked, suspects = model.good_scores, model.false_alarms, model.members[0].head.suspects()
    facts = {
        "threshold": good.threshold(asked),
        "false_alarms": asked,
        "promised": good.rate(asked) if good.groups > 1 else None,
        "groups": good.groups,
        "groups_needed": groups_for(asked),
        "suspects": len(suspects),
    }
    if not model.manifest.images or good.groups < 2:
        return facts | {"strangest": []}
    left_out = np.count_nonzero(good.weights == 0)
    rows = np.argsort(-good.scores, kind="stable")[: min(max(_STRANGEST, left_out), _MOST_SUSPECTS)]
    paths = {entry.sample.id: entry.sample.path for entry in entries_of(model.images, good.ids[rows])}
    strangest = [
        {
            "path": paths[good.ids[row]],
            "score": float(good.scores[row]),
            "sets_threshold": bool(good.weights[row]),
            "matches": int(good.ids[row]) not in suspects,
        }
        for row in rows
    ]
    return facts | {"strangest": strangest}

"""Classifying images with a stored model."""

from collections.abc import Iterator

import numpy as np

from dpatch.data.batches import UsersImages
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.heads.scoring import Scored, score
from dpatch.model.model import Model
from dpatch.model.scale import check_sizes, samples_for
from dpatch.results import Predictions
from dpatch.runtime.job import Job
from dpatch.verbs.score_tiles import score_wholes


def _parts(job: Job, model: Model, source: Source, first: int = 0) -> Iterator[tuple[Predictions, Scored]]:
    model.require_classifier()
    job.runner.reach([model.store.url, *source.places()])
    classes, row, warned = model.classes, min(first, len(source)), isinstance(source, Tiles)
    for scored in score(job, model.members, UsersImages(source, model.preparation, row)):
        probabilities = model.probabilities(model.combined(scored.scores)).astype(np.float64, copy=False)
        warned = warned or check_sizes(model, source.paths[row : row + len(probabilities)], scored.sizes)
        probabilities[[bool(error) for error in scored.errors]] = np.nan
        yield (
            Predictions(source.paths[row : row + len(probabilities)], classes, probabilities, scored.errors),
            scored,
        )
        row += len(probabilities)
    if failures := source.failures[max(first - row, 0) :]:
        paths, causes = map(list, zip(*failures, strict=True))
        unknown = np.full((len(paths), len(classes)), np.nan)
        yield Predictions(paths, classes, unknown, causes), Scored.unread(causes)


def predict_in_parts(job: Job, model: Model, source: Source, first: int = 0) -> Iterator[Predictions]:
    """From the row `first` on, as the results come. The files that a store could not ingest come last."""
    return (predictions for predictions, _ in _parts(job, model, source, first))


def predict_and_mark(job: Job, model: Model, source: Source) -> tuple[Predictions, np.ndarray, list[str]]:
    """With each image's digest, and the group that its file names."""
    paths, errors, digests, groups = list[str](), list[str](), list[int](), list[str]()
    probabilities = np.empty((len(source) + len(source.failures), len(model.classes)))
    for part, scored in _parts(job, model, source):
        probabilities[len(paths) : len(paths) + len(part.paths)] = part.probabilities
        for column, more in ((paths, part.paths), (errors, part.errors), (groups, scored.groups)):
            column += more
        digests += scored.digests
    boxes = source.listed_boxes() if isinstance(source, Tiles) else None
    return Predictions(paths, model.classes, probabilities, errors, boxes), np.array(digests), groups


def predict(job: Job, model: Model, source: Source, wholes: bool = True) -> Predictions:
    """A row for each image or, without `wholes`, for each of its tiles. An image gets the mean of its tiles'."""
    model.require_classifier()
    if not (isinstance(samples := samples_for(job, model, source), Tiles) and wholes):
        return predict_and_mark(job, model, samples)[0]
    found = [(scored.pooled(model), scored.error) for scored in score_wholes(job, model, samples)]
    found += [(np.full(len(model.classes), np.nan), cause) for _, cause in samples.failures]
    paths, (probabilities, errors) = (
        samples.base.paths + [path for path, _ in samples.failures],
        zip(*found, strict=True),
    )
    return Predictions(paths, model.classes, np.stack(probabilities), list(errors))

"""Classifying images with a stored model."""

from collections.abc import Iterator

import numpy as np

from dpatch.data.batches import UsersImages
from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.heads.scoring import score
from dpatch.model.model import Model
from dpatch.results import Evaluation, Predictions
from dpatch.runtime.job import Job


def predict_in_parts(job: Job, model: Model, source: Source, first: int = 0) -> Iterator[Predictions]:
    """From the row `first` on, as the results come. The files that a store could not ingest come last."""
    model.require_classifier()
    job.runner.reach([model.store.url, *source.places()])
    classes, row = model.classes, min(first, len(source))
    for scores, errors in score(job, model.members, UsersImages(source, model.preparation, row)):
        probabilities = model.probabilities(model.combined(scores)).astype(np.float64, copy=False)
        probabilities[[bool(error) for error in errors]] = np.nan
        yield Predictions(source.paths[row : row + len(errors)], classes, probabilities, errors)
        row += len(errors)
    if failures := source.failures[max(first - row, 0) :]:
        paths, causes = map(list, zip(*failures, strict=True))
        yield Predictions(paths, classes, np.full((len(paths), len(classes)), np.nan), causes)


def predict(job: Job, model: Model, source: Source) -> Predictions:
    paths, errors = list[str](), list[str]()
    probabilities = np.empty((len(source) + len(source.failures), len(model.classes)))
    for part in predict_in_parts(job, model, source):
        probabilities[len(paths) : len(paths) + len(part.paths)] = part.probabilities
        paths += part.paths
        errors += part.errors
    return Predictions(paths, model.classes, probabilities, errors)


def evaluate(job: Job, model: Model, source: Source) -> Evaluation:
    assert source.labels is not None
    predictions = predict(job, model, source)
    if all(predictions.errors):
        raise InputError("no image could be read; the first is " + ": ".join(predictions.failures[0]))
    return Evaluation(
        predictions, list(map(str, model.known_as(source.labels))) + [""] * len(source.failures)
    )

"""Classifying images with a stored model."""

import numpy as np

from dpatch.data.batches import Batches, UsersImages
from dpatch.data.sources import Source
from dpatch.errors import InputError, StoreError
from dpatch.heads import histogram_rules, voting
from dpatch.model.model import Member, Model
from dpatch.results import Evaluation, Predictions
from dpatch.runtime.runner import Runner

# Scores that are turned into probabilities at a time, since each step of that makes a copy.
_VALUES = 2**18


def member_scores(
    runner: Runner, model: Model, member: Member, images: Batches, workdir: str | None = None
) -> tuple[np.ndarray, list[str]]:
    """(images, all class numbers), and each image's error."""
    classes = len(model.record["classes"])
    if "tiers" in member:
        scores, errors = voting.vote(runner, model.index(member), member, classes, images, workdir)
    else:
        scores, errors = histogram_rules.score(runner, model.store, member, classes, images)
    return scores[:, 0], errors


def predict(runner: Runner, model: Model, source: Source, workdir: str | None = None) -> Predictions:
    if not model.members:
        raise StoreError(f"{model.store} is for search alone; make a classifier with `dpatch fit`")
    runner.reach([model.store.url, *source.places()])
    images = UsersImages(source, model.preparation)
    scores, causes = zip(
        *(member_scores(runner, model, own, images, workdir) for own in model.members), strict=True
    )
    errors = [max(own) for own in zip(*causes, strict=True)]
    # With many classes the scores are most of the client's memory, so the probabilities take their place.
    probabilities = scores[0].astype(np.float64, copy=False)[:, : len(model.classes)]
    for rows in np.array_split(np.arange(len(errors)), 1 + probabilities.size // _VALUES):
        probabilities[rows] = model.probabilities(model.combined([own[rows] for own in scores]))
    if source.failures:
        errors += [cause for _, cause in source.failures]
        probabilities = np.pad(probabilities, ((0, len(source.failures)), (0, 0)))
    probabilities[[bool(error) for error in errors]] = np.nan
    return Predictions(
        source.paths + [path for path, _ in source.failures], model.classes, probabilities, errors
    )


def evaluate(runner: Runner, model: Model, source: Source, workdir: str | None = None) -> Evaluation:
    assert source.labels is not None
    predictions = predict(runner, model, source, workdir)
    if all(predictions.errors):
        raise InputError("no image could be read; the first is " + ": ".join(predictions.failures[0]))
    return Evaluation(predictions, [str(label) for label in source.labels] + [""] * len(source.failures))

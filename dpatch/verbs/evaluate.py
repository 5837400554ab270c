"""Measuring a model on labelled images."""

import numpy as np

from dpatch.data.groups import Groups, concealed, tile_groups, whole_digests
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.errors import InputError
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.results import Evaluation, positive_class
from dpatch.runtime.job import Job
from dpatch.verbs.output import Output
from dpatch.verbs.predict import predict_and_mark
from dpatch.verbs.review import review


def overlap_with_training(
    model: Model, source: Source, errors: list[str], digests: np.ndarray, names: list[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each scored image's group, whether the model was trained on it, and how many groups it has seen."""
    if all(errors):
        raise InputError(f"no image could be read; the first is {source.paths[0]}: {errors[0]}")
    names[: len(source)] = source.groups or names[: len(source)]
    readable = np.array([not error for error in errors])
    distinct = np.where(readable, digests, -1 - np.arange(len(digests)))
    paths = source.paths + [path for path, _ in source.failures]
    groups = tile_groups(names, paths, distinct) if isinstance(source, Tiles) else Groups.of(names, distinct)
    if not model.manifest.images:
        return groups.numbers, np.zeros(len(errors), np.bool_), 0
    known = set(model.images.group_names()) - {""} if groups.named else set()
    shared = len({name for name in set(names) if concealed(name, model.group_key) in known})
    seen = model.images.digests()
    seen = np.r_[seen, whole_digests(model.images.paths(), seen)] if model.settings.tile else seen
    return groups.numbers, np.isin(digests, seen) & readable, shared


def evaluate(
    job: Job, model: Model, source: Source, positive: object = None, report: Output | None = None
) -> Evaluation:
    """Images that the model was trained on are left out of the figures."""
    model.require_classifier()
    source = samples_for(job, model, source)
    assert source.labels is not None
    positive = positive_class(
        model.classes, [model.manifest.class_sizes[number] for number in model.columns], positive
    )
    predictions, digests, names = predict_and_mark(job, model, source)
    groups, trained_on, shared = overlap_with_training(model, source, predictions.errors, digests, names)
    labels = list(map(str, model.known_as(source.labels))) + [""] * len(source.failures)
    evaluation = Evaluation(predictions, labels, groups, positive, trained_on, shared)
    if report:
        from dpatch.report.pages import report_page

        report.write(report_page(review(job, model, source, evaluation)))
    return evaluation

"""Cross-validation of the whole of `fit`. The stages that see no labels run once, for all folds."""

import numbers
from dataclasses import replace
from functools import partial

import numpy as np

from dpatch.data.batches import TrainingImages
from dpatch.data.folds import deal, units_of
from dpatch.errors import InputError
from dpatch.heads.scoring import score
from dpatch.model import auto
from dpatch.model.training import Training
from dpatch.report.text import as_csv, prediction_columns, prediction_rows
from dpatch.results import Evaluation, Predictions, Review, positive_class
from dpatch.runtime.job import Job
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, Segment, write_segment
from dpatch.verbs.output import Output


def _predict_fold(job: Job, training: Training) -> Ref:
    """The probabilities of the images that are `left_out`, with a column for every class."""
    settings = auto.choose(job, training, quiet=True)[0]
    training.plan(settings).refuse_if_too_large(job.store, job.runner)
    model, pool = training.train(job, settings), training.ingest(job, settings).collection
    images = TrainingImages(pool, np.flatnonzero(np.isin(pool.ids, training.left_out)))
    members = [replace(member, descriptor=member.descriptor.in_training()) for member in model.members]
    found = [model.probabilities(model.combined(part.scores)) for part in score(job, members, images)]
    probabilities = np.zeros((len(images), len(training.classes)))
    probabilities[:, model.columns] = np.concatenate(found)
    return write_segment(job.store, "predictions", {"probabilities": probabilities})


def validate(
    job: Job,
    training: Training,
    folds: int = 5,
    positive: object = None,
    rows: Output | None = None,
    report: Output | None = None,
) -> Evaluation:
    """Its work lies in a folder under `workdir`, or else the current one, until it is done; so it resumes."""
    if isinstance(folds, bool) or not isinstance(folds, numbers.Integral) or folds < 2:
        raise InputError(f"folds cannot be {folds!r}; give a whole number of at least 2")
    positive_class(training.classes, np.bincount(training.labels).tolist(), positive)
    training.announce(job)
    key = digest("validate", training.key, int(folds))
    store = Store(Store.at(job.workdir or ".").path(f"dpatch-validate-{key[:8]}.zarr"))
    job.runner.note(f"Working in {store}, which goes when the job is done. The same command resumes.")
    with job.writing(store, "model", "validate", key) as (job, _):
        found, source = training.ingest(job, training.first), training.source
        images = found.collection
        dealt = deal(images.labels, units_of(images, folds), folds, training.first.seed)
        if dealt.max() < 1 or any(
            len(np.unique(images.labels[dealt != fold])) < 2 for fold in range(dealt.max() + 1)
        ):
            raise InputError(
                f"the images lie in {images.groups.total} groups, too few to train on two classes without one; "
                "give more, or another --group-column"
            )
        probabilities = np.full((len(source), len(training.classes)), np.nan)
        for fold in range(dealt.max() + 1):
            job.runner.note(f"Fold {fold + 1} of {dealt.max() + 1}")
            ids = images.ids[dealt == fold]
            work = partial(_predict_fold, job, replace(training, left_out=ids))
            probabilities[ids] = Segment(store, job.journal.once("predict-fold", digest(key, fold), work))[
                "probabilities"
            ]
        causes, groups, numbered = dict(found.failures), np.full(len(source), -1), np.full(len(source), -1)
        groups[images.ids], numbered[images.ids] = images.groups.numbers, dealt
    errors = [causes[path] if fold < 0 else "" for path, fold in zip(source.paths, numbered, strict=True)]
    predictions = Predictions(source.paths, training.classes, probabilities, errors)
    evaluation = Evaluation(
        predictions, list(map(str, source.labels or ())), groups, positive, folds=numbered
    )
    if rows:
        rows.write(_as_csv(evaluation).encode())
    if report:
        from dpatch.report.pages import report_page

        report.write(report_page(Review(source.root or "images", [], evaluation, [], [])))
    store.delete()
    return evaluation


def _as_csv(evaluation: Evaluation) -> str:
    """Folds and groups count from 1."""
    predictions = evaluation.predictions
    assert evaluation.folds is not None and evaluation.groups is not None
    more = zip(evaluation.labels, evaluation.folds + 1, evaluation.groups + 1, strict=True)
    rows = zip(prediction_rows(predictions, True), more, strict=True)
    header = (*prediction_columns(predictions.classes, True), "label", "fold", "group")
    return as_csv([header, *((*row, label, fold or "", group or "") for row, (label, fold, group) in rows)])

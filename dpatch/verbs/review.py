"""Gathering what the report of an evaluation shows."""

import numpy as np

from dpatch.data.sources import Source
from dpatch.model.model import Model
from dpatch.results import Evaluation, Review
from dpatch.runtime.job import Job
from dpatch.verbs.explain import explain
from dpatch.verbs.top_clusters import top_clusters

_MISTAKES, _CLASSES = 6, 100


def review(job: Job, model: Model, source: Source, evaluation: Evaluation) -> Review:
    """The worst mistakes are those where the prediction leads the true class by most."""
    columns = {str(label): column for column, label in enumerate(model.classes)}
    wrong, labels = evaluation.counted[~evaluation.right].tolist(), evaluation.labels
    logs = np.log(np.maximum(evaluation.predictions.probabilities[wrong], 1e-300))
    # An image of a class that training never saw says little about the model, so it comes last.
    leads = [
        log.max() - log[columns[labels[row]]] if labels[row] in columns else -1
        for row, log in zip(wrong, logs, strict=True)
    ]
    rows = [wrong[place] for place in np.argsort(np.negative(leads), kind="stable")[:_MISTAKES]]
    rivals = [labels[row] if labels[row] in columns else None for row in rows]
    explanations = explain(job, model, source, rows, rivals) if rows else []
    errors = {name: counts["errors"] for name, counts in evaluation.per_class().items()}
    hardest = sorted(model.classes, key=lambda label: -errors.get(str(label), 0))[:_CLASSES]
    return Review(
        model.store.url,
        [member.head.settings.rule for member in model.members],
        evaluation,
        [(labels[row], why) for row, why in zip(rows, explanations, strict=True)],
        top_clusters(job, model, labels=sorted(hardest)),
    )

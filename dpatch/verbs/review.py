"""Gathering what the report of an evaluation shows."""

import numpy as np

from dpatch.data.sources import Source
from dpatch.heads.top_clusters import top_clusters
from dpatch.model.model import Model
from dpatch.results import Evaluation, Review
from dpatch.runtime.runner import Runner
from dpatch.verbs.explain import explain

_MISTAKES, _CLASSES = 6, 100


def review(
    runner: Runner, model: Model, source: Source, evaluation: Evaluation, workdir: str | None
) -> Review:
    """The worst mistakes are those where the prediction leads the true class by most."""
    columns = {str(label): column for column, label in enumerate(model.classes)}
    wrong, labels = evaluation.readable[~evaluation.right].tolist(), evaluation.labels
    logs = np.log(np.maximum(evaluation.predictions.probabilities[wrong], 1e-300))
    # An image of a class that training never saw says little about the model, so it comes last.
    leads = [
        own.max() - own[columns[labels[row]]] if labels[row] in columns else -1
        for row, own in zip(wrong, logs, strict=True)
    ]
    rows = [wrong[place] for place in np.argsort(np.negative(leads), kind="stable")[:_MISTAKES]]
    rivals = [labels[row] if labels[row] in columns else None for row in rows]
    explanations = explain(runner, model, source, rows, rivals, workdir) if rows else []
    errors = {name: own["errors"] for name, own in evaluation.per_class().items()}
    hardest = sorted(model.classes, key=lambda label: -errors.get(str(label), 0))[:_CLASSES]
    return Review(
        model.store.url,
        [member["settings"]["rule"] for member in model.members],
        evaluation,
        [(labels[row], own) for row, own in zip(rows, explanations, strict=True)],
        top_clusters(runner, model, labels=sorted(hardest)),
    )

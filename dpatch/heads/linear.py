"""Training the linear rules. Workers compute statistics of their histograms, and the coordinator sums them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.heads.histograms import read_rows, readings
from dpatch.heads.validation import Validation
from dpatch.model.model import HistogramShard
from dpatch.rules import loglinear, solvers
from dpatch.rules.linear import ClassSums, LinearRule, class_weights, gaussian, naive_bayes
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, Segment, write_segment

# The share of the objective that may be left to gain: in the model, and while the prior is chosen.
TOLERANCE, _ROUGH_TOLERANCE = 2e-5, 3e-3

_PRIOR_VARIANCES = [10 ** (step / 2) for step in range(2, 14)]
_USUAL_PRIOR_VARIANCE = 1e4
_MOST_TASKS = 256


@dataclass(frozen=True)
class _Share:
    """The histograms of one task."""

    store: Store
    readings: list[list[HistogramShard]]
    class_weights: np.ndarray
    held: np.ndarray  # (2, n): the ids of held-out images, rising, and their folds

    def __call__(self, statistic: Callable[..., Any], *shared: Any) -> Any:
        return functools.reduce(operator.add, (statistic(self._batch(own), *shared) for own in self.readings))

    def _batch(self, shards: list[HistogramShard]) -> loglinear.Batch:
        rows, (ids, folds) = read_rows(self.store, shards), self.held
        own = np.full(len(rows.images), -1)
        if len(ids):
            places = np.minimum(np.searchsorted(ids, rows.images), len(ids) - 1)
            own = np.where(ids[places] == rows.images, folds[places], -1)
        return loglinear.Batch(rows.histograms, rows.labels, self.class_weights[rows.labels], own)


def _class_sums(classes: int, fold: int | None, batch: loglinear.Batch) -> ClassSums:
    kept = np.flatnonzero(batch.folds != fold)
    return ClassSums.of(batch.histograms[kept], batch.labels[kept], classes)


def _held_out_loss(batch: loglinear.Batch, weights: np.ndarray) -> float:
    total = 0.0
    for model in range(weights.shape[1]):
        rows = np.flatnonzero(batch.folds == model)
        logs = loglinear.log_softmax(batch.histograms[rows] @ weights[:, model])
        total -= float(batch.weights[rows] @ logs[np.arange(len(rows)), batch.labels[rows]])
    return total


class Trained(NamedTuple):
    rule: Ref  # `bias` and `weights`
    facts: dict[str, Any]


class LinearTrainer:
    def __init__(
        self,
        journal: Journal,
        key: str,
        shards: Sequence[HistogramShard],
        sizes: np.ndarray,
        settings: Settings,
    ) -> None:
        """`key` stands for the histograms, and `sizes` counts the images of each class."""
        self._journal, self._settings, self._classes = journal, settings, len(sizes)
        self._key = digest(key, settings.of_stages("rule"))
        # The copies of an image share its weight, so that the prior means the same with and without them.
        self._class_weights = (
            class_weights(sizes, settings.priors) * sizes.sum() / sum(s["count"] for s in shards)
        )
        self._readings = readings(shards, len(sizes))

    def _sum(self, stage: str, statistic: Callable[..., Any], held: np.ndarray, shared: Any = None) -> Any:
        groups = bundles(
            self._readings, [1] * len(self._readings), math.ceil(len(self._readings) / _MOST_TASKS)
        )
        tasks = [
            partial(_Share(self._journal.store, group, self._class_weights, held), statistic)
            for group in groups
        ]
        return self._journal.runner.reduce(stage, tasks, shared, quiet=True)

    def _write(self, rules: Sequence[LinearRule]) -> list[Ref]:
        return [write_segment(self._journal.store, "linear", rule._asdict()) for rule in rules]

    def _generative(self, held: np.ndarray, fold: int | None) -> LinearRule:
        estimate = naive_bayes if self._settings.rule == "naive-bayes" else gaussian
        return estimate(
            self._sum("sum-classes", partial(_class_sums, self._classes, fold), held), self._settings.priors
        )

    def _rules(self, weights: np.ndarray) -> list[LinearRule]:
        return [LinearRule(np.zeros(self._classes), weights[:, model]) for model in range(weights.shape[1])]

    @functools.cached_property
    def _survey(self) -> loglinear.Survey:
        return self._sum("survey-histograms", loglinear.Survey.of, _NONE_HELD)

    def _solve(
        self, stage: str, start: np.ndarray, variance: float, held: np.ndarray, solver: str, tolerance: float
    ) -> solvers.State:
        stepper: solvers.Gis | solvers.Lbfgs
        if solver == "gis":
            counted = partial(loglinear.observed, models=start.shape[1], classes=self._classes)
            stepper = solvers.Gis(self._sum(stage, counted, held), self._survey, variance, tolerance)
            start = start.astype(np.float64)
        else:
            stepper = solvers.Lbfgs(self._survey, variance, tolerance)
        checkpoint = self._journal.checkpoint(stage, digest(self._key, variance, start.shape))
        state = checkpoint.load() or solvers.initial(start)
        while not state["converged"] and state["passes"] < self._settings.max_passes:
            self._journal.runner.progress(stage, int(state["passes"]), 0)
            state = stepper.step(state, self._sum(stage, loglinear.expectations, held, state["trial"]))
            checkpoint.save(state)
        self._journal.runner.progress(stage, int(state["passes"]), int(state["passes"]))
        return state

    def _load(self, rules: Sequence[Ref]) -> np.ndarray:
        return np.stack([Segment(self._journal.store, rule)["weights"] for rule in rules], axis=1)

    def folds(self, validation: Validation) -> tuple[list[Ref], float | None]:
        """The rule without each fold; and for `loglinear` the prior's variance, chosen unless it is set."""
        positions = validation.positions()
        held = np.stack([validation.collection.ids[positions], validation.folds[positions]])
        if self._settings.rule != "loglinear":
            estimates = (self._generative(held, fold) for fold in range(validation.models))
            return self._journal.once("fit-folds", self._key, lambda: self._write(list(estimates))), None

        def attempt(variance: float, before: Sequence[Ref]) -> dict[str, Any]:
            shape = (self._settings.bins, validation.models, self._classes)
            start = self._load(before) if before else np.zeros(shape, np.float32)
            weights = self._solve("choose-prior", start, variance, held, "lbfgs", _ROUGH_TOLERANCE)["weights"]
            loss = self._sum("choose-prior", _held_out_loss, held, weights) / len(positions)
            return {"rules": self._write(self._rules(weights)), "loss": loss, "variance": variance}

        # From a strong prior to ever weaker ones, each starting where the last ended, while that pays.
        best: dict[str, Any] = {"rules": [], "loss": math.inf}
        for variance in (
            [self._settings.prior_variance] if self._settings.prior_variance else _PRIOR_VARIANCES
        ):
            tried = self._journal.once(
                "choose-prior", digest(self._key, variance), partial(attempt, variance, best["rules"])
            )
            if tried["loss"] > best["loss"] - (0.002 if variance > 1e3 else -1e-9):
                best = min(best, tried, key=lambda one: one["loss"])
                break
            best = tried
        return best["rules"], best["variance"]

    def train(self, validation: Validation | None, earlier: Ref | None = None) -> Trained:
        """The rule on all histograms. `validation` is needed only to choose the prior.

        `loglinear` starts from an `earlier` rule, which may know fewer classes.
        """
        settings = self._settings

        def generative() -> Any:
            return self._write([self._generative(_NONE_HELD, None)])[0], {}

        def discriminative() -> Any:
            # Starting from zero, the same histograms give the same weights, however the prior was found.
            start, variance = np.zeros((settings.bins, 1, self._classes), np.float32), settings.prior_variance
            if not variance and validation and validation.models:
                variance = self.folds(validation)[1]
            elif earlier:
                weights = self._load([earlier])
                start[:, :, : weights.shape[2]] = weights
            variance = variance or _USUAL_PRIOR_VARIANCE
            state = self._solve("train-loglinear", start, variance, _NONE_HELD, settings.solver, TOLERANCE)
            facts = {
                "prior_variance": variance,
                "passes": int(state["passes"]),
                "converged": bool(state["converged"]),
            }
            return self._write(self._rules(state["weights"]))[0], facts

        return Trained(
            *self._journal.once(
                "train-rule", self._key, discriminative if settings.rule == "loglinear" else generative
            )
        )


_NONE_HELD = np.zeros((2, 0), np.int64)

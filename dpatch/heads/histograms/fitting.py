"""Training the linear rules. Workers compute statistics of their histograms, and the coordinator sums them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.folds import NO_FOLDS, Folds
from dpatch.describe.training import TrainingPatches
from dpatch.features.planes import COPIES
from dpatch.heads.histograms.shards import HistogramShard, read_rows, readings
from dpatch.rules import loglinear, solvers
from dpatch.rules.linear import ClassSums, LinearRule, class_weights, gaussian, naive_bayes
from dpatch.rules.preconditioners import ByClass, Preconditioner, Sketched
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.records import Record
from dpatch.store.segments import Ref, Segment, write_segment

# The share of the objective that may be left to gain: in the model, and while the prior is chosen.
TOLERANCE, _ROUGH_TOLERANCE = 2e-5, 3e-3

_PRIOR_VARIANCES = [10 ** (step / 2) for step in range(2, 14)]
_USUAL_PRIOR_VARIANCE = 1e4
_MOST_TASKS = 256
_MANY_CLASSES = 64

GENERATIVE = {"naive-bayes": naive_bayes, "gaussian": gaussian}


@dataclass(frozen=True)
class _Share:
    """The histograms of one task."""

    store: Store
    readings: list[list[HistogramShard]]
    class_weights: np.ndarray
    folds: Folds
    left_out: np.ndarray  # ids of images that get no weight

    def __call__(self, statistic: Callable[..., Any], *shared: Any) -> Any:
        return functools.reduce(
            operator.add, (statistic(self._batch(group), *shared) for group in self.readings)
        )

    def _batch(self, shards: list[HistogramShard]) -> loglinear.Examples:
        rows = read_rows(self.store, shards)
        weights = self.class_weights[rows.labels] * ~np.isin(rows.images, self.left_out)
        return loglinear.Examples(rows.histograms, rows.labels, weights, self.folds.of_images(rows.images))


def _class_sums(classes: int, fold: int | None, batch: loglinear.Examples) -> ClassSums:
    kept = np.flatnonzero((batch.folds != fold) & (batch.weights > 0))
    return ClassSums.of(batch.histograms[kept], batch.labels[kept], classes)


def _weighted_sum(batch: loglinear.Examples) -> np.ndarray:
    return batch.histograms.T @ batch.weights.astype(np.float32)


def _held_out_loss(batch: loglinear.Examples, weights: np.ndarray) -> float:
    total = 0.0
    for model in range(weights.shape[1]):
        rows = np.flatnonzero(batch.folds == model)
        logs = loglinear.log_softmax(batch.histograms[rows] @ weights[:, model])
        total -= float(batch.weights[rows] @ logs[np.arange(len(rows)), batch.labels[rows]])
    return total


class Fitted(Record, frozen=True):
    rule: Ref  # `bias` and `weights`
    mean: Ref | None = None  # the training images' `mean` histogram
    # Of `loglinear`.
    prior_variance: float | None = None
    passes: int | None = None
    converged: bool | None = None


class FoldRules(Record, frozen=True):
    rules: list[Ref]  # each without one fold
    prior_variance: float | None = None
    loss: float = 0.0


class LinearTrainer:
    def __init__(
        self, training: TrainingPatches, shards: Sequence[HistogramShard], bins: int, settings: Settings
    ) -> None:
        """The `shards` may hold those of the whole pool."""
        sizes, self._left_out = training.class_sizes, training.images.removed
        self._journal, self._settings, self._classes = training.job.journal, settings, len(sizes)
        rows = [shard.rows for shard in shards]
        self._key = digest(rows, self._left_out.tolist(), sizes.tolist(), settings.of_stages("rule"))
        # The copies of an image share its weight, so that the prior means the same with and without them.
        self._class_weights = class_weights(sizes, settings.priors) / len(COPIES[settings.augment])
        self._images, self._bins = sizes.sum(), bins
        groups = readings(shards, len(sizes))
        self._groups = bundles(groups, [1] * len(groups), math.ceil(len(groups) / _MOST_TASKS))

    def _sum(self, stage: str, statistic: Callable[..., Any], folds: Folds, shared: Any = None) -> Any:
        store, weights = self._journal.store, self._class_weights
        tasks = [
            partial(_Share(store, group, weights, folds, self._left_out), statistic) for group in self._groups
        ]
        return self._journal.runner.reduce(stage, tasks, shared, quiet=True, resident=True)

    def _write(self, rules: Sequence[LinearRule]) -> list[Ref]:
        return [write_segment(self._journal.store, "linear", rule._asdict()) for rule in rules]

    def _generative(self, folds: Folds, fold: int | None) -> LinearRule:
        estimate = GENERATIVE[self._settings.rule]
        return estimate(
            self._sum("sum-classes", partial(_class_sums, self._classes, fold), folds), self._settings.priors
        )

    def _rules(self, weights: np.ndarray) -> list[LinearRule]:
        return [LinearRule(np.zeros(self._classes), weights[:, model]) for model in range(weights.shape[1])]

    @functools.cached_property
    def _survey(self) -> loglinear.Curvature:
        rank = loglinear.SQUEEZED_RANK if self._settings.squeeze else loglinear.SKETCH_RANK
        return self._sum("survey-histograms", partial(loglinear.Curvature.of, rank=rank), NO_FOLDS)

    @functools.cached_property
    def _totals(self) -> ClassSums:
        return self._sum("survey-histograms", partial(_class_sums, self._classes, None), NO_FOLDS)

    def _preconditioner(self, variance: float) -> Preconditioner:
        settings = self._settings
        # Soft assignment and pooling tie bins together, which only the sketch knows of.
        are_apart = (
            settings.rule == "loglinear"
            and settings.assignment == "hard"
            and settings.bins == settings.clusters
        )
        if self._classes >= _MANY_CLASSES and are_apart and not settings.squeeze:
            return ByClass(self._totals, self._class_weights, variance)
        return Sketched(self._survey, variance, settings.squeeze > 0)

    def _solve(
        self, stage: str, start: np.ndarray, variance: float, folds: Folds, solver: str, tolerance: float
    ) -> solvers.State:
        stepper: solvers.Gis | solvers.Lbfgs
        if solver == "gis":
            counted = partial(loglinear.observed, models=start.shape[1], classes=self._classes)
            stepper = solvers.Gis(self._sum(stage, counted, folds), self._survey, variance, tolerance)
            start = start.astype(np.float64)
        else:
            stepper = solvers.Lbfgs(self._preconditioner(variance), variance, tolerance)
        expectations = partial(loglinear.expectations, squeeze=self._settings.squeeze)
        checkpoint = self._journal.checkpoint(stage, digest(self._key, variance, folds.key))
        state = checkpoint.load() or solvers.initial(start)
        while not state["converged"] and state["passes"] < self._settings.max_passes:
            self._journal.runner.progress(stage, int(state["passes"]), 0)
            state = stepper.step(state, self._sum(stage, expectations, folds, state["trial"]))
            checkpoint.save(state)
        self._journal.runner.progress(stage, int(state["passes"]), int(state["passes"]))
        return state

    def _load(self, rules: Sequence[Ref]) -> np.ndarray:
        return np.stack([Segment(self._journal.store, rule)["weights"] for rule in rules], axis=1)

    def without_each(self, folds: Folds) -> FoldRules:
        """For `loglinear` with the prior's variance, which is chosen unless it is set."""
        key = digest(self._key, folds.key)

        def generative() -> FoldRules:
            return FoldRules(
                rules=self._write([self._generative(folds, fold) for fold in range(folds.count)])
            )

        def attempt(variance: float, before: FoldRules | None) -> FoldRules:
            shape = (self._bins, folds.count, self._classes)
            start = self._load(before.rules) if before else np.zeros(shape, np.float32)
            # Most of a squeezed objective is constant.
            tolerance = 4 * TOLERANCE if self._settings.squeeze else _ROUGH_TOLERANCE
            weights = self._solve("choose-prior", start, variance, folds, "lbfgs", tolerance)["weights"]
            loss = self._sum("choose-prior", _held_out_loss, folds, weights) / len(folds.ids)
            return FoldRules(rules=self._write(self._rules(weights)), prior_variance=variance, loss=loss)

        def tried(variance: float, before: FoldRules | None) -> FoldRules:
            work = partial(attempt, variance, before)
            return self._journal.once("choose-prior", digest(key, variance), work, into=FoldRules)

        if self._settings.rule in GENERATIVE:
            return self._journal.once("fit-folds", key, generative, into=FoldRules)
        # From a strong prior to ever weaker ones, each starting where the last ended, while that pays.
        first, *weaker = (
            [self._settings.prior_variance] if self._settings.prior_variance else _PRIOR_VARIANCES
        )
        best = tried(first, None)
        for variance in weaker:
            following = tried(variance, best)
            if following.loss > best.loss - (0.002 if variance > 1e3 else -1e-9):
                return min(best, following, key=lambda one: one.loss)
            best = following
        return best

    def train(self, folds: Folds, earlier: Ref | None = None) -> Fitted:
        """The rule on all histograms. `folds` serve only to choose the prior.

        `loglinear` starts from an `earlier` rule, which may know fewer classes.
        """
        settings = self._settings

        def generative() -> Fitted:
            return Fitted(rule=self._write([self._generative(NO_FOLDS, None)])[0])

        def discriminative() -> Fitted:
            # Starting from zero, the same histograms give the same weights, however the prior was found.
            start, variance = np.zeros((self._bins, 1, self._classes), np.float32), settings.prior_variance
            if not variance and folds.count:
                variance = self.without_each(folds).prior_variance
            elif earlier:
                weights = self._load([earlier])
                start[:, :, : weights.shape[2]] = weights
            variance = variance or _USUAL_PRIOR_VARIANCE
            state = self._solve("train-loglinear", start, variance, NO_FOLDS, settings.solver, TOLERANCE)
            return Fitted(
                rule=self._write(self._rules(state["weights"]))[0],
                prior_variance=variance,
                passes=int(state["passes"]),
                converged=bool(state["converged"]),
            )

        work = generative if settings.rule in GENERATIVE else discriminative

        def with_mean() -> Fitted:
            mean = self._sum("sum-classes", _weighted_sum, NO_FOLDS) / np.float32(self._images)
            return work().but(mean=write_segment(self._journal.store, "mean", {"mean": mean}))

        return self._journal.once("train-rule", digest(self._key, folds.key, earlier), with_mean, into=Fitted)

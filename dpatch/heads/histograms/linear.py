"""The rules `naive-bayes`, `gaussian` and `loglinear`, whose score is linear in the histogram."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from dpatch.data.batches import Change
from dpatch.data.folds import NO_FOLDS, Folds
from dpatch.describe.base import Descriptor, Need, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.errors import DpatchWarning
from dpatch.features.histograms import pooling_squares
from dpatch.heads.base import Cost, Evidence, Shape
from dpatch.heads.histograms.fitting import GENERATIVE, Fitted, LinearTrainer
from dpatch.heads.histograms.head import Counted, HistogramHead
from dpatch.heads.histograms.shards import HistogramShard, read_rows, readings
from dpatch.rules.linear import LinearRule
from dpatch.rules.shares import bin_shares, mass_rates
from dpatch.runtime.cache import arrays_of
from dpatch.settings import Settings
from dpatch.store.segments import Ref

# Masses that are held at a time.
_MASSES = 2**22


@dataclass(frozen=True)
class Linear(HistogramHead):
    class State(Counted, frozen=True, kw_only=True):
        fitted: Fitted | None = None

    # For held-out images: the rule without each fold.
    folds: Folds = NO_FOLDS
    fold_rules: Sequence[Ref] = ()

    def _trainer(self, training: TrainingPatches, settings: Settings) -> LinearTrainer:
        return LinearTrainer(training, self.state.histograms, self.bins, settings)

    def _with(self, fitted: Fitted) -> Self:
        if fitted.converged is False:
            advice = "raise max_passes" + " or use the solver lbfgs" * (self.settings.solver == "gis")
            message = f"loglinear stopped short of convergence after {fitted.passes} passes; {advice}"
            warnings.warn(message, DpatchWarning, stacklevel=2)
        return replace(self, state=self.state.but(fitted=fitted))

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        head = cls.counted(training)
        return head._with(head._trainer(training, head.settings).train(training.folds))

    @classmethod
    def held_out(cls, training: TrainingPatches) -> Self:
        head = cls.counted(training)
        rules = head._trainer(training, head.settings).without_each(training.folds).rules
        return replace(head, folds=training.folds, fold_rules=rules)

    def kept_scores(
        self, training: TrainingPatches, positions: np.ndarray, change: Change
    ) -> np.ndarray | None:
        if not self.fold_rules:
            return None
        ids, lean = training.images.ids[positions], self.exported()
        shards = self.state.histograms if change == 0 else self.changed(training, positions, change)
        tasks = [partial(lean._fold_scores, group) for group in readings(shards, self.classes)]
        found, scores = map(
            np.concatenate, zip(*training.job.runner.map("score-histograms", tasks, ids), strict=True)
        )
        # An image comes before its copies.
        return scores[np.unique(found, return_index=True)[1]]

    def _fold_scores(self, shards: list[HistogramShard], ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the images that the shards hold, each scored by the rule without its fold."""
        rows = read_rows(self.store, shards)
        chosen = np.flatnonzero(np.isin(rows.images, ids) & (np.diff(rows.images, prepend=-1) != 0))
        folds, scores = self.folds.of_images(rows.images[chosen]), np.empty((len(chosen), self.classes))
        for fold in np.unique(folds):
            rule = self._rule(self.fold_rules[fold])
            scores[folds == fold] = rows.histograms[chosen[folds == fold]] @ rule.weights + rule.bias
        return rows.images[chosen], scores

    def _refitted(self, every: TrainingPatches, start: Ref | None) -> Self:
        settings = replace(self.settings, prior_variance=self.state.fitted.prior_variance)
        return self._with(self._trainer(every, settings).train(NO_FOLDS, start))

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return super().added(new, every)._refitted(every, self.state.fitted.rule)

    def removed(self, rest: TrainingPatches) -> Self:
        """Going on from the old weights would be quicker, but would keep a trace of the removed images."""
        return super().removed(rest)._refitted(rest, None)

    def _rule(self, ref: Ref) -> LinearRule:
        return LinearRule(**arrays_of(self.store, ref))

    def evidence(self, patches: PatchSet) -> Evidence:
        histograms = self.histograms(patches)
        rule = self._rule(self.state.fitted.rule)
        return Evidence(patches, partial(self._shares, patches, histograms), sums=rule.scores(histograms))

    def _shares(self, patches: PatchSet, histograms: sparse.csr_array) -> np.ndarray:
        """What a bin adds beyond the training images' mean goes to the patches, by the mass that they gave it."""
        settings, quantiser, shares = self.settings, self.quantiser(), []
        weights, usual = self._rule(self.state.fitted.rule).weights, self.state.fitted.mean
        for sample, span in enumerate(patches.spans()):
            vectors, squares = (
                patches.vectors[span],
                pooling_squares(patches.positions[span], settings.pooling),
            )
            totals = quantiser.masses(vectors, squares, settings.bins // settings.clusters)
            excess = histograms[[sample]].toarray()[0] - (
                arrays_of(self.store, usual)["mean"] if usual else 0
            )
            rates = mass_rates(weights, excess, totals)
            for start in range(0, len(vectors), step := max(_MASSES // settings.clusters, 1)):
                some = vectors[start : start + step]
                masses = quantiser.masses(some, np.arange(len(some))[:, None], len(some))
                shares.append(bin_shares(masses, squares[start : start + step], rates))
        return np.concatenate(shares)

    def exported(self) -> Self:
        return self._holding([])

    def discloses(self, class_sizes: np.ndarray) -> str:
        if (class_sizes == 1).any():
            return "the histogram of a class's only image"
        counts = arrays_of(self.store, self.state.codebook)["counts"]
        return "clusters that are single training patches" if counts.sum() < 2 * len(counts) else ""

    def facts(self) -> dict[str, Any]:
        fitted = self.state.fitted
        solved = {
            "prior_variance": fitted.prior_variance,
            "passes": fitted.passes,
            "converged": fitted.converged,
        }
        return super().facts() | (solved if fitted.prior_variance else {})

    def cluster_weights(self) -> tuple[np.ndarray, np.ndarray] | None:
        # With pooling, a cluster has a weight in each square; a patch meets one square of each grid.
        squares = np.concatenate([np.full(side**2, side**-2.0) for side in self.settings.pooling])
        weights = self._rule(self.state.fitted.rule).weights.reshape(len(squares), self.settings.clusters, -1)
        weights = np.tensordot(squares, weights, 1)
        weights -= weights.mean(axis=1, keepdims=True)
        return arrays_of(self.store, self.state.codebook)["centres"], weights

    @classmethod
    def cost(cls, shape: Shape, descriptor: Descriptor) -> Cost:
        settings, counted = descriptor.settings, super().cost(shape, descriptor)
        rule = 4 * cls.bins_for(descriptor) * shape.classes
        weights = rule * (5 if shape.images <= 600 else 3 if shape.images <= 3000 else 1)
        (reading,) = counted.needs
        return counted._replace(
            stored=counted.stored + rule,
            # One rule for each prior that is tried, and the solver's checkpoint.
            temporary=counted.temporary
            + (1 if settings.prior_variance else 30) * weights * (settings.rule not in GENERATIVE),
            needs=(Need(reading.size + 10 * weights + 1500 * cls.bins_for(descriptor), reading.advice),),
        )

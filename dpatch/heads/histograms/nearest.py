"""The rule `nearest`: the training image whose histogram diverges least."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from dpatch.data.folds import NO_FOLDS, Folds
from dpatch.describe.base import PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.heads.base import Evidence
from dpatch.heads.histograms.head import TASK_VALUES, Counted, HistogramHead
from dpatch.heads.histograms.shards import read_rows, readings
from dpatch.rules.nearest import jensen_shannon

# Training images that an explanation lists for each class.
_LISTED = 4


def _first_of_each_class(found: np.ndarray) -> np.ndarray:
    """Of rows (divergence, class, id): the nearest few of each class, each image once, nearest first."""
    found = found[np.lexsort((found[:, 2], found[:, 0]))]
    found = found[np.sort(np.unique(found[:, 2], return_index=True)[1])]
    by_class = np.argsort(found[:, 1], kind="stable")
    ranks = np.arange(len(found)) - np.searchsorted(found[by_class, 1], found[by_class, 1])
    return found[np.sort(by_class[ranks < _LISTED])]


@dataclass(frozen=True)
class Nearest(HistogramHead):
    State = Counted

    folds: Folds = NO_FOLDS

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        head = cls.counted(training)
        return head.compacted(training) if training.pool else head

    @classmethod
    def held_out(cls, training: TrainingPatches) -> Self:
        return replace(cls.fit(training), folds=training.folds)

    def _divergences(self, tests: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """(tests, some training histograms), with the labels and ids of those."""
        for group in readings(self.state.histograms, self.classes):
            rows = read_rows(self.store, group)
            references = sparse.csr_array(rows.histograms)
            for start in range(0, len(rows.images), step := max(TASK_VALUES // tests.shape[0], 1)):
                some = slice(start, start + step)
                yield jensen_shannon(tests, references[some]), rows.labels[some], rows.images[some]

    def _similar(self, test: sparse.csr_array) -> np.ndarray:
        found = np.zeros((0, 3))
        for divergences, labels, ids in self._divergences(test):
            found = _first_of_each_class(np.r_[found, np.c_[divergences[0], labels, ids]])
        return found

    def evidence(self, patches: PatchSet) -> Evidence:
        """Minus the divergence to the nearest training image of each class."""
        tests, folds = self.histograms(patches), self.folds.of_images(patches.ids)[:, None]
        least = np.full((self.classes, tests.shape[0]), np.inf)
        for divergences, labels, ids in self._divergences(tests):
            divergences[(folds >= 0) & (folds == self.folds.of_images(ids))] = np.inf
            np.minimum.at(least, labels, divergences.T)
        found = np.isfinite(least)
        scores = -np.where(found, least, np.where(found, least, 0).max(axis=0) + 1).T
        return Evidence(patches, None, sums=scores, similar=partial(self._similar, tests[:1]))

    def discloses(self, class_sizes: np.ndarray) -> str:
        return "each training image's histogram of patches"

"""The linear form of three rules, and the two generative ones (Deselaers et al., sections 3.3 to 3.6)."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

Histograms: TypeAlias = np.ndarray | csr_array  # (images, bins)

# As shares of the mean: the mass that every class is given in every bin, and the least variance of a bin.
_PSEUDO_MASS = 0.01
_LEAST_VARIANCE = 0.001


class LinearRule(NamedTuple):
    """Class k scores αₖ + Σ λₖc h_c."""

    bias: np.ndarray  # α: (classes,)
    weights: np.ndarray  # λ: (bins, classes)

    def scores(self, histograms: Histograms) -> np.ndarray:
        # The sparse product adds in a fixed order, so an image scores the same in any batch.
        return csr_array(histograms) @ self.weights + self.bias


class ClassSums(NamedTuple):
    sizes: np.ndarray  # (classes,): images
    sums: np.ndarray  # (bins, classes): Σ h
    squares: np.ndarray  # (bins, classes): Σ h²

    @staticmethod
    def of(histograms: Histograms, labels: np.ndarray, classes: int) -> "ClassSums":
        rows = csr_array(histograms).astype(np.float64)
        members = csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)), (len(labels), classes))
        return ClassSums(
            members.sum(axis=0), (rows.T @ members).toarray(), ((rows * rows).T @ members).toarray()
        )

    def __add__(self, other: "ClassSums") -> "ClassSums":  # type: ignore[override]
        return ClassSums(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def class_weights(sizes: np.ndarray, priors: str) -> np.ndarray:
    """The weight of one image of each class. They average 1 over the images."""
    if priors == "observed":
        return np.ones(len(sizes))
    return sizes.sum() / max(np.count_nonzero(sizes), 1) / np.maximum(sizes, 1)


def naive_bayes(totals: ClassSums, priors: str) -> LinearRule:
    """αₖ = 0 and λₖc = log p(k|c), where p(k|c) is class k's share of the mass in bin c."""
    masses = totals.sums * class_weights(totals.sizes, priors)
    masses = masses + _PSEUDO_MASS * masses[:, totals.sizes > 0].mean() + 1e-30
    return LinearRule(np.zeros(len(totals.sizes)), np.log(masses / masses.sum(axis=1, keepdims=True)))


def gaussian(totals: ClassSums, priors: str) -> LinearRule:
    """One Gaussian per class with a pooled diagonal covariance: λₖ = μₖ/σ², αₖ = log p(k) − μₖ·λₖ/2."""
    means = totals.sums / np.maximum(totals.sizes, 1)
    variances = (totals.squares - means * totals.sums).sum(axis=1) / totals.sizes.sum()
    floor = _LEAST_VARIANCE * max(variances.mean(), 1e-3 * (means**2).mean(), 1e-30)
    weights = means / np.maximum(variances, floor)[:, None]
    prior = np.maximum(totals.sizes, 1) * class_weights(totals.sizes, priors) / totals.sizes.sum()
    return LinearRule(np.log(prior) - (means * weights).sum(axis=0) / 2, weights)

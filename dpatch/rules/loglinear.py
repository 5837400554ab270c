"""The log-linear model p(k|h) ∝ exp(Σ λₖc h_c) (Deselaers et al., section 3.5), by its sufficient statistics.

The objective is Σ log p(k|h) − ‖λ‖² / 2s², and its gradient N − Q − λ/s², where N sums the histograms
of class k and Q sums all histograms weighted by p(k|h). Histograms are normalised, so the bias folds into λ.
A *squeeze* γ also takes γ/2 times the square of every score off the objective.

Several models are trained in one pass, as weights (bins, models, classes): model m leaves out the
images of fold m.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from dpatch.kernels.sparse import STRIP, add_product
from dpatch.rules.linear import Histograms

# A squeezed model uses only the main axes.
SKETCH_RANK, SQUEEZED_RANK = 128, 32


class Examples(NamedTuple):
    histograms: Histograms
    labels: np.ndarray
    weights: np.ndarray  # of each image
    folds: np.ndarray  # the model that leaves each image out, or −1


class Expectations(NamedTuple):
    """What one pass over the histograms yields."""

    loss: float  # −Σ log p(k|h)
    residuals: np.ndarray  # N − Q: (bins, models, classes)
    doubt: float  # Σ (1 − Σₖ p(k|h)²), which sets the scale of the objective's curvature

    def __add__(self, other: "Expectations") -> "Expectations":  # type: ignore[override]
        return Expectations(
            self.loss + other.loss, self.residuals + other.residuals, self.doubt + other.doubt
        )


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    total = np.exp(np.maximum(shifted, -60)).sum(axis=-1, keepdims=True, dtype=np.float64)
    return shifted - np.log(total).astype(scores.dtype)


def _times(histograms: Histograms, dense: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """histograms @ dense, added to any `out`."""
    if issparse(histograms) and dense.dtype == np.float32 and 2 * dense.shape[1] >= STRIP:
        out = np.zeros((histograms.shape[0], dense.shape[1]), np.float32) if out is None else out
        return add_product(csr_array(histograms), dense, out)
    return histograms @ dense if out is None else np.add(out, (dense.T @ histograms.T).T, out=out)


def _into_pulls(scores: np.ndarray, labels: np.ndarray, shares: np.ndarray, squeeze: float) -> np.ndarray:
    """Turn scores (images, models, classes) into the objective's derivative by each. Returns the loss and the doubt."""
    images, loss, doubt = np.arange(len(labels)), 0.0, 0.0
    squeezed = scores * (squeeze * shares).astype(scores.dtype)[:, :, None] if squeeze else None
    if squeezed is not None:
        loss = float((squeezed * scores).sum(dtype=np.float64)) / 2
        doubt = squeeze * (scores.shape[2] - 1) * float(shares.sum())
    scores -= scores.max(axis=2, keepdims=True)
    own = scores[images, :, labels]
    # The floor keeps denormal numbers, which are slow, out of the product that follows.
    odds = np.exp(np.maximum(scores, -40, out=scores), out=scores)
    totals = odds.sum(axis=2, dtype=np.float64)
    loss += float((shares * (np.log(totals) - own)).sum())
    doubt += float((shares * (1 - np.einsum("nmk,nmk->nm", odds, odds) / totals**2)).sum())
    odds[images, :, labels] -= totals
    odds *= (-shares / totals).astype(scores.dtype)[:, :, None]
    if squeezed is not None:
        odds -= squeezed
    return np.array([loss, doubt])


def expectations(batch: Examples, weights: np.ndarray, squeeze: float = 0.0) -> Expectations:
    bins, models, classes = weights.shape
    flat = weights.reshape(bins, -1).astype(batch.histograms.dtype, copy=False)
    sums, residuals = np.zeros(2), np.zeros_like(flat)
    # A dense slice is still in the cache for its second product, and a few scores for all that is done to them.
    step = max((1 << 21) // flat.shape[1] if issparse(batch.histograms) else (1 << 20) // bins, 64)
    few = max((1 << 17) // flat.shape[1], 1)
    for start in range(0, len(batch.labels), step):
        rows = slice(start, start + step)
        histograms = batch.histograms[rows] if step < len(batch.labels) else batch.histograms
        shares = batch.weights[rows, None] * (batch.folds[rows, None] != np.arange(models))
        scores = _times(histograms, flat).reshape(-1, models, classes)
        for first in range(0, len(scores), few):
            some = slice(first, first + few)
            sums += _into_pulls(scores[some], batch.labels[rows][some], shares[some], squeeze)
        _times(histograms.T, scores.reshape(len(scores), -1), residuals)
    return Expectations(float(sums[0]), residuals.reshape(weights.shape), float(sums[1]))


class Curvature(NamedTuple):
    """What the solvers need to know of the histograms beforehand, with S = Σ h hᵀ."""

    weight: float  # of all images
    largest_sum: float  # F of GIS
    diagonal: np.ndarray  # of S: (bins,)
    sketch: np.ndarray  # S · `probe`: (bins, rank)

    @staticmethod
    def of(batch: Examples, rank: int = SKETCH_RANK) -> "Curvature":
        rows, weights = batch.histograms, batch.weights.astype(np.float32)
        sketch = rows.T @ (rows @ probe(rows.shape[1], rank) * weights[:, None])
        diagonal = (rows * rows).T @ weights
        largest = float(rows.sum(axis=1).max(initial=0))
        return Curvature(float(weights.sum()), largest, diagonal.astype(np.float64), sketch)

    def __add__(self, other: "Curvature") -> "Curvature":  # type: ignore[override]
        largest = max(self.largest_sum, other.largest_sum)
        return Curvature(
            self.weight + other.weight, largest, self.diagonal + other.diagonal, self.sketch + other.sketch
        )


def probe(bins: int, rank: int) -> np.ndarray:
    """The fixed random directions along which S is sketched."""
    return np.random.default_rng(0).standard_normal((bins, min(rank, bins)), np.float32)


def observed(batch: Examples, models: int, classes: int) -> np.ndarray:
    """N: (bins, models, classes)."""
    images, model = np.nonzero(batch.folds[:, None] != np.arange(models))
    places = (images, model * classes + batch.labels[images])
    members = csr_array((batch.weights[images], places), (len(batch.labels), models * classes))
    return (csr_array(batch.histograms).T @ members).toarray().reshape(-1, models, classes)

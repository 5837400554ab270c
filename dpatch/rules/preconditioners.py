"""Rough inverses of the log-linear objective's curvature, which L-BFGS starts from.

Each is called with a gradient (bins, models, classes) and the model's mean doubt per image.
"""

from typing import Protocol

import numpy as np

from dpatch.rules.linear import ClassSums
from dpatch.rules.loglinear import Curvature, probe

# The products of `Sketched` need 64 bits, and so many columns of those stay in the cache.
_COLUMNS = 100


class Preconditioner(Protocol):
    weight: float  # of all images

    def __call__(self, gradient: np.ndarray, doubt: float) -> np.ndarray: ...


class Sketched:
    """The same for every class: c·S + I/s², with c from the doubt, and S the histograms' second moments.

    S is taken as its Nyström approximation F Fᵀ plus a diagonal for the rest, which the Woodbury identity inverts.

    A `squeezed` model fits each image closely, and S holds the images that it leaves out too. Only the main axes
    of S then count, or the steps would pull those images' scores to zero.
    """

    def __init__(self, survey: Curvature, variance: float, squeezed: bool = False) -> None:
        self.weight, self._variance = max(survey.weight, 1e-30), variance
        sketch = survey.sketch.astype(np.float64)
        values, vectors = np.linalg.eigh(probe(*sketch.shape).T @ sketch)
        kept = values > 1e-5 * max(values[-1], 1e-30)
        factor = sketch @ (vectors[:, kept] / np.sqrt(values[kept]))
        self._rest = np.maximum(survey.diagonal - (factor**2).sum(axis=1), 0)
        if squeezed and factor.size:
            values, vectors = np.linalg.eigh(factor.T @ factor)
            first = len(values) - min(len(values) // 2, int(self.weight) // 6)
            factor, self._rest = factor @ vectors[:, first:], np.full(len(factor), values[first - 1])
        self._factor = factor
        self._inverse: tuple[int, np.ndarray, np.ndarray] | None = None

    def __call__(self, gradient: np.ndarray, doubt: float) -> np.ndarray:
        level = round(np.log2(max(doubt / (gradient.shape[2] - 1), 1e-12)))
        if self._inverse is None or self._inverse[0] != level:
            scale = 1 / np.sqrt(2.0**level * self._rest + 1 / self._variance)[:, None]
            factor = self._factor * scale
            values, vectors = np.linalg.eigh(2.0**level * factor.T @ factor)
            shrink = factor @ (vectors * np.sqrt(2.0**level / (1 + np.maximum(values, 0))))
            self._inverse = (level, scale, shrink)
        (_, scale, shrink), columns = self._inverse, gradient.reshape(len(gradient), -1).copy()
        for first in range(0, columns.shape[1], _COLUMNS):
            scaled = columns[:, first : first + _COLUMNS] * scale
            columns[:, first : first + _COLUMNS] = (scaled - shrink @ (shrink.T @ scaled)) * scale
        return columns.reshape(gradient.shape)


class ByClass:
    """Among many classes, only images like its own bend a class's weights. So each class gets the second moments
    of those: their mean, and in each bin a variance halfway between its own and that of all classes.
    """

    def __init__(self, totals: ClassSums, image_weights: np.ndarray, variance: float) -> None:
        """`image_weights` are those of one image of each class."""
        means = totals.sums / np.maximum(totals.sizes, 1)
        scatter = np.maximum(totals.squares - means * totals.sums, 0) * image_weights
        self._scatter = ((scatter + scatter.mean(axis=1, keepdims=True)) / 2).astype(np.float32)[:, None]
        self._means = (means * np.sqrt(totals.sizes * image_weights)).astype(np.float32)[:, None]
        self.weight, self._variance = max(float(totals.sizes @ image_weights), 1e-30), variance

    def __call__(self, gradient: np.ndarray, doubt: float) -> np.ndarray:
        # What all classes share changes no probability, so it is kept at zero.
        result, doubt = gradient - gradient.mean(axis=2, keepdims=True), max(doubt, 1e-12)
        diagonal = doubt * self._scatter + 1 / self._variance
        pulled = self._means / diagonal
        along = np.einsum("bmk,bk->mk", result, pulled[:, 0], dtype=np.float64)
        along /= 1 / doubt + np.einsum("bmk,bmk->mk", pulled, self._means, dtype=np.float64)
        result /= diagonal
        result -= pulled * along.astype(result.dtype)
        result -= result.mean(axis=2, keepdims=True)
        return result

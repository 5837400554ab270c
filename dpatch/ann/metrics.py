"""Cosine and dot product as Euclidean distances.

Under `cosine`, vectors and queries get unit length, and ‖q − x‖² = 2 (1 − cos). Under `dot`, with R at least the
length of every vector, x gets one more dimension that makes its length R, and q is scaled to that length and
gets 0 there. Then ‖q − x‖² = 2 R² − 2 R q·x / ‖q‖ (Bachrach et al., 2014).
"""

from typing import Any

import numpy as np

from dpatch.errors import InputError
from dpatch.store.records import Record

METRICS = ("euclidean", "cosine", "dot")


def lengths(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", values, values, dtype=np.float64))[:, None]


class Metric(Record, frozen=True):
    name: str = "euclidean"
    reach: float = 1.0  # R

    def _scaled(self, values: np.ndarray, what: str) -> np.ndarray:
        if not (own := lengths(values)).all() and self.name == "cosine":
            raise InputError(f"one of the {what} is all zeros, and has no cosine; remove it")
        return values * (self.reach / np.where(own > 0, own, 1))

    def vectors(self, values: Any) -> Any:
        if self.name == "dot":
            return np.hstack([values, np.sqrt(np.maximum(self.reach**2 - lengths(values) ** 2, 0))])
        return self._scaled(values, "vectors") if self.name == "cosine" else values

    def queries(self, values: Any) -> Any:
        if self.name == "euclidean":
            return values
        return np.pad(self._scaled(values, "queries"), ((0, 0), (0, self.extra)))

    @property
    def extra(self) -> int:
        """Dimensions that `vectors` adds."""
        return int(self.name == "dot")

    def distances(self, squared: np.ndarray, query_lengths: np.ndarray) -> np.ndarray:
        """The squared distance, 1 less the cosine, or the negative product."""
        if self.name != "dot":
            return squared / 2 if self.name == "cosine" else squared
        with np.errstate(invalid="ignore"):
            products = (squared / (2 * np.float64(self.reach)) - self.reach) * query_lengths
        return np.where(np.isinf(squared), np.inf, products).astype(squared.dtype)

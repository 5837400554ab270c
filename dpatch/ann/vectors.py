"""Parts of a large set of vectors, which tasks load where they run."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dpatch.errors import InputError
from dpatch.kernels.blocks import GROUP, LARGEST_VALUE
from dpatch.kernels.scores import Queries
from dpatch.runtime.arrays import materialise


class Vectors(Protocol):
    @property
    def count(self) -> int: ...

    def thinned(self, share: float, seed: int) -> "Vectors":
        """A random `share` of them."""

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors (n, D), and their tags (n, 3)."""

    def queries(self) -> Queries:
        """Each as a query that must not match its own group."""


def random_rows(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """`share` of the rows on average, in rising order."""
    if share >= 1:
        return np.arange(count)
    return np.sort(rng.choice(count, min(int(count * share + rng.random()), count), replace=False))


def finite_vectors(values: Any, what: str) -> np.ndarray:
    """As floats, after making sure that distances between them can be computed."""
    values = materialise(values) if hasattr(values, "__dask_graph__") else np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"the {what} have the type {values.dtype}; give real numbers")
    if values.size and not -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        raise InputError(
            f"the {what} hold NaN, infinity or values past {LARGEST_VALUE:g}; remove or scale those"
        )
    return values if values.dtype == np.float64 else values.astype(np.float32, copy=False)


def centred(values: Any, centre: np.ndarray, what: str) -> np.ndarray:
    return (finite_vectors(values, what) - centre).astype(np.float32, copy=False)


@dataclass(frozen=True)
class ArrayVectors:
    """Rows of the user's own array. They are centred, since an offset would cost the scan its digits."""

    values: Any
    tags: np.ndarray
    centre: np.ndarray

    @property
    def count(self) -> int:
        return len(self.tags)

    def thinned(self, share: float, seed: int) -> "ArrayVectors":
        rows = random_rows(self.count, share, np.random.default_rng([seed, self.tags[0, 0]]))
        return ArrayVectors(self.values[rows], self.tags[rows], self.centre)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        return centred(self.values, self.centre, "vectors"), self.tags

    def queries(self) -> Queries:
        return Queries.of(self.load()[0], self.tags[:, GROUP])

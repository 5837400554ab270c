"""Parts of a large set of vectors, which tasks load where they run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dpatch.ann.metrics import Metric
from dpatch.data.rows import finite_vectors
from dpatch.errors import InputError
from dpatch.kernels.blocks import GROUP, LARGEST_VALUE, Linear
from dpatch.kernels.scores import Queries
from dpatch.store.records import Record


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


class Frame(Record, frozen=True):
    """The index holds (vector − centre) · scale, of the vector as its metric has it, in 32-bit floats,
    which an offset would cost their digits and
    whose squares a tiny scale would round to 0.
    """

    centre: list[float]
    scale: float = 1.0  # a power of two
    metric: Metric = Metric()

    @staticmethod
    def of(sample: np.ndarray) -> "Frame":
        sample = sample.astype(np.float64)
        middle = np.quantile(sample[:: -(-len(sample) // 512)], 0.5, axis=0, method="lower")
        # An offset that is no larger than the spread does no harm, and leaving it keeps every value exact.
        offsets = np.abs(sample - middle)
        centre = np.where(np.abs(middle) > 8 * offsets.mean(axis=0), middle, 0)
        spread = offsets.mean() or np.abs(middle).max()
        scale = 2.0 ** min(-math.frexp(spread)[1], 1000) if 0 < spread < 1e-6 else 1.0
        frame = Frame(centre.tolist(), scale)
        frame._refuse_blur(sample)
        return frame

    def _refuse_blur(self, sample: np.ndarray) -> None:
        from scipy.spatial.distance import cdist

        exact = (sample - self.centre) * self.scale
        some = exact[:: -(-len(exact) // 64)]
        if (lost := np.square(some - some.astype(np.float32)).sum(axis=1)).any():
            apart = cdist(some, exact, "sqeuclidean")
            if np.mean(100 * lost > np.where(apart > 0, apart, np.inf).min(axis=1)) > 0.25:
                raise InputError(
                    "the vectors differ by less than 32-bit floats can tell at their size; "
                    "scale down the dimensions with very large values, or index far clusters apart"
                )

    def vectors(self, values: Any) -> np.ndarray:
        return self._placed(self.metric.vectors(finite_vectors(values, "vectors")), "vectors")

    def queries(self, values: Any) -> np.ndarray:
        return self._placed(self.metric.queries(finite_vectors(values, "queries")), "queries")

    def undone(self, stored: np.ndarray) -> np.ndarray:
        """The vectors that gave these, but for any length."""
        return (stored / np.float64(self.scale) + self.centre)[:, : len(self.centre) - self.metric.extra]

    def _placed(self, values: np.ndarray, what: str) -> np.ndarray:
        centre = np.array(self.centre)
        if centre.any() or self.scale != 1:
            values = (values - centre) * self.scale
            if values.size and np.abs(values).max() > 2 * LARGEST_VALUE:
                raise InputError(
                    f"some of the {what} are far larger than the index's vectors; remove or scale those"
                )
        return values.astype(np.float32, copy=False)

    def distances(self, squared: np.ndarray) -> np.ndarray:
        """In the user's units, which may need 64 bits."""
        return squared if self.scale == 1 else squared.astype(np.float64) / self.scale / self.scale


@dataclass(frozen=True)
class ArrayVectors:
    """Rows of the user's own array."""

    values: Any
    tags: np.ndarray
    frame: Frame

    @property
    def count(self) -> int:
        return len(self.tags)

    def thinned(self, share: float, seed: int) -> "ArrayVectors":
        rows = random_rows(self.count, share, np.random.default_rng([seed, self.tags[0, 0]]))
        return ArrayVectors(self.values[rows], self.tags[rows], self.frame)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        return self.frame.vectors(self.values), self.tags

    def queries(self) -> Queries:
        return Queries.of(self.frame.queries(self.values), self.tags[:, GROUP])


def without(direction: Sequence[float], vectors: np.ndarray) -> np.ndarray:
    """The vectors less their part along a unit direction, if there is one."""
    return Linear(np.eye(len(direction)) - np.outer(direction, direction))(vectors) if direction else vectors


@dataclass(frozen=True)
class Without:
    direction: Sequence[float]
    part: Vectors

    @property
    def count(self) -> int:
        return self.part.count

    def thinned(self, share: float, seed: int) -> "Without":
        return Without(self.direction, self.part.thinned(share, seed))

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        vectors, tags = self.part.load()
        return without(self.direction, vectors), tags

    def queries(self) -> Queries:
        return self.part.queries()

"""The user's own vectors, with their ids, labels and groups, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpatch.data.given import plain_labels
from dpatch.errors import InputError
from dpatch.kernels.blocks import GROUP, ID, LABEL, LARGEST_VALUE, numbered
from dpatch.runtime.arrays import fingerprint, is_lazy, materialise
from dpatch.store.files import digest

MOST_DIMENSIONS = 16_384

# More rows than these in one single group are taken to have none, since no query could be tried on them.
_MOST_IN_ONE_GROUP = 40_000

# In a sample of so many rows, two are unrelated from this share of the usual squared distance on.
_SAMPLE, _UNRELATED = 1000, 0.75


def as_matrix(values: Any, what: str) -> Any:
    values = values.data if hasattr(values, "coords") else values
    try:
        values = values if is_lazy(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"the {what} differ in length; give an array of shape (rows, dimensions)") from None
    if values.ndim != 2 or not 0 < values.shape[1] <= MOST_DIMENSIONS:
        raise InputError(
            f"the {what} have shape {values.shape}; give (rows, dimensions), with 1 to {MOST_DIMENSIONS:,} dimensions"
        )
    return values


def finite_vectors(values: Any, what: str) -> np.ndarray:
    """After making sure that distances between them can be computed."""
    values = np.asarray(materialise(values))
    if values.dtype.kind not in "biuf":
        raise InputError(f"the {what} have the type {values.dtype}; give real numbers")
    if values.size and not -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        raise InputError(
            f"the {what} hold NaN, infinity or values past {LARGEST_VALUE:g}; remove or scale those"
        )
    return values


def _one_for_each(values: Any, count: int, what: str) -> np.ndarray:
    if (array := np.asarray(values)).shape != (count,):
        raise InputError(
            f"there are {count} vectors, but the {what} have shape {array.shape}; give one for each"
        )
    return array


def numbers_of(values: Any, count: int, what: str, known: Sequence[Any] = ()) -> tuple[list[Any], np.ndarray]:
    """The `known` values followed by the new ones, and each row's number among them."""
    array = _one_for_each(values, count, what)
    distinct, places = np.unique(
        plain_labels(array, count) if array.dtype.kind in "Of" else array, return_inverse=True
    )
    if known and isinstance(known[0], str) != (distinct.dtype.kind == "U"):
        raise InputError(f"these {what} and the index's would mix text and numbers; use one kind")
    numbers = {value: number for number, value in enumerate(known)}
    own = np.array([numbers.setdefault(value, len(numbers)) for value in distinct.tolist()])
    return list(numbers), own[places]


def checked_ids(ids: np.ndarray) -> np.ndarray:
    if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= 2**63):
        raise InputError("ids are whole numbers from 0 to 2**63 - 1; number other keys first")
    return ids.astype(np.int64)


def _run_length(vectors: Any) -> int:
    """How many rows in turn are taken for one group, since they may overlap and flatter the measured recall.

    Rows that are sorted by clear clusters are each their own: without its run, a query would resemble no vector.
    """
    if (run := int(np.clip(len(vectors) // 64, 1, 4096))) == 1:
        return run
    rows = np.linspace(0, len(vectors) - 2, min(len(vectors) // 2, _SAMPLE)).astype(np.int64)
    pairs = finite_vectors(vectors[np.c_[rows, rows + 1].ravel()], "vectors").astype(np.float64)
    adjacent, sample = np.square(pairs[::2] - pairs[1::2]).sum(axis=1), pairs[::2] - pairs.mean(axis=0)
    squares = np.square(sample).sum(axis=1)
    apart = squares[:, None] + squares - 2 * sample @ sample.T
    nearest = np.where(np.abs(rows[:, None] - rows) >= run, apart, np.inf).min(axis=1)
    is_alone = (nearest > _UNRELATED * np.median(apart, axis=1)) & (2 * adjacent < nearest)
    return 1 if is_alone.mean() > 0.9 else run


@dataclass(frozen=True)
class Rows:
    vectors: Any  # (n, D), perhaps lazy
    tags: np.ndarray
    ids: np.ndarray | None
    classes: list[Any] | None  # all of the index's
    new_groups: list[Any]

    @staticmethod
    def of(
        vectors: Any,
        ids: Any,
        labels: Any,
        groups: Any,
        first: int = 0,
        classes: Sequence[Any] = (),
        names: Sequence[Any] = (),
    ) -> "Rows":
        """For an index that has `first` rows before them, these `classes`, and groups of these `names`."""
        if not (count := len(vectors := as_matrix(vectors, "vectors"))):
            raise InputError("there are no vectors; give at least one row")
        tags, every, named = numbered(count), None, list[Any]()
        tags[:, ID] += first
        if ids is not None and len(np.unique(ids := checked_ids(_one_for_each(ids, count, "ids")))) < count:
            raise InputError("an id stands twice; give each vector its own")
        if labels is not None:
            every, tags[:, LABEL] = numbers_of(labels, count, "labels", classes)
        if groups is not None:
            named, tags[:, GROUP] = numbers_of(groups, count, "groups", names)
        if not named or (not names and len(named) == 1 and count > _MOST_IN_ONE_GROUP):
            named, tags[:, GROUP] = [], first + np.arange(count) // _run_length(vectors)
        return Rows(vectors, tags, ids, every, named[len(names) :])

    @property
    def dimensions(self) -> int:
        return self.vectors.shape[1]

    @cached_property
    def content(self) -> str:
        """Stands for the vectors and their ids, wherever they are put."""
        return digest(fingerprint(self.vectors), None if self.ids is None else fingerprint(self.ids))

    @property
    def key(self) -> str:
        return digest(self.content, fingerprint(self.tags), self.classes, self.new_groups)

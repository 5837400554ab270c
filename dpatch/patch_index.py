"""The sharded nearest-neighbour index, for any vectors."""

import numbers
from typing import Any, Self

import numpy as np

from dpatch.ann.index import Request
from dpatch.data.rows import Rows
from dpatch.errors import InputError
from dpatch.model.vector_index import VectorIndex
from dpatch.runtime.session import session
from dpatch.settings import Settings
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_manifest
from dpatch.verbs.search_vectors import search_vectors
from dpatch.verbs.vectors import add_vectors, build_index, compact_vectors, remove_vectors

# The largest k for an index with fewer vectors than that.
_MOST_PADDING = 65_536


class PatchIndex:
    """Made by `build` or `open`. It works on the current Dask client if there is one, else in this process.

    A distance is the squared Euclidean one, 1 less the cosine, or the negative dot product.
    Ties go to the earliest row.
    """

    def __init__(self, stored: VectorIndex, settings: Settings) -> None:
        self._stored, self._settings = stored, settings

    @classmethod
    def build(
        cls,
        vectors: Any,
        path: Location,
        labels: Any = None,
        groups: Any = None,
        index: str = "auto",
        recall: float = 0.95,
        *,
        metric: str = "euclidean",
        ids: Any = None,
        shard_size: int = 0,
        seed: int = 0,
        overwrite: bool = False,
        workdir: Location | None = None,
        memory: int | str | None = None,
    ) -> "PatchIndex":
        """Index the rows of `vectors` (n, D), a NumPy or Dask array, in a Zarr group at `path`.

        `metric` is euclidean, cosine or dot. `ids` are whole numbers, by default the rows' own.
        `labels` gives each row's class, for `search_per_class`. `groups` gives each row's image, so that
        the recall is measured on queries that do not match their own.
        """
        options = {"index": index, "recall": recall, "shard_size": shard_size, "seed": seed}
        store, settings = Store.at(path), Settings.of(options | {"workdir": workdir, "memory": memory})
        with session(settings) as job:
            return cls(
                build_index(job, Rows.of(vectors, ids, labels, groups), store, metric, settings, overwrite),
                settings,
            )

    @classmethod
    def open(
        cls, path: Location, *, workdir: Location | None = None, memory: int | str | None = None
    ) -> "PatchIndex":
        store = Store.at(path)
        stored = VectorIndex.of(store, read_manifest(store, "index"))
        return cls(stored, Settings.of({"workdir": workdir, "memory": memory}))

    def __len__(self) -> int:
        return len(self._stored)

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted: the columns of `search_per_class`."""
        if self._stored.manifest.classes is None:
            raise InputError("this index has no classes; build it with labels")
        return np.sort(self._stored.manifest.classes)

    def info(self) -> dict[str, Any]:
        """Its shards, probes, walk width and measured recall."""
        return self._stored.facts()

    def add(self, vectors: Any, ids: Any = None, labels: Any = None, groups: Any = None) -> Self:
        """Give ids, labels and groups if `build` had them. Without ids, the rows are numbered on."""
        with session(self._settings) as job:
            self._stored = add_vectors(job, self._stored.store, vectors, ids, labels, groups)
        return self

    def remove(self, ids: Any) -> Self:
        """Take vectors out of every answer at once. Their data stay until `compact`."""
        with session(self._settings) as job:
            self._stored = remove_vectors(job, self._stored.store, ids)
        return self

    def compact(self) -> Self:
        """Fold all that was added into one index, and delete what was removed. No id changes."""
        with session(self._settings) as job:
            self._stored = compact_vectors(job, self._stored.store)
        return self

    def search(
        self, queries: Any, k: int = 1, *, labels: Any = None, exclude_groups: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids, both (queries, k), nearest first.

        Only vectors with one of the `labels` count, and none of a query's own group in `exclude_groups`.
        Where there are fewer than k, the rest are inf and −1.
        """
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k cannot be {k!r}; give a whole number of at least 1")
        if k > max(len(self), _MOST_PADDING):
            raise InputError(f"k cannot be {k:,}; give at most {max(len(self), _MOST_PADDING):,}")
        there = min(int(k), len(self))
        wanted = None if labels is None else np.atleast_1d(labels).tolist()
        distances, ids, _ = self._find(queries, Request(there, breadth=there), wanted, exclude_groups)
        if there == k:
            return distances, ids
        more = ((0, 0), (0, int(k) - there))
        return np.pad(distances, more, constant_values=np.inf), np.pad(ids, more, constant_values=-1)

    def search_per_class(self, queries: Any) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids of the nearest vector of each class, both (queries, classes).

        A class of which an approximate index finds no vector near the query gets inf and −1.
        """
        count = len(self.classes)
        distances, ids, labels = self._find(queries, Request(count, per_class=True, breadth=count))
        by_class = np.full_like(distances, np.inf), np.full_like(ids, -1)
        columns = np.searchsorted(self.classes, self._stored.manifest.classes or [])
        rows, places = np.nonzero(ids >= 0)
        for ours, theirs in zip(by_class, (distances, ids), strict=True):
            ours[rows, columns[labels[rows, places]]] = theirs[rows, places]
        return by_class

    def _find(self, queries: Any, request: Request, *filters: Any) -> tuple[np.ndarray, ...]:
        with session(self._settings) as job:
            return search_vectors(job, self._stored, queries, request, *filters)

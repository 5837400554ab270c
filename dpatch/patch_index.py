"""The sharded nearest-neighbour index, for any vectors."""

import numbers
from typing import Any

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.tiers import describe_tiers
from dpatch.errors import InputError
from dpatch.runtime.session import session
from dpatch.settings import Settings
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_manifest
from dpatch.store.records import as_typed
from dpatch.verbs.vectors import IndexManifest, build_index, search_vectors

# The largest k for an index with fewer vectors than that.
_MOST_PADDING = 65_536


class PatchIndex:
    """Made by `build` or `open`. It works on the current Dask client if there is one, else in this process.

    Distances are squared Euclidean, and ties go to the lowest id.
    """

    def __init__(self, store: Store, manifest: IndexManifest, settings: Settings) -> None:
        self._store, self._manifest, self._settings = store, manifest, settings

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
        shard_size: int = 0,
        seed: int = 0,
        overwrite: bool = False,
        workdir: Location | None = None,
        memory: int | str | None = None,
    ) -> "PatchIndex":
        """Index the rows of `vectors` (n, D), a NumPy or Dask array, in a Zarr group at `path`.

        `labels` gives each row's class, for `search_per_class`. `groups` gives each row's image, so that
        the recall is measured on queries that do not match their own.
        """
        options = {"index": index, "recall": recall, "shard_size": shard_size, "seed": seed}
        store, settings = Store.at(path), Settings.of(options | {"workdir": workdir, "memory": memory})
        with session(settings) as job:
            manifest = build_index(job, vectors, store, labels, groups, settings, overwrite)
        return cls(store, manifest, settings)

    @classmethod
    def open(
        cls, path: Location, *, workdir: Location | None = None, memory: int | str | None = None
    ) -> "PatchIndex":
        store = Store.at(path)
        return cls(
            store,
            as_typed(read_manifest(store, "index"), IndexManifest),
            Settings.of({"workdir": workdir, "memory": memory}),
        )

    def __len__(self) -> int:
        return self._manifest.tiers[0].count

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted: the columns of `search_per_class`."""
        if self._manifest.classes is None:
            raise InputError("this index has no classes; build it with labels")
        return np.array(self._manifest.classes)

    def info(self) -> dict[str, Any]:
        """Its shards, probes, walk width and measured recall."""
        return describe_tiers(self._manifest.tiers)

    def search(self, queries: Any, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids, both (queries, k), nearest first. An id is a row of the indexed vectors.

        Where the index has fewer than k vectors, the rest are inf and −1.
        """
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k cannot be {k!r}; give a whole number of at least 1")
        if k > max(len(self), _MOST_PADDING):
            raise InputError(f"k cannot be {k:,}; give at most {max(len(self), _MOST_PADDING):,}")
        there = min(int(k), len(self))
        distances, ids, _ = self._find(queries, Request(there, breadth=there))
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
        rows, places = np.nonzero(ids >= 0)
        for ours, theirs in zip(by_class, (distances, ids), strict=True):
            ours[rows, labels[rows, places]] = theirs[rows, places]
        return by_class

    def _find(self, queries: Any, request: Request) -> tuple[np.ndarray, ...]:
        with session(self._settings) as job:
            return search_vectors(job, self._store, self._manifest, queries, request)

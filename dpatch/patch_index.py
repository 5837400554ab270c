"""The sharded nearest-neighbour index, for any vectors."""

import numbers
from typing import Any

import numpy as np

from dpatch.ann.lookup import Request
from dpatch.errors import InputError
from dpatch.runtime.session import session
from dpatch.settings import Settings
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_manifest
from dpatch.verbs import vector_index
from dpatch.verbs.info import describe_tiers


class PatchIndex:
    """Made by `build` or `open`. It works on the current Dask client if there is one, else in this process.

    Distances are squared Euclidean, and ties go to the lowest id.
    """

    def __init__(self, store: Store, record: dict[str, Any], settings: Settings) -> None:
        self._store, self._record, self._settings = store, record, settings

    @classmethod
    def build(
        cls,
        vectors: Any,
        path: Location,
        labels: Any = None,
        groups: Any = None,
        index: str = "nndescent",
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
        own = {"index": index, "recall": recall, "shard_size": shard_size, "seed": seed}
        store, settings = Store.at(path), Settings.of(own | {"workdir": workdir, "memory": memory})
        with session(settings) as runner:
            record = vector_index.build_index(runner, vectors, store, labels, groups, settings, overwrite)
        return cls(store, record, settings)

    @classmethod
    def open(
        cls, path: Location, *, workdir: Location | None = None, memory: int | str | None = None
    ) -> "PatchIndex":
        store = Store.at(path)
        return cls(store, read_manifest(store, "index"), Settings.of({"workdir": workdir, "memory": memory}))

    def __len__(self) -> int:
        return self._record["tiers"][0]["count"]

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted: the columns of `search_per_class`."""
        if self._record["classes"] is None:
            raise InputError("this index has no classes; build it with labels")
        return np.array(self._record["classes"])

    def info(self) -> dict[str, Any]:
        """Its shards, probes, walk width and measured recall."""
        return describe_tiers(self._record["tiers"])

    def search(self, queries: Any, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Distances and ids, both (queries, k), nearest first. An id is a row of the indexed vectors.

        Where the index has fewer than k vectors, the rest are inf and −1.
        """
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k cannot be {k!r}; give a whole number of at least 1")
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
        with session(self._settings) as runner:
            return vector_index.search_index(
                runner, self._store, self._record, queries, request, self._settings.workdir
            )

"""What a process keeps between tasks, bounded in bytes. Segments never change, so nothing goes stale."""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

from dpatch.store.files import Store
from dpatch.store.segments import Ref, Segment

T = TypeVar("T")


class Cache:
    """An LRU cache that threads share, whose limit may change, and whose callers say what a value weighs."""

    def __init__(self, limit: int) -> None:
        self._entries, self._lock = self._empty(limit), threading.Lock()

    @staticmethod
    def _empty(limit: int) -> LRUCache[Hashable, tuple[Any, int, Any]]:
        return LRUCache(limit, getsizeof=operator.itemgetter(1))

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    @property
    def limit(self) -> int:
        return int(self._entries.maxsize)

    def resize(self, limit: int) -> None:
        with self._lock:
            if limit != self._entries.maxsize:
                old, self._entries = self._entries, self._empty(limit)
                while old:
                    self._keep(*old.popitem())

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def get(
        self,
        key: Hashable,
        load: Callable[[], T],
        size: Callable[[Any], int] = lambda v: v.nbytes,
        version: Any = None,
    ) -> T:
        """A value of another `version` gives way, so that what is outdated takes no room."""
        with self._lock:
            if (entry := self._entries.pop(key, None)) and entry[2] == version:
                return self._keep(key, entry)
        del entry
        value = load()
        with self._lock:
            return self._keep(key, (value, size(value), version))

    def _keep(self, key: Hashable, entry: tuple[T, int, Any]) -> T:
        """If another thread was first, its value is the one that all share."""
        if (first := self._entries.get(key)) and first[2] == entry[2]:
            return first[0]
        if entry[1] <= self._entries.maxsize:
            self._entries[key] = entry
        return entry[0]


# Each task sets the limit from its worker's memory.
CACHE = Cache(256 * 2**20)


def key_of(store: Store, ref: Ref) -> tuple[str, str, str]:
    return store.url, ref["segment"], ref["checksum"]


def opened(store: Store, ref: Ref) -> Segment:
    return CACHE.get(key_of(store, ref), lambda: Segment(store, ref))


def arrays_of(store: Store, ref: Ref, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """These of a segment's arrays, or all. They are shared, so leave them as they are."""
    return CACHE.get(
        ("arrays", *key_of(store, ref), *names),
        lambda: (opened if names else Segment)(store, ref).load(names),
        lambda arrays: sum(array.nbytes for array in arrays.values()) + 1000,
    )

"""What a process keeps between tasks, bounded in bytes. Segments never change, so nothing goes stale."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from dpatch.store.files import Store
from dpatch.store.segments import Ref, Segment

T = TypeVar("T")


class Cache:
    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(
        self,
        key: Hashable,
        load: Callable[[], T],
        size: Callable[[Any], int] = lambda v: v.nbytes,
        version: Any = None,
    ) -> T:
        key = key, version
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        value = load()
        with self._lock:
            if key not in self._entries:
                self._entries[key] = (value, size(value))
                self.size += self._entries[key][1]
            value = self._entries[key][0]
            while self.size > self.limit:
                self.size -= self._entries.popitem(last=False)[1][1]
        return value


# Each task sets the limit from its worker's memory.
CACHE = Cache(256 * 2**20)


def key_of(store: Store, ref: Ref) -> tuple[str, str, str]:
    return store.url, ref["segment"], ref["checksum"]


def opened(store: Store, ref: Ref) -> Segment:
    return CACHE.get(key_of(store, ref), lambda: Segment(store, ref))


def arrays_of(store: Store, ref: Ref) -> dict[str, np.ndarray]:
    """All of a segment's arrays. They are shared, so leave them as they are."""
    return CACHE.get(
        ("arrays", *key_of(store, ref)),
        lambda: Segment(store, ref).load(),
        lambda arrays: sum(array.nbytes for array in arrays.values()) + 1000,
    )

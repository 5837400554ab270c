"""What a process remembers of slides: their indexes, and the tiles that it decoded last."""

import os
import threading
from collections.abc import Hashable
from typing import Any

from cachetools import LRUCache

_ENTRY_BYTES = 512


class Cache:
    """Bounded in bytes, and safe for threads."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache = LRUCache(self.limit, getsizeof=lambda entry: entry[1])

    def get(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key, (None,))[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        if size + _ENTRY_BYTES <= self.limit:
            with self._lock:
                self._entries[key] = value, size + _ENTRY_BYTES


TILES = Cache(64 * 2**20)
PYRAMIDS = Cache(32 * 2**20)

if hasattr(os, "register_at_fork"):  # another thread may hold a lock
    os.register_at_fork(after_in_child=TILES.clear)
    os.register_at_fork(after_in_child=PYRAMIDS.clear)

"""The bytes of a file, wherever it is."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images.archives import read_member
from dpatch.images.failures import MissingFile, ReadFailure, is_missing, reading
from dpatch.images.limits import check_bytes
from dpatch.images.locations import file_system, is_url, split_member, without_file_scheme
from dpatch.overlapping import batches, side_by_side

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_REQUEST_BYTES = 32 * 2**20
_SMALL_BYTES, _AT_A_TIME = 4 * 2**20, 16


def read_bytes(path: str, first: int | None = None) -> bytes:
    """A whole file or its `first` bytes. Fails with an `UnreadableImage` or a `ReadFailure`."""
    path = without_file_scheme(path)
    if "\0" in path:
        raise MissingFile("no such file")
    with reading(path):
        if member := split_member(path):
            return read_member(*member, first)
        return _read_remote(path, first) if is_url(path) else _read_local(path, first)


def read_ahead(paths: Iterable[str]) -> Iterator[bytes | None]:
    """Small remote files, several at a time. Any other is left to `read_bytes`, as is any failure."""

    def fetch(path: str) -> bytes | None:
        with suppress(UnreadableImage, ReadFailure):
            if is_far(path) and len(data := read_bytes(path, _SMALL_BYTES)) < _SMALL_BYTES:
                return data
        return None

    def is_far(path: str) -> bool:
        return is_url(without_file_scheme(path)) and not split_member(path)

    for some in batches(paths, _AT_A_TIME):
        yield from side_by_side(fetch, some) if len(some) > 1 and is_far(some[0]) else [None] * len(some)


def local_status(path: str, *, follow_links: bool = True) -> os.stat_result | None:
    """None if there is no such file."""
    with suppress(MissingFile), reading(path):
        return os.stat(path, follow_symlinks=follow_links)
    return None


def _read_local(path: str, first: int | None) -> bytes:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):  # opening a FIFO would wait for a writer
        raise UnreadableImage("a folder, not a file" if stat.S_ISDIR(mode) else "not a regular file")
    descriptor = os.open(path, _OPEN_FLAGS)
    try:
        status = os.fstat(descriptor)
        size = status.st_size if first is None else min(first, status.st_size)
        check_bytes(size)
        data = os.read(descriptor, size)
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def _read_remote(url: str, first: int | None) -> bytes:
    """One request for all but large files, whose size is checked before the rest is fetched."""
    system, path = file_system(url)
    try:
        data = system.cat_file(path, start=0, end=first or _FIRST_REQUEST_BYTES)
    except Exception as error:
        # Servers refuse any range of an empty file.
        if not is_missing(error, url) and _is_empty(system, path):
            return b""
        raise
    if first is None and len(data) == _FIRST_REQUEST_BYTES:
        size = system.size(path)
        check_bytes(size)
        if size > len(data):
            data += system.cat_file(path, start=len(data), end=size)
    return data


def _is_empty(system: Any, path: str) -> bool:
    try:
        return system.size(path) == 0
    except Exception:  # the caller raises the first failure, which says more
        return False

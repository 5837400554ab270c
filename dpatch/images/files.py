"""The bytes of a file, wherever it is."""

import os
import stat
from contextlib import suppress
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images.archives import read_member
from dpatch.images.failures import MissingFile, is_missing, reading
from dpatch.images.limits import check_bytes
from dpatch.images.locations import file_system, is_url, split_member, without_file_scheme

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_REQUEST_BYTES = 32 * 2**20


def read_bytes(path: str, first: int | None = None) -> bytes:
    """A whole file or its `first` bytes. Fails with an `UnreadableImage` or a `ReadFailure`."""
    path = without_file_scheme(path)
    if "\0" in path:
        raise MissingFile("no such file")
    with reading(path):
        if member := split_member(path):
            return read_member(*member, first)
        return _read_remote(path, first) if is_url(path) else _read_local(path, first)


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

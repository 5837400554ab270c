"""The bytes of a file, wherever it is."""

import errno
import os
import stat
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images.archives import open_archive
from dpatch.images.limits import check_bytes
from dpatch.images.locations import file_system, is_remote, is_url, split_member, without_file_scheme

# Opening a FIFO would otherwise wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_FIRST_REQUEST_BYTES = 32 * 2**20
_FAULTS_OF_THE_MACHINE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT)


def read_bytes(path: str, first: int | None = None) -> bytes:
    """A whole file or its `first` bytes. Faults that another attempt may not meet are left to propagate."""
    path = without_file_scheme(path)
    if "\0" in path:
        raise UnreadableImage("no such file")
    try:
        if member := split_member(path):
            return open_archive(member[1]).read(member[0], first)
        return _read_remote(path, first) if is_url(path) else _read_local(path, first)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UnreadableImage("no such file") from error
    except PermissionError as error:
        raise UnreadableImage("permission denied") from error
    except OSError as error:
        if is_remote(path) or error.errno in _FAULTS_OF_THE_MACHINE:
            raise
        raise UnreadableImage(f"cannot be read: {error.strerror or error}") from error


def _read_local(path: str, first: int | None) -> bytes:
    descriptor = os.open(path, _OPEN_FLAGS)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage(
                "a folder, not a file" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            )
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
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        if getattr(error, "status", None) in (401, 403):  # HTTP
            raise PermissionError(url) from error
        if _is_empty(system, path):  # servers refuse any range of an empty file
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

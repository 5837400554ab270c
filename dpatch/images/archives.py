"""Archives, local or remote. Each is opened once per process, as its directory may be long."""

import os
import stat
import threading
import time
from functools import lru_cache

from dpatch.errors import UnreadableImage
from dpatch.images.locations import file_system, is_url, local_stamp, remote_stamp
from dpatch.images.npz import ImageSets
from dpatch.images.signatures import suffix_of
from dpatch.images.zips import ZipArchive

Archive = ZipArchive | ImageSets

_RECHECK_SECONDS = 5  # how long a remote archive is taken to be unchanged
_opening = threading.Lock()


def read_member(name: str, archive: str, first: int | None = None) -> bytes:
    try:
        return open_archive(archive).read(name, first)
    except UnreadableImage:
        raise
    except Exception:
        _open.cache_clear()  # a handle may stay dead after its mount or its credentials are back
        raise


def open_archive(path: str, *, fresh: bool = False) -> Archive:
    if fresh:
        _remote_version.cache_clear()
    if is_url(path):
        version = _remote_version(path, time.monotonic() // _RECHECK_SECONDS)
    else:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage("the archive is not a regular file")
        version = local_stamp(status)
    with _opening:
        return _open(path, version, os.getpid())  # a forked process must not share a file position


@lru_cache(maxsize=8)
def _remote_version(url: str, period: float) -> str:
    system, path = file_system(url)
    system.invalidate_cache()
    return remote_stamp(system.info(path))


@lru_cache(maxsize=4)
def _open(path: str, version: str, process: int) -> Archive:
    if is_url(path):
        system, inner = file_system(path)
        archive = ZipArchive(system.open(inner, "rb", block_size=2**20, cache_type="blockcache"))
    else:
        archive = ZipArchive(path)
    return ImageSets(archive) if suffix_of(path) == "npz" else archive

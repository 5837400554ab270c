"""Zip archives, local or remote. Each is opened once per process, as its directory may be long."""

import os
import stat
import threading
import time
import zipfile
import zlib
from functools import lru_cache
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images import limits
from dpatch.images.locations import file_system, is_url, local_stamp, remote_stamp

_RECHECK_SECONDS = 5  # how long a remote archive is taken to be unchanged
_opening = threading.Lock()


class Archive:
    """The members of one archive, by their names with `/`. Threads may share it."""

    def __init__(self, file: Any) -> None:
        try:
            self._zip = zipfile.ZipFile(file, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            raise UnreadableImage(
                "the archive's file names are not UTF-8; unpack it and give the folder"
            ) from None
        except (zipfile.BadZipFile, NotImplementedError) as error:
            if isinstance(error.__context__, OSError):  # zipfile hides a failed read
                raise error.__context__ from None
            raise UnreadableImage(f"the archive is damaged ({error}); copy or make it again") from error
        self._reading = threading.Lock()
        entries = self._zip.infolist()
        unpacked = sum(entry.file_size for entry in entries)
        if len(entries) > limits.MAX_ARCHIVE_MEMBERS or unpacked > limits.MAX_ARCHIVE_BYTES:
            raise UnreadableImage(
                f"the archive is over the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files or "
                f"{limits.MAX_ARCHIVE_BYTES // 2**40} TiB unpacked; unpack it and give the folder"
            )
        named = (
            (entry.filename.replace("\\", "/").removeprefix("./").lstrip("/"), entry) for entry in entries
        )
        self._members = {name: entry for name, entry in named if name and not name.endswith("/")}

    def stamps(self) -> dict[str, str]:
        return {name: f"{entry.file_size}:{entry.CRC:08x}" for name, entry in self._members.items()}

    def read(self, name: str, first: int | None = None) -> bytes:
        entry = self._members.get(name)
        if entry is None:
            raise FileNotFoundError(name)
        if entry.flag_bits & 1:
            raise UnreadableImage("encrypted; unpack the archive and give the folder")
        # For the other methods zipfile sets no bound on what a few bytes may unpack to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableImage(
                "packed by another method than Deflate; unpack the archive and give the folder"
            )
        if first is None:
            limits.check_bytes(entry.file_size)
        try:
            with self._reading, self._zip.open(entry) as member:
                return member.read(entry.file_size if first is None else first)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
            raise UnreadableImage(f"damaged in the archive: {error}") from error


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
    if not is_url(path):
        return Archive(path)
    system, inner = file_system(path)
    return Archive(system.open(inner, "rb", block_size=2**20, cache_type="blockcache"))

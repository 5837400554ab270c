"""The members of a zip file."""

import errno
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images import limits

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, and the lengths of the name and the extra field


class ZipArchive:
    """The members of one archive, by their names with `/`. Threads may share it."""

    def __init__(self, file: Any) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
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
        named = ((_name(entry), entry) for entry in entries)
        self.members = {name: entry for name, entry in named if name and not name.endswith("/")}

    def stamps(self) -> dict[str, str]:
        return {name: f"{entry.file_size}:{entry.CRC:08x}" for name, entry in self.members.items()}

    def entry(self, name: str) -> zipfile.ZipInfo:
        """The record of a member that can be unpacked."""
        entry = self.members.get(name)
        if entry is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if entry.flag_bits & _ENCRYPTED:
            raise UnreadableImage("encrypted; unpack the archive and give the folder")
        # For the other methods zipfile sets no bound on what a few bytes may unpack to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableImage(
                "packed by another method than Deflate; unpack the archive and give the folder"
            )
        if entry.header_offset < 0:  # seeking there would look like a failure of the disk
            raise UnreadableImage("damaged in the archive: it lies outside the file")
        return entry

    def read(self, name: str, first: int | None = None) -> bytes:
        entry = self.entry(name)
        if first is None:
            limits.check_bytes(entry.file_size)
        with reporting_damage(), self._reading, self._zip.open(entry) as member:
            return member.read(entry.file_size if first is None else first)

    def read_packed(self, entry: zipfile.ZipInfo, start: int, size: int) -> bytes:
        """Bytes of a member as they lie in the archive, which zipfile gives only from the beginning."""
        file = self._zip.fp
        assert file is not None
        with reporting_damage(), self._reading:
            file.seek(entry.header_offset)
            _, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            file.seek(name_bytes + extra_bytes + start, os.SEEK_CUR)
            return file.read(max(0, min(size, entry.compress_size - start)))


@contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        NotImplementedError,
        UnicodeError,
    ) as error:
        raise UnreadableImage(f"damaged in the archive: {error}") from error


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so. Windows writes its code page, taken to be 437."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/").removeprefix("./").lstrip("/")

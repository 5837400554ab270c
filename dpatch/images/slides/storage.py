"""Ranges of a file's bytes, on a disk or behind a URL. Nothing stays open between reads."""

import io
import os
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dpatch.errors import DpatchError, UnreadableImage
from dpatch.images.failures import MissingFile, reading
from dpatch.images.locations import file_system, is_url, local_stamp, remote_stamp, without_file_scheme

REQUESTS_AT_ONCE = 8

_GAP_BYTES = 2**18  # fetched and dropped, to spare a request
_REQUEST_BYTES = 2**23
_HEADER_BLOCK_BYTES = 2**16

Span = tuple[int, int]  # start and length


class Folder(UnreadableImage):
    """The path is that of a folder."""


def status(path: str, *, dated: bool = False) -> tuple[int, str]:
    """A file's size and stamp, as they are now. A `dated` stamp changes even if the same bytes are written."""
    path = without_file_scheme(path)
    if "\0" in path:
        raise MissingFile("no such file")
    with reading(path):
        if is_url(path):
            system, name = file_system(path)
            system.invalidate_cache(name)
            info = system.info(name)
            if info["type"] == "directory":
                raise Folder("a folder, not a file")
            return int(info["size"]), remote_stamp(info) + (
                str(info.get("LastModified", "")) if dated else ""
            )
        own = os.stat(path)
    if not stat.S_ISREG(own.st_mode):
        raise (
            Folder("a folder, not a file")
            if stat.S_ISDIR(own.st_mode)
            else UnreadableImage("not a regular file")
        )
    return own.st_size, local_stamp(own)


def read_part(path: str, start: int | None, end: int | None) -> bytes:
    """A slice of a file. A negative `start` counts from its end."""
    path = without_file_scheme(path)
    with reading(path):
        if is_url(path):
            system, name = file_system(path)
            return system.cat_file(name, start=start, end=end)
        with open(path, "rb") as file:
            start, end, _ = slice(start, end).indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(max(0, end - start))


def read_spans(path: str, spans: Sequence[Span]) -> list[bytes]:
    path = without_file_scheme(path)
    with reading(path):
        if is_url(path):
            return _read_remote(path, spans)
        with open(path, "rb") as file:
            parts = []
            for start, length in spans:
                file.seek(start)
                parts.append(file.read(length))
            return parts


def _read_remote(url: str, spans: Sequence[Span]) -> list[bytes]:
    """Spans that lie close together share a request."""
    system, name = file_system(url)
    requests: list[list[Span]] = []
    for span in sorted(set(spans)):
        last = requests[-1] if requests else None
        if last and span[0] - sum(last[-1]) <= _GAP_BYTES and sum(span) - last[0][0] <= _REQUEST_BYTES:
            last.append(span)
        else:
            requests.append([span])

    def fetch(own: list[Span]) -> dict[Span, bytes]:
        first = own[0][0]
        data = system.cat_file(name, start=first, end=max(map(sum, own)))
        return {(start, length): data[start - first : start - first + length] for start, length in own}

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        parts = {span: data for answer in pool.map(fetch, requests) for span, data in answer.items()}
    return [parts[span] for span in spans]


class HeaderFile(io.RawIOBase):
    """For a parser's many small reads. Parsers swallow errors, so `failure` keeps that of the storage."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size, self._position = path, size, 0
        self._blocks: dict[int, bytes] = {}
        self.failure: DpatchError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: bytearray) -> int:  # type: ignore[override]
        data = self.read(memoryview(buffer).nbytes)
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        start, step = self._position, _HEADER_BLOCK_BYTES
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        tops = range(start - start % step, end, step)
        if absent := [top for top in tops if top not in self._blocks]:
            try:
                blocks = read_spans(self._path, [(top, min(step, self._size - top)) for top in absent])
            except DpatchError as error:
                self.failure = error
                raise
            self._blocks.update(zip(absent, blocks, strict=True))
        self._position = end
        data = b"".join(self._blocks[top][max(0, start - top) : end - top] for top in tops)
        if len(self._blocks) > 256:
            self._blocks.clear()
        return data

    def close(self) -> None:
        self._blocks.clear()
        super().close()

"""Reading anywhere in a large zip member, without inflating it from the start each time."""

import threading
import zipfile
import zlib
from functools import lru_cache
from typing import Any

from dpatch.errors import UnreadableImage
from dpatch.images.zips import ZipArchive, reporting_damage

_LEAST_BLOCK_BYTES = 2**20
_MOST_BLOCKS = 1024  # the inflater's state at the start of each takes about 40 kB
_CACHED_BLOCKS = 4
_PACKED_BYTES = 2**16  # read at a time

_Checkpoint = tuple[int, Any]  # a position in the packed bytes, and the inflater's state there


class SeekableMember:
    """The first read passes over the member once, to check its CRC and to note where each block starts."""

    def __init__(self, archive: ZipArchive, name: str) -> None:
        self._archive, self._entry = archive, archive.entry(name)
        self._block_bytes = max(_LEAST_BLOCK_BYTES, -(self._entry.file_size // -_MOST_BLOCKS))
        self._checkpoints: list[_Checkpoint] = []
        self._damage = ""
        self._scanning = threading.Lock()
        self._block = lru_cache(_CACHED_BLOCKS)(lambda number: self._unpack(self._checkpoints[number])[0])

    def read(self, start: int, size: int) -> bytes:
        with self._scanning:
            if not self._checkpoints and not self._damage:
                try:
                    self._checkpoints = self._scan()
                except UnreadableImage as error:
                    self._damage = str(error)
        if self._damage:
            raise UnreadableImage(self._damage)
        step, end = self._block_bytes, min(start + size, self._entry.file_size)
        return b"".join(
            self._block(top // step)[max(0, start - top) : end - top]
            for top in range(start - start % step, end, step)
        )

    def _scan(self) -> list[_Checkpoint]:
        checkpoints, crc = [(0, zlib.decompressobj(-zlib.MAX_WBITS))], 0
        for start in range(0, self._entry.file_size, self._block_bytes):
            block, following = self._unpack(checkpoints[-1])
            if len(block) != min(self._block_bytes, self._entry.file_size - start):
                raise UnreadableImage("damaged in the archive: it is not of the stated size")
            crc = zlib.crc32(block, crc)
            checkpoints.append(following)
        if crc != self._entry.CRC:
            raise UnreadableImage("damaged in the archive: its checksum is wrong")
        return checkpoints

    def _unpack(self, checkpoint: _Checkpoint) -> tuple[bytes, _Checkpoint]:
        """The block that starts at `checkpoint`, and the checkpoint of the next."""
        position, inflater = checkpoint
        if self._entry.compress_type == zipfile.ZIP_STORED:
            stored = self._archive.read_packed(self._entry, position, self._block_bytes)
            return stored, (position + len(stored), inflater)
        inflater, block = inflater.copy(), bytearray()
        while len(block) < self._block_bytes and not inflater.eof:
            packed = self._archive.read_packed(self._entry, position, _PACKED_BYTES)
            with reporting_damage():
                inflated = inflater.decompress(packed, self._block_bytes - len(block))
            if not packed and not inflated:
                break
            block += inflated
            position += len(packed) - len(inflater.unconsumed_tail)
        return bytes(block), (position, inflater)

"""The tiles or strips of one level of a TIFF file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from dpatch.errors import UnreadableImage
from dpatch.images import limits
from dpatch.images.failures import decoding
from dpatch.images.locations import is_remote
from dpatch.images.slides.levels import Level, Pixels, Tile, level_scale, plain_type
from dpatch.images.slides.storage import Span, read_spans

_RAW_TILE = 128, 4096
_RAW_REMOTE_BYTES = 2**20
_WHITE = 255
_CODESTREAM = b"\xff\x4f\xff\x51"
_SECOND_COMPONENT_STEP = 46  # the place of that byte in a codestream


class _Plane:
    """Where one page, or one of its separate samples, keeps its tiles."""

    def __init__(self, page: Any, sample: int, count: int, file_size: int) -> None:
        own = slice(sample * count, (sample + 1) * count)
        self.starts = np.array(page.dataoffsets[own], np.int64)
        self.lengths = np.array(page.databytecounts[own], np.int64)
        if len(self.starts) != count or len(self.lengths) != count:
            raise UnreadableImage("damaged TIFF: it lists fewer tiles than its size needs")
        if min(self.starts.min(), self.lengths.min()) < 0 or (self.starts + self.lengths).max() > file_size:
            raise UnreadableImage("damaged TIFF: the file is truncated")
        self.lengths[self.starts == 0] = 0
        self.decode, self.tables = page.keyframe.decode, page.jpegtables


@dataclass(kw_only=True, eq=False)
class _Stored(Level):
    path: str
    planes: list[_Plane]
    fill: int

    def load(self, tiles: Sequence[Tile]) -> Iterator[Pixels]:
        spans = [self._spans(tile) for tile in tiles]
        parts = iter(read_spans(self.path, [span for own in spans for span in own]))
        for tile, own in zip(tiles, spans, strict=True):
            data = b"".join([next(parts) for _ in own])
            if not own:
                yield np.broadcast_to(self.dtype.type(self.fill), (*self.tile, self.depth))
                continue
            try:
                with decoding(self.path, "TIFF tile"):
                    pixels: Pixels = self._decoded(tile, data)
            except UnreadableImage as error:
                pixels = UnreadableImage(str(error))
            yield pixels

    def _index(self, tile: Tile) -> int:
        return tile.row * -(self.size[1] // -self.tile[1]) + tile.column

    def _spans(self, tile: Tile) -> list[Span]:
        plane, index = self.planes[tile.plane], self._index(tile)
        return [(int(plane.starts[index]), int(plane.lengths[index]))] if plane.lengths[index] else []

    def _decoded(self, tile: Tile, data: bytes) -> np.ndarray:
        plane = self.planes[tile.plane]
        return plane.decode(data, self._index(tile), jpegtables=plane.tables)[0][0]


@dataclass(kw_only=True, eq=False)
class _Uncompressed(_Stored):
    """Strips of plain samples, which may be as large as the image, read as if they were tiles."""

    strip_rows: int
    stored_type: np.dtype

    def _spans(self, tile: Tile) -> list[Span]:
        rows, columns = self.extent(tile)
        pixel = self.depth * self.stored_type.itemsize
        strip, row = np.divmod(np.arange(rows.start, rows.stop), self.strip_rows)
        starts = self.planes[tile.plane].starts[strip] + (row * self.size[1] + columns.start) * pixel
        return [(start, (columns.stop - columns.start) * pixel) for start in starts.tolist()]

    def _decoded(self, tile: Tile, data: bytes) -> np.ndarray:
        rows, columns = self.extent(tile)
        shape = rows.stop - rows.start, columns.stop - columns.start, self.depth
        return np.frombuffer(data, self.stored_type).reshape(shape)


class _AperioYCbCr(_Stored):
    """The JPEG 2000 codec turns these into RGB only if their colour is subsampled."""

    def _decoded(self, tile: Tile, data: bytes) -> np.ndarray:
        from PIL import Image

        pixels = super()._decoded(tile, data)
        if not data.startswith(_CODESTREAM) or data[_SECOND_COMPONENT_STEP] != 1:
            return pixels
        return np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))


def tiff_level(path: str, file_size: int, pages: Sequence[Any], full: tuple[int, int]) -> Level:
    """From the pages that hold its channels."""
    tags = pages[0].keyframe
    samples, _, height, width, depth = tags.shaped
    tile = (tags.tilelength, tags.tilewidth) if tags.is_tiled else (min(tags.rowsperstrip, height), width)
    count = -(height // -tile[0]) * -(width // -tile[1])
    planes = [_Plane(page, sample, count, file_size) for page in pages for sample in range(samples)]
    shared: dict[str, Any] = {
        "path": path,
        "planes": planes,
        "fill": _WHITE if tags.is_svs and tags.dtype == np.uint8 else 0,
        "size": (height, width),
        "scale": level_scale(full, (height, width)),
        "depth": depth,
        "dtype": plain_type(tags.dtype),
    }
    pixel = depth * tags.dtype.itemsize
    strip_bytes = np.minimum(tile[0], height - tile[0] * np.arange(count)) * width * pixel
    if _is_plain(tags) and all((plane.lengths >= strip_bytes).all() for plane in planes):
        rows = max(1, _RAW_REMOTE_BYTES // (width * pixel))
        return _Uncompressed(
            tile=(rows, width) if is_remote(path) else (_RAW_TILE[0], min(_RAW_TILE[1], width)),
            strip_rows=tile[0],
            stored_type=tags.dtype.newbyteorder(tags.parent.byteorder),
            **shared,
        )
    limits.check_size(*tile, pixel)
    is_luma = tags.compression == COMPRESSION.APERIO_JP2000_YCBC and pixel == depth == 3
    return (_AperioYCbCr if is_luma else _Stored)(tile=tile, **shared)


def _is_plain(tags: Any) -> bool:
    as_they_are = tags.compression == COMPRESSION.NONE and tags.predictor == tags.fillorder == 1
    return as_they_are and not tags.is_tiled and tags.bitspersample == 8 * tags.dtype.itemsize

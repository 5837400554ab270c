"""What every format gives: levels of resolution, each a grid of tiles that are decoded one by one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images.picture import Range, make_picture

RGB = ("red", "green", "blue")

Pixels = np.ndarray | UnreadableImage


class Tile(NamedTuple):
    row: int
    column: int
    plane: int  # which run of `Level.depth` channels


@dataclass(kw_only=True, eq=False)
class Level:
    """Each pair is (y, x). Pixel i covers `origin + scale * [i, i + 1)` of the full resolution."""

    size: tuple[int, int]
    tile: tuple[int, int]
    depth: int  # channels in one tile
    dtype: np.dtype
    scale: tuple[float, float] = (1.0, 1.0)
    origin: tuple[float, float] = (0.0, 0.0)

    @property
    def tile_bytes(self) -> int:
        return math.prod(self.tile) * self.depth * self.dtype.itemsize

    def extent(self, tile: Tile) -> tuple[slice, slice]:
        top, left = tile.row * self.tile[0], tile.column * self.tile[1]
        bottom, right = min(top + self.tile[0], self.size[0]), min(left + self.tile[1], self.size[1])
        return slice(top, bottom), slice(left, right)

    def load(self, tiles: Sequence[Tile]) -> Iterator[Pixels]:
        """Each tile as (height, width, depth), at least as large as its extent, or why it is damaged."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Pyramid:
    """An opened image. Its first level is the full resolution."""

    levels: Sequence[Level]
    channels: tuple[str, ...]
    is_rgb: bool
    is_scan: bool
    mpp: float | None = None
    range: Range | None = None
    index_bytes: int = 0  # about what it keeps in memory
    metadata_files: tuple[str, ...] = ()  # of an image that is a folder


def level_scale(full: tuple[int, int], size: tuple[int, int]) -> tuple[float, float]:
    """The scale of a level whose file states only its size.

    Scanners reduce by a whole number, and drop or pad the pixels that are left over.
    """
    ratio = max(full) / max(size)
    for factor in 2 ** round(math.log2(ratio)), round(ratio):
        if all(abs(whole / factor - part) < 1 for whole, part in zip(full, size, strict=True)):
            return float(factor), float(factor)
    return full[0] / size[0], full[1] / size[1]


def chosen_frame(shape: Sequence[int], rule: str) -> tuple[int, ...]:
    """The position along each axis of depth or time."""
    count = math.prod(shape)
    if count > 1 and rule == "refuse":
        raise UnreadableImage(f"has {count} frames; say which to use with --frames first or middle")
    if count > 1 and rule not in ("first", "middle"):
        raise UnreadableImage(
            f"has {count} frames, and --frames {rule} does not work on slides; use first or middle"
        )
    return tuple(size // 2 if rule == "middle" else 0 for size in shape)


def plain(samples: np.ndarray) -> np.ndarray:
    """Bits as black and white bytes. Other types need only a cast to `plain_type`."""
    return samples * np.uint8(255) if samples.dtype.kind == "b" else samples


def plain_type(dtype: np.dtype) -> np.dtype:
    """The type in which a picture holds such samples."""
    return make_picture(np.zeros((1, 1), dtype)).values.dtype

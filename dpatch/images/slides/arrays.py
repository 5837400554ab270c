"""NumPy, Dask, Zarr and xarray arrays as slides."""

import math
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.failures import one_line
from dpatch.images.slides.levels import RGB, Level, Pixels, Pyramid, Tile, plain, plain_type
from dpatch.images.slides.slide import Slide

_DIMENSIONS = (
    ("y", "row", "rows", "height", "h", "lat", "latitude"),
    ("x", "col", "cols", "column", "columns", "width", "w", "lon", "longitude"),
    ("channel", "channels", "c", "band", "bands", "rgb", "rgba", "colour", "color"),
)
_TILE = 512
_LARGEST_CHUNK_BYTES = 128 * 2**20


@dataclass(kw_only=True, eq=False)
class _ArrayLevel(Level):
    array: Any

    def load(self, tiles: Sequence[Tile]) -> Iterator[Pixels]:
        if not hasattr(self.array, "dask"):
            return map(self._sliced, tiles)
        import dask

        parts = dask.compute(*(self.array[self.extent(tile)] for tile in tiles), scheduler="synchronous")
        return (plain(np.atleast_3d(np.asarray(part))) for part in parts)

    def _sliced(self, tile: Tile) -> Pixels:
        try:
            return plain(np.atleast_3d(np.asarray(self.array[self.extent(tile)])))
        except (RuntimeError, ValueError, zlib.error) as error:  # as Zarr's codecs say it
            if not hasattr(self.array, "store_path"):
                raise
            return UnreadableImage(f"damaged Zarr chunk: {one_line(error)}")


@dataclass(frozen=True, kw_only=True, eq=False)
class _ArraySlide(Slide):
    array: Any  # (height, width[, channels])
    tile: tuple[int, int]
    corner: tuple[int, int] = (0, 0)  # of the array in the image, as (y, x)

    def around(self, boxes: np.ndarray) -> Slide:
        boxes = self._checked(boxes)
        if not len(boxes):
            return replace(self, array=np.empty((0, 0, len(self.channels)), self.array.dtype))
        # Enlarging looks one pixel past a box.
        start = np.maximum(boxes[:, 1::-1].min(axis=0) - 1 - self.corner, 0)
        end = (boxes[:, 1::-1] + boxes[:, :1:-1]).max(axis=0) + 1 - self.corner
        if isinstance(self.array, np.ndarray):
            part = np.asarray(self.array[start[0] : end[0], start[1] : end[1]])
        elif hasattr(self.array, "dask"):
            start -= start % self.tile
            part = _culled(self.array[start[0] : end[0], start[1] : end[1]])
        else:  # it only refers to its pixels
            return self
        return replace(self, array=part, corner=tuple((start + self.corner).tolist()))

    def _checked(self, boxes: np.ndarray) -> np.ndarray:
        boxes = super()._checked(boxes)
        starts = boxes[:, 1::-1] - self.corner
        if (starts < 0).any() or (starts + boxes[:, :1:-1] > self.array.shape[:2]).any():
            raise InputError(f"a box lies outside the part of {self.path} that was kept")
        return boxes

    def _opened(self) -> tuple[Pyramid, Hashable]:
        level = _ArrayLevel(
            array=self.array,
            size=self.array.shape[:2],
            tile=self.tile,
            depth=len(self.channels),
            dtype=plain_type(self.array.dtype),
            origin=self.corner,
        )
        pyramid = Pyramid(levels=[level], channels=self.channels, is_rgb=self.is_rgb, is_scan=False)
        return pyramid, None  # an array can change unseen


def array_slide(array: Any, name: str = "image 0") -> Slide:
    """From an array (H, W[, C]), or one of xarray, whose dimensions may have any order."""
    names: tuple[str, ...] = ()
    if hasattr(array, "dims") and hasattr(array, "coords"):
        array, names = _from_xarray(array, name)
    elif not hasattr(array, "shape"):
        array = np.asarray(array)
    if len(array.shape) not in (2, 3) or not all(size >= 1 for size in array.shape):
        raise InputError(
            f"{name} has the shape {array.shape}; give (height, width) or (height, width, channels)"
        )
    try:
        plain_type(array.dtype)
    except UnreadableImage as error:
        raise InputError(f"{name} {error}") from None
    count = math.prod(array.shape[2:])
    is_rgb = count == 3 and tuple(map(str.lower, names)) in ((), RGB, ("r", "g", "b"))
    return _ArraySlide(
        path=name,
        size=(int(array.shape[0]), int(array.shape[1])),
        mpp=None,
        channels=RGB if is_rgb else names or ("",) * count,
        is_rgb=is_rgb,
        is_scan=False,
        stamp="",
        array=array,
        tile=_tile_of(array),
    )


def _from_xarray(array: Any, name: str) -> tuple[Any, tuple[str, ...]]:
    """The pixels as (y, x[, channel]), and the channels' names if there are any."""
    if hasattr(array, "data_vars"):
        raise InputError(
            f"{name} is a dataset of {list(array.data_vars)}; give the variable that is the image"
        )
    named = [[own for own in array.dims if str(own).lower() in names] for names in _DIMENSIONS]
    others = [own for own in array.dims if not any(own in found for found in named)]
    if array.ndim > 3 or (named[0] and named[1]):
        array = array.squeeze([own for own in others if array.sizes[own] == 1])
        others = [own for own in others if own in array.dims]
    is_stack = any(str(own).lower() in ("z", "t", "time") for own in others)
    order = [found[0] if found else others.pop(0) for found in named if found or others]
    if is_stack or len(order) != array.ndim or array.ndim < 2 + bool(named[2]):
        raise InputError(
            f"{name} has the dimensions {array.dims}; select or rename them, to leave (y, x, channel)"
        )
    array = array.transpose(*order)
    labels = array.coords[order[2]].values.tolist() if array.ndim == 3 and order[2] in array.coords else []
    names = tuple(labels) if all(isinstance(label, str) for label in labels) else ()
    # `data` would load a variable that is read lazily from a file without Dask.
    is_at_hand = array.chunks is not None or getattr(array, "_in_memory", False)
    return array.data if is_at_hand else array.variable, names


def _culled(array: Any) -> Any:
    """A Dask array without the tasks, and so the pixels, of chunks that were sliced away."""
    import dask

    return dask.optimize(array)[0]


def _tile_of(array: Any) -> tuple[int, int]:
    """Whole chunks, so that each is computed once."""
    chunk = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
    if not chunk:
        return _TILE, _TILE
    if math.prod((*chunk[:2], *array.shape[2:])) * array.dtype.itemsize > _LARGEST_CHUNK_BYTES:
        return 4 * _TILE, 4 * _TILE
    height, width = (int(side) * max(1, _TILE // int(side)) for side in chunk[:2])
    return height, width

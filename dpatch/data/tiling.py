"""Where the tiles of a large image lie. A box is x, y, width, height, in pixels at full resolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch.errors import InputError
from dpatch.results.regions import corners
from dpatch.settings import Settings

USUAL_TILE = 256

# Of a detector's tiles, whose maps then blend without seams.
OVERLAP = 0.25

# A tile counts as inside an outline if this share of it is.
_INSIDE = 0.75

# What is left at the end of a row gets a tile of its own, moved inwards, if it is at least this share of one.
_LEAST_REST = 0.01

_MOST_TILES = 2**24


@dataclass(frozen=True)
class Tiling:
    """How images become samples."""

    tile: int | None = None  # None tiles only slides and regions, and 0 nothing
    downsample: float | None = None
    mpp: float | None = None  # comes before `downsample`, for a file that states its own
    channels: tuple[str, ...] = ()
    skip_blank: bool | None = None  # None skips it only in slides
    frames: str = "refuse"
    overlap: float = 0.0
    usual_tile: int | None = None  # of a model; None while it is being trained

    @staticmethod
    def of(settings: Settings, usual_tile: int | None = None) -> "Tiling":
        names = ("tile", "downsample", "mpp", "channels", "skip_blank", "frames")
        overlap = OVERLAP if settings.task == "anomaly" else 0.0
        return Tiling(
            **{name: getattr(settings, name) for name in names}, overlap=overlap, usual_tile=usual_tile
        )

    def factor(self, mpp: float | None) -> float:
        """Pixels at full resolution for each pixel of a tile, in an image with this `mpp`."""
        factor = self.mpp / mpp if self.mpp and mpp else self.downsample or 1.0
        # Scanners' nominal scales differ a little, and a stored level is read far quicker than it is resampled.
        power = 2.0 ** round(math.log2(factor))
        return power if self.mpp and mpp and abs(factor / power - 1) < 0.02 else factor

    def fixed(self, mpps: Sequence[float], region_sides: Sequence[float]) -> "Tiling":
        """With all that a model must remember, from the training images' own `mpps` and their regions."""
        tiling = self
        if self.usual_tile is None and mpps:
            usual = float(np.quantile(mpps, 0.5, method="higher"))
            tiling = replace(self, mpp=self.mpp or usual * (self.downsample or 1))
            tiling = replace(tiling, downsample=self.downsample or tiling.factor(usual))
        tile = self.tile or self.usual_tile or USUAL_TILE
        if region_sides and not (self.tile or self.usual_tile):
            tile = int(np.clip(np.median(region_sides) / (tiling.downsample or 1), 8, tile))
        return replace(tiling, tile=tile)

    def remembered(self) -> dict[str, Any]:
        names = ("tile", "downsample", "mpp", "channels")
        return {name: value for name in names if (value := getattr(self, name))}


def _starts(first: int, length: int, span: int, overlap: float, whole: int) -> np.ndarray:
    """Along one axis of an image of length `whole`. A stretch that is shorter than a tile lies in its middle."""
    if length <= span:
        return np.clip([first + (length - span) // 2], 0, whole - span)
    step = max(span * (1 - overlap), 1)
    count = math.ceil((length - span) / step - _LEAST_REST) + 1
    return first + np.minimum(np.rint(np.arange(count) * step), length - span).astype(np.int64)


def grid(box: Sequence[int], size: tuple[int, int], span: int, overlap: float = 0) -> np.ndarray:
    """(n, 4): tiles with the side `span` that cover a box in an image of this size, row by row."""
    width, height = min(span, size[1]), min(span, size[0])
    if box[2] * box[3] > _MOST_TILES * (span * (1 - overlap)) ** 2:
        raise InputError(f"an image would have over {_MOST_TILES:,} tiles; raise --tile or --downsample")
    columns, rows = (
        _starts(box[0], box[2], width, overlap, size[1]),
        _starts(box[1], box[3], height, overlap, size[0]),
    )
    return np.stack(np.broadcast_arrays(columns, rows[:, None], width, height), axis=2).reshape(-1, 4)


def inside(coverage: np.ndarray) -> np.ndarray:
    """Which tiles stand for an outline that covers these shares of them. A small one gets its best."""
    return (coverage >= _INSIDE) | (np.arange(len(coverage)) == coverage.argmax())


def touching(mask: np.ndarray, boxes: np.ndarray, size: tuple[int, int], least: float) -> np.ndarray:
    """Which boxes have at least this share in a mask, which is a smaller picture of an image of this size."""
    sums = np.pad(mask.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32), ((1, 0), (1, 0)))
    left, top, right, bottom = corners(boxes, size, mask.shape).T
    marked = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return marked >= least * (right - left) * (bottom - top)

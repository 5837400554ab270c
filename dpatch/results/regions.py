"""A box in an image, in pixels of the user's own upright image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Region:
    path: str
    label: Any  # None if it has none
    size: tuple[int, int]  # height and width of the whole image
    box: tuple[float, ...]  # x, y, width, height; it may reach past the border
    picture: np.ndarray = field(repr=False)  # the whole image, perhaps smaller: (H, W, 1 or 3) uint8
    window: tuple[int, int, int, int] | None = None  # the box that the picture shows, if only a tile

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The box that the picture shows."""
        return self.window or (0, 0, self.size[1], self.size[0])

    def placed(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes (..., 4) in shares of the picture's sides, in pixels of the whole image."""
        x, y, width, height = self.frame
        return boxes * (width, height, width, height) + (x, y, 0, 0)

    def in_picture(self, boxes: np.ndarray) -> np.ndarray:
        """The `corners` in the picture of boxes (n, 4) in the whole image."""
        x, y, width, height = self.frame
        return corners(boxes - (x, y, 0, 0), (height, width), self.picture.shape)

    def at(self, box: np.ndarray) -> "Region":
        """Another place in the same picture, in shares of its sides."""
        return replace(self, box=tuple(self.placed(box).tolist()))

    @property
    def pixels(self) -> tuple[int, int, int, int]:
        """The part of the box that lies in the image, in whole pixels: x, y, width, height."""
        left, top, right, bottom = corners(np.array([self.box]), self.size, self.size)[0].tolist()
        return left, top, right - left, bottom - top

    def crop(self) -> np.ndarray:
        left, top, right, bottom = self.in_picture(np.array([self.box]))[0]
        return self.picture[top:bottom, left:right]

    def summary(self) -> dict[str, Any]:
        place = dict(zip(("x", "y", "width", "height"), self.pixels, strict=True))
        return {"path": self.path, "label": self.label, **place}


def corners(boxes: np.ndarray, size: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """(n, 4): left, top, right and bottom of boxes in an image of `size`, once that is scaled to `shape`.

    Each is cut to the image, and keeps at least one pixel.
    """
    limits = np.array([shape[1], shape[0]])
    zoom = limits / (size[1], size[0])
    first = np.clip(np.rint(boxes[:, :2] * zoom), 0, limits - 1)
    last = np.clip(np.rint((boxes[:, :2] + boxes[:, 2:]) * zoom), first + 1, limits)
    return np.hstack([first, last]).astype(np.int64)


def columns(dimension: str, rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    """Rows as the variables of an xarray dataset."""
    return {name: (dimension, [row[name] for row in rows]) for name in names}

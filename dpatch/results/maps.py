"""The map of an image that was judged tile by tile."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpatch.results.regions import Region


@dataclass(frozen=True)
class TileMap:
    image: Region  # with an overview as its picture
    classes: list[Any] = field(repr=False)  # of a detector, only "score"
    values: np.ndarray = field(
        repr=False
    )  # (rows, columns, classes) over the whole image; NaN where it was skipped
    threshold: float | None = None  # of a detector

    def to_xarray(self) -> Any:
        """`y` and `x` are in pixels at full resolution."""
        import xarray

        y, x = (
            (np.arange(count) + 0.5) * side / count
            for count, side in zip(self.values.shape, self.image.size, strict=False)
        )
        coordinates = {"y": y, "x": x, "label": self.classes}
        return xarray.DataArray(
            self.values, coordinates, ("y", "x", "label"), attrs={"path": self.image.path}
        )

"""An image that is read by region."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.picture import Picture
from dpatch.images.slides.levels import Pyramid
from dpatch.images.slides.regions import read_regions


@dataclass(frozen=True, kw_only=True, eq=False)
class Slide:
    """What is known of the image, and the way to its pixels. That of a file is small when pickled.

    `size` is (height, width) at full resolution, and `mpp` the microns per pixel there, if the file
    states them. `channels` holds names, "" where there is none. `is_scan` marks pyramids and
    scanners' formats. `stamp` changes when the file does.
    """

    path: str
    size: tuple[int, int]
    mpp: float | None
    channels: tuple[str, ...]
    is_rgb: bool
    is_scan: bool
    stamp: str

    def pictures(
        self, boxes: np.ndarray, shapes: np.ndarray, channels: Sequence[int] | None = None
    ) -> Iterator[Picture | UnreadableImage]:
        """Each of the (n, 4) boxes (x, y, width, height), resampled to its row of (n, 2) shapes (height, width).

        A box that touches a damaged tile gives the cause instead. Boxes that follow each other closely are fastest.
        """
        boxes, shapes = self._checked(boxes), np.asarray(shapes, np.int64).reshape(-1, 2)
        if len(shapes) != len(boxes) or (shapes < 1).any():
            raise InputError(f"give a height and a width of at least 1 for each of the {len(boxes)} boxes")
        every = range(len(self.channels))
        chosen = list(every if channels is None else map(int, channels))
        if not chosen or not all(channel in every for channel in chosen):
            raise InputError(f"{self.path} has the channels 0 to {every[-1]}; {chosen} is no choice of them")
        try:
            pyramid, name = self._opened()
        except UnreadableImage as error:
            return iter([error] * len(boxes))
        return read_regions(pyramid, boxes, shapes, chosen, name)

    def around(self, boxes: np.ndarray) -> "Slide":
        """A slide that gives the same pictures of these boxes, and carries little else."""
        return self

    def _opened(self) -> tuple[Pyramid, Hashable]:
        """The levels, and a name for their tiles that no other pixels have."""
        raise NotImplementedError

    def _checked(self, boxes: np.ndarray) -> np.ndarray:
        boxes = np.asarray(boxes, np.int64).reshape(-1, 4)
        corners, sides = boxes[:, :2], boxes[:, 2:]
        outside = ((corners < 0) | (sides < 1) | (corners + sides > self.size[::-1])).any(axis=1)
        if outside.any():
            raise InputError(
                f"the box {boxes[outside][0].tolist()} (x, y, width, height) is not inside the "
                f"{self.size[1]}x{self.size[0]} pixels of {self.path}"
            )
        return boxes

"""An image that is cut into tiles: what its header says, and reading boxes from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch import images
from dpatch.data.sources import Decoded, Part, Source
from dpatch.errors import UnreadableImage
from dpatch.images import Picture
from dpatch.images.slides import Slide, array_slide, may_be_slide, open_slide
from dpatch.runtime.cache import CACHE


def channel_numbers(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """A name comes before a number, since some channels are called by their wavelength."""
    known, numbers = [name.strip().casefold() for name in names], []
    for channel in wanted:
        if known.count(channel.casefold()) == 1:
            numbers.append(known.index(channel.casefold()))
        elif channel.isdecimal() and int(channel) < len(names):
            numbers.append(int(channel))
        else:
            named = f" ({', '.join(names)})" if any(names) else ""
            raise UnreadableImage(
                f"has the channels 0 to {len(names) - 1}{named}, and no single one is {channel!r}; check --channels"
            )
    return numbers


def with_channels(picture: Picture, wanted: Sequence[str], names: Sequence[str] = ()) -> Picture:
    count = picture.values.shape[2]
    names = names if len(names) == count else ("red", "green", "blue") if count == 3 else [""] * count
    return (
        replace(picture, values=picture.values[:, :, channel_numbers(wanted, names)]) if wanted else picture
    )


@dataclass(frozen=True)
class Whole:
    path: str
    slide: Slide | None = None  # if it can be read by region
    part: Part | None = None  # which otherwise decodes all of it
    key: str = ""  # stands for its pixels, in that case
    size: tuple[int, int] = (0, 0)
    channels: tuple[str, ...] = ()  # those to take; empty for all
    error: str = ""

    @staticmethod
    def unopened(source: Source, row: int) -> "Whole":
        """An array is opened at once, since that costs nothing."""
        path, given = source.paths[row], source.original(row)
        if isinstance(given, str) or given is None or len(getattr(given, "shape", ())) not in (2, 3):
            return Whole(path, part=source.part(np.array([row])), key=f"{source.key}/{row}")
        if not hasattr(given, "dims") and given.shape[2:] in ((2,), (4,)) and isinstance(given, np.ndarray):
            return Whole(path, part=source.part(np.array([row])), key=f"{source.key}/{row}")  # It has alpha.
        return Whole(path, slide := array_slide(given, path), size=slide.size)

    def opened(self, frames: str, is_file: bool, decoding: bool) -> "Whole":
        """With its size, unless only `decoding` would tell that."""
        try:
            if is_file and may_be_slide(self.path) and (slide := open_slide(self.path, frames)):
                return replace(self, slide=slide, size=slide.size)
            return replace(self, size=self._decoded(frames).values.shape[:2]) if decoding else self
        except UnreadableImage as error:
            return replace(self, error=str(error))

    @property
    def is_scan(self) -> bool:
        return bool(self.slide and self.slide.is_scan)

    @property
    def mpp(self) -> float | None:
        return self.slide.mpp if self.slide else None

    def around(self, boxes: np.ndarray) -> "Whole":
        """With only what a task needs to read these."""
        return replace(self, slide=self.slide.around(boxes), part=None) if self.slide else self

    def _decoded(self, frames: str) -> Picture:
        def decode() -> Picture:
            assert self.part
            if isinstance(picture := next(self.part.pictures(frames)), UnreadableImage):
                raise picture
            return picture

        return CACHE.get(("whole", self.key, frames), decode, lambda picture: picture.values.nbytes)

    def pictures(self, boxes: np.ndarray, shapes: np.ndarray, frames: str) -> Iterator[Decoded]:
        """Each of the boxes (n, 4), resampled to its shape (n, 2)."""
        try:
            if self.slide:
                return self.slide.pictures(
                    boxes, shapes, channel_numbers(self.channels, self.slide.channels) or None
                )
            whole = with_channels(self._decoded(frames), self.channels)
        except UnreadableImage as error:
            return iter([UnreadableImage(str(error))] * len(boxes))
        return (_cut(whole, *place) for place in zip(boxes, shapes, strict=True))

    def overview(self, side: float, frames: str) -> Picture:
        """All of it, with a longer side of at most `side`."""
        shape = np.maximum(np.rint(np.array(self.size) * min(side / max(self.size), 1)), 1).astype(np.int64)
        picture = next(self.pictures(np.array([[0, 0, *self.size[::-1]]]), shape[None], frames))
        if isinstance(picture, UnreadableImage):
            raise picture
        return picture


def _cut(whole: Picture, box: np.ndarray, shape: np.ndarray) -> Any:
    x, y, width, height = box.tolist()
    tile = images.cropped(whole, slice(y, y + height), slice(x, x + width))
    if (height, width) == tuple(shape):
        return tile
    scaled = next(array_slide(whole.values).pictures(box[None], shape[None]))
    if isinstance(scaled, UnreadableImage):
        return scaled
    places = np.ix_(
        *(np.arange(count) * side // count for count, side in zip(shape, (height, width), strict=True))
    )
    return replace(tile, values=scaled.values, missing=None if tile.missing is None else tile.missing[places])

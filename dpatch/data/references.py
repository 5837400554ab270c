"""Tiles in a store: where each lies and, if its pixels stay in its slide, reading them again."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dpatch.errors import InputError, StoreError, UnreadableImage
from dpatch.images import Picture, working_image
from dpatch.images.slides import open_slide
from dpatch.store.records import Record

# Another version of a decoder moves a tile's mean by less.
_SAME_MEAN = 0.004


class Reference(Record, frozen=True):
    """How to read a tile from its slide again, and make the same working image of it."""

    shape: tuple[int, int]  # at which it is read
    channels: tuple[int, ...]  # empty for all
    frames: str
    bounds: tuple[float, float] = (0, 1)
    in_bytes: bool = False
    mean: float | None = None  # of the working image, by which another slide under that path is noticed


class Tile(Record, frozen=True, array_like=True):
    box: tuple[int, int, int, int]
    size: tuple[int, int]  # of its whole image
    reference: Reference | None = None  # if its pixels are not stored


def rounded(image: np.ndarray) -> np.ndarray:
    return np.rint(image * 255) / np.float32(255)


def _from_slide(path: str, tiles: Sequence[tuple[Tile, Reference, list[int]]]) -> Iterator[Picture]:
    """Working images of these shapes, from tiles that are read alike."""
    (first, reading, _), mend = tiles[0], "put the slide back, or take it out with `dpatch remove`"
    boxes, shapes = np.array([tile.box for tile, *_ in tiles]), np.array([how.shape for _, how, _ in tiles])
    try:
        if not (slide := open_slide(path, reading.frames)) or slide.size != first.size:
            raise UnreadableImage("it is another image now")
        for (_, how, shape), read in zip(
            tiles, slide.pictures(boxes, shapes, reading.channels or None), strict=True
        ):
            if isinstance(read, UnreadableImage):
                raise read
            image = working_image(read, how.bounds, (shape[0], shape[1]), shape[2] > 1)
            if how.mean is not None and abs(image.mean() - how.mean) > _SAME_MEAN:
                raise UnreadableImage("it is another image now")
            yield Picture(rounded(image) if how.in_bytes else image, (0, 1))
    except (UnreadableImage, InputError) as error:
        raise StoreError(
            f"this needs the slide {path}, whose pixels the model does not hold: {error}; {mend}"
        ) from None


def with_surroundings(path: str, tile: Tile | None, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A working image, with half a tile more on each side if a slide has that; and where its own lies: x, y."""
    if not tile or not tile.reference:
        return image, np.zeros(2)
    corner, sides = np.array(tile.box[:2]), np.array(tile.box[2:])
    first, last = np.maximum(corner - sides // 2, 0), np.minimum(corner + sides + sides // 2, tile.size[::-1])
    read, working = (
        np.rint((last - first)[::-1] / sides[::-1] * shape).astype(int).tolist()
        for shape in (tile.reference.shape, image.shape[:2])
    )
    wider = (
        tile.but(box=(*first, *(last - first))),
        tile.reference.but(shape=read, mean=None),
        [*working, image.shape[2]],
    )
    (picture,) = _from_slide(path, [wider])
    return picture.values, (corner - first) / sides * image.shape[1::-1]


def referred(
    paths: Sequence[str], tiles: Sequence[Tile | None], shapes: Sequence[list[int]]
) -> Iterator[Picture]:
    """The pictures of those tiles whose pixels lie in their slides, in order."""
    rows = [
        (path, (tile, tile.reference, shape))
        for path, tile, shape in zip(paths, tiles, shapes, strict=True)
        if tile and tile.reference
    ]
    for (path, *_), run in itertools.groupby(
        rows, lambda row: (row[0], row[1][1].channels, row[1][1].frames)
    ):
        yield from _from_slide(path, [own for _, own in run])

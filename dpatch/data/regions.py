"""Single images to look at: one of the user's, or those that a model holds, by their ids."""

import colorsys
import numbers
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch import images
from dpatch.data.channels import with_chosen_channels
from dpatch.data.given import open_source
from dpatch.data.image_shards import Collection, Entry, as_image, read_images
from dpatch.data.ingest import Preparation
from dpatch.data.references import Tile
from dpatch.data.sources import Decoded, Source
from dpatch.data.tiling import grid
from dpatch.data.wholes import Whole
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.planes import resized, scaled_shape
from dpatch.images import Picture
from dpatch.results import Region

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])

# The longer side of a picture that goes into a result.
_SHOWN_SIDE = 512

# That of a box that is read from a slide.
_CUT_SIDE = 2048

Place = tuple[int, int, int, int]

# Images that are explained or searched for at once.
MOST_SHOWN = 500


def shown_images(given: Any) -> tuple[Source, bool]:
    """`given` is one image, as a path or as pixels, or several. Also returns whether it was several."""
    if isinstance(given, str | os.PathLike):
        source = open_source(given)
        several = source.paths != [source.root]
    else:
        items = given if isinstance(given, list | tuple) else ()
        several = bool(items) and all(
            isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) > 1 for item in items
        )
        source = open_source(given if several else [given if hasattr(given, "ndim") else np.asarray(given)])
    return checked_count(source), several


def checked_count(source: Source) -> Source:
    if len(source) > MOST_SHOWN:
        raise InputError(f"{len(source):,} images are too many to look at; give at most {MOST_SHOWN:,}")
    return source


def _shown_shape(height: int, width: int) -> tuple[int, int]:
    return scaled_shape(height, width, min(_SHOWN_SIDE / max(height, width), 1))


def as_rgb(image: np.ndarray) -> np.ndarray:
    """Grey and colour stay. Other channels each get a hue, and shine together."""
    if (count := image.shape[2]) in (1, 3):
        return image
    hues = np.array([colorsys.hsv_to_rgb(number / count, 1, 1) for number in range(count)], np.float32)
    return (image[:, :, :, None] * hues).max(axis=2)


def as_bytes(image: np.ndarray) -> np.ndarray:
    small = resized(as_rgb(image), _shown_shape(image.shape[0], image.shape[1]))
    return np.rint(np.clip(small, 0, 1) * 255).astype(np.uint8)


@dataclass(frozen=True)
class UsersImage:
    path: str
    picture: Picture
    bounds: tuple[float, float]  # the values that mean black and white
    clip: bool = True
    tile: Tile | None = None  # where it lies, if it is one

    @staticmethod
    def of(source: Source, row: int, prepare: Preparation) -> "UsersImage":
        picture = next(source.part(np.array([row])).pictures(prepare.settings.frames))
        tiles = source.tiles(np.array([row]))
        return replace(
            UsersImage.decoded(source.paths[row], picture, prepare), tile=tiles[0] if tiles else None
        )

    @staticmethod
    def whole(source: Source, row: int, prepare: Preparation) -> "UsersImage | SlideImage":
        """Of a source that has not been made into samples. A slide is read only as far as it is looked at."""
        given, settings = source.original(row), prepare.settings
        if source.may_be_scan(row):
            whole = Whole.unopened(source, row).opened(settings.frames, isinstance(given, str), False)
            if whole.error:
                raise InputError(f"{whole.path}: {whole.error}")
            if whole.is_scan:
                return SlideImage(replace(whole, channels=settings.channels), prepare)
        return UsersImage.of(with_chosen_channels(source, settings.channels), row, prepare)

    @staticmethod
    def decoded(path: str, picture: Decoded, prepare: Preparation) -> "UsersImage":
        try:
            if isinstance(picture, UnreadableImage):
                raise picture
            return UsersImage(path, picture, prepare.bounds(picture), prepare.clip)
        except UnreadableImage as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def size(self) -> tuple[int, int]:
        return self.picture.values.shape[0], self.picture.values.shape[1]

    def cut(self, x: int, y: int, width: int, height: int) -> "UsersImage":
        return replace(self, picture=images.cropped(self.picture, slice(y, y + height), slice(x, x + width)))

    def scaled(self, shape: tuple[int, int], colour: bool) -> np.ndarray:
        return images.working_image(self.picture, self.bounds, shape, colour, self.clip)

    def region(self) -> Region:
        shown = as_bytes(self.scaled(_shown_shape(*self.size), self.picture.values.shape[2] > 1))
        if self.tile:
            return Region(self.path, None, self.tile.size, self.tile.box, shown, self.tile.box)
        return Region(self.path, None, self.size, (0, 0, *self.size[::-1]), shown)


@dataclass(frozen=True)
class SlideImage:
    whole: Whole
    prepare: Preparation

    @property
    def size(self) -> tuple[int, int]:
        return self.whole.size

    def cut(self, x: int, y: int, width: int, height: int) -> UsersImage:
        """A large box is read smaller."""
        boxes = np.array([[x, y, width, height]])
        shapes = np.array([scaled_shape(height, width, min(_CUT_SIDE / max(width, height), 1))])
        picture = next(self.whole.pictures(boxes, shapes, self.prepare.settings.frames))
        return UsersImage.decoded(self.whole.path, picture, self.prepare)


def close_up(image: UsersImage | SlideImage, box: Place) -> Region:
    """Its picture shows the box with some of its surroundings."""
    (window,) = grid(box, image.size, 2 * max(box[2:])).tolist()
    return replace(replace(image.cut(*window), tile=Tile(tuple(window), image.size)).region(), box=box)


def checked_k(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"k cannot be {k!r}; give a whole number of at least 1")
    return int(k)


def checked_box(box: Any, size: tuple[int, int]) -> Place:
    """`box` is four numbers, or the text X,Y,W,H, or None for the whole image."""
    if box is None:
        return 0, 0, size[1], size[0]
    try:
        x, y, width, height = (
            round(float(part)) for part in (box.split(",") if isinstance(box, str) else box)
        )
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"the box cannot be {box!r}; give X,Y,W,H in pixels, such as 10,20,64,48") from None
    if min(x, y) < 0 or min(width, height) < 2 or x + width > size[1] or y + height > size[0]:
        raise InputError(
            f"the box {x},{y},{width},{height} does not fit the image, which is {size[1]} wide and {size[0]} "
            "high; give X,Y,W,H inside it, with sides of at least 2"
        )
    return x, y, width, height


def entries_of(collection: Collection, ids: Iterable[int]) -> Iterator[Entry]:
    """Each of these images once, by rising id."""
    positions = np.searchsorted(collection.ids, np.unique(np.fromiter(ids, np.int64)))
    for place in collection.locate(positions):
        yield from read_images(collection.store, *place)


def region_of(entry: Entry, classes: list[Any], box: np.ndarray = WHOLE) -> Region:
    """`box` is relative, and `classes` are those of the model's record."""
    label = classes[entry.sample.label] if entry.sample.label >= 0 else None
    size, window = (entry.tile.size, entry.tile.box) if entry.tile else (entry.size, None)
    return Region(entry.sample.path, label, size, (), as_bytes(as_image(entry.picture)), window).at(box)

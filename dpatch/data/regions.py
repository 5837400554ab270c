"""Single images to look at: one of the user's, or those that a model holds, by their ids."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch import images
from dpatch.data.image_shards import Collection, Entry, as_image, read_images
from dpatch.data.ingest import Preparation
from dpatch.data.sources import Decoded, Source, open_source
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.boxes import in_pixels
from dpatch.features.planes import resized, scaled_shape
from dpatch.images import Picture
from dpatch.results import Region

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])

# The longer side of a picture that goes into a result.
_SHOWN_SIDE = 512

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


def as_bytes(image: np.ndarray) -> np.ndarray:
    small = resized(image, _shown_shape(image.shape[0], image.shape[1]))
    return np.rint(np.clip(small, 0, 1) * 255).astype(np.uint8)


@dataclass(frozen=True)
class UsersImage:
    path: str
    picture: Picture
    bounds: tuple[float, float]  # the values that mean black and white
    clip: bool = True

    @staticmethod
    def of(source: Source, row: int, prepare: Preparation) -> "UsersImage":
        picture = next(source.part(np.array([row])).pictures(prepare.settings.frames))
        return UsersImage.decoded(source.paths[row], picture, prepare)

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
        shown = as_bytes(self.scaled(_shown_shape(*self.size), self.picture.values.shape[2] == 3))
        return Region(self.path, None, self.size, (0, 0, *self.size[::-1]), shown)


def entries_of(collection: Collection, ids: Iterable[int]) -> Iterator[Entry]:
    """Each of these images once, by rising id."""
    positions = np.searchsorted(collection.ids, np.unique(np.fromiter(ids, np.int64)))
    for place in collection.locate(positions):
        yield from read_images(collection.store, *place)


def region_of(entry: Entry, classes: list[Any], box: np.ndarray = WHOLE) -> Region:
    """`box` is relative, and `classes` are those of the model's record."""
    label = classes[entry.sample.label] if entry.sample.label >= 0 else None
    place = tuple(in_pixels(box, entry.size).tolist())
    return Region(entry.sample.path, label, entry.size, place, as_bytes(as_image(entry.picture)))

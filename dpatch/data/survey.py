"""A look at a few of the images, from which sizes, ranges and the plan follow."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dpatch import images
from dpatch.data.image_shards import as_held
from dpatch.data.sources import Source
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.planes import scaled_shape, working_shape
from dpatch.images import Picture
from dpatch.settings import Settings

_SAMPLE = 48
_MOST_PIXELS = 2 * 10**8
_KEPT_SIDE = 512

Extents = dict[str, list[tuple[float, float]]]  # by kind, one for each image


def extents_of(picture: Picture) -> Extents:
    extent = images.extent_in_collection(picture)
    return {} if extent is None else {picture.kind: [extent]}


def bands_of(picture: Picture) -> int:
    """As the setting counts them."""
    return 0 if (count := picture.values.shape[2]) in (1, 3) else count


def joined(parts: Iterable[Extents]) -> Extents:
    extents: Extents = {}
    for part in parts:
        for kind, pairs in part.items():
            extents.setdefault(kind, []).extend(pairs)
    return extents


@dataclass(frozen=True)
class Survey:
    count: int
    shapes: np.ndarray  # (sample, 2)
    extents: Extents
    colour: bool  # most images have some
    pictures: list[Picture]  # large ones thinned out

    @property
    def options(self) -> dict[str, int]:
        """The settings that the images themselves decide."""
        usual = int(np.bincount(list(map(bands_of, self.pictures))).argmax())
        return {"bands": usual} if usual else {}

    @property
    def shorter_side(self) -> int:
        return int(np.median(self.shapes.min(axis=1)))

    def working_area(self, settings: Settings) -> float:
        return float(np.mean([np.prod(working_shape(h, w, settings)) for h, w in self.shapes.tolist()]))

    def working_images(self, settings: Settings) -> Iterator[np.ndarray]:
        """Near enough for estimates."""
        ranges = images.fix_ranges(self.extents)
        for picture, (height, width) in zip(self.pictures, self.shapes.tolist(), strict=True):
            if bands_of(picture) != settings.bands:
                continue
            bounds = images.value_range(picture, ranges, settings.value_range, check=False)
            shape = working_shape(height, width, settings)
            yield as_held(images.working_image(picture, bounds, shape, settings.keeps_colour), settings)


def _thinned(picture: Picture, step: int) -> Picture:
    """A copy, since a view would keep the whole picture in memory."""
    return copy.deepcopy(images.cropped(picture, slice(None, None, step), slice(None, None, step)))


def survey(source: Source, frames: str) -> Survey:
    """Looks at images from all over the source, and at fewer if they are huge."""
    rows = np.unique(np.linspace(0, len(source) - 1, _SAMPLE).astype(int))
    shapes: list[tuple[int, int]] = []
    kept, extents, failure = [], [], ""
    for first in (0, 2, 1, 3):
        if not len(some := rows[first::4]) or sum(h * w for h, w in shapes) > _MOST_PIXELS:
            continue
        for row, picture in zip(some, source.part(some).pictures(frames), strict=True):
            if isinstance(picture, UnreadableImage):
                failure = failure or f"{source.paths[row]}: {picture}"
                continue
            height, width = picture.values.shape[:2]
            step = max(height // scaled_shape(height, width, _KEPT_SIDE / min(height, width))[0], 1)
            shapes.append((height, width))
            extents.append(extents_of(picture))
            kept.append(_thinned(picture, step))
            if sum(h * w for h, w in shapes) > _MOST_PIXELS:
                break
    if not kept:
        raise InputError(f"no image could be read; the first is {failure}")
    coloured = sum(bool((pixels != pixels[:, :1]).any()) for pixels in map(images.known_pixels, kept))
    return Survey(len(source), np.array(shapes), joined(extents), 2 * coloured > len(kept), kept)

"""Search by region. The query is tried at many sizes, since a crop does not know the scale of its source."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.data.image_shards import as_image, read_images
from dpatch.data.references import with_surroundings
from dpatch.data.regions import (
    Place,
    SlideImage,
    UsersImage,
    checked_box,
    checked_k,
    close_up,
    entries_of,
    region_of,
)
from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.features.alignment import Fit, align, is_near, separate, template_of
from dpatch.features.boxes import in_pixels
from dpatch.features.planes import grey_of, resized, scaled_shape, turned, working_shape
from dpatch.features.repeats import repeats
from dpatch.images import known_pixels
from dpatch.model.model import Model
from dpatch.model.presets import SEARCH_SIDE
from dpatch.model.searchable import Searchable
from dpatch.results import Match, Matches
from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.store.segments import Ref
from dpatch.verbs.candidates import Candidate, candidates

# Sizes of the query per doubling, and its largest area as a multiple of an indexed image's.
_STEPS, _LARGEST = 5, 2.0

# Of a query from a slide, whose scale is known.
_SLIDE_SIZES = 3

# A match beyond the best upright one of each image comes first, or takes that one's place, only if it lacks
# no more than this share of what that one lacks in similarity.
_CLEARLY_BETTER = 0.7

# Such a match is given up if a first rough fit has less similarity than this.
_HOPELESS = 0.4

# From this similarity on, the rest of a match's image is scanned for more of the same.
_WORTH_REPEATING = 0.8

# The share of a region that may lie in another.
_MOST_OVERLAP = 0.05

# A query needs this share of a patch. Advice is for so many patches across it, and for sizes up to the last.
_LEAST_SHARE, _ADVISED_PATCHES, _LARGEST_ADVISED = 0.9, 2, 1024


class _Judged(NamedTuple):
    image: int
    turn: int
    box: np.ndarray  # relative
    similarity: float
    shortfall: float  # what ranks it: its lack of similarity, and more if it must be clearly better
    path: str
    place: np.ndarray  # in the whole image, of which `image` may be a tile


def _fits(
    template: np.ndarray, image: np.ndarray, places: list[Candidate], k: int
) -> Iterator[tuple[int, Fit, bool]]:
    """In one grey image: each fit with its turn, and whether it is of a `plain` candidate."""
    good: dict[int, list[Fit]] = {}
    for (_, turn, start, _), plain in places:
        fit = align(turned(template, turn), image, start, hopeless=-1 if plain else _HOPELESS)
        yield turn, fit, plain
        if fit.similarity >= _WORTH_REPEATING and 2 * fit.place[2:].prod() <= image.size:
            good.setdefault(turn, []).append(fit)
    for turn, fits in good.items():
        best = max(fits, key=lambda fit: fit.similarity)
        for start in repeats(turned(template, turn), image, best.place, k):
            if not any(is_near(fit.place, start) for fit in fits):
                yield turn, align(turned(template, turn), image, start), False


def _judge(
    store: Store,
    pixels: Ref,
    rows: np.ndarray,
    places: dict[int, list[Candidate]],
    k: int,
    template: np.ndarray,
) -> list[_Judged]:
    judged = []
    for entry in read_images(store, pixels, rows):
        (image, corner), shape = (
            with_surroundings(entry.sample.path, entry.tile, as_image(entry.picture)),
            entry.picture.values.shape,
        )
        offset, frame = np.r_[corner, 0, 0], entry.tile.box if entry.tile else (0, 0, 1, 1)
        own = [
            Candidate(one._replace(place=one.place + offset), plain) for one, plain in places[entry.sample.id]
        ]
        for turn, (similarity, place, _), plain in _fits(template, grey_of(image)[:, :, None], own, k):
            shortfall = 1 - similarity if plain else (1.01 - similarity) / _CLEARLY_BETTER
            box = (place - offset) / in_pixels(np.ones(4), shape)
            whole = entry.sample.path, in_pixels(box, frame[:1:-1]) + (*frame[:2], 0, 0)
            judged.append(_Judged(entry.sample.id, turn, box, similarity, shortfall, *whole))
    return judged


def _best(judged: list[_Judged], k: int) -> list[_Judged]:
    """Regions that do not overlap. After the first, they are in order of similarity."""
    judged = sorted(judged, key=lambda one: one.shortfall)
    images = np.unique([one.path for one in judged], return_inverse=True)[1]
    boxes = np.array([one.place for one in judged])
    apart = [judged[row] for row in separate(images, boxes, len(judged), _MOST_OVERLAP)]
    return (apart[:1] + sorted(apart[1:], key=lambda one: -one.similarity))[:k]


def _shapes(size: tuple[int, int], usual: float, area: float, least_side: int) -> list[tuple[int, int]]:
    """The sizes to try, in steps from the factor `usual`: from about one patch to more than a whole image."""
    largest = math.sqrt(_LARGEST * area / (size[0] * size[1]))
    smallest = min(least_side / min(size), largest)
    first, last = (round(_STEPS * math.log2(factor / usual)) for factor in (smallest, largest))
    return sorted({scaled_shape(*size, usual * 2 ** (step / _STEPS)) for step in range(first, last + 1)})


@dataclass(frozen=True)
class Query:
    """Checked before any index is built for it."""

    image: UsersImage | SlideImage
    box: Place
    k: int

    @staticmethod
    def of(source: Source, row: int, model: Model, box: Any, k: int) -> "Query":
        k, image = checked_k(k), UsersImage.whole(source, row, model.preparation)
        box = checked_box(box, image.size)
        values = known_pixels(image.cut(*box).picture)
        if (values == values[:1]).all():
            raise InputError("the query is all one shade; give an image or a box with some detail")
        return Query(image, box, k)


def queries_of(source: Source, model: Model, box: Any = None, k: int = 10) -> Iterator[Query]:
    """The first is checked at once. Each holds its whole image, so the others are read in their turn."""
    queries = (Query.of(source, row, model, box, k) for row in range(len(source)))
    return itertools.chain([next(queries)], queries)


def _require_detail(model: Model, query: Query, usual: float, least_side: int) -> None:
    """`usual` is the number of the index's finest pixels to one of the query's image."""
    side, shorter = min(query.box[2:]), min(query.image.size)
    if side == shorter or side * usual >= _LEAST_SHARE * least_side:
        return
    wanted = _ADVISED_PATCHES * least_side / side
    size, tile = math.ceil(wanted * shorter), SEARCH_SIDE / wanted / (model.settings.downsample or 1)
    if size <= _LARGEST_ADVISED and not model.settings.tile:
        setting = f"--size {size}"
    else:
        setting = (
            f"--tile {int(tile)}"
            if tile >= SEARCH_SIDE
            else f"--tile {SEARCH_SIDE} --downsample {1 / wanted:.2g}"
        )
    raise InputError(
        f"the box is too small for this index: its shorter side is {side} pixels, and a patch covers "
        f"{round(least_side / usual)} of this image; give a larger box, or index the images with {setting}"
    )


def _span(model: Model, image: UsersImage | SlideImage) -> tuple[float, float]:
    """Height and width in the query's image of what the model would hold as one working image."""
    if not (tile := model.settings.tile):
        return image.size
    return (tile * model.tiling.factor(image.whole.mpp if isinstance(image, SlideImage) else None),) * 2


def _middle(box: Place, most: float) -> Place:
    width, height = (min(side, round(most)) for side in box[2:])
    return box[0] + (box[2] - width) // 2, box[1] + (box[3] - height) // 2, width, height


def search(job: Job, index: Searchable, query: Query) -> Matches:
    """The k regions that are most like the query, however they are mirrored or turned by quarters.

    Among tiles, a box that is larger than one is found by its middle, and a slide's is taken to be at their scale.
    """
    model, descriptor, tile = index.model, index.member.descriptor, index.model.settings.tile
    whole, images, span = query.image, model.images, _span(model, query.image)
    has_scale = tile and (isinstance(whole, SlideImage) or query.box[2:] != whole.size[::-1])
    box = _middle(query.box, span[0]) if has_scale else query.box
    part = whole.cut(*box)

    _, shrink, least_side = descriptor.searching()
    usual = shrink * working_shape(*((tile, tile) if tile else whole.size), model.settings)[0] / span[0]
    _require_detail(model, query, usual, least_side)
    area, usual = (
        shrink**2 * max(shard["area"] / shard["count"] for shard in images.shards),
        usual * box[2] / part.size[1],
    )
    shapes = _shapes(part.size, usual, area, least_side)
    if tile and isinstance(whole, SlideImage):
        shapes = sorted(
            sorted(shapes, key=lambda shape: abs(math.log(shape[0] / part.size[0] / usual)))[:_SLIDE_SIZES]
        )
    largest = scaled_shape(*part.size, min(3 * shapes[-1][0] / part.size[0], 1))
    pixels = part.scaled(largest, descriptor.settings.colour)

    places = candidates(job, index, [resized(pixels, shape) for shape in shapes], query.k)
    located = images.locate(np.searchsorted(images.ids, sorted(places)))
    tasks = [partial(_judge, model.store, *place, places, query.k) for place in located]
    judged = [one for some in job.runner.map("align-pixels", tasks, template_of(pixels)) for one in some]
    best = _best(judged, query.k)
    entries = {entry.sample.id: entry for entry in entries_of(images, (one.image for one in best))}

    def match(one: _Judged) -> Match:
        quarters, mirrored = divmod(one.turn, 2)
        sides = one.box[2:] * np.divide(query.box[2:], box[2:])[:: -1 if quarters % 2 else 1]
        region = region_of(
            entries[one.image], model.manifest.classes, np.r_[one.box[:2] + (one.box[2:] - sides) / 2, sides]
        )
        scale = region.box[2 + quarters % 2] / query.box[2]
        return Match(region, max(one.similarity, 0), scale, bool(mirrored), 90 * quarters)

    shown = (
        close_up(whole, query.box)
        if tile or isinstance(whole, SlideImage)
        else replace(whole.region(), box=query.box)
    )
    return Matches(shown, [match(one) for one in best])

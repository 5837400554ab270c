"""Search by region. The query is tried at many sizes, since a crop does not know the scale of its source."""

import itertools
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.lookup import look_up
from dpatch.data.image_shards import as_image, read_images
from dpatch.data.regions import UsersImage, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.describe.base import Descriptor
from dpatch.errors import InputError
from dpatch.features.alignment import align, template_of
from dpatch.features.boxes import in_pixels
from dpatch.features.planes import resized, scaled_shape, working_shape
from dpatch.images import known_pixels
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.model.searchable import Searchable
from dpatch.results import Match, Matches
from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.store.segments import Ref
from dpatch.verbs.matching import Proposal, proposals

# Sizes of the query per doubling, and its largest area as a multiple of an indexed image's.
_STEPS, _LARGEST = 5, 2.0

# Of each patch.
_NEIGHBOURS = 8

# Places whose pixels are compared, beyond two for each result.
_SPARE_PLACES = 40


@dataclass(frozen=True)
class _Proposing:
    """Asks with the query at one size after the other."""

    descriptor: Descriptor
    count: int

    def load(self, image: np.ndarray) -> tuple[list[Queries], Any]:
        patches = self.descriptor.searching().descriptor.with_settings(distance="euclidean").describe(image)
        return [patches.queries()], patches.boxes

    def finish(self, found: list[Neighbours], boxes: np.ndarray) -> list[Proposal]:
        # More patches also give more votes by chance.
        chance = math.sqrt(len(boxes) + 50)
        proposed = proposals(found[0], boxes, self.descriptor, self.count)
        return [proposal._replace(votes=proposal.votes / chance) for proposal in proposed]


def _judge(
    store: Store, pixels: Ref, rows: np.ndarray, places: dict[int, list[np.ndarray]], template: np.ndarray
) -> list[tuple[float, int, np.ndarray]]:
    """For each image: its best similarity, its id, and the relative box."""
    judged = []
    for entry in read_images(store, pixels, rows):
        image = as_image(entry.picture)
        similarity, place = max(
            (align(template, image, start) for start in places[entry.sample.id]), key=lambda found: found[0]
        )
        judged.append((similarity, entry.sample.id, place / in_pixels(np.ones(4), image.shape)))
    return judged


def _checked_box(box: Any, size: tuple[int, int]) -> tuple[int, int, int, int]:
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


def _shapes(size: tuple[int, int], usual: float, area: float, least_side: int) -> list[tuple[int, int]]:
    """The sizes to try, in steps from the factor `usual`: from about one patch to more than a whole image."""
    largest = math.sqrt(_LARGEST * area / (size[0] * size[1]))
    smallest = min(least_side / min(size), largest)
    first, last = (round(_STEPS * math.log2(factor / usual)) for factor in (smallest, largest))
    return sorted({scaled_shape(*size, usual * 2 ** (step / _STEPS)) for step in range(first, last + 1)})


@dataclass(frozen=True)
class Query:
    """Checked before any index is built for it."""

    image: UsersImage
    box: tuple[int, int, int, int]
    k: int

    @staticmethod
    def of(source: Source, row: int, model: Model, box: Any, k: int) -> "Query":
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k cannot be {k!r}; give a whole number of at least 1")
        image = UsersImage.of(source, row, model.preparation)
        box = _checked_box(box, image.size)
        values = known_pixels(image.cut(*box).picture)
        if (values == values[:1]).all():
            raise InputError("the query is all one shade; give an image or a box with some detail")
        return Query(image, box, int(k))


def queries_of(source: Source, model: Model, box: Any = None, k: int = 10) -> Iterator[Query]:
    """The first is checked at once. Each holds its whole image, so the others are read in their turn."""
    queries = (Query.of(source, row, model, box, k) for row in range(len(source)))
    return itertools.chain([next(queries)], queries)


def search(job: Job, index: Searchable, query: Query) -> Matches:
    """Up to k images, each with the place that is most like the query."""
    model, member, settings = index.model, index.member, index.member.descriptor.settings
    whole, box, images = query.image, query.box, model.images
    part, k = whole.cut(*box), min(query.k, len(images))

    _, shrink, least_side = member.descriptor.searching()
    usual = shrink * working_shape(*whole.size, model.settings)[0] / whole.size[0]
    area = shrink**2 * max(shard["area"] / shard["count"] for shard in images.shards)
    shapes = _shapes(part.size, usual, area, least_side)
    pixels = part.scaled(scaled_shape(*part.size, min(3 * shapes[-1][0] / part.size[0], 1)), settings.colour)

    count = 2 * k + _SPARE_PLACES
    searches = [(index.index, Request(min(max(_NEIGHBOURS, k // 4), 64)))]
    sizes = (resized(pixels, shape) for shape in shapes)
    proposed = look_up(
        job, "match-patches", searches, _Proposing(member.descriptor, count), sizes, len(shapes)
    )
    places: dict[int, list[np.ndarray]] = {}
    for rank, proposal in enumerate(
        sorted((one for some in proposed for one in some), key=lambda p: -p.votes)
    ):
        if rank >= count and len(places) >= 2 * k:
            break
        places.setdefault(proposal.image, []).append(proposal.place)

    located = images.locate(np.searchsorted(images.ids, sorted(places)))
    tasks = [partial(_judge, model.store, *place, places) for place in located]
    judged = [one for some in job.runner.map("align-pixels", tasks, template_of(pixels)) for one in some]
    best = sorted(judged, key=lambda one: -one[0])[:k]
    boxes = {image: place for _, image, place in best}
    regions = {
        e.sample.id: region_of(e, model.manifest.classes, boxes[e.sample.id])
        for e in entries_of(images, boxes)
    }
    found = [Match(regions[image], max(score, 0), regions[image].box[2] / box[2]) for score, image, _ in best]
    return Matches(replace(whole.region(), box=box), found)

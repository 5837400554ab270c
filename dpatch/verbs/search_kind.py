"""Search for regions of the same kind as some examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.lookup import look_up
from dpatch.data.ingest import Preparation
from dpatch.data.regions import (
    SlideImage,
    UsersImage,
    checked_box,
    checked_k,
    close_up,
    entries_of,
    region_of,
)
from dpatch.data.selection import selected
from dpatch.data.sources import Part, Source
from dpatch.data.tiles import Tiles
from dpatch.errors import InputError
from dpatch.features.points import patch_places
from dpatch.images.tables.boxes import Box
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.model.searchable import Searchable
from dpatch.results import Match, Matches, Region
from dpatch.runtime.job import Job

# A large example is pooled over so many of its tiles.
_MOST_TILES = 16

# Hits beyond those asked for, since some are the examples themselves, or overlap.
_SPARE = 64

# Hits that overlap by more than this share count as one.
_SAME = 0.25


class Example(NamedTuple):
    shown: Region
    windows: Source  # the samples that hold its box
    boxes: np.ndarray  # (windows, 4): where the box lies in each, as shares of its sides


def _example(job: Job, model: Model, source: Source, row: int, box: Any) -> Example:
    image = UsersImage.whole(source, row, model.preparation)
    place, one = checked_box(box, image.size), selected(source, [row])
    is_tiled = model.tiling.tile or isinstance(image, SlideImage)
    windows = samples_for(job, model, replace(one, regions=[Box(place)]) if is_tiled else one)
    frames = windows.boxes if isinstance(windows, Tiles) else np.array([[0, 0, *image.size[::-1]]])
    boxes = np.hstack([(place[:2] - frames[:, :2]) / frames[:, 2:], place[2:] / frames[:, 2:]])
    return Example(close_up(image, place), windows, boxes)


def examples_of(job: Job, model: Model, source: Source, boxes: Sequence[Any], k: int) -> list[Example]:
    """Checked before any index is built. Several boxes are all in the one image, or one in each."""
    checked_k(k)
    if len(source) > 1 and 1 < len(boxes) != len(source):
        raise InputError(
            f"there are {len(source)} images and {len(boxes)} boxes; give one image, or one box for each"
        )
    count = max(len(source), len(boxes))
    return [_example(job, model, source, n % len(source), boxes[n % len(boxes)]) for n in range(count)]


def _pooled(part: Part, boxes: np.ndarray, prepare: Preparation, descriptor: Any) -> tuple[np.ndarray, float]:
    """The mean over the windows, and the box's width in patches."""
    pooled = []
    for picture, box in zip(part.pictures(prepare.settings.frames), boxes, strict=True):
        image = prepare(UsersImage.decoded("the example", picture, prepare).picture)
        pooled.append(descriptor.pooled(image, box[None])[0])
    shorter = min(box[2], box[3] * image.shape[0] / image.shape[1])
    return np.mean(pooled, axis=0), shorter / descriptor.finest(image)


class _Nearest:
    def load(self, vector: np.ndarray) -> tuple[list[Queries], Any]:
        return [Queries.of(vector[None, None], np.array([-1]))], None

    def finish(self, found: list[Neighbours], context: Any) -> Neighbours:
        return found[0]


def _overlaps(one: Region, other: Region) -> bool:
    first, second = np.array(one.box), np.array(other.box)
    reach = np.minimum(first[:2] + first[2:], second[:2] + second[2:]) - np.maximum(first[:2], second[:2])
    return one.path == other.path and np.maximum(reach, 0).prod() > _SAME * min(
        first[2:].prod(), second[2:].prod()
    )


def _refuse_if_small(model: Model, example: Example, patches: float) -> None:
    if patches < 1:
        mend = (
            f"--downsample {(model.settings.downsample or 1) * patches:.2g} or a smaller --tile"
            if model.settings.tile
            else f"--tile {max(2 * min(example.shown.pixels[2:]), 8)}"
        )
        raise InputError(
            f"the box is smaller than one of the index's patches; give a larger one, or index with {mend}"
        )


def search_kind(job: Job, index: Searchable, examples: Sequence[Example], k: int) -> Matches:
    """The similarity is the cosine to the examples' mean. The examples' own places are left out."""
    model, descriptor = index.model, index.member.descriptor
    tasks = []
    for example in examples:
        rows = np.unique(np.linspace(0, len(example.windows) - 1, _MOST_TILES).astype(np.int64))
        tasks.append(partial(_pooled, example.windows.part(rows), example.boxes[rows], model.preparation))
    pooled, sides = zip(*job.runner.map("describe-examples", tasks, descriptor), strict=True)
    for example, patches in zip(examples, sides, strict=True):
        _refuse_if_small(model, example, patches)
    mean = descriptor.projected(np.stack(pooled)).mean(axis=0)  # type: ignore[attr-defined]
    mean /= np.linalg.norm(mean) + 1e-12

    own = sum(len(example.windows) for example in examples)
    count = min(2 * k + _SPARE + 9 * own, sum(tier.count for tier in index.index.tiers))
    (hits,) = look_up(
        job, "match-regions", [(index.index, Request(count, breadth=count, few=True))], _Nearest(), [mean], 1
    )
    found: list[Match] = []
    for distance, place in zip(hits.distances[0], patch_places(hits.ids[0]), strict=True):
        if len(found) == k or not np.isfinite(distance):
            break
        (entry,) = entries_of(model.images, place[:1])
        region = region_of(
            entry, model.manifest.classes, descriptor.boxes(place[None, 2:], entry.picture.values.shape)[0]
        )
        if not any(
            _overlaps(region, other)
            for other in [*(one.shown for one in examples), *(one.region for one in found)]
        ):
            found.append(Match(region, float(1 - distance / 2), region.box[2] / examples[0].shown.box[2]))
    return Matches(examples[0].shown, found)

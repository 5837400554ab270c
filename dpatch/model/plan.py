"""What a fit will take, worked out before it starts."""

import itertools
import math
import os
import shutil
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.build import is_routed, layout_of, row_bytes
from dpatch.ann.lookup import resident_bytes
from dpatch.cells.graph import DEGREE
from dpatch.data.image_shards import compact_picture
from dpatch.data.ingest import images_per_shard
from dpatch.data.survey import Survey
from dpatch.errors import InputError
from dpatch.features.planes import COPIES, planes_of
from dpatch.features.points import find_points
from dpatch.features.tangents import chosen_tangents
from dpatch.runtime import exchange
from dpatch.runtime.runner import cache_for
from dpatch.settings import Settings
from dpatch.store.files import Store

# A worker with dpatch and its kernels loaded, and what pynndescent adds to that.
_IDLE_WORKER, _GRAPH_LIBRARY = 260 * 2**20, 130 * 2**20

# Dask pauses a worker at this share of its memory.
_USABLE = 0.8


def readable_bytes(size: float) -> str:
    power = int(np.clip(math.log10(max(size, 1)) // 3, 0, 5))
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


class Shape(NamedTuple):
    """Of a collection under one recipe."""

    images: int
    classes: int
    area: float  # of a working image, in pixels
    pixel_bytes: float  # per image
    patches: float  # per image


class Need(NamedTuple):
    size: float
    mend: str  # the setting to change if this is too much


@dataclass(frozen=True)
class Plan:
    images: int
    patches: int
    shards: int  # of the index; 0 if there is none
    tasks: int  # of the stages that pass over all the data once
    smallest_piece: float  # the mean piece of the exchange's finest round, in bytes
    model_bytes: float
    disk_bytes: float  # while it is built
    task: Need  # the memory of the largest task
    idle_bytes: float
    cacheable_bytes: float
    coordinator_bytes: float

    def worker_bytes(self, limit: int) -> float:
        return self.idle_bytes + self.task.size + min(self.cacheable_bytes, cache_for(limit))

    def describe(self, limit: int) -> str:
        shards = f" in {self.shards:,} index shard{'s' * (self.shards > 1)}" if self.shards else ""
        return (
            f"Plan: {self.images:,} images, about {self.patches:,} patches{shards}; "
            f"{readable_bytes(self.disk_bytes)} of disk space while building and {readable_bytes(self.model_bytes)} "
            f"after; {readable_bytes(self.worker_bytes(limit))} of memory per worker."
        )

    def refuse_if_too_large(self, store: Store, limit: int) -> None:
        if (needed := self.worker_bytes(limit)) > _USABLE * limit:
            mend = self.task.mend + ", or " if self.task.size > 0.2 * limit else ""
            raise InputError(
                f"a worker would need {readable_bytes(needed)} of memory "
                f"and can use {readable_bytes(_USABLE * limit)}; "
                f"{mend}give workers more with --memory"
            )
        if store.is_local:
            folder = store.url
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            # An interrupted run has taken some of the space already.
            if self.disk_bytes > (free := shutil.disk_usage(folder).free) and self.disk_bytes > free + sum(
                store.files().values()
            ):
                raise InputError(
                    f"the fit would need {readable_bytes(self.disk_bytes)} of disk space and {readable_bytes(free)} "
                    "is free; lower size or patches, raise stride, or choose another disk"
                )


def shape_of(seen: Survey, classes: int, settings: Settings) -> Shape:
    sample = list(itertools.islice(seen.working_images(settings), 24))
    patches = np.mean([len(find_points(planes_of(image, settings), settings)) for image in sample])
    pixel_bytes = np.mean([compact_picture(image).values.nbytes for image in sample])
    return Shape(seen.count, classes, seen.working_area(settings), float(pixel_bytes), float(patches))


def plan_member(shape: Shape, settings: Settings) -> Plan:
    copies, dimensions = COPIES[settings.augment], settings.vector_size
    total = round(shape.images * copies * shape.patches)
    per_shard = min(images_per_shard(shape.images, shape.area), shape.images)
    image_shards = math.ceil(shape.images / per_shard)
    fewer = "lower patches or size, or raise stride"
    needs = [
        Need(3 * 8 * settings.patch_values**2, "lower patch_size"),
        Need(shape.patches * 4 * dimensions * (4 + 3 * len(chosen_tangents(settings))), fewer),
    ]
    pixels, tasks, shards, piece = shape.images * (shape.pixel_bytes + 150), 2 * image_shards, 0, math.inf
    idle, coordinator = float(_IDLE_WORKER), 300.0 * shape.images
    if settings.votes:
        layout, routed = layout_of(total, dimensions, settings), is_routed(total, settings)
        graph, moved = routed and settings.index == "nndescent", total * row_bytes(dimensions)
        shards = layout.shards if routed else math.ceil(total / layout.shard_size)
        kept = total * (1.06 if routed else 1) * (4 * dimensions + 24 + graph * 4 * DEGREE)
        passing, cacheable = 0.0, resident_bytes(total, dimensions, graph)
        run = min(max(per_shard * copies * shape.patches * row_bytes(dimensions), exchange.RUN_BYTES), moved)
        needs.append(Need(3 * run, fewer))
        needs.append(
            Need(
                min(total, layout.shard_size) * row_bytes(dimensions) * (6 if graph else 4),
                "lower shard_size",
            )
        )
        idle += graph * _GRAPH_LIBRARY
        tasks += shards
        if routed:
            runs = math.ceil(moved / run)
            rounds = exchange.regrouping(runs, shards, moved)
            passing, tasks, piece = moved, tasks + runs, moved / (runs * shards)
            if rounds:
                bands, groups = map(len, rounds)
                passing, tasks = 2 * moved, tasks + bands * groups
                piece = min(moved / (runs * bands), moved / (groups * shards))
            idle += 3 * total / layout.cell_size * row_bytes(dimensions)
            coordinator += 40 * layout.regions * dimensions
    else:
        used = (
            settings.bins
            if settings.assignment == "soft"
            else min(settings.bins, shape.patches * len(settings.pooling) * 0.6)
        )
        kept = shape.images * copies * min(8 * used, 4 * settings.bins)
        passing = 4.0 * dimensions * min(total, 256 * settings.clusters)
        cacheable, tasks = round(kept + passing), tasks + image_shards
        weights = (
            4
            * settings.bins
            * shape.classes
            * (5 if shape.images <= 600 else 3 if shape.images <= 3000 else 1)
        )
        needs.append(
            Need(min(3 * kept, 2**26) + 10 * weights + 1500 * settings.bins, "lower clusters or pooling")
        )
        coordinator += 20 * weights
        # The rule; and for `loglinear`, one for each prior that is tried, and the solver's checkpoint.
        kept += 4 * settings.bins * shape.classes * (settings.rule != "nearest")
        passing += 30 * weights * (settings.rule == "loglinear")
    disk = pixels + kept + passing + 6 * total
    return Plan(
        shape.images,
        total,
        shards,
        tasks,
        piece,
        pixels + kept,
        disk,
        max(needs),
        idle,
        cacheable,
        coordinator,
    )


def plan(seen: Survey, classes: int, settings: Settings) -> Plan:
    """Members are built one after the other, and share their images."""
    shapes = [shape_of(seen, classes, member) for member in settings.members()]
    plans = [
        plan_member(shape._replace(pixel_bytes=0) if n else shape, member)
        for n, (shape, member) in enumerate(zip(shapes, settings.members(), strict=True))
    ]
    added = ("patches", "shards", "tasks", "model_bytes", "disk_bytes", "cacheable_bytes")
    values = {name: [getattr(own, name) for own in plans] for name in Plan.__dataclass_fields__}
    ways: dict[str, Any] = {"smallest_piece": min} | dict.fromkeys(added, sum)
    return Plan(**{name: ways.get(name, max)(own) for name, own in values.items()})

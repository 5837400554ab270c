"""What a fit will take, worked out before it starts."""

import itertools
import math
import os
import shutil
from dataclasses import dataclass

import numpy as np

from dpatch.data.image_shards import compact_picture
from dpatch.data.ingest import images_per_shard
from dpatch.data.survey import Survey
from dpatch.describe import NO_SUPPLIES, Supplies, new_descriptor
from dpatch.describe.base import Descriptor, Need
from dpatch.describe.training import PART_PATCHES
from dpatch.errors import InputError
from dpatch.features.planes import COPIES, VIEWS
from dpatch.heads import head_type
from dpatch.heads.base import Shape
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store

# A worker with dpatch and its kernels loaded.
_IDLE_WORKER = 260 * 2**20

# Dask pauses a worker at this share of its memory.
_USABLE = 0.8


def readable_bytes(size: float) -> str:
    power = int(np.clip(math.log10(max(size, 1)) // 3, 0, 5))
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


@dataclass(frozen=True)
class Plan:
    images: int
    patches: int
    shards: int  # of the index; 0 if there is none
    model_bytes: float
    disk_bytes: float  # while it is built
    task: Need  # the memory of the largest task
    idle_bytes: float
    cacheable_bytes: float

    def worker_bytes(self, runner: Runner) -> float:
        return (
            self.idle_bytes + runner.worker_threads * self.task.size + min(self.cacheable_bytes, runner.cache)
        )

    def describe(self, runner: Runner) -> str:
        shards = f" in {self.shards:,} index shard{'s' * (self.shards > 1)}" if self.shards else ""
        return (
            f"Plan: {self.images:,} images, about {self.patches:,} patches{shards}; "
            f"{readable_bytes(self.disk_bytes)} of disk space while building and {readable_bytes(self.model_bytes)} "
            f"after; {readable_bytes(self.worker_bytes(runner))} of memory per worker."
        )

    def refuse_if_too_large(self, store: Store, runner: Runner) -> None:
        if (needed := self.worker_bytes(runner)) > _USABLE * runner.memory:
            advice = self.task.advice + ", or " if self.task.size > 0.2 * runner.memory else ""
            raise InputError(
                f"a worker would need {readable_bytes(needed)} of memory "
                f"and can use {readable_bytes(_USABLE * runner.memory)}; "
                f"{advice}give workers more with --memory"
            )
        if store.is_local:
            folder = store.url
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            # An interrupted run has taken some of the space already.
            if (
                self.disk_bytes > (free := shutil.disk_usage(folder).free)
                and self.disk_bytes > free + store.size()
            ):
                raise InputError(
                    f"the fit would need {readable_bytes(self.disk_bytes)} of disk space and {readable_bytes(free)} "
                    "is free; lower size or patches, raise stride, or choose another disk"
                )


def _sample(seen: Survey, settings: Settings) -> list[np.ndarray]:
    return list(itertools.islice(seen.working_images(settings), 24))


def patches_per_image(seen: Survey, descriptor: Descriptor) -> float:
    """In one view."""
    settings = descriptor.settings
    return float(np.mean([len(descriptor.points(image)) for image in _sample(seen, settings)]))


def plan(seen: Survey, classes: int, settings: Settings, supplies: Supplies = NO_SUPPLIES) -> Plan:
    """Members are built one after the other, and share their images."""
    pixels = seen.count * (
        np.mean([compact_picture(image).values.nbytes for image in _sample(seen, settings)]) + 150
    )
    per_shard = min(images_per_shard(seen.count, seen.working_area(settings)), seen.count)
    costs, needs, patches = [], [], 0
    for recipe in settings.members():
        descriptor, copies = new_descriptor(Store(""), recipe, supplies), len(COPIES[recipe.augment])
        each, views = patches_per_image(seen, descriptor), len(VIEWS[recipe.views])
        shape = Shape(
            seen.count, classes, seen.count * copies, each, min(per_shard * copies * each, PART_PATCHES)
        )
        cost, footprint = head_type(recipe.rule).cost(shape, descriptor), descriptor.cost(each)
        costs.append(
            cost._replace(
                stored=cost.stored + footprint.stored,
                temporary=cost.temporary + footprint.remembered * seen.count * max(copies, views),
                resident=cost.resident + footprint.resident,
            )
        )
        one_image = Need(
            each * views * 4 * descriptor.dimensions * (4 + 3 * descriptor.tangents), "lower patches or size"
        )
        needs += [footprint.learning, one_image, *costs[-1].needs]
        patches += round(shape.views * each)
    model = float(pixels) + sum(cost.stored for cost in costs)
    return Plan(
        seen.count,
        patches,
        sum(cost.shards for cost in costs),
        model_bytes=model,
        disk_bytes=model + sum(cost.temporary for cost in costs) + 6 * patches,
        task=max(needs),
        idle_bytes=_IDLE_WORKER + max(cost.resident for cost in costs),
        cacheable_bytes=sum(cost.cacheable for cost in costs),
    )

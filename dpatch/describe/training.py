"""The patches of the training images, in parts that tasks compute where they need them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dpatch.ann.vectors import random_rows
from dpatch.data.folds import Folds
from dpatch.data.image_shards import Collection, as_image, read_images
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.features.planes import COPIES, turned
from dpatch.features.points import patch_ids
from dpatch.kernels.blocks import GROUP, ID, LABEL
from dpatch.kernels.scores import Queries
from dpatch.runtime.job import Job
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import digest
from dpatch.store.records import Record, as_plain
from dpatch.store.segments import Ref, Segment, write_segment

# A sample takes about this many patches at least from an image that it opens, and so opens fewer.
_WORTH_OPENING = 4

# The most patches that a task holds at once, unless one image has more.
PART_PATCHES = 2**18


class View(NamedTuple):
    """One copy of one training image, with its points."""

    id: int
    label: int
    copy: int  # its place among the recipe's copies
    image: np.ndarray
    points: np.ndarray


class Points(Record, frozen=True):
    """Where the patches of some images of one shard lie: those from `start` to `stop` in a segment of points."""

    pixels: Ref
    points: Ref
    start: int
    stop: int
    total: int


def _find_points(pixels: Ref, rows: np.ndarray, descriptor: Descriptor) -> list[Points]:
    found, ids, copies = [], [], COPIES[descriptor.settings.augment]
    for entry in read_images(descriptor.store, pixels, rows):
        ids.append(entry.sample.id)
        found += [descriptor.points(turned(as_image(entry.picture), copy)) for copy in copies]
    offsets = np.append(0, np.cumsum([len(points) for points in found]))
    arrays = {"points": np.concatenate(found), "offsets": offsets, "images": np.c_[rows, ids]}
    segment, counts = write_segment(descriptor.store, "points", arrays), np.diff(offsets[:: len(copies)])
    return [
        Points(pixels, segment, some[0], some[-1] + 1, int(counts[some].sum()))
        for some in bundles(range(len(ids)), counts.tolist(), PART_PATCHES)
    ]


@dataclass(frozen=True)
class PatchPart:
    """One task's share of the patches, or a random `share` of that. It serves the index as `Vectors`."""

    descriptor: Descriptor
    found: Points
    share: float = 1.0
    seed: int = 0

    @property
    def count(self) -> int:
        return round(self.found.total * self.share)

    def thinned(self, share: float, seed: int) -> "PatchPart":
        return replace(self, share=min(share, 1), seed=seed)

    def views(self) -> Iterator[View]:
        store, turns = self.descriptor.store, COPIES[self.descriptor.settings.augment]
        copies = len(turns)
        segment, start, stop = Segment(store, self.found.points), self.found.start, self.found.stop
        images, offsets = (
            segment.rows("images", start, stop),
            segment.rows("offsets", start * copies, stop * copies + 1),
        )
        every, offsets = segment.rows("points", offsets[0], offsets[-1]), offsets - offsets[0]
        rng = np.random.default_rng([self.seed, int(images[0, 1])])
        # Each view is opened by chance, and then gives that much more of its points.
        per_view = self.share * self.found.total / (len(offsets) - 1)
        opening = min(per_view / _WORTH_OPENING, 1) if self.share < 1 else 1
        chosen = np.zeros(len(offsets) - 1, np.bool_)
        chosen[random_rows(len(chosen), opening, rng)] = True
        rows = np.flatnonzero(chosen.reshape(-1, copies).any(axis=1))
        for row, entry in zip(rows, read_images(store, self.found.pixels, images[rows, 0]), strict=True):
            for copy in np.flatnonzero(chosen[row * copies : (row + 1) * copies]).tolist():
                points = every[offsets[row * copies + copy] : offsets[row * copies + copy + 1]]
                if self.share < 1:
                    points = points[random_rows(len(points), self.share / opening, rng)]
                if len(points):
                    yield View(
                        entry.sample.id,
                        entry.sample.label,
                        copy,
                        turned(as_image(entry.picture), turns[copy]),
                        points,
                    )

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors (n, D), and their tags (n, 3): each one's id, class and image."""
        vectors, tags = [self.descriptor.blank().vectors], [np.zeros((0, 3), np.int64)]
        for view in self.views():
            vectors.append(self.descriptor.vectors(view.image, view.points))
            tags.append(np.empty((len(view.points), 3), np.int64))
            tags[-1][:, ID] = patch_ids(view.id, view.copy, view.points)
            tags[-1][:, LABEL], tags[-1][:, GROUP] = max(view.label, 0), view.id
        return np.concatenate(vectors), np.concatenate(tags)

    def queries(self) -> Queries:
        descriptor = self.descriptor.with_settings(views="none")
        described = (descriptor.describe(view.image, view.id, view.points) for view in self.views())
        return PatchSet.joined([self.descriptor.blank(), *described]).queries()


@dataclass(frozen=True)
class TrainingPatches:
    """All that a descriptor or a head learns from. Nothing is computed before it is asked for."""

    job: Job
    descriptor: Descriptor
    images: Collection
    classes: int  # class numbers, of which some may have no image
    pool: "TrainingPatches | None" = None  # of the same shards, with the images that are `removed` here

    @property
    def shared(self) -> "TrainingPatches":
        """What the stages that see no labels run on."""
        return self.pool or self

    @property
    def settings(self) -> Settings:
        return self.descriptor.settings

    @property
    def class_sizes(self) -> np.ndarray:
        return self.images.class_sizes(self.classes)

    @cached_property
    def folds(self) -> Folds:
        return Folds.for_choosing(self.images, self.classes, self.settings.seed)

    @cached_property
    def key(self) -> str:
        """Stands for the vectors and their tags."""
        recipe = self.settings.of_stages("projection"), self.settings.seed
        return digest(self._points_key, recipe, as_plain(self.descriptor.state))

    @property
    def _points_key(self) -> str:
        return digest(self.images.key, self.settings.of_stages("points"))

    @cached_property
    def parts(self) -> list[PatchPart]:
        tasks = [partial(_find_points, *place) for place in self.images.locate(np.arange(len(self.images)))]
        found = self.job.journal.map(
            "find-points", self._points_key, tasks, self.descriptor, into=list[Points]
        )
        return [PatchPart(self.descriptor, points) for some in found for points in some]

    @property
    def total(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def per_image(self) -> float:
        return self.shared.total / len(self.shared.images) / len(COPIES[self.settings.augment])

    def learned(self) -> "TrainingPatches":
        """The same, once the descriptor has learned from them."""
        learn = partial(self.descriptor.learn, self)
        state = self.job.journal.once("learn-descriptor", self.key, learn, into=self.descriptor.State)
        return replace(self, descriptor=replace(self.descriptor, state=state))

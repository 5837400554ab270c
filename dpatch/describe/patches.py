"""The stages that every rule starts with: find each image's points, and learn the projection."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.vectors import random_rows
from dpatch.data.image_shards import Collection, as_image, read_images
from dpatch.features.encoder import Encoder
from dpatch.features.patches import cut_patches
from dpatch.features.planes import COPIES, Plane, planes_of, turned
from dpatch.features.points import find_points, patch_ids
from dpatch.features.projection import Moments, Projection, learn_projection, needs_moments
from dpatch.features.tangents import chosen_tangents
from dpatch.kernels.blocks import GROUP, ID, LABEL
from dpatch.kernels.scores import Queries
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, Segment, write_segment

# A sample takes about this many patches at least from an image that it opens, and so opens fewer.
_WORTH_OPENING = 4


class View(NamedTuple):
    """One copy of one image, with its points."""

    image: int
    label: int
    copy: int
    planes: list[Plane]
    points: np.ndarray


def encoder_of(store: Store, projection: Ref, settings: Settings) -> Encoder:
    return Encoder(Projection(**arrays_of(store, projection)), settings)


@dataclass(frozen=True)
class Patches:
    """The patches of one image shard. With a projection, they are `Vectors`."""

    store: Store
    settings: Settings
    pixels: Ref
    points: Ref
    total: int
    projection: Ref | None = None
    share: float = 1.0
    seed: int = 0

    @property
    def count(self) -> int:
        return round(self.total * self.share)

    def thinned(self, share: float, seed: int) -> "Patches":
        return replace(self, share=min(share, 1), seed=seed)

    def views(self) -> Iterator[View]:
        stored = Segment(self.store, self.points).load()
        copies, offsets = COPIES[self.settings.augment], stored["offsets"]
        rng = np.random.default_rng([self.seed, int(stored["first_image"])])
        # Each view is opened by chance, and then gives that much more of its points.
        opening = (
            min(self.share * self.total / (len(offsets) - 1) / _WORTH_OPENING, 1) if self.share < 1 else 1
        )
        chosen = np.zeros(len(offsets) - 1, np.bool_)
        chosen[random_rows(len(chosen), opening, rng)] = True
        rows = np.flatnonzero(chosen.reshape(-1, copies).any(axis=1))
        for row, entry in zip(rows, read_images(self.store, self.pixels, rows), strict=True):
            for copy in np.flatnonzero(chosen[row * copies : (row + 1) * copies]).tolist():
                points = stored["points"][offsets[row * copies + copy] : offsets[row * copies + copy + 1]]
                if self.share < 1:
                    points = points[random_rows(len(points), self.share / opening, rng)]
                if len(points):
                    planes = planes_of(turned(as_image(entry.picture), copy), self.settings)
                    yield View(entry.id, entry.label, copy, planes, points)

    def encoder(self) -> Encoder:
        assert self.projection is not None
        return encoder_of(self.store, self.projection, self.settings)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        encoder = self.encoder()
        vectors, tags = [np.zeros((0, self.settings.vector_size), np.float32)], [np.zeros((0, 3), np.int64)]
        for view in self.views():
            vectors.append(encoder.vectors(view.planes, view.points))
            tags.append(np.empty((len(view.points), 3), np.int64))
            tags[-1][:, ID] = patch_ids(view.image, view.copy, view.points)
            tags[-1][:, LABEL], tags[-1][:, GROUP] = max(view.label, 0), view.image
        return np.concatenate(vectors), np.concatenate(tags)

    def queries(self) -> Queries:
        encoder, height = self.encoder(), 1 + len(chosen_tangents(self.settings))
        rows, own = [np.zeros((0, height, self.settings.vector_size), np.float32)], []
        for view in self.views():
            rows.append(encoder.queries(view.planes, view.points))
            own += [view.image] * len(view.points)
        return Queries.of(np.concatenate(rows), np.array(own))


class Projected(NamedTuple):
    parts: list[Patches]
    projection: Ref
    key: str


def _find_points(store: Store, pixels: Ref, settings: Settings) -> dict[str, Any]:
    found, ids = [], []
    for entry in read_images(store, pixels):
        ids.append(entry.id)
        for copy in range(COPIES[settings.augment]):
            found.append(find_points(planes_of(turned(as_image(entry.picture), copy), settings), settings))
    offsets = np.append(0, np.cumsum([len(points) for points in found]))
    arrays = {"points": np.concatenate(found), "offsets": offsets, "first_image": np.array(ids[0])}
    return {"points": write_segment(store, "points", arrays), "total": int(offsets[-1])}


def _moments(parts: Sequence[Patches]) -> Moments:
    def batches() -> Iterator[np.ndarray]:
        settings = parts[0].settings
        waiting = [np.zeros((0, settings.patch_values), np.float32)]
        for view in (view for part in parts for view in part.views()):
            for start in range(0, len(view.points), 2048):
                waiting.append(cut_patches(view.planes, view.points[start : start + 2048], settings))
                if sum(map(len, waiting)) >= max(2048, 2 * settings.patch_values):
                    yield np.concatenate(waiting)
                    del waiting[1:]
        yield np.concatenate(waiting)

    return functools.reduce(operator.add, map(Moments.of, batches()))


def pca_sample(settings: Settings) -> int:
    """The most patches that PCA looks at: fewer of large ones, whose moments cost their size squared."""
    return int(np.clip(2e10 / settings.patch_values**2, 30_000, 1_000_000))


def project(
    journal: Journal, images: Collection, settings: Settings, projection: Ref | None = None
) -> Projected:
    """Find the points of the images, and learn a projection from their patches unless one is given."""
    store = journal.store
    key = digest(images.key, settings.of_stages("points"))
    tasks = [partial(_find_points, store, shard["pixels"], settings) for shard in images.shards]
    parts = [
        Patches(store, settings, shard["pixels"], found["points"], found["total"])
        for shard, found in zip(images.shards, journal.map("find-points", key, tasks), strict=True)
    ]

    def learn() -> Ref:
        moments = None
        if needs_moments(settings):
            sample = [
                part.thinned(pca_sample(settings) / sum(p.total for p in parts), settings.seed)
                for part in parts
            ]
            groups = bundles(
                sample, [1] * len(sample), max(len(sample) / (8 if len(sample) < 512 else 64), 1)
            )
            moments = journal.runner.reduce(
                "learn-projection", [partial(_moments, group) for group in groups]
            )
        return write_segment(store, "projection", learn_projection(moments, settings)._asdict())

    key = digest(key, settings.of_stages("projection"), settings.seed, projection)
    learned = projection or journal.once("learn-projection", key, learn)
    return Projected([replace(part, projection=learned) for part in parts], learned, key)

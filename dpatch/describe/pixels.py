"""The descriptor of both papers: square patches of pixels, reduced by PCA or the DCT."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpatch.describe.base import Descriptor, Need, PatchSet
from dpatch.describe.training import PatchPart, TrainingPatches
from dpatch.features.boxes import relative_boxes
from dpatch.features.encoder import Encoder
from dpatch.features.patches import cut_patches, relative_positions
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.features.projection import Moments, Projection, learn_projection, needs_moments
from dpatch.features.tangents import chosen_tangents
from dpatch.runtime.cache import CACHE, arrays_of, key_of
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.records import Record
from dpatch.store.segments import Ref, write_segment


def pca_sample(settings: Settings) -> int:
    """The most patches that PCA looks at: fewer of large ones, whose moments cost their size squared."""
    return int(np.clip(2e10 / settings.patch_values**2, 30_000, 1_000_000))


def _moments(parts: Sequence[PatchPart]) -> Moments:
    def batches() -> Iterator[np.ndarray]:
        settings = parts[0].descriptor.settings
        waiting = [np.zeros((0, settings.patch_values), np.float32)]
        for view in (view for part in parts for view in part.views()):
            planes = planes_of(view.image, settings)
            for start in range(0, len(view.points), 2048):
                waiting.append(cut_patches(planes, view.points[start : start + 2048], settings))
                if sum(map(len, waiting)) >= max(2048, 2 * settings.patch_values):
                    yield np.concatenate(waiting)
                    del waiting[1:]
        yield np.concatenate(waiting)

    return functools.reduce(operator.add, map(Moments.of, batches()))


@dataclass(frozen=True)
class Pixels(Descriptor):
    class State(Record, frozen=True):
        projection: Ref

    @property
    def dimensions(self) -> int:
        return self.settings.vector_size

    @property
    def tangents(self) -> int:
        return len(chosen_tangents(self.settings))

    @property
    def suits_search(self) -> bool:
        return not self.settings.position and not self.settings.two_bin

    def points(self, image: np.ndarray) -> np.ndarray:
        return find_points(planes_of(image, self.settings), self.settings)

    def boxes(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        return relative_boxes(points, shape, self.settings)

    def vectors(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._encoder().vectors(planes_of(image, self.settings), points)

    def describe(self, image: np.ndarray, id: int = -1, points: np.ndarray | None = None) -> PatchSet:
        planes = planes_of(image, self.settings)
        points = find_points(planes, self.settings) if points is None else points
        return PatchSet(
            self._encoder().queries(planes, points),
            self.boxes(points, image.shape),
            relative_positions(planes, points),
            np.array([len(points)]),
            np.array([id]),
        )

    def learn(self, training: TrainingPatches) -> State:
        moments = None
        if needs_moments(self.settings):
            share = pca_sample(self.settings) / training.total
            sample = [part.thinned(share, self.settings.seed) for part in training.parts]
            groups = bundles(
                sample, [1] * len(sample), max(len(sample) / (8 if len(sample) < 512 else 64), 1)
            )
            tasks = [partial(_moments, group) for group in groups]
            moments = training.job.runner.reduce("learn-projection", tasks)
        projection = learn_projection(moments, self.settings)
        return Pixels.State(projection=write_segment(self.store, "projection", projection._asdict()))

    def cost(self) -> Need:
        return Need(3 * 8 * self.settings.patch_values**2, "lower patch_size")

    def _encoder(self) -> Encoder:
        def load() -> Encoder:
            return Encoder(Projection(**arrays_of(self.store, self.state.projection)), self.settings)

        key = ("encoder", *key_of(self.store, self.state.projection), self._recipe)
        return CACHE.get(key, load, lambda _: 16 * self.settings.patch_values * self.dimensions)

    @functools.cached_property
    def _recipe(self) -> str:
        return repr(self.settings)

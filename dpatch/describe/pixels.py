"""The descriptor of both papers: square patches of pixels, reduced by PCA or the DCT."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpatch.describe.base import Descriptor, Footprint, Need, PatchSet, Searching
from dpatch.describe.moments import moments_of
from dpatch.describe.training import TrainingPatches, View
from dpatch.features.boxes import relative_boxes
from dpatch.features.encoder import Encoder
from dpatch.features.patches import appearances, cut_patches, relative_positions
from dpatch.features.planes import VIEWS, Plane, plane_shapes, planes_of, turned_positions
from dpatch.features.points import LATTICES, find_points
from dpatch.features.projection import Projection, learn_projection, needs_moments
from dpatch.features.tangents import chosen_tangents
from dpatch.runtime.cache import CACHE, arrays_of, key_of
from dpatch.settings import TANGENTS, Settings
from dpatch.store.records import Record
from dpatch.store.segments import Ref, write_segment

_QUERY_PATCHES = 1200


def _patches(settings: Settings, view: View) -> Iterator[np.ndarray]:
    planes = planes_of(view.image, settings)
    for start in range(0, len(view.points), 2048):
        points = view.points[start : start + 2048]
        patches = cut_patches(planes, points, settings)
        yield np.hstack([patches, appearances(planes, points, settings)]) if settings.appearance else patches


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
    def shared_tangent(self) -> tuple[float, ...]:
        """Brightness, unless the vectors have too few dimensions to keep every tangent."""
        matrix = arrays_of(self.store, self.state.projection)["matrix"]
        tangent, chosen = matrix.sum(axis=0), chosen_tangents(self.settings)
        if (
            TANGENTS.index("brightness") not in chosen
            or len(tangent) <= len(chosen)
            or tangent @ tangent < 1e-6
        ):
            return ()
        return tuple(np.pad(tangent / np.linalg.norm(tangent), (0, self.dimensions - len(tangent))).tolist())

    @property
    def suits_search(self) -> bool:
        return not self.settings.position and not self.settings.two_bin

    @property
    def scales(self) -> int:
        return len(self.settings.scales) or 1

    def searching(self) -> Searching:
        # The index may hold patches anywhere, so the query offers one at every pixel.
        dense = {
            "scales": (),
            "points": ("variance",),
            "stride": 1,
            "patches": _QUERY_PATCHES,
            "threshold": 1e-5,
        }
        size = self.settings.patch_size
        return Searching(
            self.with_settings(**dense),
            size / min(self.settings.scales or (size,)),
            max(size - self.settings.margin, 2),
        )

    def windows(self, points: np.ndarray) -> np.ndarray:
        size = self.settings.patch_size
        sides = np.array(self.settings.scales or (size,))[points[:, :1]]
        return np.hstack([(points[:, :0:-1] - size // 2) * sides / size, sides, sides])

    def points(self, image: np.ndarray) -> np.ndarray:
        if LATTICES.issuperset(self.settings.points):
            shapes = plane_shapes(image.shape[0], image.shape[1], self.settings)
            return find_points([Plane(shape, image, image, image) for shape in shapes], self.settings)
        return find_points(planes_of(image, self.settings), self.settings)

    def boxes(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        return relative_boxes(points, shape, self.settings)

    def vectors(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._encoder().vectors(planes_of(image, self.settings), points)

    def describe(self, image: np.ndarray, id: int = -1, points: np.ndarray | None = None) -> PatchSet:
        planes = planes_of(image, self.settings)
        points = find_points(planes, self.settings) if points is None else points
        copies, positions = VIEWS[self.settings.views], relative_positions(planes, points)
        return PatchSet(
            self._encoder().queries(planes, points),
            np.tile(self.boxes(points, image.shape), (len(copies), 1)),
            np.concatenate([turned_positions(positions, copy) for copy in copies]),
            np.tile(points[:, 0], len(copies)),
            np.array([len(copies) * len(points)]),
            np.array([id]),
        )

    def learn(self, training: TrainingPatches) -> State:
        settings, moments = self.settings, None
        if needs_moments(settings):
            moments = moments_of(
                training, partial(_patches, settings), settings.patch_values + settings.appearance_values
            )
        projection = learn_projection(moments, self.settings)
        return Pixels.State(projection=write_segment(self.store, "projection", projection._asdict()))

    def cost(self, patches: float) -> Footprint:
        return Footprint(Need(3 * 8 * self.settings.patch_values**2, "lower patch_size"))

    def _encoder(self) -> Encoder:
        def load() -> Encoder:
            return Encoder(Projection(**arrays_of(self.store, self.state.projection)), self.settings)

        key = ("encoder", *key_of(self.store, self.state.projection), self._recipe)
        return CACHE.get(
            key,
            load,
            lambda _: 16 * len(VIEWS[self.settings.views]) * self.settings.patch_values * self.dimensions,
        )

    @functools.cached_property
    def _recipe(self) -> str:
        return repr(self.settings)

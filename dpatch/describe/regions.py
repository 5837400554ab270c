"""Regions of an image as patches: what another descriptor's patches in each have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dpatch.describe.base import Descriptor
from dpatch.describe.moments import moments_of
from dpatch.describe.network import Tokens
from dpatch.describe.pixels import Pixels
from dpatch.describe.training import TrainingPatches, View
from dpatch.errors import InputError
from dpatch.features.projection import sketch_axes
from dpatch.results.regions import corners
from dpatch.runtime.cache import arrays_of
from dpatch.store.records import Record, as_plain, as_typed
from dpatch.store.segments import Ref, write_segment

# Regions along an image's shorter side, and the dimensions of each.
_ACROSS, _DIMENSIONS = 2, 64

_PIXEL_PATCHES = 400

# The strong axes tell the kinds apart, so they keep up to so many times the mean variance.
_DAMPED = 20


@dataclass(frozen=True)
class Regions(Descriptor):
    """Its vectors have unit length, and lie around the collection's mean. So their cosine is 0 by chance."""

    class State(Record, frozen=True):
        of_network: bool
        inner: dict[str, Any]  # the state of the other descriptor
        projection: Ref | None = None

    remembers: bool = False

    @staticmethod
    def over(inner: Descriptor) -> "Regions":
        changes: dict[str, Any] = {
            "views": "none",
            "augment": "none",
            "distance": "euclidean",
            "partner": None,
        }
        if not (of_network := isinstance(inner, Tokens)):
            changes |= {"points": ("even",), "patches": _PIXEL_PATCHES}
        settings = replace(inner.settings, descriptor="regions", **changes)
        return Regions(
            inner.store, settings, Regions.State(of_network=of_network, inner=as_plain(inner.state))
        )

    @classmethod
    def fetch(cls, settings: Any) -> Any:
        raise InputError("descriptor cannot be 'regions'; give pixels or network")

    def in_training(self) -> Self:
        return replace(self, remembers=True)

    @cached_property
    def _inner(self) -> Descriptor:
        kind = Tokens if self.state.of_network else Pixels
        inner = kind(self.store, self.settings, as_typed(self.state.inner, kind.State))
        return inner.in_training() if self.remembers else inner

    @property
    def _values(self) -> int:
        return (
            self._inner.dimensions
            if self.state.of_network
            else 2 * self._inner.dimensions + 2 * self._channels
        )

    @property
    def _channels(self) -> int:
        return self.settings.colours if self.settings.keeps_colour else 1

    @property
    def dimensions(self) -> int:
        return min(self._values, _DIMENSIONS)

    @staticmethod
    def _grid(shape: Sequence[int]) -> np.ndarray:
        return np.rint(_ACROSS * np.array(shape[:2]) / min(shape[:2])).astype(np.int64)

    def points(self, image: np.ndarray) -> np.ndarray:
        return np.indices((1, *self._grid(image.shape)), np.int16).reshape(3, -1).T

    def boxes(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        sides = np.tile(1 / self._grid(shape)[::-1], (len(points), 1))
        return np.hstack([points[:, :0:-1] * sides, sides])

    def finest(self, image: np.ndarray) -> float:
        """The side of the smallest patch, as a share of the image's width."""
        return float(self._inner.boxes(self._inner.points(image), image.shape)[:, 2].min())

    def pooled(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """(n, values), for relative boxes: the mean of the tokens; of pixels, also the deviation, and the colour."""
        patches = self._inner.describe(image)
        own, vectors = patches.boxes[patches.scales == 0], patches.vectors[patches.scales == 0]
        reach = np.minimum(own[:, :2] + own[:, 2:], (boxes[:, :2] + boxes[:, 2:])[:, None]) - np.maximum(
            own[:, :2], boxes[:, None, :2]
        )
        weights = np.maximum(reach, 0).prod(axis=2) + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ vectors
        if self.state.of_network:
            return means
        parts = [
            image[top:bottom:2, left:right:2].reshape(-1, image.shape[2]).T.copy()
            for left, top, right, bottom in corners(boxes, (1, 1), image.shape)
        ]
        colours = [np.r_[part.mean(axis=1), part.std(axis=1)] for part in parts]
        return np.hstack(
            [means / 4, np.sqrt(np.maximum(weights @ vectors**2 - means**2, 0)), 30 * np.array(colours)]
        )

    def projected(self, pooled: np.ndarray) -> np.ndarray:
        stored = arrays_of(self.store, self.state.projection)
        vectors = np.stack([(row - stored["mean"]) @ stored["matrix"] for row in pooled])
        return (vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)).astype(np.float32)

    def vectors(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        every = self.projected(self.pooled(image, self.boxes(self.points(image), image.shape)))
        return every[points[:, 1] * self._grid(image.shape)[1] + points[:, 2]]

    def _rows(self, view: View) -> Iterator[np.ndarray]:
        yield self.pooled(view.image, self.boxes(view.points, view.image.shape))

    def learn(self, training: TrainingPatches) -> State:
        moments = moments_of(training, self._rows, self._values, 20 * self._values)
        matrix = sketch_axes(moments, self.dimensions, self.settings.seed, damped=_DAMPED)
        return self.state.but(
            projection=write_segment(self.store, "projection", {"mean": moments.mean, "matrix": matrix})
        )

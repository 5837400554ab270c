"""What a descriptor is: the way from an image to its patches' vectors and boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from dpatch.features.boxes import unturned
from dpatch.features.planes import VIEWS, turned
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.store.records import Record

if TYPE_CHECKING:
    from dpatch.describe.training import TrainingPatches


class PatchSet(NamedTuple):
    """The patches of some samples, one sample after the other."""

    rows: np.ndarray  # (patches, 1 + tangents, D) float32: each vector, then its tangents
    boxes: np.ndarray  # (patches, 4): x, y, width, height, as shares of the image's sides
    positions: np.ndarray  # (patches, 2): y and x of the point that each is centred on, likewise, in its view
    scales: np.ndarray  # (patches,): of their points
    counts: np.ndarray  # (samples,): their patches
    ids: np.ndarray  # (samples,): the id of a training image, or −1
    matches: Neighbours | None = None  # in the head's index, if they have been looked up

    @property
    def vectors(self) -> np.ndarray:
        return self.rows[:, 0]

    def queries(self) -> Queries:
        """The patches of a training image must not match that image."""
        return Queries.of(self.rows, self.ids.repeat(self.counts))

    def spans(self) -> list[slice]:
        """The patches of each sample."""
        stops = np.cumsum(self.counts).tolist()
        return [slice(stop - count, stop) for stop, count in zip(stops, self.counts.tolist(), strict=True)]

    def outline(self) -> "PatchSet":
        """Without the arrays that grow with the patches."""
        return PatchSet(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), self.counts, self.ids)

    @staticmethod
    def joined(sets: Sequence["PatchSet"]) -> "PatchSet":
        if len(sets) == 1:
            return sets[0]
        return PatchSet._make([*map(np.concatenate, zip(*(one[:-1] for one in sets), strict=True)), None])


class Need(NamedTuple):
    size: float  # in bytes
    advice: str  # the setting to change if this is too much


class Footprint(NamedTuple):
    """What a descriptor takes, in bytes."""

    learning: Need = Need(0, "")  # in one task
    stored: float = 0
    resident: float = 0  # in each worker
    remembered: float = 0  # on the disk for each view, while training


class Nothing(Record, frozen=True):
    """The state of what learns nothing."""


@dataclass(frozen=True)
class Descriptor:
    """An image is (H, W, channels) float32 from 0 to 1. A point is (scale, y, x) int16, and names a patch."""

    State: ClassVar[type[Record]] = Nothing

    store: Store
    settings: Settings
    state: Any = None  # what `learn` returned
    supply: Any = None  # what `fetch` returned, until it has `started`

    @classmethod
    def fetch(cls, settings: Settings) -> Any:
        """What it needs from the client's machine, such as weights, with a `key` that stands for it."""
        return None

    def started(self, job: Job) -> Self:
        """Fit to go to the workers, with its `supply` in the store."""
        return self

    @property
    def scales(self) -> int:
        """How many its points may have."""
        return 1

    @property
    def dimensions(self) -> int:
        raise NotImplementedError

    def points(self, image: np.ndarray) -> np.ndarray:
        """(n, 3), and never empty. It needs nothing that is learned."""
        raise NotImplementedError

    def boxes(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """(n, 4), relative, in an image of this shape."""
        raise NotImplementedError

    def vectors(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(n, dimensions) float32."""
        raise NotImplementedError

    def learn(self, training: "TrainingPatches") -> Record:
        """The `State`, from the training images and their points."""
        return Nothing()

    def describe(self, image: np.ndarray, id: int = -1, points: np.ndarray | None = None) -> PatchSet:
        """An image as it is scored, in all its views. Any `points` are those of the image as it is."""
        views = []
        for copy in VIEWS[self.settings.views]:
            view = turned(image, copy)
            places = self.points(view) if copy or points is None else points
            boxes = self.boxes(places, view.shape)
            centres = (boxes[:, :2] + boxes[:, 2:] / 2)[:, ::-1]
            views.append((self.vectors(view, places)[:, None], unturned(boxes, copy), centres, places[:, 0]))
        rows, boxes, centres, scales = map(np.concatenate, zip(*views, strict=True))
        return PatchSet(rows, boxes, centres, scales, np.array([len(rows)]), np.array([id]))

    def in_training(self) -> Self:
        """For a job that may describe an image many times. Whatever is dear may be kept in the store's `work`."""
        return self

    def deeper(self) -> tuple[int, ...]:
        """Later `depths` that are worth a trial, if it has any."""
        return ()

    def with_settings(self, **changes: Any) -> Self:
        """For changes that what it has learned does not depend on."""
        return replace(self, settings=replace(self.settings, **changes))

    def blank(self, id: int = -1) -> PatchSet:
        """A sample that could not be read."""
        rows = np.zeros((0, 1 + self.tangents, self.dimensions), np.float32)
        return PatchSet(
            rows, np.zeros((0, 4)), np.zeros((0, 2)), np.zeros(0, np.int16), np.array([0]), np.array([id])
        )

    @property
    def shared_tangent(self) -> tuple[float, ...]:
        """A unit direction that lies among the tangents of every query, if there is one."""
        return ()

    @property
    def tangents(self) -> int:
        """How many `describe` gives with each vector."""
        return 0

    @property
    def suits_search(self) -> bool:
        """Whether a patch of a crop, at any point, lies near the same patch of its source."""
        return False

    def searching(self) -> "Searching":
        """Of one that `suits_search`."""
        raise NotImplementedError

    def windows(self, points: np.ndarray) -> np.ndarray:
        """Of one that `suits_search`: its `boxes` in pixels, whatever the image's shape."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """For `dpatch info`."""
        return {}

    def cost(self, patches: float) -> Footprint:
        """With so many patches in a view."""
        return Footprint()


class Searching(NamedTuple):
    """How to describe a query, which may be any part of an image."""

    descriptor: Descriptor
    magnification: float  # of a query that is to match the finest patches
    least_side: int  # in pixels

"""Working images for one scoring task: a user's, or held-out training images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from dpatch.data.image_shards import Collection, as_image, read_images
from dpatch.data.ingest import Preparation
from dpatch.data.sources import Part, Source
from dpatch.errors import UnreadableImage
from dpatch.features.defects import with_defect
from dpatch.features.disturb import disturbed, shaken
from dpatch.features.planes import turned
from dpatch.store.files import Store
from dpatch.store.segments import Ref

# What is done to a held-out image: the number of a turned copy, 0 for the image itself; or a
# random change, perhaps with the number of its draw.
Change = int | Literal["disturbed"] | tuple[Literal["defect", "shaken"], int]

_RANDOM_CHANGES = {"disturbed": disturbed, "defect": with_defect, "shaken": shaken}


class Working(NamedTuple):
    image: np.ndarray | UnreadableImage
    id: int = -1  # of a training image, which must not match itself
    group: str = ""  # as a user's file names it
    size: tuple[int, int] = (0, 0)  # height and width of the user's own image


class Batch(Protocol):
    def images(self) -> Iterator[Working]: ...


class Batches(Protocol):
    def __len__(self) -> int:
        """The number of images."""

    def batch(self, start: int, stop: int) -> Batch: ...


def cut(images: int, most: float, threads: int) -> list[tuple[int, int]]:
    """Spans of at most `most` images, and enough for all threads. No score depends on the cut."""
    count = math.ceil(images / max(most, 1) / threads) * threads
    step = max(math.ceil(images / max(count, 1)), 1)
    return [(start, min(start + step, images)) for start in range(0, images, step)]


@dataclass(frozen=True)
class _UsersBatch:
    part: Part
    prepare: Preparation

    def images(self) -> Iterator[Working]:
        for picture in self.part.pictures(self.prepare.settings.frames):
            if isinstance(picture, UnreadableImage):
                yield Working(picture)
                continue
            try:
                yield Working(
                    self.prepare(picture),
                    -1,
                    picture.patient,
                    (picture.values.shape[0], picture.values.shape[1]),
                )
            except UnreadableImage as error:
                yield Working(UnreadableImage(str(error)))  # Without the traceback, which holds the pixels.


@dataclass(frozen=True)
class UsersImages:
    source: Source
    prepare: Preparation
    first: int = 0  # rows before this are left out
    stop: int | None = None  # and those from this on

    def __len__(self) -> int:
        return (self.stop or len(self.source)) - self.first

    def batch(self, start: int, stop: int) -> Batch:
        return _UsersBatch(self.source.part(self.first + np.arange(start, stop)), self.prepare)


@dataclass(frozen=True)
class _TrainingBatch:
    store: Store
    places: list[tuple[Ref, np.ndarray]]
    change: Change

    def images(self) -> Iterator[Working]:
        for place in self.places:
            for entry in read_images(self.store, *place):
                yield self._changed(as_image(entry.picture), entry.sample.id)

    def _changed(self, image: np.ndarray, id: int) -> Working:
        """A shaken image stands for a new one, and so may match the one that it came from."""
        if isinstance(self.change, int):
            return Working(turned(image, self.change), id)
        kind, *draw = (self.change,) if isinstance(self.change, str) else self.change
        changed = _RANDOM_CHANGES[str(kind)](image, np.random.default_rng([id, *map(int, draw)]))
        return Working(changed, -1 if kind == "shaken" else id)


@dataclass(frozen=True)
class TrainingImages:
    collection: Collection
    positions: np.ndarray  # rising
    change: Change = 0

    def __len__(self) -> int:
        return len(self.positions)

    def batch(self, start: int, stop: int) -> Batch:
        return _TrainingBatch(
            self.collection.store, self.collection.locate(self.positions[start:stop]), self.change
        )

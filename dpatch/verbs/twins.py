"""Finding pairs of images that show the same: patches propose them, and pixels confirm them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.lookup import look_up
from dpatch.data.batches import Batch, Batches, TrainingImages, UsersImages, Working, cut
from dpatch.data.image_shards import as_image, read_images
from dpatch.data.regions import as_bytes
from dpatch.data.sources import Source
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.errors import UnreadableImage
from dpatch.features.likeness import Likeness, likeness
from dpatch.features.planes import resized, scaled_shape, turned
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.searchable import Searchable
from dpatch.results.thumbnails import thumbnail_of
from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.store.segments import Ref
from dpatch.verbs.matching import TURNS, Proposal, proposals, some_patches, sparser

# A whole copy has the points of its source, so few patches find it: so many upright, and in each other turn.
_UPRIGHT_PATCHES, _TURNED_PATCHES = 40, 16

# A crop has its points between those of the index. It is tried at these sizes, with so many patches
# upright and mirrored. Two images of a model find each other from the side of the crop.
_ZOOMS, _CROP_PATCHES = 2 ** (np.arange(-4, 1) / 4), (48, 24)

# An image from outside may also be the one that was cropped.
_OUTER_ZOOMS = 2 ** (np.arange(1, 5) / 4)

# Of each patch; and the images whose pixels are compared, which need this many votes.
_NEIGHBOURS, _CANDIDATES, _LEAST_VOTES = 4, 4, 2.0

# Pixels of one task's images.
_TASK_PIXELS = 2**21


class Look(NamedTuple):
    size: tuple[int, int]  # of the user's own image
    thumbnail: bytes


class Twin(NamedTuple):
    id: int  # of the model's image
    likeness: Likeness
    looks: tuple[Look, Look]  # of the image that was asked about, and of the model's


@dataclass(frozen=True)
class _Proposing:
    descriptor: Descriptor

    def _trials(self, image: np.ndarray, held: bool) -> Iterator[tuple[int, PatchSet]]:
        """Turns of the image, each with some of its patches at one size."""
        (_, shrink, least_side), sparse = self.descriptor.searching(), sparser(self.descriptor)
        own = self.descriptor.with_settings(distance="euclidean", scales=())
        plane = resized(image, scaled_shape(image.shape[0], image.shape[1], shrink))
        for turn in range(TURNS):
            yield turn, some_patches(own, turned(plane, turn), _TURNED_PATCHES if turn else _UPRIGHT_PATCHES)
        for zoom in _ZOOMS if held else np.r_[_ZOOMS, _OUTER_ZOOMS]:
            shape = scaled_shape(plane.shape[0], plane.shape[1], zoom)
            if zoom == 1 or min(shape) >= 1.5 * least_side:
                sized = resized(plane if zoom <= 1 else image, shape)
                for turn, count in enumerate(_CROP_PATCHES):
                    yield turn, some_patches(sparse, turned(sized, turn), count)

    def load(self, batch: Batch) -> tuple[list[Queries], Any]:
        sets, turns, errors = [], [], []
        blank = self.descriptor.with_settings(distance="euclidean").blank()
        for image, id, *_ in batch.images():
            errors.append(str(image) if isinstance(image, UnreadableImage) else "")
            trials = (
                [(0, blank)] if isinstance(image, UnreadableImage) else list(self._trials(image, id >= 0))
            )
            joined = PatchSet.joined([patches for _, patches in trials])
            sets.append(joined._replace(counts=np.array([len(joined.rows)]), ids=np.array([id])))
            turns += [np.full(len(patches.rows), turn) for turn, patches in trials]
        patches = PatchSet.joined(sets)
        return [patches.queries()], (patches.spans(), patches.boxes, np.concatenate(turns), errors)

    def finish(self, found: list[Neighbours], context: Any) -> list[list[Proposal] | str]:
        """Each image's candidates, or why it is unreadable."""
        spans, boxes, turns, errors = context

        def candidates(span: slice) -> list[Proposal]:
            matches = Neighbours(*(part[span] for part in found[0]))
            proposed = proposals(matches, boxes[span], turns[span], self.descriptor, _CANDIDATES)
            return [one for one in proposed if one.votes >= _LEAST_VOTES]

        return [error or candidates(span) for span, error in zip(spans, errors, strict=True)]


def _look(image: np.ndarray, size: tuple[int, int]) -> Look:
    return Look(size, thumbnail_of(as_bytes(image)))


def _confirm(
    store: Store,
    batch: Batch,
    candidates: Sequence[Sequence[Proposal] | str],
    places: list[tuple[Ref, np.ndarray]],
    least: float,
) -> list[list[Twin] | str]:
    """`places` are those of the candidates, and of the batch's own images if the model holds them."""
    entries = {entry.sample.id: entry for place in places for entry in read_images(store, *place)}

    def twins(asked: Working, some: Sequence[Proposal]) -> Iterator[Twin]:
        if isinstance(image := asked.image, UnreadableImage):
            return
        for one in some:
            entry = entries[one.image]
            other = as_image(entry.picture)
            if found := likeness(turned(image, one.turn), other, one.place, least):
                size = entries[asked.id].size if asked.id >= 0 else asked.size
                yield Twin(one.image, found, (_look(image, size), _look(other, entry.size)))

    return [
        some if isinstance(some, str) else list(twins(asked, some))
        for asked, some in zip(batch.images(), candidates, strict=True)
    ]


def twins_of(
    job: Job, index: Searchable, least: float, others: Source | None = None
) -> Iterator[list[Twin] | str]:
    """For each of `others`, or else of the model's images: its twins in the model, or why it is unreadable."""
    stored, asker = index.model.images, _Proposing(index.member.descriptor)
    held = TrainingImages(stored, np.arange(len(stored)))
    images: Batches = held if others is None else UsersImages(others, index.model.preparation)
    spans = cut(len(images), min(_TASK_PIXELS / stored.area, 256), job.runner.threads)
    searches = [(index.index, Request(_NEIGHBOURS))]
    for start in range(0, len(spans), size := 64 * job.runner.threads):
        wave, tasks = spans[start : start + size], []
        batches = [images.batch(*span) for span in wave]
        proposed = look_up(job, "match-patches", searches, asker, batches, len(batches))
        for span, batch, each in zip(wave, batches, proposed, strict=True):
            ids = [one.image for some in each if not isinstance(some, str) for one in some]
            own = held.positions[slice(*span) if others is None else slice(0)]
            places = stored.locate(np.union1d(stored.ids.searchsorted(ids), own))
            tasks.append(partial(_confirm, stored.store, batch, each, places, least))
        for confirmed in job.runner.map("align-pixels", tasks):
            yield from confirmed

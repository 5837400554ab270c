"""Scoring images on the workers. Each is decoded once, however many members look at it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.lookup import look_up
from dpatch.data.batches import Batch, Batches, Change, TrainingImages, cut
from dpatch.data.groups import pixel_digest
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.errors import UnreadableImage
from dpatch.features.planes import VIEWS
from dpatch.heads.base import Evidence, Head
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.runtime.job import Job

Summary = Callable[[Evidence], Any]


@dataclass(frozen=True)
class Member:
    descriptor: Descriptor
    head: Head
    patches: float  # per image, on average
    gain: float | None = None  # of its scores, in a calibrated model

    @property
    def weight(self) -> float:
        return 1.0 if self.gain is None else self.gain

    @property
    def batch_size(self) -> float:
        return self.head.batch_size(
            self.descriptor, self.patches * len(VIEWS[self.descriptor.settings.views])
        )


class Scored(NamedTuple):
    """Of consecutive images."""

    scores: list[Any]  # the summary of each member; by default (images, class numbers)
    errors: list[str]
    digests: list[int]  # of their pixels
    groups: list[str]  # as their files name them
    sizes: list[tuple[int, int]]  # of the user's own images

    @staticmethod
    def joined(parts: Sequence["Scored"]) -> "Scored":
        """Without their scores."""
        columns = list(zip(*parts, strict=True))[1:]
        return Scored([], *(list(itertools.chain.from_iterable(column)) for column in columns))

    @staticmethod
    def unread(causes: list[str]) -> "Scored":
        return Scored([], causes, [0] * len(causes), [""] * len(causes), [(0, 0)] * len(causes))


@dataclass(frozen=True)
class _Scoring:
    """A member whose patches go to an index is finished when their matches are back."""

    members: Sequence[Member]
    summary: Summary
    placed: bool  # whether the summary needs the patches' boxes

    def load(self, batch: Batch) -> tuple[list[Queries], Any]:
        members, summary = self.members, self.summary
        sets: list[list[PatchSet]] = [[] for _ in members]
        about = Scored([], [], [], [], [])
        for image, id, group, size in batch.images():
            about.digests.append(0 if isinstance(image, UnreadableImage) else pixel_digest(image))
            about.groups.append(group)
            about.sizes.append(size)
            about.errors.append(str(image) if isinstance(image, UnreadableImage) else "")
            for member, described in zip(members, sets, strict=True):
                if isinstance(image, UnreadableImage):
                    described.append(member.descriptor.blank(id))
                else:
                    described.append(member.descriptor.describe(image, id))
        queries, states = [], list[Any]()
        for member in members:
            patches = PatchSet.joined(sets.pop(0))
            if member.head.lookup:
                queries.append(patches.queries())
                kept = {"boxes": patches.boxes, "scales": patches.scales} if self.placed else {}
                states.append(member.head.outline(patches)._replace(**kept))  # type: ignore[arg-type]
            else:
                states.append(summary(member.head.evidence(patches)))
        return queries, (states, about)

    def finish(self, found: list[Neighbours], context: Any) -> Scored:
        members, summary, (states, about), matches = self.members, self.summary, context, iter(found)
        scores = [
            summary(member.head.evidence(state._replace(matches=next(matches))))
            if member.head.lookup
            else state
            for member, state in zip(members, states, strict=True)
        ]
        return about._replace(scores=scores)


def score(
    job: Job,
    members: Sequence[Member],
    images: Batches,
    summary: Summary = Evidence.scores,
    placed: bool = False,
) -> Iterator[Scored]:
    """In order, and never far ahead of the consumer."""
    most = min(member.batch_size for member in members)
    spans = cut(len(images), min(most, 4096), job.runner.threads)
    searches = [member.head.lookup for member in members if member.head.lookup]
    batches = (images.batch(*span) for span in spans)
    return look_up(job, "score-images", searches, _Scoring(members, summary, placed), batches, len(spans))


def held_out_scores(
    training: TrainingPatches,
    head: Head,
    positions: np.ndarray,
    change: Change = 0,
    summary: Summary = Evidence.scores,
) -> np.ndarray:
    """Of the training images at these positions, by a head from `Head.held_out`."""
    if (kept := head.kept_scores(training, positions, change)) is not None:
        return kept
    member, images = Member(training.descriptor, head, training.per_image), training.images
    scored = score(training.job, [member], TrainingImages(images, positions, change), summary)
    return np.concatenate([some.scores[0] for some in scored])

"""The rule `novelty`: a patch is as strange as it lies far from the nearest patch of any good image."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dpatch.ann.index import Index, Request
from dpatch.ann.tiers import Tier
from dpatch.data.batches import Change
from dpatch.data.folds import Folds
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.heads.base import Evidence
from dpatch.heads.indexed import Indexed, tier_of
from dpatch.heads.scoring import held_out_scores
from dpatch.rules.novelty import GoodScores, Strangeness, beyond_fence
from dpatch.runtime.cache import arrays_of
from dpatch.store.files import digest
from dpatch.store.records import Record, as_plain
from dpatch.store.segments import Ref, write_segment

# All good images are scored again once this share of them has come or gone.
_STALE_SHARE = 0.1

# The scores are saved in at most so many steps, of at least so many images.
_STEPS, _LEAST_IMAGES = 16, 512

_TASK_IMAGES = 8

# A miss makes a good patch seem strange, and an image's score collects the misses. So the search probes about four
# times as many cells as its recall takes.
_BREADTH = 100

# One image has no other to be scored against. So many shaken copies of it stand in.
_SHAKEN = 4


@dataclass(frozen=True)
class Novelty(Indexed):
    class State(Record, frozen=True):
        tiers: list[Tier]
        good: Ref | None = None  # the `GoodScores`
        good_wholes: Ref | None = None  # those of the strangest tile of each image
        suspects: list[int] = []  # ids of images that `fit` took for defects, and that match nothing
        stale: int = 0  # images that have come or gone since all were scored

    detects = True

    @classmethod
    def held_out(cls, training: TrainingPatches) -> Self:
        head = cls.of(training, Novelty.State(tiers=[tier_of(training)]))
        return head.apart(Folds.of_groups(training.images))

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        head, images = cls.held_out(training), training.images
        scores = head._scores(training, np.arange(len(images)))
        if (suspects := beyond_fence(scores)).any():
            # Defects of one kind hide each other, so that more may show once the first are out.
            head = replace(head, state=head.state.but(suspects=images.ids[suspects].tolist()))
            scores = head._scores(training, np.arange(len(images)))
            head = replace(head, state=head.state.but(suspects=images.ids[beyond_fence(scores)].tolist()))
        return cls.of(training, head._with_scores(training, scores, 0))

    def _scores(self, training: TrainingPatches, positions: np.ndarray) -> np.ndarray:
        """Of training images, each without its own group."""
        head = replace(self, tombstones=training.images.removed).apart(Folds.of_groups(training.images))

        def scores(some: np.ndarray, change: Change = 0) -> list[float]:
            key = digest(training.key, as_plain(head.state), head.lookup[0].view, some.tolist(), change)
            score = partial(held_out_scores, training, head, some, change)
            return training.job.journal.once("score-good-images", key, lambda: score()[:, 0].tolist())

        if training.images.groups.total < 2:
            some = positions[:: -(-len(positions) // _SHAKEN)]
            highest = max(max(scores(some, ("shaken", draw))) for draw in range(_SHAKEN))
            return np.full(len(positions), highest)
        steps = np.array_split(positions, min(math.ceil(len(positions) / _LEAST_IMAGES), _STEPS))
        return np.concatenate([scores(some) for some in steps])

    def _with_scores(self, training: TrainingPatches, scores: np.ndarray, stale: int) -> State:
        images = training.images

        def written(rows: np.ndarray | slice) -> Ref:
            good = GoodScores.of(images.ids[rows], scores[rows], images.groups.numbers[rows])
            return write_segment(self.store, "scores", good._asdict())

        paths = images.paths()
        strangest = np.sort(
            list({paths[row]: row for row in np.argsort(scores, kind="stable").tolist()}.values())
        )
        wholes = written(strangest) if 1 < len(strangest) < len(paths) else None
        return self.state.but(good=written(slice(None)), good_wholes=wholes, stale=stale)

    def _followed(self, training: TrainingPatches) -> Self:
        """With the scores of the images that the model now holds."""
        old, ids = self.good_scores(), training.images.ids
        known, scores = np.isin(ids, old.ids), np.zeros(len(ids))
        scores[known] = old.scores[np.isin(old.ids, ids)]
        stale = self.state.stale + len(np.setxor1d(ids, old.ids))
        if stale >= _STALE_SHARE * len(ids) or min(old.groups, training.images.groups.total) < 2:
            known[:], stale = False, 0
        head = replace(self, state=self.state.but(suspects=np.intersect1d(self.state.suspects, ids).tolist()))
        # The suspects cannot be all that the others have to match.
        if len(np.unique(training.images.groups.numbers[~np.isin(ids, head.state.suspects)])) < 2:
            head = replace(head, state=head.state.but(suspects=[]))
        if not known.all():
            scores[~known] = head._scores(training, np.flatnonzero(~known))
        return replace(head, state=head._with_scores(training, scores, stale))

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return super().added(new, every)._followed(every)

    def removed(self, rest: TrainingPatches) -> Self:
        return super().removed(rest)._followed(rest)

    @cached_property
    def lookup(self) -> tuple[Index, Request]:
        hidden = np.union1d(self.tombstones, np.array(self.state.suspects, np.int64))
        index = Index(self.store, self.state.tiers, hidden, self.folds.ids, self.folds.numbers)
        return index, Request(1, breadth=_BREADTH)

    def outline(self, patches: PatchSet) -> PatchSet:
        return patches.outline()._replace(positions=patches.positions, scales=patches.scales)

    def evidence(self, patches: PatchSet) -> Evidence:
        """A patch that is the whole image is left out."""
        index, request = self.lookup
        found, lattices = patches.matches or index.search(patches.queries(), request), []
        for span in patches.spans():
            local = patches.scales[span] == 0
            distances, positions = found.distances[span][local, 0], patches.positions[span][local]
            lattices.append(Strangeness.of(distances, positions) if local.any() else None)
        scores = np.array([[lattice.score if lattice else np.nan] for lattice in lattices])
        return Evidence(patches, None, sums=scores, matches=found, strangeness=lattices)

    def batch_size(self, descriptor: Descriptor, patches: float) -> float:
        return min(super().batch_size(descriptor, patches), max(_TASK_IMAGES * 1024 / patches, 1))

    def good_scores(self, wholes: bool = False) -> GoodScores:
        return GoodScores(**arrays_of(self.store, (wholes and self.state.good_wholes) or self.state.good))

    def suspects(self) -> list[int]:
        return self.state.suspects

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"copies": self.settings.augment}

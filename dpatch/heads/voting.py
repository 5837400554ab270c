"""The rules `vote` and `kernel`: index the training patches, and let an image's patches look them up."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dpatch.ann import build
from dpatch.ann.cost import index_cost
from dpatch.ann.index import Index, Request
from dpatch.ann.lookup import TASK_BYTES
from dpatch.ann.tiers import Tier, describe_tiers
from dpatch.data.folds import NO_FOLDS, Folds
from dpatch.describe.base import Descriptor, Need, PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.features.points import IMAGE_SHIFT
from dpatch.heads.base import Cost, Evidence, Head, Shape
from dpatch.heads.scoring import held_out_scores
from dpatch.rules.calibration import HeldOut, first_as_good
from dpatch.rules.shares import vote_shares
from dpatch.rules.voting import KERNEL_WIDTHS, patch_posteriors, sum_rule
from dpatch.store.files import digest
from dpatch.store.records import Record

# An approximate index lists this many classes for a patch. The rest get weight 0.
NEAREST_CLASSES = 32

# λ is chosen on about this many patches, of at least this many images.
_TUNING_PATCHES, _TUNING_IMAGES = 50_000, 60

# The index is tuned again each time that this share of the images has gone.
_RETUNE_SHARE = 0.1


def _space(descriptor: Descriptor) -> build.Space:
    return build.Space(descriptor.dimensions, descriptor.tangents, IMAGE_SHIFT)


def _groups(training: TrainingPatches) -> tuple[np.ndarray, np.ndarray]:
    groups = Folds.of_groups(training.images)
    return groups.ids, groups.numbers


def _tier(training: TrainingPatches) -> Tier:
    space = _space(training.descriptor)
    return build.build_tier(
        training.job, training.key, training.parts, space, training.settings, apart=_groups(training)
    )


@dataclass(frozen=True)
class Voting(Head):
    class State(Record, frozen=True):
        tiers: list[Tier]
        variance: float  # σ²
        kernel_width: float  # λ; 0 for direct voting

    stages = ("index", "rule")
    votes = True
    calibration_patches = 200_000

    folds: Folds = NO_FOLDS

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        settings, tier = training.settings, _tier(training.shared)
        width = 0.0 if settings.rule == "vote" else settings.kernel_width
        state = Voting.State(tiers=[tier], variance=tier.variance, kernel_width=0.0)
        head = cls.of(training, state, tombstones=training.images.removed)
        if width is None:
            key = digest(training.key, settings.of_stages(*cls.stages), training.folds.key)
            choose = partial(head.apart(training.folds)._choose_width, training)
            width = training.job.journal.once("choose-kernel-width", key, choose)
        return replace(head, state=head.state.but(kernel_width=width))

    @classmethod
    def held_out(cls, training: TrainingPatches) -> Self:
        return cls.fit(training).apart(training.folds)

    def apart(self, folds: Folds) -> Self:
        return replace(self, folds=folds)

    def _choose_width(self, training: TrainingPatches) -> float:
        positions = self.folds.sample(max(_TUNING_PATCHES / training.per_image, _TUNING_IMAGES))
        if not len(positions):
            return KERNEL_WIDTHS[0]
        scores = held_out_scores(training, self, positions, summary=self._at_every_width)
        labels = training.images.labels[positions]
        return KERNEL_WIDTHS[
            first_as_good(
                [HeldOut(one, labels, "equal", training.class_sizes) for one in scores.swapaxes(0, 1)]
            )
        ]

    def _at_every_width(self, evidence: Evidence) -> np.ndarray:
        heads = (replace(self, state=self.state.but(kernel_width=width)) for width in KERNEL_WIDTHS)
        return np.stack([head.evidence(evidence.patches).scores() for head in heads], axis=1)

    @cached_property
    def lookup(self) -> tuple[Index, Request]:
        index = Index(self.store, self.state.tiers, self.tombstones, self.folds.ids, self.folds.numbers)
        if self.settings.rule == "vote":
            return index, Request(1)
        listed = self.classes if self.settings.index == "exact" else min(self.classes, NEAREST_CLASSES)
        return index, Request(max(listed, 1), per_class=True)

    def evidence(self, patches: PatchSet) -> Evidence:
        index, request = self.lookup
        found = patches.matches or index.search(patches.queries(), request)
        posteriors = patch_posteriors(found.distances, self.state.kernel_width, self.state.variance)
        return Evidence(
            patches,
            partial(vote_shares, posteriors, found.labels, patches.counts, self.classes),
            sums=sum_rule(posteriors, found.labels, patches.counts, self.classes),
            matches=found,
        )

    def batch_size(self, descriptor: Descriptor, patches: float) -> float:
        # A query visits about three shards.
        query_bytes = 3 * (4 * descriptor.dimensions * (1 + descriptor.tangents) + 16 * self.lookup[1].k)
        return min(2 * TASK_BYTES / query_bytes / patches, TASK_BYTES / (64 * self.classes))

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return replace(self, state=self.state.but(tiers=[*self.state.tiers, _tier(new)]))

    def removed(self, rest: TrainingPatches) -> Self:
        """With fewer vectors the nearest lies further off, and the old effort would miss it more often."""
        gone = rest.images.removed
        step = _RETUNE_SHARE * (len(rest.images) + len(gone))
        if len(gone) // step == len(self.tombstones) // step:
            return self
        tiers = [
            build.tuned(rest.job, Index(self.store, [tier], gone, *_groups(rest)), rest.parts, self.settings)
            if tier.router
            else tier
            for tier in self.state.tiers
        ]
        return replace(self, state=self.state.but(tiers=tiers))

    def compacted(self, every: TrainingPatches) -> Self:
        if len(self.state.tiers) == 1 and not len(self.tombstones):
            return self
        return replace(self, state=self.state.but(tiers=[_tier(every)]))

    def discloses(self, class_sizes: np.ndarray) -> str:
        return "every training patch with its place"

    def facts(self) -> dict[str, Any]:
        tiers = describe_tiers(self.state.tiers)
        return {"distance": self.settings.distance, **tiers, "kernel_width": self.state.kernel_width}

    @classmethod
    def cost(cls, shape: Shape, descriptor: Descriptor) -> Cost:
        space = _space(descriptor)
        index = index_cost(round(shape.views * shape.patches), shape.task_patches, space, descriptor.settings)
        needs = (Need(index.sending, "lower patches or size"), Need(index.building, "lower shard_size"))
        return Cost(index.stored, index.temporary, needs, index.router, index.loaded, index.shards)

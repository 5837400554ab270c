"""What the heads share whose patches look up training patches: the index, and keeping it up."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dpatch.ann import build
from dpatch.ann.cost import index_cost
from dpatch.ann.index import Index, Request
from dpatch.ann.lookup import TASK_BYTES
from dpatch.ann.tiers import Tier, describe_tiers
from dpatch.data.folds import NO_FOLDS, Folds
from dpatch.describe.base import Descriptor, Need
from dpatch.describe.training import TrainingPatches
from dpatch.features.points import IMAGE_SHIFT
from dpatch.heads.base import Cost, Head, Shape


def _space(descriptor: Descriptor) -> build.Space:
    return build.Space(descriptor.dimensions, descriptor.tangents, IMAGE_SHIFT)


def _groups(training: TrainingPatches) -> tuple[np.ndarray, np.ndarray]:
    groups = Folds.of_groups(training.images)
    return groups.ids, groups.numbers


def tier_of(training: TrainingPatches) -> Tier:
    space = _space(training.descriptor)._replace(ignored=training.descriptor.shared_tangent)
    return build.build_tier(
        training.job, training.key, training.parts, space, training.settings, apart=_groups(training)
    )


@dataclass(frozen=True)
class Indexed(Head):
    """Its `State` has `tiers`."""

    stages = ("index", "rule")

    folds: Folds = NO_FOLDS

    @property
    def lookup(self) -> tuple[Index, Request]:
        raise NotImplementedError

    def apart(self, folds: Folds) -> Self:
        return replace(self, folds=folds)

    def batch_size(self, descriptor: Descriptor, patches: float) -> float:
        # A query visits about three shards.
        query_bytes = 3 * (4 * descriptor.dimensions * (1 + descriptor.tangents) + 16 * self.lookup[1].k)
        return min(2 * TASK_BYTES / query_bytes / patches, TASK_BYTES / (64 * self.classes))

    def added(self, new: TrainingPatches, every: TrainingPatches) -> Self:
        return replace(self, state=self.state.but(tiers=[*self.state.tiers, tier_of(new)]))

    def removed(self, rest: TrainingPatches) -> Self:
        gone = rest.images.removed
        if not build.needs_retuning(len(self.tombstones), len(gone), len(rest.images) + len(gone)):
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
        return replace(self, state=self.state.but(tiers=[tier_of(every)]))

    def discloses(self, class_sizes: np.ndarray) -> str:
        return "every training patch with its place"

    def facts(self) -> dict[str, Any]:
        return {"distance": self.settings.distance, **describe_tiers(self.state.tiers)}

    @classmethod
    def cost(cls, shape: Shape, descriptor: Descriptor) -> Cost:
        space = _space(descriptor)
        index = index_cost(round(shape.views * shape.patches), shape.task_patches, space, descriptor.settings)
        needs = (Need(index.sending, "lower patches or size"), Need(index.building, "lower shard_size"))
        return Cost(index.stored, index.temporary, needs, index.router, index.loaded, index.shards)

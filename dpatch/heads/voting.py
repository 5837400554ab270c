"""The rules `vote` and `kernel`: index the training patches, and let an image's patches look them up."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dpatch.ann.index import Index, Request
from dpatch.ann.tiers import Tier
from dpatch.describe.base import PatchSet
from dpatch.describe.training import TrainingPatches
from dpatch.heads.base import Evidence
from dpatch.heads.indexed import Indexed, tier_of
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


@dataclass(frozen=True)
class Voting(Indexed):
    class State(Record, frozen=True):
        tiers: list[Tier]
        variance: float  # σ²
        kernel_width: float  # λ; 0 for direct voting

    votes = True
    calibration_patches = 200_000

    @classmethod
    def fit(cls, training: TrainingPatches) -> Self:
        settings, tier = training.settings, tier_of(training.shared)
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

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"kernel_width": self.state.kernel_width}

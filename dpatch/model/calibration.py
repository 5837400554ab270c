"""Scoring held-out images by each member, and weighing the members into calibrated probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dpatch.data.batches import Change
from dpatch.data.folds import even_sample
from dpatch.data.image_shards import Collection
from dpatch.describe import NO_SUPPLIES, Supplies, new_descriptor
from dpatch.describe.training import TrainingPatches
from dpatch.heads import head_type
from dpatch.heads.base import Head
from dpatch.heads.scoring import Member, held_out_scores
from dpatch.rules.calibration import HeldOut
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import digest

# However dear it is, so many images are scored, and so many for each class.
_LEAST_IMAGES, _LEAST_PER_CLASS = 200, 8


class Trainee:
    """One recipe on its way to a member. The journal lets its uses share their stages."""

    def __init__(
        self,
        job: Job,
        images: Collection,
        classes: int,
        settings: Settings,
        pool: Collection | None = None,
        supplies: Supplies = NO_SUPPLIES,
    ) -> None:
        """The stages that see no labels run on the `pool`, which holds the images and others."""
        descriptor = new_descriptor(job.store, settings, supplies).started(job).in_training()
        shared = TrainingPatches(job, descriptor, pool or images, classes).learned()
        self.patches = shared if pool in (None, images) else replace(shared, images=images, pool=shared)
        self._type = head_type(settings.rule)
        self._scores: dict[Change, dict[int, np.ndarray]] = {}

    @property
    def budget(self) -> float:
        """How many held-out images it can afford to score."""
        least = max(_LEAST_IMAGES, _LEAST_PER_CLASS * self.patches.classes)
        return max(self._type.calibration_patches / self.patches.per_image, least)

    @cached_property
    def _held_out_head(self) -> Head:
        return self._type.held_out(self.patches)

    @cached_property
    def head(self) -> Head:
        return self._type.fit(self.patches)

    def _judged(self, scores: np.ndarray, positions: np.ndarray) -> HeldOut:
        patches = self.patches
        return HeldOut(scores, patches.images.labels[positions], patches.settings.priors, patches.class_sizes)

    def held_out(self, positions: np.ndarray, change: Change = 0) -> HeldOut:
        known = self._scores.setdefault(change, {})
        if missing := [position for position in positions.tolist() if position not in known]:
            known |= zip(
                missing,
                held_out_scores(self.patches, self._held_out_head, np.array(missing), change),
                strict=True,
            )
        return self._judged(np.stack([known[position] for position in positions.tolist()]), positions)

    def calibrating(self, positions: np.ndarray, unfolded: np.ndarray) -> HeldOut:
        """With the scores of some images that cannot be held out, by the head that has seen them."""
        scores = [self.held_out(positions).scores] if len(positions) else []
        scores += [held_out_scores(self.patches, self.head, unfolded)] if len(unfolded) else []
        return self._judged(np.concatenate(scores), np.r_[positions, unfolded])

    def member(self) -> Member:
        return Member(self.patches.descriptor, self.head, self.patches.per_image)


def mixed(scored: Sequence[HeldOut], weights: Sequence[float]) -> HeldOut:
    total = np.sum([weight * one.scores for one, weight in zip(scored, weights, strict=True)], axis=0)
    return replace(scored[0], scores=total)


def _calibrate(trainees: Sequence[Trainee], shares: list[float]) -> tuple[list[float], list[float]]:
    """Each member is calibrated alone, then they are mixed in their shares, and the mixture is calibrated.

    A class that cannot be held out is there with one image, which keeps the probabilities modest.
    """
    patches = trainees[0].patches
    positions = patches.folds.sample(min(trainee.budget for trainee in trainees))
    labels = patches.images.labels
    others = np.flatnonzero(~np.isin(labels, labels[positions]))
    unfolded = (
        others[even_sample(labels[others], len(np.unique(labels[others])), 0)] if len(others) else others
    )
    scored = [trainee.calibrating(positions, unfolded) for trainee in trainees]
    alone = [share * one.calibration.gain for one, share in zip(scored, shares, strict=True)]
    overall, offsets = mixed(scored, alone).guarded()
    return [gain * overall for gain in alone], offsets.tolist() if offsets.any() else []


class Trained(NamedTuple):
    members: list[Member]
    offsets: list[float]  # of the classes' scores, if there are any


def train_members(
    job: Job, images: Collection, classes: int, settings: Settings, pool: Collection, supplies: Supplies
) -> Trained:
    trainees = [Trainee(job, images, classes, recipe, pool, supplies) for recipe in settings.members()]
    members = [trainee.member() for trainee in trainees]
    if not (settings.partner or settings.calibrate):
        return Trained(members, [])
    shares = [1 - settings.partner_share, settings.partner_share] if settings.partner else [1.0]
    key = digest(images.key, settings.stored(), trainees[0].patches.folds.key)
    gains, offsets = job.journal.once("calibrate-scores", key, partial(_calibrate, trainees, shares))
    return Trained([replace(member, gain=gain) for member, gain in zip(members, gains, strict=True)], offsets)

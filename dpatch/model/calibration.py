"""Scoring held-out images by each member, and weighing the members into calibrated probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dpatch.data.batches import Change
from dpatch.data.image_shards import Collection
from dpatch.describe import descriptor_type
from dpatch.describe.training import TrainingPatches
from dpatch.heads import head_type
from dpatch.heads.base import Head
from dpatch.heads.scoring import Member, held_out_scores
from dpatch.rules.calibration import HeldOut
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import digest

_LEAST_IMAGES = 200


class Trainee:
    """One recipe on its way to a member. The journal lets its uses share their stages."""

    def __init__(self, job: Job, images: Collection, classes: int, settings: Settings) -> None:
        descriptor = descriptor_type(settings)(job.store, settings)
        self.patches = TrainingPatches(job, descriptor, images, classes).learned()
        self._type = head_type(settings.rule)

    @property
    def budget(self) -> float:
        """How many held-out images it can afford to score."""
        return max(self._type.calibration_patches / self.patches.per_image, _LEAST_IMAGES)

    @cached_property
    def _held_out_head(self) -> Head:
        return self._type.held_out(self.patches)

    def held_out(self, positions: np.ndarray, change: Change = 0) -> HeldOut:
        scores = held_out_scores(self.patches, self._held_out_head, positions, change)
        return HeldOut(scores, self.patches.images.labels[positions], self.patches.settings.priors)

    def member(self) -> Member:
        return Member(self.patches.descriptor, self._type.fit(self.patches), self.patches.per_image)


def mixed(scored: Sequence[HeldOut], weights: Sequence[float]) -> HeldOut:
    total = np.sum([weight * one.scores for one, weight in zip(scored, weights, strict=True)], axis=0)
    return scored[0]._replace(scores=total)


def _gains(trainees: Sequence[Trainee], positions: np.ndarray, shares: list[float]) -> list[float]:
    """Each member is calibrated alone, then they are mixed in their shares, and the mixture is calibrated."""
    if not len(positions):
        return shares
    priors = trainees[0].patches.settings.priors
    scored = [trainee.held_out(positions)._replace(priors=priors) for trainee in trainees]
    alone = [share * one.best_gain() for one, share in zip(scored, shares, strict=True)]
    overall = mixed(scored, alone).best_gain()
    return [gain * overall for gain in alone]


def train_members(job: Job, images: Collection, classes: int, settings: Settings) -> list[Member]:
    trainees = [Trainee(job, images, classes, recipe) for recipe in settings.members()]
    members = [trainee.member() for trainee in trainees]
    if not (settings.partner or settings.calibrate):
        return members
    folds = trainees[0].patches.folds
    if not (settings.partner or folds.count):
        return members
    shares = [1 - settings.partner_share, settings.partner_share] if settings.partner else [1.0]
    work = partial(_gains, trainees, folds.sample(min(trainee.budget for trainee in trainees)), shares)
    gains = job.journal.once("calibrate-scores", digest(images.key, settings.stored(), folds.key), work)
    return [replace(member, gain=gain) for member, gain in zip(members, gains, strict=True)]

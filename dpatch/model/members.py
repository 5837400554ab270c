"""Training the members of a model, and weighing them into calibrated probabilities."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpatch.describe.patches import project
from dpatch.features.planes import COPIES
from dpatch.heads.histogram_rules import HistogramFit
from dpatch.heads.validation import Validation
from dpatch.heads.voting import VotingFit
from dpatch.model.model import Member
from dpatch.rules.calibration import HeldOut
from dpatch.runtime.journal import Journal
from dpatch.settings import Settings
from dpatch.store.files import digest

Fit = VotingFit | HistogramFit

# Calibration scores about this many patches, of at least this many images.
_VOTING_PATCHES, _HISTOGRAM_PATCHES, _LEAST_IMAGES = 200_000, 3_000_000, 200


def start_fit(journal: Journal, validation: Validation, settings: Settings) -> tuple[Fit, float]:
    """Run one recipe's stages up to its rule. Also returns how many images it can afford to score."""
    patches = project(journal, validation.collection, settings)
    per_image = (
        sum(part.total for part in patches.parts) / len(validation.collection) / COPIES[settings.augment]
    )
    base = Member(settings=settings.stored(), projection=patches.projection, patches=per_image)
    fit = (VotingFit if settings.votes else HistogramFit)(journal, patches, base, validation, settings)
    return fit, max((_VOTING_PATCHES if settings.votes else _HISTOGRAM_PATCHES) / per_image, _LEAST_IMAGES)


def gains(held: Sequence[HeldOut], shares: Sequence[float]) -> list[float]:
    """Each member is calibrated alone, then they are mixed in their shares, and the mixture is calibrated."""
    own = [share * one.best_gain() for one, share in zip(held, shares, strict=True)]
    overall = mixed(held, own).best_gain()
    return [gain * overall for gain in own]


def mixed(held: Sequence[HeldOut], weights: Sequence[float]) -> HeldOut:
    return held[0]._replace(
        scores=np.sum([w * one.scores for one, w in zip(held, weights, strict=True)], axis=0)
    )


def _calibrate(
    fits: Sequence[Fit], positions: np.ndarray, labels: np.ndarray, settings: Settings
) -> list[float]:
    shares = [1 - settings.partner_share, settings.partner_share] if settings.partner else [1.0]
    if not len(positions):
        return shares
    return gains([HeldOut(fit.held_out(positions), labels, settings.priors) for fit in fits], shares)


def train_members(journal: Journal, validation: Validation, settings: Settings) -> list[Member]:
    fits, budgets = zip(*(start_fit(journal, validation, own) for own in settings.members()), strict=True)
    members = [fit.member() for fit in fits]
    positions = validation.positions(min(budgets))
    if settings.partner or (settings.calibrate and len(positions)):
        work = partial(_calibrate, fits, positions, validation.collection.labels[positions], settings)
        key = digest(validation.collection.key, settings.stored())
        for member, gain in zip(members, journal.once("calibrate-scores", key, work), strict=True):
            member["gain"] = gain
    return members

"""Comparing recipes, and mixtures of them, on the same held-out training images."""

from dataclasses import dataclass

from dpatch.data.batches import Change
from dpatch.model.calibration import Trainee, mixed
from dpatch.rules.calibration import HeldOut
from dpatch.settings import Settings

# Something dearer must lower the loss to this share of what it was.
WORTH_IT = 0.96

_FIRST_IMAGES, _HOPELESS = 64, 0.12

_FEW = 80  # images per class
NO_ERROR = 0.02

# The share of the training images that a network sees a second time, disturbed.
_SEEN_AGAIN = 1 / 3


@dataclass
class Candidate:
    name: str
    settings: Settings
    trainee: Trainee
    patches: float  # of the whole collection, in one view


Mixture = list[tuple[Candidate, float]]  # with their shares


def is_hopeless(candidate: Candidate, rival: Candidate) -> bool:
    """Whether it errs so much more on a few images that scoring the rest would be a waste."""
    positions = candidate.trainee.patches.folds.sample(_FIRST_IMAGES)
    errors = [one.trainee.held_out(positions).error() for one in (candidate, rival)]
    return errors[0] > errors[1] + _HOPELESS


class Judge:
    def __init__(self, candidates: list[Candidate]) -> None:
        patches, budget = candidates[0].trainee.patches, min(one.trainee.budget for one in candidates)
        self.positions = self._disturbed = patches.folds.sample(budget)
        if any(one.settings.descriptor == "network" for one in candidates):
            self._disturbed = patches.folds.sample(min(budget, max(_SEEN_AGAIN * len(patches.images), 2)))
        self._known: dict[tuple[str, Change], HeldOut] = {}
        # Few images show little of what will come, so relit and covered copies count the more, the fewer.
        # Where all recipes get the clean ones right, only the copies can tell them apart.
        per_class, self._disturbed_share = len(patches.images) / patches.classes, 0.0
        if len(candidates) > 1 and per_class <= _FEW:
            tied = all(self.scored(candidate).error() <= NO_ERROR for candidate in candidates)
            self._disturbed_share = 0.8 if tied else 0.5 / (1 + per_class / 20)

    def scored(self, candidate: Candidate, change: Change = 0) -> HeldOut:
        if (candidate.name, change) not in self._known:
            positions = self._disturbed if change == "disturbed" else self.positions
            self._known[candidate.name, change] = candidate.trainee.held_out(positions, change)
        return self._known[candidate.name, change]

    def mixture(self, shares: Mixture, change: Change = 0) -> HeldOut:
        gains = [share * self.scored(candidate).calibration.gain for candidate, share in shares]
        return mixed([self.scored(candidate, change) for candidate, _ in shares], gains)

    def loss(self, shares: Mixture) -> float:
        """Under the calibration that the model would get, which knows only clean images."""
        clean, weight = self.mixture(shares), self._disturbed_share
        if not weight:
            return clean.loss()
        return (1 - weight) * clean.loss() + weight * self.mixture(shares, "disturbed").loss(
            clean.calibration
        )

    def alone(self, candidate: Candidate) -> float:
        return self.loss([(candidate, 1)])

    def copies(self, candidate: Candidate) -> tuple[str, str]:
        """Copies help in training if a model that never saw any already gains from scoring them too."""

        def loss(*changes: int) -> float:
            return mixed([self.scored(candidate, change) for change in changes], [1] * len(changes)).loss()

        alone, mirrored = loss(0), loss(0, 1)
        if mirrored > WORTH_IT * alone:
            return "none", f"No copies: with mirrored ones the loss goes from {alone:.3f} to {mirrored:.3f}."
        if (turned := loss(0, 1, 2, 5)) > WORTH_IT * mirrored:
            return "mirror", f"Mirrored copies lower the loss from {alone:.3f} to {mirrored:.3f}."
        return "rotate", f"Mirrored and turned copies lower the loss from {alone:.3f} to {turned:.3f}."

"""Judging scores on held-out images, and scaling them into probabilities."""

from typing import NamedTuple

import numpy as np

from dpatch.rules.linear import class_weights
from dpatch.rules.loglinear import log_softmax


class HeldOut(NamedTuple):
    """Scores of training images, each by a model that did not see it."""

    scores: np.ndarray  # (images, classes)
    labels: np.ndarray
    priors: str

    @property
    def shares(self) -> np.ndarray:
        """Each image's weight; they sum to 1."""
        sizes = np.bincount(self.labels, minlength=self.scores.shape[1])
        return class_weights(sizes, self.priors)[self.labels] / len(self.labels)

    def error(self) -> float:
        return float(self.shares @ (self.scores.argmax(axis=1) != self.labels))

    def losses(self, gain: float = 1.0) -> np.ndarray:
        """Each image's cross-entropy under softmax(gain · scores).

        As in Platt scaling, the targets leave 1/(n + 2) to the other classes: n right answers do not
        prove certainty, and the best gain stays finite.
        """
        count, classes = self.scores.shape
        logs = log_softmax(gain * self.scores)
        own = logs[np.arange(count), self.labels]
        rival = np.sort(np.where(np.arange(classes) == self.labels[:, None], -np.inf, logs), axis=1)[:, -1]
        return -own + (own - rival) / (count + 2)

    def loss(self, gain: float = 1.0) -> float:
        return float(self.shares @ self.losses(gain))

    def best_gain(self) -> float:
        """The inverse temperature with the least loss."""
        from scipy.optimize import minimize_scalar

        unit = 1 / max(float(self.scores.std(axis=1).mean()), 1e-12)
        found = minimize_scalar(
            lambda power: self.loss(unit * np.exp(power)), bounds=(-4, 6), method="bounded"
        )
        return float(unit * np.exp(found.x))

    def calibrated_loss(self) -> float:
        return self.loss(self.best_gain())


def first_as_good(candidates: list[HeldOut]) -> int:
    """The first whose calibrated loss is within one standard error of the best."""
    losses = [held.calibrated_loss() for held in candidates]
    best = candidates[int(np.argmin(losses))]
    noise = float(np.linalg.norm(best.shares * (best.losses(best.best_gain()) - min(losses))))
    return next(number for number, loss in enumerate(losses) if loss <= min(losses) + noise)

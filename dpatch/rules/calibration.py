"""Judging scores on held-out images, and scaling them into probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dpatch.rules.linear import class_weights
from dpatch.rules.loglinear import log_softmax

# Classes are of unequal size if the largest has this many times the images of the smallest.
_UNEQUAL = 2.0

# So few held-out images do not show how low a class may score.
_FEW = 10


class Calibration(NamedTuple):
    """p(k) ∝ exp(gain · score + offset)."""

    gain: float
    offsets: np.ndarray  # (classes,)


@dataclass(frozen=True)
class HeldOut:
    """Scores of training images, each by a model that did not see it."""

    scores: np.ndarray  # (images, classes)
    labels: np.ndarray
    priors: str
    sizes: np.ndarray | None = None  # the training images of each class

    @cached_property
    def shares(self) -> np.ndarray:
        """Each image's weight; they sum to 1."""
        sizes = np.bincount(self.labels, minlength=self.scores.shape[1])
        return class_weights(sizes, self.priors)[self.labels] / len(self.labels)

    @cached_property
    def _rarity(self) -> np.ndarray:
        """Minus the logarithm of each class's size, centred; zeros unless sizes differ and priors do not."""
        if self.sizes is None or self.priors != "equal":
            return np.zeros(self.scores.shape[1])
        present = self.sizes > 0
        logs = np.log(np.where(present, self.sizes, 1))
        unequal = np.ptp(logs[present]) >= np.log(_UNEQUAL)
        return (logs[present].mean() - logs) * present * unequal

    def losses(self, calibration: Calibration) -> np.ndarray:
        """Each image's cross-entropy.

        As in Platt scaling, the targets leave 1/(n + 2) to the other classes: n right answers do not prove
        certainty, and the best gain stays finite. Where a few images carry the weight of a class, n is
        Kish's effective number.
        """
        count, classes = self.scores.shape
        logs = log_softmax(calibration.gain * self.scores + calibration.offsets)
        right = logs[np.arange(count), self.labels]
        rival = np.where(np.arange(classes) == self.labels[:, None], -np.inf, logs).max(axis=1)
        return -right + (right - rival) / (1 / np.square(self.shares).sum() + 2)

    def loss(self, calibration: Calibration | None = None) -> float:
        """By default under its best `calibration`."""
        return float(self.shares @ self.losses(calibration or self.calibration))

    @cached_property
    def calibration(self) -> Calibration:
        """That with the least loss. Every rule leans towards the classes that it has more images of, so the
        offsets are a multiple of each class's rarity.
        """
        from scipy.optimize import minimize, minimize_scalar

        unit = 1 / max(float(self.scores.std(axis=1).mean()), 1e-12)

        def of(power: float, lean: float = 0.0) -> Calibration:
            return Calibration(float(unit * np.exp(power)), lean * np.exp(power) * self._rarity)

        power = minimize_scalar(lambda power: self.loss(of(power)), bounds=(-4, 6), method="bounded").x
        if not self._rarity.any():
            return of(power)
        start = np.array([max(power, -1), 0])
        return of(*minimize(lambda point: self.loss(of(*point)), start, bounds=((-4, 6), (0, 20))).x)

    def guarded(self) -> Calibration:
        """Its `calibration`, leaning further where a class is so small that its next image may score much lower.

        The lean minimises the error once each margin is blurred by a Gaussian. Its width is the spread of the class's
        margins, to which the mean margin adds the more, the fewer they are. An error costs more in such a class, too.
        """
        from scipy.special import ndtr

        (gain, offsets), counts = self.calibration, np.bincount(self.labels)[self.labels]
        if not self._rarity.any() or counts.min() > _FEW:
            return self.calibration
        own = np.arange(self.scores.shape[1]) == self.labels[:, None]

        def margins(lean: float) -> np.ndarray:
            scores = gain * self.scores + offsets + lean * self._rarity
            return scores[own] - np.where(own, -np.inf, scores).max(axis=1)

        first = margins(0)
        usual = max(float(self.shares @ first), 1e-9)
        means = np.bincount(self.labels, first)[self.labels] / counts
        variances = np.bincount(self.labels, (first - means) ** 2)[self.labels] / counts
        widths = np.sqrt(variances + 2 * usual**2 / counts) * counts**-0.2
        leans = np.linspace(0, usual / np.ptp(self._rarity), 33)
        costs = self.shares * (1 + _FEW / 2 / counts)
        best = min(leans, key=lambda lean: costs @ ndtr(-margins(lean) / widths))
        # The rare class's usual margin stays as it was, and so does its confidence.
        damping = 1 + best / leans[-1]
        return Calibration(gain / damping, (offsets + best * self._rarity) / damping)

    def error(self) -> float:
        gain, offsets = self.calibration
        return float(self.shares @ ((gain * self.scores + offsets).argmax(axis=1) != self.labels))


def first_as_good(candidates: list[HeldOut]) -> int:
    """The first whose loss is within one standard error of the best."""
    losses = [one.loss() for one in candidates]
    best = candidates[int(np.argmin(losses))]
    noise = float(np.linalg.norm(best.shares * (best.losses(best.calibration) - min(losses))))
    return next(number for number, loss in enumerate(losses) if loss <= min(losses) + noise)

"""What predicting and evaluating give back."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Predictions:
    paths: list[str]
    classes: list[Any]
    probabilities: np.ndarray  # (images, classes); NaN for an unreadable image
    errors: list[str]  # why an image was unreadable, or ""

    @property
    def predicted(self) -> list[Any]:
        """None for an unreadable image."""
        best = self.probabilities.argmax(axis=1)
        return [None if error else self.classes[k] for k, error in zip(best, self.errors, strict=True)]

    @property
    def failures(self) -> list[tuple[str, str]]:
        return [(path, error) for path, error in zip(self.paths, self.errors, strict=True) if error]


def wilson_interval(hits: float, count: int, z: float = 1.96) -> tuple[float, float]:
    """The Wilson score interval of a share; 95% by default."""
    share, slack = hits / count, z * z / count
    half = z * math.sqrt(max(share * (1 - share) / count + slack / (4 * count), 0))
    return max((share + slack / 2 - half) / (1 + slack), 0.0), min(
        (share + slack / 2 + half) / (1 + slack), 1.0
    )


@dataclass(frozen=True)
class Evaluation:
    """Predictions beside the true labels, which are compared as text. Unreadable images are left out."""

    predictions: Predictions
    labels: list[str]

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero([not error for error in self.predictions.errors])

    @property
    def truth(self) -> np.ndarray:
        """The label of each readable image."""
        return np.array(self.labels, object)[self.readable]

    @property
    def right(self) -> np.ndarray:
        return (
            np.array([str(label) for label in self.predictions.predicted], object)[self.readable]
            == self.truth
        )

    @property
    def unknown_labels(self) -> list[str]:
        """Those that training never saw. Their images count as errors."""
        return sorted(set(self.truth) - set(map(str, self.predictions.classes)))

    def per_class(self) -> dict[str, dict[str, int]]:
        names, numbers = np.unique(self.truth, return_inverse=True)
        counts, wrong = np.bincount(numbers), np.bincount(numbers, ~self.right)
        return {
            name: {"images": int(n), "errors": int(e)}
            for name, n, e in zip(names, counts, wrong, strict=True)
        }

    def confusions(self) -> Counter[tuple[str, str]]:
        """How many images have each pair of true and predicted label."""
        predicted = self.predictions.predicted
        return Counter((self.labels[row], str(predicted[row])) for row in self.readable)

    def roc(self) -> tuple[np.ndarray, np.ndarray, float] | None:
        """False and true positive rates for the second class, and the equal error rate.

        None unless the model and the labels have the same two classes.
        """
        from sklearn.metrics import roc_curve

        names = [str(label) for label in self.predictions.classes]
        if len(names) != 2 or set(self.truth) != set(names):
            return None
        # The odds keep apart what a probability near 1 rounds together.
        logs = np.log(np.maximum(self.predictions.probabilities[self.readable], 1e-300))
        false, true, _ = roc_curve(self.truth == names[1], logs[:, 1] - logs[:, 0])
        return false, true, float(np.interp(1, false + true, false))

    def calibration_error(self, bins: int = 15) -> float:
        """The mean gap between confidence and accuracy, over equal bins of confidence."""
        confidences = self.predictions.probabilities[self.readable].max(axis=1)
        places = np.minimum((confidences * bins).astype(int), bins - 1)
        return float(np.abs(np.bincount(places, confidences - self.right)).sum() / len(confidences))

    def summary(self) -> dict[str, Any]:
        right, classes = self.right, self.per_class()
        errors = int((~right).sum())
        return {
            "error_rate": errors / len(right),
            "interval": wilson_interval(errors, len(right)),
            "images": len(right),
            "errors": errors,
            "balanced_error_rate": float(
                np.mean([own["errors"] / own["images"] for own in classes.values()])
            ),
            "calibration_error": self.calibration_error(),
            "unreadable": len(self.labels) - len(right),
            "unknown_labels": self.unknown_labels,
            "classes": classes,
        }

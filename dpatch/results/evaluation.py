"""Predictions beside the true labels, and the figures that follow from them."""

import copy
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dpatch.results.positive import positive_class
from dpatch.results.predictions import Predictions
from dpatch.results.statistics import (
    CROSS_VALIDATED_Z,
    Estimate,
    Z,
    area,
    balanced_share,
    class_aucs,
    estimate_fields,
    share,
)

_BINS = 15


@dataclass(frozen=True)
class Evaluation:
    """Labels are compared as text. Unreadable images, and those trained on, are left out of all figures."""

    predictions: Predictions
    labels: list[str] = field(repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)  # a number for each row; None: all differ
    positive: Any = None  # of two classes; None leaves it to `positive_class`
    trained_on: np.ndarray | None = field(default=None, repr=False)  # (rows,) bool
    trained_groups: int = 0  # how many of the groups had images in training
    folds: np.ndarray | None = field(default=None, repr=False)  # each row's fold, in a cross-validation

    def __post_init__(self) -> None:
        counts = Counter(self.truth)
        positive = positive_class(self.names, [counts[name] for name in self.names], self.positive)
        object.__setattr__(self, "positive", positive)

    @cached_property
    def names(self) -> list[str]:
        """The model's classes, as text."""
        return [str(label) for label in self.predictions.classes]

    @cached_property
    def counted(self) -> np.ndarray:
        """The rows that the figures rest on."""
        readable = np.array([not error for error in self.predictions.errors], bool)
        return np.flatnonzero(readable if self.trained_on is None else readable & ~self.trained_on)

    @cached_property
    def truth(self) -> np.ndarray:
        """The label of each counted image."""
        return np.array(self.labels, object)[self.counted]

    @cached_property
    def right(self) -> np.ndarray:
        return self._predicted == self._true

    @cached_property
    def unknown_labels(self) -> list[str]:
        """Those that training never saw. Their images count as errors."""
        return sorted(set(self.truth) - set(self.names))

    @cached_property
    def _columns(self) -> dict[str, int]:
        """Unknown labels are numbered after the model's classes."""
        return {name: column for column, name in enumerate(self.names + self.unknown_labels)}

    @cached_property
    def _true(self) -> np.ndarray:
        return np.array([self._columns[label] for label in self.truth], np.int64)

    @cached_property
    def _predicted(self) -> np.ndarray:
        return self.predictions.probabilities.argmax(axis=1)[self.counted]

    @cached_property
    def _groups(self) -> np.ndarray:
        """Of the counted images, numbered from 0 without gaps."""
        if self.groups is None:
            return np.arange(len(self.counted))
        return np.unique(self.groups[self.counted], return_inverse=True)[1]

    @property
    def _z(self) -> float:
        return Z if self.folds is None else CROSS_VALIDATED_Z

    def _scores(self, column: int) -> np.ndarray:
        """What ranks the counted images for a class."""
        if len(self.names) != 2:
            return self.predictions.probabilities[self.counted, column]
        # The odds keep apart what a probability near 1 rounds together.
        logs = np.log(np.maximum(self.predictions.probabilities[self.counted].astype(float), 1e-300))
        return logs[:, column] - logs[:, 1 - column]

    def per_class(self) -> dict[str, dict[str, int]]:
        images, errors = Counter(self.truth), Counter(self.truth[~self.right])
        return {name: {"images": images[name], "errors": errors[name]} for name in sorted(images)}

    def confusions(self) -> Counter[tuple[str, str]]:
        """How many images have each pair of true and predicted label."""
        return Counter(zip(self.truth, (self.names[k] for k in self._predicted), strict=True))

    def curve(self, label: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """False and true positive rates of a class against the rest. None unless both have images."""
        from sklearn.metrics import roc_curve

        members = self._true == (column := self.names.index(str(label)))
        if members.all() or not members.any():
            return None
        return roc_curve(members, self._scores(column))[:2]

    def roc(self) -> tuple[np.ndarray, np.ndarray, float] | None:
        """The positive class's curve, and the equal error rate.

        None unless the model and the labels have the same two classes.
        """
        if self.positive is None or self.unknown_labels or not (curve := self.curve(self.positive)):
            return None
        false, true = curve
        return false, true, float(np.interp(1, false + true, false))

    def reliability(self, bins: int = _BINS) -> list[dict[str, Any]]:
        """The accuracy in each of equal bins of confidence, if it has images."""
        confidences = self.predictions.probabilities[self.counted, self._predicted]
        places = np.minimum((confidences * bins).astype(int), bins - 1)
        return [
            {
                "bin": (place / bins, (place + 1) / bins),
                "images": int((rows := places == place).sum()),
                "confidence": float(confidences[rows].mean()),
                **estimate_fields("accuracy", share(self.right[rows], self._groups[rows], z=self._z)),
            }
            for place in np.unique(places).tolist()
        ]

    def calibration_error(self, bins: int = _BINS) -> float | None:
        """The mean gap between confidence and accuracy, over equal bins of confidence."""
        gaps = [one["images"] * abs(one["confidence"] - one["accuracy"]) for one in self.reliability(bins)]
        return sum(gaps) / len(self.counted) if gaps else None

    def pooled(self) -> "Evaluation":
        """A row for each group whose images share a label, with their mean probabilities."""
        from scipy.sparse import csr_array

        _, first, sizes = np.unique(self._groups, return_index=True, return_counts=True)
        mixed = np.bincount(self._groups, self._true != self._true[first][self._groups]) > 0
        shape = (len(sizes), len(self.labels))
        members = csr_array((np.ones(len(self.counted)), (self._groups, self.counted)), shape)
        means = (members @ self.predictions.probabilities / sizes[:, None])[~mixed]
        rows = self.counted[first[~mixed]]
        paths = [self.predictions.paths[row] for row in rows]
        predictions = Predictions(paths, self.predictions.classes, means, [""] * len(rows))
        folds = None if self.folds is None else self.folds[rows]
        return Evaluation(
            predictions, [self.labels[row] for row in rows], positive=self.positive, folds=folds
        )

    def _against_the_rest(self, column: int, auc: Estimate | None) -> dict[str, Any]:
        members, chosen, groups = self._true == column, self._predicted == column, self._groups
        return (
            estimate_fields("auc", auc)
            | estimate_fields("sensitivity", share(chosen[members], groups[members], z=self._z))
            | estimate_fields("specificity", share(~chosen[~members], groups[~members], z=self._z))
            | estimate_fields("precision", share(members[chosen], groups[chosen], z=self._z))
        )

    @cached_property
    def _figures(self) -> dict[str, Any]:
        """Those that images and pooled groups both have."""
        wrong, groups, columns = ~self.right, self._groups, range(len(self.names))
        aucs, macro = class_aucs((area(self._scores(k), self._true == k, groups) for k in columns), self._z)
        aucs += [None] * len(self.unknown_labels)
        figures = {
            **estimate_fields("error_rate", share(wrong, groups, z=self._z), "interval"),
            "errors": int(wrong.sum()),
            **estimate_fields("balanced_error_rate", balanced_share(wrong, groups, self._true, self._z)),
            **estimate_fields("auc", macro),
        }
        if self.positive is not None:
            column = self._columns[self.positive]
            figures |= {"positive": self.positive} | self._against_the_rest(column, aucs[column])
        figures["classes"] = {
            name: counts | self._against_the_rest(self._columns[name], aucs[self._columns[name]])
            for name, counts in self.per_class().items()
        }
        return figures

    @cached_property
    def _summary(self) -> dict[str, Any]:
        images, groups = len(self.counted), int(self._groups.max(initial=-1)) + 1
        unreadable = len(self.predictions.failures)
        summary = {
            "images": images,
            "groups": groups,
            **({} if self.folds is None else {"folds": len(np.unique(self.folds[self.counted]))}),
            "unreadable": unreadable,
            "trained_on": {
                "images": len(self.labels) - images - unreadable,
                "groups": int(self.trained_groups),
            },
            "unknown_labels": self.unknown_labels,
            **self._figures,
            "calibration_error": self.calibration_error(),
            "reliability": self.reliability(),
        }
        if groups < images:
            pooled = self.pooled()
            counts = {"groups": len(pooled.labels), "mixed": groups - len(pooled.labels)}
            summary["by_group"] = counts | pooled._figures
        return summary

    def summary(self) -> dict[str, Any]:
        """All figures, ready for JSON. One that these images do not define is None."""
        return copy.deepcopy(self._summary)

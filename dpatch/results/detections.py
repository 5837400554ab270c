"""What a detector says of images, why it says so, and how often it is right."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dpatch.results.regions import Region
from dpatch.results.statistics import area, auc, estimate_fields, share

# PRO is averaged up to this rate of false positives among the pixels (Bergmann et al., 2021).
PRO_LIMIT = 0.3


def verdict(anomalous: bool) -> str:
    return "anomalous" if anomalous else "normal"


@dataclass(frozen=True)
class Detections:
    paths: list[str]
    scores: np.ndarray  # higher is stranger; NaN for an unreadable image
    p_values: np.ndarray
    threshold: float  # a score above it is anomalous
    errors: list[str]  # why an image was unreadable, or ""
    boxes: np.ndarray | None = None  # (rows, 4): x, y, width, height, if the rows are tiles

    @property
    def anomalous(self) -> np.ndarray:
        return self.scores > self.threshold

    @property
    def predicted(self) -> list[str | None]:
        """None for an unreadable image."""
        return [
            None if error else verdict(one) for one, error in zip(self.anomalous, self.errors, strict=True)
        ]

    @property
    def failures(self) -> list[tuple[str, str]]:
        return [(path, error) for path, error in zip(self.paths, self.errors, strict=True) if error]


class Finding(NamedTuple):
    """A strange region, and the nearest good patch to its strangest one."""

    region: Region
    score: float  # of the strangest patch
    patch: Region
    match: Region | None  # in the good image; None if the model was exported
    seen: Region | None  # the same, in the turned copy in which it was found

    def summary(self) -> dict[str, Any]:
        place = self.region.summary()
        box = {name: place[name] for name in ("x", "y", "width", "height")}
        return box | {"score": self.score, "match": self.match and self.match.summary()}


@dataclass(frozen=True)
class Inspection:
    """The findings of a normal image are its strangest places, which lie below the threshold or are too small."""

    image: Region
    score: float
    p_value: float
    threshold: float
    map: np.ndarray = field(repr=False)  # as large as `image.picture`
    findings: list[Finding] = field(repr=False)

    @property
    def predicted(self) -> str:
        return verdict(self.score > self.threshold)

    def summary(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("predicted", "score", "p_value", "threshold")}
        return {"path": self.image.path, **figures, "findings": [one.summary() for one in self.findings]}


class PixelCounts(NamedTuple):
    """Over rising bins of the score. `+` joins images."""

    good: np.ndarray  # pixels outside the masks
    defective: np.ndarray
    overlap: np.ndarray  # the same, with each connected defect weighing 1 in all

    def __add__(self, other: "PixelCounts") -> "PixelCounts":  # type: ignore[override]
        return PixelCounts(*map(np.add, self, other))

    def figures(self) -> dict[str, float | None]:
        if not (self.good.any() and self.defective.any()):
            return {"pixel_auc": None, "aupro": None}
        false, true, overlap = (np.append(0, np.cumsum(counts[::-1])) / counts.sum() for counts in self)
        within = np.append(false[false < PRO_LIMIT], PRO_LIMIT)
        curve = np.append(overlap[false < PRO_LIMIT], np.interp(PRO_LIMIT, false, overlap))
        return {
            "pixel_auc": float(np.trapezoid(true, false)),
            "aupro": float(np.trapezoid(curve, within)) / PRO_LIMIT,
        }


@dataclass(frozen=True)
class DetectorEvaluation:
    """Unreadable images, and those trained on, are left out of all figures."""

    predictions: Detections
    labels: list[str] = field(repr=False)
    defective: np.ndarray = field(repr=False)  # (rows,) bool
    groups: np.ndarray = field(repr=False)  # a number for each row
    trained_on: np.ndarray = field(repr=False)  # (rows,) bool
    trained_groups: int  # how many of the groups had images in training
    promised: float  # the rate of false alarms
    trained_scores: np.ndarray = field(repr=False)  # those that set the threshold
    pixels: PixelCounts | None = field(default=None, repr=False)

    @cached_property
    def counted(self) -> np.ndarray:
        """The rows that the figures rest on."""
        return np.flatnonzero(~np.isnan(self.predictions.scores) & ~self.trained_on)

    def scores_of(self, defective: bool) -> np.ndarray:
        return self.predictions.scores[self.counted[self.defective[self.counted] == defective]]

    def worst(self, defective: bool, count: int) -> list[int]:
        """The rows of the missed defects with the lowest scores, or of the false alarms with the highest."""
        rows = self.counted[self.defective[self.counted] == defective]
        rows = rows[self.predictions.anomalous[rows] != defective]
        return rows[np.argsort(self.predictions.scores[rows] * (1 if defective else -1))[:count]].tolist()

    def _figures(self, defects: np.ndarray) -> dict[str, Any]:
        """Of these rows against the good ones."""
        rows, flagged = (
            np.r_[defects, self.counted[~self.defective[self.counted]]],
            self.predictions.anomalous,
        )
        found = area(self.predictions.scores[rows], self.defective[rows], self.groups[rows])
        rate = share(flagged[defects], self.groups[defects])
        return estimate_fields("auc", found and auc(found)) | estimate_fields("detection_rate", rate)

    def _shift(self) -> float | None:
        """The chance that a good test image is stranger than a training image, if that is clearly not a half."""
        tested, trained = self.scores_of(False), self.trained_scores
        scores, is_test = np.r_[tested, trained], np.arange(len(tested) + len(trained)) < len(tested)
        found = area(scores, is_test, np.arange(len(scores)))
        return None if not found or (chance := auc(found, z=3)).low <= 0.5 <= chance.high else found.value

    def summary(self) -> dict[str, Any]:
        """All figures, ready for JSON. One that these images do not define is None."""
        rows, labels = self.counted, np.array(self.labels, object)
        good, defects, unreadable = (
            rows[~self.defective[rows]],
            rows[self.defective[rows]],
            self.predictions.failures,
        )
        kinds = Counter(labels[defects])
        return {
            "images": len(rows),
            "good": len(good),
            "defective": len(defects),
            "unreadable": len(unreadable),
            "trained_on": {"images": int(self.trained_on.sum()), "groups": self.trained_groups},
            **self._figures(defects),
            **estimate_fields("false_alarm_rate", share(self.predictions.anomalous[good], self.groups[good])),
            "false_alarms": self.promised,
            "threshold": self.predictions.threshold,
            "shift": self._shift(),
            **(self.pixels.figures() if self.pixels else {}),
            "kinds": {
                kind: {"images": kinds[kind], **self._figures(defects[labels[defects] == kind])}
                for kind in sorted(kinds)
            },
        }

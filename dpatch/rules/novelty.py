"""From the distances of an image's patches to their nearest good ones, to a map, a score and a p-value.

The p-value is the conformal one for grouped data (Lee, Barber and Willett, 2023). For G groups of good images,
each scored without its own group,

    p(s) = (1 + Σ_g share of group g's images that score at least s) / (G + 1).
"""

import math
from typing import NamedTuple

import numpy as np

# An image's score is the mean of this share of its patches, the strangest.
TOP_SHARE = 0.003

# A patch's neighbours along each axis weigh so much beside it.
_BLUR = 0.1

# A map takes this share from a Gaussian of so many patches, but less where it passes this share of the image's score.
_SMOOTH_SHARE, _SMOOTH_PATCHES, _PEAK = 0.7, 2, 0.85

# The fence lies this many times as far above the last decile as that lies above the median. Even an exponential
# tail passes it only twice in a thousand, and a tenth of defects do not move it far.
_FENCE, _LEAST_FOR_FENCE = 2.5, 20


def _interpolation(centres: np.ndarray, count: int) -> np.ndarray:
    """(count, centres): linear between the relative `centres`, and flat beyond them."""
    places = np.interp((np.arange(count) + 0.5) / count, centres, np.arange(len(centres)))
    return np.maximum(1 - np.abs(places[:, None] - np.arange(len(centres))), 0).astype(np.float32)


class Strangeness(NamedTuple):
    """Of the patches of one image, which lie on a lattice."""

    values: np.ndarray  # (rows, columns)
    rows: np.ndarray  # their centres, as shares of the image's height
    columns: np.ndarray

    @staticmethod
    def of(distances: np.ndarray, positions: np.ndarray) -> "Strangeness":
        """`distances` (n,) are squared, and `positions` (n, 2) come row by row."""
        rows, columns = np.unique(positions[:, 0]), np.unique(positions[:, 1])
        values = np.sqrt(np.maximum(distances, 0)).reshape(len(rows), len(columns))
        for _ in range(2):
            padded = np.vstack([values[:1], values, values[-1:]])
            values = (_BLUR * (padded[:-2] + padded[2:]) + (1 - 2 * _BLUR) * values).T
        return Strangeness(values, rows, columns)

    @property
    def score(self) -> float:
        count = max(round(TOP_SHARE * self.values.size), 1)
        return float(np.sort(self.values, axis=None)[-count:].mean(dtype=np.float64))

    def map(self, height: int, width: int) -> np.ndarray:
        """Smoothed, so that a wide and faint defect shows whole. The strangest patches keep their own values."""
        from scipy.ndimage import gaussian_filter

        values = self.values
        smooth = values + _SMOOTH_SHARE * (gaussian_filter(values, _SMOOTH_PATCHES, mode="nearest") - values)
        peaks = np.clip((values / (self.score or 1) - _PEAK) / (1 - _PEAK), 0, 1)
        smooth += peaks * np.maximum(values - smooth, 0)
        return _interpolation(self.rows, height) @ smooth @ _interpolation(self.columns, width).T

    def regions(self, threshold: float) -> list[tuple[np.ndarray, int]]:
        """The connected patches above the threshold, the strangest first: each one's relative box and peak."""
        from scipy import ndimage

        def edges(centres: np.ndarray) -> np.ndarray:
            return np.r_[0, (centres[1:] + centres[:-1]) / 2, 1]

        labels, found = ndimage.label(self.values > threshold, np.ones((3, 3)))[0], []
        for number, (y, x) in enumerate(ndimage.find_objects(labels), 1):
            top, bottom = edges(self.rows)[[y.start, y.stop]]
            left, right = edges(self.columns)[[x.start, x.stop]]
            peak = int(np.where(labels == number, self.values, -1).argmax())
            found.append((np.array([left, top, right - left, bottom - top]), peak))
        return sorted(found, key=lambda region: -self.values.flat[region[1]])


def beyond_fence(scores: np.ndarray) -> np.ndarray:
    """Which scores lie so far above the others that their images are probably not good."""
    if len(scores) < _LEAST_FOR_FENCE:
        return np.zeros(len(scores), np.bool_)
    median, decile = np.quantile(scores, (0.5, 0.9), method="lower")
    return scores > max(decile + _FENCE * (decile - median), 1.1 * decile)


def groups_for(rate: float) -> int:
    """How many it takes to promise a rate of false alarms."""
    return math.ceil(1 / rate - 1 - 1e-9)


class GoodScores(NamedTuple):
    """Of good images that were scored without their own group."""

    ids: np.ndarray
    scores: np.ndarray
    weights: np.ndarray  # those of a group sum to 1; 0 for an image beyond the fence

    @staticmethod
    def of(ids: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> "GoodScores":
        kept = ~beyond_fence(scores)
        return GoodScores(ids, scores, kept / np.maximum(np.bincount(groups, kept), 1)[groups])

    @property
    def groups(self) -> int:
        return round(self.weights.sum())

    def rate(self, false_alarms: float) -> float:
        """The one that was asked for, or the lowest that so few groups can give."""
        return max(false_alarms, 1 / (self.groups + 1))

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        order = np.argsort(self.scores)
        tails = np.append(np.cumsum(self.weights[order][::-1])[::-1], 0)
        return np.minimum((1 + tails[np.searchsorted(self.scores[order], scores)]) / (self.groups + 1), 1)

    def threshold(self, false_alarms: float) -> float:
        """A score above it, and no other, has a p-value of at most the `rate`."""
        return float(self.scores[self.p_values(self.scores) > self.rate(false_alarms) * (1 + 1e-9)].max())

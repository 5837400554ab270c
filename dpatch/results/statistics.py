"""Shares and areas under the ROC curve, with 95% intervals that take the group as the unit of sampling.

Each variance is the cluster-robust one, which resampling whole groups converges to. It sets the effective
sample size of a score interval, which keeps its width where the sample shows no error.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Z = 1.96

# In a cross-validation two like images each sway the other's prediction, which up to doubles a figure's variance.
CROSS_VALIDATED_Z = Z * math.sqrt(2)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Area(NamedTuple):
    """An area under the ROC curve, before it has an interval."""

    value: float
    influence: np.ndarray  # (groups,): each group's part in the sampling error
    pairs: float  # 1 / mn, for effectively m positive and n negative images
    singles: float  # ((m + n) / 2 - 1) / mn


def estimate_fields(name: str, estimate: Estimate | None, interval: str = "") -> dict[str, Any]:
    """As a summary lists it."""
    return {
        name: estimate and estimate.value,
        interval or f"{name}_interval": estimate and (estimate.low, estimate.high),
    }


def wilson_interval(hits: float, count: float, z: float = Z) -> tuple[float, float]:
    """The Wilson score interval of a share; 95% by default."""
    share, slack = hits / count, z * z / count
    half = z * math.sqrt(max(share * (1 - share) / count + slack / (4 * count), 0))
    return max((share + slack / 2 - half) / (1 + slack), 0.0), min(
        (share + slack / 2 + half) / (1 + slack), 1.0
    )


def _squares(values: np.ndarray) -> float:
    return float(np.square(values).sum())


def effective_size(
    residuals: np.ndarray, weights: np.ndarray, groups: np.ndarray, spread: float, miss: float
) -> float:
    """How many independent images would give a weighted mean this precise.

    `residuals`, `weights` (which sum to 1) and `groups` are (images,); `spread` is one image's variance.
    A few errors cannot show how errors cluster, so one more group is imagined, all of whose images have the
    residual `miss`. With no errors, the result is thus Kish's effective number of groups.
    """
    typical = _squares(np.bincount(groups, weights))
    variance = _squares(np.bincount(groups, weights * residuals))
    size = (spread + typical * miss**2) / (variance + (typical * miss) ** 2)
    return max(min(size, 1 / _squares(weights)), 1.0)


def share(
    hits: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None, z: float = Z
) -> Estimate | None:
    """The share of true `hits` (images,), with Wilson's interval at the effective size. None of no images."""
    if not len(hits):
        return None
    value = float(np.average(hits, weights=weights))
    weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    size = effective_size(hits - value, weights, groups, value * (1 - value), miss=1)
    low, high = wilson_interval(value * size, size, z)
    return Estimate(value, min(low, value), max(high, value))


def _widened(mean: Estimate, parts: Sequence[Estimate]) -> Estimate:
    """At least as wide as the parts' intervals added in squares (Newcombe), so that a rare class tells."""
    value, low, high = np.array(parts).T
    below, above = (math.sqrt(_squares(gaps)) / len(parts) for gaps in (value - low, high - value))
    return Estimate(
        mean.value, max(min(mean.low, mean.value - below), 0.0), min(max(mean.high, mean.value + above), 1.0)
    )


def balanced_share(
    hits: np.ndarray, groups: np.ndarray, classes: np.ndarray, z: float = Z
) -> Estimate | None:
    """The mean over `classes` (images,) of each one's share of `hits`."""
    counts = np.bincount(classes)
    mean = share(hits, groups, 1 / counts[classes], z)
    members = (classes == k for k in np.flatnonzero(counts))
    return mean and _widened(
        mean, [part for rows in members if (part := share(hits[rows], groups[rows], z=z))]
    )


def placements(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each score, the share of the other side that it is rightly ranked against; a tie counts half."""
    levels, level, counts = np.unique(positives, return_inverse=True, return_counts=True)
    # Slot 2i holds the negatives just below level i, and slot 2i + 1 those equal to it.
    slots, reaching = np.zeros(len(negatives), np.int64), np.flatnonzero(negatives >= levels[0])
    below = np.searchsorted(levels, negatives[reaching], "right") - 1
    slots[reaching] = 2 * below + 1 + (negatives[reaching] > levels[below])
    ours, theirs = np.zeros(2 * len(levels) + 1), np.bincount(slots, minlength=2 * len(levels) + 1)
    ours[1::2] = counts
    beaten = (theirs.cumsum() - theirs / 2) / len(negatives)
    beating = 1 - (ours.cumsum() - ours / 2) / len(positives)
    return beaten[2 * level + 1], beating[slots]


def area(scores: np.ndarray, positive: np.ndarray, groups: np.ndarray) -> Area | None:
    """DeLong's components, summed in groups as by Obuchowski. All are (images,). None without both sides."""
    if positive.all() or not positive.any():
        return None
    sides = placements(scores[positive], scores[~positive])
    value, influence, sizes = float(sides[0].mean()), np.zeros(groups.max() + 1), []
    for placed, members in zip(sides, (groups[positive], groups[~positive]), strict=True):
        residuals, weights = placed - value, np.full(len(placed), 1 / len(placed))
        influence += np.bincount(members, residuals * weights, len(influence))
        sizes.append(effective_size(residuals, weights, members, float(residuals.var()), miss=0.5))
    m, n = sizes
    return Area(value, influence, 1 / (m * n), ((m + n) / 2 - 1) / (m * n))


def auc(area: Area, z: float = Z) -> Estimate:
    """Newcombe's score interval on Hanley and McNeil's variance, scaled up if the groups vary by more."""

    def variance(theta: float) -> float:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return theta * (1 - theta) * (area.pairs + area.singles * shape)

    expected = variance(area.value)
    scale = max(_squares(area.influence) / expected, 1) if expected > 0 else 1

    def limit(outside: float) -> float:
        inside = area.value  # by bisection, since a root finder would stop at once at an area of 0 or 1
        for _ in range(40):
            middle = (inside + outside) / 2
            if (middle - area.value) ** 2 <= z * z * scale * variance(middle):
                inside = middle
            else:
                outside = middle
        return outside

    return Estimate(area.value, limit(0.0), limit(1.0))


def class_aucs(areas: Iterable[Area | None], z: float = Z) -> tuple[list[Estimate | None], Estimate | None]:
    """Each class's estimate, and that of their mean. Only one area is in memory at a time."""
    estimates: list[Estimate | None] = []
    total = None
    for one in areas:
        estimates.append(one and auc(one, z))
        if one:
            total = Area(*map(operator.add, total, one)) if total else one
    if not total:
        return estimates, None
    k = len(parts := [estimate for estimate in estimates if estimate])
    mean = Area(total.value / k, total.influence / k, total.pairs / k**2, total.singles / k**2)
    return estimates, _widened(auc(mean, z), parts)

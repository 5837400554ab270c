"""Linde-Buzo-Gray clustering in mini-batches.

Start from the mean, split clusters along their spread, move the centres to their members' means, and
repeat. A step needs only sums over a batch, so the batch may lie on many workers: `statistics` of each
part, added with `+`, then `advance`. `schedule` lists the steps.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.centres import Centres
from dpatch.kernels.jit import compiled, inner, plain

# Among many centres, the few vectors that this gives their second nearest hardly move the means.
_REACH = 0.4


class Codebook(NamedTuple):
    centres: np.ndarray  # (C, D) float32
    axes: np.ndarray  # (C, D) float32: unit guesses of each cluster's direction of most spread


class Statistics(NamedTuple):
    """Sums over the members of each cluster, with r = x − centre."""

    counts: np.ndarray  # (C,)
    offsets: np.ndarray  # (C, D): Σ r
    distortions: np.ndarray  # (C,): Σ ‖r‖²
    spreads: np.ndarray  # (C, D): Σ (r·axis) r, one step of the power iteration

    def __add__(self, other: "Statistics") -> "Statistics":  # type: ignore[override]
        return Statistics(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


class Step(NamedTuple):
    batch: int  # vectors to look at
    clusters: int  # how many there are afterwards


# Vectors per cluster in a batch: while clusters are split, and in the steps after that.
Effort = tuple[int, tuple[int, ...]]
THOROUGH = (32, (32, 64, 64, 64, 128, 128, 256, 256))
QUICK = (24, (48, 64, 128))


def schedule(size: int, effort: Effort = THOROUGH) -> list[Step]:
    """The steps from one cluster to `size`. Each round of splits adds half as many again."""
    growing, settling = effort
    sizes = [size]
    while sizes[-1] > 1:
        sizes.append(sizes[-1] * 2 // 3)
    steps = []
    for before, after in zip(sizes[:0:-1], sizes[-2::-1], strict=True):
        batch = growing * max(before, 8)
        steps += [Step(batch, before), Step(batch, after)]
    return steps + [Step(members * size, size) for members in settling]


def start(dimensions: int) -> Codebook:
    return Codebook(
        np.zeros((1, dimensions), np.float32), np.full((1, dimensions), dimensions**-0.5, np.float32)
    )


def statistics(vectors: np.ndarray, codebook: Codebook) -> Statistics:
    vectors = plain(vectors)
    centres, axes = plain(codebook.centres), plain(codebook.axes)
    size, shape = len(centres), centres.shape
    sums = Statistics(np.zeros(size), np.zeros(shape), np.zeros(size), np.zeros(shape))
    _accumulate(vectors, plain(Centres(centres).nearest(vectors, _REACH)[0], np.int32), centres, axes, sums)
    return sums


@inner
def _accumulate(
    vectors: np.ndarray, members: np.ndarray, centres: np.ndarray, axes: np.ndarray, sums: Statistics
) -> None:
    for i in range(len(vectors)):
        c, along, squared = members[i], np.float32(0), np.float32(0)
        for d in range(vectors.shape[1]):
            r = vectors[i, d] - centres[c, d]
            along += r * axes[c, d]
            squared += r * r
        sums.counts[c] += 1
        sums.distortions[c] += squared
        for d in range(vectors.shape[1]):
            r = vectors[i, d] - centres[c, d]
            sums.offsets[c, d] += r
            sums.spreads[c, d] += along * r


def advance(
    codebook: Codebook, sums: Statistics, size: int, rng: np.random.Generator, *, even: bool = False
) -> Codebook:
    """Move the centres, drop empty clusters, and split others until there are `size`.

    The clusters with most distortion are split or, with `even`, those with most members. If there are
    too few distinct vectors, the surplus centres are copies that no vector will choose.
    """
    if size < len(codebook.centres):
        raise ValueError("a codebook cannot shrink")
    noise = rng.standard_normal((size, codebook.centres.shape[1]), np.float32)
    sums = Statistics(*(plain(part, np.float64) for part in sums))
    centres, axes = np.empty_like(noise), np.empty_like(noise)
    used, needs, reaches = _move(Codebook(*map(plain, codebook)), sums, noise, even, centres, axes)
    split = np.argsort(-needs, kind="stable")[: min(size - used, np.count_nonzero(needs))]
    _split(split, reaches, used, noise, centres, axes)
    return Codebook(centres, axes)


@compiled
def _move(
    codebook: Codebook, sums: Statistics, noise: np.ndarray, even: bool, centres: np.ndarray, axes: np.ndarray
) -> tuple[np.int64, np.ndarray, np.ndarray]:
    """Write the clusters that have members. Returns their number, need of a split, and spread."""
    used, needs, reaches = np.int64(0), np.zeros(len(centres)), np.zeros(len(centres))
    for c in range(len(sums.counts)):
        count = sums.counts[c]
        if count == 0:
            continue
        variance, along, norm = sums.distortions[c] / count, 0.0, 0.0
        for d in range(centres.shape[1]):
            shift = sums.offsets[c, d] / count
            centres[used, d] = codebook.centres[c, d] + shift
            variance -= shift * shift
            along += shift * codebook.axes[c, d]
            norm += centres[used, d] ** 2
        for d in range(centres.shape[1]):
            axes[used, d] = (sums.spreads[c, d] - along * sums.offsets[c, d]) / count
        reaches[used] = np.sqrt(_normalise(axes, used))
        # The noise lets the power iteration leave a direction in which a cluster is flat.
        _stir(axes, used, noise, 1e-3)
        if variance > 1e-12 * norm:
            needs[used] = count if even else count * variance
        used += 1
    return used, needs, reaches


@inner
def _split(
    split: np.ndarray,
    reaches: np.ndarray,
    used: int,
    noise: np.ndarray,
    centres: np.ndarray,
    axes: np.ndarray,
) -> None:
    for new in range(used, len(centres)):
        is_half = new - used < len(split)
        old = split[new - used] if is_half else new % used
        # The means of the two halves of a Gaussian lie √(2/π) standard deviations from its centre.
        reach = np.sqrt(2 / np.pi) * reaches[old] if is_half else 0.0
        for d in range(centres.shape[1]):
            centres[new, d] = centres[old, d] + reach * axes[old, d]
            centres[old, d] -= reach * axes[old, d]
            axes[new, d] = axes[old, d]
        if is_half:
            _stir(axes, old, noise, 1 / np.sqrt(centres.shape[1]))
            _stir(axes, new, noise, 1 / np.sqrt(centres.shape[1]))


@inner
def _stir(axes: np.ndarray, c: int, noise: np.ndarray, amount: float) -> None:
    for d in range(axes.shape[1]):
        axes[c, d] += amount * noise[c, d]
    _normalise(axes, c)


@inner
def _normalise(axes: np.ndarray, c: int) -> float:
    """Returns the length that the axis had."""
    squared = 0.0
    for d in range(axes.shape[1]):
        squared += np.float64(axes[c, d]) ** 2
    for d in range(axes.shape[1]):
        axes[c, d] /= max(np.sqrt(squared), 1e-300)
    return np.sqrt(squared)


def cluster(
    vectors: np.ndarray, steps: list[Step], rng: np.random.Generator, *, even: bool = False
) -> Codebook:
    """Run the steps on vectors that one process holds."""
    shuffled = vectors[rng.permutation(len(vectors))]
    codebook, seen = start(vectors.shape[1]), 0
    for step in steps:
        batch = np.concatenate([shuffled[rows] for rows in window(len(shuffled), seen, step.batch)])
        codebook = advance(codebook, statistics(batch, codebook), step.clusters, rng, even=even)
        seen += step.batch
    return codebook


def window(total: int, seen: int, batch: int) -> list[slice]:
    """The next `batch` of `total` rows after `seen` were read, going round and round."""
    if batch >= total:
        return [slice(0, total)]
    first = seen % total
    return [slice(first, min(first + batch, total)), slice(0, max(first + batch - total, 0))]

"""Linde-Buzo-Gray clustering in mini-batches.

Start from the mean, split clusters along their spread, move the centres to their members' means, and
repeat. A step needs only sums over a batch, so the batch may lie on many workers: `statistics` of each
part, added with `+`, then `advance`. `schedule` lists the steps.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.jit import inner, plain
from dpatch.kernels.scan import nearest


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
    return Codebook(np.zeros((1, dimensions), np.float32), _unit(np.ones((1, dimensions))))


def statistics(vectors: np.ndarray, codebook: Codebook) -> Statistics:
    vectors = plain(vectors)
    centres, axes = plain(codebook.centres), plain(codebook.axes)
    size, shape = len(centres), centres.shape
    sums = Statistics(np.zeros(size), np.zeros(shape), np.zeros(size), np.zeros(shape))
    _accumulate(vectors, plain(nearest(vectors, centres)[0], np.int32), centres, axes, sums)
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
    used = np.flatnonzero(sums.counts)
    counts = sums.counts[used, None]
    shift = sums.offsets[used] / counts
    centres = codebook.centres[used] + shift
    variances = sums.distortions[used] / counts[:, 0] - (shift**2).sum(axis=1)
    old_axes = codebook.axes[used]
    spreads = sums.spreads[used] / counts - shift * (shift * old_axes).sum(axis=1, keepdims=True)
    # The noise lets the power iteration leave a direction in which a cluster is flat.
    axes = _unit(_unit(spreads) + 1e-3 * rng.standard_normal(spreads.shape))
    need = np.where(variances > 1e-12 * (centres**2).sum(axis=1), counts[:, 0], 0) * (
        1 if even else variances
    )
    split = np.argsort(-need, kind="stable")[: min(size - len(used), np.count_nonzero(need))]
    # The means of the two halves of a Gaussian lie √(2/π) standard deviations from its centre.
    move = axes[split] * np.sqrt(2 / np.pi * np.linalg.norm(spreads[split], axis=1, keepdims=True))
    halves = centres[split] + move
    centres[split] -= move
    axes[split] = _unit(axes[split] + _unit(rng.standard_normal(move.shape)))
    grown = Codebook(np.concatenate([centres, halves]), np.concatenate([axes, axes[split]]))
    return Codebook(*(plain(np.resize(part, (size, part.shape[1]))) for part in grown))


def _unit(rows: np.ndarray) -> np.ndarray:
    return plain(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300))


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

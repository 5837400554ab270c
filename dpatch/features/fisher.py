"""Fisher vectors (Perronnin, Sánchez and Mensink, 2010) under a mixture of diagonal Gaussians.

For a patch x, a cluster has the posterior q and the residual z = (x − mean) / deviation. A *block* is what
one scale gives to one cluster: the means over its patches of q·z, of q·(z² − 1)/√2, and of q less the prior.
With three scales or more, a cluster has one more block: their mean, which holds when an object changes its size.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import Linear
from dpatch.kernels.jit import compiled, inlined, plain

# Added to each cluster's variances: this share of those of all patches.
VARIANCE_FLOOR = 0.01

# A cluster whose log-posterior is this far below the best gets nothing of a patch.
REACH = 5.0

# Below this share of a block's usual value the signed root turns linear, which bounds what one patch can give.
KNEE = 0.5

# Values that are squared and scored at a time.
_VALUES = 1 << 15


class Mixture(NamedTuple):
    priors: np.ndarray  # (C,)
    means: np.ndarray  # (C, D)
    variances: np.ndarray  # (C, D)

    @staticmethod
    def around(centres: np.ndarray) -> "Mixture":
        """So narrow that a patch belongs to its nearest centre."""
        narrow = 1e-3 * centres.var(axis=0).mean() or 1.0
        return Mixture(np.full(len(centres), 1 / len(centres)), centres, np.full(centres.shape, narrow))

    @staticmethod
    def of(sums: np.ndarray) -> "Mixture":
        """The step M of EM, from `sums` (C, 2 D + 1) of q·x, q·x² and q. An empty cluster is like all patches."""
        pooled = sums.sum(axis=0, keepdims=True) / sums[:, -1].sum()
        (centre, squares), counts = np.split(pooled[:, :-1], 2, axis=1), sums[:, -1] + 1e-3
        means, seconds = np.split((sums + 1e-3 * pooled)[:, :-1] / counts[:, None], 2, axis=1)
        overall = np.maximum(squares - centre**2, 0)
        floor = VARIANCE_FLOOR * overall + 1e-4 * overall.mean() + 1e-12
        return Mixture(counts / counts.sum(), means, np.maximum(seconds - means**2, 0) + floor)


def scale_groups(scales: int) -> np.ndarray:
    """(groups, scales): what each group of blocks takes from each scale."""
    return np.eye(scales) if scales < 3 else np.vstack([np.eye(scales), np.full(scales, 1 / scales)])


class FisherCoder:
    def __init__(self, mixture: Mixture, scales: int = 1) -> None:
        self.mixture, self.scales = mixture, scales
        self._groups = scale_groups(scales)
        # The mean weighs as much as the single scales together.
        weights = 1 / self._groups.max(axis=1)
        self._weights = (weights / weights.sum() / len(mixture.priors))[:, None, None]
        priors, means, variances = mixture
        bias = np.log(priors) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        self._logits = Linear(np.hstack([means / variances, -0.5 / variances]).T, bias)
        self._step = max(_VALUES // means.shape[1], 24)

    def sums(self, vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """(scales, C, 2 D + 1): Σ q·x, Σ q·x² and Σ q."""
        clusters, dimensions = self.mixture.means.shape
        sums, scales = np.zeros((self.scales, clusters, 2 * dimensions + 1)), plain(scales, np.int16)
        for start in range(0, len(vectors), self._step):
            powers = _powers(plain(vectors[start : start + self._step]))
            _accumulate(powers, self._logits(powers), scales[start : start + self._step], sums)
        return sums

    def _blocks(self, sums: np.ndarray) -> np.ndarray:
        priors, means, variances = self.mixture
        totals = sums[:, :, -1:].sum(axis=1, keepdims=True)
        shares = sums / np.maximum(totals, 1)
        (first, second), mass = np.split(shares[:, :, :-1], 2, axis=2), shares[:, :, -1:]
        spread = ((second - 2 * means * first + mass * means**2) / variances - mass) / 2**0.5
        return np.concatenate(
            [(first - mass * means) / np.sqrt(variances), spread, mass - priors[:, None] * (totals > 0)],
            axis=2,
        )

    def _grouped(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the gains that take each value's signed root, and give the blocks their lengths, and the whole 1."""
        grouped = np.einsum("gs,scj->gcj", self._groups, blocks)
        squares = grouped**2
        gains = 1 / np.sqrt(np.sqrt(squares + KNEE**2 * squares.mean(axis=2, keepdims=True) + 1e-24))
        return grouped, gains * np.sqrt(
            self._weights / ((squares * gains**2).sum(axis=2, keepdims=True) + 1e-12)
        )

    def vector(self, vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """(groups · C · (2 D + 1),), of one image's patches."""
        return (
            np.multiply(*self._grouped(self._blocks(self.sums(vectors, scales)))).ravel().astype(np.float32)
        )

    def shares(
        self, vectors: np.ndarray, scales: np.ndarray, weights: np.ndarray, usual: np.ndarray
    ) -> np.ndarray:
        """(n, classes): each patch's part in (`vector` − usual) · weights, but for the blocks that have no patch.

        A patch gets its own residuals' terms, and the rest of a block's by its share of the block's mass.
        """
        sums = self.sums(vectors, scales)
        blocks, masses = self._blocks(sums), sums[:, :, -1]
        gains = self._grouped(blocks)[1]
        weights = weights.reshape(*gains.shape, -1)
        rates = np.tensordot(self._groups.T, gains[..., None] * weights, 1)
        expected = np.tensordot(
            self._groups.T, (usual.reshape(gains.shape)[:, :, None] @ weights)[:, :, 0], 1
        )
        rest = rates[:, :, -1] * blocks[:, :, -1:] - expected
        # Each patch's terms are linear in its x, x² and 1.
        means, variances = self.mixture.means[:, :, None], self.mixture.variances[:, :, None]
        first, second = np.split(
            rates[:, :, :-1] / np.maximum(masses.sum(axis=1), 1)[:, None, None, None], 2, axis=2
        )
        first, second = first / np.sqrt(variances), second / 2**0.5
        constant = (second * (means**2 / variances - 1) - first * means).sum(axis=2)
        constant += rest / np.where(masses > 0, masses, np.inf)[:, :, None]
        terms = np.concatenate(
            [first - 2 * second * means / variances, second / variances, constant[:, :, None]], axis=2
        )
        terms, scales = plain(terms.swapaxes(2, 3), np.float64), plain(scales, np.int16)
        shares = np.zeros((len(vectors), terms.shape[2]))
        for start in range(0, len(vectors), self._step):
            powers, some = (
                _powers(plain(vectors[start : start + self._step])),
                slice(start, start + self._step),
            )
            _share(powers, self._logits(powers), scales[some], terms, shares[some])
        return shares


@compiled
def _powers(vectors: np.ndarray) -> np.ndarray:
    """(n, 2 D): x and x²."""
    count, dimensions = vectors.shape
    powers = np.empty((count, 2, dimensions), np.float32)
    for i in range(count):
        for d in range(dimensions):
            powers[i, 0, d], powers[i, 1, d] = vectors[i, d], vectors[i, d] * vectors[i, d]
    return powers.reshape(count, 2 * dimensions)


@inlined
def _near(logits: np.ndarray, i: int, clusters: np.ndarray, posteriors: np.ndarray) -> np.uint64:
    """Lists the clusters within `REACH` for patch i, with their softmax, and counts them. It hardly branches."""
    first = second = third = fourth = logits[i, logits.shape[1] - 1]
    for c in range(0, logits.shape[1] - 3, 4):
        at = np.uint64(c)
        first, second = max(first, logits[i, at]), max(second, logits[i, at + np.uint64(1)])
        third, fourth = max(third, logits[i, at + np.uint64(2)]), max(fourth, logits[i, at + np.uint64(3)])
    for c in range(logits.shape[1] // 4 * 4, logits.shape[1]):
        first = max(first, logits[i, c])
    best, count, total = max(first, second, third, fourth), np.uint64(0), np.float32(0)
    for c in range(logits.shape[1]):
        clusters[count] = c
        count += np.uint64(logits[i, c] >= best - np.float32(REACH))
    for n in range(count):
        posteriors[n] = np.exp(logits[i, clusters[n]] - best)
        total += posteriors[n]
    for n in range(count):
        posteriors[n] /= total
    return count


@compiled
def _share(
    powers: np.ndarray, logits: np.ndarray, scales: np.ndarray, terms: np.ndarray, shares: np.ndarray
) -> None:
    clusters, near = np.empty(logits.shape[1], np.uint32), np.empty(logits.shape[1], np.float32)
    for i in range(len(powers)):
        scale = np.uint64(scales[i])
        for n in range(_near(logits, i, clusters, near)):
            c = clusters[n]
            for k in range(terms.shape[2]):
                total = terms[scale, c, k, powers.shape[1]]
                for j in range(powers.shape[1]):
                    total += terms[scale, c, k, j] * powers[i, j]
                shares[i, k] += near[n] * total


@compiled
def _accumulate(powers: np.ndarray, logits: np.ndarray, scales: np.ndarray, sums: np.ndarray) -> None:
    clusters, near = np.empty(logits.shape[1], np.uint32), np.empty(logits.shape[1], np.float32)
    for i in range(len(powers)):
        scale = np.uint64(scales[i])
        for n in range(_near(logits, i, clusters, near)):
            c, q = clusters[n], np.float64(near[n])
            for j in range(powers.shape[1]):
                sums[scale, c, j] += q * powers[i, j]
            sums[scale, c, powers.shape[1]] += q

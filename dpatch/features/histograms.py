"""Patch histograms (Deselaers et al., section 2), with soft assignment and spatial pooling."""

import numpy as np

from dpatch.kernels.blocks import Cells, pack
from dpatch.kernels.centres import Centres
from dpatch.kernels.jit import inner, plain
from dpatch.kernels.scores import Queries, Scorer, score_tile
from dpatch.kernels.simd import TILE_ROWS
from dpatch.settings import Settings

# A soft assignment reaches the clusters that are this many standard deviations nearer than the mean.
SOFT_CUT = 1.0


def pooling_squares(positions: np.ndarray, pooling: tuple[int, ...]) -> np.ndarray:
    """(n, grids): the square of each grid that a position (n, 2) falls into, numbered across the grids."""
    sides = np.array(pooling)
    row, column = (positions.T[:, :, None] * sides).astype(np.int64)
    return np.cumsum(sides**2) - sides**2 + row * sides + column


class Quantiser:
    def __init__(self, codebook: np.ndarray, settings: Settings) -> None:
        self.settings, self.clusters = settings, len(codebook)
        if settings.assignment == "hard":
            self._centres = Centres(codebook)
        else:
            self._cells = pack(codebook, sizes=np.array([len(codebook)]))

    def masses(self, vectors: np.ndarray, squares: np.ndarray, count: int) -> np.ndarray:
        """(count, C): what the patches give to each cluster, summed in each of their `squares` (n, grids).

        A hard patch gives 1 to its nearest cluster. A soft one gives max(0, μ − SOFT_CUT·σ − z) to a
        cluster at distance z, where μ and σ are the mean and spread of its distances to all clusters
        (after Coates, Lee and Ng, 2011).
        """
        if self.settings.assignment == "hard":
            bins = squares * self.clusters + self._centres.nearest(vectors)[0][:, None]
            return np.bincount(bins.ravel(), minlength=count * self.clusters).reshape(count, -1)
        masses = np.zeros((count, self.clusters), np.float32)
        scorer = Scorer.of(Queries.of(vectors), self._cells)
        _spread(
            self._cells,
            scorer,
            np.arange(len(vectors), dtype=np.uint32),
            plain(squares, np.int64),
            SOFT_CUT,
            masses,
        )
        return masses

    def histogram(self, vectors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(bins,) float32, for one image's vectors and their relative positions. Before the root it sums to 1."""
        pooling = self.settings.pooling
        masses = self.masses(vectors, pooling_squares(positions, pooling), sum(side**2 for side in pooling))
        shares = (masses.ravel() / max(masses.sum(), 1e-30)).astype(np.float32)
        return np.sqrt(shares) if self.settings.square_root else shares


@inner
def _spread(
    cells: Cells, scorer: Scorer, members: np.ndarray, squares: np.ndarray, cut: float, masses: np.ndarray
) -> None:
    scores, clusters = scorer.scores, masses.shape[1]
    for at in range(0, len(members), TILE_ROWS):
        used = min(TILE_ROWS, len(members) - at)
        score_tile(cells, np.int64(0), members, at, used, scorer)
        for i in range(used):
            norm, total, total_squared = scorer.own[at + i, 0], np.float32(0), np.float32(0)
            for c in range(clusters):
                squared = max(norm - np.float32(2) * scores[i, c], np.float32(0))
                distance = np.sqrt(squared)
                scores[i, c] = distance
                total += distance
                total_squared += squared
            mean = total / clusters
            # With few clusters, the cut could leave out even the nearest.
            deviations = min(cut, np.log10(clusters) / 2)
            edge = np.float32(mean - deviations * np.sqrt(max(total_squared / clusters - mean * mean, 0)))
            for grid in range(squares.shape[1]):
                square = squares[at + i, grid]
                for c in range(clusters):
                    masses[square, c] += max(edge - scores[i, c], np.float32(0))

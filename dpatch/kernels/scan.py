"""The distance scan in floats: many queries against one cell at a time."""

import numpy as np

from dpatch.kernels.blocks import Cells
from dpatch.kernels.jit import inner
from dpatch.kernels.scores import Probes, Queries, Scorer, rounds, score_tile
from dpatch.kernels.shortlist import Shortlist
from dpatch.kernels.sieve import Gauge, Sieve, Wanted
from dpatch.kernels.sifting import cut_runs, sift
from dpatch.kernels.simd import TILE_ROWS, span_max
from dpatch.kernels.sorting import finish


def scan(
    cells: Cells,
    queries: Queries,
    k: int,
    probes: Probes | None = None,
    *,
    per_class: bool = False,
    bounds: np.ndarray | None = None,
) -> Shortlist:
    """The k nearest vectors of each query, in all cells or in those that it probes.

    With `per_class` they are of k different labels; that is quickest where a cell is sorted by label.
    Those beyond a query's squared distance in `bounds` may be left out.
    """
    scorer = Scorer.of(queries, cells)
    wanted = Wanted(k, per_class, bounds).among(cells.starts, queries, probes)
    sieve, waiting = Sieve.of(cells.blocks, cells.tags, queries, wanted, scorer.scores), 0
    for visitors in rounds(probes, len(queries.rows), len(cells.starts) - 1, bounds):
        waiting = _scan_cells(cells, scorer, sieve, *visitors, waiting)
    return finish(sieve, waiting)


@inner
def _scan_cells(
    cells: Cells,
    scorer: Scorer,
    sieve: Sieve,
    firsts: np.ndarray,
    lasts: np.ndarray,
    members: np.ndarray,
    waiting: int,
) -> int:
    for cell in range(len(firsts)):
        if firsts[cell] == lasts[cell]:
            continue
        start, stop = cells.starts[cell], cells.starts[cell + 1]
        cut_runs(sieve, start, stop)
        for at in range(firsts[cell], lasts[cell], TILE_ROWS):
            used = min(TILE_ROWS, lasts[cell] - at)
            score_tile(cells, cell, members, at, used, scorer)
            for i in range(used):
                q, row = members[at + i], i * scorer.own.shape[1]
                top = span_max(scorer.scores, row, 0, stop - start)
                gauge = Gauge(scorer.own[q, 0], np.float32(0), np.float32(0), np.float32(0))
                waiting = sift(sieve, waiting, start, stop - start, q, row, top, gauge)
    return waiting

"""The router's efforts for many neighbours.

One exact search shows in which cells the neighbours of a few sample queries lie. An effort is then tried by
routing alone, for every k at once.
"""

import math
from functools import partial

import numpy as np

from dpatch.ann.index import Index
from dpatch.ann.sample import least_recall, true_cells
from dpatch.kernels.scores import Queries
from dpatch.runtime.runner import Runner

_KS = [round(step * 10**power) for power in (1, 2, 3) for step in (1.5, 2, 3, 5, 7, 10)]

# Past 1,000, k is tuned up to this share of the vectors. Measuring more costs about as much as scanning all.
_SHARE = 0.01

# Queries, times the share of neighbours that may be missed.
_MISSES = 6

_STEP, _MOST_PROBES = 2 ** (1 / 3), 2**23


def efforts_for_many(
    runner: Runner, index: Index, queries: Queries, recall: float, least: float, worst_rounding: bool
) -> dict[str, float]:
    """By k, for an index of one tier. None is under the effort `least`."""
    queries = queries.take(slice(math.ceil(_MISSES / (1 - recall))))
    ks = [k for k in _KS if k <= max(1000, _SHARE * index.tiers[0].distinct)]
    cells = true_cells(runner, index, queries, ks[-1], worst_rounding)
    ks = [k for k in ks if (cells[:, k - 1] >= 0).all()]
    return runner.map("calibrate-index", [partial(_efforts, queries, cells, ks, recall, least)], index)[0]


def _efforts(
    queries: Queries, cells: np.ndarray, ks: list[int], recall: float, effort: float, index: Index
) -> dict[str, float]:
    """A k is left out if no effort is found for it."""
    tier, count = index.tiers[0], len(cells)
    firsts = np.array(tier.first_cells)
    # A pair of a query and a cell is one number.
    pairs, numbers = np.unique(cells * np.int64(count) + np.arange(count)[:, None], return_inverse=True)
    efforts: dict[str, float] = {}
    while ks:
        visits = index.router(tier).route(queries, effort)
        if len(visits.probes.cells) > _MOST_PROBES or effort > 100 * firsts[-1]:
            break
        sizes = np.diff(visits.probes.offsets)
        probed = visits.probes.cells + firsts[:-1].repeat(np.diff(visits.offsets)).repeat(sizes)
        hit = np.isin(pairs, probed * count + visits.queries.repeat(sizes))
        while ks and least_recall(hit[numbers.reshape(count, -1)[:, : ks[0]]].mean(axis=1)) >= recall:
            efforts[str(ks[0])], ks = round(effort, 3), ks[1:]
        effort *= _STEP
    return efforts

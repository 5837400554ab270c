"""Which centres are worth following for a query: as many as it needs, and found without sorting.

With d₀ the squared distance to the nearest centre, a query keeps the n centres within d of it, for the
largest d at which n · (d/d₀ − 1 + 0.1) ≤ effort. One that lies deep in a cell keeps few, and one that
lies between many cells keeps up to 10 · effort.
"""

import numpy as np

from dpatch.kernels.blocks import VACANT, Cells, aligned
from dpatch.kernels.jit import inner, plain
from dpatch.kernels.picking import AT_A_TIME, pick
from dpatch.kernels.scores import Probes, Queries, Scorer, by_cell, score_tile
from dpatch.kernels.simd import (
    LANES,
    STRETCH,
    TILE_ROWS,
    count_at_least,
    span_max,
    weigh_gaps,
)

_TOLL = 0.1
_HALVINGS = 7

# Queries that take each step together, so that the processor can overlap them.
_PARTY = 16


def choose(
    centres: Cells, queries: Queries, among: Probes, effort: float, weights: np.ndarray | None = None
) -> Probes:
    """The slots of `centres` that each query keeps out of the cells `among`, its nearest first.

    Each slot's squared distance is multiplied by its weight.
    """
    weights = np.ones(len(centres.tags), np.float32) if weights is None else weights
    places = np.append(0, np.cumsum(np.diff(centres.starts)[among.cells]))
    scorer = Scorer.of(queries, centres)
    scores, slots = aligned((1, places[-1] + STRETCH)), np.empty(places[-1] // LANES, np.uint32)
    visitors = by_cell(among, 0, len(centres.starts), len(centres.starts) - 1)
    _score(centres, weights, scorer, *visitors, places, scores, slots)
    spans, effort = places[among.offsets], max(float(effort), _TOLL)
    most = int(effort / _TOLL + 1e-6)
    factors = plain((effort / _TOLL) ** (0.5 ** np.arange(1, _HALVINGS + 1)))
    offsets = np.zeros(len(spans), np.int64)
    kept = np.empty(
        min(len(spans) * most + int(np.diff(spans).max(initial=0)), places[-1]) + AT_A_TIME, np.uint32
    )
    _keep(
        scorer.own,
        spans,
        scores,
        slots,
        np.float32(effort),
        factors,
        most,
        aligned((3, _PARTY)),
        offsets,
        kept,
    )
    return Probes(offsets, kept[: offsets[-1]])


def choose_of_all(centres: Cells, queries: Queries, effort: float) -> Probes:
    """For centres that lie in one cell."""
    count = len(queries.rows)
    return choose(centres, queries, Probes(np.arange(count + 1), np.zeros(count, np.uint32)), effort)


@inner
def _score(
    centres: Cells,
    weights: np.ndarray,
    scorer: Scorer,
    offsets: np.ndarray,
    members: np.ndarray,
    numbers: np.ndarray,
    places: np.ndarray,
    scores: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Score cell by cell, and write minus half the weighted squared distances query by query.

    For each 16 of those, `slots` gets the first one's.
    """
    height = scorer.own.shape[1]
    for cell in range(len(centres.starts) - 1):
        start, stop = centres.starts[cell], centres.starts[cell + 1]
        for at in range(offsets[cell], offsets[cell + 1], TILE_ROWS):
            used = min(TILE_ROWS, offsets[cell + 1] - at)
            score_tile(centres, cell, members, at, used, scorer)
            for i in range(used):
                half, place = scorer.own[members[at + i], 0] * np.float32(0.5), places[numbers[at + i]]
                weigh_gaps(half, scorer.scores, i * height, weights, start, stop, scores, place)
                for j in range(np.uint64(stop - start) // np.uint64(LANES)):
                    slots[np.uint64(place // LANES) + j] = start + LANES * np.int64(j)


@inner
def _keep(
    own: np.ndarray,
    spans: np.ndarray,
    scores: np.ndarray,
    slots: np.ndarray,
    effort: float,
    factors: np.ndarray,
    most: int,
    party: np.ndarray,
    offsets: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Bisect for each query's price, d/d₀ − 1 + toll."""
    tops, halves, prices, toll, used = party[0], party[1], party[2], np.float32(_TOLL), 0
    for first in range(0, len(own), _PARTY):
        edges = spans[first : first + _PARTY + 1]
        for i in range(len(edges) - 1):
            tops[i] = span_max(scores, 0, edges[i], edges[i + 1])
            halves[i], prices[i] = max(-tops[i], np.float32(1e-6) * own[first + i, 0]), toll
        for factor in factors:
            for i in range(len(edges) - 1):
                dearer = prices[i] * factor
                count = count_at_least(
                    scores, 0, edges[i], edges[i + 1], tops[i] - halves[i] * (dearer - toll)
                )
                prices[i] = dearer if np.float32(count) * dearer <= effort else prices[i]
        for i in range(len(edges) - 1):
            floor = max(tops[i] - halves[i] * (prices[i] - toll), VACANT / np.float32(4))
            picked, best = kept[used:], 0
            count = pick(scores, 0, edges[i], edges[i + 1], floor, picked)
            for n in range(count):
                place = picked[n]
                best = n if scores[0, place] == tops[i] else best
                picked[n] = slots[place // np.uint32(LANES)] + place % np.uint32(LANES)
            picked[0], picked[best] = picked[best], picked[0]
            used = offsets[first + i + 1] = used + min(count, most)

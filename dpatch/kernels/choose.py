"""Which centres are worth following for a query: as many as it needs, and found without sorting.

With d₀ the squared distance to the nearest centre, a query keeps the n centres within d of it, for the
largest d at which n · (d/d₀ − 1 + 0.1) ≤ effort. One that lies deep in a cell keeps few, and one that
lies between many cells keeps up to 10 · effort.
"""

import numpy as np

from dpatch.kernels.blocks import VACANT, Cells
from dpatch.kernels.jit import compiled, inner
from dpatch.kernels.scores import Probes, Queries, Scorer, by_cell, score_tile
from dpatch.kernels.simd import STRETCH, TILE_ROWS, count_at_least, lanes_at_least, lowest_bit, span_max

_TOLL = 0.1
_HALVINGS = 7


def choose(centres: Cells, queries: Queries, among: Probes, effort: float) -> Probes:
    """The slots of `centres` that each query keeps out of the cells `among`, its nearest first."""
    places = np.append(0, np.cumsum(np.diff(centres.starts)[among.cells]))
    scorer = Scorer.of(queries, centres)
    scores = np.empty((1, places[-1] + STRETCH), np.float32)
    _score(centres, scorer, *by_cell(among, 0, len(centres.starts), len(centres.starts) - 1), places, scores)
    return Probes(*_keep(centres.starts, scorer.own, among, places, scores, max(float(effort), _TOLL)))


def choose_of_all(centres: Cells, queries: Queries, effort: float) -> Probes:
    """For centres that lie in one cell."""
    count = len(queries.rows)
    return choose(centres, queries, Probes(np.arange(count + 1), np.zeros(count, np.uint32)), effort)


@inner
def _score(
    centres: Cells,
    scorer: Scorer,
    offsets: np.ndarray,
    members: np.ndarray,
    numbers: np.ndarray,
    places: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score cell by cell, and write the scores query by query."""
    height = scorer.own.shape[1]
    for cell in range(len(centres.starts) - 1):
        size = np.uint64(centres.starts[cell + 1] - centres.starts[cell])
        for at in range(offsets[cell], offsets[cell + 1], TILE_ROWS):
            used = min(TILE_ROWS, offsets[cell + 1] - at)
            score_tile(centres, cell, members, at, used, scorer)
            for i in range(used):
                place = np.uint64(places[numbers[at + i]])
                for j in range(size):
                    scores[0, place + j] = scorer.scores[i * height, j]


@compiled
def _keep(
    starts: np.ndarray, own: np.ndarray, among: Probes, places: np.ndarray, scores: np.ndarray, effort: float
) -> tuple[np.ndarray, np.ndarray]:
    most = int(effort / _TOLL + 1e-6)
    offsets = np.zeros(len(own) + 1, np.int64)
    kept = np.empty(min(len(own) * most, scores.shape[1]), np.uint32)
    factors = (effort / _TOLL) ** (0.5 ** np.arange(1, _HALVINGS + 1))
    used = 0
    for q in range(len(own)):
        first, last = places[among.offsets[q]], places[among.offsets[q + 1]]
        top = span_max(scores, 0, first, last)
        half = max(own[q, 0] / 2 - top, 1e-6 * own[q, 0])
        price = _TOLL
        for factor in factors:
            dearer = price * factor
            count = count_at_least(scores, 0, first, last, np.float32(top - half * (dearer - _TOLL)))
            price = dearer if count * dearer <= effort else price
        floor = np.float32(max(top - half * (price - _TOLL), VACANT / 4))
        best = start = used
        for probe in range(among.offsets[q], among.offsets[q + 1]):
            shift = starts[among.cells[probe]] - places[probe]
            for base in range(places[probe], places[probe + 1], STRETCH):
                passed = lanes_at_least(scores, 0, base, places[probe + 1], floor)
                while passed and used - start < most:
                    place = base + lowest_bit(passed)
                    passed &= passed - 1
                    kept[np.uint64(used)] = place + shift
                    best = used if scores[0, np.uint64(place)] == top else best
                    used += 1
        if used > start:
            kept[start], kept[best] = kept[best], kept[start]
        offsets[q + 1] = used
    return offsets, kept[:used]

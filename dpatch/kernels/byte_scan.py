"""The scan with a first pass in bytes.

In a cell with the centre c, a query is r = q − c and a vector is y = x − c. Both are rounded to bytes, and
the distance between the rounded ones is off by at most what the two lost. With tangents t, which are rounded
too, r is taken without its part along them, and the squared distance is ‖y − r‖² − Σ(t·y)².
"""

from typing import Any, NamedTuple

import numpy as np

from dpatch.kernels.codes import LOSS, RADIUS, STEP, Codes
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.party import Party, measure_party, round_party
from dpatch.kernels.scores import Probes, Queries, rounds, score_room
from dpatch.kernels.shortlist import Shortlist
from dpatch.kernels.sieve import Gauge, Sieve, Wanted, least_score
from dpatch.kernels.sifting import cut_runs, sift
from dpatch.kernels.simd import LANES, prefetch
from dpatch.kernels.simd_bytes import (
    BYTE_ROWS,
    FUSED,
    MOST_DIMENSIONS,
    MOST_TANGENTS,
    REACH,
    full_byte_tile,
    short_byte_tile,
    tangent_tile,
)
from dpatch.kernels.simd_rows import fold_maxima, product, subtract
from dpatch.kernels.sorting import finish


class Allowance(NamedTuple):
    """How far a floor and a ceiling lie from a rounded distance: so many steps, or at most the worst rounding.

    Where the dimensions round independently, they lose 0.29 steps along any one direction.
    """

    below: float
    above: float
    is_sure: bool  # see `Sieve`
    is_strict: bool = False


WORST = Allowance(1e3, 1e3, True)

# The nearest vector is lost only if it and a rival are both far off. That depends on which comes first.
LIKELY = Allowance(0.9, 0.9, False)

# These lose a vector that lies below its floor, in whatever order the work is done. Ceilings may be too low
# in the first, and a query for which one was is searched again with the second.
_HOPEFUL, _AGAIN = Allowance(1.1, 0.7, True, True), Allowance(1.1, 1e3, True, True)


class _Tangents(NamedTuple):
    """Of each query, in bytes. The first row is left for its offset."""

    words: np.ndarray  # (queries, 8, W)
    steps: np.ndarray  # (queries, 8)
    gains: np.ndarray  # (8,) for the query at hand

    @staticmethod
    def of(rows: np.ndarray) -> "_Tangents":
        count, height, width = rows.shape
        shape = count * (height > 1), 1 + MOST_TANGENTS
        words = np.full((*shape, width), REACH, np.uint8).view(np.int32)
        tangents = _Tangents(words, np.zeros(shape, np.float32), np.empty(shape[1], np.float32))
        if height > 1:
            _round_tangents(rows, tangents, Party.of(width))
        return tangents


@inner
def _round_tangents(rows: np.ndarray, tangents: _Tangents, party: Party) -> None:
    count = rows.shape[1] - 1
    for q in range(len(tangents.words)):
        for t in range(count):
            party.near[t] = t
            for d in range(rows.shape[2]):
                party.offsets[t, d] = rows[q, t + 1, d]
        measure_party(party, count)
        round_party(party, count)
        for t in range(count):
            tangents.steps[q, t + 1] = party.lanes[0].step[t]
            for w in range(tangents.words.shape[2]):
                tangents.words[q, t + 1, w] = party.words[t, w]


class ByteScan:
    """As `scan`, in rounds that may depend on what was found before."""

    def __init__(self, codes: Codes, queries: Queries, wanted: Wanted, allowance: Allowance) -> None:
        scores, width = score_room(codes.starts, LANES), codes.vectors.shape[1]
        self._sieve = Sieve.of(
            codes.vectors, codes.tags, queries, wanted, scores, allowance.is_sure, allowance.is_strict
        )
        rows, most_tangents = self._sieve.queries.rows, MOST_TANGENTS * (allowance != WORST)
        if rows.shape[2] != width or width > MOST_DIMENSIONS or rows.shape[1] > 1 + most_tangents:
            raise ValueError(f"queries have the shape {rows.shape}, the vectors {codes.vectors.shape}")
        slacks = np.float32(allowance.below), np.float32(allowance.above)
        self._setup, self._waiting = (codes, self._sieve, Party.of(width), _Tangents.of(rows), slacks), 0
        self.ceilings = self._sieve.ceilings[:, -1]

    def visit(self, firsts: np.ndarray, lasts: np.ndarray, members: np.ndarray) -> None:
        """One round, in which cell c gets the queries members[firsts[c]:lasts[c]]."""
        self._waiting = _scan_cells(*self._setup, firsts, lasts, members, self._waiting)

    def finish(self) -> Shortlist:
        waiting, self._waiting = self._waiting, 0
        return finish(self._sieve, waiting)


def byte_scan(
    codes: Codes,
    queries: Queries,
    k: int,
    probes: Probes | None = None,
    *,
    worst_rounding: bool = True,
    per_class: bool = False,
    bounds: np.ndarray | None = None,
) -> Shortlist:
    """With `worst_rounding` it allows for that, and finds just what `scan` finds.

    Otherwise it allows for the likely rounding and measures far fewer vectors again. That suits only data on
    which it was tried, and is the only way with tangents.
    """

    def searched(
        queries: Queries, probes: Probes | None, bounds: Any, allowance: Allowance
    ) -> tuple[Shortlist, Any]:
        wanted = Wanted(k, per_class, bounds).among(codes.starts, queries, probes)
        search = ByteScan(codes, queries, wanted, allowance)
        before = search.ceilings.copy()
        for visitors in rounds(probes, len(queries.rows), len(codes.centres), bounds):
            search.visit(*visitors)
        found = search.finish()
        return found, np.flatnonzero(search.ceilings < np.minimum(before, np.sqrt(found.distances[:, -1])))

    if worst_rounding:
        return searched(queries, probes, bounds, WORST)[0]
    if per_class or queries.rows.shape[1] > 1:
        return searched(queries, probes, None, LIKELY)[0]
    found, misled = searched(queries, probes, bounds, _HOPEFUL)
    if len(misled):
        again = searched(
            queries.take(misled), probes and probes.of_queries(misled), found.distances[misled, -1], _AGAIN
        )[0]
        found.distances[misled], found.slots[misled] = again.distances, again.slots
    return found


@inner
def _scan_cells(
    codes: Codes,
    sieve: Sieve,
    party: Party,
    tangents: _Tangents,
    slacks: tuple[float, float],
    firsts: np.ndarray,
    lasts: np.ndarray,
    members: np.ndarray,
    waiting: int,
) -> int:
    rows, lanes = sieve.queries.rows, party.lanes[0]
    for cell in range(len(firsts)):
        if firsts[cell] == lasts[cell]:
            continue
        start, stop = codes.starts[cell], codes.starts[cell + 1]
        cut_runs(sieve, start, stop)
        for at in range(firsts[cell], lasts[cell], LANES):
            end = min(at + LANES, lasts[cell])
            own = members[at:end]
            used = _admit(codes, cell, sieve, own, party)
            for q in members[end : end + LANES]:
                prefetch(sieve.ceilings, q, sieve.ceilings.shape[1] - 1)
                for d in range(0, rows.shape[1] * rows.shape[2] + LANES - 1, LANES):
                    prefetch(rows, q * rows.shape[1], d)
            _gauge(codes, cell, sieve, party, used, slacks)
            if rows.shape[1] == 1:
                _score(codes, cell, party, used, sieve.scores)
            else:
                _score_with_tangents(codes, cell, party, used, own, tangents, sieve.scores)
            fold_maxima(party.sums, lanes.top)
            for j in range(used):
                i = party.near[j]
                if lanes.top[j] >= lanes.least[i]:
                    gauge = Gauge(lanes.kept[i], lanes.blur[i], lanes.below[i], lanes.above[i])
                    waiting = sift(sieve, waiting, start, stop - start, own[i], j, lanes.top[j], gauge)
    return waiting


@inlined
def _admit(codes: Codes, cell: int, sieve: Sieve, members: np.ndarray, party: Party) -> int:
    """List the members that the cell comes nearer to than their last ceiling. Returns their number."""
    rows, offsets, lanes, used = sieve.queries.rows, party.offsets, party.lanes[0], 0
    for i in range(len(members)):
        subtract(rows, members[i] * rows.shape[1], codes.centres, cell, 1, offsets, i)
        lanes.ceiling[i] = sieve.ceilings[members[i], -1]
    for t in range(1, rows.shape[1]):
        for i in range(len(members)):
            tangent = members[i] * rows.shape[1] + t
            subtract(offsets, i, rows, tangent, product(offsets, i, rows, tangent), offsets, i)
    measure_party(party, len(members))
    for i in range(len(members)):
        reach = codes.measures[cell, RADIUS] + lanes.ceiling[i]
        party.near[np.uint64(used)] = i
        used += lanes.squared[i] <= reach * reach * np.float32(1.0001)
    return used


@inlined
def _gauge(
    codes: Codes, cell: int, sieve: Sieve, party: Party, used: int, slacks: tuple[float, float]
) -> None:
    """Round the members that are near, and work out how to read their scores."""
    lanes, step, loss = party.lanes[0], codes.measures[cell, STEP], codes.measures[cell, LOSS]
    # The part of y along the tangents is no part of the distance, but multiplies the rounding of r and of t.
    along = slacks[0] * codes.measures[cell, RADIUS] * np.float32(sieve.queries.rows.shape[1] > 1)
    round_party(party, used)
    for i in range(len(party.near)):
        lost, steps = lanes.lost[i] + loss, np.sqrt(lanes.step[i] * lanes.step[i] + step * step)
        lanes.blur[i] = lost * lost + along * steps
        lanes.below[i], lanes.above[i] = min(lost, slacks[0] * steps), min(lost, slacks[1] * steps)
        gauge = Gauge(lanes.kept[i], lanes.blur[i], lanes.below[i], lanes.above[i])
        lanes.least[i] = least_score(sieve, lanes.ceiling[i], gauge)
    for j in range(used):
        lanes.gain[j] = lanes.step[party.near[j]] * step


@inlined
def _score(codes: Codes, cell: int, party: Party, used: int, scores: np.ndarray) -> None:
    first, count = codes.starts[cell] // LANES, (codes.starts[cell + 1] - codes.starts[cell]) // LANES
    # Alone, a long row's fused sums wait for each other.
    at, few = 0, 1 if FUSED and codes.blocks.shape[1] > 32 else BYTE_ROWS // 2
    while used - at > few:
        full_byte_tile(party.words, party.lanes[0].gain, at, codes.blocks, first, count, scores, party.sums)
        at += BYTE_ROWS
    for row in range(at, used):
        short_byte_tile(party.words, party.lanes[0].gain, row, codes.blocks, first, count, scores, party.sums)


@inlined
def _score_with_tangents(
    codes: Codes,
    cell: int,
    party: Party,
    used: int,
    members: np.ndarray,
    tangents: _Tangents,
    scores: np.ndarray,
) -> None:
    first, count = codes.starts[cell] // LANES, (codes.starts[cell + 1] - codes.starts[cell]) // LANES
    for j in range(used):
        q = members[party.near[j]]
        for w in range(tangents.words.shape[2]):
            tangents.words[q, 0, w] = party.words[j, w]
        for t in range(1 + MOST_TANGENTS):
            tangents.gains[t] = (tangents.steps[q, t] * codes.measures[cell, STEP]) ** 2 * np.float32(0.5)
        tangents.gains[0] = party.lanes[0].gain[j]
        tangent_tile(tangents.words[q], tangents.gains, j, codes.blocks, first, count, scores, party.sums)

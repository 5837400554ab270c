"""The Euclidean scan with a first pass in bytes.

In a cell with the centre c, a query is r = q − c and a vector is y = x − c. Both are rounded to bytes, and
the distance between the rounded ones is off by at most what the two lost.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import aligned
from dpatch.kernels.codes import LOSS, RADIUS, STEP, Codes, padded, rounded, step_for
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.scores import Probes, Queries, rounds, score_room
from dpatch.kernels.shortlist import Shortlist
from dpatch.kernels.sieve import Gauge, Sieve, settle
from dpatch.kernels.sifting import cut_runs, sift
from dpatch.kernels.simd import LANES, prefetch, span_max
from dpatch.kernels.simd_bytes import BYTE_ROWS, MOST_DIMENSIONS, full_byte_tile, short_byte_tile, subtract

# A slack of this many steps is over twice the usual error: where the dimensions round independently, they lose
# 0.29 steps along any one direction. The nearest vector is lost only if it and a rival are both that far off.
_LIKELY = 0.65

# Queries that take each step together, so that the processor can overlap them.
_PARTY = 16


class _Party(NamedTuple):
    """Some queries in one cell."""

    offsets: np.ndarray  # r
    squares: np.ndarray  # (2, queries): ‖r‖², and that of its longest pair
    near: np.ndarray  # those that the cell is near enough to; the arrays below have a row for each
    words: np.ndarray  # r in bytes
    gains: np.ndarray  # from a product of bytes to one of floats
    gauges: np.ndarray  # (3, queries)
    tops: np.ndarray

    @staticmethod
    def of(width: int) -> "_Party":
        return _Party(
            aligned((_PARTY, width)),
            np.empty((2, _PARTY), np.float32),
            np.empty(_PARTY, np.uint32),
            np.zeros((_PARTY, MOST_DIMENSIONS // 4), np.int32),
            np.zeros(_PARTY, np.float32),
            np.empty((3, _PARTY), np.float32),
            aligned((_PARTY, LANES)),
        )


class ByteScan:
    """As `scan`, for queries without tangents, in rounds that may depend on what was found before.

    With `worst_rounding` it allows for that, and finds just what `scan` finds. Otherwise it allows for
    the likely rounding and measures far fewer vectors again. That suits only data on which it was tried.
    """

    def __init__(
        self, codes: Codes, queries: Queries, k: int, *, worst_rounding: bool, per_class: bool = False
    ) -> None:
        queries, width = queries._replace(rows=padded(queries.rows)), codes.vectors.shape[1]
        if queries.rows.shape[1:] != (1, width) or width > MOST_DIMENSIONS:
            raise ValueError(
                f"queries have the shape {queries.rows.shape}, the vectors {codes.vectors.shape}"
            )
        self._sieve = Sieve.of(
            codes.vectors, codes.tags, queries, k, per_class, score_room(codes.starts, _PARTY)
        )
        self._codes, self._party, self._waiting = codes, _Party.of(width), 0
        self._most_slack = np.float32(width if worst_rounding else _LIKELY)
        self.ceilings = self._sieve.ceilings

    def visit(self, firsts: np.ndarray, lasts: np.ndarray, members: np.ndarray) -> None:
        """One round, in which cell c gets the queries members[firsts[c]:lasts[c]]."""
        self._waiting = _scan_cells(
            self._codes, self._sieve, self._party, self._most_slack, firsts, lasts, members, self._waiting
        )

    def finish(self) -> Shortlist:
        self._waiting = settle(self._sieve, self._waiting)
        return self._sieve.found


def byte_scan(
    codes: Codes,
    queries: Queries,
    k: int,
    probes: Probes | None = None,
    *,
    worst_rounding: bool = True,
    per_class: bool = False,
) -> Shortlist:
    search = ByteScan(codes, queries, k, worst_rounding=worst_rounding, per_class=per_class)
    for visitors in rounds(probes, len(queries.rows), len(codes.centres)):
        search.visit(*visitors)
    return search.finish()


@inner
def _scan_cells(
    codes: Codes,
    sieve: Sieve,
    party: _Party,
    most_slack: float,
    firsts: np.ndarray,
    lasts: np.ndarray,
    members: np.ndarray,
    waiting: int,
) -> int:
    rows, gauges = sieve.queries.rows, party.gauges
    for cell in range(len(firsts)):
        if firsts[cell] == lasts[cell]:
            continue
        start, stop = codes.starts[cell], codes.starts[cell + 1]
        cut_runs(sieve, start, stop)
        for at in range(firsts[cell], lasts[cell], _PARTY):
            end = min(at + _PARTY, lasts[cell])
            own = members[at:end]
            used = _admit(codes, cell, sieve, own, party)
            for q in members[end : end + _PARTY]:
                prefetch(sieve.ceilings, q, sieve.ceilings.shape[1] - 1)
                for d in range(0, rows.shape[2] + LANES - 1, LANES):
                    prefetch(rows, q, d)
            _score(codes, cell, party, used, most_slack, sieve.scores)
            for i in range(used):
                top = span_max(party.tops, i, 0, LANES)
                gauge = Gauge(gauges[0, i], gauges[1, i], gauges[2, i])
                waiting = sift(sieve, waiting, start, stop - start, own[party.near[i]], i, top, gauge)
    return waiting


@inlined
def _admit(codes: Codes, cell: int, sieve: Sieve, members: np.ndarray, party: _Party) -> int:
    """List the members that the cell comes nearer to than their last ceiling. Returns their number."""
    used = 0
    for i in range(len(members)):
        squared, pair = subtract(sieve.queries.rows, members[i], codes.centres, cell, party.offsets, i)
        party.squares[0, i], party.squares[1, i] = squared, pair
    for i in range(len(members)):
        reach = codes.measures[cell, RADIUS] + sieve.ceilings[members[i], -1]
        party.near[np.uint64(used)] = i
        used += party.squares[0, i] <= reach * reach * np.float32(1.0001)
    return used


@inlined
def _score(codes: Codes, cell: int, party: _Party, used: int, most_slack: float, scores: np.ndarray) -> None:
    cell_step, cell_loss = codes.measures[cell, STEP], codes.measures[cell, LOSS]
    for i in range(used):
        party.gains[i] = step_for(
            party.squares[0, party.near[i]], party.squares[1, party.near[i]], party.offsets.shape[1]
        )
    for i in range(used):
        party.gauges[0, i], party.gauges[1, i] = rounded(
            party.offsets, party.near[i], party.gains[i], party.words, i
        )
    for i in range(used):
        step, lost = party.gains[i], party.gauges[1, i] + cell_loss
        party.gains[i], party.gauges[1, i] = step * cell_step, lost * lost
        party.gauges[2, i] = min(lost, most_slack * (step + cell_step))
    first, count = codes.starts[cell] // LANES, (codes.starts[cell + 1] - codes.starts[cell]) // LANES
    at = 0
    while used - at > BYTE_ROWS // 2:
        full_byte_tile(party.words, party.gains, at, codes.blocks, first, count, scores, party.tops)
        at += BYTE_ROWS
    for row in range(at, used):
        short_byte_tile(party.words, party.gains, row, codes.blocks, first, count, scores, party.tops)

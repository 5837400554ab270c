"""Scores of a tile of queries against a cell, under the Euclidean or the tangent distance.

A query is 1 + L rows: its vector q, then L orthonormal or null tangents t. Its squared distance to x
is ‖Δ‖² − Σ(t·Δ)², with Δ = x − q; L = 0 is the Euclidean distance. Its score is (‖q‖² − distance) / 2.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import Cells, aligned, padded, score_rows
from dpatch.kernels.jit import compiled, inlined, plain
from dpatch.kernels.simd import LANES, STRETCH, TILE_ROWS, prefetch
from dpatch.kernels.simd_rows import product, squared_gap, subtract

# Queries that pass over all cells together, so that a cell is fetched from memory once for them.
_SWEEP = 1008


class Queries(NamedTuple):
    rows: np.ndarray  # (n, 1 + L, D) float32
    skip: np.ndarray  # (n,) int64: a group that the query must not match, or −1

    @staticmethod
    def of(rows: np.ndarray, skip: np.ndarray | None = None) -> "Queries":
        """From vectors (n, D), or from vectors with their tangents (n, 1 + L, D)."""
        rows = plain(rows[:, None] if rows.ndim == 2 else rows)
        return Queries(rows, np.full(len(rows), -1, np.int64) if skip is None else plain(skip, np.int64))

    def take(self, which: np.ndarray | slice) -> "Queries":
        if isinstance(which, slice):
            return Queries(plain(self.rows[which]), plain(self.skip[which], np.int64))
        return Queries(self.rows.take(which, axis=0), self.skip.take(which))


class Probes(NamedTuple):
    """Query q looks at the cells `cells[offsets[q]:offsets[q + 1]]`, of which the first is its best guess."""

    offsets: np.ndarray  # (n + 1,) int64
    cells: np.ndarray  # uint32, since Numba checks a signed index for counting from the end

    @staticmethod
    def of(counts: np.ndarray, cells: np.ndarray) -> "Probes":
        return Probes(np.append(0, np.cumsum(counts, dtype=np.int64)), plain(cells, np.uint32))

    def take(self, start: int, stop: int) -> "Probes":
        offsets = self.offsets[start : stop + 1]
        return Probes(offsets - offsets[0], self.cells[offsets[0] : offsets[-1]])

    def of_queries(self, which: np.ndarray) -> "Probes":
        counts = self.offsets[which + 1] - self.offsets[which]
        shifts = np.repeat(self.offsets[which + 1] - np.cumsum(counts), counts)
        return Probes.of(counts, self.cells[np.arange(len(shifts)) + shifts])


class Scorer(NamedTuple):
    """Queries made ready for `score_tile`, with its scratch space."""

    rows: np.ndarray  # the queries' rows, flat
    own: np.ndarray  # (n, 1 + L): each row's product with its query's vector
    which: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(queries: Queries, cells: Cells) -> "Scorer":
        count, height, dimensions = queries.rows.shape
        if dimensions + 1 != cells.blocks.shape[1]:
            raise ValueError(f"queries have {dimensions} dimensions, the cells {cells.blocks.shape[1] - 1}")
        return Scorer(
            queries.rows.reshape(count * height, dimensions),
            _own_products(queries.rows),
            np.empty(TILE_ROWS * height + 1, np.int64),
            score_room(cells.starts, TILE_ROWS * height + 1),
        )


def score_room(starts: np.ndarray, rows: int) -> np.ndarray:
    """Room for so many rows of scores in any of the cells."""
    return aligned((rows, int((starts[1:] - starts[:-1]).max(initial=0)) + STRETCH))


@compiled
def _own_products(rows: np.ndarray) -> np.ndarray:
    own = np.empty(rows.shape[:2], np.float32)
    for q in range(rows.shape[0]):
        for t in range(rows.shape[1]):
            total = np.float32(0)
            for d in range(rows.shape[2]):
                total += rows[q, t, d] * rows[q, 0, d]
            own[q, t] = total
    return own


@inlined
def score_tile(cells: Cells, cell: int, members: np.ndarray, at: int, used: int, scorer: Scorer) -> None:
    """Score the queries members[at : at + used]. That of the i-th lands in row i (1 + L) of the scores."""
    start, stop = cells.starts[cell], cells.starts[cell + 1]
    height = scorer.own.shape[1]
    for i in range(used):
        for t in range(height):
            scorer.which[i * height + t] = members[at + i] * height + t
    for i in range(at + used, min(at + used + TILE_ROWS, len(members))):
        for d in range(0, scorer.rows.shape[1] + LANES - 1, LANES):
            prefetch(scorer.rows, members[i] * height, d)
    score_rows(scorer.rows, scorer.which, used * height, cells.blocks, start, stop, scorer.scores)
    if height == 1:
        return
    scores, spare, bias = scorer.scores, len(scorer.scores) - 1, cells.blocks.shape[1] - 1
    for block in range((stop - start) // LANES):
        for lane in range(LANES):
            scores[spare, np.uint64(block * LANES + lane)] = cells.blocks[start // LANES + block, bias, lane]
    for i in range(used):
        row = i * height
        for t in range(1, height):
            own = scorer.own[members[at + i], t]
            for j in range(np.uint64(stop - start)):
                along = scores[row + t, j] - scores[spare, j] - own
                scores[row, j] += np.float32(0.5) * along * along


class Source(NamedTuple):
    """Where vectors are measured from. One of the two is empty, so that a kernel is compiled once for both."""

    rows: np.ndarray  # padded
    blocks: np.ndarray

    @staticmethod
    def of(vectors: np.ndarray) -> "Source":
        if vectors.ndim == 2:
            return Source(vectors, np.empty((0, 0, LANES), np.float32))
        return Source(np.empty((0, 0), np.float32), vectors)


def difference_room(dimensions: int) -> np.ndarray:
    """For the Δ of `distance_to`."""
    return padded(np.zeros((1, dimensions), np.float32))


@inlined
def distance_to(source: Source, slot: int, rows: np.ndarray, q: int, delta: np.ndarray) -> np.float32:
    """‖Δ‖² − Σ(t·Δ)² for query q of the padded `rows`."""
    first = q * rows.shape[1]
    if len(source.blocks):
        block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
        for d in range(source.blocks.shape[1] - 1):
            delta[0, d] = source.blocks[block, d, lane] - rows[q, 0, d]
    elif rows.shape[1] == 1:
        return squared_gap(source.rows, slot, rows, q)
    else:
        subtract(source.rows, slot, rows, first, 1, delta, 0)
    total = product(delta, 0, delta, 0)
    for t in range(1, rows.shape[1]):
        total -= product(delta, 0, rows, first + t) ** 2
    return max(total, np.float32(0))


def scanned_by(starts: np.ndarray, queries: int, probes: Probes | None) -> np.ndarray:
    """The slots that the first 0, 1, … queries scan."""
    if probes is None:
        return starts[-1] * np.arange(queries + 1)
    return np.append(0, np.diff(starts).take(probes.cells).cumsum())[probes.offsets]


def rounds(
    probes: Probes | None, queries: int, cells: int, bounds: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Passes over the cells, as (firsts, lasts, members): cell c gets the queries members[firsts[c]:lasts[c]]."""
    if probes is None:
        for first in range(0, queries, _SWEEP):
            members = np.arange(first, min(first + _SWEEP, queries), dtype=np.uint32)
            yield np.zeros(cells, np.int64), np.full(cells, len(members)), members
    else:
        # Under a bound, such as that from a query's best guess, little needs a second look.
        bounded = bounds is not None and 2 * np.isfinite(bounds).sum() > queries
        for first, last in ((0, cells),) if bounded else ((0, 1), (1, cells)):
            offsets, members, _ = by_cell(probes, first, last, cells)
            yield offsets[:cells], offsets[1 : cells + 1], members


@compiled
def by_cell(probes: Probes, first: int, last: int, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probes first..last of each query, sorted by cell: offsets per cell, the queries, the probes' numbers."""
    offsets = np.zeros(cells + 2, np.int64)
    for q in range(len(probes.offsets) - 1):
        for j in _numbers(probes, q, first, last):
            offsets[probes.cells[j] + 2] += 1
    for cell in range(cells):
        offsets[cell + 2] += offsets[cell + 1]
    members, numbers = np.empty((2, offsets[cells + 1]), np.uint32)
    for q in range(len(probes.offsets) - 1):
        for j in _numbers(probes, q, first, last):
            cell = probes.cells[j] + 1
            place = np.uint64(offsets[cell])
            members[place], numbers[place] = q, j
            offsets[cell] += 1
    return offsets, members, numbers


@inlined
def _numbers(probes: Probes, q: int, first: int, last: int) -> range:
    start, stop = probes.offsets[q], probes.offsets[q + 1]
    return range(np.uint64(min(start + first, stop)), np.uint64(min(start + last, stop)))

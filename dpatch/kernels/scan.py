"""The distance scan: many queries against one cell at a time.

Scores from dot products are fast, but lose digits when two vectors are close. So they only sift:
whatever comes within their rounding error of being listed is measured again from the difference.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import GROUP, LABEL, VACANT, Cells, pack
from dpatch.kernels.jit import inner
from dpatch.kernels.scores import Probes, Queries, Scorer, by_cell, distance_from, score_tile
from dpatch.kernels.shortlist import Shortlist, offer, place_to_win
from dpatch.kernels.simd import LANES, TILE_ROWS, lanes_at_least, lowest_bit, span_max

# Queries that pass over all cells together, so that a cell is fetched from memory once for them.
_SWEEP = 1008


class _Job(NamedTuple):
    cells: Cells
    queries: Queries
    found: Shortlist
    per_class: bool
    scorer: Scorer
    runs: np.ndarray
    delta: np.ndarray


def scan(
    cells: Cells, queries: Queries, k: int, probes: Probes | None = None, *, per_class: bool = False
) -> Shortlist:
    """The k nearest vectors of each query, in all cells or in those that it probes.

    With `per_class` they are of k different labels; that is quickest where a cell is sorted by label.
    """
    count, cell_count = len(queries.rows), len(cells.starts) - 1
    scorer = Scorer.of(queries, cells)
    runs, delta = np.empty(scorer.scores.shape[1], np.int64), np.empty(queries.rows.shape[2], np.float32)
    job = _Job(cells, queries, Shortlist.empty(count, k), per_class, scorer, runs, delta)
    if probes is None:
        _scan_all(job, np.arange(count))
    else:
        # After each query's best guess, little else needs a second look.
        for first, last in ((0, 1), (1, cell_count)):
            _scan_probed(job, *by_cell(probes, first, last, cell_count)[:2])
    return job.found


def nearest(vectors: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `vectors` (n, D), the number of its nearest centre and the squared distance."""
    found = scan(pack(centres), Queries.of(vectors), 1)
    return found.slots[:, 0], found.distances[:, 0]


@inner
def _scan_all(job: _Job, members: np.ndarray) -> None:
    for first in range(0, len(members), _SWEEP):
        for cell in range(len(job.cells.starts) - 1):
            _scan_cell(job, cell, members, first, min(first + _SWEEP, len(members)))


@inner
def _scan_probed(job: _Job, offsets: np.ndarray, members: np.ndarray) -> None:
    for cell in range(len(job.cells.starts) - 1):
        if offsets[cell] < offsets[cell + 1]:
            _scan_cell(job, cell, members, offsets[cell], offsets[cell + 1])


@inner
def _scan_cell(job: _Job, cell: int, members: np.ndarray, first: int, last: int) -> None:
    tags, scores, distances = job.cells.tags, job.scorer.scores, job.found.distances
    start, stop = job.cells.starts[cell], job.cells.starts[cell + 1]
    height, dimensions = job.queries.rows.shape[1:]
    # Where labels matter, the cell is cut into runs of one label.
    job.runs[0], runs = 0, 1
    if job.per_class:
        for slot in range(start + 1, stop):
            if tags[slot, LABEL] != tags[slot - 1, LABEL]:
                job.runs[runs] = slot - start
                runs += 1
    job.runs[runs] = stop - start
    rounding = np.float32(4e-7 * (2 + np.sqrt(dimensions)) * np.sqrt(height))
    for at in range(first, last, TILE_ROWS):
        used = min(TILE_ROWS, last - at)
        score_tile(job.cells, cell, members, at, used, job.scorer)
        for i in range(used):
            q, row = members[at + i], i * height
            norm, skip = job.scorer.own[q, 0], job.queries.skip[q]
            for run in range(runs):
                top = span_max(scores, row, job.runs[run], job.runs[run + 1])
                closest = norm - np.float32(2) * top
                error = rounding * (norm + abs(closest))
                if closest - error > distances[q, -1]:
                    continue
                if skip >= 0:
                    for j in range(job.runs[run], job.runs[run + 1]):
                        if tags[start + j, GROUP] == skip:
                            scores[row, j] = VACANT
                    top = span_max(scores, row, job.runs[run], job.runs[run + 1])
                    closest = norm - np.float32(2) * top
                    error = rounding * (norm + abs(closest))
                if top > VACANT / 4:
                    _list_run(job, start, run, q, row, closest, error)


@inner
def _list_run(job: _Job, start: int, run: int, q: int, row: int, closest: float, error: float) -> None:
    """Measure and offer the vectors of one run that may belong on the list of query q."""
    found, tags = job.found, job.cells.tags
    first, last = job.runs[run], job.runs[run + 1]
    only_best = job.per_class or found.slots.shape[1] == 1
    place = place_to_win(found, q, tags, start + first, job.per_class)
    if closest - error > found.distances[q, place]:
        return
    for base in range(first, last, LANES):
        limit = min(found.distances[q, place], closest + error if only_best else np.inf)
        floor = max((job.scorer.own[q, 0] - limit * (1 + 1e-5) - error) / 2, VACANT / 4)
        passed = lanes_at_least(job.scorer.scores, row, base, np.float32(floor))
        passed &= (1 << min(last - base, LANES)) - 1
        while passed:
            slot = start + base + lowest_bit(passed)
            passed &= passed - 1
            block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
            for d in range(len(job.delta)):
                job.delta[d] = job.cells.blocks[block, d, lane] - job.queries.rows[q, 0, d]
            offer(found, q, place, distance_from(job.delta, job.queries.rows, q), slot, tags)
            place = place_to_win(found, q, tags, slot, job.per_class)

"""From scores to shortlists.

Scores are quick but inexact, so they only sift. Each gives a floor and a ceiling for a distance. A query
keeps its k lowest ceilings, and a vector whose floor lies under those is measured again from the difference.
It waits for that in a queue, so that it can be fetched ahead. No list depends on when the queue is settled.
"""

from typing import Any, NamedTuple

import numpy as np

from dpatch.kernels.blocks import GROUP, LABEL, VACANT
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.scores import Queries, distance_from
from dpatch.kernels.shortlist import Shortlist, offer, place_of
from dpatch.kernels.simd import LANES, STRETCH, count_at_least, lanes_at_least, lowest_bit, prefetch, span_max

# The queue is settled at this length, and this many vectors ahead of the one being measured are fetched.
_QUEUE, _AHEAD = 512, 8


class Gauge(NamedTuple):
    """How to read a row of scores: s stands for the distance √(norm − 2s ± blur) ± slack."""

    norm: np.float32
    blur: np.float32
    slack: np.float32


class Sieve(NamedTuple):
    source: np.ndarray  # the vectors: in blocks, or row by row
    tags: np.ndarray
    queries: Queries
    found: Shortlist
    per_class: bool
    scores: np.ndarray
    rounding: np.float32  # of a score in floats, as a share of the squared lengths that went into it
    ceilings: np.ndarray  # (queries, k), rising: of distances, not squared
    labels: np.ndarray  # (queries, k) if per_class: of the ceilings
    queue: np.ndarray  # (2, places): queries and slots
    runs: np.ndarray  # where in the cell each run of one label starts, and after the last its size
    passed: np.ndarray  # the runs that come near enough
    tops: np.ndarray  # (1, slots): their best scores
    delta: np.ndarray

    @staticmethod
    def of(
        source: np.ndarray, tags: np.ndarray, queries: Queries, k: int, per_class: bool, scores: np.ndarray
    ) -> "Sieve":
        count, height, dimensions = queries.rows.shape
        return Sieve(
            source,
            tags,
            queries,
            Shortlist.empty(count, k, per_class),
            per_class,
            scores,
            np.float32(4e-7 * (2 + dimensions**0.5) * height**0.5),
            np.full((count, k), np.inf, np.float32),
            np.full((count * per_class, k), -1, np.int32),
            np.empty((2, _QUEUE + scores.shape[1]), np.uint32),
            np.empty(scores.shape[1], np.uint32),
            np.empty(scores.shape[1], np.uint32),
            np.empty((1, scores.shape[1]), np.float32),
            np.empty(dimensions, np.float32),
        )


@inlined
def cut_runs(sieve: Sieve, start: int, stop: int) -> None:
    """Where labels matter, cut a cell into runs of one label."""
    if sieve.per_class:
        sieve.runs[0], runs = 0, 1
        for slot in range(start + 1, stop):
            sieve.runs[np.uint64(runs)] = slot - start
            runs += sieve.tags[np.uint64(slot), LABEL] != sieve.tags[np.uint64(slot - 1), LABEL]
        sieve.runs[runs] = stop - start


@inlined
def sift(
    sieve: Sieve, waiting: int, start: int, size: int, q: int, row: int, top: float, gauge: Gauge
) -> int:
    """Queue what may belong on the list of query q, of a cell's `size` slots. Returns the queue's length.

    The cell's scores are in `row`, and `top` is the largest.
    """
    scores, ceilings = sieve.scores, sieve.ceilings
    if top < _least_score(sieve, ceilings[q, -1], gauge):
        return waiting
    skip = sieve.queries.skip[q]
    if skip >= 0:
        for j in range(size):
            if sieve.tags[np.uint64(start + j), GROUP] == skip:
                scores[row, j] = VACANT
        top = span_max(scores, row, 0, size)
        if top < _least_score(sieve, ceilings[q, -1], gauge):
            return waiting
    if sieve.per_class:
        waiting = _sift_classes(sieve, waiting, start, size, q, row, top, gauge)
    else:
        if ceilings.shape[1] == 1:
            ceilings[q, 0] = min(ceilings[q, 0], _ceiling(sieve, top, gauge))
        else:
            _lower_all(sieve, q, row, size, top, gauge)
        waiting = _enqueue(
            sieve, waiting, start, 0, size, q, row, _least_score(sieve, ceilings[q, -1], gauge)
        )
    return settle(sieve, waiting) if waiting >= _QUEUE else waiting


@inlined
def _enqueue(
    sieve: Sieve, waiting: int, start: int, first: int, stop: int, q: int, row: int, least: float
) -> int:
    for base in range(first, stop, STRETCH):
        passed = lanes_at_least(sieve.scores, row, base, stop, least)
        while passed:
            place = np.uint64(waiting)
            sieve.queue[0, place], sieve.queue[1, place] = q, start + base + lowest_bit(passed)
            passed &= passed - 1
            waiting += 1
    return waiting


@inlined
def _sift_classes(
    sieve: Sieve, waiting: int, start: int, size: int, q: int, row: int, top: float, gauge: Gauge
) -> int:
    runs, passed, tops, ceilings = sieve.runs, sieve.passed, sieve.tops, sieve.ceilings
    least, k, count, run = _least_score(sieve, ceilings[q, -1], gauge), ceilings.shape[1], 0, 0
    while runs[np.uint64(run)] < size:
        best = span_max(sieve.scores, row, runs[np.uint64(run)], runs[np.uint64(run + 1)])
        passed[np.uint64(count)], tops[0, np.uint64(count)] = run, best
        count, run = count + (best >= least), run + 1
    if count > k + LANES:
        least = top
        for i in range(count):
            least = min(least, tops[0, i])
        for i in range(LANES):
            tops[0, count + i] = VACANT
        least = _reached_by(k, tops, 0, (count + LANES - 1) // LANES * LANES, least, top)
    for i in range(count):
        if tops[0, i] >= least:
            _lower_class(
                sieve, q, sieve.tags[start + runs[passed[i]], LABEL], _ceiling(sieve, tops[0, i], gauge)
            )
    least = _least_score(sieve, ceilings[q, -1], gauge)
    for i in range(count):
        if tops[0, i] >= least:
            first, stop = np.int64(runs[passed[i]]), np.int64(runs[passed[i] + 1])
            place = place_of(sieve.labels, q, sieve.tags[start + first, LABEL])
            own = _least_score(sieve, ceilings[q, place], gauge)
            if tops[0, i] >= own:
                waiting = _enqueue(sieve, waiting, start, first, stop, q, row, own)
    return waiting


@inlined
def _reached_by(k: int, scores: np.ndarray, row: int, size: int, lowest: float, top: float) -> float:
    """A score that k of the row reach, and not many more. They are known to reach `lowest`."""
    for _ in range(4):
        middle: Any = (lowest + top) / np.float32(2)
        enough = count_at_least(scores, row, 0, size, middle) >= k
        lowest, top = middle if enough else lowest, top if enough else middle
    return lowest


@inlined
def _ceiling(sieve: Sieve, score: float, gauge: Gauge) -> np.float32:
    squared = max(gauge.norm - np.float32(2) * score, np.float32(0))
    return np.sqrt(squared + gauge.blur + sieve.rounding * (gauge.norm + squared)) + gauge.slack


@inlined
def _least_score(sieve: Sieve, ceiling: float, gauge: Gauge) -> np.float32:
    """A lower score has its floor above this ceiling, or is of a vacant slot."""
    squared = (ceiling + gauge.slack) * (ceiling + gauge.slack) + gauge.blur
    least = (gauge.norm - squared * (np.float32(1) + np.float32(2) * sieve.rounding)) * np.float32(0.5)
    return max(least - sieve.rounding * gauge.norm, VACANT / np.float32(4))


@inlined
def _lower_class(sieve: Sieve, q: int, label: int, ceiling: float) -> None:
    """Take in a ceiling, if it is under the one that its class has, or else under the last."""
    ceilings, labels = sieve.ceilings, sieve.labels
    place = np.int64(place_of(labels, q, label))
    if ceiling < ceilings[q, place]:
        while place > 0 and ceilings[q, np.uint64(place - 1)] > ceiling:
            here, ahead = np.uint64(place), np.uint64(place - 1)
            ceilings[q, here], labels[q, here] = ceilings[q, ahead], labels[q, ahead]
            place -= 1
        ceilings[q, place], labels[q, place] = ceiling, label


@inlined
def _lower_all(sieve: Sieve, q: int, row: int, size: int, top: float, gauge: Gauge) -> None:
    """Take in the ceilings of a whole cell."""
    scores, ceilings = sieve.scores, sieve.ceilings[q]
    least, k = _least_score(sieve, ceilings[-1], gauge), len(ceilings)
    width = (size - LANES) // k
    if ceilings[-1] == np.inf and width > 0:
        # Of k stretches each has a best score, so k scores reach the lowest of those.
        lowest = top
        for first in range(0, k * width, width):
            lowest = min(lowest, span_max(scores, row, first, first + width))
        least = max(least, _reached_by(k, scores, row, size, lowest, top))
    for base in range(0, size, STRETCH):
        passed = lanes_at_least(scores, row, base, size, least)
        while passed:
            ceiling = _ceiling(sieve, scores[row, np.uint64(base + lowest_bit(passed))], gauge)
            passed &= passed - 1
            before = np.float32(0)
            for i in range(k):
                before, ceilings[i] = ceilings[i], max(before, min(ceilings[i], ceiling))


@inner
def settle(sieve: Sieve, waiting: int) -> int:
    """Measure and list the vectors in the queue. Returns its length: 0."""
    queue, found, rows, tags = sieve.queue, sieve.found, sieve.queries.rows, sieve.tags
    for i in range(waiting):
        if sieve.source.ndim == 2 and i + _AHEAD < waiting:
            for d in range(0, rows.shape[2] + LANES - 1, LANES):
                prefetch(sieve.source, queue[1, i + _AHEAD], d)
            prefetch(found.distances, queue[0, i + _AHEAD], 0)
            prefetch(found.slots, queue[0, i + _AHEAD], 0)
        q, slot = queue[0, i], queue[1, i]
        offer(found, q, _measure(sieve.source, slot, rows, q, sieve.delta), slot, tags)
    return 0


@inlined
def _measure(source: np.ndarray, slot: int, rows: np.ndarray, q: int, delta: np.ndarray) -> np.float32:
    if source.ndim == 2:
        for d in range(len(delta)):
            delta[d] = source[slot, d] - rows[q, 0, d]
    else:
        block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
        for d in range(len(delta)):
            delta[d] = source[block, d, lane] - rows[q, 0, d]
    return distance_from(delta, rows, q)

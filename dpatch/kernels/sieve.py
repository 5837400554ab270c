"""What lies between scores and shortlists.

Scores are quick but inexact, so they only sift. Each gives a floor and a ceiling for a distance. A query
keeps its k lowest ceilings, and a vector whose floor lies under those is measured again from the difference.
It waits for that in a queue, so that it can be fetched ahead. No list depends on when the queue is settled.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import VACANT
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.scores import Queries, difference_room, distance_from
from dpatch.kernels.shortlist import Shortlist, offer
from dpatch.kernels.simd import LANES, STRETCH, lanes_at_least, lowest_bit, prefetch

# The queue is settled at this length, and this many vectors ahead of the one being measured are fetched.
QUEUE, _AHEAD = 512, 8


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
    ceilings: np.ndarray  # (queries, k), the highest last: of distances, not squared
    labels: np.ndarray  # (queries, k) if per_class: of the ceilings
    queue: np.ndarray  # (2, places): queries and slots
    runs: np.ndarray  # where each run of one label starts, then the cell's size; at the end, their number
    spans: np.ndarray  # (3, slots): starts and stops of the runs or slots that come near; which are kept
    tops: np.ndarray  # (2, slots): their best scores; the score that each kept one's class asks for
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
            # Vector loads read past the last row.
            np.full(count * k + STRETCH, np.inf, np.float32)[: count * k].reshape(count, k),
            np.full((count * per_class, k), -1, np.int32),
            np.empty((2, QUEUE + scores.shape[1]), np.uint32),
            np.empty(scores.shape[1], np.uint32),
            np.empty((3, scores.shape[1]), np.uint32),
            np.empty((2, scores.shape[1]), np.float32),
            difference_room(dimensions),
        )


@inlined
def ceiling_of(sieve: Sieve, score: float, gauge: Gauge) -> np.float32:
    squared = max(gauge.norm - np.float32(2) * score, np.float32(0))
    return np.sqrt(squared + gauge.blur + sieve.rounding * (gauge.norm + squared)) + gauge.slack


@inlined
def least_score(sieve: Sieve, ceiling: float, gauge: Gauge) -> np.float32:
    """A lower score has its floor above this ceiling, or is of a vacant slot."""
    squared = (ceiling + gauge.slack) * (ceiling + gauge.slack) + gauge.blur
    least = (gauge.norm - squared * (np.float32(1) + np.float32(2) * sieve.rounding)) * np.float32(0.5)
    return max(least - sieve.rounding * gauge.norm, VACANT / np.float32(4))


@inlined
def enqueue(
    sieve: Sieve, waiting: int, start: int, first: int, stop: int, q: int, row: int, least: float
) -> int:
    """Queue the slots first..stop of a cell that reach a score. A single slot is known to."""
    for base in range(first, stop, STRETCH):
        passed = lanes_at_least(sieve.scores, row, base, stop, least) if stop - first > 1 else 1
        while passed:
            place = np.uint64(waiting)
            sieve.queue[0, place], sieve.queue[1, place] = q, start + base + lowest_bit(passed)
            passed &= passed - 1
            waiting += 1
    return waiting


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
        offer(found, q, measure(sieve.source, slot, rows, q, sieve.delta), slot, tags)
    return 0


@inlined
def measure(source: np.ndarray, slot: int, rows: np.ndarray, q: int, delta: np.ndarray) -> np.float32:
    if source.ndim == 2:
        for d in range(rows.shape[2]):
            delta[d] = source[slot, d] - rows[q, 0, d]
    else:
        block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
        for d in range(rows.shape[2]):
            delta[d] = source[block, d, lane] - rows[q, 0, d]
    return distance_from(delta, rows, q)

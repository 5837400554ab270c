"""What lies between scores and shortlists.

Scores are quick but inexact, so they only sift. Each gives a floor and a ceiling for a distance. A query
keeps its k lowest ceilings, and a vector whose floor lies under those is measured again from the difference.
It waits for that in a queue, so that it can be fetched ahead, and may be outdone by then. No list depends on
when the queue is settled.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import VACANT, aligned, padded
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.scores import Probes, Queries, Source, difference_room, distance_to, scanned_by
from dpatch.kernels.shortlist import Shortlist, offer
from dpatch.kernels.simd import LANES, STRETCH, prefetch

_QUEUE, _LONGEST_QUEUE = 512, 2**20

# Of so many vectors ahead of the one being measured, so many floats are fetched. The processor finds the rest.
_AHEAD, _FETCHED = 16, 128


def is_many(k: int, per_class: bool) -> bool:
    """Whether the neighbours are sorted at the end; see `sorting`."""
    return k >= 32 and not per_class


class Wanted(NamedTuple):
    k: int
    per_class: bool = False  # whether the k are of different labels
    bounds: np.ndarray | None = None  # for each query, a squared distance past which nothing need be listed
    scanned: int = 0  # slots, over all queries, if these want many neighbours

    def among(self, starts: np.ndarray, queries: Queries, probes: Probes | None) -> "Wanted":
        if not is_many(self.k, self.per_class):
            return self
        return self._replace(scanned=int(scanned_by(starts, len(queries.rows), probes)[-1]))


class Gauge(NamedTuple):
    """How to read a row of scores: s stands for a distance from √(norm − 2s − blur) − below
    to √(norm − 2s + blur) + above.
    """

    norm: np.float32
    blur: np.float32
    below: np.float32
    above: np.float32


class Sieve(NamedTuple):
    source: Source
    tags: np.ndarray
    queries: Queries
    found: Shortlist
    per_class: bool
    is_sure: bool  # whether no list depends on the order of the work, since floors hold
    is_strict: bool  # whether they are made to hold, by leaving out a vector that lies below its own
    scores: np.ndarray
    rounding: np.float32  # of a score in floats, as a share of the squared lengths that went into it
    ceilings: np.ndarray  # k for each query, after any zeros, and the highest last: of distances, not squared
    labels: np.ndarray  # (queries, k) if per_class: of the ceilings
    pools: np.ndarray  # (queries, about 2 k) for many neighbours, and `ceilings` then has only the last
    pooled: np.ndarray
    queue: np.ndarray  # (2, places): queries and slots
    floors: np.ndarray  # (places,)
    picked: np.ndarray  # some slots of a cell
    runs: np.ndarray  # where each run of one label starts, then the cell's size; at the end, their number
    spans: np.ndarray  # (3, slots): starts and stops of the runs or slots that come near; which are kept
    tops: np.ndarray  # (2, slots): their best scores; the score that each kept one's class asks for
    delta: np.ndarray

    @staticmethod
    def of(
        source: np.ndarray,
        tags: np.ndarray,
        queries: Queries,
        wanted: Wanted,
        scores: np.ndarray,
        is_sure: bool = True,
        is_strict: bool = False,
    ) -> "Sieve":
        (count, height, dimensions), (k, per_class, bounds, scanned) = queries.rows.shape, wanted
        many = is_many(k, per_class)
        listed = 1 if many else k
        width = listed if per_class or listed == 1 else k + -k % LANES
        # Vector loads read past the last row.
        ceilings = aligned((count * width + STRETCH,))[: count * width].reshape(count, width)
        ceilings[:, : width - listed] = 0
        ceilings[:, width - listed :] = (
            np.inf if bounds is None else np.sqrt(bounds[:, None]) * np.float32(1.00001)
        )
        # Vectors in blocks are quick to measure only while their cell is in the processor's cache.
        is_patient = is_sure and source.ndim == 2
        places = min(count * (6 * k + 4), _LONGEST_QUEUE) if is_patient else _QUEUE
        places = (scanned + 1 if many else places) + scores.shape[1]
        return Sieve(
            Source.of(source),
            tags,
            queries._replace(rows=padded(queries.rows)),
            Shortlist.empty(count, k, per_class),
            per_class,
            is_sure,
            is_strict,
            scores,
            np.float32(4e-7 * (2 + dimensions**0.5) * height**0.5),
            ceilings,
            np.full((count * per_class, k), -1, np.int32),
            np.empty((count * many, 2 * k + -2 * k % LANES), np.float32),
            np.zeros(count * many, np.int64),
            np.empty((2, places), np.uint32),
            np.empty(places, np.float32),
            np.empty(scores.shape[1], np.uint32),
            np.empty(scores.shape[1], np.uint32),
            np.empty((3, scores.shape[1]), np.uint32),
            np.empty((2, scores.shape[1]), np.float32),
            difference_room(dimensions),
        )


@inlined
def ceiling_of(sieve: Sieve, score: float, gauge: Gauge) -> np.float32:
    squared = max(gauge.norm - np.float32(2) * score, np.float32(0))
    return np.sqrt(squared + gauge.blur + sieve.rounding * (gauge.norm + squared)) + gauge.above


@inlined
def least_score(sieve: Sieve, ceiling: float, gauge: Gauge) -> np.float32:
    """A lower score has its floor above this ceiling, or is of a vacant slot."""
    squared = (ceiling + gauge.below) * (ceiling + gauge.below) + gauge.blur
    least = (gauge.norm - squared * (np.float32(1) + np.float32(2) * sieve.rounding)) * np.float32(0.5)
    return max(least - sieve.rounding * gauge.norm, VACANT / np.float32(4))


@inlined
def enqueue(sieve: Sieve, waiting: int, start: int, count: int, q: int, row: int, gauge: Gauge) -> int:
    """Queue those of the `count` picked slots whose floor is under the query's ceilings."""
    shrink, ceiling = np.float32(1) - np.float32(2) * sieve.rounding, sieve.ceilings[q, -1]
    for n in range(count):
        place, j = np.uint64(waiting), sieve.picked[n]
        squared = (gauge.norm * shrink - np.float32(2) * sieve.scores[row, j]) * shrink - gauge.blur
        floor = sieve.floors[place] = np.sqrt(max(squared, np.float32(0))) - gauge.below
        sieve.queue[0, place], sieve.queue[1, place] = q, start + j
        waiting += floor <= ceiling
    return waiting


@inlined
def _thin_out(sieve: Sieve, waiting: int) -> int:
    """Drop what now lies above its query's ceilings. Returns its length."""
    queue, kept = sieve.queue, 0
    for place in range(waiting):
        q, floor = queue[0, place], sieve.floors[place]
        to = np.uint64(kept)
        queue[0, to], queue[1, to], sieve.floors[to] = q, queue[1, place], floor
        kept += floor <= sieve.ceilings[q, -1]
    return kept


@inner
def settle(sieve: Sieve, waiting: int) -> int:
    """Measure and list the vectors in the queue. Returns its length.

    That is 0, except for many neighbours, which stay there with their squared distances for floors.
    """
    queue, found, rows, tags, kept = sieve.queue, sieve.found, sieve.queries.rows, sieve.tags, 0
    if sieve.is_sure:
        waiting = _thin_out(sieve, waiting)
    for i in range(waiting):
        if len(sieve.source.rows) and i + _AHEAD < waiting:
            q, slot = queue[0, i + _AHEAD], queue[1, i + _AHEAD]
            for d in range(0, min(rows.shape[2] + LANES - 1, _FETCHED), LANES):
                prefetch(sieve.source.rows, slot, d)
                prefetch(rows, q * rows.shape[1], d)
            prefetch(found.distances, q, 0)
            prefetch(found.slots, q, 0)
        q, slot = queue[0, i], queue[1, i]
        distance = distance_to(sieve.source, slot, rows, q, sieve.delta)
        if sieve.is_strict and np.sqrt(distance) < sieve.floors[i]:
            continue
        if len(sieve.pools):
            to, kept = np.uint64(kept), kept + 1
            queue[0, to], queue[1, to], sieve.floors[to] = q, slot, distance
        else:
            offer(found, q, distance, slot, tags)
    return kept

"""Passing one cell's scores through a `Sieve`: for the nearest vector, the k nearest, or the k nearest classes."""

import numpy as np

from dpatch.kernels.blocks import GROUP, LABEL, VACANT
from dpatch.kernels.jit import inlined
from dpatch.kernels.picking import pick, reached_by
from dpatch.kernels.shortlist import place_of
from dpatch.kernels.sieve import Gauge, Sieve, ceiling_of, enqueue, least_score, settle
from dpatch.kernels.simd import LANES, STRETCH, count_at_least, lanes_at_least, lowest_bit, span_max
from dpatch.kernels.simd_rows import insert_sorted
from dpatch.kernels.sorting import pool

_HALVINGS = 4


@inlined
def cut_runs(sieve: Sieve, start: int, stop: int) -> None:
    """Where labels matter, cut a cell into runs of one label."""
    if sieve.per_class:
        sieve.runs[0], runs = 0, 1
        for slot in range(start + 1, stop):
            sieve.runs[np.uint64(runs)] = slot - start
            runs += sieve.tags[np.uint64(slot), LABEL] != sieve.tags[np.uint64(slot - 1), LABEL]
        sieve.runs[runs], sieve.runs[-1] = stop - start, runs


@inlined
def sift(
    sieve: Sieve, waiting: int, start: int, size: int, q: int, row: int, top: float, gauge: Gauge
) -> int:
    """Queue what may belong on the list of query q, of a cell's `size` slots. Returns the queue's length.

    The cell's scores are in `row`, and `top` is the largest.
    """
    scores, ceilings = sieve.scores, sieve.ceilings
    if top < least_score(sieve, ceilings[q, -1], gauge):
        return waiting
    skip = sieve.queries.skip[q]
    if skip >= 0:
        for j in range(size):
            if sieve.tags[np.uint64(start + j), GROUP] == skip:
                scores[row, j] = VACANT
        top = span_max(scores, row, 0, size)
        if top < least_score(sieve, ceilings[q, -1], gauge):
            return waiting
    if sieve.per_class:
        waiting = _sift_classes(sieve, waiting, start, size, q, row, top, gauge)
    else:
        waiting = _sift_nearest(sieve, waiting, start, size, q, row, top, gauge)
    return settle(sieve, waiting) if waiting >= len(sieve.floors) - scores.shape[1] else waiting


@inlined
def _sift_nearest(
    sieve: Sieve, waiting: int, start: int, size: int, q: int, row: int, top: float, gauge: Gauge
) -> int:
    scores, ceiling, k = sieve.scores, sieve.ceilings[q, -1], sieve.found.slots.shape[1]
    if k == 1:
        ceiling = sieve.ceilings[q, 0] = min(ceiling, ceiling_of(sieve, top, gauge))
    elif ceiling == np.inf and size >= LANES + k:
        # Of k stretches each has a best score, so k scores reach the lowest of those.
        lowest, width = top, (size - LANES) // k
        for first in range(0, k * width, width):
            lowest = min(lowest, span_max(scores, row, first, first + width))
        if lowest > VACANT / 4:
            ceiling = ceiling_of(sieve, reached_by(k, scores, row, size, lowest, top, _HALVINGS), gauge)
    count = pick(scores, row, 0, size, least_score(sieve, ceiling, gauge), sieve.picked)
    if k > 1:
        for n in range(count):
            sieve.tops[0, n] = ceiling_of(sieve, scores[row, sieve.picked[n]], gauge)
        if len(sieve.pools):
            pool(sieve, q, count)
        else:
            insert_sorted(sieve.ceilings, q, sieve.tops, count)
    return enqueue(sieve, waiting, start, count, q, row, gauge)


@inlined
def _sift_classes(
    sieve: Sieve, waiting: int, start: int, size: int, q: int, row: int, top: float, gauge: Gauge
) -> int:
    spans, tops, ceilings, k = sieve.spans, sieve.tops, sieve.ceilings, sieve.ceilings.shape[1]
    least = least_score(sieve, ceilings[q, -1], gauge)
    count = _near_spans(sieve, size, row, least)
    if count > k + LANES:
        least = top
        for i in range(count):
            least = min(least, tops[0, i])
        for i in range(LANES):
            tops[0, count + i] = VACANT
        least = reached_by(k, tops, 0, count + -count % LANES, least, top, _HALVINGS)
    # The best spans go first, since they leave few of the others under the last ceiling.
    kept = 0
    for best_first in (True, False):
        floor = least if best_first else least_score(sieve, ceilings[q, -1], gauge)
        for i in range(count):
            if tops[0, i] >= floor and (best_first or tops[0, i] < least):
                label = sieve.tags[np.uint64(start + spans[0, i]), LABEL]
                own = _lower_class(sieve, q, label, ceiling_of(sieve, tops[0, i], gauge))
                spans[2, np.uint64(kept)], tops[1, np.uint64(kept)] = i, least_score(sieve, own, gauge)
                kept += tops[0, i] >= tops[1, np.uint64(kept)]
    least = least_score(sieve, ceilings[q, -1], gauge)
    for n in range(kept):
        i, floor = spans[2, n], max(tops[1, n], least)
        if tops[0, i] >= floor:
            sieve.picked[0], first, stop = spans[0, i], np.int64(spans[0, i]), np.int64(spans[1, i])
            count = pick(sieve.scores, row, first, stop, floor, sieve.picked) if stop - first > 1 else 1
            waiting = enqueue(sieve, waiting, start, count, q, row, gauge)
    return waiting


@inlined
def _near_spans(sieve: Sieve, size: int, row: int, least: float) -> int:
    """Note the runs that reach a score or, if that is quicker, the single slots. Returns their number."""
    scores, runs, spans, count = sieve.scores, sieve.runs, sieve.spans, 0
    if 2 * count_at_least(scores, row, 0, size, least) <= runs[-1]:
        count = pick(scores, row, 0, size, least, spans[0])
        for n in range(count):
            spans[1, n], sieve.tops[0, n] = spans[0, n] + 1, scores[row, spans[0, n]]
    else:
        for run in range(runs[-1]):
            place, best = np.uint64(count), span_max(scores, row, runs[run], runs[run + 1])
            spans[0, place], spans[1, place], sieve.tops[0, place] = runs[run], runs[run + 1], best
            count += best >= least
    return count


@inlined
def _lower_class(sieve: Sieve, q: int, label: int, ceiling: float) -> float:
    """Take in a ceiling, if it is under the one that its class has, or else the last. Returns the lower of the two."""
    ceilings, labels, last = sieve.ceilings, sieve.labels, np.uint64(sieve.ceilings.shape[1] - 1)
    place = np.uint64(place_of(labels, q, label))
    before = ceilings[q, place]
    if ceiling < before:
        ceilings[q, place], labels[q, place] = ceiling, label
        if place == last:
            highest = span_max(ceilings, q, 0, last + np.uint64(1))
            for base in range(0, ceilings.shape[1], STRETCH):
                passed = lanes_at_least(ceilings, q, base, ceilings.shape[1], highest)
                if passed:
                    place = np.uint64(base + lowest_bit(passed))
            ceilings[q, place], ceilings[q, last] = ceiling, highest
            labels[q, place], labels[q, last] = labels[q, last], labels[q, place]
    return min(ceiling, before)

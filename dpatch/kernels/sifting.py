"""Passing one cell's scores through a `Sieve`: for the nearest vector, the k nearest, or the k nearest classes."""

from typing import Any

import numpy as np

from dpatch.kernels.blocks import GROUP, LABEL, VACANT
from dpatch.kernels.jit import inlined
from dpatch.kernels.shortlist import place_of
from dpatch.kernels.sieve import QUEUE, Gauge, Sieve, ceiling_of, enqueue, least_score, settle
from dpatch.kernels.simd import LANES, STRETCH, count_at_least, lanes_at_least, lowest_bit, span_max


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
        if ceilings.shape[1] == 1:
            ceilings[q, 0] = min(ceilings[q, 0], ceiling_of(sieve, top, gauge))
        else:
            _lower_all(sieve, q, row, size, top, gauge)
        waiting = enqueue(sieve, waiting, start, 0, size, q, row, least_score(sieve, ceilings[q, -1], gauge))
    return settle(sieve, waiting) if waiting >= QUEUE else waiting


@inlined
def _lower_all(sieve: Sieve, q: int, row: int, size: int, top: float, gauge: Gauge) -> None:
    """Take in the ceilings of a whole cell."""
    scores, ceilings = sieve.scores, sieve.ceilings[q]
    least, k = least_score(sieve, ceilings[-1], gauge), len(ceilings)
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
            ceiling = ceiling_of(sieve, scores[row, np.uint64(base + lowest_bit(passed))], gauge)
            passed &= passed - 1
            before = np.float32(0)
            for i in range(k):
                before, ceilings[i] = ceilings[i], max(before, min(ceilings[i], ceiling))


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
        least = _reached_by(k, tops, 0, (count + LANES - 1) // LANES * LANES, least, top)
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
            waiting = enqueue(
                sieve, waiting, start, np.int64(spans[0, i]), np.int64(spans[1, i]), q, row, floor
            )
    return waiting


@inlined
def _near_spans(sieve: Sieve, size: int, row: int, least: float) -> int:
    """Note the runs that reach a score or, if that is quicker, the single slots. Returns their number."""
    scores, runs, spans, count = sieve.scores, sieve.runs, sieve.spans, 0
    if 2 * count_at_least(scores, row, 0, size, least) <= runs[-1]:
        for base in range(0, size, STRETCH):
            passed = lanes_at_least(scores, row, base, size, least)
            while passed:
                place, j = np.uint64(count), base + lowest_bit(passed)
                spans[0, place], spans[1, place], sieve.tops[0, place] = j, j + 1, scores[row, np.uint64(j)]
                count, passed = count + 1, passed & passed - 1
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


@inlined
def _reached_by(k: int, scores: np.ndarray, row: int, size: int, lowest: float, top: float) -> float:
    """A score that k of the row reach, and not many more. They are known to reach `lowest`."""
    for _ in range(4):
        middle: Any = (lowest + top) / np.float32(2)
        enough = count_at_least(scores, row, 0, size, middle) >= k
        lowest, top = middle if enough else lowest, top if enough else middle
    return lowest

"""Listing the scores that reach a floor."""

from typing import Any

import numpy as np

from dpatch.kernels.jit import inlined
from dpatch.kernels.simd import STRETCH, bit_count, count_at_least, lanes_at_least, lowest_bit

# Places are written so many at a time, needed or not, since a branch for each would often be guessed wrong.
# The list needs that many spare ones.
AT_A_TIME = 4


@inlined
def pick(scores: np.ndarray, row: int, first: int, stop: int, least: float, picked: np.ndarray) -> int:
    """Write the places of scores[row, first:stop] that are `least` or more. Returns their number."""
    count = 0
    for base in range(first, stop, STRETCH):
        passed = lanes_at_least(scores, row, base, stop, least)
        place, count = np.uint64(count), count + bit_count(passed)
        while True:
            for _ in range(AT_A_TIME):
                picked[place] = base + lowest_bit(passed)
                place, passed = place + np.uint64(1), passed & passed - 1
            if not passed:
                break
    return count


@inlined
def reached_by(
    k: int, scores: np.ndarray, row: int, size: int, lowest: float, top: float, halvings: int
) -> float:
    """A score that k of the row reach, and not many more. They are known to reach `lowest`."""
    for _ in range(halvings):
        middle: Any = (lowest + top) / np.float32(2)
        enough = count_at_least(scores, row, 0, size, middle) >= k
        lowest, top = middle if enough else lowest, top if enough else middle
    return lowest

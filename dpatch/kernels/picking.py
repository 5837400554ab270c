"""Listing the scores that reach a floor."""

import numpy as np

from dpatch.kernels.jit import inlined
from dpatch.kernels.simd import STRETCH, bit_count, lanes_at_least, lowest_bit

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

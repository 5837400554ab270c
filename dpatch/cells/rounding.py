"""A model's vectors as they are stored: a byte for each value, between its cell's least and greatest there."""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import ID
from dpatch.kernels.jit import compiled, inner


class Grids(NamedTuple):
    """A byte b stands for low + b · step."""

    lows: np.ndarray  # (cells, D) float32
    steps: np.ndarray


@compiled
def rounded(
    vectors: np.ndarray, tags: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes of each slot (slots, D), and the two arrays of the `Grids`."""
    levels, shape = np.zeros(vectors.shape, np.uint8), (len(starts) - 1, vectors.shape[1])
    lows, steps = np.full(shape, np.inf, np.float32), np.full(shape, -np.inf, np.float32)
    for cell in range(len(lows)):
        for slot in range(starts[cell], starts[cell + 1]):
            for d in range(vectors.shape[1] if tags[slot, ID] >= 0 else 0):
                lows[cell, d] = min(lows[cell, d], vectors[slot, d])
                steps[cell, d] = max(steps[cell, d], vectors[slot, d])
        for d in range(vectors.shape[1]):
            steps[cell, d] = max((steps[cell, d] - lows[cell, d]) / np.float32(255), np.float32(1e-30))
        for slot in range(starts[cell], starts[cell + 1]):
            for d in range(vectors.shape[1] if tags[slot, ID] >= 0 else 0):
                levels[slot, d] = np.int32(
                    (vectors[slot, d] - lows[cell, d]) / steps[cell, d] + np.float32(0.5)
                )
    return levels, lows, steps


def restored(levels: np.ndarray, first: int, starts: np.ndarray, grids: Grids) -> np.ndarray:
    """The vectors of the slots from `first` on."""
    # Unlike Numba, NumPy asks for huge pages, which are far quicker to touch.
    _restore(levels, first, starts, grids, vectors := np.empty(levels.shape, np.float32))
    return vectors


@inner
def _restore(levels: np.ndarray, first: int, starts: np.ndarray, grids: Grids, vectors: np.ndarray) -> None:
    cell = 0
    for row in range(len(levels)):
        while starts[cell + 1] <= first + row:
            cell += 1
        for d in range(levels.shape[1]):
            vectors[row, d] = grids.lows[cell, d] + np.float32(levels[row, d]) * grids.steps[cell, d]

"""Resizes a grid of vectors as PyTorch's `interpolate` does with `align_corners=False`.

Output i of m lies at (i + ½) n / m − ½ among n inputs. Without antialiasing, the cubic kernel (Keys 1981)
has a = −0.75 and the border is repeated. With it, a = −0.5, a kernel is stretched when shrinking, and
what falls outside is dropped.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

Kernel = Callable[[np.ndarray], np.ndarray]


def bicubic(grid: np.ndarray, shape: tuple[int, int], antialias: bool = False) -> np.ndarray:
    """(rows, columns, width) → (*shape, width)."""
    return _resize(grid, shape, _catmull_rom if antialias else _sharp_cubic, antialias)


def bilinear(grid: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(rows, columns, width) → (*shape, width), antialiased."""
    return _resize(grid, shape, _triangle, True)


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.select([x <= 1, x < 2], [near, far])


def _sharp_cubic(x: np.ndarray) -> np.ndarray:
    return _cubic(x, -0.75)


def _catmull_rom(x: np.ndarray) -> np.ndarray:
    return _cubic(x, -0.5)


def _triangle(x: np.ndarray) -> np.ndarray:
    return np.maximum(1 - x, 0)


@lru_cache(maxsize=256)
def _weights(inputs: int, outputs: int, kernel: Kernel, antialias: bool) -> csr_array:
    """(outputs, inputs). Sparse, since a dense product would start the threads of BLAS."""
    centres = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    taps = np.arange(inputs) if antialias else np.arange(-2, inputs + 2)
    stretch = max(inputs / outputs, 1) if antialias else 1
    weights = np.zeros((inputs, outputs))
    np.add.at(weights, taps.clip(0, inputs - 1), kernel(np.abs(taps[:, None] - centres) / stretch))
    return csr_array((weights / weights.sum(axis=0)).T.astype(np.float32))


def _resize(grid: np.ndarray, shape: tuple[int, int], kernel: Kernel, antialias: bool) -> np.ndarray:
    for length in shape:
        if length != len(grid):
            flat = _weights(len(grid), length, kernel, antialias) @ grid.reshape(len(grid), -1)
            grid = flat.reshape(length, *grid.shape[1:])
        grid = grid.swapaxes(0, 1)
    return grid

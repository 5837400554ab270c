"""Tangent vectors of patches (Kölsch et al., section 2.2).

With gradients gx, gy, and x, y measured from the patch's centre, they are: the shifts gx and gy;
scale x·gx + y·gy; rotate y·gx − x·gy; stretch x·gx − y·gy; shear y·gx + x·gy; brightness, a constant;
and thickness gx² + gy².
"""

import numpy as np

from dpatch.features.planes import sobel
from dpatch.kernels.jit import compiled, inner
from dpatch.settings import TANGENTS, Settings


def chosen_tangents(settings: Settings) -> list[int]:
    """Numbers in TANGENTS. Brightness does not change a Sobel or normalised patch, so it has none there."""
    if settings.distance != "tangent":
        return []
    idle = "brightness" if settings.sobel or settings.normalise else None
    return [number for number, name in enumerate(TANGENTS) if name in settings.tangents and name != idle]


def tangents_of(patches: np.ndarray, settings: Settings) -> np.ndarray:
    """(n, L, P) for patches (n, P)."""
    size = settings.patch_size
    tangents = _all_tangents(patches.reshape(len(patches), size, size, -1))
    chosen = chosen_tangents(settings)
    if len(chosen) < len(TANGENTS):
        tangents = tangents[:, chosen]
    return tangents - tangents.mean(axis=2, keepdims=True) if settings.normalise else tangents


@compiled
def _all_tangents(patches: np.ndarray) -> np.ndarray:
    count, size, _, channels = patches.shape
    tangents = np.empty((count, 8, size * size * channels), np.float32)
    for i in range(count):
        gradients, j = sobel(patches[i]), 0
        for row in range(size):
            for column in range(size):
                y, x = np.float32(row - (size - 1) / 2), np.float32(column - (size - 1) / 2)
                for c in range(channels):
                    gx, gy = gradients[row, column, c], gradients[row, column, channels + c]
                    tangents[i, 0, j], tangents[i, 1, j] = gx, gy
                    tangents[i, 2, j], tangents[i, 3, j] = x * gx + y * gy, y * gx - x * gy
                    tangents[i, 4, j], tangents[i, 5, j] = x * gx - y * gy, y * gx + x * gy
                    tangents[i, 6, j], tangents[i, 7, j] = 1, gx * gx + gy * gy
                    j += 1
    return tangents


@inner
def orthonormalise(rows: np.ndarray) -> None:
    """Gram-Schmidt on the tangents rows[:, 1:] of each query, in place. One that adds nothing becomes null.

    The span of the tangents is kept below the whole space, where every distance would be 0.
    """
    dimensions = rows.shape[2]
    for q in range(len(rows)):
        rank = 0
        for t in range(1, rows.shape[1]):
            before = _dot(rows, q, t, t)
            for _ in range(2):  # The second round removes what rounding left of the first.
                for earlier in range(1, t):
                    along = _dot(rows, q, t, earlier)
                    for d in range(dimensions):
                        rows[q, t, d] -= along * rows[q, earlier, d]
            after = _dot(rows, q, t, t)
            useful = after > 1e-6 * before and after > 1e-12 and rank < dimensions - 1
            gain = np.float32(1 / np.sqrt(after) if useful else 0)
            rank += useful
            for d in range(dimensions):
                rows[q, t, d] *= gain


@inner
def _dot(rows: np.ndarray, q: int, first: int, second: int) -> np.float32:
    total = np.float32(0)
    for d in range(rows.shape[2]):
        total += rows[q, first, d] * rows[q, second, d]
    return total

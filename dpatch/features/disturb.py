"""Relit and partly covered copies of images, which show how robust a recipe is."""

import numpy as np

from dpatch.features.planes import resized, warped
from dpatch.kernels.jit import plain

_LEAVES = 40


def disturbed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image (H, W, C) under uneven light, with a quarter of it behind clutter."""
    height, width, channels = image.shape
    y, x = np.linspace(-0.5, 0.5, height)[:, None, None], np.linspace(-0.5, 0.5, width)[None, :, None]
    light = rng.uniform(0.6, 1.3) * (1 + rng.uniform(-0.5, 0.5) * y + rng.uniform(-0.5, 0.5) * x)
    result = plain(image * light)
    rows, columns = max(height // 2, 1), max(width // 2, 1)
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    result[top : top + rows, left : left + columns] = resized(_clutter(channels, rng), (rows, columns))
    return result


def shaken(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image as another photograph of the same thing might be: turned, moved, and lit otherwise."""
    signs, side = rng.choice([-1, 1], 5), min(image.shape[:2])
    moved = warped(image, 0.2 * signs[0], 1 + 0.1 * signs[1], tuple(0.03 * side * signs[2:4]))
    return plain(np.clip(moved * (1 + 0.2 * signs[4]) + 0.01 * rng.standard_normal(image.shape), 0, 1))


def _clutter(channels: int, rng: np.random.Generator) -> np.ndarray:
    """Discs of all sizes on top of each other, with some grain: the dead-leaves model of a photograph."""
    y, x = np.mgrid[:64, :64] / 64
    clutter = np.full((64, 64, channels), rng.random())
    for radius in 0.7 / np.arange(1, _LEAVES + 1) ** 0.7:
        clutter[np.hypot(y - rng.random(), x - rng.random()) < radius] = (
            rng.random() * 0.7 + rng.random(channels) * 0.3
        )
    return plain(clutter + 0.03 * rng.standard_normal((64, 64, 1)))

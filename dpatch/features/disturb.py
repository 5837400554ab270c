"""Relit and partly covered copies of images, which show how robust a recipe is."""

import numpy as np

from dpatch.features.planes import resized, turned
from dpatch.kernels.jit import plain


def disturbed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image (H, W, C) under uneven light, with a fifth of it covered by a turned piece of itself."""
    height, width = image.shape[:2]
    y, x = np.linspace(-0.5, 0.5, height)[:, None, None], np.linspace(-0.5, 0.5, width)[None, :, None]
    light = rng.uniform(0.7, 1.2) * (1 + rng.uniform(-0.4, 0.4) * y + rng.uniform(-0.4, 0.4) * x)
    result = plain(image * light + rng.uniform(-0.05, 0.1))
    rows, columns = (max(round(side * 0.2**0.5), 1) for side in (height, width))
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    # Shrunk and in negative, the cover has real structure but none that speaks for the image's class.
    cover = 1 - resized(turned(image, int(rng.integers(2, 8))), (rows, columns))
    result[top : top + rows, left : left + columns] = cover
    return result

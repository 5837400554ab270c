"""Pictures with detail at several scales, each unlike the others."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

WIDTH, HEIGHT = 120, 90


def scene(seed):
    noise = np.random.default_rng(seed).normal(size=(2, HEIGHT, WIDTH))
    values = gaussian_filter(noise[0], 2) + 2 * gaussian_filter(noise[1], 5)
    return Image.fromarray(np.clip(128 + 220 * values, 0, 255).astype(np.uint8))


def write_scenes(root, count=12):
    """Scene n is `root/even/n.png` or `root/odd/n.png`. Returns the paths."""
    paths = [root / ("even", "odd")[seed % 2] / f"{seed}.png" for seed in range(count)]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        scene(seed).save(path)
    return paths

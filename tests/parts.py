"""Drawn washers, good or with a defect, and a set of them in MVTec's layout."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

SIDE = 64


def washer(seed, kind="good", side=SIDE):
    """The image as bytes, and the mask of its `kind` of defect: good, spot or scratch."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((side, side)) + 0.5) / side - 0.5 + rng.uniform(-0.02, 0.02, (2, 1, 1))
    radius = np.hypot(y, x)
    ring = np.clip(side * np.minimum(0.42 - radius, radius - 0.14), 0, 1)
    metal = 0.7 + 0.05 * np.cos(70 * radius) + rng.uniform(-0.1, 0.1) * x
    image = 0.15 + ring * (metal - 0.15) + 0.04 * gaussian_filter(rng.normal(size=y.shape), 0.7)
    place = (x + 1j * y) * np.exp(1j * rng.uniform(0, 2 * np.pi)) - 0.28
    mask = {
        "good": radius < 0,
        "spot": np.abs(place) < 0.06,
        "scratch": (np.abs(place.real) < 0.1) & (np.abs(place.imag - place.real / 3) < 0.018),
    }[kind]
    return np.rint(255 * np.clip(np.where(mask, 0.3 * image, image), 0, 1)).astype(np.uint8), mask


def washers(seeds, kind="good", side=SIDE):
    return np.stack([washer(seed, kind, side)[0] for seed in seeds])


def write_parts(root, train=30, test=6, side=SIDE):
    """`root/train/good/000.png`, `root/test/KIND/000.png` and `root/ground_truth/KIND/000_mask.png`, and so on."""
    folders = [("train", "good", train), *(("test", kind, test) for kind in ("good", "spot", "scratch"))]
    for first, (part, kind, count) in enumerate(folders):
        for number in range(count):
            image, mask = washer([first, number], kind, side)
            files = {f"{part}/{kind}/{number:03d}.png": image}
            files |= {f"ground_truth/{kind}/{number:03d}_mask.png": mask} if mask.any() else {}
            for name, pixels in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / name)
    return root

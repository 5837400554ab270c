"""Synthetic defects, which show how well a recipe would find real ones."""

import numpy as np

from dpatch.features.planes import grey_of, resized
from dpatch.kernels.jit import plain

# Half the length of a defect, as a share of the image's side.
_SIZES, _STAIN_SIZES = (0.015, 0.1), (0.015, 0.3)

_COARSE = (32, 32)


def _site(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(y, x), where the image has detail, as a part has and its background mostly has not."""
    detail = resized(np.hypot(*np.gradient(np.pad(grey_of(image), 1, "edge")))[:, :, None], _COARSE)
    weights = np.minimum(detail, np.quantile(detail, 0.9)).ravel().astype(np.float64) ** 3 + 1e-30
    cell = np.unravel_index(rng.choice(len(weights), p=weights / weights.sum()), _COARSE)
    return (cell + rng.random(2)) / _COARSE * image.shape[:2]


def _moved(image: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    channels = (
        ndimage.map_coordinates(one, [y, x], order=1, mode="mirror") for one in image.transpose(2, 0, 1)
    )
    return np.stack(list(channels), axis=2)


def with_defect(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image (H, W, C) with a scratch, a stain, a dent or a piece that lay somewhere else."""
    from scipy import ndimage

    height, width, channels = image.shape
    kind, (smallest, largest) = int(rng.integers(4)), _SIZES
    if kind == 1:
        smallest, largest = _STAIN_SIZES
    share_of_side = smallest * (largest / smallest) ** rng.random()
    radius = max((height * width) ** 0.5 * share_of_side, 2.0)
    site, angle = _site(image, rng), rng.uniform(0, 2 * np.pi)
    rows, columns = (
        slice(max(int(at - 2 * radius), 0), min(int(at + 2 * radius) + 1, side))
        for at, side in zip(site, (height, width), strict=True)
    )
    y, x = np.mgrid[rows, columns]
    place = ((x - site[1]) + 1j * (y - site[0])) * np.exp(1j * angle) / radius
    rough = ndimage.gaussian_filter(rng.standard_normal(y.shape), radius / 5)
    rough /= rough.std() + 1e-12
    blob = np.clip(4 * (1 - np.hypot(place.real, place.imag * rng.uniform(1, 2)) + 0.2 * rough), 0, 1)
    old = image[rows, columns]
    shade = np.exp(rng.choice([-1, 1]) * rng.uniform(0.3, 0.8) + 0.1 * rng.standard_normal(channels))
    if kind == 0:
        across = np.abs(place.imag + rng.uniform(-0.2, 0.2) * place.real**2 + 0.03 * rough) * radius
        share = np.clip(1 + 0.05 * radius - across, 0, 1) * np.clip(2 - np.abs(place.real), 0, 1)
        new = (old + 0.05) * shade**1.5 - 0.05
    elif kind == 1:
        # The larger a stain, the fainter.
        share = blob * np.clip(0.7 + 0.2 * rough, 0, 1) * min(0.06 / share_of_side, 1) ** 0.5
        new = (old + 0.05) * shade - 0.05
    elif kind == 2:
        push = 0.6 * radius * np.exp(-2 * np.abs(place) ** 2) * (1 + 0.3 * rough)
        share, new = np.ones(y.shape), _moved(image, y + push * np.sin(angle), x + push * np.cos(angle))
    else:
        source = (place + 1.5 * np.exp(1j * rng.uniform(0, 2 * np.pi))) * radius
        near, far = (site[0] + source.imag, site[1] + source.real), _site(image, rng) - site
        share, new = blob, _moved(image, *(near if rng.random() < 0.5 else (y + far[0], x + far[1])))
    result = plain(image).copy()
    result[rows, columns] = np.clip(old + share[:, :, None] * (new - old), 0, 1)
    return result

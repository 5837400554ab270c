"""Whether the things in some images lie alike, or turned in many ways."""

from collections.abc import Sequence

import numpy as np

from dpatch.features.planes import grey_of, resized, turned

_SIDE, _CELLS, _DIRECTIONS = 96, 8, 4


def thumbnail(image: np.ndarray) -> np.ndarray:
    return resized(grey_of(image)[:, :, None], (_SIDE, _SIDE))


def _layout(image: np.ndarray) -> np.ndarray:
    """Of a thumbnail: where it has edges of each direction, as a unit vector. Corners would not survive a turn."""
    down, across = np.gradient(image[:, :, 0])
    angles = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    slopes = (across[:, :, None] * np.cos(angles) + down[:, :, None] * np.sin(angles)) ** 2
    slopes *= np.hypot(*(np.indices(down.shape) - (_SIDE - 1) / 2))[:, :, None] < 0.48 * _SIDE
    edges = np.sqrt(resized(slopes, (_CELLS, _CELLS))).ravel()
    return edges / (np.linalg.norm(edges) + 1e-12)


def unlikeness(thumbnails: Sequence[np.ndarray], copies: Sequence[int]) -> float:
    """The mean squared distance between two images' layouts, once the second is the best of its `copies`."""
    layouts = np.array([[_layout(turned(image, copy)) for copy in copies] for image in thumbnails])
    distances = 2 - 2 * np.einsum("id,jcd->ijc", layouts[:, 0], layouts).max(axis=2)
    return float(np.maximum(distances[~np.eye(len(layouts), dtype=np.bool_)], 0).mean())

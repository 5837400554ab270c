"""Finding a query within an image: patch matches vote for a place, and the pixels then settle it.

A place is a box (x, y, width, height) in pixels of the working image that holds it.
"""

import numpy as np
from scipy import ndimage

from dpatch.features.planes import resized, scaled_shape

# Queries are compared at no more than this many pixels.
TEMPLATE_AREA = 1600

# Votes agree if they put the query's centre within this share of its side, and its size within this ratio.
_CELL, _SIZE_STEP = 0.08, 1.2
_BLURS = (1.5, 1.5, 1.5, 0, 0, 0, 0, 0)


def voted_places(
    voters: np.ndarray, images: np.ndarray, places: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A Hough transform. Each match is a patch of the query (`voters`) that puts it at a place in an image.

    Returns up to `count` images, the best first, with the place that won in each and its votes. A patch
    votes once for a place, however many of its matches agree, and to the four nearest cells.
    """
    if not len(images):
        return images, places, weights
    steps = np.rint(np.log(places[:, 2] * places[:, 3]) / 2 / np.log(_SIZE_STEP))
    cells = (places[:, :2] + places[:, 2:] / 2) / np.maximum(_CELL * _SIZE_STEP**steps, 1.5)[:, None]
    x, y = (np.floor(cells).astype(np.int64)[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2).T
    rows = np.repeat(np.arange(len(images)), 4)
    keys = (images[rows] << 32) + (steps[rows].astype(np.int64) % 256 << 24) + (y % 4096 << 12) + x % 4096
    bins = np.unique(keys, return_inverse=True)[1]
    once = np.unique(bins * (voters.max() + 1) + voters[rows], return_index=True)[1]
    bins, rows = bins[once], rows[once]
    votes = np.bincount(bins, weights[rows])
    owners = np.zeros(len(votes), np.int64)
    owners[bins] = images[rows]
    order = np.argsort(-votes, kind="stable")
    best = order[np.sort(np.unique(owners[order], return_index=True)[1])[:count]]
    means = np.stack([np.bincount(bins, weights[rows] * side)[best] for side in places[rows].T], axis=1)
    return owners[best], means / votes[best, None], votes[best]


def template_of(image: np.ndarray) -> np.ndarray:
    """A small grey copy (h, w) of a query (H, W, channels)."""
    height, width = image.shape[:2]
    shape = scaled_shape(height, width, min((TEMPLATE_AREA / (height * width)) ** 0.5, 1))
    return resized(image.mean(axis=2, keepdims=True), (max(shape[0], 2), max(shape[1], 2)))[:, :, 0]


def edges_of(grey: np.ndarray) -> np.ndarray:
    """(2, h, w): gradients, damped so that one strong outline cannot outweigh all that lies within it."""
    gradients = np.array(np.gradient(grey))
    strength = np.hypot(*gradients)
    return gradients / np.sqrt(strength + strength.mean() + 1e-6)


def align(template: np.ndarray, image: np.ndarray, place: np.ndarray) -> tuple[float, np.ndarray]:
    """Move and scale a place until it fits the template (Lucas and Kanade), whatever brightness and contrast.

    Returns the similarity there, and the place. The similarity is the cosine between the two sets of edges,
    at the template's resolution: a place that is tiny, or partly outside the image, explains few of them.
    """
    height, width = template.shape
    shape = scaled_shape(image.shape[0], image.shape[1], min(width / place[2], 1))
    grey = resized(image.mean(axis=2, keepdims=True), shape)[:, :, 0]
    zoom = np.array(shape) / image.shape[:2]
    grid = np.mgrid[:height, :width] - np.array([height - 1, width - 1])[:, None, None] / 2
    centre, step = (place[:2] + place[2:] / 2)[::-1], place[:1:-1] / (height, width)
    edges, best = edges_of(template), (-1.0, place)
    for blur in _BLURS:
        at = (centre[:, None, None] + step[:, None, None] * grid) * zoom[:, None, None] - 0.5
        inside = (
            np.abs(at - (np.array(shape)[:, None, None] - 1) / 2) < np.array(shape)[:, None, None] / 2
        ).all(0)
        seen = ndimage.map_coordinates(grey, at, order=1, mode="nearest")
        found = edges_of(seen) * inside
        similarity = float((found * edges).sum() / max(np.linalg.norm(found) * np.linalg.norm(edges), 1e-12))
        if similarity > best[0]:
            sides = step * (height, width)
            best = min(similarity, 1.0), np.concatenate([(centre - sides / 2)[::-1], sides[::-1]])
        wanted, seen = (ndimage.gaussian_filter(own, blur) if blur else own for own in (template, seen))
        down, right = np.gradient(seen)
        terms = np.stack([down, right, down * grid[0] + right * grid[1], seen, np.ones_like(seen)])[:, inside]
        *move, growth, gain, _ = np.linalg.solve(terms @ terms.T + 1e-9 * np.eye(5), terms @ wanted[inside])
        if gain < 0.02 or max(*np.abs(move), abs(growth) * width / 2) < 0.02 * gain and not blur:
            break
        centre = centre + step * np.clip(np.array(move) / gain, -2, 2)
        step = step * (1 + np.clip(growth / gain, -0.08, 0.08))
    return best

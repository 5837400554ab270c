"""Finding a query within an image: patch matches vote for a place, and the pixels then settle it.

A place is a box (x, y, width, height) in pixels of the working image that holds it.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dpatch.features.planes import grey_of, resized, scaled_shape

# Queries are compared at no more than this many pixels.
TEMPLATE_AREA = 1600

# Votes agree if they put the query's centre within this share of its side, and its size within this ratio.
_CELL, _SIZE_STEP = 0.08, 1.2
_BLURS = (1.5, 1.5, 1.5, 0, 0, 0, 0, 0)

# Further places are sought among so many cells for each, since neighbouring cells share their votes.
_CELLS_OF_A_PLACE = 30


class Fit(NamedTuple):
    similarity: float
    place: np.ndarray
    angle: float = 0.0  # of the template about the place's centre, anticlockwise, in radians


def is_near(place: np.ndarray, other: np.ndarray) -> bool:
    """Whether `align` would take both to the same place."""
    return bool(np.abs(place - other).max() < 0.1 * place[2:].min())


def _overlaps(places: np.ndarray, place: np.ndarray) -> np.ndarray:
    """(n,): what each of `places` (n, 4) has in common with `place`, as a share of the smaller of the two."""
    ends = np.minimum(places[:, :2] + places[:, 2:], place[:2] + place[2:])
    common = np.maximum(ends - np.maximum(places[:, :2], place[:2]), 0).prod(axis=1)
    return common / np.minimum(places[:, 2:].prod(axis=1), place[2:].prod())


def separate(images: np.ndarray, places: np.ndarray, count: int, most: float) -> list[int]:
    """The rows of up to `count` places, none of which overlaps an earlier one in its image by over `most`."""
    rows, chosen = np.arange(len(places)), list[int]()
    while len(rows) and len(chosen) < count:
        first, rows = int(rows[0]), rows[1:]
        rows = rows[(images[rows] != images[first]) | (_overlaps(places[rows], places[first]) <= most)]
        chosen.append(first)
    return chosen


def voted_places(
    voters: np.ndarray, images: np.ndarray, places: np.ndarray, weights: np.ndarray, count: int, more: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A Hough transform. Each match is a patch of the query (`voters`) that puts it at a place in an image.

    Returns images, places and votes, the best first: the place that won in each of `count` images, and any
    other among the `more` best of all. A patch votes once for a place, however many of its matches agree,
    and to the four nearest cells.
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
    means = np.stack([np.bincount(bins, weights[rows] * side) / votes for side in places[rows].T], axis=1)
    if more:
        top = order[: _CELLS_OF_A_PLACE * more]
        best = np.union1d(best, top[separate(owners[top], means[top], more, 0.5)])
        best = best[np.argsort(-votes[best], kind="stable")]
    return owners[best], means[best], votes[best]


def template_of(image: np.ndarray) -> np.ndarray:
    """A small grey copy (h, w) of a query (H, W, channels)."""
    height, width = image.shape[:2]
    shape = scaled_shape(height, width, min((TEMPLATE_AREA / (height * width)) ** 0.5, 1))
    return resized(image.mean(axis=2, keepdims=True), (max(shape[0], 2), max(shape[1], 2)))[:, :, 0]


def _gradients(grey: np.ndarray) -> np.ndarray:
    """(2, h, w): as `np.gradient`, whose checks take longer than the work on so few pixels."""
    gradients = np.empty((2, *grey.shape), grey.dtype)
    for out, values in ((gradients[0], grey), (gradients[1].T, grey.T)):
        out[1:-1] = (values[2:] - values[:-2]) / 2
        out[0], out[-1] = values[1] - values[0], values[-1] - values[-2]
    return gradients


def edges_of(grey: np.ndarray) -> np.ndarray:
    """(2, h, w): gradients, damped so that one strong outline cannot outweigh all that lies within it."""
    gradients = _gradients(grey)
    strength = np.sqrt(gradients[0] ** 2 + gradients[1] ** 2)
    return gradients / np.sqrt(strength + strength.mean() + 1e-6)


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    return min(float((first * second).sum() / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-12)), 1)


def rotation(angle: float) -> np.ndarray:
    """(2, 2): turns offsets (y, x) anticlockwise."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def align(
    template: np.ndarray,
    image: np.ndarray,
    place: np.ndarray,
    angle: float | None = None,
    hopeless: float = -1,
) -> Fit:
    """Move and scale a place until it fits the template (Lucas and Kanade), whatever brightness and contrast.

    Given an `angle` to start from, it tilts the place too. It gives up if two steps leave it below `hopeless`.
    The similarity is the cosine between the two sets of edges, at the template's resolution: a place that
    is tiny, or partly outside the image, explains few of them.
    """
    height, width = template.shape
    shape = scaled_shape(image.shape[0], image.shape[1], min(width / place[2], 1))
    grey = resized(grey_of(image)[:, :, None], shape)[:, :, 0]
    zoom = np.array(shape) / image.shape[:2]
    grid = np.mgrid[:height, :width] - np.array([height - 1, width - 1])[:, None, None] / 2
    centre, step = (place[:2] + place[2:] / 2)[::-1], place[:1:-1] / (height, width)
    edges, best, tilt = edges_of(template), Fit(-1.0, place), angle or 0.0
    blurred = {blur: ndimage.gaussian_filter(template, blur) for blur in set(_BLURS)}
    for steps, blur in enumerate(_BLURS):
        offsets = (rotation(tilt) @ grid.reshape(2, -1)).reshape(grid.shape) if tilt else grid
        at = (centre[:, None, None] + step[:, None, None] * offsets) * zoom[:, None, None] - 0.5
        inside = (at > -0.5).all(axis=0) & (at[0] < shape[0] - 0.5) & (at[1] < shape[1] - 0.5)
        seen = ndimage.map_coordinates(grey, at, order=1, mode="nearest")
        similarity = cosine(edges_of(seen) * inside, edges)
        if similarity > best.similarity:
            sides = step * (height, width)
            best = Fit(similarity, np.concatenate([(centre - sides / 2)[::-1], sides[::-1]]), tilt)
        if steps >= 2 and best.similarity < hopeless:
            break
        seen = ndimage.gaussian_filter(seen, blur) if blur else seen
        down, right = _gradients(seen)
        tilting = [] if angle is None else [right * grid[0] - down * grid[1]]
        terms = np.stack([down, right, down * grid[0] + right * grid[1], *tilting, seen, np.ones_like(seen)])
        terms = (terms * inside).reshape(len(terms), -1)
        *change, gain, _ = np.linalg.solve(
            terms @ terms.T + 1e-9 * np.eye(len(terms)), terms @ blurred[blur].ravel()
        )
        move, (growth, turn) = np.array(change[:2]), [*change[2:], 0][:2]
        reach = max(*np.abs(move), abs(growth) * width / 2, abs(turn) * width / 2)
        if gain < 0.02 or reach < 0.02 * gain and not blur:
            break
        centre = centre + step * np.clip(move / gain, -2, 2)
        step = step * (1 + np.clip(growth / gain, -0.08, 0.08))
        tilt += float(np.clip(turn / gain, -0.06, 0.06))
    return best

"""Where patches are taken. A point is (scale, y, x): a plane's number, and a patch's centre in that plane."""

import numpy as np

from dpatch.features.planes import Plane
from dpatch.features.salient import saliency
from dpatch.kernels.jit import compiled, plain
from dpatch.settings import Settings

# Rows and columns of the uniform grid of Deselaers et al.
GRID = (15, 20)

# The kinds of point that need only the planes' shapes.
LATTICES = {"grid", "dense", "even", "tapered"}

# A patch's id packs its image, copy, scale, y and x into these numbers of bits, the image highest.
_ID_BITS = (27, 3, 5, 14, 14)
_ID_SHIFTS = np.cumsum((0, *_ID_BITS[:0:-1]))[::-1]
MOST_IMAGES, IMAGE_SHIFT = 2 ** _ID_BITS[0], int(_ID_SHIFTS[0])


def patch_ids(image: int, copy: int, points: np.ndarray) -> np.ndarray:
    return (
        (image << _ID_SHIFTS[0]) + (copy << _ID_SHIFTS[1]) + points.astype(np.int64) @ (1 << _ID_SHIFTS[2:])
    )


def patch_places(ids: np.ndarray) -> np.ndarray:
    """(..., 5): the image, copy, scale, y and x of each id."""
    return (ids[..., None] >> _ID_SHIFTS) & ((1 << np.array(_ID_BITS)) - 1)


def find_points(planes: list[Plane], settings: Settings) -> np.ndarray:
    """(n, 3) int16, and never empty: an image with nothing to find gets its centre."""
    found = []
    if "variance" in settings.points:
        found.append(variance_points(planes, settings))
    if "even" in settings.points:
        found.append(_even_points(planes, settings))
    for scale, plane in enumerate(planes):
        if "salient" in settings.points:
            found.append(_salient_points(scale, plane, settings))
        if "grid" in settings.points:
            cells = zip(plane.shape, GRID, strict=True)
            found.append(_lattice(scale, *((2 * np.arange(n) + 1) * side // (2 * n) for side, n in cells)))
        if "dense" in settings.points:
            found.append(_lattice(scale, *(_centres(side, settings) for side in plane.shape)))
        if "tapered" in settings.points:
            coarser = settings.scales[scale] / settings.scales[0] if settings.scales else 1
            stride = max(round(settings.stride / coarser**0.5), 1)
            found.append(_lattice(scale, *(_centres(side, settings, stride) for side in plane.shape)))
    points = np.concatenate(found)
    return points if len(points) else np.array([[0, *(side // 2 for side in planes[0].shape)]], np.int16)


def _even_points(planes: list[Plane], settings: Settings) -> np.ndarray:
    """The dense points, each plane's lattice thinned by one factor until there are at most `patches`."""
    axes = [[_centres(side, settings) for side in plane.shape] for plane in planes]
    share = min(settings.patches / sum(len(rows) * len(columns) for rows, columns in axes), 1)

    def thinned(centres: np.ndarray, count: float) -> np.ndarray:
        kept = min(max(int(count), 1), len(centres))
        return centres[(2 * np.arange(kept) + 1) * len(centres) // (2 * kept)]

    lattices = []
    for scale, (rows, columns) in enumerate(axes):
        some = thinned(rows, len(rows) * share**0.5)
        lattices.append(_lattice(scale, some, thinned(columns, share * len(rows) * len(columns) / len(some))))
    return np.concatenate(lattices)[: settings.patches]


def variance_points(planes: list[Plane], settings: Settings) -> np.ndarray:
    """The points of most variance: those that pass the threshold, within the least and the most allowed."""
    lattices, variances = [], []
    for scale, plane in enumerate(planes):
        rows, columns = (_centres(side, settings) for side in plane.shape)
        lattices.append(_lattice(scale, rows, columns))
        variances.append(local_variance(plain(plane.grey), rows, columns, settings.patch_size).ravel())
    variance = np.concatenate(variances)
    passing = int(np.count_nonzero(variance > settings.threshold))
    count = min(max(passing, settings.least_patches), settings.patches, len(variance))
    return np.concatenate(lattices)[_largest(variance, count)]


@compiled
def local_variance(grey: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """The variance of each square grey[y : y + size, x : x + size], from summed-area tables."""
    tables = np.zeros((grey.shape[0] + 1, grey.shape[1] + 1, 2))
    for y in range(grey.shape[0]):
        total, squares = 0.0, 0.0
        for x in range(grey.shape[1]):
            value = np.float64(grey[y, x]) - grey[0, 0]
            total, squares = total + value, squares + value * value
            tables[y + 1, x + 1, 0] = tables[y, x + 1, 0] + total
            tables[y + 1, x + 1, 1] = tables[y, x + 1, 1] + squares
    variance = np.empty((len(rows), len(columns)), np.float32)
    for i, y in enumerate(rows):
        for j, x in enumerate(columns):
            down, right = y + size, x + size
            total = tables[down, right, 0] - tables[y, right, 0] - tables[down, x, 0] + tables[y, x, 0]
            squares = tables[down, right, 1] - tables[y, right, 1] - tables[down, x, 1] + tables[y, x, 1]
            variance[i, j] = max(squares / size**2 - (total / size**2) ** 2, 0)
    return variance


def _salient_points(scale: int, plane: Plane, settings: Settings) -> np.ndarray:
    (height, width), pad = plane.shape, settings.patch_size // 2
    strength = saliency(plain(plane.grey[pad : pad + height, pad : pad + width])).ravel()
    # The floor keeps out the rounding noise of a flat image.
    ends = np.flatnonzero(strength > 1e-4)
    best = ends[_largest(strength[ends], min(settings.salient_points, len(ends)))]
    return np.stack([np.full_like(best, scale), best // width, best % width], axis=1).astype(np.int16)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest values, in order of position. Ties go to the first."""
    if count == len(values):
        return np.arange(count)
    cut = np.partition(values, -count)[-count]
    chosen = values > cut
    chosen[np.flatnonzero(values == cut)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


def _centres(side: int, settings: Settings, stride: int = 0) -> np.ndarray:
    """Along one axis, the centres of the patches that stay within the margin."""
    size, stride = settings.patch_size, stride or settings.stride
    first = max(size // 2 - settings.margin, 0)
    last = min(side - size + size // 2 + settings.margin, side - 1)
    if last < first:
        return np.array([side // 2])
    return np.arange(first + (last - first) % stride // 2, last + 1, stride)


def _lattice(scale: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    points = np.empty((len(rows), len(columns), 3), np.int16)
    points[..., 0], points[..., 1], points[..., 2] = scale, rows[:, None], columns
    return points.reshape(-1, 3)

"""Maps that are finer than a tile: each tile's scores on a few cells, and all tiles' cells joined."""

import math
import tempfile
from collections.abc import Callable, Iterator

import numpy as np

_BAND_VALUES = 2**22


def cell_scores(
    shares: np.ndarray, boxes: np.ndarray, scales: np.ndarray, total: np.ndarray, cells: int
) -> np.ndarray:
    """(cells, cells, classes): the score that a tile would have if all of it were like each cell.

    A cell takes the mean of the `shares` (n, classes) of each scale's patches that reach into it. The mean over
    the cells is the tile's `total`.
    """
    scores, edges = np.zeros((cells * cells, len(total))), np.arange(cells + 1, dtype=np.float32) / cells
    boxes, shares = boxes.astype(np.float32), shares.astype(np.float32)
    for scale in np.flatnonzero(np.bincount(scales)) if len(shares) else ():
        own, given = boxes[scales == scale], shares[scales == scale]
        down, across = (
            np.diff(np.clip(edges[:, None], own[:, axis], own[:, axis] + own[:, axis + 2]), axis=0)
            for axis in (1, 0)
        )
        overlaps = (down[:, None] * across).reshape(cells * cells, -1)
        reach = overlaps.sum(axis=1, keepdims=True)
        scores += len(own) * np.where(
            reach > 0, overlaps @ given / np.maximum(reach, 1e-30), given.mean(axis=0)
        )
    return (scores - scores.mean(axis=0) + total).reshape(cells, cells, -1)


def _on_disk(shape: tuple[int, ...]) -> np.ndarray:
    if math.prod(shape) <= _BAND_VALUES:
        return np.zeros(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


def bands(shape: tuple[int, ...], least: int = 64) -> Iterator[slice]:
    """Runs of rows that fit into memory, each a multiple of `least` long."""
    rows = max(_BAND_VALUES // math.prod(shape[1:]) // least, 1) * least
    return (slice(top, min(top + rows, shape[0])) for top in range(0, shape[0], rows))


class Mosaic:
    """Of an image of `size`, in square cells with the side `cell`. A large one lies in a temporary file."""

    def __init__(self, size: tuple[int, int], cell: float, classes: int, feathered: bool) -> None:
        self.size, self._feathered = size, feathered
        self.shape = max(round(size[0] / cell), 1), max(round(size[1] / cell), 1)
        self._sums = _on_disk((*self.shape, classes + 1))

    def add(self, box: np.ndarray, values: np.ndarray) -> None:
        """`values` (rows, columns, classes) cover the box. Feathered tiles count less towards their borders."""
        spans, places, weights = [], [], []
        for axis, (start, length) in enumerate(((box[1], box[3]), (box[0], box[2]))):
            zoom = self.shape[axis] / self.size[axis]
            first = min(round(start * zoom), self.shape[axis] - 1)
            spans.append(slice(first, last := max(round((start + length) * zoom), first + 1)))
            centres = (np.arange(last - first) + 0.5) / (last - first)
            places.append((centres * values.shape[axis]).astype(np.intp))
            weights.append(np.minimum(centres, 1 - centres) ** (2 * self._feathered))
        weight, sums = np.outer(*weights), self._sums[spans[0], spans[1]]
        sums[:, :, :-1] += values[places[0]][:, places[1]] * weight[:, :, None]
        sums[:, :, -1] += weight

    def joined(self, blur: float = 0, finish: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """(rows, columns, classes): the weighted means, blurred over so many cells, and NaN where no tile lies.

        `finish` turns the rows (cells, classes) into what the map holds.
        """
        from scipy.ndimage import gaussian_filter

        result, halo = _on_disk((*self.shape, self._sums.shape[2] - 1)), math.ceil(4 * blur)
        for band in bands(self._sums.shape):
            top = max(band.start - halo, 0)
            sums = np.array(self._sums[top : band.stop + halo])
            known = sums[:, :, -1] > 0
            sums[known] /= sums[known][:, -1:]
            own = slice(band.start - top, band.stop - top)
            sums, known = (
                (gaussian_filter(sums, (blur, blur, 0), mode="constant") if blur else sums)[own],
                known[own],
            )
            result[band] = np.nan
            result[band][known] = finish(sums[known][:, :-1] / sums[known][:, -1:])
        return result


def halved(values: np.ndarray) -> np.ndarray:
    """The mean of the known values in each square of four."""
    result = _on_disk((-(-len(values) // 2), -(-values.shape[1] // 2), values.shape[2]))
    for band in bands(values.shape):
        part = values[band]
        part = np.pad(part, ((0, len(part) % 2), (0, part.shape[1] % 2), (0, 0)), constant_values=np.nan)
        squares = part.reshape(len(part) // 2, 2, -1, 2, part.shape[2])
        with np.errstate(invalid="ignore"):
            result[band.start // 2 : -(-band.stop // 2)] = np.nansum(squares, axis=(1, 3)) / np.isfinite(
                squares
            ).sum(axis=(1, 3))
    return result

"""Wavelet salient points (Loupias, Sebe, Bres and Jolion, ICIP 2000).

From each detail coefficient of a Daubechies-4 pyramid, step to the largest of its 4×4 children, down
to the finest level, and from there to the pixel with the largest Laplacian. The pixel's saliency is
the largest sum of magnitudes along any such track. Going from fine to coarse visits each coefficient once.
"""

import numpy as np
import pywt

from dpatch.kernels.jit import compiled, plain


def saliency(grey: np.ndarray) -> np.ndarray:
    """(H, W); 0 where no track ends."""
    edged = np.pad(grey, 1, mode="edge")
    laplacian = np.abs(edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * grey)
    result = np.zeros(grey.size, np.float32)
    # For each orientation: the magnitudes of the finer level, its tracks' sums, and their pixels.
    tracks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    while min(grey.shape) >= 2:
        grey, details = pywt.dwt2(grey, "db2", mode="periodization")
        magnitudes = [np.abs(detail) for detail in details]
        if tracks:
            children = [_largest_child(finer) for finer, _, _ in tracks]
            tracks = [
                (own, own.ravel() + sums[child], pixels[child])
                for own, child, (_, sums, pixels) in zip(magnitudes, children, tracks, strict=True)
            ]
        else:
            ends = _largest_child(plain(laplacian))
            tracks = [(own, own.ravel(), ends) for own in magnitudes]
        for _, sums, pixels in tracks:
            np.maximum.at(result, pixels, sums)
    return result.reshape(laplacian.shape)


@compiled
def _largest_child(finer: np.ndarray) -> np.ndarray:
    """For each coefficient (i, j), the flat position of the largest in rows 2i−1..2i+2, columns 2j−1..2j+2."""
    height, width = finer.shape
    rows, columns = (height + 1) // 2, (width + 1) // 2
    largest, where = np.empty((height, columns), np.float32), np.empty((height, columns), np.int64)
    for y in range(height):
        for j in range(columns):
            best, place = np.float32(-1), 0
            for x in range(2 * j - 1, 2 * j + 3):
                column = _wrapped(x, width)
                value = finer[y, column]
                place = column if value > best else place
                best = max(best, value)
            largest[y, j], where[y, j] = best, y * width + place
    children = np.empty(rows * columns, np.int64)
    for i in range(rows):
        for j in range(columns):
            best, place = np.float32(-1), 0
            for y in range(2 * i - 1, 2 * i + 3):
                row = _wrapped(y, height)
                value, there = largest[row, j], where[row, j]
                place = there if value > best else place
                best = max(best, value)
            children[i * columns + j] = place
    return children


@compiled
def _wrapped(position: int, length: int) -> int:
    """Periodization repeats the last sample of an odd length, then wraps round."""
    if 0 <= position < length:
        return position
    return min(position % (length + length % 2), length - 1)

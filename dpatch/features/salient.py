"""Wavelet salient points (Loupias, Sebe, Bres and Jolion, ICIP 2000).

From each detail coefficient of a Daubechies-4 pyramid, step to the largest of its 4×4 children, down
to the finest level, and from there to the pixel with the largest Laplacian. The pixel's saliency is
the largest sum of magnitudes along any such track. Going from fine to coarse visits each coefficient once.

The coefficient (i, j) is made of, and has as children, the rows 2i−1..2i+2 and the columns 2j−1..2j+2.
"""

import numpy as np

from dpatch.kernels.jit import compiled, inlined

# Daubechies' four taps, for the smooth part and for the detail.
_LOW = tuple(np.float32((a + b * 3**0.5) / 32**0.5) for a, b in ((1, 1), (3, 1), (3, -1), (1, -1)))
_HIGH = (_LOW[3], -_LOW[2], _LOW[1], -_LOW[0])


@compiled
def saliency(grey: np.ndarray) -> np.ndarray:
    """(H, W); 0 where no track ends."""
    shape, result = grey.shape, np.zeros(grey.size, np.float32)
    if min(shape) < 2:
        return result.reshape(shape)
    ends = _largest_child(_laplacian(grey))
    grey, magnitudes = _halve(grey)
    # For each orientation: the sums along the tracks from this level, and their pixels.
    sums, pixels = magnitudes.reshape(3, -1), np.empty((3, len(ends)), np.uint32)
    for orientation in range(3):
        for i in range(len(ends)):
            pixels[orientation, i] = ends[i]
    while True:
        for orientation in range(3):
            for i in range(sums.shape[1]):
                result[pixels[orientation, i]] = max(result[pixels[orientation, i]], sums[orientation, i])
        if min(grey.shape) < 2:
            return result.reshape(shape)
        finer, finer_sums, finer_pixels = magnitudes, sums, pixels
        grey, magnitudes = _halve(grey)
        sums, pixels = magnitudes.reshape(3, -1).copy(), np.empty((3, grey.size), np.uint32)
        for orientation in range(3):
            for i, child in enumerate(_largest_child(finer[orientation])):
                sums[orientation, i] += finer_sums[orientation, child]
                pixels[orientation, i] = finer_pixels[orientation, child]


@compiled
def _laplacian(grey: np.ndarray) -> np.ndarray:
    """Its magnitude. The border repeats."""
    height, width = grey.shape
    result, line = np.empty_like(grey), np.empty(width + 2, np.float32)
    for y in range(height):
        above, below = grey[max(y - 1, 0)], grey[min(y + 1, height - 1)]
        for x in range(width):
            line[x + 1] = grey[y, x]
        line[0], line[-1] = grey[y, 0], grey[y, -1]
        for x in range(width):
            result[y, x] = abs(above[x] + below[x] + line[x] + line[x + 2] - np.float32(4) * line[x + 1])
    return result


@compiled
def _halve(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One level of the pyramid: the smooth image, and the magnitudes of its three details."""
    height, width = grey.shape
    rows, columns = (height + 1) // 2, (width + 1) // 2
    smooth, details = np.empty((rows, columns), np.float32), np.empty((3, rows, columns), np.float32)
    low, high = np.empty((2, height, columns), np.float32)
    evens, odds = np.empty((2, columns + 1), np.float32)
    for y in range(height):
        _deal(grey[y], evens, odds)
        for j in range(columns):
            four = (odds[j], evens[j], odds[j + 1], evens[j + 1])
            low[y, j], high[y, j] = _filter(_LOW, four), _filter(_HIGH, four)
    for i in range(rows):
        a, b, c, d = _children(i, height)
        for j in range(columns):
            four = (low[a, j], low[b, j], low[c, j], low[d, j])
            smooth[i, j], details[0, i, j] = _filter(_LOW, four), abs(_filter(_HIGH, four))
        for j in range(columns):
            four = (high[a, j], high[b, j], high[c, j], high[d, j])
            details[1, i, j], details[2, i, j] = abs(_filter(_LOW, four)), abs(_filter(_HIGH, four))
    return smooth, details


@compiled
def _largest_child(finer: np.ndarray) -> np.ndarray:
    """For each coefficient, the flat position of its largest child. Ties go to the first."""
    height, width = finer.shape
    rows, columns = (height + 1) // 2, (width + 1) // 2
    largest, where = np.empty((height, columns), np.float32), np.empty((height, columns), np.uint32)
    evens, odds = np.empty((2, columns + 1), np.float32)
    even_places, odd_places = np.empty((2, columns + 1), np.uint32)
    _deal(np.arange(width), even_places, odd_places)
    for y in range(height):
        _deal(finer[y], evens, odds)
        for j in range(columns):
            places = (odd_places[j], even_places[j], odd_places[j + 1], even_places[j + 1])
            largest[y, j], place = _best((odds[j], evens[j], odds[j + 1], evens[j + 1]), places)
            where[y, j] = y * width + place
    children = np.empty((rows, columns), np.uint32)
    for i in range(rows):
        a, b, c, d = _children(i, height)
        for j in range(columns):
            values = (largest[a, j], largest[b, j], largest[c, j], largest[d, j])
            children[i, j] = _best(values, (where[a, j], where[b, j], where[c, j], where[d, j]))[1]
    return children.ravel()


@inlined
def _filter(taps: tuple[float, ...], values: tuple[float, ...]) -> float:
    return taps[0] * values[0] + taps[1] * values[1] + taps[2] * values[2] + taps[3] * values[3]


@inlined
def _best(values: tuple[float, ...], places: tuple[int, ...]) -> tuple[float, int]:
    first, second = max(values[0], values[1]), max(values[2], values[3])
    early, late = (
        places[1] if values[1] > values[0] else places[0],
        places[3] if values[3] > values[2] else places[2],
    )
    return max(first, second), late if second > first else early


@inlined
def _deal(line: np.ndarray, evens: np.ndarray, odds: np.ndarray) -> None:
    """evens[j] = line[2j] and odds[j] = line[2j − 1], wrapped."""
    for j in range(len(line) // 2):
        evens[j], odds[j + 1] = line[np.uint64(2 * j)], line[np.uint64(2 * j + 1)]
    if len(line) % 2:
        evens[-2] = odds[-1] = line[-1]
    odds[0], evens[-1] = line[-1], line[0]


@inlined
def _children(i: int, length: int) -> tuple[int, int, int, int]:
    """Periodization repeats the last sample of an odd length, then wraps round."""
    last = length - 1
    return 2 * i - 1 if i else last, 2 * i, min(2 * i + 1, last), 2 * i + 2 if 2 * i + 2 <= last else 0

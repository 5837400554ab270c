"""What the values of one picture are like, leaving out pixels that hold no data and stray ones."""

import math
from dataclasses import replace

import numpy as np

from dpatch.images.limits import strips
from dpatch.images.picture import Picture, Range

# Customary marks for "no data", and the values at which sensors stick.
_FILL_VALUES = (-999, -9999, -99999, -32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1, 1e20)
_HUGE = 1e30

_STRAY_SHARE, _STRAY_PIXELS = 0.01, 3
_SAMPLE_PIXELS = 2**16


def cropped(picture: Picture, rows: slice, columns: slice = slice(None)) -> Picture:
    missing = None if picture.missing is None else picture.missing[rows, columns]
    return replace(picture, values=picture.values[rows, columns], missing=missing)


def known_pixels(picture: Picture) -> np.ndarray:
    """(pixels, channels): those that are not missing."""
    if picture.missing is None:
        return picture.values.reshape(-1, picture.values.shape[2])
    return picture.values[~picture.missing]


def _is_fill(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.isin(values, np.array(_FILL_VALUES, values.dtype)) | (np.abs(values) >= _HUGE)
    limits, fill = np.iinfo(values.dtype), np.zeros(values.shape, np.bool_)
    for value in _FILL_VALUES:
        if limits.min <= value <= limits.max:
            fill |= values == value
    return fill


def sample_of(picture: Picture) -> np.ndarray:
    """(pixels, channels) from all over the picture. Fill values are left out, unless there is nothing else."""
    step = math.ceil(math.sqrt(math.prod(picture.values.shape[:2]) / _SAMPLE_PIXELS))
    pixels = known_pixels(cropped(picture, slice(None, None, step), slice(None, None, step)))
    if not len(pixels):
        pixels = known_pixels(picture)
    fill = _is_fill(pixels).any(axis=1)
    return pixels[~fill] if fill.any() and not fill.all() else pixels


def extent_of(picture: Picture) -> Range:
    """The least and greatest value that a block of 2×2 pixels reaches, or 1% of all pixels do.

    The block keeps small bright objects and drops hot pixels, which no share alone can tell apart.
    The share keeps thin lines. The picture must have a pixel that is not missing.
    """
    sample = sample_of(picture)
    pixels, channels = sample.shape
    stray = channels * min(max(int(_STRAY_SHARE * pixels), _STRAY_PIXELS), (pixels - 1) // 2)
    ordered = np.sort(sample, axis=None)
    low, high = ordered[stray], ordered[-1 - stray]
    for rows in strips(*picture.values.shape[:2]):
        strip = cropped(picture, slice(rows.start, rows.stop + 1))
        ignored = _is_fill(strip.values)
        if strip.missing is not None:
            ignored |= strip.missing[:, :, None]
        values = np.where(ignored, low, strip.values) if ignored.any() else strip.values
        low = _over_blocks(np.maximum, values).min(initial=low)
        high = _over_blocks(np.minimum, values).max(initial=high)
    return float(low), float(high)


def _over_blocks(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    """`combine` of each block of 2×2 pixels."""
    pairs = combine(values[:-1], values[1:])
    return combine(pairs[:, :-1], pairs[:, 1:])


def is_eight_bit_copy(picture: Picture) -> bool:
    """Whether each value is 257·v as uint16, or v/255 as a float, for some byte v."""
    if picture.kind not in ("uint16", "float"):
        return False
    # The first row nearly always settles it.
    for rows in (slice(1), *strips(*picture.values.shape[:2])):
        values = known_pixels(cropped(picture, rows))
        if picture.kind == "uint16":
            copied = values % 257 == 0
        else:
            copied = np.abs(np.rint(np.clip(values, 0, 1) * 255) / 255 - values) < 1e-7
        if not copied.all():
            return False
    return True

"""Resampling by area: each new pixel is the mean of the image over its own rectangle.

That is how pyramids are made, so a region looks alike from any level. The rectangle is never
narrower than an old pixel, which makes enlarging a linear interpolation.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

_MOST_SUMMED = 16  # along one axis, so that a square of bytes adds up within 16 bits


class Axis(NamedTuple):
    """`count` new pixels, `step` old ones apart, the first of which begins at `start` in `source`."""

    source: range
    start: float
    step: float
    count: int  # type: ignore[assignment]

    @property
    def factor(self) -> int:
        """The old pixels in each new one, if those are whole; else 0."""
        whole = self.start == 0 and self.step.is_integer() and self.step * self.count == len(self.source)
        return int(self.step) if whole else 0


def axis(start: float, length: float, count: int, size: int) -> Axis:
    """For `count` new pixels over `start` to `start + length`, of `size` old pixels."""
    step = length / count
    reach = max(0.0, 1 - step) / 2
    first = min(max(math.floor(start - reach + 1e-6), 0), size - 1)
    end = max(min(math.ceil(start + length + reach - 1e-6), size), first + 1)
    return Axis(range(first, end), round(start - first, 6), step, count)


def can_sum(dtype: np.dtype, y: Axis, x: Axis) -> bool:
    small = dtype.kind == "u" and dtype.itemsize <= 2
    return small and 0 < y.factor <= _MOST_SUMMED and 0 < x.factor <= _MOST_SUMMED


def summed(values: np.ndarray, down: int, across: int) -> np.ndarray:
    """The rounded means of blocks of (H, W, C) unsigned integers."""
    rows = values[::down].astype(f"u{2 * values.itemsize}")
    for offset in range(1, down):
        rows += values[offset::down]
    # Long runs add faster than single pixels, even if most of the sums are dropped.
    channels = values.shape[2]
    flat = rows.reshape(-1)
    length = flat.size - (across - 1) * channels
    total = flat + flat.dtype.type(down * across // 2)
    for offset in range(channels, across * channels, channels):
        total[:length] += flat[offset : offset + length]
    total //= down * across
    every = total.astype(values.dtype).reshape(rows.shape)
    means = np.empty((len(rows), rows.shape[1] // across, channels), values.dtype)
    for channel in range(channels):
        means[:, :, channel] = every[:, ::across, channel]
    return means


def working_type(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def weighted(values: np.ndarray, y: Axis, x: Axis, rows: range, columns: range) -> tuple[slice, slice, Any]:
    """The new pixels that the (H, W, C) `values` at `rows` and `columns` touch, and what they add to each."""
    channels, dtype = values.shape[2], working_type(values.dtype)
    to_rows, down = _weights(*_relative(y, rows), 1, dtype)
    to_columns, across = _weights(*_relative(x, columns), channels, dtype)
    lower = down @ values.reshape(len(values), -1).astype(dtype, copy=False)
    return to_rows, to_columns, _transposed(across @ _transposed(lower)).reshape(len(lower), -1, channels)


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """In runs of rows that stay in the processor's cache, which is twice as fast."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), 32):
        result[:, start : start + 32] = matrix[start : start + 32].T
    return result


def _relative(axis: Axis, part: range) -> tuple[Axis, range]:
    """Counted from the source's first pixel, so that boxes which lie alike share their weights."""
    first = axis.source.start
    return axis._replace(source=range(len(axis.source))), range(part.start - first, part.stop - first)


@lru_cache(128)
def _weights(axis: Axis, part: range, channels: int, dtype: np.dtype) -> tuple[slice, Any]:
    """The new pixels that the old ones in `part` touch, and a sparse (new, old) matrix for interleaved channels."""
    from scipy.sparse import csr_array

    size, width = len(axis.source), max(axis.step, 1.0)
    begins = axis.start + (np.arange(axis.count) + 0.5) * axis.step - width / 2
    low, high = np.clip(begins, 0, size - 1e-3), np.clip(begins + width, 1e-3, size)
    new = np.flatnonzero((high > part.start) & (low < part.stop))
    low, high = low[new, None], high[new, None]
    old = np.maximum(low.astype(int), part.start) + np.arange(min(math.ceil(width) + 1, len(part)))
    shares = (np.minimum(old + 1, high) - np.maximum(old, low)) / (high - low)
    shares[old >= part.stop] = 0
    shares = np.repeat(shares, channels, axis=0)
    indices = ((old - part.start)[:, None] * channels + np.arange(channels)[:, None]).reshape(shares.shape)
    used = shares > 0
    starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
    matrix = csr_array(
        (shares[used].astype(dtype), indices[used], starts), shape=(len(shares), len(part) * channels)
    )
    return slice(int(new[0]), int(new[-1]) + 1), matrix


def rounded(means: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """May overwrite `means`."""
    if dtype.kind != "f":
        np.rint(means, out=means)
        if dtype.itemsize > 1:  # weights add up to 1 only nearly
            bounds = np.iinfo(dtype)
            np.clip(means, bounds.min, np.nextafter(means.dtype.type(bounds.max + 1), 0), out=means)
    return means.astype(dtype, order="C")

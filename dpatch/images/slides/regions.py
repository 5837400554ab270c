"""From boxes to pictures: the level to read, the blocks to read it in, and their sum."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise, tee
from typing import NamedTuple

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images.picture import Picture, union
from dpatch.images.slides import resampling
from dpatch.images.slides.levels import Level, Pixels, Pyramid
from dpatch.images.slides.resampling import Axis
from dpatch.images.slides.windows import Window, read_windows

_TOLERANCE = 1.02  # a level may be this much too coarse
_BLOCK_VALUES = 2**22
_MOSTLY = 0.5

_Values = tuple[np.ndarray, np.ndarray | None]  # and which of them are missing


class _Plan(NamedTuple):
    level: int
    y: Axis
    x: Axis
    bands: list[range]  # its blocks are each band's rows at each run of columns
    runs: list[range]


def read_regions(
    pyramid: Pyramid, boxes: np.ndarray, shapes: np.ndarray, channels: Sequence[int], name: Hashable
) -> Iterator[Picture | UnreadableImage]:
    dtype = pyramid.levels[0].dtype
    stated = pyramid.range or ((0.0, 255.0) if dtype == np.uint8 else None)
    plans, ahead = tee(
        _plan(pyramid.levels, box.tolist(), shape.tolist(), len(channels))
        for box, shape in zip(boxes, shapes, strict=True)
    )
    windows = (Window(plan.level, band, run) for plan in ahead for band in plan.bands for run in plan.runs)
    blocks = read_windows(pyramid.levels, windows, channels, name)
    for plan in plans:
        own = (next(blocks) for _ in range(len(plan.bands) * len(plan.runs)))
        try:
            values, missing = _resampled(plan, map(_sound, own), dtype, len(channels))
        except UnreadableImage as error:
            for _ in own:
                pass
            yield UnreadableImage(str(error))
        else:
            yield Picture(values, stated, missing=union(missing))


def _sound(pixels: Pixels) -> np.ndarray:
    if isinstance(pixels, UnreadableImage):
        raise UnreadableImage(str(pixels))
    return pixels


def _plan(levels: Sequence[Level], box: list[int], shape: list[int], channels: int) -> _Plan:
    left, top, width, height = box
    most = _TOLERANCE * height / shape[0], _TOLERANCE * width / shape[1]
    fine = [n for n, level in enumerate(levels) if level.scale[0] <= most[0] and level.scale[1] <= most[1]]
    number = max(fine, key=lambda n: levels[n].scale, default=0)
    level = levels[number]
    y, x = (
        resampling.axis((start - level.origin[n]) / scale, length / scale, shape[n], level.size[n])
        for n, (start, length, scale) in enumerate(
            zip((top, left), (height, width), level.scale, strict=True)
        )
    )
    pixels = _BLOCK_VALUES // channels
    if len(y.source) * len(x.source) <= pixels:
        return _Plan(number, y, x, [y.source], [x.source])
    across = _in_tiles(math.isqrt(pixels), level.tile[1])
    down = _in_tiles(max(1, pixels // min(across, len(x.source))), level.tile[0])
    if down * across > 4 * pixels:  # a huge tile, which stays decoded while it is read in parts
        down = max(1, pixels // across)
    # A part of an array is cut where the whole would be, so that its sums round alike.
    above, before = (int(origin / scale) for origin, scale in zip(level.origin, level.scale, strict=True))
    return _Plan(number, y, x, _cut(y.source, down, -above), _cut(x.source, across, -before))


def _in_tiles(length: int, tile: int) -> int:
    return max(1, length // tile) * tile


def _cut(whole: range, step: int, origin: int) -> list[range]:
    """At the multiples of `step` from `origin`."""
    first = whole.start + step - (whole.start - origin) % step
    cuts = [whole.start, *range(first, whole.stop, step), whole.stop]
    return [range(*ends) for ends in pairwise(cuts)]


def _resampled(plan: _Plan, blocks: Iterator[np.ndarray], dtype: np.dtype, channels: int) -> _Values:
    _, y, x, bands, runs = plan
    is_one_block = len(bands) == len(runs) == 1
    if y.factor == x.factor == 1:
        return _finite(next(blocks) if is_one_block else _joined(plan, blocks, dtype, channels))
    if is_one_block and resampling.can_sum(dtype, y, x):
        return resampling.summed(next(blocks), y.factor, x.factor), None
    if is_one_block:
        return _means(resampling.weighted(_with_gaps(next(blocks)), y, x, y.source, x.source)[2], dtype)
    values = np.empty((y.count, x.count, channels), dtype)
    missing = np.zeros((y.count, x.count), bool) if dtype.kind == "f" else None
    for rows, sums in _band_sums(plan, blocks):
        values[rows], gaps = _means(sums, dtype)
        if missing is not None:
            missing[rows] = gaps
    return values, missing


def _joined(plan: _Plan, blocks: Iterator[np.ndarray], dtype: np.dtype, channels: int) -> np.ndarray:
    values = np.empty((plan.y.count, plan.x.count, channels), dtype)
    top, left = plan.y.source.start, plan.x.source.start
    for band in plan.bands:
        for run in plan.runs:
            values[band.start - top : band.stop - top, run.start - left : run.stop - left] = next(blocks)
    return values


def _band_sums(plan: _Plan, blocks: Iterator[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """The new rows that each band touches, with their sums so far. The next band may complete the last few."""
    shared, end = np.empty(0), 0
    for band in plan.bands:
        for run in plan.runs:
            rows, columns, part = resampling.weighted(_with_gaps(next(blocks)), plan.y, plan.x, band, run)
            if run is plan.runs[0]:
                sums = np.zeros((len(part), plan.x.count, part.shape[2]), part.dtype)
                if rows.start < end:
                    sums[: end - rows.start] = shared[rows.start - end :]
            sums[:, columns] += part
        shared, end = sums, rows.stop
        yield rows, sums.copy()


def _finite(values: np.ndarray) -> _Values:
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values, None
    return np.where(finite, values, 0), ~finite.all(axis=2)


def _with_gaps(values: np.ndarray) -> np.ndarray:
    """Floats get a last channel, which is 1 where the pixel is missing. Its other channels are then 0."""
    if values.dtype.kind != "f":
        return values
    gaps = ~np.isfinite(values).all(axis=2, keepdims=True)
    return np.concatenate([np.where(gaps, 0, values), gaps], axis=2)


def _means(sums: np.ndarray, dtype: np.dtype) -> _Values:
    if dtype.kind != "f":
        return resampling.rounded(sums, dtype), None
    gaps = sums[:, :, -1:]
    return resampling.rounded(sums[:, :, :-1] / np.maximum(1 - gaps, _MOSTLY), dtype), gaps[:, :, 0] > _MOSTLY

"""One picture from several pages, frames or channels, by the rule that the user states."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import limits
from dpatch.images.picture import Picture, Range, make_picture, union
from dpatch.setting_kinds import MOST_CHANNELS

FRAME_RULES = ("refuse", "first", "middle", "mean", "max")


def check_rule(rule: str) -> None:
    if rule not in FRAME_RULES:
        raise InputError(f"--frames is {rule!r}; use one of {', '.join(FRAME_RULES)}")


def one_frame(
    read: Callable[[int], Picture], shape: int | tuple[int, ...], rule: str, noun: str = "frames"
) -> Picture:
    """Apply `rule` to frames, reading only those that it needs, one at a time.

    `shape` is their number, or that along each of several axes, over which `read` counts in C order.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    count = math.prod(shape)
    if count <= 1 or rule == "first":
        return read(0)
    if rule == "refuse":
        raise UnreadableImage(
            f"has {count} {noun}; say which to use with --frames first, middle, mean or max"
        )
    if count > limits.MAX_FRAMES:
        raise UnreadableImage(
            f"has over {limits.MAX_FRAMES:,} {noun}, which is the limit; use --frames first"
        )
    if rule == "middle":
        return read(int(np.ravel_multi_index([size // 2 for size in shape], shape)))
    return _combine(read, count, rule, noun)


def keeps_bands(count: int, rule: str) -> bool:
    """More than `MOST_CHANNELS` are rather the slices of a volume."""
    return rule == "refuse" and count <= MOST_CHANNELS


def from_bands(samples: np.ndarray, stated: Range | None, rule: str, no_data: float | None = None) -> Picture:
    """From (H, W, C) samples whose channels are not colours. They all stay, unless the rule takes them as frames."""
    if keeps_bands(samples.shape[2], rule):
        return make_picture(samples, stated, no_data=no_data, bands=True)
    return one_frame(
        lambda index: make_picture(samples[:, :, index], stated, no_data=no_data),
        samples.shape[2],
        rule,
        "channels",
    )


def check_unmixed(frames: int, channels: int, rule: str) -> None:
    """For channels that cannot be kept as colours: one rule must not run over both them and frames."""
    if frames > 1 and rule != "first":
        raise UnreadableImage(
            f"has {frames} frames of {channels} channels, which --frames would mix; "
            "use --frames first, or save one channel or one frame"
        )


def _combine(read: Callable[[int], Picture], count: int, rule: str, noun: str) -> Picture:
    """Each pixel's mean or maximum over the frames in which it has data."""
    first = read(0)
    height, width, _ = first.values.shape
    limits.check_combined(count, height, width)
    dtype = first.values.dtype
    merge: np.ufunc
    nothing: Any
    if rule == "mean":
        merge, nothing, total_type = np.add, 0, np.dtype(np.float64)
    else:
        merge, total_type = np.maximum, dtype
        nothing = (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min
    total = np.full((height, width, 1), nothing, total_type)
    counts = np.zeros((height, width, 1), np.uint16)
    for index in range(count):
        frame = read(index) if index else first
        values = frame.values
        if values.shape[:2] != (height, width) or values.dtype != dtype:
            raise UnreadableImage(f"its {noun} differ in size or depth; use --frames first or middle")
        if frame.missing is None:
            counts += 1
        else:
            counts += ~frame.missing[:, :, None]
            values = np.where(frame.missing[:, :, None], nothing, values)
        total = merge(total, values)
    missing = counts[:, :, 0] == 0
    total[missing] = 0
    if rule == "mean":
        total /= np.maximum(counts, 1)
        total = (total if dtype.kind == "f" else np.rint(total)).astype(dtype)
    return replace(first, values=total, missing=union(missing))

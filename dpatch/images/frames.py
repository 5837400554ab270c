"""One picture from several pages, frames or channels, by the rule that the user states."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dpatch.errors import InputError, UnreadableImage
from dpatch.images import limits
from dpatch.images.picture import Picture, Range, make_picture

FRAME_RULES = ("refuse", "first", "middle", "mean", "max")


def check_rule(rule: str) -> None:
    if rule not in FRAME_RULES:
        raise InputError(f"--frames is {rule!r}; use one of {', '.join(FRAME_RULES)}")


def one_frame(read: Callable[[int], Picture], count: int, rule: str, noun: str = "frames") -> Picture:
    """Apply `rule` to `count` frames, reading only those that it needs, one at a time."""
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
        return read(count // 2)
    return _combine(read, count, rule, noun)


def one_channel(samples: np.ndarray, stated: Range | None, rule: str) -> Picture:
    """Treat the channels of (H, W, C) samples, which are not colours, as grey frames."""
    return one_frame(
        lambda index: make_picture(samples[:, :, index], stated), samples.shape[2], rule, "channels"
    )


def _combine(read: Callable[[int], Picture], count: int, rule: str, noun: str) -> Picture:
    first = read(0)
    height, width, _ = first.values.shape
    if count * height * width > limits.MAX_COMBINED_PIXELS:
        raise UnreadableImage(
            f"{count} {noun} of {width}x{height} pixels are over the limit of "
            f"{limits.MAX_COMBINED_PIXELS // 10**9} gigapixels for --frames {rule}; use first or middle"
        )
    merge = np.add if rule == "mean" else np.maximum
    total = first.values.astype(np.float64) if rule == "mean" else first.values
    for index in range(1, count):
        values = read(index).values
        if values.shape[:2] != (height, width) or values.dtype != first.values.dtype:
            raise UnreadableImage(f"its {noun} differ in size or depth; use --frames first or middle")
        total = merge(total, values)
    if rule == "mean":
        total /= count
        total = (total if first.kind == "float" else np.rint(total)).astype(first.values.dtype)
    return replace(first, values=total)

"""From a picture at its own depth and size to the floats in which patches are cut.

A picture is brought to 0..1 before anything else, by one correctly rounded division. As v/255 and
257v/65535 are the same number, every lossless copy of a picture has the same bits from there on.
"""

import numpy as np
from PIL import Image

from dpatch.images.extents import sample_of
from dpatch.images.limits import strips
from dpatch.images.picture import Picture, Range
from dpatch.images.ranges import FAR


def working_image(
    picture: Picture, range: Range, shape: tuple[int, int], colour: bool, clip: bool = True
) -> np.ndarray:
    """Float32 (height, width, channels), with `range` at 0..1 and missing pixels at the median.

    Values are clipped before they are resized, so that a wild one does not spread to its neighbours. Without
    `colour` there is one channel, and with it grey becomes three.
    """
    values, missing = picture.values, picture.missing
    height, width = int(shape[0]), int(shape[1])
    limits = _limits(picture, range, clip)
    filler = None if missing is None else _median(picture, range)
    narrowed = []
    for rows in strips(*values.shape[:2]):
        strip = _to_unit(values[rows], range, limits)
        if missing is not None:
            strip[missing[rows]] = filler
        if strip.shape[2] > 1 and not colour:
            strip = _luma(strip) if strip.shape[2] == 3 else strip.mean(axis=2, keepdims=True)
        narrowed.append(_resize(strip, len(strip), width))
    image = _resize(narrowed[0] if len(narrowed) == 1 else np.concatenate(narrowed), height, width)
    if colour and image.shape[2] == 1:
        return np.repeat(image, 3, axis=2)
    return image


def _limits(picture: Picture, range: Range, clip: bool) -> Range | None:
    """What unit values are clipped to; None where there is nothing to do."""
    if picture.values.dtype == np.uint8 and range[0] <= 0 and range[1] >= 255:
        return None
    if clip:
        return 0.0, 1.0
    # A model that does not clip has seen values beyond these only outside a header's range.
    return None if picture.windowed or picture.range is not None else (-FAR, 1 + FAR)


def _median(picture: Picture, range: Range) -> np.ndarray | float:
    sample = sample_of(picture)
    return np.median(_to_unit(sample, range, (0.0, 1.0)), axis=0) if len(sample) else 0.0


def _to_unit(values: np.ndarray, range: Range, limits: Range | None) -> np.ndarray:
    low, high = float(range[0]), float(range[1])
    unit = values.astype(np.result_type(values.dtype, np.float32), order="C")
    with np.errstate(over="ignore", invalid="ignore"):
        if low:
            unit -= low
        unit /= high - low
        if limits:
            np.clip(unit, *limits, out=unit)
        return unit.astype(np.float32, copy=False)


def _luma(rgb: np.ndarray) -> np.ndarray:
    """ITU-R BT.601, written in differences so that a grey pixel keeps its value exactly."""
    red, green, blue = rgb[:, :, 0:1], rgb[:, :, 1:2], rgb[:, :, 2:3]
    return green + 0.299 * (red - green) + 0.114 * (blue - green)


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """A triangle filter, which Pillow widens when it shrinks. It does not ring past the range."""
    if image.shape[:2] == (height, width):
        return image
    resized = np.empty((height, width, image.shape[2]), np.float32)
    for channel in range(image.shape[2]):
        plane = Image.fromarray(np.ascontiguousarray(image[:, :, channel]))
        resized[:, :, channel] = np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))
    return resized

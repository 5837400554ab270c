"""Which values mean black and white. Never decided image by image, which would erase brightness.

The rule is stated in docs/ranges.md.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.extents import extent_of, is_eight_bit_copy, known_pixels, sample_of
from dpatch.images.picture import Picture, Range

Ranges = Mapping[str, Sequence[float]]  # black and white, by `Picture.kind`

USUAL_RANGES: dict[str, Range] = {
    "uint8": (0.0, 255.0),
    "int8": (-128.0, 127.0),
    "uint16": (0.0, 65535.0),
    "int16": (-32768.0, 32767.0),
    "integer": (0.0, 255.0),  # 32 and 64 bits, which is what lists and table readers make of 8-bit data
    "float": (0.0, 1.0),
}
OVERSHOOT = 0.1  # of a range, left to noise and ringing before the next range is taken
FAR = 0.9  # of a range: values that pass it by more are on another scale

_WHITES = (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0)
_FOURTEEN_BITS = 16383
_ODD_SHARE, _LEAST_FOR_ODD = 0.02, 5  # of a collection's images


def extent_in_collection(picture: Picture) -> Range | None:
    """What a picture adds to the range of its kind. None if its range does not depend on the collection."""
    if picture.range is not None or _is_empty(picture):
        return None
    if is_eight_bit_copy(picture):
        if picture.kind == "uint16":
            return None
        return 0.0, float(known_pixels(picture).any())
    return extent_of(picture)


def fix_ranges(extents: Mapping[str, ArrayLike]) -> dict[str, Range]:
    """The range to store for each kind, from the extents (images, 2) of all its images."""
    ranges = {}
    for kind, pairs in extents.items():
        lows, highs = np.sort(np.asarray(pairs, np.float64).reshape(-1, 2), axis=0).T
        odd = max(int(_ODD_SHARE * len(lows)), 1) if len(lows) >= _LEAST_FOR_ODD else 0
        ranges[kind] = _round_range(float(lows[odd]), float(highs[-1 - odd]))
    return ranges


def _round_range(low: float, high: float) -> Range:
    spread = high - low
    if 0 < spread < max(abs(low), abs(high)) / 8:  # a narrow band far from zero, such as kelvins
        step = 2.0 ** math.floor(math.log2(spread))
        return math.floor((low - spread / 2) / step) * step, math.ceil((high + spread / 2) / step) * step
    if low >= -OVERSHOOT * high:
        return 0.0, _white(high)
    return -_power_of_two(-low), _power_of_two(high) if high > 0 else 0.0


def _white(high: float) -> float:
    """The customary white that `high` suggests, or else a power of two."""
    for white in _WHITES:
        if white / 8 < high <= white * (1 + OVERSHOOT):
            return white
    return _power_of_two(high) if high > 0 else 1.0


def _power_of_two(value: float) -> float:
    return 2.0 ** min(math.ceil(math.log2(value / (1 + OVERSHOOT))), 1023)


def value_range(
    picture: Picture,
    fixed: Ranges,
    override: Sequence[float] | None = None,
    *,
    check: bool = True,
    clip: bool = True,
) -> Range:
    """The values that mean black and white in `picture`.

    The user's `override` comes first, then the picture's own range, then the range `fixed` for its
    kind, then the kind's usual range. With `check`, a picture that does not fit is refused.
    A model that does not `clip` has its 16-bit copies of 8-bit images in the range fixed for uint16.
    """
    if check and _is_empty(picture):
        raise UnreadableImage("every pixel is NaN or marked as holding no data; leave the image out")
    widened = picture.range is None and picture.kind == "uint16" and is_eight_bit_copy(picture)
    if override is not None:
        low, high = _checked_override(override)
        if not _is_for_others(picture, (low, high), fixed, widened and clip):
            # Any other range is a window, which is meant to cut values off.
            if check and not picture.windowed and low == 0 and high in _WHITES:
                _refuse_if_outside(picture, (low, high), "that was given", clip)
            return low, high
    if picture.range is not None:
        return picture.range
    if widened and (clip or "uint16" not in fixed):
        return USUAL_RANGES["uint16"]
    low, high = map(float, fixed.get(picture.kind, USUAL_RANGES[picture.kind]))
    if check:
        is_fixed = picture.kind in fixed
        origin = f"that is {'fixed' if is_fixed else 'usual'} for {picture.kind} images"
        _refuse_if_outside(picture, (low, high), origin, clip)
        if _is_too_faint(picture, high, is_fixed):
            raise _misfit(picture, "use only a sliver of", (low, high), origin)
    return low, high


def _checked_override(override: Sequence[float]) -> Range:
    if len(override) != 2 or not -math.inf < override[0] < override[1] < math.inf:
        raise InputError(
            f"--value-range is {tuple(override)}; give black and then a larger white, as in 0,4095"
        )
    return float(override[0]), float(override[1])


def _is_empty(picture: Picture) -> bool:
    return picture.missing is not None and bool(picture.missing.all())


def _is_for_others(picture: Picture, override: Range, fixed: Ranges, widened: bool) -> bool:
    """Whether an override can only be meant for the other files of a mixed collection."""
    low, high = override
    if picture.kind == "uint8":
        return low < 0 or high > 255
    if widened:
        return high <= _FOURTEEN_BITS
    return high >= 255 and tuple(fixed.get("float", (0, 1))) == (0, 1) and _is_unit_float(picture)


def _is_unit_float(picture: Picture) -> bool:
    """Whether it holds fractions, and nothing much beyond ±1."""
    if picture.kind != "float" or picture.windowed or _is_empty(picture):
        return False
    sample = sample_of(picture)
    if np.median(np.abs(sample)) > 1 + OVERSHOOT or not (sample % 1).any():
        return False
    return max(map(abs, extent_of(picture))) <= 1 + OVERSHOOT


def _is_too_faint(picture: Picture, white: float, is_fixed: bool) -> bool:
    """A dark picture is as good as any in a range that was fixed from its like. A usual range is a guess."""
    if is_fixed:
        return white >= 255 and _is_unit_float(picture)
    ceiling = {"uint16": _FOURTEEN_BITS, "int16": _FOURTEEN_BITS, "float": 0.5 / 255}.get(picture.kind)
    return ceiling is not None and 0 < max(map(abs, extent_of(picture))) <= ceiling


def _refuse_if_outside(picture: Picture, bounds: Range, origin: str, clip: bool) -> None:
    """Refuses where clipping would leave little. Black pixels fit every scale, so they do not count."""
    low, high = bounds
    near, far = (OVERSHOOT if clip else FAR) * (high - low), FAR * (high - low)
    if picture.missing is None and low - near <= picture.values.min() and picture.values.max() <= high + near:
        return
    sample = sample_of(picture).astype(np.float64)
    if (
        (sample < low - near).mean() > 1 / 4
        or (sample > high + near).mean() > 9 / 10
        or ((sample > high + far).sum() > (sample > low).sum() / 2 and extent_of(picture)[1] > high + far)
    ):
        raise _misfit(picture, "lie far outside", bounds, origin)


def _misfit(picture: Picture, fault: str, bounds: Range, origin: str) -> UnreadableImage:
    """The advice gives only an example, since one image cannot tell the range of its source."""
    least, greatest = extent_of(picture)
    example = "0,4095 for 12-bit data"
    if picture.kind == "float" and greatest <= 255:
        example = "0,255" if greatest > 1 + OVERSHOOT else "-1,1" if least < -OVERSHOOT else "0,1"
    return UnreadableImage(
        f"its values, {least:g} to {greatest:g}, {fault} the range {bounds[0]:g} to {bounds[1]:g} {origin}; "
        "scale them to it, or give such images apart from the others with their source's black and white, "
        f"as in --value-range {example}"
    )

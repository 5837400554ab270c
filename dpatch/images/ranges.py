"""Which values mean black and white. Never decided image by image, which would erase brightness."""

import math
from collections.abc import Mapping, Sequence

from dpatch.errors import InputError, UnreadableImage
from dpatch.images.picture import Picture, Range

USUAL_RANGES: dict[str, Range] = {
    "uint8": (0.0, 255.0),
    "int8": (-128.0, 127.0),
    "uint16": (0.0, 65535.0),
    "int16": (-32768.0, 32767.0),
    "integer": (0.0, 255.0),  # 32 and 64 bits, which is what lists and table readers make of 8-bit data
    "float": (0.0, 1.0),
}
OVERSHOOT = 0.2  # of a range, left to noise and ringing before the next range is taken
FAR = 0.9  # of a range; below 1, so that data in -1..1 do not pass for 0..1


def fix_ranges(extents: dict[str, Range]) -> dict[str, Range]:
    """The range to store for each kind, from the least and greatest value in the whole collection."""
    return {kind: _round_range(float(low), float(high)) for kind, (low, high) in extents.items()}


def _round_range(low: float, high: float) -> Range:
    spread = high - low
    if 0 < spread < max(abs(low), abs(high)) / 8:  # a narrow band far from zero, such as kelvins
        step = 2.0 ** math.floor(math.log2(spread))
        return math.floor(low / step) * step, math.ceil(high / step) * step
    if low >= -OVERSHOOT * high:
        return 0.0, _white(high)
    return -_power_of_two(-low), _power_of_two(high) if high > 0 else 0.0


def _white(high: float) -> float:
    """The customary white that `high` suggests, or else a power of two."""
    for white in (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0):
        if white / 8 < high <= white * (1 + OVERSHOOT):
            return white
    return _power_of_two(high) if high > 0 else 1.0


def _power_of_two(value: float) -> float:
    return 2.0 ** min(math.ceil(math.log2(value / (1 + OVERSHOOT))), 1023)


def value_range(
    picture: Picture,
    fixed: Mapping[str, Sequence[float]],
    override: Sequence[float] | None = None,
    *,
    check: bool = True,
) -> Range:
    """The values that mean black and white in `picture`.

    The user's `override` comes first, then the header, then the range `fixed` for the picture's
    kind, then the kind's usual range. An 8-bit picture ignores an override that 8 bits cannot
    hold, since that is meant for the deeper files of a mixed collection.
    """
    if override is not None:
        low, high = _checked_override(override)
        if picture.kind != "uint8" or (low >= 0 and high <= 255):
            if check and not picture.windowed:
                _check_values(picture, low, high, "given")
            return low, high
    if picture.range is not None:
        return picture.range
    low, high = map(float, fixed.get(picture.kind, USUAL_RANGES[picture.kind]))
    if check:
        origin = "fixed" if picture.kind in fixed else "usual"
        _check_values(picture, low, high, f"{origin} for {picture.kind} images")
    return low, high


def _checked_override(override: Sequence[float]) -> Range:
    if len(override) != 2 or not -math.inf < override[0] < override[1] < math.inf:
        raise InputError(
            f"--value-range is {tuple(override)}; give black and then a larger white, as in 0,4095"
        )
    return float(override[0]), float(override[1])


def _check_values(picture: Picture, low: float, high: float, origin: str) -> None:
    least, greatest = float(picture.values.min()), float(picture.values.max())
    margin = FAR * (high - low)
    if least < low - margin or greatest > high + margin:
        black, white = _round_range(min(least, 0.0), greatest)
        raise UnreadableImage(
            f"values from {least:g} to {greatest:g} lie far outside the range {low:g} to {high:g} {origin}; "
            f"scale them to it, or state theirs, as in --value-range {black:g},{white:g}"
        )

"""Which parts of an overview hold something, and which are blank glass or empty background."""

import numpy as np

from dpatch.images.picture import Picture, full_scale

# As shares of white.
_DARKEST_GLASS = 0.82
_DARKEST_GREY_GLASS = 0.9  # without colour, less tells it from a bright surface
_GLASS_TINT = 0.04  # between its brightest and its darkest channel
_GLASS_SPREAD = 0.024  # below its usual colour
_FLAT = 0.02  # between the extremes of 3x3 pixels
_BRIGHTEST_EMPTY = 0.04

_EMPTY_SPREAD = 0.4  # above the background of fluorescence, as a share of it
_EMPTY_REACH = 0.15  # and at most, as a share of the way to the brightest pixels
_LEAST_SHARE = 0.03  # of the image, for a background to be one
_LEAST_SIDE = 7  # of a blank area, in pixels; smaller ones are gaps in the tissue
_SAMPLE = 2**18


def tissue(picture: Picture) -> np.ndarray:
    """(h, w) bool, False where the overview is blank. In doubt, a pixel is kept."""
    values = picture.values
    absent = np.zeros(values.shape[:2], bool) if picture.missing is None else picture.missing
    planes = list(np.moveaxis(values, 2, 0))
    white = _white(picture)
    # Scanners fill what they skip with pure black or white, beside a background that is neither.
    fill = absent | _areas((values == 0).all(axis=2) | (values == white).all(axis=2), ~absent)
    if fill.all():
        return ~fill
    blank = _empty(planes, white, ~fill)
    if len(planes) in (1, 3):
        blank |= _glass(planes, white, ~fill)
    return ~(fill | _areas(blank | fill, ~fill))


def _white(picture: Picture) -> float:
    if picture.range:
        return picture.range[1]
    deep = picture.values.dtype.kind != "f" and picture.values.itemsize > 1
    return full_scale(max(float(picture.values.max()), 4095.0 if deep else 0.0))


def _areas(blank: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """The wide parts of `blank`, if they take a fair share of what is `judged`."""
    from scipy import ndimage

    if _is_common(blank, judged):
        blank = ndimage.maximum_filter(ndimage.minimum_filter(blank, _LEAST_SIDE), _LEAST_SIDE)
    return blank & _is_common(blank, judged)


def _is_common(marked: np.ndarray, judged: np.ndarray) -> bool:
    return bool(np.count_nonzero(marked & judged) > _LEAST_SHARE * np.count_nonzero(judged))


def _sample(plane: np.ndarray, where: np.ndarray) -> np.ndarray:
    values = plane[where]
    return values[:: 1 + len(values) // _SAMPLE].astype(np.float32)


def _roughness(plane: np.ndarray) -> np.ndarray:
    """The difference between the extremes of the 3x3 pixels around each."""

    def extreme(pick: np.ufunc) -> np.ndarray:
        rows = pick(pick(padded[:-2], padded[1:-1]), padded[2:])
        return pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])

    padded = np.pad(plane, 1, mode="edge")
    return np.subtract(extreme(np.maximum), extreme(np.minimum), dtype=np.float32)


def _glass(planes: list[np.ndarray], white: float, judged: np.ndarray) -> np.ndarray:
    """Bright, colourless, and no darker than the flat pixels that are so."""
    darkest, brightest = np.minimum.reduce(planes), np.maximum.reduce(planes)
    is_grey = np.array_equal(darkest, brightest)
    clear = darkest >= (_DARKEST_GREY_GLASS if is_grey else _DARKEST_GLASS) * white
    clear &= brightest - darkest <= _GLASS_TINT * white
    flat = clear & judged & (_roughness(darkest) <= _FLAT * white)
    if not _is_common(flat, judged):
        return np.zeros_like(flat)
    for plane in planes:
        # Its brighter part, in case pale tissue is as flat and more common.
        clear &= plane >= np.percentile(_sample(plane, flat), 75) - _GLASS_SPREAD * white
    return clear


def _empty(planes: list[np.ndarray], white: float, judged: np.ndarray) -> np.ndarray:
    """Close to a dark and flat background in every channel."""
    empty, flat = judged.copy(), judged.copy()
    step = 0 if planes[0].dtype.kind == "f" else 1
    for stored in planes:
        plane = np.abs(stored, dtype=np.float32)
        floor, top = np.percentile(_sample(plane, judged), [100 * _LEAST_SHARE, 99.9])
        if floor > _BRIGHTEST_EMPTY * white:
            return np.zeros_like(empty)
        # A channel that shows nothing is all noise, which the first term allows for.
        reach = max(0.1 * floor, _EMPTY_REACH * (top - floor))
        spread = step + min(max(_EMPTY_SPREAD * floor, 0.002 * top), reach)
        empty &= plane <= floor + spread
        flat &= _roughness(plane) <= max(step, spread / 2)
    return empty & _is_common(empty & flat, judged)

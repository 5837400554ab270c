"""Which parts of an overview hold something, and which are blank glass or empty background."""

import numpy as np

from dpatch.images.picture import Picture, full_scale

# As shares of white.
_DARKEST_GLASS = 0.78
_GLASS_TINT = 0.06  # between its brightest and its darkest channel
_GLASS_SPREAD = 0.025  # around its usual colour
_FLAT = 0.02  # between the extremes of 3x3 pixels
_BLACK = 0.02

_LEAST_SHARE = 0.01  # of the overview, for a background to be one
_LEAST_SIDE = 7  # of a blank area, in pixels; smaller ones are gaps in the tissue


def tissue(picture: Picture) -> np.ndarray:
    """(h, w) bool, False where the overview is blank. In doubt, a pixel is kept."""
    from scipy import ndimage

    values = picture.values
    absent = np.zeros(values.shape[:2], bool) if picture.missing is None else picture.missing
    if absent.all():
        return ~absent
    planes = [values[:, :, channel] for channel in range(values.shape[2])]
    blank = absent | _empty(planes, absent)
    if len(planes) in (1, 3):
        blank |= _glass(planes, picture.range[1] if picture.range else full_scale(float(values.max())), blank)
    wide = ndimage.maximum_filter(ndimage.minimum_filter(blank, _LEAST_SIDE), _LEAST_SIDE)
    return ~(wide | absent)


def _roughness(plane: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    return ndimage.maximum_filter(plane, 3).astype(np.float32) - ndimage.minimum_filter(plane, 3)


def _glass(planes: list[np.ndarray], white: float, empty: np.ndarray) -> np.ndarray:
    darkest, brightest = np.minimum.reduce(planes), np.maximum.reduce(planes)
    clear = (darkest >= _DARKEST_GLASS * white) & (brightest - darkest <= _GLASS_TINT * white)
    flat = clear & (_roughness(darkest) <= _FLAT * white)
    if flat.sum() <= _LEAST_SHARE * (~empty).sum():
        return np.zeros_like(flat)
    for plane in planes:
        clear &= plane >= np.median(plane[flat]) - _GLASS_SPREAD * white
    return clear


def _empty(planes: list[np.ndarray], absent: np.ndarray) -> np.ndarray:
    empty = ~absent
    for plane in planes:
        empty &= plane <= _BLACK * np.percentile(plane[~absent], 99.5)
    return empty

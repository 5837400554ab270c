"""A decoded image, and the steps that every format shares on the way to it."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images.limits import strips

Range = tuple[float, float]

_NEARLY_WHITE = 0.9
_FLOAT32_END = 3.4e38  # writers round the largest float, a usual no-data value, to any number of digits


@dataclass(frozen=True)
class Picture:
    """An upright, opaque image at its own depth, in which larger values are brighter.

    `values` is (height, width, channels) and may be read-only. `range` holds the values that mean
    black and white, or None where only the collection can tell. `windowed` marks measurements
    (DICOM), whose range is a chosen view of the values and no bound on them. `missing`
    (height, width) marks the pixels that hold no data, whose `values` mean nothing; None if there are none.
    `patient` is DICOM's PatientID, unless that is a placeholder.
    """

    values: np.ndarray
    range: Range | None
    windowed: bool = False
    missing: np.ndarray | None = None
    patient: str = ""

    @property
    def kind(self) -> str:
        """The data type under which a collection's range is fixed."""
        dtype = self.values.dtype
        if dtype.kind == "f":
            return "float"
        return "integer" if dtype.itemsize > 2 else dtype.name


def make_picture(
    samples: np.ndarray,
    stated: Range | None = None,
    *,
    premultiplied: bool = False,
    no_data: float | None = None,
    bands: bool = False,
) -> Picture:
    """From (H, W) or (H, W, C) samples that are grey, grey and alpha, RGB, RGB and alpha, or other `bands`.

    Pixels that are not finite, or that hold the value `no_data`, are missing.
    """
    if samples.ndim == 2:
        samples = samples[:, :, None]
    samples = _plain_numbers(samples)
    has_alpha = samples.shape[2] in (2, 4) and not bands
    missing = _holding(samples[:, :, :-1] if has_alpha else samples, no_data)
    if samples.dtype.kind == "f" and not (np.isfinite(samples.min()) and np.isfinite(samples.max())):
        finite = np.isfinite(samples)
        samples, missing = np.where(finite, samples, 0), union(missing, ~finite.all(axis=2))
    if stated is None and samples.dtype == np.uint8:
        stated = (0.0, 255.0)
    if has_alpha:
        samples = _flattened(samples, stated, premultiplied)
    return Picture(samples, stated, missing=missing)


def union(*masks: np.ndarray | None) -> np.ndarray | None:
    """The pixels that any of the masks marks; None if there are none."""
    marking = [mask for mask in masks if mask is not None and mask.any()]
    return reduce(np.logical_or, marking) if marking else None


def _holding(samples: np.ndarray, no_data: float | None) -> np.ndarray | None:
    if no_data is None:
        return None
    if samples.dtype == np.float32 and abs(no_data) >= _FLOAT32_END:
        equal = samples * np.float32(np.sign(no_data)) >= _FLOAT32_END
    else:
        equal = samples == no_data
    is_also_a_level = no_data == 0 or samples.dtype == np.uint8  # as in pure red, which is no gap
    return union(equal.all(axis=2) if is_also_a_level else equal.any(axis=2))


def _plain_numbers(samples: np.ndarray) -> np.ndarray:
    dtype = samples.dtype
    if dtype.kind == "b":
        return np.where(samples, np.uint8(255), np.uint8(0))
    if dtype.kind not in "uif":
        raise UnreadableImage(f"holds values of type {dtype}; give integers or floats")
    if dtype.kind == "f" and dtype.itemsize == 2:
        return samples.astype(np.float32)
    return samples if dtype.isnative else samples.astype(dtype.newbyteorder("="))


def _flattened(samples: np.ndarray, stated: Range | None, premultiplied: bool) -> np.ndarray:
    """Over white, or over black where nothing could be seen over white."""
    colours, alpha = samples[:, :, :-1], samples[:, :, -1:]
    if alpha.min() == alpha.max():  # outlines nothing; some writers leave the channel at zero
        return colours
    white = stated[1] if stated else full_scale(float(samples.max()))
    opaque = stated[1] if stated else full_scale(float(alpha.max()))
    flat = np.empty(colours.shape, colours.dtype)
    for background in white, 0.0:
        for rows in strips(*colours.shape[:2]):
            opacity = alpha[rows] / opaque
            mixed = colours[rows] * (1.0 if premultiplied else opacity) + background * (1 - opacity)
            if flat.dtype.kind != "f":
                mixed = np.minimum(np.rint(mixed), np.iinfo(flat.dtype).max)
            flat[rows] = mixed
        if flat.min() < _NEARLY_WHITE * white:
            break
    return flat


def full_scale(largest: float) -> float:
    """The customary value of white or of full opacity, in samples that reach `largest`."""
    return next((top for top in (1.0, 255.0, 4095.0, 65535.0) if largest <= 1.2 * top), largest)


def mirrored(values: np.ndarray, bounds: Range) -> np.ndarray:
    """Swap black and white, keeping the data type. `bounds` must hold every value."""
    return values.dtype.type(bounds[0] + bounds[1]) - values


def upright(picture: Picture, orientation: object) -> Picture:
    """Apply an EXIF or TIFF orientation, 1 to 8. Anything else means upright already."""
    if orientation not in (2, 3, 4, 5, 6, 7, 8):
        return picture

    def turned(array: np.ndarray) -> np.ndarray:
        if orientation in (5, 6, 7, 8):
            array = array.swapaxes(0, 1)
        if orientation in (2, 3, 6, 7):
            array = array[:, ::-1]
        return array[::-1] if orientation in (3, 4, 7, 8) else array

    missing = None if picture.missing is None else turned(picture.missing)
    return replace(picture, values=turned(picture.values), missing=missing)

"""From DICOM's stored values to a picture: rescale, then window, then polarity (PS3.3 C.11)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pydicom

from dpatch.images.dicom_tables import look_up, palette_colours
from dpatch.images.picture import Picture, Range, make_picture, mirrored, union

_THRESHOLD_WIDTH = 2.0**-6  # a range cannot be empty, and float32 tells this from nothing up to 2**17
_DEPTHS = (8, 10, 12, 14, 16)


def displayed(dataset: pydicom.Dataset, index: int, stored: np.ndarray) -> Picture:
    """The picture of the frame `index`, whose values are `stored`."""
    if stored.ndim == 3:
        return make_picture(stored, _stored_bounds(dataset) if dataset.BitsStored < 16 else None)
    missing = union(_padding(dataset, stored), ~np.isfinite(stored) if stored.dtype.kind == "f" else None)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        picture = make_picture(palette_colours(dataset, stored))
    else:
        values, window = _grey(dataset, index, stored, missing)
        picture = replace(make_picture(values), range=window, windowed=True)
    return replace(picture, missing=union(missing, picture.missing))


def _grey(
    dataset: pydicom.Dataset, index: int, stored: np.ndarray, missing: np.ndarray | None
) -> tuple[np.ndarray, Range | None]:
    view = _group(dataset, index, "FrameVOILUTSequence")
    window = _window(view)
    tables = view.get("VOILUTSequence") if window is None else None
    inverse = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    bounds = None if stored.dtype.kind == "f" else _stored_bounds(dataset)
    # 16 bits stored say no more about the data than a 16-bit PNG does.
    depth_is_stated = bounds is not None and dataset.BitsStored < 16
    if inverse and bounds and not (depth_is_stated or window or tables):
        bounds = _used_bounds(stored if missing is None else stored[~missing]) or bounds
        stored = stored.clip(int(bounds[0]), int(bounds[1]))
    values, bounds = _rescale(
        dataset, _group(dataset, index, "PixelValueTransformationSequence"), stored, bounds
    )
    if tables:
        values, window = look_up(dataset, tables[0], values, signed=bounds is None or bounds[0] < 0)
        bounds = window
    elif window and view.get("VOILUTFunction") == "SIGMOID":
        values, bounds = _sigmoid(values, window), window
    if inverse:
        bounds = bounds or window or (0.0, 1.0)
        values = mirrored(values, bounds)
        window = window and (sum(bounds) - window[1], sum(bounds) - window[0])
    return values, window or (bounds if depth_is_stated else None)


def _stored_bounds(dataset: pydicom.Dataset) -> Range:
    levels = 2.0**dataset.BitsStored
    return (-levels / 2, levels / 2 - 1) if dataset.get("PixelRepresentation") else (0.0, levels - 1)


def _used_bounds(stored: np.ndarray) -> Range | None:
    """Those of the least customary depth that holds the values, stray ones aside.

    Inverting 12-bit data within all 16 bits would leave every pixel nearly white.
    """
    if not stored.size:
        return None
    low, high = np.percentile(stored, [0.1, 99.9], method="nearest")
    whites = [min(2**depth - 1, np.iinfo(stored.dtype).max) for depth in _DEPTHS]
    return next(((0.0, float(white)) for white in whites if low >= 0 and high <= white), None)


def _padding(dataset: pydicom.Dataset, stored: np.ndarray) -> np.ndarray | None:
    """The pixels that only fill the rectangle (PS3.3 C.7.5.1.1.2)."""
    prefix = "" if stored.dtype.kind != "f" else "Float" if stored.itemsize == 4 else "DoubleFloat"
    value, limit = (dataset.get(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit"))
    if not isinstance(value, int | float):
        return None
    ends = np.array([value, limit if isinstance(limit, int | float) else value])
    if not prefix:  # files state them as signed or as unsigned, whatever the pixels are
        ends = ends.astype(np.int16 if stored.dtype.kind == "i" else np.uint16)
    return (stored >= ends.min()) & (stored <= ends.max())


def _group(dataset: pydicom.Dataset, index: int, name: str) -> pydicom.Dataset:
    """Where a frame's settings are: enhanced files keep them in functional groups."""
    for groups, position in (
        ("PerFrameFunctionalGroupsSequence", index),
        ("SharedFunctionalGroupsSequence", 0),
    ):
        items = dataset.get(groups) or []
        if position < len(items) and items[position].get(name):
            return items[position].get(name)[0]
    return dataset


def _rescale(
    dataset: pydicom.Dataset, group: pydicom.Dataset, stored: np.ndarray, bounds: Range | None
) -> tuple[np.ndarray, Range | None]:
    if group.get("ModalityLUTSequence"):
        return look_up(dataset, group.ModalityLUTSequence[0], stored, signed=stored.dtype.kind == "i")
    slope, intercept = _number(group, "RescaleSlope") or 1.0, _number(group, "RescaleIntercept") or 0.0
    if (slope, intercept) == (1.0, 0.0):
        return stored, bounds
    if bounds is not None:
        low, high = sorted(bound * slope + intercept for bound in bounds)
        bounds = low, high
    return stored.astype(np.float32) * slope + intercept, bounds


def _window(view: pydicom.Dataset) -> Range | None:
    """The ends of the first window (PS3.3 C.11.2.1.2). A linear one of width 1 is a threshold."""
    centre, width = _number(view, "WindowCenter"), _number(view, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    if (view.get("VOILUTFunction") or "LINEAR") == "LINEAR" and width >= 1:
        return centre - width / 2, centre - width / 2 + max(width - 1, _THRESHOLD_WIDTH)
    return centre - width / 2, centre + width / 2


def _sigmoid(values: np.ndarray, window: Range) -> np.ndarray:
    """PS3.3 C.11.2.1.3.1, scaled to the window so that values near its centre keep their units."""
    centre, half = sum(window) / 2, (window[1] - window[0]) / 2
    return centre + half * np.tanh((values.astype(np.float32) - centre) / half)


def _number(group: pydicom.Dataset, name: str) -> float | None:
    """The first value of an element that may be absent, empty or a list."""
    value: Any = group.get(name)
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0]
    number = np.nan if value in (None, "") else float(value)
    return number if np.isfinite(number) else None

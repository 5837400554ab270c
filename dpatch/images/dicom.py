"""DICOM, through pydicom: stored values, then rescale, then window, then polarity (PS3.3 C.11)."""

import io
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels, uid

from dpatch.errors import UnreadableImage
from dpatch.images.frames import one_frame
from dpatch.images.limits import check_size
from dpatch.images.picture import Picture, Range, make_picture, mirrored

_NEEDS_EXTRA = "its compression ({}) needs a plug-in: pip install 'dpatch[dicom]'"


def decode_dicom(data: bytes, frames: str) -> Picture:
    dataset = pydicom.dcmread(io.BytesIO(data), force=True)
    has_pixels = any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData"))
    if not has_pixels or "Rows" not in dataset:
        raise UnreadableImage("a DICOM file that is truncated or holds no image")
    check_size(dataset.Rows, dataset.Columns, dataset.SamplesPerPixel * max(1, dataset.BitsAllocated // 8))
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as old archives hold them
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    _check_decoder(dataset)
    return one_frame(lambda index: _frame(dataset, index), int(dataset.get("NumberOfFrames") or 1), frames)


def _check_decoder(dataset: pydicom.Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise UnreadableImage(
            f"its compression ({syntax.name}) is not supported; save it uncompressed"
        ) from None
    if not decoder.is_available:
        raise UnreadableImage(_NEEDS_EXTRA.format(syntax.name))
    deep_lossy = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8
    if deep_lossy and "pylibjpeg" not in decoder.available_plugins:  # that plug-in is under the GPL
        raise UnreadableImage("its compression (12-bit lossy JPEG) is not supported; save it uncompressed")


def _frame(dataset: pydicom.Dataset, index: int) -> Picture:
    stored = pixels.pixel_array(dataset, index=index)  # YCbCr comes back as RGB
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return make_picture(pixels.apply_color_lut(stored, dataset))
    if stored.ndim == 3:
        return make_picture(stored, _stored_bounds(dataset) if dataset.BitsStored < 16 else None)
    return _grey(dataset, index, stored)


def _grey(dataset: pydicom.Dataset, index: int, stored: np.ndarray) -> Picture:
    bounds = None if stored.dtype.kind == "f" else _stored_bounds(dataset)
    values, bounds = _rescale(_group(dataset, index, "PixelValueTransformationSequence"), stored, bounds)
    view = _group(dataset, index, "FrameVOILUTSequence")
    window = _window(view)
    if window is None and view.get("VOILUTSequence"):
        values, window = _look_up(dataset, view.VOILUTSequence[0], values)
        bounds = window
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        bounds = bounds or window or (0.0, 1.0)
        black, white = window or bounds
        values, window = mirrored(values, bounds), (sum(bounds) - white, sum(bounds) - black)
    if window is None and bounds is not None and dataset.BitsStored < 16:
        window = bounds  # 16 bits stored say no more about the data than a 16-bit PNG does
    return Picture(make_picture(values).values, window, windowed=True)


def _stored_bounds(dataset: pydicom.Dataset) -> Range:
    levels = 2.0**dataset.BitsStored
    return (-levels / 2, levels / 2 - 1) if dataset.get("PixelRepresentation") else (0.0, levels - 1)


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
    group: pydicom.Dataset, stored: np.ndarray, bounds: Range | None
) -> tuple[np.ndarray, Range | None]:
    if group.get("ModalityLUTSequence"):
        bits = group.ModalityLUTSequence[0].LUTDescriptor[2]
        return pixels.apply_modality_lut(stored, group), (0.0, 2.0**bits - 1)
    slope, intercept = _number(group, "RescaleSlope") or 1.0, _number(group, "RescaleIntercept") or 0.0
    if (slope, intercept) == (1.0, 0.0):
        return stored, bounds
    if bounds is not None:
        low, high = sorted(bound * slope + intercept for bound in bounds)
        bounds = low, high
    return stored.astype(np.float32) * slope + intercept, bounds


def _window(view: pydicom.Dataset) -> Range | None:
    """The ends of the first window (PS3.3 C.11.2.1.2)."""
    centre, width = _number(view, "WindowCenter"), _number(view, "WindowWidth")
    if centre is None or width is None:
        return None
    if (view.get("VOILUTFunction") or "LINEAR") == "LINEAR":
        centre, width = centre - 0.5, width - 1
    return (centre - width / 2, centre + width / 2) if width > 0 else None


def _look_up(
    dataset: pydicom.Dataset, table: pydicom.Dataset, values: np.ndarray
) -> tuple[np.ndarray, Range]:
    holder = pydicom.Dataset()
    holder.file_meta = dataset.file_meta
    holder.VOILUTSequence = [table]
    return pixels.apply_voi(np.rint(values).astype(np.int32), holder), (
        0.0,
        2.0 ** table.LUTDescriptor[2] - 1,
    )


def _number(group: pydicom.Dataset, name: str) -> float | None:
    """The first value of an element that may be absent, empty or a list."""
    value: Any = group.get(name)
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0]
    number = np.nan if value in (None, "") else float(value)
    return number if np.isfinite(number) else None

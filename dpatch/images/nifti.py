"""NIfTI-1 and NIfTI-2, through nibabel. Frames are the slices along the third voxel axis."""

import gzip
import io
import math
from dataclasses import replace
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from dpatch.errors import UnreadableImage
from dpatch.images.frames import one_frame
from dpatch.images.limits import check_bytes, check_size
from dpatch.images.picture import Picture, make_picture

# Where the patient's left, back and feet lie on the axes of NIfTI, which point right, forward and up.
_RADIOLOGICAL = -1


def decode_nifti(data: bytes, frames: str) -> Picture:
    file: Any = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
    kind = nibabel.Nifti2Image if file.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Image
    file.seek(0)
    image: Any = kind.from_stream(file)
    proxy = image.dataobj
    shape = (*proxy.shape, 1, 1)[: max(3, len(proxy.shape))]
    across = 2 if shape[2] == 1 or 1 not in shape[:2] else shape.index(1)
    columns, rows = (axis for axis in range(3) if axis != across)
    check_size(shape[rows], shape[columns], proxy.dtype.itemsize)
    volume = np.moveaxis(_voxels(file, proxy).reshape(shape, order="F"), (rows, columns), (-2, -1))
    if image.header["sform_code"] or image.header["qform_code"]:
        volume = _radiological(volume, image.affine, rows, columns)
    low, high = float(image.header["cal_min"]), float(image.header["cal_max"])

    def read(index: int) -> Picture:
        frame = volume[np.unravel_index(index, volume.shape[:-2])]
        if frame.dtype.names:
            return make_picture(structured_to_unstructured(frame))
        if (proxy.slope, proxy.inter) != (1, 0):
            frame = frame.astype(np.float32) * float(proxy.slope) + float(proxy.inter)
        picture = make_picture(frame)
        return replace(picture, range=(low, high), windowed=True) if 0 < high - low < math.inf else picture

    return one_frame(read, volume.shape[:-2], frames, "slices")


def _voxels(file: Any, proxy: Any) -> np.ndarray:
    """The stored values, inflated once. nibabel would first allocate whatever the header asks for."""
    size = math.prod(proxy.shape) * proxy.dtype.itemsize
    check_bytes(proxy.offset + size)
    file.seek(proxy.offset)
    stored = file.read(size)
    if len(stored) != size:
        raise UnreadableImage("damaged NIfTI: the file is truncated")
    file.read(1)  # at its end, gzip checks the CRC
    return np.frombuffer(stored, proxy.dtype)


def _radiological(volume: np.ndarray, affine: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Turn slices to lie as those of DICOM do, whichever way the file stores its axes."""
    orientation = nibabel.io_orientation(affine)  # for each voxel axis, the patient's axis and its sign
    if np.isnan(orientation[[rows, columns]]).any():
        return volume
    if orientation[rows, 1] != _RADIOLOGICAL:
        volume = volume[..., ::-1, :]
    if orientation[columns, 1] != _RADIOLOGICAL:
        volume = volume[..., ::-1]
    return volume.swapaxes(-2, -1) if orientation[rows, 0] < orientation[columns, 0] else volume

"""NumPy's `.npy` files, each of which holds one image or one volume. Nothing is unpickled."""

import io
import math
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from dpatch.errors import UnreadableImage
from dpatch.images.frames import from_bands, one_frame
from dpatch.images.limits import check_size
from dpatch.images.picture import Picture, make_picture

HEADER_BYTES = 2**14  # NumPy refuses a longer one


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int  # of the values


def read_header(data: bytes) -> Header:
    file = io.BytesIO(data)
    is_first_version = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    header = Header(*read(file), file.tell())
    if header.dtype.hasobject:
        raise UnreadableImage("holds Python objects; save an array of numbers")
    return header


def header_bytes(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    """What precedes values in C order in a `.npy` file."""
    file = io.BytesIO()
    fields = {"shape": shape, "fortran_order": False, "descr": npy_format.dtype_to_descr(dtype)}
    npy_format.write_array_header_1_0(file, fields)
    return file.getvalue()


def read_array(data: bytes) -> np.ndarray:
    """A view of `data`. `np.load` would first allocate whatever the header asks for."""
    shape, fortran_order, dtype, offset = read_header(data)
    values = np.frombuffer(data, dtype, math.prod(shape), offset)
    return values.reshape(shape, order="F" if fortran_order else "C")


def decode_npy(data: bytes, frames: str) -> Picture:
    stack = _as_stack(read_array(data))
    check_size(*stack.shape[1:3])

    def read(index: int) -> Picture:  # no header declares alpha, so two or four channels are bands
        frame = stack[index]
        return make_picture(frame) if frame.shape[2] in (1, 3) else from_bands(frame, None, frames)

    return one_frame(read, len(stack), frames)


def _as_stack(array: np.ndarray) -> np.ndarray:
    """(frames, height, width, channels)."""
    if array.size and array.ndim == 2:
        return array[None, :, :, None]
    if array.size and array.ndim == 3:
        first, middle, last = array.shape
        if first == 3 and last > 4:  # colours first, as PyTorch has them
            return np.moveaxis(array, 0, -1)[None]
        channels_last = last <= 4 or (middle != last and (first == middle or last < first))
        return array[None] if channels_last else array[..., None]
    if array.size and array.ndim == 4 and (array.shape[3] in (1, 3) or len(array) == 1):
        return array if array.shape[3] <= 4 else _as_stack(array[0])
    raise UnreadableImage(
        f"has shape {array.shape}; save one image or volume, or a set with np.savez(images=..., labels=...)"
    )

"""The two ways to a picture: a file, whose content decides the decoder, and an array."""

import logging
from pkgutil import resolve_name
from typing import Any

import numpy as np
from PIL import Image

from dpatch.errors import UnreadableImage
from dpatch.images import pillow
from dpatch.images.failures import MissingFile, ReadFailure, decoding, one_line, read_failure
from dpatch.images.files import read_bytes
from dpatch.images.frames import check_rule, from_bands
from dpatch.images.limits import check_size
from dpatch.images.locations import split_member
from dpatch.images.picture import Picture, make_picture
from dpatch.images.signatures import READABLE, image_format, unsupported

# The module and function for each format that Pillow does not decode, imported when first needed.
_DECODERS = {
    "TIFF": "dpatch.images.tiff:decode_tiff",
    "DICOM": "dpatch.images.dicom:decode_dicom",
    "NIfTI": "dpatch.images.nifti:decode_nifti",
    "HEIC": "dpatch.images.heic:decode_heic",
    "NPY": "dpatch.images.npy:decode_npy",
    "NPZ": "dpatch.images.npz:decode_npz",
}

# These log remarks that name no file. Without a handler, Python prints them on standard error.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def decode(path: str, *, frames: str = "refuse", listed: bool = False, data: bytes | None = None) -> Picture:
    """Read a path of a `Listing`. A fault of the file is an `UnreadableImage`, any other a `ReadFailure`.

    `listed` says that the listing saw the file. If it is gone now, its storage may have been unmounted.
    `data` are its bytes, if they have been read.
    """
    check_rule(frames)
    try:
        data = read_bytes(path) if data is None else data
    except MissingFile as error:
        if listed:
            raise ReadFailure(
                f"{path} has gone since it was listed; check the storage, and run again"
            ) from error
        raise
    if not data:
        raise UnreadableImage("the file is empty")
    format = image_format(data, (split_member(path) or (path,))[0])
    if format is None:
        raise UnreadableImage(
            f"not a {', '.join(READABLE[:-1])} or {READABLE[-1]} image; convert or remove it"
        )
    if format not in READABLE:
        raise UnreadableImage(unsupported(format))
    with decoding(path, format):
        if format in _DECODERS:
            return _with_data(resolve_name(_DECODERS[format])(data, frames))
        return _with_data(pillow.decode_with_pillow(data, format, frames))


def from_array(array: Any, *, frames: str = "refuse") -> Picture:
    """One image: (height, width) or (height, width, channels) of numbers, or a PIL image."""
    check_rule(frames)
    if isinstance(array, Image.Image):  # which may read its file only now
        with decoding(getattr(array, "filename", "") or "a PIL image", array.format or "image"):
            return _with_data(pillow.from_image(array, frames))
    try:
        samples = np.asarray(array)
    except (ValueError, TypeError) as error:
        raise UnreadableImage(f"not an image: {one_line(error)}") from error
    except OSError as error:  # an array that lies in a file, as those of h5py and Zarr do
        raise read_failure("an array", error) from error
    return _with_data(_from_samples(samples, frames))


def _from_samples(samples: np.ndarray, frames: str) -> Picture:
    if samples.ndim not in (2, 3) or samples.size == 0:
        raise UnreadableImage(f"has shape {samples.shape}; give (height, width) or (height, width, channels)")
    check_size(*samples.shape[:2])
    if samples.ndim == 2 or samples.shape[2] <= 4:
        return make_picture(samples)
    if frames == "refuse" and len(samples) <= 4:
        raise UnreadableImage(
            f"has shape {samples.shape}; move the channels to the last axis, "
            f"or use --frames if there really are {samples.shape[2]}"
        )
    return from_bands(samples, None, frames)


def _with_data(picture: Picture) -> Picture:
    if picture.missing is not None and picture.missing.all():
        raise UnreadableImage("no pixel has data: each is NaN, infinite or marked as no data; remove it")
    return picture

"""The two ways to a picture: a file, whose content decides the decoder, and an array."""

import logging
from typing import Any

import numpy as np
from PIL import Image

from dpatch.errors import UnreadableImage
from dpatch.images import pillow
from dpatch.images.files import read_bytes
from dpatch.images.frames import check_rule, one_channel
from dpatch.images.limits import check_size
from dpatch.images.picture import Picture, make_picture
from dpatch.images.signatures import image_format

# These log remarks that name no file. Without a handler, Python prints them on standard error.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def decode(path: str, *, frames: str = "refuse") -> Picture:
    """Read a path of a `Listing`. A fault of the file is an `UnreadableImage`; one of the network is not."""
    check_rule(frames)
    data = read_bytes(path)
    if not data:
        raise UnreadableImage("the file is empty")
    format = image_format(data)
    if format is None:
        raise UnreadableImage("not a JPEG, PNG, TIFF, DICOM, BMP, GIF, WebP, AVIF or PNM image")
    try:
        return _decode_bytes(data, format, frames)
    except UnreadableImage:
        raise
    except Exception as error:  # decoders raise every type there is on damaged data
        raise UnreadableImage(f"damaged or unsupported {format}: {_one_line(error)}") from error


def _decode_bytes(data: bytes, format: str, frames: str) -> Picture:
    if format == "TIFF":
        from dpatch.images.tiff import decode_tiff

        return decode_tiff(data, frames)
    if format == "DICOM":
        from dpatch.images.dicom import decode_dicom

        return decode_dicom(data, frames)
    return pillow.decode_with_pillow(data, format, frames)


def from_array(array: Any, *, frames: str = "refuse") -> Picture:
    """One image: (height, width) or (height, width, channels) of numbers, or a PIL image."""
    check_rule(frames)
    try:
        if isinstance(array, Image.Image):
            return pillow.from_image(array, frames)
        samples = np.asarray(array)
    except UnreadableImage:
        raise
    except (OSError, ValueError, TypeError, SyntaxError, EOFError) as error:
        raise UnreadableImage(f"not an image: {_one_line(error)}") from error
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
    return one_channel(samples, None, frames)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__

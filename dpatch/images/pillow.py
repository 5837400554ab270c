"""The formats that Pillow decodes, with detours where it would lose depth."""

import importlib
import io
from functools import cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from dpatch.images.frames import one_frame
from dpatch.images.limits import STRIP_PIXELS, check_size, strips
from dpatch.images.picture import Picture, make_picture, upright

_NUMERIC_MODES = {"1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"}


@cache
def _reader(format: str) -> Any:
    """Pillow's class for one format.

    `Image.open` would apply Pillow's own pixel limit, which is lower than ours and global to the
    process, and would take the previews that cameras append to a JPEG for frames.
    """
    name = {"PNM": "Ppm", "WebP": "WebP"}.get(format, format.capitalize())
    return getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")


def open_image(data: bytes, format: str) -> Any:
    image = _reader(format)(io.BytesIO(data))
    check_size(image.height, image.width)
    return image


def decode_with_pillow(data: bytes, format: str, frames: str) -> Picture:
    image = open_image(data, format)
    if format == "PNM":
        return _pnm(image, data)
    if format == "PNG" and not image.is_animated and _needs_libpng(image, data):
        return _deep_png(image, data)
    return from_image(image, frames)


def from_image(image: Image.Image, frames: str) -> Picture:
    count = getattr(image, "n_frames", 1)
    if count == 1:
        return current_frame(image)

    def read(index: int) -> Picture:
        image.seek(index)
        return current_frame(image)

    position = image.tell()
    picture = one_frame(read, count, frames)
    image.seek(position)  # the image may be the caller's
    return picture


def current_frame(image: Image.Image) -> Picture:
    width, height = image.size
    check_size(height, width)
    image.load()
    width, height = image.size  # loading turns a TIFF upright
    if height * width <= STRIP_PIXELS:
        samples = _samples(image)
    else:  # converting the whole would hold it three more times
        corner = _samples(image.crop((0, 0, 1, 1)))
        samples = np.empty((height, width, *corner.shape[2:]), corner.dtype)
        for rows in strips(height, width):
            samples[rows] = _samples(image.crop((0, rows.start, width, rows.stop)))
    return upright(make_picture(samples), _orientation(image))


def _samples(image: Image.Image) -> np.ndarray:
    keyed = "transparency" in image.info and image.mode in ("1", "L", "RGB")
    if keyed or image.mode not in _NUMERIC_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _orientation(image: Image.Image) -> object:
    if not image.info and image.format != "TIFF":
        return None
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except MemoryError:
        raise
    except Exception:  # damaged metadata do not spoil the pixels
        return None


def _needs_libpng(image: Image.Image, data: bytes) -> bool:
    """Pillow keeps 16 bits only for plain grey, and misses the transparent grey at other depths than 8."""
    depth, colour_type = data[24], data[25]
    if colour_type == 0:
        return depth != 8 and "transparency" in image.info
    return depth == 16


def _deep_png(image: Image.Image, data: bytes) -> Picture:
    import imagecodecs

    check_size(image.height, image.width, 2 * len(image.getbands()))
    picture = make_picture(imagecodecs.png_decode(data))
    return upright(picture, _orientation(image) if b"eXIf" in data else None)


def _pnm(image: Any, data: bytes) -> Picture:
    """For an unusual maximum Pillow rescales pixel by pixel in Python, and colour to 8 bits."""
    codec, _, offset, arguments = image.tile[0]
    maximum = arguments[-1] if codec != "raw" and image.mode != "1" else 65535
    if codec == "ppm":
        shape = (image.height, image.width, len(image.getbands()))
        samples = np.frombuffer(data, "u1" if maximum < 256 else ">u2", int(np.prod(shape)), offset)
        return make_picture(samples.reshape(shape), None if maximum == 65535 else (0.0, float(maximum)))
    if image.mode == "I":
        return make_picture(np.asarray(image).astype(np.uint16), None if maximum == 65535 else (0.0, 65535.0))
    return current_frame(image)

"""HEIC, through libheif, which turns an image upright itself."""

import io
import re

import numpy as np
import pi_heif

from dpatch.images.frames import one_frame
from dpatch.images.limits import check_size
from dpatch.images.picture import Picture, make_picture

# An item's record (ISO 14496-12, 8.11.6): its size, and what precedes its type, name and content type.
_ITEM = re.compile(rb"(\x00\x00..)infe(?:\x02.{7}|\x03.{9})", re.DOTALL)


def decode_heic(data: bytes, frames: str) -> Picture:
    _check_item_names(data)
    file = pi_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    images = sorted(file, key=lambda image: not image.info["primary"])

    def read(index: int) -> Picture:
        image = images[index]
        check_size(*image.size[::-1])
        stated = 0.0, 2.0 ** image.info["bit_depth"] - 1
        samples = np.array(image)  # a view would outlive libheif's memory
        return make_picture(samples, stated, premultiplied=image.premultiplied_alpha)

    return one_frame(read, len(images), frames)


def _check_item_names(data: bytes) -> None:
    """Raises where damage has left one that is not UTF-8, on which pi-heif would crash the process."""
    for item in _ITEM.finditer(data):
        data[item.end() : item.start() + int.from_bytes(item[1])].decode()

"""HEIC, through libheif, which turns an image upright itself."""

import io

import numpy as np
import pi_heif

from dpatch.images.frames import one_frame
from dpatch.images.limits import check_size
from dpatch.images.picture import Picture, make_picture


def decode_heic(data: bytes, frames: str) -> Picture:
    file = pi_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    images = sorted(file, key=lambda image: not image.info["primary"])

    def read(index: int) -> Picture:
        image = images[index]
        check_size(*image.size[::-1])
        stated = 0.0, 2.0 ** image.info["bit_depth"] - 1
        samples = np.array(image)  # a view would outlive libheif's memory
        return make_picture(samples, stated, premultiplied=image.premultiplied_alpha)

    return one_frame(read, len(images), frames)

"""TIFF, through tifffile, which keeps every depth."""

import io
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from dpatch.errors import UnreadableImage
from dpatch.images import limits, pillow
from dpatch.images.frames import one_channel, one_frame
from dpatch.images.picture import Picture, Range, make_picture, mirrored, upright

_ORIENTATION = 274
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)


def decode_tiff(data: bytes, frames: str) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        pages: list[Any] = list(islice(file.pages, limits.MAX_FRAMES + 1))
        if not pages:
            raise UnreadableImage("damaged TIFF: it has no pages")
        # Thumbnails, the smaller levels of a pyramid and masks are not pages of their own.
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        if len(pages) == 1 and file.series[0].is_truncated and frames != "first":
            raise UnreadableImage(
                "is a stack with only its first page indexed; use --frames first or save it anew"
            )
        return one_frame(lambda index: _page(pages[index], data, frames), len(pages), frames, "pages")


def _page(page: Any, data: bytes, frames: str) -> Picture:
    _check_header(page, len(data))
    decoded_as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if not (decoded_as_rgb or page.photometric in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)):
        image = pillow.open_image(data, "TIFF")  # CMYK, Lab and YCbCr, which tifffile does not convert
        image.seek(page.index)
        return pillow.current_frame(image)
    volume = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, height, width, interleaved)
    slices = np.moveaxis(volume, 0, -1).reshape(*volume.shape[1:4], -1)
    picture = one_frame(lambda index: _interpret(page, slices[index], frames), len(slices), frames, "slices")
    return upright(picture, page.tags.valueof(_ORIENTATION))


def _check_header(page: Any, file_size: int) -> None:
    if page.dtype is None:
        raise UnreadableImage(f"unsupported TIFF: {page.bitspersample}-bit samples of an unknown type")
    sample_bytes = page.samplesperpixel * page.dtype.itemsize
    limits.check_size(page.imagelength, page.imagewidth, page.imagedepth * sample_bytes)
    if page.is_tiled:
        limits.check_size(page.tilelength, page.tilewidth, page.tiledepth * sample_bytes)
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
    if not ends or max(ends) > file_size:
        raise UnreadableImage("damaged TIFF: the file is truncated")


def _interpret(page: Any, samples: np.ndarray, frames: str) -> Picture:
    """Give (H, W, C) samples the meaning that the page's tags state."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        return make_picture(np.take(colours, samples[:, :, 0], axis=0))
    stated = _stated_range(page, samples.dtype)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        stated = _invert_grey(samples, stated)
    channels = samples.shape[2]
    extra = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if channels in (1, 3) or (channels in (2, 4) and extra != EXTRASAMPLE.UNSPECIFIED):
        return make_picture(samples, stated, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
    if channels == 4 and page.photometric not in _GREY:  # old writers do not declare alpha
        return make_picture(samples[:, :, :3] if page.extrasamples else samples, stated)
    return one_channel(samples, stated, frames)


def _stated_range(page: Any, dtype: np.dtype) -> Range | None:
    bits = page.bitspersample
    if dtype.kind == "u" and isinstance(bits, int) and bits < 8 * dtype.itemsize:
        return 0.0, 2.0**bits - 1
    return None


def _invert_grey(samples: np.ndarray, stated: Range | None) -> Range | None:
    """Invert the first channel in place, and return the range in which that was done."""
    grey = samples[:, :, 0]
    if samples.dtype.kind == "b":
        grey[:] = ~grey
        return None
    if stated is None and samples.dtype.kind != "f":
        stated = float(np.iinfo(samples.dtype).min), float(np.iinfo(samples.dtype).max)
    grey[:] = mirrored(grey, stated or (0.0, 1.0))
    return stated

"""One page of a TIFF file, at its full depth and with the meaning that its tags state."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from dpatch.errors import UnreadableImage
from dpatch.images import limits, pillow
from dpatch.images.frames import check_unmixed, from_bands, one_frame
from dpatch.images.picture import Picture, Range, full_scale, make_picture, mirrored, upright

ORIENTATION, _GDAL_NODATA = 274, 42113
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read_page(page: Any, data: bytes, frames: str, count: int, following: int = 0) -> Picture:
    """One of the `count` pages of an image in the file `data`.

    With `following`, the pixels are those that lie that many pages after this one's.
    """
    tags = page.keyframe  # later pages of a series may have only their offsets parsed
    check_header(page, len(data))
    interleaved = tags.planarconfig == PLANARCONFIG.CONTIG
    if tags.photometric == PHOTOMETRIC.YCBCR and tags.compression != COMPRESSION.OJPEG:
        if not (tags.compression == COMPRESSION.JPEG and interleaved):  # which its codec converts
            return _from_ycbcr(page, data)
    elif tags.photometric not in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE):
        return pillow.current_frame(pillow.open_image(_starting_at(page, data), "TIFF"))  # CMYK and Lab
    if following:
        start = page.dataoffsets[0] + following * tags.nbytes
        volume = np.frombuffer(data, page.parent.byteorder + tags.dtype.char, tags.size, start)
    else:
        volume = page.asarray(maxworkers=1)
    volume = volume.reshape(tags.shaped)  # (planes, depth, height, width, interleaved)
    slices = np.moveaxis(volume, 0, -1).reshape(*volume.shape[1:4], -1)
    count *= len(slices)
    return one_frame(
        lambda index: interpret(tags, slices[index], frames, count), len(slices), frames, "slices"
    )


def check_header(page: Any, file_size: int) -> None:
    tags = page.keyframe
    if tags.dtype is None:
        raise UnreadableImage(f"unsupported TIFF: {tags.bitspersample}-bit samples of an unknown type")
    sample_bytes = tags.samplesperpixel * tags.dtype.itemsize
    limits.check_size(tags.imagelength, tags.imagewidth, tags.imagedepth * sample_bytes)
    if tags.is_tiled:
        limits.check_size(tags.tilelength, tags.tilewidth, tags.tiledepth * sample_bytes)
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
    if not ends or max(ends) > file_size:
        raise UnreadableImage("damaged TIFF: the file is truncated")


def interpret(page: Any, samples: np.ndarray, frames: str, count: int = 1) -> Picture:
    """Give (H, W, C) samples, one of `count` frames, the meaning that the page's tags state."""
    return upright(_as_stored(page, samples, frames, count), page.tags.valueof(ORIENTATION))


def _as_stored(page: Any, samples: np.ndarray, frames: str, count: int) -> Picture:
    no_data = no_data_of(page)
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        indices = samples[:, :, 0]
        missing = make_picture(indices, no_data=no_data).missing
        return replace(make_picture(np.take(colours, indices, axis=0)), missing=missing)
    stated = stated_range(page, samples.dtype)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples = samples.copy()
        stated = _invert_grey(samples, stated)
        if no_data is not None and samples.dtype.kind != "b":
            no_data = sum(stated or (0.0, 1.0)) - no_data
    channels = samples.shape[2]
    if channels == 4 and page.photometric not in _GREY and _is_filler(samples[:, :, 3], stated):
        samples = samples[:, :, :3]
    elif channels > 4 or (channels in (2, 4) and not _is_alpha(page, samples[:, :, -1], stated)):
        check_unmixed(count, channels, frames)
        return from_bands(samples, stated, frames, no_data)
    premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return make_picture(samples, stated, premultiplied=premultiplied, no_data=no_data)


def _is_filler(band: np.ndarray, stated: Range | None) -> bool:
    """Whether a fourth band is empty or full throughout, and so only rounds a pixel up to a word."""
    return band.min() == band.max() and float(band.max()) in (0, _opaque(band, stated))


def _is_alpha(page: Any, band: np.ndarray, stated: Range | None) -> bool:
    """Writers declare any fourth band as alpha unless told otherwise. A real one is somewhere clear or opaque."""
    if not page.extrasamples or page.extrasamples[-1] not in ALPHA:
        return False
    low, high = float(band.min()), float(band.max())
    return low == high or low == 0 or high == _opaque(band, stated)


def _opaque(band: np.ndarray, stated: Range | None) -> float:
    return stated[1] if stated else full_scale(float(band.max()))


def no_data_of(page: Any) -> float | None:
    """tifffile's `nodata` is 0 where the tag is absent."""
    try:
        return float(page.tags.valueof(_GDAL_NODATA, "").replace(",", "."))
    except ValueError:
        return None


def _from_ycbcr(page: Any, data: bytes) -> Picture:
    """By libtiff, which follows the tags for coefficients and subsampling. It mirrors, but never transposes."""
    import imagecodecs

    picture = make_picture(imagecodecs.tiff_decode(_starting_at(page, data), asrgb=True)[..., :3])
    orientation = page.keyframe.tags.valueof(ORIENTATION)
    return upright(upright(picture, orientation - 4), orientation) if orientation in (5, 6, 7, 8) else picture


def _starting_at(page: Any, data: bytes) -> bytes:
    """The file with `page` as its first, for libraries that cannot reach one in a sub-directory."""
    layout = page.parent.tiff
    pointer = struct.pack(layout.offsetformat, page.offset)
    return b"".join((data[: layout.offsetsize], pointer, memoryview(data)[2 * layout.offsetsize :]))


def stated_range(page: Any, dtype: np.dtype) -> Range | None:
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

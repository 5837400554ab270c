"""Which TIFF files are one image that can be read by region, and which pages are its levels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from dpatch.errors import UnreadableImage
from dpatch.images import limits
from dpatch.images.failures import decoding
from dpatch.images.signatures import HEAD_BYTES, image_format
from dpatch.images.slides.levels import RGB, Pyramid, chosen_frame
from dpatch.images.slides.scanners import open_scan
from dpatch.images.slides.storage import HeaderFile
from dpatch.images.slides.tiff_level import tiff_level
from dpatch.images.slides.tiff_metadata import channel_names, tiff_mpp
from dpatch.images.tiff import ASSOCIATED_IMAGES, OPTIONS, without_previews
from dpatch.images.tiff_page import ALPHA, ORIENTATION, no_data_of, stated_range

_SCAN_SIDE = 2048
_INDEX_BYTES = 100  # for each tile: tifffile keeps its place and length as Python's integers


def open_tiff(path: str, size: int, frames: str) -> Pyramid | None:
    """None for a file that is no TIFF, or one for the decoder of whole images."""
    with _header(path, size) as header:
        if image_format(header.read(HEAD_BYTES), path) != "TIFF":
            return None
        header.seek(0)
        with tifffile.TiffFile(header, name="slide.tif", size=size, **OPTIONS) as file:  # type: ignore[arg-type]
            if not file.pages:
                raise UnreadableImage("damaged TIFF: it has no pages")
            if not (file.is_ndpi or file.is_scn or file.is_bif or file.is_philips):
                return _pyramid(file, path, size, frames)
    return open_scan(path)  # their tiles overlap, or lie in several regions


@contextmanager
def _header(path: str, size: int) -> Iterator[HeaderFile]:
    with HeaderFile(path, size) as header:
        try:
            with decoding(path, "TIFF"):
                yield header
        finally:
            if header.failure:
                raise header.failure


def _pyramid(file: Any, path: str, size: int, frames: str) -> Pyramid | None:
    series = _only_image(file)
    if series is None or not _is_as_stored(series.keyframe) or (grid := _page_grid(series)) is None:
        return None
    tags = series.keyframe
    full = tags.imagelength, tags.imagewidth
    if min(full) < 1:
        raise UnreadableImage(f"has no pixels ({full[1]}x{full[0]})")
    reduced = [level for level in _reduced(file, series) if _has_pages(level, grid)]
    is_scan = file.is_svs or file.is_qpi or (bool(reduced) and max(full) > _SCAN_SIDE)
    if math.prod(grid.shape[:-1]) > 1 and not is_scan:
        return None
    numbers = grid[chosen_frame(grid.shape[:-1], frames)].tolist()
    pages = [[level[number] for number in numbers] for level in (series, *reduced)]
    if any(page is None for page in pages[0]):  # they are in other files
        return None
    levels = [tiff_level(path, size, own, full) for own in pages if None not in own]
    count = len(numbers) * tags.samplesperpixel
    names = channel_names(file, series, pages[0], count)
    is_rgb = count == 3 and (
        tags.photometric != PHOTOMETRIC.MINISBLACK or tuple(map(str.lower, names)) == RGB
    )
    return Pyramid(
        levels=levels,
        channels=RGB if is_rgb else names,
        is_rgb=is_rgb,
        is_scan=is_scan,
        mpp=tiff_mpp(file, series),
        range=stated_range(tags, tags.dtype),
        index_bytes=2**16
        + _INDEX_BYTES * sum(len(page.dataoffsets) for own in pages for page in own if page),
    )


def _only_image(file: Any) -> Any:
    if len(file.pages) > limits.MAX_FRAMES or file.pages.first.is_dng:
        return None
    if file.is_svs or file.is_qpi:
        return file.series[0]
    named = [series for series in file.series if series.name.lower() not in ASSOCIATED_IMAGES]
    images = without_previews(named or file.series, lambda series: series.keyframe)
    is_raw = any(own.keyframe.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for own in file.series)
    return images[0] if len(images) == 1 and not is_raw else None


def _reduced(file: Any, series: Any) -> list[Any]:
    """The smaller copies that can stand for the image. tifffile takes only some for levels."""
    full = series.keyframe
    others = [
        level
        for other in file.series
        if other is not series and other.kind == "generic" and other.keyframe.is_tiled
        for level in other.levels
    ]
    return [
        level
        for level in (*series.levels[1:], *others)
        if 0 < (page := level.keyframe).imagewidth < full.imagewidth
        and abs(page.imagelength * full.imagewidth - page.imagewidth * full.imagelength)
        <= 2 * max(full.imagewidth, full.imagelength)
        and (page.dtype, page.samplesperpixel) == (full.dtype, full.samplesperpixel)
        and not page.is_mask
        and _is_as_stored(page)
    ]


def _has_pages(level: Any, grid: np.ndarray) -> bool:
    return (own := _page_grid(level)) is not None and np.array_equal(own, grid)


def _is_as_stored(tags: Any) -> bool:
    """Whether the samples that the codec gives are the picture."""
    if tags.dtype is None or tags.dtype.kind not in "uif" or tags.imagedepth > 1:
        return False
    if tags.tags.valueof(ORIENTATION) in range(2, 9) or no_data_of(tags) is not None:
        return False
    if tags.compression == COMPRESSION.OJPEG or not isinstance(tags.bitspersample, int):
        return False
    if tags.photometric == PHOTOMETRIC.YCBCR:
        is_converted = tags.compression == COMPRESSION.JPEG and tags.planarconfig == PLANARCONFIG.CONTIG
        return is_converted and tags.samplesperpixel == 3
    if tags.photometric == PHOTOMETRIC.RGB:
        return tags.samplesperpixel == 3
    return tags.photometric == PHOTOMETRIC.MINISBLACK and not set(tags.extrasamples) & set(ALPHA)


def _page_grid(series: Any) -> np.ndarray | None:
    """The numbers of a series' pages as (*frames, channels); None if its pages are not whole planes."""
    page = series.keyframe
    axes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
    inner = [size for size in page.shape if size > 1]
    outer = axes[: len(axes) - len(inner)]
    own = axes[len(outer) :]
    if [size for _, size in own] != inner or math.prod(size for _, size in outer) != len(series):
        return None
    stated = [axis if axis in "YX" else "S" for axis, _ in own]
    if stated != [axis for axis, size in zip(page.axes, page.shape, strict=True) if size > 1]:
        return None
    if any(axis not in "YXSCQ" for axis, _ in own):
        return None
    numbers = np.arange(len(series)).reshape([size for _, size in outer])
    channel = next((position for position, (axis, _) in enumerate(outer) if axis in "CS"), None)
    if channel is None or page.samplesperpixel > 1:
        return numbers[..., None]
    return np.moveaxis(numbers, channel, -1)

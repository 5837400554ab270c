"""TIFF, through tifffile: which of a file's pages are the image, and along which axes they lie."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from dpatch.errors import UnreadableImage
from dpatch.images import limits
from dpatch.images.frames import check_unmixed, keeps_bands, one_frame
from dpatch.images.picture import Picture, union
from dpatch.images.signatures import CAMERA_RAW, unsupported
from dpatch.images.tiff_page import check_header, interpret, read_page

# No other file is opened, and pages are not taken to be alike because a few of them are.
OPTIONS: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False, "is_uniform": False}
ASSOCIATED_IMAGES = {"thumbnail", "label", "macro", "overview", "map", "label image", "macro image"}
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)

_Read = Callable[[int], Picture]


def decode_tiff(data: bytes, frames: str) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data), **OPTIONS) as file:
        if not file.pages:
            raise UnreadableImage("damaged TIFF: it has no pages")
        if len(file.pages) > limits.MAX_FRAMES:  # sorting so many into series would take minutes
            return _from_pages(list(islice(file.pages, limits.MAX_FRAMES + 2)), data, frames)
        if file.pages.first.is_dng or any(
            series.keyframe.photometric in _SENSOR_DATA for series in file.series
        ):
            raise UnreadableImage(unsupported(CAMERA_RAW))
        named = [series for series in file.series if series.name.lower() not in ASSOCIATED_IMAGES]
        images = without_previews(named or file.series, lambda series: series.keyframe)
        if all(map(_states_axes, images)):
            planes = sum(series.size // series.keyframe.size for series in images)
            if len(images) > 1 and frames in ("mean", "max"):
                limits.check_combined(planes, images[0].keyframe.imagelength, images[0].keyframe.imagewidth)
            return one_frame(
                lambda index: _from_series(images[index], data, frames), len(images), frames, "pages"
            )
        pages = [page.aspage() for series in images for page in _present(series)]
        return _from_pages(sorted(pages, key=lambda page: page.treeindex), data, frames)


def _states_axes(series: Any) -> bool:
    """Not so for plain pages, and for metadata that describe a set of files of which this is one."""
    return series.kind != "generic" and len(_present(series)) == len(series)


def _present(series: Any) -> list[Any]:
    return [page for page in series if page is not None]


def without_previews(images: list[Any], page_of: Callable[[Any], Any]) -> list[Any]:
    """Without masks, and without small copies, whether or not they are marked as such."""
    marked = [page_of(image).is_reduced or page_of(image).is_mask for image in images]
    unmarked = [image for image, is_marked in zip(images, marked, strict=True) if not is_marked]
    largest = max(
        unmarked or images, key=lambda image: page_of(image).imagelength * page_of(image).imagewidth
    )
    return [image for image in unmarked or images if not _is_small_copy(page_of(image), page_of(largest))]


def _is_small_copy(page: Any, full: Any) -> bool:
    """At most half as wide, and either of the same proportions or of the size of a thumbnail."""
    scale = page.imagewidth / max(1, full.imagewidth)
    in_proportion = abs(page.imagelength - scale * full.imagelength) <= 2
    return (
        2 * page.imagewidth <= full.imagewidth + 1
        and scale < 1
        and (in_proportion or page.size * 16 <= full.size)
    )


def _from_pages(pages: list[Any], data: bytes, frames: str) -> Picture:
    pages = without_previews(pages, lambda page: page)
    return one_frame(
        lambda index: read_page(pages[index], data, frames, len(pages)), len(pages), frames, "pages"
    )


def _from_series(series: Any, data: bytes, frames: str) -> Picture:
    axes, shape, read = _planes(series, data, frames)
    along = {position: size for position, size in enumerate(shape) if size > 1}
    channel_axis = next((position for position in along if axes[position] in "CS"), None)
    if channel_axis is not None and len(along) == 1 and keeps_bands(count := along[channel_axis], frames):
        limits.check_bytes(series.nbytes)
        return _as_channels([read(plane) for plane in range(count)], count)
    if channel_axis is None or len(along) == 1:
        return one_frame(read, shape, frames, "pages" if channel_axis is None else "channels")
    numbers = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), channel_axis, -1)
    grid, channels = numbers.shape[:-1], numbers.shape[-1]
    if channels > 3:
        check_unmixed(math.prod(grid), channels, frames)
        return read(0)
    numbers = numbers.reshape(-1, channels)
    return one_frame(
        lambda index: _as_channels([read(int(plane)) for plane in numbers[index]], 3), grid, frames
    )


def _planes(series: Any, data: bytes, frames: str) -> tuple[str, tuple[int, ...], _Read]:
    """The axes along which a series has planes, their lengths, and a reader of the planes in C order."""
    page, axes, shape = series.keyframe, series.axes, series.shape
    check_header(page, len(data))
    count = series.size // page.size
    if count > limits.MAX_ARCHIVE_MEMBERS:
        raise UnreadableImage(f"damaged TIFF: its metadata state {count:,} pages")
    outer = next((end for end in range(len(shape) + 1) if math.prod(shape[:end]) == count), 0)
    inner = {axis for axis, size in zip(axes[outer:], shape[outer:], strict=True) if size > 1}
    crosses_pages = any(axis in "YX" and size > 1 for axis, size in zip(axes, shape[:outer], strict=False))
    if {"Y", "X"} <= set(axes) and (crosses_pages or inner - set(page.axes + "CQ")):
        # tifffile cuts an array into pages by its shape, whatever the axes are said to be.
        limits.check_bytes(series.nbytes)
        array = np.moveaxis(series.asarray(maxworkers=1), (axes.index("Y"), axes.index("X")), (-2, -1))
        return (
            axes.replace("Y", "").replace("X", ""),
            array.shape[:-2],
            lambda index: interpret(
                page, array[np.unravel_index(index, array.shape[:-2])][:, :, None], frames
            ),
        )

    def read(index: int) -> Picture:
        if series.is_truncated:  # only the first page is indexed, and the others follow its pixels
            return read_page(page, data, frames, count, following=index)
        return read_page(series[index], data, frames, count)

    if page.samplesperpixel > 1:  # each page has its colours already
        axes = "Q" * len(axes)
    return (axes[:outer], shape[:outer], read) if outer else ("Q", (count,), read)


def _as_channels(channels: list[Picture], count: int) -> Picture:
    """Of one frame, filled up to `count` with empty ones."""
    planes = [channel.values for channel in channels]
    values = np.concatenate(planes + [np.zeros_like(planes[0])] * (count - len(planes)), axis=2)
    return replace(channels[0], values=values, missing=union(*(channel.missing for channel in channels)))

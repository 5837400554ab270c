"""From a path to a slide."""

from collections.abc import Hashable
from dataclasses import dataclass

from dpatch.images.failures import ReadFailure
from dpatch.images.frames import check_rule
from dpatch.images.locations import split_member
from dpatch.images.signatures import suffix_of
from dpatch.images.slides import scanners
from dpatch.images.slides.cache import PYRAMIDS
from dpatch.images.slides.levels import Pyramid
from dpatch.images.slides.ome_zarr import open_ome_zarr, stamp_of
from dpatch.images.slides.slide import Slide
from dpatch.images.slides.storage import Folder, status

_TIFF_SUFFIXES = ("tif", "tiff", "svs", "qptiff", "btf", "tf2", "tf8", "ptif", "ptiff")


@dataclass(frozen=True, kw_only=True, eq=False)
class _FileSlide(Slide):
    frames: str

    def _opened(self) -> tuple[Pyramid, Hashable]:
        key = self.path, self.stamp, self.frames
        pyramid = PYRAMIDS.get(key)
        if pyramid and pyramid.metadata_files:
            stamp = stamp_of(pyramid.metadata_files)
        else:
            pyramid, stamp = _open(self.path, self.frames)
        if pyramid is None or stamp != self.stamp:
            raise ReadFailure(f"cannot read {self.path}: it has changed since it was opened; run again")
        return pyramid, None if pyramid.metadata_files else key  # chunks can change without their metadata


def may_be_slide(path: str) -> bool:
    """By the name alone."""
    return not split_member(path) and _suffix(path) in (*_TIFF_SUFFIXES, *scanners.SUFFIXES, "zarr")


def open_slide(path: str, frames: str = "refuse") -> Slide | None:
    """Reads headers only. None for an image that cannot be read by region."""
    check_rule(frames)
    if split_member(path):
        return None
    pyramid, stamp = _open(path, frames)
    if pyramid is None:
        return None
    return _FileSlide(
        path=path,
        size=pyramid.levels[0].size,
        mpp=pyramid.mpp,
        channels=pyramid.channels,
        is_rgb=pyramid.is_rgb,
        is_scan=pyramid.is_scan,
        stamp=stamp,
        frames=frames,
    )


def _suffix(path: str) -> str:
    return suffix_of((path.partition("?")[0] if path.startswith("http") else path).rstrip("/"))


def _open(path: str, frames: str) -> tuple[Pyramid | None, str]:
    """The image as it is now, and its stamp."""
    from dpatch.images.slides.tiff import open_tiff

    if _suffix(path) == "zarr" and (opened := _open_folder(path, frames))[0]:
        return opened
    try:
        size, stamp = status(path)
    except Folder:
        return _open_folder(path, frames)
    if (pyramid := PYRAMIDS.get((path, stamp, frames))) is None:
        is_other = _suffix(path) in scanners.SUFFIXES
        pyramid = scanners.open_scan(path) if is_other else open_tiff(path, size, frames)
        _remember((path, stamp, frames), pyramid)
    return pyramid, stamp


def _open_folder(path: str, frames: str) -> tuple[Pyramid | None, str]:
    if (pyramid := open_ome_zarr(path, frames)) is None:
        return None, ""
    stamp = stamp_of(pyramid.metadata_files)
    _remember((path, stamp, frames), pyramid)
    return pyramid, stamp


def _remember(key: Hashable, pyramid: Pyramid | None) -> None:
    if pyramid is not None:
        PYRAMIDS.put(key, pyramid, min(pyramid.index_bytes, PYRAMIDS.limit // 2))

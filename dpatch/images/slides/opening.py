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
from dpatch.images.slides.slide import Slide
from dpatch.images.slides.storage import status

_TIFF_SUFFIXES = ("tif", "tiff", "svs", "qptiff", "btf", "tf2", "tf8", "ptif", "ptiff")


@dataclass(frozen=True, kw_only=True, eq=False)
class _FileSlide(Slide):
    frames: str

    def _opened(self) -> tuple[Pyramid, Hashable]:
        pyramid, stamp = _open(self.path, self.frames)
        if pyramid is None or stamp != self.stamp:
            raise ReadFailure(f"cannot read {self.path}: it has changed since it was opened; run again")
        return pyramid, (self.path, stamp, self.frames)


def may_be_slide(path: str) -> bool:
    """By the name alone."""
    return not split_member(path) and _suffix(path) in (*_TIFF_SUFFIXES, *scanners.SUFFIXES, "zarr")


def is_ome_zarr(path: str) -> bool:
    return False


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

    size, stamp = status(path)
    if (pyramid := PYRAMIDS.get((path, stamp, frames))) is None:
        pyramid = (
            scanners.open_scan(path) if _suffix(path) in scanners.SUFFIXES else open_tiff(path, size, frames)
        )
        if pyramid is not None:
            PYRAMIDS.put((path, stamp, frames), pyramid, min(pyramid.index_bytes, PYRAMIDS.limit // 2))
    return pyramid, stamp

"""Other scanners' formats, through OpenSlide."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images.failures import decoding
from dpatch.images.files import read_bytes
from dpatch.images.locations import is_url, without_file_scheme
from dpatch.images.slides.levels import RGB, Level, Pixels, Pyramid, Tile
from dpatch.images.slides.units import microns

SUFFIXES = ("ndpi", "mrxs", "scn", "vms", "vmu", "bif", "svslide")

_TILE = 512
_OWN_CACHE_BYTES = 4 * 2**20  # for stored tiles that straddle ours
_HANDLE_BYTES = 2 * _OWN_CACHE_BYTES


class _Handle:
    """OpenSlide's handle is safe for threads, but refuses everything after one error."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.open()

    def open(self) -> None:
        import openslide

        slide = openslide.OpenSlide(self.path)
        slide.set_cache(openslide.OpenSlideCache(_OWN_CACHE_BYTES))
        self.slide = slide

    def read(self, *region: Any) -> Any:
        import openslide

        try:
            return self.slide.read_region(*region)
        except openslide.OpenSlideError:  # perhaps another tile's
            read_bytes(self.path, 1)  # OpenSlide words a fault of the storage as it does damage
            self.open()
            return self.slide.read_region(*region)


@dataclass(kw_only=True, eq=False)
class _ScanLevel(Level):
    handle: _Handle
    number: int
    background: str

    def load(self, tiles: Sequence[Tile]) -> Iterator[Pixels]:
        return map(self._tile, tiles)

    def _tile(self, tile: Tile) -> Pixels:
        from PIL import Image

        rows, columns = self.extent(tile)
        corner = round(columns.start * self.scale[1]), round(rows.start * self.scale[0])
        size = columns.stop - columns.start, rows.stop - rows.start
        try:
            with decoding(self.handle.path, "slide"):
                region = self.handle.read(corner, self.number, size)
        except UnreadableImage as error:
            return UnreadableImage(str(error))
        flat = Image.new("RGB", size, self.background)  # what was not scanned is clear
        flat.paste(region, mask=region)
        return np.asarray(flat)


def open_scan(path: str) -> Pyramid:
    path = without_file_scheme(path)
    try:
        import openslide  # noqa: F401
    except ImportError:
        raise UnreadableImage(
            'its format needs OpenSlide; run pip install ".[slides]" in the folder of dpatch'
        ) from None
    if is_url(path):
        raise UnreadableImage("OpenSlide reads only from a disk; copy it to one, or convert it to OME-Zarr")
    read_bytes(path, 1)
    with decoding(path, "slide"):
        handle = _Handle(path)
        slide = handle.slide
        levels = [
            _ScanLevel(
                handle=handle,
                number=number,
                background="#" + slide.properties.get("openslide.background-color", "ffffff"),
                size=slide.level_dimensions[number][::-1],
                scale=(scale, scale),
                tile=(_TILE, _TILE),
                depth=3,
                dtype=np.dtype(np.uint8),
            )
            for number, scale in enumerate(slide.level_downsamples)
            if math.isfinite(scale)
        ]
        mpp = microns(slide.properties.get("openslide.mpp-x"), "µm")
    return Pyramid(levels=levels, channels=RGB, is_rgb=True, is_scan=True, mpp=mpp, index_bytes=_HANDLE_BYTES)

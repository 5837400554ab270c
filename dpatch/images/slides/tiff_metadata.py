"""The size of a pixel and the names of the channels, as each kind of TIFF states them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from dpatch.images.slides.units import microns, plausible

_X_RESOLUTION, _RESOLUTION_UNIT = 282, 296
_MICRONS_IN_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}
_COARSEST_BY_TAGS = 10.0  # 2,540 dpi. Screens and printers lie below that, and writers put theirs in unasked.


def tiff_mpp(file: Any, series: Any) -> float | None:
    page = series.keyframe
    if (pixels := _ome_pixels(file, series)) is not None:
        return microns(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm"))
    if page.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", page.description)):
        return microns(match[1].replace(",", "."), "µm")
    with suppress(TypeError, ValueError, ZeroDivisionError):
        count, length = page.tags.valueof(_X_RESOLUTION)
        if file.is_imagej and (unit := (file.imagej_metadata or {}).get("unit")):
            return None if unit == "inch" else microns(length / count, unit)
        mpp = _MICRONS_IN_UNIT.get(page.tags.valueof(_RESOLUTION_UNIT, 2), math.inf) * length / count
        return plausible(mpp) if mpp <= _COARSEST_BY_TAGS else None
    return None


def channel_names(file: Any, series: Any, pages: Sequence[Any], count: int) -> tuple[str, ...]:
    names = []
    if (pixels := _ome_pixels(file, series)) is not None:
        names = [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    elif file.is_qpi:
        described = (_parsed(page.aspage().description) for page in pages)
        names = ["" if root is None else root.findtext("Name", "") for root in described]
    elif file.is_imagej:
        labels = (file.imagej_metadata or {}).get("Labels")
        names = labels if isinstance(labels, list) else []
    return tuple(name.strip() for name in names) if len(names) == count else ("",) * count


def _ome_pixels(file: Any, series: Any) -> ElementTree.Element | None:
    root = _parsed(file.ome_metadata) if file.is_ome else None
    every = [] if root is None else root.findall("{*}Image/{*}Pixels")
    size = str(series.keyframe.imagewidth), str(series.keyframe.imagelength)
    return next((own for own in every if (own.get("SizeX"), own.get("SizeY")) == size), None)


def _parsed(text: str) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError):
        return None

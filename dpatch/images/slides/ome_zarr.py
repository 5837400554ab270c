"""OME-Zarr 0.4 and 0.5: which group is the image, and what its metadata say of levels and channels."""

import hashlib
import json
import posixpath
import re
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from dpatch.errors import UnreadableImage
from dpatch.images import limits
from dpatch.images.failures import MissingFile, decoding
from dpatch.images.files import read_bytes
from dpatch.images.slides.levels import RGB, Level, Pyramid, chosen_frame, level_scale, plain_type
from dpatch.images.slides.storage import status
from dpatch.images.slides.units import microns

_CONTAINER = "bioformats2raw.layout"
_ASSOCIATED = re.compile(r"(label|macro|thumbnail|overview|map)( image)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(channel)?[ :_]*[\d:]*", re.IGNORECASE)  # as converters name what has no name
_PRIMARIES = ["FF0000", "00FF00", "0000FF"]


class _Group(NamedTuple):
    folder: str
    file: str  # zarr.json, or .zattrs before Zarr 3
    ome: dict[str, Any]

    def array_file(self, dataset: dict[str, Any]) -> str:
        return f"{_below(self.folder, dataset['path'])}/{'.zarray' if self.file == '.zattrs' else self.file}"


def is_ome_zarr(path: str) -> bool:
    """Whether a folder is an image or a container of images."""
    try:
        group = _group(path.rstrip("/"))
    except UnreadableImage:
        return False
    return group is not None and any(key in group.ome for key in ("multiscales", _CONTAINER, "plate"))


def stamp_of(files: Sequence[str]) -> str:
    """With their dates, since an image that is written again may have the same metadata."""
    return hashlib.sha256(" ".join(status(file, dated=True)[1] for file in files).encode()).hexdigest()[:24]


def open_ome_zarr(path: str, frames: str) -> Pyramid | None:
    with decoding(path, "OME-Zarr"):
        group = _group(path.rstrip("/"))
        if group and ("plate" in group.ome or "well" in group.ome):
            raise UnreadableImage("is a plate or a well; give the folder of one of its images, such as A/1/0")
        if group and _CONTAINER in group.ome and "multiscales" not in group.ome:
            group = _image_in(group, frames)
        return _pyramid(group, frames) if group and "multiscales" in group.ome else None


def _json(path: str) -> dict[str, Any] | None:
    try:
        document = json.loads(read_bytes(path))
    except MissingFile:
        return None
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise UnreadableImage(f"damaged OME-Zarr: its {posixpath.basename(path)} is not a JSON object")
    return document


def _group(folder: str, files: Sequence[str] = ("zarr.json", ".zattrs")) -> _Group | None:
    for file in files:
        if (document := _json(f"{folder}/{file}")) is not None:
            own = document if file == ".zattrs" else document.get("attributes")
            ome = own.get("ome", own) if isinstance(own, dict) else None
            return _Group(folder, file, ome if isinstance(ome, dict) else {})
    return None


def _below(folder: str, name: str) -> str:
    if ".." in re.split(r"[/\\]", name):
        raise UnreadableImage(f"damaged OME-Zarr: the path {name!r} leads out of it")
    return f"{folder}/{name.strip('/')}"


def _image_in(container: _Group, frames: str) -> _Group:
    """Not the pictures of the slide's label or of the whole glass."""
    folder, files = container.folder, [container.file]
    listing = _group(f"{folder}/OME", files)
    names = (listing and listing.ome.get("series")) or map(str, count())
    series = takewhile(bool, (_group(_below(folder, name), files) for name in names))
    every = [own for own in series if own and "multiscales" in own.ome]
    images = [own for own in every if not _ASSOCIATED.fullmatch(own.ome["multiscales"][0].get("name") or "")]
    if not images:
        raise UnreadableImage("damaged OME-Zarr: the container holds no image")
    if len(images) > 1:  # not every converter names them
        areas = [
            np.prod(_array(own, own.ome["multiscales"][0]["datasets"][0])["shape"][-2:]) for own in images
        ]
        images = [own for own, area in zip(images, areas, strict=True) if 16 * area > max(areas)]
    if len(images) > 1 and frames not in ("first", "middle"):
        raise UnreadableImage(
            f"holds {len(images)} images; give the folder of one, or use --frames first or middle"
        )
    return images[len(images) // 2 if frames == "middle" else 0]


def _array(group: _Group, dataset: dict[str, Any]) -> dict[str, Any]:
    if (metadata := _json(group.array_file(dataset))) is None:
        raise UnreadableImage(f"damaged OME-Zarr: its level {dataset['path']} is missing")
    return metadata


def _pyramid(group: _Group, frames: str) -> Pyramid:
    multiscale = group.ome["multiscales"][0]
    datasets = multiscale["datasets"]
    arrays = [_array(group, dataset) for dataset in datasets]
    described = [own if isinstance(own, dict) else {"name": own} for own in multiscale.get("axes", "tczyx")]
    axes, shape = _letters(described), arrays[0]["shape"]
    if len(axes) != len(shape) or axes.count("y") != 1 or axes.count("x") != 1 or min(shape) < 1:
        raise UnreadableImage(f"damaged OME-Zarr: its axes do not describe an image of the shape {shape}")
    others = [position for position, axis in enumerate(axes) if axis not in "yxc"]
    frame = dict(zip(others, chosen_frame([shape[position] for position in others], frames), strict=True))
    levels: list[Level] = []
    for dataset, metadata in zip(datasets, arrays, strict=True):
        # A level that is reduced in depth too shows other planes.
        if all(metadata["shape"][n] == shape[n] for n, axis in enumerate(axes) if axis not in "yx"):
            levels.append(_level(group.array_file(dataset), metadata, axes, frame))
            _place(levels[-1], levels[0], _transform(dataset, axes), _transform(datasets[0], axes))
    channels = shape[axes.index("c")] if "c" in axes else 1
    names, is_rgb = _channels(group.ome.get("omero") or {}, channels, levels[0].dtype)
    pixel = _transform(datasets[0], axes)[0] * _transform(multiscale, axes)[0]
    return Pyramid(
        levels=levels,
        channels=names,
        is_rgb=is_rgb,
        is_scan=True,
        mpp=microns(pixel[1], described[axes.index("x")].get("unit")),
        index_bytes=2**14,
        metadata_files=(f"{group.folder}/{group.file}", group.array_file(datasets[0])),
    )


def _letters(axes: list[dict[str, Any]]) -> str:
    names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
    if not {"y", "x"} <= set(names):
        names[-2:] = "y", "x"
    return "".join(name if name in ("y", "x", "c") else "t" for name in names)


def _level(file: str, metadata: dict[str, Any], axes: str, frame: dict[int, int]) -> Level:
    from dpatch.images.slides.zarr_level import ZarrLevel, zarr_array

    array = zarr_array(metadata)
    shape, chunk = dict(zip(axes, array.shape, strict=True)), dict(zip(axes, array.chunks, strict=True))
    limits.check_bytes(int(np.prod(array.chunks, dtype=float)) * array.dtype.itemsize)
    return ZarrLevel(
        folder=file.rpartition("/")[0],
        metadata=metadata,
        axes=axes,
        frame=frame,
        size=(shape["y"], shape["x"]),
        tile=(min(chunk["y"], shape["y"]), min(chunk["x"], shape["x"])),
        depth=min(chunk.get("c", 1), shape.get("c", 1)),
        dtype=plain_type(array.dtype),
    )


def _transform(owner: dict[str, Any], axes: str) -> np.ndarray:
    """The scale and the translation, each as (y, x)."""
    stated = {step["type"]: step.get(step["type"]) for step in owner.get("coordinateTransformations") or []}
    both = [stated.get("scale") or [1] * len(axes), stated.get("translation") or [0] * len(axes)]
    return np.array(both, float)[:, [axes.index("y"), axes.index("x")]]


def _place(level: Level, full: Level, own: np.ndarray, first: np.ndarray) -> None:
    """Sets its scale and origin: as stated, unless its size belies that."""
    level.scale = level_scale(full.size, level.size)
    if not (np.all(own[0] > 0) and np.all(first[0] > 0)):
        return
    scale = (own[0] / first[0]).round(6)
    if np.all(np.abs(np.divide(full.size, scale) - level.size) < 2):
        # A translation places the first pixel's centre. Writers that give none align the corners.
        shift = (own[1] - first[1]) / first[0]
        origin = np.where(shift == 0, 0, shift - (scale - 1) / 2).round(4)
        level.scale, level.origin = tuple(scale.tolist()), tuple(origin.tolist())


def _channels(omero: dict[str, Any], count: int, dtype: np.dtype) -> tuple[tuple[str, ...], bool]:
    """Their names, and whether they are colours. The format has no word for that."""
    described = omero.get("channels") or []
    if len(described) != count:
        described = [{}] * count
    labels = (str(own.get("label") or "").strip() for own in described)
    names = tuple("" if _NUMBERED.fullmatch(label) and not label.isdigit() else label for label in labels)
    colours = [str(own.get("color") or "").upper().lstrip("#") for own in described]
    as_colours = count == 3 and dtype == np.uint8 and (colours == _PRIMARIES or not any(colours))
    is_rgb = tuple(map(str.lower, names)) in (RGB, ("r", "g", "b")) or (as_colours and not any(names))
    return RGB if is_rgb else names, is_rgb

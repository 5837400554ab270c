"""Images in xarray: what the names of the dimensions mean, and what the coordinates say of each image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpatch import images
from dpatch.errors import InputError
from dpatch.images import Picture
from dpatch.runtime.arrays import fingerprint, materialise

_AXIS_NAMES = {
    "image": ("image", "images", "sample", "samples", "batch", "n", "time", "t"),
    "y": ("y", "row", "rows", "height", "h", "lat", "latitude"),
    "x": ("x", "col", "cols", "column", "columns", "width", "w", "lon", "longitude"),
    "channel": ("channel", "channels", "c", "band", "bands", "rgb", "rgba", "colour", "color"),
}
_AXES = {name: axis for axis, names in _AXIS_NAMES.items() for name in names}


def is_labelled(given: Any) -> bool:
    return hasattr(given, "coords") and hasattr(given, "dims")


def _pixels(given: Any) -> Any:
    if not hasattr(given, "data_vars"):
        return given
    names = list(given.data_vars)
    if "pixels" not in names and len(names) != 1:
        raise InputError(f"the dataset has the variables {names}; give the one that holds the images")
    return given["pixels" if "pixels" in names else names[0]]


def _named_axes(array: Any) -> dict[str, Any]:
    """The dimension of each axis that the names tell."""
    named: dict[str, Any] = {}
    for dimension in array.dims:
        axis = _AXES.get(str(dimension).lower())
        if axis and named.setdefault(axis, dimension) != dimension:
            raise InputError(
                f"the dimensions {named[axis]!r} and {dimension!r} both stand for {axis!r}; "
                "select or stack them, to leave (image, y, x, channel)"
            )
    return named


def _in_order(array: Any, axes: tuple[str, ...]) -> Any:
    """Dimensions with other names take the axes that are left, in their order."""
    named = _named_axes(array)
    others = [dimension for dimension in array.dims if dimension not in named.values()]
    order = [named[axis] if axis in named else others.pop(0) for axis in axes if axis in named or others]
    if len(order) != array.ndim or named.keys() - {*axes[: array.ndim]}:
        raise InputError(f"the dimensions are {array.dims}; select or rename them, to leave {axes}")
    return array.transpose(*order)


def as_stack(given: Any) -> tuple[Any, bool]:
    """A `DataArray` (image, y, x[, channel]), and whether names rather than positions gave that order."""
    array = _pixels(given)
    named = _named_axes(array)
    planes = {"y", "x"} <= named.keys()
    if "image" not in named and (array.ndim == 3 if "channel" in named else array.ndim == 2 and planes):
        return _in_order(array, ("y", "x", "channel")).expand_dims("image"), True
    by_name = "channel" in named or (planes and "image" in named)
    # An unknown last dimension may as well be channels, so its length decides, as in a plain array.
    if array.ndim < 3 or (array.ndim == 3 and not by_name and planes and _may_be_channels(array, named)):
        return array, False
    return _in_order(array, tuple(_AXIS_NAMES)), by_name


def _may_be_channels(array: Any, named: dict[str, Any]) -> bool:
    return array.dims[-1] not in named.values() and array.shape[-1] <= 4


def as_image_array(given: Any) -> Any:
    """One image's (y, x[, channel]) values."""
    array = _pixels(given)
    if array.dtype.kind in "OUT" and not array.ndim:
        return array.item()
    return _in_order(array, ("y", "x", "channel")).data


def per_image(stack: Any, name: str) -> np.ndarray | None:
    """A coordinate that has one value for each image."""
    if name not in stack.coords or stack.coords[name].dims not in ((), stack.dims[:1]):
        return None
    return np.broadcast_to(stack.coords[name].values, len(stack))


@dataclass(frozen=True)
class Headers:
    """What a file would say of each image of a stack, as `open_store` gives it."""

    count: int
    columns: dict[str, Any]  # by the name of the coordinate; the first axis is the image
    options: dict[str, Any]  # as in a `Source`

    @staticmethod
    def of(stack: Any) -> "Headers":
        # Pixels of another type have been through arithmetic, and are no longer on the stored scale.
        as_stored = "common_type" in stack.coords and stack.coords["common_type"].item() == stack.dtype.name
        names = ("height", "width", *(("black", "white", "windowed", "data_type") if as_stored else ()))
        columns = {name: values for name in names if (values := per_image(stack, name)) is not None}
        if "missing" in stack.coords and {*stack.dims[1:3]} <= {*stack.coords["missing"].dims}:
            plane = stack.isel(dict.fromkeys(stack.dims[3:], 0))
            columns["missing"] = stack.coords["missing"].broadcast_like(plane).transpose(*plane.dims).data
        if not {"height", "width"} <= columns.keys():
            columns = {name: values for name, values in columns.items() if name not in ("height", "width")}
        stated = as_stored and "value_range" in stack.attrs
        return Headers(len(stack), columns, {"value_range": stack.attrs["value_range"]} if stated else {})

    def take(self, rows: slice | np.ndarray) -> "Headers":
        count = len(range(self.count)[rows] if isinstance(rows, slice) else rows)
        return Headers(count, {name: values[rows] for name, values in self.columns.items()}, self.options)

    def key(self) -> dict[str, str]:
        return {name: fingerprint(values) for name, values in self.columns.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = {name: materialise(values) for name, values in self.columns.items()}
        return ({name: values[row] for name, values in columns.items()} for row in range(self.count))


def restored(image: tuple[np.ndarray, dict[str, Any]], frames: str) -> Picture:
    """One padded array and its header, as the picture that was stored."""
    padded, header = image
    inside = slice(header.get("height")), slice(header.get("width"))
    values = padded[inside]
    with np.errstate(invalid="ignore"):
        narrowed = values.astype(header.get("data_type", values.dtype), copy=False)
    intact = narrowed is values or np.array_equal(narrowed, values, equal_nan=True)
    picture = images.from_array(narrowed if intact else values, frames=frames)
    if "missing" in header and (missing := header["missing"][inside].astype(np.bool_)).any():
        picture = replace(picture, missing=missing if picture.missing is None else missing | picture.missing)
    if intact and "black" in header and "white" in header:
        stated = None if np.isnan(header["black"]) else (float(header["black"]), float(header["white"]))
        picture = replace(picture, range=stated, windowed=bool(header.get("windowed")))
    return picture

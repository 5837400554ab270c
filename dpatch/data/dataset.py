"""A store's images as a lazy xarray dataset."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dpatch.data.image_shards import as_image, read_images, read_masks
from dpatch.data.manifest import read_images_manifest
from dpatch.errors import StoreError
from dpatch.runtime.cache import opened
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_root
from dpatch.store.segments import Ref

_CHUNK_VALUES = 2**24


def _padded(
    store: Store, pixels: Ref, rows: np.ndarray, shape: tuple[int, ...], dtype: Any, working: bool
) -> np.ndarray:
    chunk = np.zeros((len(rows), *shape), dtype)
    for place, entry in zip(chunk, read_images(store, pixels, rows), strict=True):
        values = as_image(entry.picture) if working else entry.picture.values
        place[: values.shape[0], : values.shape[1]] = values
    return chunk


def _padded_masks(store: Store, pixels: Ref, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    chunk = np.zeros((len(rows), *shape), np.bool_)
    for place, mask in zip(chunk, read_masks(opened(store, pixels), rows), strict=True):
        if mask is not None:
            place[: mask.shape[0], : mask.shape[1]] = mask
    return chunk


def open_store(path: Location) -> Any:
    """The images of a store, or the working images of a model, as an `xarray.Dataset`.

    `pixels` is a Dask array (image, y, x, channel), padded with zeros to the largest image. Each image
    has a `path`, a `label`, a `group`, and its own `height` and `width`. The coordinates `black`, `white`
    (NaN where the collection decides), `windowed`, `data_type` and `missing` say how its values are read.
    """
    import dask
    import dask.array
    import xarray

    store = Store.at(path)
    stored, working = read_images_manifest(store), read_root(store)[0] == "model"
    if not stored:
        raise StoreError(f"{store} holds no images; give a store that `dpatch ingest` wrote")
    images = stored.collection(store)
    places = images.locate(np.arange(len(images)))
    shapes, ranges, windowed = (
        np.concatenate([opened(store, pixels)[name][rows] for pixels, rows in places])
        for name in ("shapes", "ranges", "windowed")
    )
    types = [opened(store, pixels).notes["types"][row] for pixels, rows in places for row in rows]
    if working:
        types, ranges = ["float32"] * len(images), np.tile([0.0, 1.0], (len(images), 1))
    shape, dtype = tuple(shapes.max(axis=0).tolist()), np.result_type(*set(types))
    step = max(_CHUNK_VALUES // int(np.prod(shape)), 1)

    def lazy(read: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any) -> Any:
        chunks = [
            dask.array.from_delayed(
                dask.delayed(read, pure=True)(store, pixels, some, shape), (len(some), *shape), dtype
            )
            for pixels, rows in places
            for some in np.split(rows, range(step, len(rows), step))
        ]
        return dask.array.concatenate(chunks)

    per_image = {
        "path": images.paths(),
        "label": stored.labels_of(images),
        "group": images.group_names(),
        "height": shapes[:, 0],
        "width": shapes[:, 1],
        "black": ranges[:, 0],
        "white": ranges[:, 1],
        "windowed": windowed,
        "data_type": types,
    }
    coordinates: dict[str, Any] = {name: ("image", values) for name, values in per_image.items()}
    coordinates["common_type"] = dtype.name
    if any("missing" in opened(store, pixels).arrays for pixels, _ in places):
        coordinates["missing"] = (("image", "y", "x"), lazy(_padded_masks, shape[:2], np.bool_))
    options = {name: value for name, value in stored.options.items() if name == "value_range"}
    values = lazy(partial(_padded, dtype=dtype, working=working), shape, dtype)
    return xarray.Dataset(
        {"pixels": (("image", "y", "x", "channel"), values, options)},
        coordinates,
        {"value_ranges": stored.ranges},
    )

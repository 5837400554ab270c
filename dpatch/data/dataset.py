"""A store's images as a lazy xarray dataset."""

from typing import Any

import numpy as np

from dpatch.data.image_shards import Collection, as_image, read_images
from dpatch.errors import StoreError
from dpatch.runtime.cache import opened
from dpatch.store.files import Location, Store
from dpatch.store.manifest import read_manifest, read_root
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


def open_store(path: Location) -> Any:
    """The images of a store, or the working images of a model, as an `xarray.Dataset`.

    `pixels` is a Dask array (image, y, x, channel), padded with zeros to the largest image. Each image
    has a `path`, a `label`, and its own `height` and `width`.
    """
    import dask
    import dask.array
    import xarray

    store = Store.at(path)
    record, working = read_manifest(store), read_root(store)[0] == "model"
    if not record.get("images"):
        raise StoreError(f"{store} holds no images; give a store that `dpatch ingest` wrote")
    images = Collection(store, record["images"], record["key"], record.get("removed", ()))
    places = images.locate(np.arange(len(images)))
    shapes = np.concatenate([opened(store, pixels)["shapes"][rows] for pixels, rows in places])
    types = {name for pixels, _ in places for name in opened(store, pixels).notes["types"]}
    shape, dtype = tuple(shapes.max(axis=0).tolist()), np.float32 if working else np.result_type(*types)
    step = max(_CHUNK_VALUES // int(np.prod(shape)), 1)
    chunks = [
        dask.array.from_delayed(
            dask.delayed(_padded, pure=True)(store, pixels, some, shape, dtype, working),
            (len(some), *shape),
            dtype,
        )
        for pixels, rows in places
        for some in np.split(rows, range(step, len(rows), step))
    ]
    coordinates = {
        "path": images.paths(),
        "label": [record["classes"][label] if label >= 0 else "" for label in images.labels],
        "height": shapes[:, 0],
        "width": shapes[:, 1],
    }
    return xarray.Dataset(
        {"pixels": (("image", "y", "x", "channel"), dask.array.concatenate(chunks))},
        {name: ("image", values) for name, values in coordinates.items()},
        {"value_ranges": record["ranges"]},
    )

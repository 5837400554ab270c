"""The user's arrays, which may be lazy."""

import sys
from typing import Any

import numpy as np
import xxhash

from dpatch.store.files import digest


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def materialise(array: Any) -> Any:
    """The values of any array, inside a task or outside."""
    if not is_lazy(array):
        return array
    if (distributed := sys.modules.get("distributed")) and distributed.futures_of(array):
        return array.compute()
    return array.compute(scheduler="synchronous")


def fingerprint(array: Any) -> str:
    """A digest of the values. The name of a Dask array would not do: it stays when the files behind it change."""
    if is_lazy(array):
        import dask

        blocks = array.to_delayed().ravel()
        return digest(array.chunks, dask.compute(*map(dask.delayed(fingerprint, pure=False), blocks)))
    array = np.atleast_1d(array)
    content = xxhash.xxh3_128(f"{array.dtype}{array.shape}".encode())
    for start in range(0, len(array), step := max(2**22 * len(array) // max(array.size, 1), 1)):
        content.update(array[start : start + step].tobytes())
    return content.hexdigest()

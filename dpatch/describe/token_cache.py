"""A network's tokens in bytes, kept among a job's work under the digest of the image that gave them."""

from collections.abc import Callable

import numpy as np
import xxhash

from dpatch.store.files import Store
from dpatch.store.manifest import WORK

_CHECKSUM = 8  # bytes


def packed(tokens: np.ndarray) -> bytes:
    """Each dimension's step, then each value as a multiple of it."""
    steps = np.maximum(np.maximum(tokens.max(axis=0), -tokens.min(axis=0)), 1e-30) / np.float32(127)
    return steps.tobytes() + np.rint(tokens / steps).astype(np.int8).tobytes()


def unpacked(data: bytes, width: int) -> np.ndarray:
    return np.frombuffer(data, np.int8, offset=4 * width).reshape(-1, width) * np.frombuffer(
        data, np.float32, width
    )


def remembered(store: Store, key: str, image: np.ndarray, compute: Callable[[], bytes]) -> bytes:
    """`key` stands for the network and its depths. What is missing or damaged is computed."""
    content = xxhash.xxh3_128(f"{key}{image.shape}".encode())
    content.update(np.ascontiguousarray(image).data)
    name = f"{WORK}/tokens/{content.hexdigest()[:2]}/{content.hexdigest()}"
    stored = store.read(name) or b""
    if xxhash.xxh3_64_digest(data := stored[_CHECKSUM:]) != stored[:_CHECKSUM]:
        data = compute()
        store.write(name, xxhash.xxh3_64_digest(data) + data)
    return data

"""The typed records at the root of a store. docs/format.md gives their meaning."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpatch.data.image_shards import Collection, ImageShard
from dpatch.store.files import Store
from dpatch.store.manifest import read_manifest
from dpatch.store.records import Record, as_typed


class Manifest(Record, frozen=True, kw_only=True):
    key: str  # digest of the inputs and settings
    generation: int = 1


class ImageManifest(Manifest, frozen=True, kw_only=True):
    classes: list[Any]  # by number; None for one that is gone
    images: list[ImageShard]
    ranges: Mapping[str, Sequence[float]]
    failures: list[tuple[str, str]]  # path and cause
    removed: list[int] = []
    options: dict[str, Any] = {}  # how the files were read
    held_out: str = ""  # what their table said of rows that are not for training

    def collection(self, store: Store) -> Collection:
        return Collection(store, self.images, self.key, self.removed)

    def labels_of(self, images: Collection) -> list[Any]:
        """Empty for an image that has none."""
        return np.array([*self.classes, ""], object)[images.labels].tolist()

    @property
    def image_count(self) -> int:
        return sum(shard["count"] for shard in self.images) - len(self.removed)


def read_images_manifest(store: Store) -> ImageManifest | None:
    """None if the store holds no images."""
    plain = read_manifest(store)
    return as_typed(plain, ImageManifest) if plain.get("images") else None

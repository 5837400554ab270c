"""The typed records at the root of a store. docs/format.md gives their meaning."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpatch.data.image_shards import Collection, ImageShard
from dpatch.store.files import Store
from dpatch.store.manifest import FACTS, image_count, read_manifest
from dpatch.store.records import Record, as_plain, as_typed


class Manifest(Record, frozen=True, kw_only=True):
    key: str  # digest of the inputs and settings
    generation: int = 1

    def with_facts(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """As it is committed. The record has no such field, so no later generation inherits them."""
        return as_plain(self) | {FACTS: json.dumps(facts)}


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
        return image_count(self.images, self.removed)


def read_images_manifest(store: Store) -> ImageManifest | None:
    """None if the store holds no images."""
    plain = read_manifest(store)
    return as_typed(plain, ImageManifest) if plain.get("images") else None

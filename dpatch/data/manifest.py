"""The typed records at the root of a store. docs/format.md gives their meaning."""

from typing import Any

from dpatch.data.image_shards import ImageShard
from dpatch.store.records import Record


class Manifest(Record, frozen=True, kw_only=True):
    key: str  # digest of the inputs and settings
    generation: int = 1


class ImageManifest(Manifest, frozen=True, kw_only=True):
    classes: list[Any]  # by number; None for one that is gone
    images: list[ImageShard]
    ranges: dict[str, tuple[float, float]]
    failures: list[tuple[str, str]]  # path and cause
    removed: list[int] = []
    options: dict[str, Any] = {}  # how the files were read

    @property
    def image_count(self) -> int:
        return sum(shard["count"] for shard in self.images) - len(self.removed)

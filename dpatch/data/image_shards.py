"""Images in a segment: one flat array of pixels, with each image's offset, shape, range and mask."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np

from dpatch.data.groups import Groups, pixel_digest, tile_groups
from dpatch.data.references import Tile, referred, rounded
from dpatch.images import Picture
from dpatch.runtime.cache import CACHE, arrays_of, opened
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.records import as_plain, as_typed
from dpatch.store.segments import Ref, Segment, write_segment

T = TypeVar("T")


class ImageShard(TypedDict):
    pixels: Ref
    count: int
    area: int  # pixels in all
    tiled: NotRequired[bool]


@dataclass(frozen=True, slots=True)
class Sample:
    """What is being judged, and what is known of it."""

    id: int
    label: int  # −1 for none
    path: str
    group: str = ""  # its patient or specimen; in a model, concealed


@dataclass(frozen=True, slots=True)
class Entry:
    """A sample with its pixels."""

    sample: Sample
    size: tuple[int, int]  # height and width of the user's own upright image, or of the tile in it
    picture: Picture
    tile: Tile | None = None


def holds_bytes(settings: Settings) -> bool:
    """A detector's working images are large, and its network sees no finer steps than those of a byte."""
    return settings.task == "anomaly" and settings.descriptor == "network"


def as_held(image: np.ndarray, settings: Settings) -> np.ndarray:
    return rounded(image) if holds_bytes(settings) else image


def compact_picture(image: np.ndarray) -> Picture:
    """A working image, as bytes where that loses nothing."""
    levels = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
    return (
        Picture(levels, (0, 255))
        if np.array_equal(levels / np.float32(255), image)
        else Picture(image, (0, 1))
    )


def as_image(picture: Picture) -> np.ndarray:
    """The working image that `compact_picture` was given."""
    values = picture.values
    return values / np.float32(255) if values.dtype == np.uint8 else values


def write_images(store: Store, entries: Sequence[Entry], working: bool = True) -> ImageShard:
    pictures = [entry.picture for entry in entries]
    shapes = np.array([picture.values.shape for picture in pictures])
    held = [entry.picture.values.ravel() for entry in entries]
    held = [
        values[:0] if entry.tile and entry.tile.reference else values
        for values, entry in zip(held, entries, strict=True)
    ]
    arrays = {
        "pixels": np.concatenate(held),
        "offsets": np.cumsum([0, *map(len, held)]),
        "shapes": shapes,
        "ranges": np.array([picture.range or (np.nan, np.nan) for picture in pictures], np.float64),
        "windowed": np.array([picture.windowed for picture in pictures]),
        "sizes": np.array([entry.size for entry in entries]),
        "ids": np.array([entry.sample.id for entry in entries], np.int64),
        "labels": np.array([entry.sample.label for entry in entries], np.int32),
    }
    if working:
        arrays["digests"] = np.array([pixel_digest(as_image(picture)) for picture in pictures], np.int64)
    if any(picture.missing is not None for picture in pictures):
        masks = [np.zeros(0, np.uint8) if p.missing is None else np.packbits(p.missing) for p in pictures]
        arrays["missing"] = np.concatenate(masks)
        arrays["missing_offsets"] = np.append(0, np.cumsum([len(mask) for mask in masks]))
    notes: dict[str, Any] = {
        "paths": [entry.sample.path for entry in entries],
        "types": [p.values.dtype.name for p in pictures],
    }
    if any(entry.sample.group for entry in entries):
        notes["groups"] = [entry.sample.group for entry in entries]
    if any(entry.tile for entry in entries):
        notes["tiles"] = as_plain([entry.tile for entry in entries])
    area = int(shapes[:, :2].prod(axis=1).sum())
    shard = ImageShard(pixels=write_segment(store, "images", arrays, notes), count=len(entries), area=area)
    if "tiles" in notes:
        shard["tiled"] = True
    return shard


def read_masks(segment: Segment, rows: Sequence[int] | np.ndarray) -> Iterator[np.ndarray | None]:
    """Each image's missing pixels. They are stored as bits, and only in a segment that has any."""
    if "missing" not in segment.arrays:
        yield from [None] * len(rows)
        return
    offsets, shapes, bits = segment["missing_offsets"], segment["shapes"], segment["missing"]
    for row in rows:
        packed, (height, width, _) = bits[offsets[row] : offsets[row + 1]], shapes[row]
        yield (
            np.unpackbits(packed, count=height * width).reshape(height, width).view(np.bool_)
            if len(packed)
            else None
        )


def _groups_in(segment: Segment) -> list[str]:
    return segment.notes.get("groups") or [""] * len(segment.notes["paths"])


def read_images(store: Store, pixels: Ref, rows: Sequence[int] | np.ndarray | None = None) -> Iterator[Entry]:
    """All images of a segment, or those in the given rows."""
    segment = opened(store, pixels)
    names = ("offsets", "shapes", "ranges", "windowed", "sizes", "ids", "labels")
    offsets, shapes, ranges, windowed, sizes, ids, labels = (
        own.tolist() for own in arrays_of(store, pixels, names).values()
    )
    rows = range(len(ids)) if rows is None else rows
    groups = _groups_in(segment)
    spans = [(offsets[row], offsets[row + 1]) for row in rows]
    if 64 * len(rows) > len(ids) and 4 * len(rows) * segment.arrays["pixels"]["page"] > offsets[-1]:
        whole = segment["pixels"]
        parts = [whole[start:stop] for start, stop in spans]
    else:
        parts = segment.ranges("pixels", spans)
    listed = segment.notes.get("tiles")
    tiles = as_typed([listed and listed[row] for row in rows], list[Tile | None])
    from_slides = referred(
        [segment.notes["paths"][row] for row in rows], tiles, [shapes[row] for row in rows]
    )
    for row, part, missing, tile in zip(rows, parts, read_masks(segment, rows), tiles, strict=True):
        if tile and tile.reference:
            picture = next(from_slides)
        else:
            values, (low, high) = (
                part.reshape(shapes[row]).astype(segment.notes["types"][row], copy=False),
                ranges[row],
            )
            picture = Picture(values, (low, high) if low == low else None, windowed[row], missing)
        yield Entry(
            Sample(ids[row], labels[row], segment.notes["paths"][row], groups[row]),
            tuple(sizes[row]),
            picture,
            tile,
        )


class Collection:
    """The coordinator's table of a store's images, by rising id. It holds no pixels."""

    def __init__(
        self, store: Store, shards: Sequence[ImageShard], key: str, removed: Sequence[int] = ()
    ) -> None:
        self.store, self.shards, self.key = store, list(shards), key
        self.removed = np.array(removed, np.int64)

        def table(shard: ImageShard) -> tuple[np.ndarray, np.ndarray]:
            segment = Segment(store, shard["pixels"])
            return segment["ids"], segment["labels"]

        ids, labels = CACHE.get(
            ("image-table", store.url, digest(self.shards)),
            lambda: np.hstack(store.each(table, shards)),
        )
        live = ~np.isin(ids, removed)
        self.ids, self.labels = ids[live], labels[live].astype(np.int32)
        counts = [shard["count"] for shard in shards]
        self._shard = np.repeat(np.arange(len(shards)), counts)[live]
        self._row = np.concatenate([np.arange(count) for count in counts])[live]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def area(self) -> float:
        """Of an image, on average."""
        return sum(shard["area"] for shard in self.shards) / sum(shard["count"] for shard in self.shards)

    def class_sizes(self, classes: int) -> np.ndarray:
        return np.bincount(self.labels[self.labels >= 0], minlength=classes)

    def without(self, ids: np.ndarray) -> "Collection":
        rest, kept = copy.copy(self), ~np.isin(self.ids, ids)
        vars(rest).pop("groups", None)
        rest.removed = np.union1d(self.removed, ids)
        rest.key = digest("remove", self.key, rest.removed.tolist())
        rest.ids, rest.labels, rest._shard, rest._row = (
            column[kept] for column in (self.ids, self.labels, self._shard, self._row)
        )
        return rest

    def _column(self, read: Callable[[Segment], Sequence[T]]) -> list[T]:
        def of_shard(place: tuple[Ref, np.ndarray]) -> list[T]:
            values = read(Segment(self.store, place[0]))
            return [values[row] for row in place[1].tolist()]

        return [
            value for some in self.store.each(of_shard, self.locate(np.arange(len(self)))) for value in some
        ]

    def paths(self) -> list[str]:
        return self._column(lambda segment: segment.notes["paths"])

    def sizes(self) -> np.ndarray:
        """(images, 2): of the user's own images, or of the tiles in them."""
        return np.array(self._column(lambda segment: segment["sizes"].tolist()))

    def boxes(self) -> list[tuple[int, ...] | None]:
        """Of those that are tiles."""
        tiles = self._column(
            lambda segment: segment.notes.get("tiles") or [None] * len(segment.notes["paths"])
        )
        return [tile and tuple(tile[0]) for tile in tiles]

    def group_names(self) -> list[str]:
        return self._column(_groups_in)

    def digests(self) -> np.ndarray:
        """Of working images."""

        def read(place: tuple[Ref, np.ndarray]) -> np.ndarray:
            if "digests" in (segment := Segment(self.store, place[0])).arrays:
                return segment["digests"][place[1]]
            return np.array(
                [pixel_digest(as_image(entry.picture)) for entry in read_images(self.store, *place)]
            )

        return np.concatenate(self.store.each(read, self.locate(np.arange(len(self)))))

    @cached_property
    def groups(self) -> Groups:
        if any(shard.get("tiled") for shard in self.shards):
            return tile_groups(self.group_names(), self.paths(), self.digests())
        return Groups.of(self.group_names(), self.digests())

    def locate(self, positions: np.ndarray) -> list[tuple[Ref, np.ndarray]]:
        """The segments and rows of the images at these positions in the table, in that order."""
        cuts = np.flatnonzero(np.diff(self._shard[positions])) + 1
        return [
            (self.shards[self._shard[part[0]]]["pixels"], self._row[part])
            for part in np.split(positions, cuts)
            if len(part)
        ]

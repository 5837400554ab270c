"""Whatever a user gives as images, behind one interface: it can be counted, and cut into parts for tasks."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
import xxhash

from dpatch import images
from dpatch.data.image_shards import Collection, read_images
from dpatch.data.labelled import Headers, restored
from dpatch.data.references import Tile
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.points import MOST_IMAGES
from dpatch.images import Picture, locations
from dpatch.images.files import read_ahead
from dpatch.images.slides import may_be_slide
from dpatch.runtime.arrays import fingerprint, is_lazy, materialise
from dpatch.setting_kinds import LONGEST_SIDE
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref

Decoded = Picture | UnreadableImage

_LEAST_SCAN_BYTES = 2**17


class Part(Protocol):
    """Some images, small to send, and decoded where they are needed."""

    def pictures(self, frames: str) -> Iterator[Decoded]: ...


def _each(decode: Any, items: Iterable[Any], frames: str) -> Iterator[Decoded]:
    for item in items:
        try:
            yield decode(item, frames=frames)
        except UnreadableImage as error:
            yield UnreadableImage(str(error))  # Without the traceback, which holds the pixels.


@dataclass(frozen=True)
class _Files:
    paths: Sequence[str]
    listed: Sequence[bool]  # whether each was seen to be there

    def pictures(self, frames: str) -> Iterator[Decoded]:
        def decode(file: tuple[str, bool, bytes | None], frames: str) -> Picture:
            return images.decode(file[0], frames=frames, listed=file[1], data=file[2])

        return _each(decode, zip(self.paths, self.listed, read_ahead(self.paths), strict=True), frames)


@dataclass(frozen=True)
class _Arrays:
    arrays: Any
    headers: Headers | None

    def pictures(self, frames: str) -> Iterator[Decoded]:
        arrays = materialise(self.arrays)
        if self.headers is None:
            return _each(images.from_array, arrays, frames)
        return _each(restored, zip(arrays, self.headers, strict=True), frames)


@dataclass(frozen=True)
class _Stored:
    store: Store
    places: list[tuple[Ref, np.ndarray]]

    def pictures(self, frames: str) -> Iterator[Decoded]:
        return (entry.picture for place in self.places for entry in read_images(self.store, *place))


@dataclass
class Source:
    is_samples: ClassVar[bool] = False  # whether its tiles and channels are chosen already

    paths: list[str]
    labels: list[Any] | None
    root: str | None  # where the images lie; None if they are in memory

    # Settings that the images were ingested with, and the files that were unreadable then.
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    failures: list[tuple[str, str]] = field(default_factory=list, kw_only=True)

    # Each image's group, or "" for none. None if nothing states them, so that the files' headers may.
    groups: list[str] | None = field(default=None, kw_only=True)
    group_origin: str = field(default="", kw_only=True)  # such as "the column 'patient_id'"
    held_out: str = field(default="", kw_only=True)  # a message, if some images are not for training

    # The part of each image that its label is for: a `Box`, an `Annotation`, or None for all of it.
    regions: list[Any] | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.paths)

    def remarks(self) -> dict[str, Any]:
        """The keywords that a source made from this one takes over."""
        return {
            name: getattr(self, name)
            for name in ("options", "failures", "groups", "group_origin", "held_out")
        }

    def original(self, row: int) -> Any:
        """The path of a file, or an array, from which a region may be read."""
        return None

    def may_be_scan(self, row: int) -> bool:
        """Whether it may be tiled by default, as far as can be told without opening it."""
        return False

    def tiles(self, rows: np.ndarray) -> list[Tile] | None:
        """Where these lie in their images, if they are tiles."""
        return None

    def part(self, rows: np.ndarray) -> Part:
        raise NotImplementedError

    def _content(self) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def key(self) -> str:
        """Changes when an image, a label or a group does."""
        return digest(self._content(), self.paths, self.labels, *([self.groups] if self.groups else []))

    def places(self) -> list[str]:
        """What a worker must reach to read the images."""
        return [self.root] if self.root else []


@dataclass
class FileSource(Source):
    stamps: list[str]

    def part(self, rows: np.ndarray) -> Part:
        return _Files(
            [self.paths[row] for row in rows], [self.stamps[row] not in ("", "unlisted") for row in rows]
        )

    def original(self, row: int) -> Any:
        return self.paths[row]

    def may_be_scan(self, row: int) -> bool:
        path, size = self.paths[row], self.stamps[row].partition(":")[0]
        is_small_tiff = (
            path.lower().endswith((".tif", ".tiff")) and size.isdecimal() and int(size) < _LEAST_SCAN_BYTES
        )
        return not is_small_tiff and may_be_slide(path)

    def _content(self) -> Any:
        return self.stamps

    def places(self) -> list[str]:
        present = [path for path, stamp in zip(self.paths, self.stamps, strict=True) if stamp]
        ends = [(locations.split_member(path) or ("", path))[1] for path in present[:1] + present[-1:]]
        return sorted({locations.without_file_scheme(path) for path in ends})


@dataclass
class ArraySource(Source):
    arrays: Any
    headers: Headers | None

    def part(self, rows: np.ndarray) -> Part:
        if isinstance(self.arrays, list):
            return _Arrays([self.arrays[row] for row in rows], None)
        consecutive = len(rows) and (np.diff(rows) == 1).all()
        chosen = slice(rows[0], rows[-1] + 1) if consecutive else rows
        return _Arrays(self.arrays[chosen], self.headers and self.headers.take(chosen))

    def original(self, row: int) -> Any:
        return None if self.headers and self.headers.columns else self.arrays[row]

    def may_be_scan(self, row: int) -> bool:
        shape = (
            getattr(self.arrays[row], "shape", ()) if isinstance(self.arrays, list) else self.arrays.shape[1:]
        )
        return max(shape, default=0) > LONGEST_SIDE and is_lazy(self.arrays[row])

    def _content(self) -> Any:
        headers = self.headers and self.headers.key()
        if is_lazy(self.arrays):
            return fingerprint(self.arrays), headers
        content = xxhash.xxh3_128()
        for array in self.arrays:
            if is_lazy(array):
                content.update(fingerprint(array).encode())
            else:
                array = np.asarray(array)
                content.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        return content.hexdigest(), headers


@dataclass
class StoreSource(Source):
    collection: Collection

    def part(self, rows: np.ndarray) -> Part:
        return _Stored(self.collection.store, self.collection.locate(rows))

    def _content(self) -> Any:
        return self.collection.key


def check_count(count: int) -> None:
    """To be called before anything is made for each image."""
    if count > MOST_IMAGES:
        raise InputError(
            f"{count:,} images are more than the {MOST_IMAGES:,} that a model or a job can take; "
            "split the collection"
        )

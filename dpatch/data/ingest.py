"""Decoding a source on the workers into image shards: as they are, or at a recipe's working size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch import images
from dpatch.data.groups import concealed
from dpatch.data.image_shards import (
    Collection,
    Entry,
    Sample,
    as_held,
    compact_picture,
    holds_bytes,
    write_images,
)
from dpatch.data.references import Tile
from dpatch.data.sources import Part, Source, check_count
from dpatch.data.survey import Survey, bands_of, extents_of, joined
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.planes import working_shape
from dpatch.images import Picture, Ranges
from dpatch.runtime.arrays import fingerprint
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Store, digest

MOST_UNREADABLE = 0.05
_MANY_SHARDS, _SEGMENT_BYTES = 4096, 128 * 2**20


@dataclass(frozen=True)
class Preparation:
    """From a decoded picture to a model's working image."""

    settings: Settings
    ranges: Ranges
    clip: bool = True  # False for a model that was trained on values beyond black and white

    def bounds(self, picture: Picture) -> tuple[float, float]:
        """The values that mean black and white. Raises if the picture does not fit them."""
        if bands_of(picture) != self.settings.bands:
            wanted = f"{self.settings.bands} channels" if self.settings.bands else "grey or colour images"
            raise UnreadableImage(
                f"has {picture.values.shape[2]} channels, and the model takes {wanted}; choose some with --channels"
            )
        return images.value_range(picture, self.ranges, self.settings.value_range, clip=self.clip)

    def __call__(self, picture: Picture) -> np.ndarray:
        shape = working_shape(picture.values.shape[0], picture.values.shape[1], self.settings)
        image = images.working_image(
            picture, self.bounds(picture), shape, self.settings.keeps_colour, self.clip
        )
        return as_held(image, self.settings)


class Ingested(NamedTuple):
    collection: Collection
    ranges: Ranges
    failures: list[tuple[str, str]]  # path and cause


def class_numbers(source: Source, known: Sequence[Any] = ()) -> tuple[list[Any], np.ndarray]:
    """The `known` classes followed by the source's new ones, and each image's number among them, or −1."""
    labels = source.labels or [""] * len(source)
    classes = [*known, *sorted(set(labels) - {""} - set(known))]
    numbers = {label: number for number, label in enumerate(classes)}
    return classes, np.array([numbers.get(label, -1) for label in labels], np.int32)


def images_per_shard(count: int, area: float) -> int:
    """Enough pixels to be worth a task; and more, where there would be very many shards."""
    pixels = max(np.clip(count * area / 16, 2**17, 2**19), min(count * area / _MANY_SHARDS, 2**23))
    return int(np.clip(pixels / area, 1, 4096))


class _Samples(NamedTuple):
    """Column by column, since the client holds those of all tasks."""

    ids: np.ndarray
    labels: np.ndarray
    paths: list[str]
    groups: list[str] | None  # None if the files may name them
    key: str  # conceals them
    tiles: list[Tile] | None = None

    def sample(self, row: int, picture: Picture) -> Sample:
        group = picture.patient if self.groups is None else self.groups[row]
        return Sample(
            int(self.ids[row]),
            int(self.labels[row]),
            self.paths[row],
            concealed(group, self.key) if self.key else group,
        )


def _decode(
    store: Store, part: Part, samples: _Samples, prepare: Preparation, working: bool
) -> dict[str, Any]:
    shards, failures, entries, extents, size = [], [], [], [], 0
    for row, picture in enumerate(part.pictures(prepare.settings.frames)):
        try:
            if isinstance(picture, UnreadableImage):
                raise picture
            extents.append(extents_of(picture))
            kept, tile = picture, samples.tiles[row] if samples.tiles else None
            if working:
                kept = compact_picture(image := prepare(picture))
                if tile and tile.reference:
                    how = {"bounds": prepare.bounds(picture), "in_bytes": holds_bytes(prepare.settings)}
                    tile = tile.but(reference=tile.reference.but(**how, mean=float(image.mean())))
            elif prepare.settings.value_range:
                kept = replace(
                    picture, range=images.value_range(picture, prepare.ranges, prepare.settings.value_range)
                )
        except UnreadableImage as error:
            failures.append((samples.paths[row], str(error)))
            continue
        own = (tile.box[3], tile.box[2]) if tile else (picture.values.shape[0], picture.values.shape[1])
        entries.append(Entry(samples.sample(row, picture), own, kept, tile))
        size += kept.values.nbytes
        if size > _SEGMENT_BYTES:
            shards.append(write_images(store, entries, working))
            entries, size = [], 0
    if entries:
        shards.append(write_images(store, entries, working))
    return {"shards": shards, "failures": failures, "extents": joined(extents)}


def ingest_images(
    job: Job,
    source: Source,
    labels: np.ndarray,
    seen: Survey,
    settings: Settings,
    *,
    rows: np.ndarray | None = None,
    first_id: int = 0,
    fixed: Ranges | None = None,
    working: bool = True,
    clip: bool = True,
    group_key: str = "",
) -> Ingested:
    """Store the source's images, or its `rows`. They fix the range of each kind that is not `fixed` yet.

    A `group_key` conceals the names of their groups.
    """
    rows = np.arange(len(source)) if rows is None else rows
    check_count(first_id + len(source))
    job.runner.reach(source.places())
    area = seen.working_area(settings) if working else float(seen.shapes.prod(axis=1).mean()) / 16
    step = images_per_shard(len(rows), area)

    def attempt(ranges: Ranges) -> tuple[str, list[Any]]:
        key = digest(
            source.key,
            fingerprint(rows),
            fingerprint(labels),
            first_id,
            settings.of_stages("images"),
            settings.keeps_colour,
            ranges,
            clip,
            working,
            group_key,
        )
        tasks, prepare = [], Preparation(settings, ranges, clip)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            samples = _Samples(
                first_id + some,
                labels[some],
                [source.paths[row] for row in some.tolist()],
                source.groups and [source.groups[row] for row in some.tolist()],
                group_key,
                source.tiles(some),
            )
            tasks.append(partial(_decode, job.store, source.part(some), samples, prepare, working))
        return key, job.journal.map("decode-images", key, tasks)

    # The sample nearly always foretells the ranges. Where it does not, decode again.
    foretold = {**images.fix_ranges(seen.extents), **(fixed or {})}
    key, results = attempt(foretold)
    ranges = {**images.fix_ranges(joined(result["extents"] for result in results)), **(fixed or {})}
    if ranges != foretold and (working or settings.value_range):
        key, results = attempt(ranges)
    failures = [(path, cause) for result in results for path, cause in result["failures"]]
    shards = [shard for result in results for shard in result["shards"]]
    if not shards or (failures and source.root is None):
        raise InputError(": ".join(failures[0]))
    return Ingested(Collection(job.store, shards, key), ranges, failures)


def refuse_losses(ingested: Ingested, source: Source, classes: Sequence[Any], labels: np.ndarray) -> None:
    """Training goes on without a few unreadable images, but not without many, or without a class."""
    failures = [*source.failures, *ingested.failures]
    total = len(source) + len(source.failures)
    lost = [classes[label] for label in np.setdiff1d(labels[labels >= 0], ingested.collection.labels)]
    if lost or len(failures) > MOST_UNREADABLE * total:
        what = (
            f"no image of the class {lost[0]!r} is"
            if lost
            else f"{len(failures)} of {total} images (over 5%) are not"
        )
        named = "; ".join(f"{path} ({cause})" for path, cause in failures[:3])
        raise InputError(
            f"{what} readable; mend or remove {named}{' and the others' if len(failures) > 3 else ''}"
        )

"""Histograms of images: making them, keeping those of the training images in segments, and reading them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dpatch.data.batches import Batch
from dpatch.describe.patches import Patches, encoder_of
from dpatch.errors import UnreadableImage
from dpatch.features.histograms import Quantiser
from dpatch.features.patches import relative_positions
from dpatch.features.planes import Plane, planes_of
from dpatch.features.points import find_points
from dpatch.model.model import HistogramShard, Member
from dpatch.rules.linear import Histograms
from dpatch.runtime.cache import CACHE, arrays_of, key_of, opened
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, write_segment

# Values in one segment, and in what one task reads at a time.
_MOST_ENTRIES = 2**23


class Rows(NamedTuple):
    """One row for each copy of each training image."""

    histograms: Histograms
    images: np.ndarray
    labels: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.histograms.size * (8 if sparse.issparse(self.histograms) else 4) + 12 * len(self.images)


@dataclass(frozen=True)
class Describer:
    """From images to histograms."""

    store: Store
    settings: Settings
    projection: Ref
    codebook: Ref

    @staticmethod
    def of(store: Store, member: Member) -> "Describer":
        return Describer(store, Settings.of(member["settings"]), member["projection"], member["codebook"])

    def quantiser(self) -> Quantiser:
        centres = arrays_of(self.store, self.codebook)["centres"]
        key = ("quantiser", *key_of(self.store, self.codebook), digest(self.settings.of_stages("histograms")))
        return CACHE.get(key, partial(Quantiser, centres, self.settings), lambda _: 3 * centres.nbytes)

    def each(self, views: Iterable[tuple[list[Plane], np.ndarray] | None]) -> Iterator[np.ndarray]:
        """The histogram of each image's planes and points; zeros for None."""
        encoder, quantiser = encoder_of(self.store, self.projection, self.settings), self.quantiser()
        for view in views:
            if view is None:
                yield np.zeros(self.settings.bins, np.float32)
            else:
                yield quantiser.histogram(encoder.vectors(*view), relative_positions(*view))

    def describe(self, batch: Batch) -> tuple[sparse.csr_array, np.ndarray, list[str]]:
        """The histograms, the ids that the images must not match, and their errors."""
        own, errors = [], []

        def views() -> Iterator[tuple[list[Plane], np.ndarray] | None]:
            for image, skip in batch.images():
                own.append(skip)
                errors.append(str(image) if isinstance(image, UnreadableImage) else "")
                planes = None if isinstance(image, UnreadableImage) else planes_of(image, self.settings)
                yield None if planes is None else (planes, find_points(planes, self.settings))

        return (
            _stacked([_entries(row) for row in self.each(views())], self.settings.bins),
            np.array(own),
            errors,
        )


def _entries(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bins = np.flatnonzero(histogram != 0)
    return histogram[bins], bins.astype(np.int32)


def _stacked(rows: Sequence[tuple[np.ndarray, np.ndarray]], bins: int) -> sparse.csr_array:
    values, columns = map(np.concatenate, zip(*rows, strict=True))
    starts = np.cumsum([0, *(len(own) for own, _ in rows)], dtype=np.int32)
    return sparse.csr_array((values, columns, starts), (len(rows), bins))


def write_rows(store: Store, rows: Rows) -> HistogramShard:
    """Sparse, unless over a third of the bins are used; then dense is as small, and quicker."""
    matrix = sparse.csr_array(rows.histograms)
    arrays = {"images": rows.images, "labels": rows.labels}
    dense = 3 * matrix.nnz > matrix.shape[0] * matrix.shape[1]
    arrays |= (
        {"dense": matrix.toarray()}
        if dense
        else {"values": matrix.data, "bins": matrix.indices, "starts": matrix.indptr}
    )
    entries = arrays["dense" if dense else "values"].size
    return HistogramShard(
        rows=write_segment(store, "histograms", arrays, {"bins": matrix.shape[1]}),
        count=len(rows.images),
        entries=entries,
    )


def _read(store: Store, ref: Ref) -> Rows:
    segment = opened(store, ref)
    stored = segment.load()
    if "dense" in stored:
        return Rows(stored["dense"], stored["images"], stored["labels"])
    shape = (len(stored["images"]), segment.notes["bins"])
    return Rows(
        sparse.csr_array((stored["values"], stored["bins"], stored["starts"]), shape),
        stored["images"],
        stored["labels"],
    )


def read_rows(store: Store, shards: Sequence[HistogramShard]) -> Rows:
    def load() -> Rows:
        parts = [_read(store, shard["rows"]) for shard in shards]
        if len(parts) == 1:
            return parts[0]
        matrices, images, labels = zip(*parts, strict=True)
        if any(map(sparse.issparse, matrices)):
            joined = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
        else:
            joined = np.concatenate(matrices)
        return Rows(joined, np.concatenate(images), np.concatenate(labels))

    return CACHE.get(("histograms", *(key_of(store, shard["rows"]) for shard in shards)), load)


def readings(shards: Sequence[HistogramShard], columns: int = 1) -> list[list[HistogramShard]]:
    """The shards in groups to read at once. Work is cut finer where each value meets many `columns`."""
    entries = [shard["entries"] for shard in shards]
    return bundles(shards, entries, min(max(sum(entries) / 3.5, 2e7 / columns), _MOST_ENTRIES))


def _make(part: Patches, describer: Describer) -> list[HistogramShard]:
    heads: list[tuple[int, int]] = []

    def views() -> Iterator[tuple[list[Plane], np.ndarray]]:
        for view in part.views():
            heads.append((view.image, view.label))
            yield view.planes, view.points

    rows: list[tuple[np.ndarray, np.ndarray]] = []
    shards, entries = [], 0

    def flush() -> None:
        images, labels = np.array(heads).T
        shards.append(write_rows(part.store, Rows(_stacked(rows, describer.settings.bins), images, labels)))
        del heads[:], rows[:]

    for histogram in describer.each(views()):
        rows.append(_entries(histogram))
        entries += len(rows[-1][0])
        if entries > _MOST_ENTRIES // 2:
            flush()
            entries = 0
    if rows:
        flush()
    return shards


def make_histograms(
    journal: Journal, key: str, parts: Sequence[Patches], describer: Describer
) -> list[HistogramShard]:
    made = journal.map("count-clusters", key, [partial(_make, part, describer) for part in parts])
    return [shard for shards in made for shard in shards]


def without_images(store: Store, shard: HistogramShard, removed: np.ndarray) -> list[HistogramShard]:
    """The shard itself if it holds none of these images, else what is left of it."""
    kept = np.flatnonzero(~np.isin(opened(store, shard["rows"])["images"], removed))
    if len(kept) == shard["count"]:
        return [shard]
    return (
        [write_rows(store, Rows(*(part[kept] for part in _read(store, shard["rows"]))))] if len(kept) else []
    )

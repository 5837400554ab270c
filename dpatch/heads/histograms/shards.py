"""The training images' histograms, in segments."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dpatch.rules.linear import Histograms
from dpatch.runtime.cache import CACHE, key_of, opened
from dpatch.runtime.runner import bundles
from dpatch.store.files import Store
from dpatch.store.records import Record
from dpatch.store.segments import Ref, write_segment

# Values in one segment, and in what one task reads at a time.
MOST_ENTRIES = 2**23


class HistogramShard(Record, frozen=True):
    rows: Ref
    count: int
    entries: int  # stored values


class Rows(NamedTuple):
    """One row for each copy of each training image."""

    histograms: Histograms
    images: np.ndarray
    labels: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.histograms.size * (8 if sparse.issparse(self.histograms) else 4) + 12 * len(self.images)


def write_rows(store: Store, rows: Rows) -> HistogramShard:
    """Sparse, unless over a third of the bins are used; then dense is as small, and quicker."""
    matrix, arrays = rows.histograms, {"images": rows.images, "labels": rows.labels}
    used = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.size
    if dense := 3 * used > math.prod(matrix.shape):
        arrays["dense"] = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    else:
        matrix = sparse.csr_array(matrix)
        arrays |= {"values": matrix.data, "bins": matrix.indices, "starts": matrix.indptr}
    return HistogramShard(
        rows=write_segment(store, "histograms", arrays, {"bins": matrix.shape[1]}),
        count=len(rows.images),
        entries=arrays["dense" if dense else "values"].size,
    )


def _read(store: Store, ref: Ref) -> Rows:
    segment = opened(store, ref)
    stored = segment.load()
    if "dense" in stored:
        return Rows(stored["dense"], stored["images"], stored["labels"])
    shape = (len(stored["images"]), segment.notes["bins"])
    matrix = sparse.csr_array((stored["values"], stored["bins"], stored["starts"]), shape)
    return Rows(matrix, stored["images"], stored["labels"])


def _joined(store: Store, shards: Sequence[HistogramShard]) -> Rows:
    parts = [_read(store, shard.rows) for shard in shards]
    if len(parts) == 1:
        return parts[0]
    matrices, images, labels = zip(*parts, strict=True)
    if any(map(sparse.issparse, matrices)):
        joined = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    else:
        joined = np.concatenate(matrices)
    return Rows(joined, np.concatenate(images), np.concatenate(labels))


def read_rows(store: Store, shards: Sequence[HistogramShard]) -> Rows:
    """A group that has grown takes the place of the old one in the cache."""
    version = tuple(shard.rows["checksum"] for shard in shards)
    return CACHE.get(
        ("histograms", *key_of(store, shards[0].rows)), lambda: _joined(store, shards), version=version
    )


def readings(shards: Sequence[HistogramShard], columns: int = 1) -> list[list[HistogramShard]]:
    """The shards in groups to read at once. Work is cut finer where each value meets many `columns`."""
    entries = [shard.entries for shard in shards]
    # A power of two, so that the groups stay as they are when images are added.
    size = 2 ** math.ceil(math.log2(max(sum(entries) / 8, 2e7 / columns)))
    return bundles(shards, entries, min(size, MOST_ENTRIES))


def rewritten(store: Store, shards: Sequence[HistogramShard], removed: np.ndarray) -> list[HistogramShard]:
    """The shards as one, without these images; or as none, if nothing is left."""
    images = np.concatenate([opened(store, shard.rows)["images"] for shard in shards])
    kept = np.flatnonzero(~np.isin(images, removed))
    if len(shards) == 1 and len(kept) == len(images):
        return list(shards)
    return [write_rows(store, Rows(*(part[kept] for part in _joined(store, shards))))] if len(kept) else []

"""An index of the user's own vectors, with no images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.ann.build import Space, build_tier
from dpatch.ann.index import Index, Request
from dpatch.ann.lookup import TASK_BYTES, look_up
from dpatch.ann.tiers import Tier
from dpatch.ann.vectors import ArrayVectors, Frame, finite_vectors
from dpatch.data.batches import cut
from dpatch.data.given import plain_labels
from dpatch.data.manifest import Manifest
from dpatch.errors import InputError
from dpatch.kernels.blocks import GROUP, LABEL, numbered
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.runtime.arrays import fingerprint, is_lazy
from dpatch.runtime.job import Job
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.records import as_plain, as_typed

MOST_DIMENSIONS = 16_384


class IndexManifest(Manifest, frozen=True, kw_only=True):
    options: dict[str, Any]
    classes: list[Any] | None
    frame: Frame
    tiers: list[Tier]


def _matrix(values: Any, what: str) -> Any:
    values = values.data if hasattr(values, "coords") else values
    try:
        values = values if is_lazy(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"the {what} differ in length; give an array of shape (rows, dimensions)") from None
    if values.ndim != 2 or not 0 < values.shape[1] <= MOST_DIMENSIONS:
        raise InputError(
            f"the {what} have shape {values.shape}; give (rows, dimensions), with 1 to {MOST_DIMENSIONS:,} dimensions"
        )
    return values


def _numbers(values: Any, count: int, what: str) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each row's number among them."""
    array = np.asarray(values)
    if array.shape != (count,):
        raise InputError(
            f"there are {count} vectors, but the {what} have shape {array.shape}; give one for each"
        )
    distinct, numbers = np.unique(
        plain_labels(array, count) if array.dtype.kind in "Of" else array, return_inverse=True
    )
    return distinct.tolist(), numbers


def build_index(
    job: Job, vectors: Any, store: Store, labels: Any, groups: Any, settings: Settings, overwrite: bool
) -> IndexManifest:
    vectors = _matrix(vectors, "vectors")
    count, dimensions = vectors.shape
    if not count:
        raise InputError("there are no vectors; give at least one row")
    tags, classes = numbered(count), None
    if labels is not None:
        classes, tags[:, LABEL] = _numbers(labels, count, "labels")
    # Without groups, rows that follow each other may still overlap, and would flatter the measured recall.
    near = np.arange(count) // int(np.clip(count // 64, 1, 4096))
    tags[:, GROUP] = near if groups is None else _numbers(groups, count, "groups")[1]
    if tags[:, GROUP].max() == 0:
        tags[:, GROUP] = near

    space, options = Space(dimensions), settings.effective("job", "index")
    key = digest("index", fingerprint(vectors), fingerprint(tags), classes, options)
    with job.writing(store, "index", "build", key, overwrite) as (job, writer):
        if writer.manifest and not overwrite:
            return as_typed(writer.manifest, IndexManifest)
        frame = Frame.of(finite_vectors(vectors[:: math.ceil(count / 4096)], "vectors"))
        step = max(space.run_rows // 4, 1)
        parts = [
            ArrayVectors(vectors[a : a + step], tags[a : a + step], frame) for a in range(0, count, step)
        ]
        tier = build_tier(job, key, parts, space, settings, ks=(1, 10))
        manifest = IndexManifest(key=key, options=options, classes=classes, frame=frame, tiers=[tier])
        writer.commit(as_plain(manifest))
        return manifest


@dataclass(frozen=True)
class _Asking:
    frame: Frame

    def load(self, values: Any) -> tuple[list[Queries], None]:
        return [Queries.of(self.frame(values, "queries"))], None

    def finish(self, found: list[Neighbours], context: None) -> Neighbours:
        return found[0]._replace(distances=self.frame.distances(found[0].distances))


def search_vectors(
    job: Job, store: Store, manifest: IndexManifest, queries: Any, request: Request
) -> Neighbours:
    queries, centre = _matrix(queries, "queries"), manifest.frame.centre
    if queries.shape[1] != len(centre):
        raise InputError(
            f"the queries have {queries.shape[1]} dimensions and the index {len(centre)}; make them match"
        )
    if not len(queries):
        return Neighbours.empty(0, request.k)
    job.runner.reach([store.url])
    most = max(TASK_BYTES // (Space(len(centre)).row_bytes + 16 * request.k), 1)
    spans = cut(len(queries), most, min(job.runner.threads, math.ceil(len(queries) / 1024)))
    searches, batches = [(Index(store, manifest.tiers), request)], (queries[a:b] for a, b in spans)
    found = list(look_up(job, "search-shards", searches, _Asking(manifest.frame), batches, len(spans)))
    return found[0] if len(found) == 1 else Neighbours(*map(np.concatenate, zip(*found, strict=True)))

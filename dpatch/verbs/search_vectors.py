"""Searching an index of the user's own vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpatch.ann.build import Space, build_tier
from dpatch.ann.index import Index, Request
from dpatch.ann.lookup import TASK_BYTES, look_up
from dpatch.ann.metrics import lengths
from dpatch.ann.stored import stored_parts
from dpatch.ann.vectors import Frame
from dpatch.data.batches import cut
from dpatch.data.rows import as_matrix, numbers_of
from dpatch.errors import InputError
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.vector_index import VectorIndex
from dpatch.runtime.arrays import materialise
from dpatch.runtime.job import Job
from dpatch.store.files import digest
from dpatch.verbs.vectors import KS

_MOST_SUBSETS = 32


@dataclass(frozen=True)
class _Asking:
    frame: Frame

    def load(self, batch: tuple[Any, np.ndarray | None]) -> tuple[list[Queries], Any]:
        values = materialise(batch[0])
        return [Queries.of(self.frame.queries(values), batch[1])], lengths(
            values
        ) if self.frame.metric.extra else None

    def finish(self, found: list[Neighbours], query_lengths: Any) -> Neighbours:
        return found[0]._replace(
            distances=self.frame.metric.distances(self.frame.distances(found[0].distances), query_lengths)
        )


def _of_labels(job: Job, stored: VectorIndex, labels: Sequence[Any]) -> Index:
    """An index of these labels' rows alone. It is tuned on queries of all labels, to which they may lie far off."""
    classes, frame = stored.manifest.classes, stored.manifest.frame
    if classes is None:
        raise InputError("this index has no classes; build it with labels")
    if unknown := [label for label in labels if label not in classes]:
        raise InputError(f"the index has no label {unknown[0]!r}; its `classes` list them")
    numbers = tuple(sorted({classes.index(label) for label in labels}))
    if len(numbers) == len(classes):
        return stored.index
    if not (subset := stored.subsets.pop(numbers, None)):
        if not (parts := stored_parts(job.runner, stored.index, frame, numbers)):
            return Index(stored.store, [])
        folder, key = job.temporary(), digest(stored.manifest.key, numbers)
        asking = stored_parts(job.runner, stored.index, frame)
        tier = build_tier(
            job.within(folder.store), key, parts, Space(len(frame.centre)), stored.settings, KS, asking=asking
        )
        subset = Index(folder.store, [tier]), folder
    stored.subsets[numbers] = subset
    for oldest in list(stored.subsets)[:-_MOST_SUBSETS]:
        stored.subsets.pop(oldest, None)
    return subset[0]


def _skipped(stored: VectorIndex, groups: Any, count: int) -> np.ndarray:
    """A group that the index does not hold keeps a query from nothing."""
    if not (known := stored.group_names):
        raise InputError("this index has no groups; build it with several")
    numbers = numbers_of(
        np.full(count, groups) if np.ndim(groups) == 0 else groups, count, "exclude_groups", known
    )[1]
    return np.where(numbers < len(known), numbers, -1)


def search_vectors(
    job: Job,
    stored: VectorIndex,
    queries: Any,
    request: Request,
    labels: Sequence[Any] | None = None,
    exclude_groups: Any = None,
) -> Neighbours:
    queries, frame = as_matrix(queries, "queries"), stored.manifest.frame
    if queries.shape[1] != stored.dimensions:
        raise InputError(
            f"the queries have {queries.shape[1]} dimensions and the index {stored.dimensions}; make them match"
        )
    if not len(queries):
        return Neighbours.empty(0, request.k)
    skip = None if exclude_groups is None else _skipped(stored, exclude_groups, len(queries))
    job.runner.reach([stored.store.url])
    index = stored.index if labels is None else _of_labels(job, stored, labels)
    # Each batch draws the whole index through the processor's cache, so a large one gets larger batches.
    size = max(TASK_BYTES, index.nbytes // 4 * (index.nbytes <= job.runner.cache))
    most = max(min(size, 4 * TASK_BYTES) // (Space(stored.dimensions).row_bytes + 16 * request.k), 1)
    spans = cut(len(queries), most, min(job.runner.threads, math.ceil(len(queries) / 1024)))
    batches = ((queries[a:b], None if skip is None else skip[a:b]) for a, b in spans)
    parts = list(look_up(job, "search-shards", [(index, request)], _Asking(frame), batches, len(spans)))
    found = parts[0] if len(parts) == 1 else Neighbours(*map(np.concatenate, zip(*parts, strict=True)))
    return found._replace(ids=stored.ids_of(found.ids))

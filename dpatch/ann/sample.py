"""The queries that an index is tuned on: some of its own vectors, with their true neighbours in other images."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.ann.index import Index
from dpatch.ann.tiers import Tier
from dpatch.ann.vectors import Vectors
from dpatch.cells.layout import cells_within, regions_within
from dpatch.cells.shard import Search
from dpatch.kernels.centres import nearest
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.runtime.cache import opened
from dpatch.runtime.runner import Runner, bundles

# More queries leave less doubt, and so a thinner margin. A small index is not worth as many.
_LEAST_QUERIES, _MOST_QUERIES, _VECTORS_PER_QUERY = 2000, 5000, 200
_QUERIES_WITH_TANGENTS = 1200

_GUESSING_EFFORT = 8
_TASK_VECTORS = 2**21


class Sample(NamedTuple):
    queries: Queries
    truth: np.ndarray  # (queries, k): the squared distances of the nearest neighbours
    hasty_misses: (
        float  # the share of nearest neighbours that is lost by allowing only for the likely rounding
    )


def shard_groups(tier: Tier, threads: int) -> list[list[int]]:
    """The shards of each task. A task routes all queries, so there is one for a thread unless it would be long."""
    shards = len(tier.shards)
    count = min(math.ceil(tier.count / _TASK_VECTORS / threads) * threads, shards)
    return [own.tolist() for own in np.array_split(np.arange(shards), count)]


def draw_sample(runner: Runner, index: Index, parts: Sequence[Vectors], k: int, seed: int) -> Sample:
    """For an index of one tier, made of `parts`."""
    tier = index.tiers[0]
    asked = min(max(tier.count // _VECTORS_PER_QUERY, _LEAST_QUERIES), _MOST_QUERIES)
    share = 1.05 * asked / sum(part.count for part in parts)
    thinned = [part.thinned(share, seed + 2) for part in parts]
    tasks = [partial(_queries, own) for own in bundles(thinned, [1] * len(parts), max(len(parts) / 16, 1))]
    queries = Queries(*map(np.concatenate, zip(*runner.reduce("sample-queries", tasks), strict=True)))
    live = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isin(queries.skip, index.removed)))
    queries = queries.take(live[: asked if queries.rows.shape[1] == 1 else _QUERIES_WITH_TANGENTS])

    def distances(search: Callable[..., _Nearest], how: Search, *more: np.ndarray) -> np.ndarray:
        searches = [partial(search, own, how) for own in shard_groups(tier, runner.threads)]
        return runner.reduce("search-exactly", searches, (index, queries, *more)).found.distances

    guess, hasty = distances(_guess, Search(k)), distances(_guess, Search(1, worst_rounding=False))
    truth = distances(_truth, Search(k), guess[:, -1].copy())
    usable = np.flatnonzero(np.isfinite(truth[:, -1]))
    misses = np.count_nonzero(hasty > guess[:, :1] * (1 + 1e-5)) / max(len(guess), 1)
    return Sample(queries.take(usable), truth[usable], float(misses))


class _Nearest(NamedTuple):
    found: Neighbours

    def __add__(self, other: "_Nearest") -> "_Nearest":  # type: ignore[override]
        merged = Neighbours(*(part.copy() for part in self.found))
        merged.merge(np.arange(len(merged.ids)), other.found, False)
        return _Nearest(merged)


def _queries(parts: Sequence[Vectors]) -> list[Queries]:
    return [part.queries() for part in parts]


def _guess(numbers: list[int], how: Search, shared: tuple[Index, Queries]) -> _Nearest:
    index, queries = shared
    total = Neighbours.empty(len(queries.rows), how.k)
    routes = index.router(index.tiers[0]).route(queries, _GUESSING_EFFORT)
    for number in numbers:
        rows, probes = routes.to(number)
        shard = index.shard(*index.shards[number], queries)
        total.merge(rows, shard.search(queries.take(rows), probes, how)[0], False)
    return _Nearest(total)


def _truth(numbers: list[int], how: Search, shared: tuple[Index, Queries, np.ndarray]) -> _Nearest:
    """The true neighbours, which lie within the squared distances `bounds`."""
    index, queries, bounds = shared
    total, vectors = Neighbours.empty(len(queries.rows), how.k), queries.rows[:, 0]
    regions = opened(index.store, index.tiers[0].router)["regions"]
    own = regions[nearest(vectors, regions)[0]]
    for number in numbers:
        tier, record = index.shards[number]
        segment = opened(index.store, record.rows)
        homes, places = np.unique(segment["homes"], return_inverse=True)
        near, rows = np.ones((len(vectors), len(homes)), np.bool_), np.arange(len(vectors))
        if queries.rows.shape[1] == 1:
            near = regions_within(vectors, bounds, own, regions[homes])
            rows = np.flatnonzero(near.any(axis=1))
        visitors = queries.take(rows)
        near = near[rows][:, places] & cells_within(
            visitors, bounds[rows], segment["centres"], segment["radii"]
        )
        probes = Probes.of(near.sum(axis=1), np.nonzero(near)[1])
        total.merge(rows, index.shard(tier, record, queries).search(visitors, probes, how)[0], False)
    return _Nearest(total)

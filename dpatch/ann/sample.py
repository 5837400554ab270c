"""The queries that an index is tuned on: some of its own vectors, with their true neighbours in other images.

A new image has no twin in the index, so neither may these: equal vectors count once, and images that are
copies of each other count as one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.ann.index import Index
from dpatch.ann.tiers import Tier
from dpatch.ann.vectors import Vectors
from dpatch.cells.copies import first_equal
from dpatch.cells.layout import cells_within, regions_within
from dpatch.cells.shard import Search
from dpatch.kernels.centres import nearest
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.results import wilson_interval
from dpatch.runtime.cache import opened
from dpatch.runtime.runner import Runner, bundles

# More queries leave less doubt, and so a thinner margin. A small index is not worth as many.
_LEAST_QUERIES, _MOST_QUERIES, _VECTORS_PER_QUERY = 2000, 5000, 200
_QUERIES_WITH_TANGENTS = 1200

_DEVIATIONS = 2.0
_GUESSING_EFFORT = 8
_TASK_VECTORS = 2**21

# A twin lies within this share of the squared distance to the last of so many neighbours.
_TWIN_SHARE, _NEIGHBOURS = 0.05, 16


class Sample(NamedTuple):
    view: Index  # the index as the queries see it
    queries: Queries
    truth: np.ndarray  # (queries, k): the squared distances of the nearest neighbours
    hasty_misses: (
        float  # the share of nearest neighbours that is lost by allowing only for the likely rounding
    )


class _Hits(NamedTuple):
    found: Neighbours

    def __add__(self, other: "_Hits") -> "_Hits":  # type: ignore[override]
        merged = Neighbours(*(part.copy() for part in self.found))
        merged.merge(np.arange(len(merged.ids)), other.found, False)
        return _Hits(merged)


def least_recall(shares: np.ndarray) -> float:
    """Beyond doubt, from each query's share of hits. A query for several neighbours counts for as many trials
    as the spread of the shares shows.
    """
    mean, variance = shares.mean(), shares.var()
    trials = len(shares) * (min(mean * (1 - mean) / variance, 4) if variance else 1)
    return wilson_interval(mean * trials, trials, _DEVIATIONS)[0]


def shard_groups(tier: Tier, threads: int) -> list[list[int]]:
    """The shards of each task. A task routes all queries, so there is one for a thread unless it would be long."""
    count = min(math.ceil(tier.count / _TASK_VECTORS / threads) * threads, len(tier.shards))
    return [numbers.tolist() for numbers in np.array_split(np.arange(len(tier.shards)), count)]


def _search(
    runner: Runner, way: Callable[..., _Hits], how: Search, index: Index, *shared: object
) -> Neighbours:
    tasks = [partial(way, numbers, how) for numbers in shard_groups(index.tiers[0], runner.threads)]
    return runner.reduce("search-exactly", tasks, (index, *shared), resident=True).found


def draw_sample(runner: Runner, index: Index, parts: Sequence[Vectors], k: int, seed: int) -> Sample:
    """For an index of one tier, with queries from the `parts`."""
    distinct = index.tiers[0].distinct
    asked = min(max(distinct // _VECTORS_PER_QUERY, _LEAST_QUERIES), _MOST_QUERIES)
    share = 1.05 * asked / distinct * index.tiers[0].count / sum(part.count for part in parts)
    thinned = [part.thinned(share, seed + 2) for part in parts]
    tasks = [partial(_queries, some) for some in bundles(thinned, [1] * len(parts), max(len(parts) / 16, 1))]
    queries = _distinct(runner.reduce("sample-queries", tasks))
    order = np.random.default_rng(seed).permutation(len(queries.rows))
    queries = queries.take(order[: asked if queries.rows.shape[1] == 1 else _QUERIES_WITH_TANGENTS])

    index = replace(index, first_owners=True)
    found = _search(runner, _guess, Search(max(k, _NEIGHBOURS), naming="group"), index, queries)
    before = index
    index, queries = _apart_from_twins(index, queries, Neighbours(*(part[:, :_NEIGHBOURS] for part in found)))
    guess = (found if index is before else _search(runner, _guess, Search(k), index, queries)).distances[
        :, :k
    ]
    hasty = _search(runner, _guess, Search(1, worst_rounding=False), index, queries).distances
    truth = _search(runner, _truth, Search(k), index, queries, guess[:, -1].copy()).distances
    usable = np.flatnonzero(np.isfinite(truth[:, -1]))
    misses = np.count_nonzero(hasty > guess[:, :1] * (1 + 1e-5)) / max(len(guess), 1)
    return Sample(index, queries.take(usable), truth[usable], float(misses))


def true_cells(runner: Runner, index: Index, queries: Queries, k: int, worst_rounding: bool) -> np.ndarray:
    """(queries, k): the cells of the nearest neighbours, counted through all shards; −1 where there are fewer."""
    found = _search(
        runner, _in_cells, Search(k, worst_rounding=worst_rounding, naming="cell"), index, queries
    )
    return np.where(found.ids >= 0, found.labels, -1)


def _apart_from_twins(index: Index, queries: Queries, found: Neighbours) -> tuple[Index, Queries]:
    """Make one fold of two groups where half the queries of one have a twin in the other, and leave out the
    queries that then still have one.
    """
    from scipy.sparse import coo_array, csgraph

    last = np.where(found.ids >= 0, found.distances, 0).max(axis=1, keepdims=True)
    rows, ranks = np.nonzero(found.distances <= _TWIN_SHARE * last)
    if len(rows) < 0.02 * len(last):
        return index, queries
    groups, numbers = np.unique(
        np.r_[index.as_merged(queries.skip), found.labels[rows, ranks], index.as_merged(index.folded)],
        return_inverse=True,
    )
    askers, twins, _ = np.split(numbers, [len(last), len(last) + len(rows)])
    voters, candidates = np.unique(np.c_[rows, twins], axis=0).T
    pairs, votes = np.unique(np.c_[askers[voters], candidates], axis=0, return_counts=True)
    pairs = pairs[2 * votes >= np.bincount(askers)[pairs[:, 0]]]
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(groups), len(groups)))
    folds = csgraph.connected_components(links, directed=False)[1]
    left = folds[twins] != folds[askers[rows]]
    # Where nearly every vector has a twin close by, new ones will have too. An equal one is no test, though.
    if len(np.unique(rows[left])) > 0.75 * len(last):
        left &= found.distances[rows, ranks] == 0
    kept = np.delete(np.arange(len(last)), rows[left])
    folded = np.union1d(groups, index.folded)
    return replace(
        index, folded=folded, folds=folds[groups.searchsorted(index.as_merged(folded))]
    ), queries.take(kept)


def _distinct(parts: Sequence[Queries]) -> Queries:
    queries = Queries(*map(np.concatenate, zip(*parts, strict=True)))
    return queries.take(np.unique(first_equal(queries.rows[:, 0])))


def _queries(parts: Sequence[Vectors]) -> list[Queries]:
    return [_distinct([_distinct([part.queries()]) for part in parts])]


def _guess(numbers: list[int], how: Search, shared: tuple[Index, Queries]) -> _Hits:
    index, queries = shared
    total = Neighbours.empty(len(queries.rows), how.k)
    routes = index.router(index.tiers[0]).route(queries, _GUESSING_EFFORT)
    for number in numbers:
        rows, probes = routes.to(number)
        found = index.scan(number, queries.take(rows), probes, how, bounds=total.distances[rows, -1])[0]
        total.merge(rows, found, False)
    return _Hits(total)


def _in_cells(numbers: list[int], how: Search, shared: tuple[Index, Queries]) -> _Hits:
    index, queries = shared
    total, rows = Neighbours.empty(len(queries.rows), how.k), np.arange(len(queries.rows))
    firsts = index.tiers[0].first_cells
    for number in numbers:
        found = index.scan(number, queries, None, how, bounds=total.distances[rows, -1])[0]
        total.merge(rows, found._replace(labels=found.labels + firsts[number]), False)
    return _Hits(total)


def _truth(numbers: list[int], how: Search, shared: tuple[Index, Queries, np.ndarray]) -> _Hits:
    """The true neighbours, which lie within the squared distances `bounds`."""
    index, queries, bounds = shared
    total, vectors, tier = Neighbours.empty(len(queries.rows), how.k), queries.rows[:, 0], index.tiers[0]
    assert tier.router is not None
    regions = opened(index.store, tier.router)["regions"]
    nearest_regions = regions[nearest(vectors, regions)[0]]
    for number in numbers:
        segment = opened(index.store, tier.shards[number].rows)
        homes, places = np.unique(segment["homes"], return_inverse=True)
        near, rows = np.ones((len(vectors), len(homes)), np.bool_), np.arange(len(vectors))
        if queries.rows.shape[1] == 1:
            near = regions_within(vectors, bounds, nearest_regions, regions[homes])
            rows = np.flatnonzero(near.any(axis=1))
        visitors = queries.take(rows)
        near = near[rows][:, places] & cells_within(
            visitors, bounds[rows], segment["centres"], segment["radii"]
        )
        probes = Probes.of(near.sum(axis=1), np.nonzero(near)[1])
        total.merge(rows, index.scan(number, visitors, probes, how, bounds=bounds[rows])[0], False)
    return _Hits(total)

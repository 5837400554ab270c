"""Choosing the router's effort and the walk's width for a stated recall.

Sample queries, which may not match their own image, are searched exactly and then with trial settings.
Of those that reach the recall beyond doubt, the one with the least counted work wins. No clock is
involved, so a build repeats.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.index.layout import cells_within, regions_within
from dpatch.index.shard import Search
from dpatch.kernels.centres import nearest
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.pipelines.index_search import Index, Tier, Tuning
from dpatch.pipelines.vectors import Vectors
from dpatch.results import wilson_interval
from dpatch.runtime.cache import opened
from dpatch.runtime.runner import Runner, bundles

# More queries leave less doubt, and so a thinner margin. A small index is not worth as many.
_LEAST_QUERIES, _MOST_QUERIES, _VECTORS_PER_QUERY = 2000, 5000, 200
_QUERIES_WITH_TANGENTS = 1200
_GUESSING_EFFORT = 8
_DEVIATIONS = 2.0
_SPARE = 0.1  # of the allowed misses, for queries that differ a little from the vectors
_WIDTHS = (1, 4)
_LADDERS = ((0.5, 1, 2, 4, 8, 16), (32,), (64, 128), (256, 512), (1024, 2048), (4096, 8192))
_FINE_STEPS = 7
_TASK_VECTORS = 2**21


class Trial(NamedTuple):
    k: int
    width: int
    effort: float


class _Nearest(NamedTuple):
    found: Neighbours

    def __add__(self, other: "_Nearest") -> "_Nearest":  # type: ignore[override]
        merged = Neighbours(*(part.copy() for part in self.found))
        merged.merge(np.arange(len(merged.ids)), other.found, False)
        return _Nearest(merged)


def _queries(parts: Sequence[Vectors]) -> list[Queries]:
    return [part.queries() for part in parts]


def _guess(numbers: list[int], k: int, shared: tuple[Index, Queries]) -> _Nearest:
    index, queries = shared
    total = Neighbours.empty(len(queries.rows), k)
    routes = index.router(index.tiers[0]).route(queries, _GUESSING_EFFORT)
    for number in numbers:
        rows, probes = routes.to(number)
        shard = index.shard(*index.shards[number], queries)
        total.merge(rows, shard.search(queries.take(rows), probes, Search(k))[0], False)
    return _Nearest(total)


def _truth(numbers: list[int], k: int, shared: tuple[Index, Queries, np.ndarray]) -> _Nearest:
    """The true neighbours, which lie within the squared distances `bounds`."""
    index, queries, bounds = shared
    total, vectors = Neighbours.empty(len(queries.rows), k), queries.rows[:, 0]
    regions = opened(index.store, index.tiers[0]["router"])["regions"]
    own = regions[nearest(vectors, regions)[0]]
    for number in numbers:
        tier, record = index.shards[number]
        segment = opened(index.store, record["rows"])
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
        total.merge(
            rows, index.shard(tier, record, queries).search(visitors, probes, Search(k, sure=True))[0], False
        )
    return _Nearest(total)


def _try(numbers: list[int], trials: list[Trial], shared: tuple[Index, Queries, np.ndarray]) -> np.ndarray:
    """(trials, queries + 3): each query's hits in these shards, then the work, the probes and the visits."""
    index, queries, truth = shared
    router = index.router(index.tiers[0])
    routes = {effort: router.route(queries, effort) for effort in {trial.effort for trial in trials}}
    counts = np.zeros((len(trials), len(truth) + 3), np.int64)
    for number in numbers:
        shard = index.shard(*index.shards[number], queries)
        for own, trial in zip(counts, trials, strict=True):
            rows, probes = routes[trial.effort].to(number)
            found, work = shard.search(queries.take(rows), probes, Search(trial.k, False, trial.width))
            # A tie with the true neighbour is a hit.
            own[rows] += (found.distances <= truth[rows, trial.k - 1, None] * (1 + 1e-5)).sum(axis=1)
            own[-3:] += work, len(probes.cells), len(rows)
    return counts


def tune(
    runner: Runner, index: Index, parts: Sequence[Vectors], recall: float, ks: Sequence[int], seed: int
) -> Tuning | None:
    """For an index of one tier, made of `parts`. None if only exact search is sure to reach the recall."""
    tier: Tier = index.tiers[0]
    recall += _SPARE * (1 - recall)
    asked = min(max(tier["count"] // _VECTORS_PER_QUERY, _LEAST_QUERIES), _MOST_QUERIES)
    sample = [part.thinned(1.05 * asked / sum(part.count for part in parts), seed + 2) for part in parts]
    tasks = [
        partial(_queries, group) for group in bundles(sample, [1] * len(sample), max(len(sample) / 16, 1))
    ]
    queries = Queries(*map(np.concatenate, zip(*runner.reduce("sample-queries", tasks), strict=True)))
    live = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isin(queries.skip, index.removed)))
    queries = queries.take(live[: asked if queries.rows.shape[1] == 1 else _QUERIES_WITH_TANGENTS])
    # Each task routes all the queries, so there are no more tasks than threads, unless they would be long.
    shards = len(tier["shards"])
    count = min(math.ceil(tier["count"] / _TASK_VECTORS / runner.threads) * runner.threads, shards)
    groups = [own.tolist() for own in np.array_split(np.arange(shards), count)]
    searches = [partial(_guess, group, max(ks)) for group in groups]
    bounds = runner.reduce("search-exactly", searches, (index, queries)).found.distances[:, -1]
    searches = [partial(_truth, group, max(ks)) for group in groups]
    truth = runner.reduce("search-exactly", searches, (index, queries, bounds)).found.distances
    usable = np.flatnonzero(np.isfinite(truth[:, -1]))
    queries, truth, count = queries.take(usable), truth[usable], len(usable)
    if not count or wilson_interval(count, count, _DEVIATIONS)[0] < recall:
        return None

    measured: dict[Trial, tuple[float, ...]] = {}  # recall, then work, probes and visits per query

    def measure(trials: list[Trial]) -> None:
        tasks = [partial(_try, group, trials) for group in groups]
        for trial, own in zip(
            trials, runner.reduce("calibrate-index", tasks, (index, queries, truth)), strict=True
        ):
            measured[trial] = (np.minimum(own[:-3], trial.k).mean() / trial.k, *(own[-3:] / count))

    def least(k: int, width: int) -> float:
        return min(
            (
                trial.effort
                for trial, (share, *_) in measured.items()
                if trial[:2] == (k, width) and wilson_interval(share * count, count, _DEVIATIONS)[0] >= recall
            ),
            default=math.inf,
        )

    widths = _WIDTHS if tier["graph"] else (0,)
    wanted = [(k, width) for k in ks for width in widths]
    for ladder in _LADDERS:
        if trials := [Trial(*aim, effort) for aim in wanted if least(*aim) == math.inf for effort in ladder]:
            measure(trials)
    if any(least(*aim) == math.inf for aim in wanted):
        return None
    finer = [2 ** (-step / _FINE_STEPS) for step in range(1, _FINE_STEPS)]
    measure([Trial(*aim, round(least(*aim) * factor, 3)) for aim in wanted for factor in finer])
    width = min(widths, key=lambda width: measured[Trial(1, width, least(1, width))][1])
    share, work, probes, visits = map(float, measured[Trial(1, width, least(1, width))])
    if work > 0.75 * tier["count"]:
        return None
    efforts = {str(k): float(least(k, width)) for k in ks}
    return Tuning(efforts=efforts, width=width, recall=share, probes=probes, visits=visits)

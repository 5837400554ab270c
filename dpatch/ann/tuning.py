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

from dpatch.ann.index import Index
from dpatch.ann.many import efforts_for_many
from dpatch.ann.sample import draw_sample, least_recall, shard_groups
from dpatch.ann.tiers import Tier, Tuning
from dpatch.ann.vectors import Vectors
from dpatch.cells.shard import Search
from dpatch.kernels.scores import Queries
from dpatch.runtime.runner import Runner

_SPARE = 0.05  # of the allowed misses, for queries that differ a little from the vectors
_ROUNDING_SHARE = 0.05  # of the allowed misses, for the scan in bytes
_WIDTHS = (1, 4)
_LADDERS = ((0.5, 1, 2), (4, 8), (16,), (32,), (64,), (128,), (256, 512), (1024, 2048), (4096, 8192))
_QUARTERINGS = 2


class Trial(NamedTuple):
    k: int
    width: int
    effort: float


def _try(
    numbers: list[int], trials: list[Trial], worst_rounding: bool, shared: tuple[Index, Queries, np.ndarray]
) -> np.ndarray:
    """(trials, queries + 3): each query's hits in these shards, then the work, the probes and the visits."""
    index, queries, truth = shared
    router = index.router(index.tiers[0])
    routes = {effort: router.route(queries, effort) for effort in {trial.effort for trial in trials}}
    counts = np.zeros((len(trials), len(truth) + 3), np.int64)
    for number in numbers:
        for tally, trial in zip(counts, trials, strict=True):
            rows, probes = routes[trial.effort].to(number)
            how = Search(trial.k, False, trial.width, worst_rounding)
            bounds = truth[rows, trial.k - 1] * (1 + 1e-5)  # A tie with the true neighbour is a hit.
            found, work = index.scan(number, queries.take(rows), probes, how, bounds=bounds)
            tally[rows] += (found.distances <= bounds[:, None]).sum(axis=1)
            tally[-3:] += work, len(probes.cells), len(rows)
    return counts


def tune(
    runner: Runner, index: Index, parts: Sequence[Vectors], recall: float, ks: Sequence[int], seed: int
) -> Tuning | None:
    """For an index of one tier, made of `parts`. None if only exact search is sure to reach the recall.

    If `ks` goes past 1, the tuning goes on to many neighbours.
    """
    tier: Tier = index.tiers[0]
    recall += _SPARE * (1 - recall)
    index, queries, truth, hasty_misses = draw_sample(runner, index, parts, max(ks), seed)
    # Dimensions that are alike round alike, and then the likely rounding is too little to allow for.
    worst_rounding = hasty_misses > _ROUNDING_SHARE * (1 - recall)
    groups, count = shard_groups(tier, runner.threads), len(truth)
    if not count or least_recall(np.ones(count)) < recall:
        return None

    measured: dict[Trial, tuple[float, ...]] = {}  # recall, then work, probes and visits per query

    enough: set[Trial] = set()

    def measure(trials: list[Trial]) -> None:
        tasks = [partial(_try, group, trials, worst_rounding) for group in groups]
        for trial, tally in zip(
            trials,
            runner.reduce("calibrate-index", tasks, (index, queries, truth), resident=True),
            strict=True,
        ):
            shares = np.minimum(tally[:-3], trial.k) / trial.k
            measured[trial] = (shares.mean(), *(tally[-3:] / count))
            if least_recall(shares) >= recall:
                enough.add(trial)

    def least(k: int, width: int) -> float:
        return min((trial.effort for trial in enough if trial[:2] == (k, width)), default=math.inf)

    widths = _WIDTHS if tier.has_graph else (0,)
    wanted = [(k, width) for k in ks for width in widths]
    for ladder in _LADDERS:
        if trials := [Trial(*aim, effort) for aim in wanted if least(*aim) == math.inf for effort in ladder]:
            measure(trials)
    if any(least(*aim) == math.inf for aim in wanted):
        return None
    for step in 4.0 ** -np.arange(1, _QUARTERINGS + 1):
        measure(
            [Trial(*aim, round(least(*aim) * 2 ** float(-n * step), 3)) for aim in wanted for n in (1, 2, 3)]
        )
    width = min(widths, key=lambda width: measured[Trial(1, width, least(1, width))][1])
    share, work, probes, visits = map(float, measured[Trial(1, width, least(1, width))])
    if work > 0.75 * tier.distinct:
        return None
    efforts = {str(k): float(least(k, width)) for k in ks}
    if for_any_k := max(ks) > 1:
        efforts |= efforts_for_many(runner, index, queries, recall, max(efforts.values()), worst_rounding)
    return Tuning(
        efforts=efforts,
        width=width,
        worst_rounding=worst_rounding,
        recall=share,
        probes=probes,
        visits=visits,
        work=work,
        for_any_k=for_any_k,
    )

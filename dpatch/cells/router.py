"""From a query to the cells that it should probe: first the nearest regions, then their nearest cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import ID, pack
from dpatch.kernels.choose import choose, choose_of_all
from dpatch.kernels.jit import compiled, plain
from dpatch.kernels.scores import Probes, Queries

# Scores held at once while routing; few enough to stay in the processor's cache.
_SCORES = 1 << 20


def _weights(spreads: np.ndarray) -> np.ndarray:
    """For the squared distances to cells. A wide cell reaches further towards a query than a tight one."""
    return np.clip(spreads / max(np.median(spreads), 1e-30), 0.01, 100) ** -0.05


class Visits(NamedTuple):
    """Which query goes to which shard, and to which of that shard's cells; sorted by shard."""

    offsets: np.ndarray  # (shards + 1,)
    queries: np.ndarray  # (visits,)
    probes: Probes  # per visit

    def to(self, shard: int) -> tuple[np.ndarray, Probes]:
        start, stop = self.offsets[shard : shard + 2]
        return self.queries[start:stop], self.probes.take(start, stop)


class Router:
    def __init__(
        self,
        counts: Sequence[int],
        regions: np.ndarray,
        centres: np.ndarray,
        homes: np.ndarray,
        spreads: np.ndarray | None = None,
    ) -> None:
        """The shards have these `counts` of cells. `regions` (R, D) are the regions' centres.

        Each cell has a centre, a home region, and the mean squared distance of its vectors from that centre.
        """
        self.shards, order = len(counts), np.argsort(homes, kind="stable")
        inhabited, sizes = np.unique(homes, return_counts=True)
        self.regions = pack(regions[inhabited], sizes=np.array([len(inhabited)]))
        self.cells = pack(centres[order], sizes=sizes)
        weights = np.ones(len(homes)) if spreads is None else _weights(spreads)
        self._weights = plain(weights[order][self.cells.tags[:, ID]])
        # Of each slot: the shard, and the cell's number there.
        places = np.concatenate([np.c_[np.full(n, shard), np.arange(n)] for shard, n in enumerate(counts)])
        self._places = plain(places[order][self.cells.tags[:, ID]], np.uint32)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.regions, *self.cells, self._places, self._weights))

    def route(self, queries: Queries, effort: float, homes_first: bool = False) -> Visits:
        """Send each query to the cells that `choose` keeps at this effort.

        With `homes_first`, the visits to other shards than that of a query's best cell follow, as if to further shards.
        """
        regions = len(self.cells.starts) - 1
        region_effort = 0.3 * effort + 0.5
        scored = regions + min(3 * region_effort / regions, 1) * len(self.cells.tags)
        # Among many regions, only a larger batch brings several queries to each.
        step = max(int(_SCORES / scored), min(4 * regions, int(8 * _SCORES / scored)), 256)
        counts, cells = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        for start in range(0, len(queries.rows), step):
            batch = queries.take(slice(start, start + step))
            chosen = choose(
                self.cells, batch, choose_of_all(self.regions, batch, region_effort), effort, self._weights
            )
            counts.append(np.diff(chosen.offsets))
            cells.append(chosen.cells)
        chosen = Probes.of(np.concatenate(counts), np.concatenate(cells))
        offsets, visitors, *probes = _by_shard(chosen, self._places, self.shards, self.shards * homes_first)
        return Visits(offsets, visitors, Probes(*probes))


@compiled
def _by_shard(chosen: Probes, places: np.ndarray, shards: int, away: int) -> tuple[np.ndarray, ...]:
    """A counting sort of the probes by shard, in which a query's probes of one shard make one visit.

    A shard other than that of the query's first probe has its number raised by `away`.
    """
    shards += away
    # They come in runs of one query and one shard.
    ends, targets, runs = (
        np.empty(len(chosen.cells) + 1, np.uint32),
        np.empty(len(chosen.cells) + 1, np.uint32),
        0,
    )
    askers, ends[0] = np.empty(len(ends), np.uint32), 0
    for q in range(len(chosen.offsets) - 1):
        start, stop, last = np.uint64(chosen.offsets[q]), np.uint64(chosen.offsets[q + 1]), -1
        for j in range(start, stop):
            shard = places[chosen.cells[j], 0]
            runs, last = runs + (shard != last), shard
            now, is_away = np.uint64(runs), shard != places[chosen.cells[start], 0]
            ends[now], targets[now], askers[now] = j + np.uint64(1), shard + away * is_away, q
    visits, probes, latest = (
        np.zeros(shards + 2, np.int64),
        np.zeros(shards + 2, np.int64),
        np.full(shards, -1),
    )
    for run in range(1, runs + 1):
        visits[targets[run] + 2] += latest[targets[run]] != askers[run]
        probes[targets[run] + 2] += ends[run] - ends[run - 1]
        latest[targets[run]] = askers[run]
    for shard in range(shards):
        visits[shard + 2] += visits[shard + 1]
        probes[shard + 2] += probes[shard + 1]
        latest[shard] = -1
    visitors, offsets = np.empty(visits[-1], np.int64), np.zeros(visits[-1] + 1, np.int64)
    cells = np.empty(len(chosen.cells), np.uint32)
    for run in range(1, runs + 1):
        target, q = targets[run], askers[run]
        visit, probe = visits[target + 1] + (latest[target] != q), probes[target + 1]
        for j in range(np.uint64(ends[run - 1]), np.uint64(ends[run])):
            cells[np.uint64(probe)] = places[chosen.cells[j], 1]
            probe += 1
        visits[target + 1], probes[target + 1], latest[target] = visit, probe, q
        visitors[visit - 1], offsets[visit] = q, probe
    return visits[: shards + 1], visitors, offsets, cells

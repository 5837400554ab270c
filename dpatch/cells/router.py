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
        self, regions: np.ndarray, centres: Sequence[np.ndarray], homes: Sequence[np.ndarray]
    ) -> None:
        """`regions` (R, D) are the regions' centres. Per shard: its cells' centres, and their regions."""
        self.shards = len(centres)
        counts = [len(part) for part in centres]
        home = np.concatenate(homes)
        order = np.argsort(home, kind="stable")
        inhabited, sizes = np.unique(home, return_counts=True)
        self.regions = pack(regions[inhabited], sizes=np.array([len(inhabited)]))
        self.cells = pack(np.concatenate(centres)[order], sizes=sizes)
        # Of each slot: the shard, and the cell's number there.
        places = np.concatenate([np.c_[np.full(n, shard), np.arange(n)] for shard, n in enumerate(counts)])
        self._places = plain(places[order][self.cells.tags[:, ID]], np.uint32)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.regions, *self.cells, self._places))

    def route(self, queries: Queries, effort: float) -> Visits:
        """Send each query to the cells that `choose` keeps at this effort."""
        regions = len(self.cells.starts) - 1
        region_effort = 0.3 * effort + 0.5
        scored = regions + min(3 * region_effort / regions, 1) * len(self.cells.tags)
        # Among many regions, only a larger batch brings several queries to each.
        step = max(int(_SCORES / scored), min(4 * regions, int(8 * _SCORES / scored)), 256)
        counts, cells = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        for start in range(0, len(queries.rows), step):
            batch = queries.take(slice(start, start + step))
            chosen = choose(self.cells, batch, choose_of_all(self.regions, batch, region_effort), effort)
            counts.append(np.diff(chosen.offsets))
            cells.append(chosen.cells)
        chosen = Probes.of(np.concatenate(counts), np.concatenate(cells))
        offsets, visitors, *probes = _by_shard(chosen, self._places, self.shards)
        return Visits(offsets, visitors, Probes(*probes))


@compiled
def _by_shard(chosen: Probes, places: np.ndarray, shards: int) -> tuple[np.ndarray, ...]:
    """A counting sort of the probes by shard, in which a query's probes of one shard make one visit."""
    visits, probes, latest = np.zeros((3, shards + 2), np.int64)
    for q in range(len(chosen.offsets) - 1):
        for j in range(np.uint64(chosen.offsets[q]), np.uint64(chosen.offsets[q + 1])):
            shard = places[chosen.cells[j], 0]
            visits[shard + 2] += latest[shard] != q + 1
            probes[shard + 2] += 1
            latest[shard] = q + 1
    for shard in range(shards):
        visits[shard + 2] += visits[shard + 1]
        probes[shard + 2] += probes[shard + 1]
        latest[shard] = 0
    visitors, offsets = np.empty(visits[-1], np.int64), np.zeros(visits[-1] + 1, np.int64)
    cells = np.empty(len(chosen.cells), np.uint32)
    for q in range(len(chosen.offsets) - 1):
        for j in range(np.uint64(chosen.offsets[q]), np.uint64(chosen.offsets[q + 1])):
            shard, cell = places[chosen.cells[j], 0], places[chosen.cells[j], 1]
            visit, probe = visits[shard + 1] + (latest[shard] != q + 1), probes[shard + 1]
            visits[shard + 1], probes[shard + 1], latest[shard] = visit, probe + 1, q + 1
            cells[np.uint64(probe)], visitors[np.uint64(visit - 1)], offsets[np.uint64(visit)] = (
                cell,
                q,
                probe + 1,
            )
    return visits[: shards + 1], visitors, offsets, cells

"""From a query to the cells that it should probe: first the nearest regions, then their nearest cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import GROUP, LABEL, numbered, pack
from dpatch.kernels.choose import choose, choose_of_all
from dpatch.kernels.jit import compiled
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
        tags = numbered(sum(counts))
        tags[:, LABEL] = np.repeat(np.arange(self.shards), counts)
        tags[:, GROUP] = np.concatenate([np.arange(count) for count in counts])
        home = np.concatenate(homes)
        order = np.argsort(home, kind="stable")
        inhabited, sizes = np.unique(home, return_counts=True)
        self.regions = pack(regions[inhabited], sizes=np.array([len(inhabited)]))
        self.cells = pack(np.concatenate(centres)[order], tags[order], sizes)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.regions, *self.cells))

    def route(self, queries: Queries, effort: float) -> Visits:
        """Send each query to the cells that `choose` keeps at this effort."""
        regions = len(self.cells.starts) - 1
        region_effort = 0.3 * effort + 0.5
        scored = regions + min(3 * region_effort / regions, 1) * len(self.cells.tags)
        step = max(int(_SCORES / scored), 256)
        counts, cells = [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
        for start in range(0, len(queries.rows), step):
            batch = queries.take(slice(start, start + step))
            chosen = choose(self.cells, batch, choose_of_all(self.regions, batch, region_effort), effort)
            counts.append(np.diff(chosen.offsets))
            cells.append(chosen.cells)
        chosen = Probes.of(np.concatenate(counts), np.concatenate(cells))
        offsets, visitors, *probes = _by_shard(chosen, self.cells.tags, self.shards)
        return Visits(offsets, visitors, Probes(*probes))


@compiled
def _by_shard(chosen: Probes, tags: np.ndarray, shards: int) -> tuple[np.ndarray, ...]:
    """A counting sort of the probes by shard, in which a query's probes of one shard make one visit."""
    visits, probes = np.zeros(shards + 2, np.int64), np.zeros(shards + 2, np.int64)
    latest = np.zeros(shards, np.int64)
    for q in range(len(chosen.offsets) - 1):
        for j in range(chosen.offsets[q], chosen.offsets[q + 1]):
            shard = tags[chosen.cells[j], LABEL]
            visits[shard + 2] += latest[shard] != q + 1
            probes[shard + 2] += 1
            latest[shard] = q + 1
    for shard in range(shards):
        visits[shard + 2] += visits[shard + 1]
        probes[shard + 2] += probes[shard + 1]
        latest[shard] = 0
    visitors, offsets = np.empty(visits[-1], np.int64), np.zeros(visits[-1] + 1, np.int64)
    cells = np.empty(len(chosen.cells), np.int32)
    for q in range(len(chosen.offsets) - 1):
        for j in range(chosen.offsets[q], chosen.offsets[q + 1]):
            shard = tags[chosen.cells[j], LABEL]
            visits[shard + 1] += latest[shard] != q + 1
            latest[shard] = q + 1
            cells[probes[shard + 1]] = tags[chosen.cells[j], GROUP]
            probes[shard + 1] += 1
            visitors[visits[shard + 1] - 1], offsets[visits[shard + 1]] = q, probes[shard + 1]
    return visits[: shards + 1], visitors, offsets, cells

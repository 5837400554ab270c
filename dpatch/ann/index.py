"""Searching a stored index within one process."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dpatch.ann.shards import StoredCells, StoredShard
from dpatch.ann.tiers import ShardRecord, Tier
from dpatch.ann.vectors import without
from dpatch.cells.graph import DEGREE
from dpatch.cells.layout import is_coded
from dpatch.cells.router import Router
from dpatch.cells.shard import Search, Shard
from dpatch.kernels.blocks import GROUP, ID
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.kernels.simd import OCTET
from dpatch.runtime.arrays import fingerprint
from dpatch.runtime.cache import CACHE, key_of, opened
from dpatch.store.files import Store
from dpatch.store.segments import Segment

# What a query finds at home bounds its other visits. From so many hits on, that repays a second call for each shard.
_MANY_HITS = 50_000

# About one image's.
_FEW_QUERIES = 4096


def resident_bytes(count: float, dimensions: int, graph: bool) -> int:
    """What a loaded shard of `count` vectors takes at most, with its vacant slots."""
    row = 4 * (dimensions + -dimensions % OCTET)
    in_floats, in_bytes = 4 * dimensions + 4 + graph * row, row + dimensions + 11 + 12 * (dimensions > 64)
    return int(1.07 * count * (max(in_floats, in_bytes * is_coded(dimensions, 0)) + 24 + graph * 4 * DEGREE))


def _seen_by(tier: Tier, queries: Queries) -> Queries:
    """A query with tangents ignores the tier's direction already."""
    if not tier.ignored or queries.rows.shape[1] > 1:
        return queries
    return Queries.of(without(tier.ignored, queries.rows[:, 0]), queries.skip)


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Request:
    k: int
    per_class: bool = False
    breadth: int = 1  # probe as if for this many neighbours
    exact: bool = False
    few: bool = False  # whether the queries reach only a small part of a large index
    effort: float = 1.0  # as a share of the one that reaches the stated recall

    def effort_in(self, tier: Tier) -> float:
        """Infinite where all cells are scanned."""
        return math.inf if self.exact or not tier.tuning else self.effort * tier.tuning.effort(self.breadth)


@dataclass(frozen=True)
class Index:
    store: Store
    tiers: Sequence[Tier]
    removed: np.ndarray = field(default_factory=_nothing)  # groups
    # Some groups, rising, and the fold of each. A query from one of them matches no group of its fold.
    folded: np.ndarray = field(default_factory=_nothing)
    folds: np.ndarray = field(default_factory=_nothing)
    first_owners: bool = False  # whether a vector that rows share stands for the first of them alone
    hidden: np.ndarray = field(default_factory=_nothing)  # ids

    @cached_property
    def shards(self) -> list[tuple[Tier, ShardRecord]]:
        return [(tier, shard) for tier in self.tiers for shard in tier.shards]

    @property
    def nbytes(self) -> int:
        return sum(resident_bytes(tier.distinct, tier.dimensions, tier.has_graph) for tier in self.tiers)

    def is_routed(self, request: Request) -> bool:
        return any(request.effort_in(tier) < math.inf for tier in self.tiers)

    def router(self, tier: Tier) -> Router:
        assert (ref := tier.router)

        def load() -> Router:
            return Router([shard.cells for shard in tier.shards], **Segment(self.store, ref).load())

        return CACHE.get(("router", *key_of(self.store, ref)), load)

    def _opened(self, stored: StoredShard, tier: Tier, coded: bool) -> Shard:
        owners = None if self.first_owners else stored.owners()
        return Shard(
            stored.starts,
            tier.dimensions,
            stored.fetch,
            self._retag,
            has_graph=tier.has_graph,
            coded=coded,
            owners=owners,
        )

    def shard(self, tier: Tier, record: ShardRecord, coded: bool) -> Shard:
        def load() -> Shard:
            return self._opened(StoredShard(self.store, record), tier, coded)

        # Another view of a shard takes the place of this one, or each `remove` would leave a copy behind.
        shared = "owners" in opened(self.store, record.rows).arrays
        version = self.view, tier.has_graph, self.first_owners and shared
        return CACHE.get(("shard", *key_of(self.store, record.rows), coded), load, version=version)

    @cached_property
    def view(self) -> str:
        """Stands for which vectors a query may match."""
        return fingerprint(np.r_[self.removed, -1, self.folded, self.folds, -1, self.hidden])

    @cached_property
    def _merged(self) -> np.ndarray:
        """By group: the first group of its fold, or itself."""
        merged = np.arange(self.folded[-1] + 1)
        _, firsts, folds = np.unique(self.folds, return_index=True, return_inverse=True)
        merged[self.folded] = self.folded[firsts][folds]
        return merged

    def as_merged(self, groups: np.ndarray) -> np.ndarray:
        if not len(self.folded):
            return groups
        return np.where(
            (groups >= 0) & (groups < len(self._merged)), self._merged.take(groups, mode="clip"), groups
        )

    def _retag(self, tags: np.ndarray) -> None:
        if len(self.removed):
            tags[np.isin(tags[:, GROUP], self.removed), ID] = -1
        if len(self.hidden):
            tags[np.isin(tags[:, ID], self.hidden), ID] = -1
        tags[:, GROUP] = self.as_merged(tags[:, GROUP])

    def visits(
        self, queries: Queries, request: Request, homes_first: bool = False
    ) -> Iterator[tuple[int, np.ndarray, Probes | None]]:
        """For each shard in turn: its number, the queries that go there, and their cells, or None for all cells.

        With `homes_first`, a routed shard comes twice: with the queries whose best cell it has, and later with others.
        """
        first = 0
        for tier in self.tiers:
            count, effort = len(tier.shards), request.effort_in(tier)
            if effort == math.inf:
                yield from ((first + n, np.arange(len(queries.rows)), None) for n in range(count))
            else:
                routed = self.router(tier).route(_seen_by(tier, queries), effort, homes_first)
                yield from ((first + n % count, *routed.to(n)) for n in range(len(routed.offsets) - 1))
            first += count

    def scan(
        self,
        number: int,
        queries: Queries,
        probes: Probes | None,
        how: Search,
        few: bool = False,
        bounds: np.ndarray | None = None,
    ) -> tuple[Neighbours, int]:
        """The hits in one of the `shards`, and the work that they took."""
        tier, record = self.shards[number]
        queries = _seen_by(tier, queries)._replace(skip=self.as_merged(queries.skip))
        coded = tier.router is not None and is_coded(
            tier.dimensions, queries.rows.shape[1] - 1, how.worst_rounding
        )
        # For a few cells, room for the whole shard pays only if it is asked again, and the cache can keep it.
        asked_before = next(
            CACHE.get(("visits", *key_of(self.store, record.rows)), itertools.count, sys.getsizeof)
        )
        if (
            few
            and probes is not None
            and not tier.has_graph
            and not (asked_before and self.nbytes <= CACHE.limit)
        ):
            cells, numbers = np.unique(probes.cells, return_inverse=True)
            shard = self._opened(StoredCells(self.store, record, cells), tier, coded)
            return shard.search(queries, Probes(probes.offsets, numbers.astype(np.uint32)), how, bounds)
        return self.shard(tier, record, coded).search(queries, probes, how, bounds)

    def search_shard(
        self,
        number: int,
        queries: Queries,
        probes: Probes | None,
        request: Request,
        bounds: np.ndarray | None = None,
    ) -> Neighbours:
        how = Search(request.k, request.per_class)
        if tuning := self.shards[number][0].tuning:
            how = how._replace(width=tuning.width, worst_rounding=tuning.worst_rounding or request.exact)
        return self.scan(number, queries, probes, how, request.few, bounds)[0]

    def search(self, queries: Queries, request: Request) -> Neighbours:
        """One shard after the other."""
        found = Neighbours.empty(len(queries.rows), request.k)
        homes_first = len(queries.rows) * (request.k - 1) > _MANY_HITS and self.nbytes <= CACHE.limit
        homes_first &= not request.per_class
        request = replace(request, few=request.few or len(queries.rows) <= _FEW_QUERIES)
        for number, rows, probes in self.visits(queries, request, homes_first):
            if len(rows):
                visitors = queries if probes is None else queries.take(rows)
                hits = self.search_shard(number, visitors, probes, request, found.distances[rows, -1])
                found.merge(rows, hits, request.per_class)
        return self.completed(queries, found, request)

    def short(self, found: Neighbours, request: Request) -> np.ndarray:
        """The rare queries whose cells held too few vectors, or whose last was lost to rounding."""
        may_miss = not request.exact and any(tier.tuning for tier in self.tiers)
        return np.flatnonzero((found.ids[:, 0 if request.per_class else -1] < 0) & may_miss)

    def completed(self, queries: Queries, found: Neighbours, request: Request) -> Neighbours:
        if len(short := self.short(found, request)):
            again = self.search(queries.take(short), Request(request.k, request.per_class, exact=True))
            for ours, theirs in zip(found, again, strict=True):
                ours[short] = theirs
        return found

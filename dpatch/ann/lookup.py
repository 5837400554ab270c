"""Searching a stored index: within one task, or by sending the queries to the shards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from dpatch.cells.graph import DEGREE
from dpatch.cells.layout import is_coded
from dpatch.cells.router import Router
from dpatch.cells.shard import Search, Shard
from dpatch.kernels.blocks import GROUP, ID
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.kernels.simd import OCTET
from dpatch.runtime import exchange
from dpatch.runtime.cache import CACHE, key_of, opened
from dpatch.runtime.exchange import Column, Inbox, Run
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import scratch
from dpatch.store.files import Store
from dpatch.store.segments import Ref, Segment

# Bytes of queries and answers that one task handles at a time.
TASK_BYTES = 32 * 2**20


class ShardRecord(TypedDict):
    rows: Ref
    count: int
    cells: int


class Tuning(TypedDict):
    efforts: dict[str, float]  # of the router, by k
    width: int
    sure: NotRequired[bool]  # whether a scan in bytes must allow for the worst rounding; if missing, it must
    recall: float  # these three as measured on sample queries, for k = 1
    probes: float
    visits: float


class Tier(TypedDict):
    """The vectors of one build. With no tuning, it is searched exactly."""

    count: int
    dimensions: int
    variance: float  # the mean over the dimensions
    graph: bool
    shards: list[ShardRecord]
    router: NotRequired[Ref]
    tuning: NotRequired[Tuning]


def resident_bytes(count: float, dimensions: int, graph: bool) -> int:
    """What a loaded shard of `count` vectors takes at most, with its vacant slots."""
    in_floats = 4 * dimensions + 4 + graph * 4 * dimensions
    in_bytes = 4 * (dimensions + -dimensions % OCTET) + dimensions + 11
    return int(1.07 * count * (max(in_floats, in_bytes * is_coded(dimensions, 0)) + 24 + graph * 4 * DEGREE))


def effort_for(tuning: Tuning, k: int) -> float:
    """A power law through the efforts that were measured."""
    one = tuning["efforts"]["1"]
    growth = math.log10(tuning["efforts"].get("10", 2 * one) / one)
    return one * k ** max(growth, 0.25 if k > 10 else 0)


@dataclass(frozen=True)
class Request:
    k: int
    per_class: bool = False
    breadth: int = 1  # probe as if for this many neighbours
    exact: bool = False


@dataclass(frozen=True)
class Index:
    store: Store
    tiers: Sequence[Tier]
    removed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # groups
    # For held-out queries: the fold of each group, or −1. A query then matches no group of its own fold.
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))

    @property
    def shards(self) -> list[tuple[Tier, ShardRecord]]:
        return [(tier, shard) for tier in self.tiers for shard in tier["shards"]]

    @property
    def nbytes(self) -> int:
        return sum(resident_bytes(tier["count"], tier["dimensions"], tier["graph"]) for tier in self.tiers)

    def router(self, tier: Tier) -> Router:
        def load() -> Router:
            stored = Segment(self.store, tier["router"]).load()
            cuts = np.cumsum([shard["cells"] for shard in tier["shards"]])[:-1]
            return Router(
                stored["regions"], np.split(stored["centres"], cuts), np.split(stored["homes"], cuts)
            )

        return CACHE.get(("router", *key_of(self.store, tier["router"])), load)

    def shard(self, tier: Tier, record: ShardRecord, queries: Queries) -> Shard:
        """In the form that answers such queries fastest."""
        coded = "router" in tier and is_coded(tier["dimensions"], queries.rows.shape[1] - 1)

        def load() -> Shard:
            segment = opened(self.store, record["rows"])
            names = ["vectors", "tags"] + ["graph"] * tier["graph"]

            def fetch(ranges: list[tuple[int, int]]) -> Iterator[dict[str, np.ndarray]]:
                arrays = zip(*(segment.ranges(name, ranges) for name in names), strict=True)
                return (dict(zip(names, parts, strict=True)) for parts in arrays)

            return Shard(
                segment["starts"],
                tier["dimensions"],
                fetch,
                self._retag,
                has_graph=tier["graph"],
                coded=coded,
            )

        view = hash((self.removed.tobytes(), self.folds.tobytes()))
        return CACHE.get(("shard", *key_of(self.store, record["rows"]), view, coded), load)

    def _retag(self, tags: np.ndarray) -> None:
        if len(self.removed):
            tags[np.isin(tags[:, GROUP], self.removed), ID] = -1
        if len(self.folds):
            tags[:, GROUP] = self.folds[tags[:, GROUP]]

    def visits(self, queries: Queries, request: Request) -> Iterator[tuple[np.ndarray, Probes | None]]:
        """For each shard in turn: the queries that go there, and their cells, or None for all cells."""
        for tier in self.tiers:
            if request.exact or "tuning" not in tier:
                yield from [(np.arange(len(queries.rows)), None)] * len(tier["shards"])
            else:
                routed = self.router(tier).route(queries, effort_for(tier["tuning"], request.breadth))
                yield from map(routed.to, range(len(tier["shards"])))

    def search_shard(
        self, tier: Tier, shard: ShardRecord, queries: Queries, probes: Probes | None, request: Request
    ) -> Neighbours:
        how = Search(request.k, request.per_class)
        if tuning := tier.get("tuning"):
            how = how._replace(width=tuning["width"], sure=tuning.get("sure", True))
        if len(self.folds):
            queries = Queries.of(queries.rows, np.where(queries.skip >= 0, self.folds[queries.skip], -1))
        return self.shard(tier, shard, queries).search(queries, probes, how)[0]

    def search(self, queries: Queries, request: Request) -> Neighbours:
        """In this process, one shard after the other."""
        found = Neighbours.empty(len(queries.rows), request.k)
        for (tier, shard), (rows, probes) in zip(self.shards, self.visits(queries, request), strict=True):
            if len(rows):
                visitors = queries if probes is None else queries.take(rows)
                found.merge(
                    rows, self.search_shard(tier, shard, visitors, probes, request), request.per_class
                )
        return self.completed(queries, found, request)

    def completed(self, queries: Queries, found: Neighbours, request: Request) -> Neighbours:
        """Search exactly for the rare query whose cells held too few vectors."""
        short = np.flatnonzero(found.ids[:, 0 if request.per_class else -1] < 0)
        if len(short) and not request.exact and any("tuning" in tier for tier in self.tiers):
            again = self.search(queries.take(short), Request(request.k, request.per_class, exact=True))
            for ours, theirs in zip(found, again, strict=True):
                ours[short] = theirs
        return found


class Lookup(Protocol):
    """A batch of queries, and what becomes of their neighbours."""

    def load(self) -> tuple[Queries, Any]:
        """The queries, and a small context for `finish`."""

    def finish(self, found: Neighbours, context: Any) -> Any: ...


def look_up(
    runner: Runner,
    stage: str,
    index: Index,
    lookups: Sequence[Lookup],
    request: Request,
    workdir: str | None = None,
) -> list[Any]:
    """The result of each lookup. It is the same whichever way the work is spread."""
    # Where a worker can keep the whole index, or would read it only once, moving queries gains nothing.
    # Nor does it in an exact search, where each query goes to every shard.
    routed = not request.exact and any("tuning" in tier for tier in index.tiers)
    if index.nbytes <= runner.cache or len(lookups) <= runner.threads or not routed:
        return runner.map(stage, [partial(_look_up_here, lookup, request) for lookup in lookups], index)
    results = []
    # Each wave reads the index once, and takes about as much scratch space as the index.
    wave = max(index.nbytes // TASK_BYTES, 8 * runner.threads)
    for start in range(0, len(lookups), wave):
        with scratch(runner, workdir, index.store) as folder:
            results += _exchange(runner, stage, index, lookups[start : start + wave], request, folder)
    return results


def _look_up_here(lookup: Lookup, request: Request, index: Index) -> Any:
    queries, context = lookup.load()
    return lookup.finish(index.search(queries, request), context)


def _exchange(
    runner: Runner, stage: str, index: Index, lookups: Sequence[Lookup], request: Request, folder: Store
) -> list[Any]:
    tasks = [partial(_send, folder, number, lookup, request) for number, lookup in enumerate(lookups)]
    runs, contexts, visits = zip(*runner.map("route-queries", tasks, index), strict=True)
    regroup = partial(runner.map, "regroup-rows")
    inboxes = exchange.deliver(folder, runs, len(index.shards), regroup)
    per_visit = sum(run["bytes"] for run in runs) / max(np.sum(visits), 1) + 16 * request.k
    answering = []
    for number, (inbox, load) in enumerate(zip(inboxes, np.sum(visits, axis=0), strict=True)):
        # A shard that many queries want is shared between tasks.
        helpers = min(math.ceil(load * per_visit / TASK_BYTES), len(inbox.runs))
        shares = [Inbox(inbox.runs[n::helpers], inbox.place) for n in range(helpers)]
        answering += [partial(_answer, folder, number, share, len(lookups), request) for share in shares]
    answers = exchange.deliver(folder, runner.map(stage, answering, index), len(lookups), regroup)
    merging = zip(lookups, contexts, answers, strict=True)
    return runner.map("merge-neighbours", [partial(_merge, folder, *own, request) for own in merging], index)


def _send(
    folder: Store, sender: int, lookup: Lookup, request: Request, index: Index
) -> tuple[Run, Any, np.ndarray]:
    queries, context = lookup.load()
    visits = list(index.visits(queries, request))
    which = np.concatenate([rows for rows, _ in visits])
    probes = [own or Probes.of(np.zeros(len(rows), np.int64), np.zeros(0)) for rows, own in visits]
    offsets = np.cumsum([0, *(len(rows) for rows, _ in visits)])
    counts = np.concatenate([np.diff(own.offsets) for own in probes])
    columns = {
        "rows": Column(queries.rows.take(which, axis=0), offsets),
        "heads": Column(
            np.stack([np.full_like(which, sender), which, queries.skip[which], counts], axis=1), offsets
        ),
        "cells": Column(
            np.concatenate([own.cells for own in probes]), np.cumsum([0, *(len(own.cells) for own in probes)])
        ),
    }
    return exchange.write_run(folder, columns), (len(queries.rows), context), np.diff(offsets)


def _answer(folder: Store, number: int, inbox: Inbox, senders: int, request: Request, index: Index) -> Run:
    piece = inbox.gathered(folder)
    tier, shard = index.shards[number]
    sender, which, skip, counts = piece["heads"].T
    probes = Probes.of(counts, piece["cells"]) if "tuning" in tier else None
    found = index.search_shard(tier, shard, Queries.of(piece["rows"], skip), probes, request)
    offsets = np.searchsorted(sender, np.arange(senders + 1))
    columns = {"which": which, **found._asdict()}
    return exchange.write_run(folder, {name: Column(values, offsets) for name, values in columns.items()})


def _merge(
    folder: Store, lookup: Lookup, context: tuple[int, Any], inbox: Inbox, request: Request, index: Index
) -> Any:
    found = Neighbours.empty(context[0], request.k)
    for piece in inbox.pieces(folder):
        found.merge(piece.pop("which"), Neighbours(**piece), request.per_class)
    if (found.ids[:, 0 if request.per_class else -1] < 0).any():
        found = index.completed(lookup.load()[0], found, request)
    return lookup.finish(found, context[1])

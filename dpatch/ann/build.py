"""Building one tier of an index: learn the regions, send each vector to its shard, build and tune."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpatch.ann.codebook import learn_codebook
from dpatch.ann.index import Index
from dpatch.ann.tiers import ShardRecord, Tier, Tuning
from dpatch.ann.tuning import tune
from dpatch.ann.vectors import Vectors
from dpatch.cells.graph import neighbour_graph
from dpatch.cells.layout import Layout, cut_cells, flat_cells, group_regions, is_coded
from dpatch.cells.shard import PAGE
from dpatch.clustering import lbg
from dpatch.kernels.blocks import Cells, unpack
from dpatch.kernels.centres import nearest
from dpatch.runtime import exchange
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.exchange import Column, Inbox, Run
from dpatch.runtime.job import Job
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, Segment, write_segment

# Up to here, exact search is about as quick as routing, and needs nothing built.
EXACT_UP_TO = 40_000


def is_routed(count: int, settings: Settings) -> bool:
    small = count <= min(EXACT_UP_TO, settings.shard_size or EXACT_UP_TO)
    return settings.index != "exact" and settings.recall < 1 and not small


class Space(NamedTuple):
    dimensions: int
    tangents: int = 0  # of each query

    def layout(self, count: int, settings: Settings) -> Layout:
        return Layout.of(count, settings.shard_size, is_coded(*self))


def row_bytes(dimensions: int) -> int:
    """Of a vector on its way to its shard."""
    return 4 * dimensions + 28


def build_tier(
    job: Job,
    key: str,
    parts: Sequence[Vectors],
    space: Space,
    settings: Settings,
    ks: Sequence[int] = (1,),
) -> Tier:
    """`key` stands for the vectors. The recall is tuned for each number of neighbours in `ks`."""
    journal, dimensions = job.journal, space.dimensions
    store, counts = journal.store, [part.count for part in parts]
    layout = space.layout(sum(counts), settings)
    key = digest(key, layout, settings.seed)
    if not is_routed(sum(counts), settings):
        groups = bundles(parts, counts, layout.shard_size)
        built = journal.map(
            "store-shards", key, [partial(_flat, store, own, layout.shard_size) for own in groups]
        )
        return _tier([shard for shards in built for shard in shards], dimensions, False)

    codebook = learn_codebook(
        journal,
        "learn-router",
        key,
        parts,
        (layout.regions, dimensions),
        settings.seed,
        even=True,
        effort=lbg.QUICK,
    )
    regions = journal.once("group-regions", key, partial(_order_regions, store, codebook, layout.shards))
    senders = bundles(parts, counts, exchange.RUN_BYTES / row_bytes(dimensions))
    runs: list[Run] = journal.map(
        "route-patches", key, [partial(_route, store, own, regions) for own in senders]
    )
    inboxes = exchange.deliver(store, runs, layout.shards, partial(journal.map, "regroup-rows", key))
    tallies = [
        partial(exchange.tally_of, store, runs[start : start + 64]) for start in range(0, len(runs), 64)
    ]
    sizes = journal.runner.reduce("count-regions", tallies, quiet=True)

    graph, edges = settings.index == "nndescent", arrays_of(store, regions)["edges"]
    tasks: list[Any] = []
    for inbox, first, last in zip(inboxes, edges, edges[1:], strict=False):
        total = int(sizes[first:last].sum())
        cuts = np.linspace(0, total, math.ceil(total / layout.shard_size) + 1).astype(int)
        starts = np.cumsum(sizes[first:last]) - sizes[first:last]
        for span in zip(cuts, cuts[1:], strict=False):
            seed = (settings.seed, len(tasks))
            tasks.append(
                partial(_build, store, inbox, int(first), starts, span, layout.cell_size, graph, seed)
            )
    key = digest(key, graph)
    tier = _tier(journal.map("build-shards", key, tasks), dimensions, graph)
    (router,) = journal.map("join-router", key, [partial(_join_router, store, regions, tier.shards)])
    return tuned(job, Index(store, [tier.but(router=router)]), parts, settings, ks)


def tuned(
    job: Job, index: Index, parts: Sequence[Vectors], settings: Settings, ks: Sequence[int] = (1,)
) -> Tier:
    """The index's one tier, tuned afresh."""
    tier = index.tiers[0]
    key = digest(tier.router, settings.of_stages("index"), ks, index.removed.tolist())
    work = partial(tune, job.runner, index, parts, settings.recall, ks, settings.seed)
    return tier.but(tuning=job.journal.once("calibrate-index", key, work, into=Tuning | None))


def _tier(built: list[dict[str, Any]], dimensions: int, graph: bool) -> Tier:
    counts = [shard["count"] for shard in built]
    means = np.array([shard["mean"] for shard in built])
    between = ((means - np.average(means, axis=0, weights=counts)) ** 2).mean(axis=1)
    variance = float(np.average(between + [shard["variance"] for shard in built], weights=counts))
    shards = [
        ShardRecord(
            rows=shard["rows"],
            count=shard["count"],
            cells=shard["cells"],
            graph=shard["rows"] if graph else None,
        )
        for shard in built
    ]
    return Tier(count=sum(counts), dimensions=dimensions, variance=variance, shards=shards)


def _write_shard(store: Store, vectors: np.ndarray, cells: Cells, **more: np.ndarray) -> dict[str, Any]:
    arrays = {"vectors": unpack(cells.blocks), "tags": cells.tags, "starts": cells.starts, **more}
    mean = vectors.mean(axis=0, dtype=np.float64)
    return {
        "rows": write_segment(store, "shard", arrays, page_rows=PAGE),
        "count": len(vectors),
        "cells": len(cells.starts) - 1,
        "mean": mean.tolist(),
        "variance": float(np.square(vectors - mean.astype(np.float32)).mean(dtype=np.float64)),
    }


def _load(parts: Sequence[Vectors]) -> tuple[np.ndarray, np.ndarray]:
    vectors, tags = zip(*(part.load() for part in parts), strict=True)
    return (vectors[0], tags[0]) if len(parts) == 1 else (np.concatenate(vectors), np.concatenate(tags))


def _flat(store: Store, parts: Sequence[Vectors], cap: int) -> list[dict[str, Any]]:
    vectors, tags = _load(parts)
    shards = math.ceil(len(vectors) / cap)
    pairs = zip(np.array_split(vectors, shards), np.array_split(tags, shards), strict=True)
    return [_write_shard(store, own, flat_cells(own, own_tags)) for own, own_tags in pairs]


def _order_regions(store: Store, codebook: Ref, shards: int) -> Ref:
    """Renumber the regions so that shard s gets those from edges[s] to edges[s + 1]."""
    stored = Segment(store, codebook).load()
    groups = group_regions(stored["centres"], stored["counts"], shards)
    edges = np.cumsum([0, *map(len, groups)])
    return write_segment(
        store, "regions", {"centres": stored["centres"][np.concatenate(groups)], "edges": edges}
    )


def _route(store: Store, parts: Sequence[Vectors], regions: Ref) -> Run:
    stored = arrays_of(store, regions)
    vectors, tags = _load(parts)
    homes = nearest(vectors, stored["centres"])[0]
    order, sizes = np.argsort(homes, kind="stable"), np.bincount(homes, minlength=len(stored["centres"]))
    offsets = np.append(0, np.cumsum(sizes))[stored["edges"]]
    columns = {"vectors": vectors, "tags": tags, "homes": homes}
    return exchange.write_run(
        store, {name: Column(own[order], offsets) for name, own in columns.items()}, sizes
    )


def _build(
    store: Store,
    inbox: Inbox,
    first_region: int,
    starts: np.ndarray,
    span: tuple[int, int],
    cell_size: int,
    graph: bool,
    seed: tuple[int, int],
) -> dict[str, Any]:
    """One shard: of the inbox's rows in the order of their regions, which begin at `starts`, those in `span`."""
    kept, following = [], starts.copy()
    for piece in inbox.pieces(store):
        order = np.argsort(piece["homes"], kind="stable")
        homes = piece["homes"][order] - first_region
        sizes = np.bincount(homes, minlength=len(starts))
        places = np.arange(len(homes)) + (following - np.cumsum(sizes) + sizes)[homes]
        following += sizes
        mine = order[(places >= span[0]) & (places < span[1])]
        kept.append([piece[name][mine] for name in ("vectors", "tags", "homes")])
    vectors, tags, homes = map(np.concatenate, zip(*kept, strict=True))
    del kept
    rng = np.random.default_rng(seed)
    cut = cut_cells(vectors, tags, homes, cell_size, rng)
    more = {"graph": neighbour_graph(cut.cells, int(rng.integers(2**31)))} if graph else {}
    return _write_shard(
        store, vectors, cut.cells, centres=cut.centres, radii=cut.radii, homes=cut.regions, **more
    )


def _join_router(store: Store, regions: Ref, shards: Sequence[ShardRecord]) -> Ref:
    """All that routing needs, in one segment."""
    parts = [
        (segment["centres"], segment["homes"]) for segment in (Segment(store, shard.rows) for shard in shards)
    ]
    centres, homes = map(np.concatenate, zip(*parts, strict=True))
    return write_segment(
        store, "router", {"regions": Segment(store, regions)["centres"], "centres": centres, "homes": homes}
    )

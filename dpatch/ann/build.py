"""Building one tier of an index: learn the regions, send each vector to its shard, build and tune."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dpatch.ann.codebook import learn_codebook
from dpatch.ann.index import Index
from dpatch.ann.shards import with_graph, write_shard
from dpatch.ann.tiers import ShardRecord, Tier, Tuning
from dpatch.ann.tuning import tune
from dpatch.ann.vectors import Vectors, Without, without
from dpatch.cells.copies import PLACE, Distinct, first_equal
from dpatch.cells.layout import Layout, cut_cells, flat_cells, group_regions, is_coded
from dpatch.clustering import lbg
from dpatch.kernels.blocks import ID, LABEL
from dpatch.kernels.centres import nearest
from dpatch.runtime import exchange
from dpatch.runtime.cache import arrays_of
from dpatch.runtime.exchange import Column, Inbox, Run
from dpatch.runtime.job import Job
from dpatch.runtime.runner import bundles
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.records import Record
from dpatch.store.segments import Ref, Segment, write_segment

# Up to here, exact search is about as quick as routing, and needs nothing built.
EXACT_UP_TO = 40_000

# An index is tuned again each time that this share of it has gone.
_RETUNE_SHARE = 0.1


_NONE = np.zeros(0, np.int64)


class Space(NamedTuple):
    dimensions: int
    tangents: int = 0  # of each query
    # For a model's patches: the shift that turns an id into its image. They travel as 16-bit floats and are
    # stored in bytes, and of an image's equal patches one is enough.
    group_shift: int | None = None
    # A direction that no distance depends on. It is taken out of the vectors, so that no cells are spent on it.
    ignored: tuple[float, ...] = ()

    def layout(self, count: int, settings: Settings) -> Layout:
        return Layout.of(count, settings.shard_size, is_coded(self.dimensions, 0) and not self.tangents)

    @property
    def row_bytes(self) -> int:
        """Of a vector on its way to its shard."""
        return (4 if self.group_shift is None else 2) * self.dimensions + 28

    @property
    def run_rows(self) -> int:
        return exchange.RUN_BYTES // self.row_bytes


class _Spread(Record, frozen=True):
    """Of some vectors, copies included."""

    count: int
    mean: list[float]
    variance: float  # the mean over the dimensions

    @staticmethod
    def of(vectors: np.ndarray) -> "_Spread":
        mean = vectors.mean(axis=0, dtype=np.float64)
        offsets = vectors - mean.astype(np.float32)
        return _Spread(
            len(vectors), mean.tolist(), float(np.square(offsets, out=offsets).mean(dtype=np.float64))
        )


def is_routed(count: int, settings: Settings) -> bool:
    small = count <= min(EXACT_UP_TO, settings.shard_size or EXACT_UP_TO)
    return settings.index != "exact" and settings.recall < 1 and not small


def build_tier(
    job: Job,
    key: str,
    parts: Sequence[Vectors],
    space: Space,
    settings: Settings,
    ks: Sequence[int] = (1,),
    apart: tuple[np.ndarray, np.ndarray] = (_NONE, _NONE),
    asking: Sequence[Vectors] = (),
) -> Tier:
    """`key` stands for the vectors. The recall is tuned for each number of neighbours in `ks`, on queries that are
    kept `apart` from their folds, as `Index` takes them. They come from `asking`, or else from the parts.
    """
    count = sum(part.count for part in parts)
    layout = space.layout(count, settings)
    key = digest(key, layout, settings.seed, space.ignored)
    if not is_routed(count, settings):
        return _flat_tier(job, key, parts, space, layout)
    tier = _routed_tier(job, key, parts, space, layout, settings.seed)
    if settings.index == "nndescent":
        tasks = [partial(with_graph, job.store, shard) for shard in tier.shards]
        tier = tier.but(shards=job.journal.map("link-neighbours", key, tasks, into=ShardRecord))
    return tuned(job, Index(job.store, [tier], _NONE, *apart), asking or parts, settings, ks)


def needs_retuning(gone_before: int, gone: int, total: int) -> bool:
    """With fewer vectors the nearest lies further off, and the old effort would miss it more often."""
    step = _RETUNE_SHARE * total
    return gone // step != gone_before // step


def tuned(
    job: Job, index: Index, parts: Sequence[Vectors], settings: Settings, ks: Sequence[int] = (1,)
) -> Tier:
    """The index's one tier, tuned afresh."""
    tier, aim = index.tiers[0], (settings.recall, settings.distance, settings.tangents, ks)
    key = digest(tier.router, tier.has_graph, aim, index.view)
    work = partial(tune, job.runner, index, parts, settings.recall, ks, settings.seed)
    return tier.but(tuning=job.journal.once("calibrate-index", key, work, into=Tuning | None))


def _tier(
    space: Space, shards: Sequence[ShardRecord], spreads: Sequence[_Spread], router: Ref | None = None
) -> Tier:
    counts, means = [spread.count for spread in spreads], np.array([spread.mean for spread in spreads])
    between = ((means - np.average(means, axis=0, weights=counts)) ** 2).mean(axis=1)
    variance = float(np.average(between + [spread.variance for spread in spreads], weights=counts))
    return Tier(
        count=sum(counts),
        dimensions=means.shape[1],
        variance=variance,
        shards=list(shards),
        router=router,
        ignored=list(space.ignored),
    )


def _load(parts: Sequence[Vectors], space: Space, rows: slice = slice(None)) -> tuple[Distinct, _Spread]:
    loaded = [part.load() for part in parts]
    vectors, tags = loaded[0] if len(parts) == 1 else map(np.concatenate, zip(*loaded, strict=True))
    vectors, tags = vectors[rows], tags[rows]
    del loaded
    spread, vectors = _Spread.of(vectors), without(space.ignored, vectors)
    distinct = Distinct.of(vectors, tags, first_equal(vectors, tags[:, LABEL]))
    return distinct if space.group_shift is None else distinct.once_in_each_group(), spread


def _flat_tier(job: Job, key: str, parts: Sequence[Vectors], space: Space, layout: Layout) -> Tier:
    """The shards do not depend on how the vectors are cut into parts."""
    starts, tasks = np.cumsum([0, *(part.count for part in parts)]), []
    cuts = np.linspace(0, starts[-1], math.ceil(starts[-1] / layout.shard_size) + 1).astype(int)
    for start, stop in itertools.pairwise(cuts):
        first, last = starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)
        rows = slice(start - starts[first], stop - starts[first])
        tasks.append(partial(_flat, job.store, parts[first:last], rows, space))
    built = job.journal.map("store-shards", key, tasks, into=tuple[ShardRecord, _Spread])
    return _tier(space, [shard for shard, _ in built], [spread for _, spread in built])


def _flat(store: Store, parts: Sequence[Vectors], rows: slice, space: Space) -> tuple[ShardRecord, _Spread]:
    distinct, spread = _load(parts, space, rows)
    return write_shard(store, distinct, flat_cells(distinct.tags), space.group_shift), spread


def _routed_tier(
    job: Job, key: str, parts: Sequence[Vectors], space: Space, layout: Layout, seed: int
) -> Tier:
    journal, store, shape = job.journal, job.store, (layout.regions, space.dimensions)
    seen = [Without(space.ignored, part) for part in parts]
    codebook = learn_codebook(journal, "learn-router", key, seen, shape, seed, even=True, effort=lbg.QUICK)
    regions = journal.once("group-regions", key, partial(_order_regions, store, codebook, layout.shards))
    senders = bundles(parts, [part.count for part in parts], space.run_rows)
    routing = [partial(_route, store, some, regions, space) for some in senders]
    runs, spreads = zip(*journal.map("route-patches", key, routing, into=tuple[Run, _Spread]), strict=True)
    inboxes = exchange.deliver(store, runs, layout.shards, partial(journal.map, "regroup-rows", key))
    tallies = [
        partial(exchange.tally_of, store, runs[start : start + 64]) for start in range(0, len(runs), 64)
    ]
    sizes, edges = job.runner.reduce("count-regions", tallies, quiet=True), arrays_of(store, regions)["edges"]

    tasks: list[partial[ShardRecord]] = []
    for inbox, (first, last) in zip(inboxes, itertools.pairwise(edges), strict=True):
        total, starts = int(sizes[first:last].sum()), np.cumsum(sizes[first:last]) - sizes[first:last]
        cuts = np.linspace(0, total, math.ceil(total / layout.shard_size) + 1).astype(int)
        for span in itertools.pairwise(cuts):
            share = _Share(inbox, int(first), starts, span)
            tasks.append(partial(_build, store, share, regions, space, layout.cell_size, (seed, len(tasks))))
    shards = journal.map("build-shards", key, tasks, into=ShardRecord)
    (router,) = journal.map("join-router", key, [partial(_join_router, store, regions, shards)])
    return _tier(space, shards, spreads, router)


def _order_regions(store: Store, codebook: Ref, shards: int) -> Ref:
    """Renumber the regions so that shard s gets those from edges[s] to edges[s + 1]."""
    stored = Segment(store, codebook).load()
    groups = group_regions(stored["centres"], stored["counts"], shards)
    edges = np.cumsum([0, *map(len, groups)])
    return write_segment(
        store, "regions", {"centres": stored["centres"][np.concatenate(groups)], "edges": edges}
    )


def _unit(regions: np.ndarray) -> np.float32:
    """A power of two, in which the vectors lie well within what 16-bit floats hold."""
    return np.float32(2.0 ** np.frexp(np.abs(regions).max())[1])


def _route(store: Store, parts: Sequence[Vectors], regions: Ref, space: Space) -> tuple[Run, _Spread]:
    centres, edges = (arrays_of(store, regions)[name] for name in ("centres", "edges"))
    distinct, spread = _load(parts, space)
    homes = nearest(distinct.vectors, centres)[0]
    order, sizes = np.argsort(homes, kind="stable"), np.bincount(homes, minlength=len(centres))
    vectors, tags, copies = distinct.take(order)
    if space.group_shift is not None:
        vectors = np.clip(vectors / _unit(centres), -6e4, 6e4, out=vectors).astype(np.float16)
    offsets, places = np.append(0, np.cumsum(sizes))[edges], copies[:, PLACE].copy()
    # On the way, a copy knows its vector by the id of the first owner.
    copies[:, PLACE] = tags[places, ID]
    rows = {"vectors": vectors, "tags": tags, "homes": homes[order]}
    columns = {name: Column(values, offsets) for name, values in rows.items()}
    return exchange.write_run(
        store, columns | {"copies": Column(copies, places.searchsorted(offsets))}, sizes
    ), spread


class _Share(NamedTuple):
    """Of an inbox's rows in the order of their regions, which begin at `starts`, those in `span`."""

    inbox: Inbox
    first_region: int
    starts: np.ndarray
    span: tuple[int, int]

    def gathered(self, store: Store) -> list[np.ndarray]:
        """The vectors, their tags, their regions and their copies."""
        kept, following, vectors, used = [], self.starts.copy(), None, 0
        for piece in self.inbox.pieces(store):
            order = np.argsort(piece["homes"], kind="stable")
            homes = piece["homes"][order] - self.first_region
            sizes = np.bincount(homes, minlength=len(following))
            places = np.arange(len(homes)) + (following - np.cumsum(sizes) + sizes)[homes]
            following += sizes
            mine = order[(places >= self.span[0]) & (places < self.span[1])]
            if vectors is None:
                vectors = np.empty(
                    (self.span[1] - self.span[0], piece["vectors"].shape[1]), piece["vectors"].dtype
                )
            piece["vectors"].take(mine, axis=0, out=vectors[used : used + len(mine)], mode="clip")
            kept.append([piece["tags"].take(mine, axis=0), piece["homes"][mine], piece["copies"]])
            used += len(mine)
        assert vectors is not None
        tags, homes, copies = map(np.concatenate, zip(*kept, strict=True))
        if len(copies := copies[np.isin(copies[:, PLACE], tags[:, ID])]):
            by_id = np.argsort(tags[:, ID], kind="stable")
            copies[:, PLACE] = by_id[np.searchsorted(tags[by_id, ID], copies[:, PLACE])]
        return [vectors, tags, homes, copies]


def _build(
    store: Store, share: _Share, regions: Ref, space: Space, cell_size: int, seed: tuple[int, int]
) -> ShardRecord:
    vectors, tags, homes, copies = share.gathered(store)
    if space.group_shift is not None:
        vectors = vectors.astype(np.float32)
        vectors *= _unit(arrays_of(store, regions)["centres"])
    firsts = first_equal(vectors, tags[:, LABEL])
    distinct, homes = Distinct.of(vectors, tags, firsts, copies), homes[firsts == np.arange(len(firsts))]
    del vectors
    cut = cut_cells(distinct.vectors, distinct.tags, homes, cell_size, np.random.default_rng(seed))
    return write_shard(store, distinct, cut, space.group_shift)


def _join_router(store: Store, regions: Ref, shards: Sequence[ShardRecord]) -> Ref:
    """All that routing needs, in one segment."""
    names, segments = ("centres", "homes", "spreads"), (Segment(store, shard.rows) for shard in shards)
    parts = zip(*([segment[name] for name in names] for segment in segments), strict=True)
    arrays = dict(zip(names, map(np.concatenate, parts), strict=True))
    return write_segment(store, "router", {"regions": Segment(store, regions)["centres"], **arrays})

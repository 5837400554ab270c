"""Search within one shard, which fetches its cells only when a query first needs them."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from dpatch.cells.copies import Owners
from dpatch.cells.graph import DEGREE
from dpatch.cells.walk import Graph, walk
from dpatch.kernels.blocks import GROUP, Cells, aligned, fill
from dpatch.kernels.byte_scan import byte_scan
from dpatch.kernels.codes import Codes
from dpatch.kernels.jit import plain
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries, Source, scanned_by
from dpatch.kernels.shortlist import Neighbours, Shortlist
from dpatch.kernels.sieve import is_many
from dpatch.kernels.simd import LANES, OCTET

# Cells are fetched in pages of this many slots.
PAGE = 64

# At a time, so that the memory for them is used again.
_FETCHED_VALUES = 2**21

# For many neighbours, each scanned slot needs a place in a queue. So many are scanned at a time.
_QUEUED = 2**23

# Scanned vectors that take as long as one vector reached by a walk: in floats, and in bytes.
_WALK_COST, _CODED_WALK_COST = 24, 100

# For each range of slots: its `vectors`, its `tags` and, if there is a graph, its `graph`.
Fetch = Callable[[list[tuple[int, int]]], Iterable[Mapping[str, np.ndarray]]]


class Search(NamedTuple):
    k: int
    per_class: bool = False
    width: int = 0  # of the walk; 0 for none
    worst_rounding: bool = True  # whether a scan in bytes allows for it
    naming: Literal["label", "group", "cell"] = "label"  # what the hits get as their labels


def _portions(ranges: list[tuple[int, int]], most: int) -> Iterator[list[tuple[int, int]]]:
    """The ranges in lists of under twice `most` slots."""
    some, size = [], 0
    for start, stop in ranges:
        for first in range(start, stop, most):
            some.append((first, min(first + most, stop)))
            if (size := size + some[-1][1] - first) >= most:
                yield some
                some, size = [], 0
    if some:
        yield some


class Shard:
    def __init__(
        self,
        starts: np.ndarray,
        dimensions: int,
        fetch: Fetch,
        retag: Callable[[np.ndarray], None],
        *,
        has_graph: bool,
        coded: bool,
        owners: np.ndarray | None = None,
    ) -> None:
        """`starts` gives each cell's first slot. `retag` may change tags as they come; an id of −1 hides a vector.

        A `coded` shard scans in bytes. `owners` are those of shared vectors.
        """
        slots, cells, starts = int(starts[-1]), len(starts) - 1, plain(starts, np.int64)
        walkable = slots if has_graph else 0
        self.cells: Cells | Codes
        if coded:
            self.cells = Codes.blank(starts, dimensions)
            rows = self.cells.vectors
        else:
            blocks = aligned((slots // LANES, dimensions + 1, LANES))
            self.cells = Cells(blocks, np.empty((slots, 3), np.int64), starts)
            rows = aligned((walkable, dimensions + -dimensions % OCTET))
        self.graph = Graph(
            np.empty((walkable, DEGREE), np.int32),
            Source.of(rows),
            np.repeat(np.arange(cells, dtype=np.int32), np.diff(starts) // LANES),
            np.zeros(cells, np.bool_),
        )
        parts = *self.cells, rows, self.graph.neighbours, self.graph.cell_of_block, self.graph.loaded
        self.nbytes = sum({id(part): part.nbytes for part in parts}.values())
        self._owners = None
        if owners is not None:
            retag(owners)
            self._owners = Owners(owners)
            self.nbytes += self._owners.nbytes
        self._pages = np.zeros(-(-slots // PAGE), np.bool_)
        self._portion = -(-_FETCHED_VALUES // dimensions // PAGE) * PAGE
        self._fetch, self._retag, self._lock = fetch, retag, threading.Lock()

    def search(
        self, queries: Queries, probes: Probes | None, how: Search, bounds: np.ndarray | None = None
    ) -> tuple[Neighbours, int]:
        """Scan the probed cells, or all, and walk on. Also counts the work, in scanned vectors.

        Hits beyond a query's squared distance in `bounds` may be left out, which changes no other.
        """
        if not self._pages.all():
            self._load(np.arange(len(self.graph.loaded)) if probes is None else probes.cells)
        cells, bounds = self.cells, None if how.width else bounds
        walk_cost = _CODED_WALK_COST if isinstance(cells, Codes) else _WALK_COST
        found = (self._scan_in_portions if is_many(how.k, how.per_class) else self._scan)(
            queries, probes, how, bounds
        )
        if probes is None:
            return self._named(found, queries, how), len(cells.tags) * len(queries.rows)
        work = int(np.diff(cells.starts).take(probes.cells).sum())
        if how.width:
            waiting = np.arange(len(queries.rows))
            while len(waiting):
                waiting, wanted, measured = walk(
                    cells.tags, self.graph, queries, waiting, probes, found, how.width
                )
                self._load(wanted)
                work += walk_cost * measured
        return self._named(found, queries, how), work

    def _scan(
        self, queries: Queries, probes: Probes | None, how: Search, bounds: np.ndarray | None
    ) -> Shortlist:
        way: Any = (
            scan if isinstance(self.cells, Cells) else partial(byte_scan, worst_rounding=how.worst_rounding)
        )
        return way(self.cells, queries, how.k, probes, per_class=how.per_class, bounds=bounds)

    def _scan_in_portions(
        self, queries: Queries, probes: Probes | None, how: Search, bounds: np.ndarray | None
    ) -> Shortlist:
        portions = scanned_by(self.cells.starts, len(queries.rows), probes)[:-1] // _QUEUED
        cuts = [0, *np.flatnonzero(np.diff(portions)) + 1, len(portions)]
        parts = [
            self._scan(
                queries.take(slice(a, b)),
                probes and probes.take(a, b),
                how,
                None if bounds is None else bounds[a:b],
            )
            for a, b in itertools.pairwise(cuts)
        ]
        return parts[0] if len(parts) == 1 else Shortlist(*map(np.concatenate, zip(*parts, strict=True)))

    def _named(self, found: Shortlist, queries: Queries, how: Search) -> Neighbours:
        named = Neighbours.of(found, self.cells.tags)
        if self._owners:
            self._owners.expand(named, found.slots, queries.skip, how.per_class)
        if how.naming == "group":
            named.labels[:] = self.cells.tags[found.slots, GROUP]
        elif how.naming == "cell":
            named.labels[:] = self.graph.cell_of_block[found.slots // LANES]
        return named

    def _load(self, cells: np.ndarray) -> None:
        if not len(cells):
            return
        first, last = self.cells.starts[:-1] // PAGE, -(-self.cells.starts[1:] // PAGE)
        with self._lock:
            size = len(self._pages) + 1
            depth = np.bincount(first[cells], minlength=size) - np.bincount(last[cells], minlength=size)
            missing = (np.cumsum(depth)[:-1] > 0) & ~self._pages
            edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
            ranges = [
                (a, b) for a, b in np.minimum(edges * PAGE, len(self.cells.tags)).reshape(-1, 2).tolist()
            ]
            for some in _portions(ranges, self._portion):
                for (start, stop), stored in zip(some, self._fetch(some), strict=True):
                    self._place(start, stop, stored)
            present = np.append(0, np.cumsum(self._pages | missing))
            whole = present[last] - present[first] == last - first
            if isinstance(self.cells, Codes):
                self.cells.encode(np.flatnonzero(whole & ~self.graph.loaded))
            self.graph.loaded[:] = whole
            self._pages |= missing

    def _place(self, start: int, stop: int, stored: Mapping[str, np.ndarray]) -> None:
        vectors, tags = plain(stored["vectors"]), self.cells.tags[start:stop]
        tags[:] = stored["tags"]
        self._retag(tags)
        if self._owners:
            self._owners.retag(tags, start)
        if isinstance(self.cells, Cells):
            fill(self.cells.blocks[start // LANES : stop // LANES], vectors, tags)
        if len(rows := self.graph.vectors.rows):
            rows[start:stop, : vectors.shape[1]], rows[start:stop, vectors.shape[1] :] = vectors, 0
        if len(self.graph.neighbours):
            self.graph.neighbours[start:stop] = stored["graph"]

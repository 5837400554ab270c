"""One shard of an index in its segments. docs/format.md lists the arrays."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dpatch.ann.tiers import ShardRecord
from dpatch.cells.copies import PLACE, Distinct
from dpatch.cells.graph import DEGREE, neighbour_graph
from dpatch.cells.layout import Cut
from dpatch.cells.rounding import Grids, restored, rounded
from dpatch.cells.shard import PAGE
from dpatch.kernels.blocks import GROUP, ID, LABEL, Cells, aligned, fill, into_slots
from dpatch.kernels.jit import plain
from dpatch.kernels.simd import LANES
from dpatch.runtime.cache import arrays_of, opened
from dpatch.store.files import Store
from dpatch.store.segments import Segment, write_segment

Ranges = list[tuple[int, int]]

_OF_CELLS = ("starts", *Grids._fields)

# So many slots between two cells cost less to read than to leave out.
_BRIDGED = 8 * PAGE


def write_shard(store: Store, rows: Distinct, cut: Cut, group_shift: int | None) -> ShardRecord:
    """With a `group_shift`, the vectors are rounded to bytes, and a group is its ids shifted by that."""
    vectors, tags, starts = into_slots(plain(rows.vectors), plain(rows.tags, np.int64), cut.order, cut.sizes)
    arrays = {"starts": starts, **cut.routing}
    if len(rows.copies):
        arrays["owners"] = rows.owners(np.flatnonzero(tags[:, ID] >= 0)[np.argsort(cut.order)])
    if group_shift is None:
        arrays |= {"vectors": vectors, "tags": tags}
    else:
        levels, lows, steps = rounded(vectors, tags, starts)
        labels = np.maximum(tags[:, LABEL], 0)
        arrays |= {"levels": levels, "lows": lows, "steps": steps, "ids": tags[:, ID]}
        arrays["labels"] = labels.astype(np.min_scalar_type(labels.max()))
        if cut.routing:
            arrays["radii"] = arrays["radii"] + np.linalg.norm(steps, axis=1) / 2
    segment = write_segment(store, "shard", arrays, {"group_shift": group_shift}, page_rows=PAGE)
    return ShardRecord(rows=segment, count=len(rows.tags), cells=len(cut.sizes))


class StoredShard:
    def __init__(self, store: Store, record: ShardRecord) -> None:
        self._store, self._rows = store, (segment := opened(store, record.rows))
        self._graph = record.graph and opened(store, record.graph)
        cells = arrays_of(store, record.rows, [name for name in _OF_CELLS if name in segment.arrays])
        self.starts = plain(cells["starts"], np.int64)
        self._grids = Grids(*(plain(cells[name]) for name in Grids._fields)) if "lows" in cells else None

    def owners(self) -> np.ndarray | None:
        return self._rows["owners"] if "owners" in self._rows.arrays else None

    def fetch(self, ranges: Ranges) -> Iterator[dict[str, np.ndarray]]:
        """For each range of slots: its `vectors`, its `tags` and, if there is one, its `graph`."""
        graphs = _read_graph(self._graph, ranges) if self._graph else [None] * len(ranges)
        for (vectors, tags), graph in zip(self._vectors(ranges), graphs, strict=True):
            yield {"vectors": vectors, "tags": tags} | ({} if graph is None else {"graph": graph})

    def _read(self, ranges: Ranges, array: str) -> list[np.ndarray]:
        return self._rows.ranges(array, ranges)

    def _vectors(self, ranges: Ranges) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self._grids is None:
            yield from zip(*self._store.each(partial(self._read, ranges), ("vectors", "tags")), strict=True)
            return
        columns = self._store.each(partial(self._read, ranges), ("levels", "ids", "labels"))
        for (start, _), levels, ids, labels in zip(ranges, *columns, strict=True):
            tags = np.empty((len(ids), 3), np.int64)
            tags[:, ID], tags[:, GROUP] = ids, ids >> self._rows.notes["group_shift"]
            tags[:, LABEL] = np.where(ids >= 0, labels, np.int64(-1))
            yield restored(plain(levels, np.uint8), start, self.starts, self._grids), tags

    def cells(self) -> Cells:
        ((vectors, tags),) = self._vectors([(0, int(self.starts[-1]))])
        cells = Cells(
            aligned((len(tags) // LANES, vectors.shape[1] + 1, LANES)), plain(tags, np.int64), self.starts
        )
        fill(cells.blocks, plain(vectors), cells.tags)
        return cells


class StoredCells(StoredShard):
    """Some cells of a shard without a graph, rising, as a shard of their own."""

    def __init__(self, store: Store, record: ShardRecord, cells: np.ndarray) -> None:
        super().__init__(store, record)
        self._spans = np.c_[self.starts[cells], self.starts[cells + 1]]
        self.starts = np.append(0, np.cumsum(np.diff(self._spans)))
        self._grids = self._grids and Grids(*(part[cells] for part in self._grids))

    def owners(self) -> np.ndarray | None:
        if (owners := super().owners()) is None:
            return None
        cells = np.searchsorted(self._spans[:, 1], owners[:, PLACE], "right")
        inside = owners[:, PLACE] >= np.append(self._spans[:, 0], np.inf)[cells]
        owners, cells = owners[inside], cells[inside]
        owners[:, PLACE] += self.starts[cells] - self._spans[cells, 0]
        return owners

    def _read(self, ranges: Ranges, array: str) -> list[np.ndarray]:
        first, last = (
            self.starts.searchsorted(ranges[0][0], "right") - 1,
            self.starts.searchsorted(ranges[-1][1]),
        )
        spans = self._spans[first:last]
        begins = np.append(True, spans[1:, 0] - spans[:-1, 1] > _BRIDGED)
        reads = np.c_[spans[begins, 0], spans[np.roll(begins, -1), 1]]
        slots = np.repeat(spans[:, 0] - self.starts[first:last], np.diff(spans)[:, 0])
        wanted = np.zeros(spans[-1, 1], np.bool_)
        wanted[slots + np.arange(self.starts[first], self.starts[last])] = True
        parts = zip(reads, super()._read(reads.tolist(), array), strict=True)
        rows = np.concatenate([part.compress(wanted[start:stop], axis=0) for (start, stop), part in parts])
        return [rows[start - self.starts[first] : stop - self.starts[first]] for start, stop in ranges]


def graph_bytes(slots: float) -> int:
    """Of one slot's edges."""
    return DEGREE * -(-int(slots).bit_length() // 8)


def with_graph(store: Store, record: ShardRecord) -> ShardRecord:
    """An edge is its slot plus 1, in as few bytes as hold that."""
    graph = neighbour_graph(StoredShard(store, record).cells(), opened(store, record.rows)["centres"])
    edges = (
        (graph + 1)
        .astype("<u4", order="C")[:, :, None]
        .view(np.uint8)[:, :, : graph_bytes(len(graph)) // DEGREE]
    )
    return record.but(graph=write_segment(store, "graph", {"edges": edges}, page_rows=PAGE))


def _read_graph(segment: Segment, ranges: Ranges) -> list[np.ndarray]:
    if "graph" in segment.arrays:
        return segment.ranges("graph", ranges)
    parts = segment.ranges("edges", ranges)
    return [edges @ (1 << 8 * np.arange(edges.shape[2], dtype=np.int32)) - 1 for edges in parts]

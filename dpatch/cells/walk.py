"""Best-first search on a shard's graph, from the hits of the scan."""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import GROUP, ID, padded
from dpatch.kernels.jit import inner
from dpatch.kernels.scores import Probes, Queries, Source, difference_room, distance_to
from dpatch.kernels.shortlist import Shortlist, offer
from dpatch.kernels.simd import LANES, prefetch


class Graph(NamedTuple):
    neighbours: np.ndarray  # (slots, degree) int32
    vectors: Source  # row by row, since a walk reads them one at a time
    cell_of_block: np.ndarray  # (slots / 16,) int32
    loaded: np.ndarray  # (cells,) bool


class _Walker(NamedTuple):
    beam: Shortlist
    marks: np.ndarray  # per slot: 2n if walk n has measured it, 2n + 1 if it has also left from it
    probed: np.ndarray  # per cell: 2n if the query of walk n has scanned it
    fresh: np.ndarray
    delta: np.ndarray
    wanted: np.ndarray
    stuck: np.ndarray
    kept: Shortlist


def walk(
    tags: np.ndarray,
    graph: Graph,
    queries: Queries,
    which: np.ndarray,
    probes: Probes,
    found: Shortlist,
    width: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Improve `found` for the queries `which`, following the neighbours of the `width` best vectors.

    A walk that reaches a cell which is not loaded changes nothing. Returns those queries, the cells that
    they need, and the number of distances that the other walks measured.
    """
    walker = _Walker(
        Shortlist.empty(1, width),
        np.zeros(len(tags), np.int32),
        np.zeros(len(graph.loaded), np.int32),
        np.empty(graph.neighbours.shape[1], np.int64),
        difference_room(graph.vectors.rows.shape[1]),
        np.zeros(len(graph.loaded), np.bool_),
        np.zeros(len(which), np.bool_),
        Shortlist.empty(1, found.slots.shape[1], found.labels.size > 0),
    )
    measured = _walk_all(
        tags, graph, queries._replace(rows=padded(queries.rows)), which, probes, found, walker
    )
    return which[walker.stuck], np.flatnonzero(walker.wanted), measured


@inner
def _copy(source: Shortlist, row: int, target: Shortlist, place: int) -> None:
    for j in range(source.slots.shape[1]):
        target.distances[place, j], target.slots[place, j] = source.distances[row, j], source.slots[row, j]
    for j in range(source.labels.shape[1]):
        target.labels[place, j] = source.labels[row, j]


@inner
def _walk_all(
    tags: np.ndarray,
    graph: Graph,
    queries: Queries,
    which: np.ndarray,
    probes: Probes,
    found: Shortlist,
    walker: _Walker,
) -> int:
    total, only, beam = 0, np.int64(0), walker.beam
    for n in range(len(which)):
        q, mark = which[n], 2 * n + 2
        if n + 1 < len(which):
            prefetch(graph.neighbours, found.slots[which[n + 1], 0], 0)
        for j in range(probes.offsets[q], probes.offsets[q + 1]):
            walker.probed[probes.cells[j]] = mark
        for j in range(beam.slots.shape[1]):
            seeded = j < found.slots.shape[1]
            beam.distances[0, j] = found.distances[q, j] if seeded else np.inf
            beam.slots[0, j] = found.slots[q, j] if seeded else -1
        _copy(found, q, walker.kept, only)
        measured = _walk_one(tags, graph, queries, q, mark, found, walker)
        if measured < 0:
            walker.stuck[n] = True
            _copy(walker.kept, only, found, q)
        else:
            total += measured
    return total


@inner
def _walk_one(
    tags: np.ndarray,
    graph: Graph,
    queries: Queries,
    q: int,
    mark: int,
    found: Shortlist,
    walker: _Walker,
) -> int:
    beam, measured, j = walker.beam, 0, 0
    width, dimensions = beam.slots.shape[1], graph.vectors.rows.shape[1]
    while j < width and beam.slots[0, j] >= 0:
        here = beam.slots[0, j]
        if walker.marks[here] == mark + 1:
            j += 1
            continue
        walker.marks[here], j, count, blocked = mark + 1, 0, 0, False
        for edge in range(graph.neighbours.shape[1]):
            slot = graph.neighbours[here, edge]
            if slot < 0:
                continue
            cell = graph.cell_of_block[slot // LANES]
            if walker.probed[cell] == mark or walker.marks[slot] >= mark:
                continue
            if not graph.loaded[cell]:
                walker.wanted[cell] = blocked = True
            walker.marks[slot], walker.fresh[count] = mark, slot
            count += 1
            for d in range(0, dimensions + LANES - 1, LANES):
                prefetch(graph.vectors.rows, slot, d)
        if blocked:
            return -1
        measured += count
        for i in range(count):
            slot = walker.fresh[i]
            distance = distance_to(graph.vectors, slot, queries.rows, q, walker.delta)
            if distance > beam.distances[0, width - 1] and distance > found.distances[q, -1]:
                continue
            if tags[slot, ID] >= 0 and (queries.skip[q] < 0 or tags[slot, GROUP] != queries.skip[q]):
                offer(beam, np.int64(0), distance, slot, tags)
                offer(found, q, distance, slot, tags)
    return measured

"""A shard's neighbour graph, by NN-descent (Dong, Charikar and Li, 2011).

It starts from each vector's nearest in the cells around it. Then, round by round, each vector tries the
neighbours of its neighbours, along the edges in both directions, until few lists change.
"""

import numpy as np

from dpatch.kernels.blocks import ID, Cells, pack, padded, unpack
from dpatch.kernels.jit import compiled
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Probes, Queries
from dpatch.kernels.shortlist import Shortlist, offer
from dpatch.kernels.simd import LANES
from dpatch.kernels.simd_rows import squared_gap

DEGREE = 12

# The cells that a vector starts from.
FIRST_CELLS = 3

# The descent ends when a round changes less than this share of the edges.
_MOST_ROUNDS, _SETTLED = 4, 0.02


def neighbour_graph(cells: Cells, centres: np.ndarray) -> np.ndarray:
    """(slots, DEGREE) int32: the slots nearest to each slot, padded with −1."""
    vectors, filled = unpack(cells.blocks), cells.tags[:, ID] >= 0
    queries, count = Queries.of(vectors), min(FIRST_CELLS, len(centres))
    scanned = scan(pack(centres), queries, count).slots
    found = scan(cells, queries, DEGREE + 1, Probes.of(filled * count, scanned[filled].ravel()))
    cell_of_block = np.repeat(np.arange(len(centres), dtype=np.int32), np.diff(cells.starts) // LANES)
    for _ in range(_MOST_ROUNDS):
        edges = _both_ways(found.slots)
        if (
            _descend(padded(vectors), cells.tags, edges, scanned, cell_of_block, found)
            < _SETTLED * found.slots.size
        ):
            break
    others = np.argsort(found.slots == np.arange(len(vectors))[:, None], axis=1, kind="stable")[:, :DEGREE]
    return np.take_along_axis(found.slots, others, axis=1)


@compiled
def _both_ways(nearest: np.ndarray) -> np.ndarray:
    """Each slot's nearest, then as many of those that list it, the nearer first; padded with −1."""
    count, k = nearest.shape
    edges, used = np.full((count, 2 * k), -1, np.int32), np.full(count, k, np.int32)
    for rank in range(k):
        for slot in range(count):
            other = edges[slot, rank] = nearest[slot, rank]
            if other >= 0 and other != slot and used[other] < 2 * k:
                edges[other, used[other]] = slot
                used[other] += 1
    return edges


@compiled
def _descend(
    vectors: np.ndarray,
    tags: np.ndarray,
    edges: np.ndarray,
    scanned: np.ndarray,
    cell_of_block: np.ndarray,
    found: Shortlist,
) -> int:
    """One round. Returns the number of edges that it changed."""
    tried, known = np.full(len(vectors), -1, np.int32), np.full(len(cell_of_block), -1, np.int32)
    changed = 0
    for slot in range(len(vectors)):
        for cell in scanned[slot]:
            known[cell] = slot
        for listed in found.slots[slot]:
            if listed >= 0:
                tried[listed] = slot
        for neighbour in edges[slot]:
            for j in range(edges.shape[1] if neighbour >= 0 else 0):
                other = edges[neighbour, j]
                if other < 0 or tried[other] == slot or known[cell_of_block[other // LANES]] == slot:
                    continue
                tried[other] = slot
                distance = squared_gap(vectors, other, vectors, slot)
                changed += distance < found.distances[slot, -1]
                offer(found, slot, distance, other, tags)
    return changed

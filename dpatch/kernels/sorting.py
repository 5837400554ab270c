"""The scan for very many neighbours, where sorting all distances beats keeping a list in order."""

import numpy as np

from dpatch.kernels.blocks import GROUP, ID, padded
from dpatch.kernels.jit import compiled
from dpatch.kernels.scores import Probes, Queries, Source, difference_room, distance_to
from dpatch.kernels.shortlist import Shortlist

# From this many neighbours on.
MANY = 400


@compiled
def _distances(
    source: Source,
    tags: np.ndarray,
    starts: np.ndarray,
    cells: np.ndarray,
    queries: Queries,
    q: int,
    delta: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    size = 0
    for cell in cells:
        size += starts[cell + 1] - starts[cell]
    distances, slots, count = np.empty(size, np.float32), np.empty(size, np.int32), 0
    for cell in cells:
        for slot in range(starts[cell], starts[cell + 1]):
            if tags[slot, ID] >= 0 and (queries.skip[q] < 0 or tags[slot, GROUP] != queries.skip[q]):
                distances[count], slots[count] = distance_to(source, slot, queries.rows, q, delta), slot
                count += 1
    return distances[:count], slots[:count]


def sorting_scan(
    source: np.ndarray, tags: np.ndarray, starts: np.ndarray, queries: Queries, k: int, probes: Probes | None
) -> Shortlist:
    """As `scan`. `source` holds the vectors in blocks, or row by row."""
    found, delta = Shortlist.empty(len(queries.rows), k), difference_room(queries.rows.shape[2])
    queries = queries._replace(rows=padded(queries.rows))
    every = np.arange(len(starts) - 1, dtype=np.uint32)
    for q in range(len(queries.rows)):
        cells = every if probes is None else probes.cells[probes.offsets[q] : probes.offsets[q + 1]]
        distances, slots = _distances(Source.of(source), tags, starts, cells, queries, q, delta)
        if len(slots) > k:
            near = np.flatnonzero(distances <= np.partition(distances, k - 1)[k - 1])
            distances, slots = distances[near], slots[near]
        order = np.argsort(distances)
        if not np.diff(distances[order]).all():
            order = np.lexsort((tags[slots, ID], distances))
        found.distances[q, : len(order)], found.slots[q, : len(order)] = (
            distances[order[:k]],
            slots[order[:k]],
        )
    return found

"""A shard's neighbour graph, built by pynndescent and kept as a plain array."""

import threading
import warnings

import numpy as np

from dpatch.kernels.blocks import ID, Cells, pack, unpack
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Queries

DEGREE = 12

# Below this, comparing all pairs is quicker than NN-descent.
_ALL_PAIRS = 256

# Numba's fallback threading layer aborts the process when two threads enter parallel code.
_one_at_a_time = threading.Lock()


def neighbour_graph(cells: Cells, seed: int) -> np.ndarray:
    """(slots, DEGREE) int32: the slots nearest to each slot, padded with −1.

    Copies of a vector share one node, the one with the lowest id; else they would list only each other.
    """
    slots = np.flatnonzero(cells.tags[:, ID] >= 0)
    vectors = unpack(cells.blocks)
    slots = slots[np.argsort(cells.tags[slots, ID], kind="stable")]
    as_bytes = vectors[slots].view(f"V{vectors.itemsize * vectors.shape[1]}")[:, 0]
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    # In slot order, neighbours lie close together in memory, which speeds NN-descent up.
    nodes, rank = np.unique(slots[first], return_inverse=True)
    found = _nearest_nodes(vectors[nodes], seed)
    others = np.argsort(found == np.arange(len(nodes))[:, None], axis=1, kind="stable")[:, :DEGREE]
    found = np.take_along_axis(found, others, axis=1)
    graph = np.full((len(vectors), DEGREE), -1, np.int32)
    graph[slots] = np.where(found >= 0, nodes[found], -1)[rank[inverse]]
    return graph


def _nearest_nodes(vectors: np.ndarray, seed: int) -> np.ndarray:
    if len(vectors) < _ALL_PAIRS:
        return scan(pack(vectors), Queries.of(vectors), DEGREE + 1).slots
    with _one_at_a_time, warnings.catch_warnings():
        import pynndescent  # Takes seconds, so only where a graph is built.

        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        built = pynndescent.NNDescent(
            vectors, n_neighbors=DEGREE + 1, n_trees=2, n_iters=1, random_state=seed, n_jobs=1
        )
        return built.neighbor_graph[0]

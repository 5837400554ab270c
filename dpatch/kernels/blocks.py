"""Vectors laid out for the tile kernel, and their products with rows.

A block holds 16 vectors, dimension-major, and one more row for a bias: shape (D + 1, 16). With the
bias −‖x‖²/2 the kernel gives the score s = q·x − ‖x‖²/2, and ‖q − x‖² = ‖q‖² − 2s. A vector's place
among the blocks is its *slot*.
"""

import math
from typing import NamedTuple

import numpy as np

from dpatch.kernels.jit import compiled, inlined, inner, plain
from dpatch.kernels.simd import LANES, OCTET, TILE_ROWS, full_tile, short_tile

# The bias of a slot that holds nothing. It is finite, so that differences of it are too.
VACANT = np.float32(-1e32)

# Past this magnitude a squared norm could be taken for VACANT.
LARGEST_VALUE = 1e12

# Columns of the tags of a vector. An id of −1 marks a vacant slot.
ID, LABEL, GROUP = range(3)

# Cells of a flat layout, small enough to stay in the second-level cache.
FLAT_CELL = 512


class Cells(NamedTuple):
    """Vectors in groups that are scanned as a whole."""

    blocks: np.ndarray  # (slots / 16, D + 1, 16) float32
    tags: np.ndarray  # (slots, 3) int64
    starts: np.ndarray  # (cells + 1,) int64: each cell's first slot, a multiple of 16


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array that starts on a cache line."""
    size = math.prod(shape)
    room = np.empty(size + LANES, np.float32)
    skip = -room.ctypes.data % 64 // 4
    return room[skip : skip + size].reshape(shape)


def padded(rows: np.ndarray) -> np.ndarray:
    """With zeros along the last axis, up to a multiple of 8."""
    if missing := -rows.shape[-1] % OCTET:
        return np.concatenate([rows, np.zeros((*rows.shape[:-1], missing), rows.dtype)], axis=-1)
    return rows


def numbered(count: int) -> np.ndarray:
    """Tags for vectors that have nothing but their row number."""
    tags = np.zeros((count, 3), np.int64)
    tags[:, ID] = np.arange(count)
    return tags


def flat_sizes(count: int) -> np.ndarray:
    return np.diff(np.arange(0, count, FLAT_CELL), append=count)


def pack(vectors: np.ndarray, tags: np.ndarray | None = None, sizes: np.ndarray | None = None) -> Cells:
    """Lay out `vectors` (n, D) in consecutive cells of the given sizes, or in a flat layout."""
    count, dimensions = vectors.shape
    if sizes is None:
        sizes = flat_sizes(count)
    tags = numbered(count) if tags is None else plain(tags, np.int64)
    slot_vectors, slot_tags, starts = into_slots(
        plain(vectors), tags, np.arange(count), plain(sizes, np.int64)
    )
    blocks = aligned((len(slot_tags) // LANES, dimensions + 1, LANES))
    fill(blocks, slot_vectors, slot_tags)
    return Cells(blocks, slot_tags, starts)


def into_slots(
    vectors: np.ndarray, tags: np.ndarray, order: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The rows in this order as consecutive cells, each filled up with vacant slots; and the cells' starts."""
    starts = np.append(0, np.cumsum(sizes + -sizes % LANES, dtype=np.int64))
    filled = np.arange(starts[-1]) < np.repeat(starts[:-1] + sizes, np.diff(starts))
    rows = np.zeros(len(filled), np.int64)
    rows[filled] = order
    slot_vectors, slot_tags = vectors.take(rows, axis=0), tags.take(rows, axis=0)
    slot_vectors[~filled], slot_tags[~filled] = 0, -1
    return slot_vectors, slot_tags, starts


@inner
def fill(blocks: np.ndarray, vectors: np.ndarray, tags: np.ndarray) -> None:
    """Write the vector of each slot into the blocks."""
    dimensions = vectors.shape[1]
    for block in range(len(blocks)):
        for lane in range(LANES):
            slot, norm = np.uint64(block * LANES + lane), 0.0
            for d in range(dimensions):
                blocks[block, d, lane] = vectors[slot, d]
                norm += np.float64(vectors[slot, d]) ** 2
            blocks[block, dimensions, lane] = -norm / 2 if tags[slot, ID] >= 0 else VACANT


def unpack(blocks: np.ndarray) -> np.ndarray:
    """The vector of every slot: (slots, D)."""
    return plain(blocks[:, :-1].transpose(0, 2, 1)).reshape(-1, blocks.shape[1] - 1)


@inlined
def score_rows(
    rows: np.ndarray, which: np.ndarray, used: int, blocks: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Score rows[which[:used]] against the slots start..stop, into out[:used, : stop - start].

    `which` and `out` need one spare row. A score does not depend on the rows beside it.
    """
    first, count, at = start // LANES, (stop - start) // LANES, 0
    while used - at >= TILE_ROWS - 1:
        which[used] = which[0]
        full_tile(rows, which, at, blocks, first, count, out)
        at += TILE_ROWS
    while at < used:
        which[used] = which[0]
        short_tile(rows, which, at, blocks, first, count, out)
        at += 2


class Linear:
    """The map x → x·matrix + bias, for a matrix (P, D). Unlike BLAS, it rounds a row the same in any batch."""

    def __init__(self, matrix: np.ndarray, bias: np.ndarray | float = 0.0) -> None:
        self.outputs = matrix.shape[1]
        self.blocks = pack(matrix.T).blocks
        padded = np.zeros(len(self.blocks) * LANES, np.float32)
        padded[: self.outputs] = bias
        self.blocks[:, -1] = padded.reshape(-1, LANES)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return _product(plain(rows), self.blocks, self.outputs)


@compiled
def _product(rows: np.ndarray, blocks: np.ndarray, outputs: int) -> np.ndarray:
    result = np.empty((len(rows), outputs), np.float32)
    slots = len(blocks) * LANES
    which = np.empty(TILE_ROWS + 1, np.int64)
    scores = np.empty((TILE_ROWS + 1, slots), np.float32)
    for first in range(0, len(rows), TILE_ROWS):
        used = min(TILE_ROWS, len(rows) - first)
        for r in range(used):
            which[r] = first + r
        score_rows(rows, which, used, blocks, np.int64(0), slots, scores)
        for r in range(used):
            for d in range(outputs):
                result[first + r, d] = scores[r, d]
    return result

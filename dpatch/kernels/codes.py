"""Cells whose vectors are also held as bytes, for a first pass that is three times as fast as one in floats.

A vector x is coded as the rounded multiple of its offset y = x − c from its cell's centre. A block of 16
vectors is (W + 2, 16) words: W = ⌈D/4⌉ lines of bytes, a line that cancels the raise of a query's bytes,
and the bias −‖y‖²/2, of y as rounded. The bytes of a vacant slot are arbitrary.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import ID, VACANT, Cells, aligned, unpack
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.simd import LANES, OCTET
from dpatch.kernels.simd_bytes import REACH, round_to_bytes, subtract

# The longest that a vector of bytes may be, for a sum of products to stay within 16 bits. Rounding adds up to
# half a unit in each dimension, and is allowed at least 8 in all.
_LONGEST, _LEAST_ROUNDING = 180, 8

# Columns of the measures of a cell: the largest ‖y‖, the value of one unit of a byte, the largest rounding.
RADIUS, STEP, LOSS = range(3)


class Codes(NamedTuple):
    vectors: np.ndarray  # (slots, D rounded up to 8) float32
    tags: np.ndarray  # as in `Cells`
    starts: np.ndarray
    blocks: np.ndarray  # (slots / 16, W + 2, 16) int32
    centres: np.ndarray  # (cells, D rounded up to 8) float32
    measures: np.ndarray  # (cells, 3) float32

    @staticmethod
    def blank(starts: np.ndarray, dimensions: int) -> "Codes":
        """Fill in the vectors and tags of a cell, then `encode` it."""
        slots, cells, width = int(starts[-1]), len(starts) - 1, dimensions + -dimensions % OCTET
        blocks = aligned((slots // LANES, -(-dimensions // 4) + 2, LANES)).view(np.int32)
        centres, measures = np.zeros((cells, width), np.float32), np.zeros((cells, 3), np.float32)
        return Codes(
            aligned((slots, width)), np.empty((slots, 3), np.int64), starts, blocks, centres, measures
        )

    @staticmethod
    def of(cells: Cells) -> "Codes":
        codes = Codes.blank(cells.starts, cells.blocks.shape[1] - 1)
        codes.vectors[:], codes.tags[:] = padded(unpack(cells.blocks)), cells.tags
        codes.encode(np.arange(len(codes.centres)))
        return codes

    def encode(self, cells: np.ndarray) -> None:
        offset = np.empty((1, self.vectors.shape[1]), np.float32)
        _encode(self, cells, self.blocks.view(np.float32), offset, np.empty((1, offset.size // 4), np.int32))


def padded(rows: np.ndarray) -> np.ndarray:
    """With zeros along the last axis, up to a multiple of 8."""
    if missing := -rows.shape[-1] % OCTET:
        return np.concatenate([rows, np.zeros((*rows.shape[:-1], missing), rows.dtype)], axis=-1)
    return rows


@inlined
def step_for(squared: float, pair_squared: float, width: int) -> np.float32:
    """The finest unit for a vector with these squared lengths: its own, and its longest pair's."""
    longest = _LONGEST - max(np.sqrt(width) / 2, _LEAST_ROUNDING)
    return np.sqrt(
        max(squared * np.float32(1 / longest**2), pair_squared * np.float32(1 / REACH**2), np.float32(1e-36))
    )


@inlined
def rounded(
    rows: np.ndarray, row: int, step: float, words: np.ndarray, place: int
) -> tuple[np.float32, np.float32]:
    """Write a row to words[place]. Returns its squared length as rounded, and the length of what it lost."""
    kept, lost = round_to_bytes(rows, row, np.float32(1) / step, words, place)
    # The hundredth of a unit covers the floats' own rounding.
    return kept * (step * step), (np.sqrt(lost) + np.float32(0.01)) * step


@inner
def _encode(
    codes: Codes, cells: np.ndarray, floats: np.ndarray, offset: np.ndarray, words: np.ndarray
) -> None:
    vectors, tags, depth = codes.vectors, codes.tags, codes.blocks.shape[1] - 2
    for cell in cells:
        start, stop, count = codes.starts[cell], codes.starts[cell + 1], 0
        for slot in range(start, stop):
            if tags[slot, ID] >= 0:
                count += 1
                for d in range(vectors.shape[1]):
                    codes.centres[cell, d] += vectors[slot, d]
        for d in range(vectors.shape[1]):
            codes.centres[cell, d] /= max(count, 1)
        longest = longest_pair = worst = np.float32(0)
        for slot in range(start, stop):
            if tags[slot, ID] >= 0:
                squared, pair = subtract(vectors, slot, codes.centres, cell, offset, 0)
                longest, longest_pair = max(longest, squared), max(longest_pair, pair)
        step = step_for(longest, longest_pair, vectors.shape[1])
        for slot in range(start, stop):
            block, lane = slot // LANES, slot % LANES
            if tags[slot, ID] >= 0:
                subtract(vectors, slot, codes.centres, cell, offset, 0)
                squared, lost = rounded(offset, 0, step, words, 0)
                floats[block, depth + 1, lane], worst = -squared / 2, max(worst, lost)
                _place(words, codes.blocks, block, lane)
            else:
                floats[block, depth + 1, lane] = VACANT
        codes.measures[cell, RADIUS], codes.measures[cell, STEP] = np.sqrt(longest), step
        codes.measures[cell, LOSS] = worst


@inlined
def _place(words: np.ndarray, blocks: np.ndarray, block: int, lane: int) -> None:
    """Write raised bytes as signed ones, and what each of the two sums must start from to cancel a query's raise."""
    depth, lower, upper = blocks.shape[1] - 2, 0, 0
    for w in range(depth):
        word = 0
        for shift in range(0, 32, 8):
            byte = (words[0, w] >> shift & 255) - REACH
            word |= (byte & 255) << shift
            lower, upper = lower + byte * (shift < 16), upper + byte * (shift >= 16)
        blocks[block, w, lane] = word
    blocks[block, depth, lane] = -REACH * lower & 0xFFFF | -REACH * upper << 16

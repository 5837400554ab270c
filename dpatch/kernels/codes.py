"""Cells whose vectors are also held as bytes, for a first pass that is three times as fast as one in floats.

A vector x is coded as the rounded multiple of its offset y = x − c from its cell's centre. A block of 16
vectors is in lines of 16 words: ⌈D/4⌉ of bytes, one for each strand that cancels the raise of a query's bytes,
and the bias −‖y‖²/2, of y as rounded.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import ID, VACANT, Cells, aligned, padded, unpack
from dpatch.kernels.jit import inlined, inner
from dpatch.kernels.party import Party, measure_party, round_party
from dpatch.kernels.simd import LANES, OCTET, span_max
from dpatch.kernels.simd_bytes import FUSED, ONE_STRAND, REACH, start_lines
from dpatch.kernels.simd_rows import subtract

_SIGNS, _STRANDS = 0x80808080, start_lines(ONE_STRAND + 1)

# Columns of the measures of a cell: the largest ‖y‖, the value of one unit of a byte, the largest rounding.
RADIUS, STEP, LOSS = range(3)


class Codes(NamedTuple):
    vectors: np.ndarray  # (slots, D rounded up to 8) float32
    tags: np.ndarray  # as in `Cells`
    starts: np.ndarray
    blocks: np.ndarray  # (slots / 16, lines, 16) int32
    centres: np.ndarray  # (cells, D rounded up to 8) float32
    measures: np.ndarray  # (cells, 3) float32

    @staticmethod
    def blank(starts: np.ndarray, dimensions: int) -> "Codes":
        """Fill in the vectors and tags of a cell, then `encode` it."""
        slots, cells, width = int(starts[-1]), len(starts) - 1, dimensions + -dimensions % OCTET
        words = -(-dimensions // 4)
        blocks = aligned((slots // LANES, words + start_lines(words) + 1, LANES)).view(np.int32)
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
        _encode(self, cells, self.blocks.view(np.float32), Party.of(self.vectors.shape[1]))


@inner
def _encode(codes: Codes, cells: np.ndarray, floats: np.ndarray, party: Party) -> None:
    vectors, tags, lanes = codes.vectors, codes.tags, party.lanes[0]
    for cell in cells:
        start, stop, count = codes.starts[cell], codes.starts[cell + 1], 0
        for slot in range(start, stop):
            if tags[slot, ID] >= 0:
                count += 1
                subtract(codes.centres, cell, vectors, slot, -1, codes.centres, cell)
        for d in range(vectors.shape[1]):
            codes.centres[cell, d] /= max(count, 1)
        longest = step = worst = np.float32(0)
        for first in range(start, stop, LANES):
            _offsets(codes, cell, first, party)
            measure_party(party, LANES)
            longest = max(longest, span_max(lanes.squared, 0, 0, LANES))
            step = max(step, span_max(lanes.step, 0, 0, LANES))
        for lane in range(LANES):
            party.near[lane], lanes.step[lane] = lane, step
        for block in range(start // LANES, stop // LANES):
            _offsets(codes, cell, block * LANES, party)
            round_party(party, LANES)
            worst = max(worst, span_max(lanes.lost, 0, 0, LANES))
            for lane in range(LANES):
                is_filled = tags[block * LANES + lane, ID] >= 0
                floats[block, -1, lane] = -lanes.kept[lane] / 2 if is_filled else VACANT
            _place(party.words, codes.blocks, block)
        codes.measures[cell, RADIUS], codes.measures[cell, STEP] = np.sqrt(longest), step
        codes.measures[cell, LOSS] = worst


@inlined
def _offsets(codes: Codes, cell: int, first: int, party: Party) -> None:
    """Of 16 slots. A vacant one gets zeros."""
    for lane in range(LANES):
        if codes.tags[first + lane, ID] >= 0:
            subtract(codes.vectors, first + lane, codes.centres, cell, 1, party.offsets, lane)
        else:
            subtract(codes.centres, cell, codes.centres, cell, 1, party.offsets, lane)


@inlined
def _place(words: np.ndarray, blocks: np.ndarray, block: int) -> None:
    """Write raised bytes as signed ones, and what the sums must start from to cancel a query's raise."""
    strands = _STRANDS if blocks.shape[1] > ONE_STRAND + 2 else 1
    depth = blocks.shape[1] - 1 - strands
    for lane in range(LANES):
        for strand in range(strands):
            lower = upper = 0
            for w in range(np.uint64(strand), np.uint64(depth), np.uint64(strands)):
                word = words[lane, w]
                lower += (word & 255) + (word >> 8 & 255) - 2 * REACH
                upper += (word >> 16 & 255) + (word >> 24 & 255) - 2 * REACH
                # Each byte less REACH, with no borrow from the next.
                blocks[block, w, lane] = ((word | _SIGNS) - REACH * 0x01010101) ^ (~word & _SIGNS)
            halves = -REACH * lower & 0xFFFF | -REACH * upper << 16
            blocks[block, depth + strand, lane] = -REACH * (lower + upper) if FUSED else halves

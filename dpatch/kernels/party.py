"""Rounding 16 vectors to bytes together, so that each step on their lengths is one vector instruction.

Loops over the party run to `len(party.near)`: the compiler would unroll one of a known length, and not vectorise it.
"""

from typing import NamedTuple

import numpy as np

from dpatch.kernels.blocks import aligned
from dpatch.kernels.jit import inlined
from dpatch.kernels.simd import LANES
from dpatch.kernels.simd_bytes import MOST_DIMENSIONS, ONE_STRAND, REACH, round_to_bytes
from dpatch.kernels.simd_rows import fold_maxima, fold_sums, note_squares

# The longest that the bytes of one sum may be, as a vector, for their products to stay within 16 bits: 180, less
# what rounding may add.
_LONGEST = 172

# A number for each of the party. As fields of one record, the compiler knows that they do not overlap.
_LANES = np.dtype(
    [
        (name, np.float32, LANES)
        for name in (
            "squared",  # length
            "step",  # the value of one unit of a byte
            "scale",
            "kept",  # the squared length as rounded
            "lost",  # the length of what was rounded off
            # For a query's scores in a cell:
            "ceiling",
            "blur",
            "below",
            "above",
            "least",
            # In the order of `near`:
            "gain",
            "top",
        )
    ]
)


class Party(NamedTuple):
    offsets: np.ndarray  # (16, D rounded up to 8): the vectors
    near: np.ndarray  # those that are to be rounded
    words: np.ndarray  # their bytes
    lanes: np.ndarray  # one record
    sums: np.ndarray  # (16, 16), twice: lanes that wait to be folded
    more: np.ndarray

    @staticmethod
    def of(width: int) -> "Party":
        room = aligned((2 * LANES + _LANES.itemsize // (4 * LANES), LANES))
        room[:] = 0
        return Party(
            aligned((LANES, width)),
            np.empty(LANES, np.uint32),
            aligned((LANES, MOST_DIMENSIONS // 4)).view(np.int32),
            room[2 * LANES :].reshape(-1).view(_LANES),
            room[:LANES],
            room[LANES : 2 * LANES],
        )


@inlined
def measure_party(party: Party, count: int) -> None:
    """Give the first `count` their lengths, and their finest steps."""
    lanes, share = party.lanes[0], np.float32((REACH / _LONGEST) ** 2)
    whole = share * np.float32(party.offsets.shape[1] <= 4 * ONE_STRAND)
    for i in range(count):
        note_squares(party.offsets, i, share, party.sums, party.more)
    fold_sums(party.sums, lanes.squared)
    fold_maxima(party.more, lanes.step)
    for i in range(len(party.near)):
        longest = max(lanes.squared[i] * whole, lanes.step[i], np.float32(1e-32))
        lanes.step[i] = np.sqrt(longest) * np.float32(1 / REACH)


@inlined
def round_party(party: Party, count: int) -> None:
    """Round the first `count` of `near` in their steps."""
    lanes = party.lanes[0]
    for i in range(len(party.near)):
        lanes.scale[i] = np.float32(1) / lanes.step[i]
    for j in range(count):
        i = party.near[j]
        round_to_bytes(party.offsets, i, lanes.scale[i], party.words, j, party.sums, party.more)
    fold_sums(party.sums, lanes.kept)
    fold_sums(party.more, lanes.lost)
    for i in range(len(party.near)):
        lanes.kept[i] *= lanes.step[i] * lanes.step[i]
        # The hundredth of a unit covers the floats' own rounding.
        lanes.lost[i] = (np.sqrt(lanes.lost[i]) + np.float32(0.01)) * lanes.step[i]

"""Many neighbours, for which a list in order would cost k steps for each entry.

A query's ceilings collect in a pool, which is cut back to about the k lowest whenever it is full. The queue has
room for all that is scanned, and is settled once: measured cell by cell, and then sorted for each query.
"""

import numpy as np

from dpatch.kernels.blocks import ID
from dpatch.kernels.jit import compiled, inlined, inner
from dpatch.kernels.picking import reached_by
from dpatch.kernels.shortlist import Shortlist
from dpatch.kernels.sieve import Sieve, settle
from dpatch.kernels.simd import LANES

_HALVINGS = 12


@inlined
def pool(sieve: Sieve, q: int, count: int) -> None:
    """Take in the first `count` of the sieve's `tops`. They are negated, so that the best is the largest."""
    pools, used, ceiling = sieve.pools, sieve.pooled[q], sieve.ceilings[q, 0]
    k = sieve.found.slots.shape[1]
    for n in range(count):
        pools[q, np.uint64(used)] = -sieve.tops[0, n]
        used += sieve.tops[0, n] < ceiling
        if used == pools.shape[1] or (n + 1 == count and used >= k and ceiling == np.inf):
            used, ceiling = _cut(pools, q, used, k)
    sieve.pooled[q], sieve.ceilings[q, 0] = used, ceiling


@inner
def _cut(pools: np.ndarray, q: int, used: int, k: int) -> tuple[int, np.float32]:
    """Returns how many are left, and a ceiling under which k of them lie."""
    lowest = top = pools[q, 0]
    for j in range(np.uint64(used)):
        lowest, top = min(lowest, pools[q, j]), max(top, pools[q, j])
    for j in range(used, used + -used % LANES):
        pools[q, j] = -np.inf
    least, kept = reached_by(k, pools, q, used + -used % LANES, lowest, top, _HALVINGS), 0
    for j in range(np.uint64(used)):
        value = pools[q, np.uint64(kept)] = pools[q, j]
        kept += value >= least
    # Ties may fill it. Dropping any only leaves a later ceiling higher.
    return min(kept, k + k // 2), -least


@inner
def _cut_all(sieve: Sieve) -> None:
    k = sieve.found.slots.shape[1]
    for q in range(len(sieve.pools)):
        if sieve.pooled[q] >= k:
            sieve.ceilings[q, 0] = _cut(sieve.pools, q, sieve.pooled[q], k)[1]


@compiled
def _by_query(queue: np.ndarray, bits: np.ndarray, queries: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each query's hits start, and their keys: the bits of a distance, and then a slot."""
    offsets, keys = np.zeros(queries + 2, np.int64), np.empty(len(bits), np.int64)
    for i in range(len(bits)):
        offsets[queue[0, i] + 2] += 1
    for q in range(queries):
        offsets[q + 2] += offsets[q + 1]
    for i in range(len(bits)):
        q = queue[0, i] + 1
        keys[np.uint64(offsets[q])] = np.int64(bits[i]) << 32 | np.int64(queue[1, i])
        offsets[q] += 1
    return offsets[:-1], keys


@compiled
def _tied(keys: np.ndarray) -> np.ndarray:
    """The places whose distance is also that of the one before or after."""
    places, count = np.empty(len(keys), np.int64), 0
    for i in range(1, len(keys)):
        if keys[i] >> 32 == keys[i - 1] >> 32:
            count += count == 0 or places[count - 1] != i - 1
            places[count - 1], places[count], count = i - 1, i, count + 1
    return places[:count]


@inner
def _list(offsets: np.ndarray, keys: np.ndarray, bits: np.ndarray, slots: np.ndarray) -> None:
    for q in range(len(slots)):
        own = keys[offsets[q] : offsets[q + 1]]
        for j in range(min(len(own), slots.shape[1])):
            bits[q, j], slots[q, j] = own[j] >> 32, own[j] & 0xFFFFFFFF


def finish(sieve: Sieve, waiting: int) -> Shortlist:
    """The lists, after the last cell. With few neighbours, they are in order already."""
    found = sieve.found
    if not len(sieve.pools):
        settle(sieve, waiting)
        return found
    _cut_all(sieve)
    distances = sieve.floors[: settle(sieve, waiting)]
    offsets, keys = _by_query(sieve.queue, distances.view(np.int32), len(found.slots))
    several = np.flatnonzero(np.diff(offsets) > 1)
    for start, stop in zip(offsets[several].tolist(), offsets[several + 1].tolist(), strict=True):
        keys[start:stop].sort()
    # Ties go to the lowest id.
    tied = _tied(keys)
    own = keys[tied]
    keys[tied] = own[
        np.lexsort((sieve.tags[own & 0xFFFFFFFF, ID], own >> 32, offsets.searchsorted(tied, "right")))
    ]
    _list(offsets, keys, found.distances.view(np.int32), found.slots)
    return found

"""The nearest of many centres, without looking at most of them.

Each centre belongs to the nearest of a few hubs. A query first scans the centres of its own hub. Those of
another hub lie beyond the plane halfway between the two, so it scans them only if that plane is near enough.
"""

import numpy as np

from dpatch.kernels.blocks import ID, Linear, numbered, pack
from dpatch.kernels.byte_scan import LIKELY, WORST, ByteScan
from dpatch.kernels.codes import Codes
from dpatch.kernels.jit import compiled, plain
from dpatch.kernels.scan import scan
from dpatch.kernels.scores import Queries
from dpatch.kernels.sieve import Wanted
from dpatch.kernels.simd_bytes import MOST_DIMENSIONS

# From how many centres on hubs pay, and the centres of one hub.
_MANY, _HUB = 400, 256

_LLOYD_STEPS = 4

# Queries that visit the hubs together.
_SWEEP = 4096


class Centres:
    def __init__(self, centres: np.ndarray) -> None:
        centres = plain(centres)
        self._flat, self._codes = pack(centres), None
        if len(centres) < _MANY or centres.shape[1] > MOST_DIMENSIONS:
            return
        hubs = centres[::_HUB]
        for step in range(_LLOYD_STEPS + 1):
            used, homes, sizes = np.unique(
                Centres(hubs).nearest(centres)[0], return_inverse=True, return_counts=True
            )
            order, hubs = np.argsort(homes, kind="stable"), hubs[used]
            if step < _LLOYD_STEPS:
                hubs = plain(np.add.reduceat(centres[order], np.cumsum(sizes) - sizes) / sizes[:, None])
        self._codes = Codes.of(pack(centres[order], numbered(len(centres))[order], sizes))
        norms = np.einsum("hd,hd->h", hubs, hubs, dtype=np.float64)
        self._score_hubs, self._longest = Linear(hubs.T, -norms / 2), np.float32(norms.max() ** 0.5)
        self._apart = plain([np.linalg.norm(hubs - hub, axis=1) for hub in hubs])

    def nearest(self, vectors: np.ndarray, reach: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """For each of `vectors` (n, D), the number of its nearest centre and the squared distance.

        With a `reach` under 1, only planes within that share of the best distance so far are crossed. The
        few vectors that then get their second nearest lie on a boundary.
        """
        if self._codes is None or not len(vectors):
            found = scan(self._flat, Queries.of(vectors), 1)
            return found.slots[:, 0], found.distances[:, 0]
        numbers, distances = np.empty(len(vectors), np.int32), np.empty(len(vectors), np.float32)
        for start in range(0, len(vectors), _SWEEP):
            rows = plain(vectors[start : start + _SWEEP])
            search = ByteScan(self._codes, Queries.of(rows), Wanted(1), WORST if reach >= 1 else LIKELY)
            gaps = self._score_hubs(rows)
            _to_planes(gaps, rows, self._apart, self._longest)
            search.visit(*_visitors(gaps, np.float32(-2), np.full(len(rows), -1, np.float32)))
            search.visit(*_visitors(gaps, np.float32(-1), search.ceilings * np.float32(reach)))
            found = search.finish()
            numbers[start : start + _SWEEP] = self._codes.tags[found.slots[:, 0], ID]
            distances[start : start + _SWEEP] = found.distances[:, 0]
        return numbers, distances


def nearest(vectors: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `vectors` (n, D), the number of its nearest centre and the squared distance."""
    return Centres(centres).nearest(vectors)


@compiled
def _to_planes(scores: np.ndarray, rows: np.ndarray, apart: np.ndarray, longest: float) -> None:
    """Turn each query's scores of the hubs into its least distance to their planes, and −1 for its own hub."""
    rounding = np.float32(1e-6 * (2 + np.sqrt(rows.shape[1])))
    for q in range(len(scores)):
        own, top, squared = 0, scores[q, 0], np.float32(0)
        for hub in range(scores.shape[1]):
            own, top = hub if scores[q, hub] > top else own, max(top, scores[q, hub])
        for d in range(rows.shape[1]):
            squared += rows[q, d] * rows[q, d]
        top -= rounding * (squared + longest * longest)
        for hub in range(scores.shape[1]):
            scores[q, hub] = max(top - scores[q, hub], np.float32(0)) / max(
                apart[own, hub], np.float32(1e-30)
            )
        scores[q, own] = -1


@compiled
def _visitors(gaps: np.ndarray, above: float, up_to: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hub by hub, the queries whose gap lies in this range: (firsts, lasts, members)."""
    count, hubs = gaps.shape
    edges, members, used = np.zeros(hubs + 1, np.int64), np.empty(gaps.size + 1, np.uint32), 0
    for hub in range(hubs):
        for q in range(count):
            members[np.uint64(used)] = q
            used += (gaps[q, hub] > above) & (gaps[q, hub] <= up_to[q])
        edges[hub + 1] = used
    return edges[:-1], edges[1:], members[:used]

"""How a collection is cut up: into regions by LBG, regions into shards, and each region into cells."""

import math
from typing import NamedTuple

import numpy as np

from dpatch.clustering import lbg
from dpatch.kernels.blocks import ID, LABEL, flat_sizes
from dpatch.kernels.centres import nearest
from dpatch.kernels.scores import Queries
from dpatch.kernels.simd_bytes import MOST_DIMENSIONS, MOST_TANGENTS

# Shards are planned this full, so that few overflow when the regions' true sizes are known.
_PLANNED_FILL = 0.78

# The largest cell, in multiples of the mean.
CELL_CAP = 2.5

_POWER_STEPS = 16


def is_coded(dimensions: int, tangents: int, worst_rounding: bool = False) -> bool:
    """Whether cells are scanned in bytes. With tangents, their worst rounding would hide too much."""
    return tangents <= (0 if worst_rounding else MOST_TANGENTS) and dimensions <= MOST_DIMENSIONS


class Layout(NamedTuple):
    regions: int
    shards: int  # as planned; one that overflows is cut again
    shard_size: int  # the most vectors in a shard
    cell_size: int  # the mean

    @staticmethod
    def of(count: int, shard_size: int, coded: bool) -> "Layout":
        """For `count` vectors. Regions and cells grow with √count, which keeps routing cheap.

        A scan in bytes costs less for each vector and more for each cell, so its cells are larger.
        """
        shard_size = shard_size or min(max(160_000, math.ceil(count / 1000 / _PLANNED_FILL)), 2_000_000)
        shards = 1 if count <= shard_size else math.ceil(count / shard_size / _PLANNED_FILL)
        least = 256 if coded else 128
        cell_size = int(min(np.clip(math.sqrt(count) / 32, least, 1024), max(shard_size // 8, 16)))
        regions = min(max(round(math.sqrt(8 * count / least)), 4 * shards), max(count // cell_size, 1))
        return Layout(regions, min(shards, regions), shard_size, cell_size)


def principal_order(vectors: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The rows in their order along the direction of most spread, as the power method finds it."""
    centred = vectors - np.average(vectors, axis=0, weights=weights)
    centred /= np.abs(centred).max() or 1
    along = centred @ centred[np.einsum("nd,nd->n", centred, centred).argmax()]
    for _ in range(_POWER_STEPS):
        along = centred @ ((along if weights is None else along * weights) @ centred)
        along /= np.abs(along).max() or 1
    return np.argsort(along, kind="stable")


def group_regions(centres: np.ndarray, weights: np.ndarray, groups: int) -> list[np.ndarray]:
    """Neighbouring regions in `groups` sets of about equal weight, by repeated halving."""
    if groups == 1:
        return [np.arange(len(centres))]
    order = principal_order(centres, weights + 1e-9)
    left = groups // 2
    cut = int(np.abs(np.cumsum(weights[order]) - weights.sum() * left / groups).argmin()) + 1
    cut = min(max(cut, left), len(order) - (groups - left))
    return [
        side[members]
        for side, count in ((order[:cut], left), (order[cut:], groups - left))
        for members in group_regions(centres[side], weights[side], count)
    ]


class Cut(NamedTuple):
    """One shard's cells."""

    order: np.ndarray  # of the rows
    sizes: np.ndarray  # (cells,)
    # If it is routed: the cells' `centres`, their `radii` and `spreads`, and `homes`, the region that each lies in.
    routing: dict[str, np.ndarray]


def cut_cells(
    vectors: np.ndarray, tags: np.ndarray, regions: np.ndarray, cell_size: int, rng: np.random.Generator
) -> Cut:
    """Cluster each region's vectors into cells of capped size, each sorted by label and id."""
    members, homes = [], []
    for rows in _partition(regions):
        count = round(len(rows) / cell_size)
        parts = [rows]
        if count > 1:
            local = vectors.take(rows, axis=0)
            local -= local.mean(axis=0)
            codebook = lbg.cluster(local, lbg.schedule(count, lbg.QUICK), rng, even=True)
            parts = [rows[part] for part in _partition(nearest(local, codebook.centres)[0])]
        capped = [cell for part in parts for cell in _capped(vectors, part, int(CELL_CAP * cell_size))]
        members += capped
        homes += [regions[rows[0]]] * len(capped)
    sizes = np.array([len(cell) for cell in members])
    order = np.concatenate(members)
    order = order[np.lexsort((tags[order, ID], tags[order, LABEL], np.repeat(np.arange(len(sizes)), sizes)))]
    centres, radii, spreads = map(
        np.array, zip(*(_measures(vectors.take(cell, axis=0)) for cell in members), strict=True)
    )
    return Cut(
        order,
        sizes,
        {"centres": centres, "radii": radii, "spreads": spreads, "homes": np.array(homes, np.int64)},
    )


def _measures(cell: np.ndarray) -> tuple[np.ndarray, float, float]:
    centre = cell.mean(axis=0)
    cell -= centre
    squared = np.einsum("nd,nd->n", cell, cell)
    return centre, np.sqrt(squared.max()), squared.mean()


def cells_within(queries: Queries, bounds: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """(queries, cells): which may hold a vector within a query's squared distance, by the triangle inequality."""
    rows, points = queries.rows.astype(np.float64), centres.astype(np.float64)
    squared = _squared_distances(rows[:, 0], points)
    for tangent in rows.transpose(1, 0, 2)[1:]:
        squared -= (tangent @ points.T - (tangent * rows[:, 0]).sum(axis=1, keepdims=True)) ** 2
    return squared <= 1.001 * (np.sqrt(bounds)[:, None] + radii) ** 2


def regions_within(
    vectors: np.ndarray, bounds: np.ndarray, own: np.ndarray, regions: np.ndarray
) -> np.ndarray:
    """(vectors, regions): which may hold a vector within a squared Euclidean distance.

    A region lies beyond the plane halfway between its centre and any other, such as a vector's `own` (n, D).
    """
    vectors, own, regions = (part.astype(np.float64) for part in (vectors, own, regions))
    apart = np.sqrt(np.maximum(_squared_distances(own, regions), 0))
    past_plane = 0.999 * _squared_distances(vectors, regions) - np.square(vectors - own).sum(
        axis=1, keepdims=True
    )
    return past_plane <= 2.002 * apart * np.sqrt(np.minimum(bounds, 1e38))[:, None]


def _squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """In float64, and a little low, so that rounding never parts a vector from its copy."""
    lengths = (points**2).sum(axis=1) + (rows**2).sum(axis=1, keepdims=True)
    return (1 - 1e-12) * lengths - 2 * rows @ points.T


def flat_cells(tags: np.ndarray) -> Cut:
    """The layout for exact search, which reads every cell anyway."""
    return Cut(np.lexsort((tags[:, ID], tags[:, LABEL])), flat_sizes(len(tags)), {})


def _partition(keys: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _capped(vectors: np.ndarray, rows: np.ndarray, cap: int) -> list[np.ndarray]:
    if len(rows) <= cap:
        return [rows]
    halves = np.array_split(rows[principal_order(vectors[rows])], 2)
    return [cell for half in halves for cell in _capped(vectors, half, cap)]

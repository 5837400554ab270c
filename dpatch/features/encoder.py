"""From points to vectors, a few hundred patches at a time, so that raw patches are never held whole."""

import numpy as np

from dpatch.features.patches import cut_patches, relative_positions
from dpatch.features.planes import Plane
from dpatch.features.projection import Projection
from dpatch.features.tangents import chosen_tangents, orthonormalise, tangents_of
from dpatch.kernels.blocks import Linear
from dpatch.settings import Settings

# Raw values that are cut before they are projected: what the second-level cache holds.
_VALUES = 1 << 16


class Encoder:
    def __init__(self, projection: Projection, settings: Settings) -> None:
        self.settings, self._spread = settings, projection.spread
        self._project = Linear(projection.matrix, -projection.mean @ projection.matrix)
        self._project_tangents = Linear(projection.matrix)

    def vectors(self, planes: list[Plane], points: np.ndarray) -> np.ndarray:
        """(n, D)."""
        return self._encode(planes, points, 0)[:, 0]

    def queries(self, planes: list[Plane], points: np.ndarray) -> np.ndarray:
        """(n, 1 + L, D): each vector, with its orthonormal tangents if the distance has any."""
        return self._encode(planes, points, len(chosen_tangents(self.settings)))

    def _encode(self, planes: list[Plane], points: np.ndarray, tangents: int) -> np.ndarray:
        settings, kept = self.settings, self._project.outputs
        rows = np.zeros((len(points), 1 + tangents, settings.vector_size), np.float32)
        step = max(_VALUES // (settings.patch_values * (1 + tangents)), 24)
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            patches = cut_patches(planes, points[part], settings)
            rows[part, 0, :kept] = self._project(patches)
            if tangents:
                raw = tangents_of(patches, settings).reshape(-1, settings.patch_values)
                rows[part, 1:, :kept] = self._project_tangents(raw).reshape(-1, tangents, kept)
        if tangents:
            orthonormalise(rows)
        if settings.position:
            rows[:, 0, kept:] = (relative_positions(planes, points) - 0.5) * self._spread
        return rows

"""From points to vectors, a few hundred patches at a time, so that raw patches are never held whole."""

from collections.abc import Sequence

import numpy as np

from dpatch.features.patches import appearances, cut_patches, relative_positions
from dpatch.features.planes import VIEWS, Plane, turned, turned_positions
from dpatch.features.projection import Projection
from dpatch.features.tangents import chosen_tangents, orthonormalise, tangents_of
from dpatch.kernels.blocks import Linear
from dpatch.kernels.jit import plain
from dpatch.settings import Settings

# Raw values that are cut before they are projected: what the second-level cache holds.
_VALUES = 1 << 16


class Encoder:
    """A turned patch is the same patch under a projection whose rows are turned back."""

    def __init__(self, projection: Projection, settings: Settings) -> None:
        self.settings, self._projection = settings, projection
        places = np.arange(settings.patch_values).reshape(settings.patch_size, settings.patch_size, -1)
        matrices = [
            projection.matrix[np.argsort(turned(places, copy).ravel())] for copy in VIEWS[settings.views]
        ]
        self._project = [Linear(matrix, -projection.mean @ projection.matrix) for matrix in matrices]
        self._project_tangents = [Linear(matrix) for matrix in matrices]

    def vectors(self, planes: list[Plane], points: np.ndarray) -> np.ndarray:
        """(n, D)."""
        return self._encode(planes, points, 0, (0,))[:, 0]

    def queries(self, planes: list[Plane], points: np.ndarray) -> np.ndarray:
        """(views · n, 1 + L, D): each vector, with its orthonormal tangents if the distance has any."""
        return self._encode(planes, points, len(chosen_tangents(self.settings)), VIEWS[self.settings.views])

    def _encode(
        self, planes: list[Plane], points: np.ndarray, tangents: int, copies: Sequence[int]
    ) -> np.ndarray:
        settings, projection, kept = self.settings, self._projection, self._project[0].outputs
        rows = np.zeros((len(copies), len(points), 1 + tangents, settings.vector_size), np.float32)
        step = max(_VALUES // (settings.patch_values * (1 + tangents)), 24)
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            patches = cut_patches(planes, points[part], settings)
            raw = tangents_of(patches, settings).reshape(-1, settings.patch_values) if tangents else patches
            for view, project, project_tangents in zip(
                rows, self._project, self._project_tangents, strict=False
            ):
                view[part, 0, :kept] = project(patches)
                if tangents:
                    view[part, 1:, :kept] = project_tangents(raw).reshape(-1, tangents, kept)
        if settings.appearance:
            unusual = appearances(planes, points, settings) - plain(projection.usual)
            rows[:, :, 0, kept : kept + settings.appearance_values] = unusual * plain(projection.gains)
        for view in rows if tangents else ():
            orthonormalise(view)
        if settings.position:
            positions = relative_positions(planes, points)
            for view, copy in zip(rows, copies, strict=True):
                view[:, 0, -2:] = (turned_positions(positions, copy) - 0.5) * projection.spread
        return rows.reshape(-1, *rows.shape[2:])

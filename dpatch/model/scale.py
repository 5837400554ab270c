"""Whether new images are seen at about the scale of the training images."""

import warnings
from collections.abc import Sequence

import numpy as np

from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles, as_samples
from dpatch.errors import DpatchWarning, InputError
from dpatch.model.model import Model
from dpatch.runtime.job import Job

# Sides are far from the training images' if they lie beyond all of those by this factor.
_FAR, _FAR_FOR_TILES = 3.0, 1.5


def _warn(message: str) -> None:
    warnings.warn(message, DpatchWarning, stacklevel=3)


def check_sizes(model: Model, paths: Sequence[str], sizes: Sequence[tuple[int, int]]) -> bool:
    """Of whole images, of which an unreadable one has the size 0. Returns whether it warned."""
    if not model.sides:
        return False
    (least, usual, most), sides = model.sides, np.min(sizes, axis=1)
    far = np.flatnonzero((sides > 0) & ((sides < least / _FAR) | (sides > most * _FAR)))
    for row in far[:1]:
        advice = (
            f"give --tile {usual} if it holds many such" if sides[row] > most else "it may lack the detail"
        )
        _warn(
            f"{paths[row]} has {sizes[row][1]}×{sizes[row][0]} pixels, and the training images' shorter side is about "
            f"{usual}; it is judged as one of them, so {advice}"
        )
    return bool(len(far))


def _check_tiles(model: Model, tiles: Tiles) -> None:
    tiling, trained = tiles.tiling, model.settings
    least, usual, most = model.sides or (0, 0, np.inf)
    ratio = (
        tiling.mpp / trained.mpp
        if tiling.mpp and trained.mpp
        else (tiling.downsample or 1) / (trained.downsample or 1)
    )
    side = (tiling.tile or 0) * (ratio if trained.tile or trained.mpp else 1)
    if not least / _FAR_FOR_TILES <= side <= most * _FAR_FOR_TILES:
        _warn(
            f"these tiles show {side / usual:.2g} times the width of a training image; check --tile and the scale"
        )
    for whole, factor in zip(tiles.wholes, tiles.factors, strict=True):
        if factor < 1 / _FAR_FOR_TILES:
            return _warn(
                f"{whole.path} is enlarged {1 / factor:.2g} times to reach the model's scale, and lacks its detail"
            )
        if whole.is_scan and tiling.mpp and not whole.mpp:
            return _warn(
                f"{whole.path} states no microns per pixel, so it is read at downsample {factor:.3g}"
            )
        if whole.is_scan and whole.mpp and not (tiling.mpp or tiling.downsample):
            return _warn(
                f"the model does not know the scale of its training images, so {whole.path} is read at its own, "
                f"{whole.mpp:.3g} µm a pixel; give theirs with --mpp"
            )


def samples_for(job: Job, model: Model, source: Source, allow_none: bool = False) -> Source:
    """The source as the model reads it: with its channels, and in tiles at its scale."""
    samples = as_samples(job.runner, source, model.tiling)
    if samples is not source and isinstance(samples, Tiles):
        _check_tiles(model, samples)
    if not len(samples) and not allow_none:
        raise InputError(": ".join(samples.failures[0]))
    return samples

"""The linear map from a patch to its vector: PCA from mergeable moments, or the DCT."""

from typing import NamedTuple

import numpy as np

from dpatch.settings import Settings

# Whitening divides by √(variance + this share of the mean variance), which leaves noise small.
WHITENING_FLOOR = 0.03

# Of an appearance, so that the colour of nearly grey images stays small.
_LEAST_VARIANCE = 1e-5


class Moments(NamedTuple):
    """Of a set of rows. `+` gives those of the union (Chan, Golub and LeVeque)."""

    weight: int
    mean: np.ndarray  # (P,)
    scatter: np.ndarray  # (P, P): Σ (x − mean)(x − mean)ᵀ

    @staticmethod
    def of(rows: np.ndarray) -> "Moments":
        mean = rows.sum(axis=0, dtype=np.float64) / max(len(rows), 1)
        centred = rows - mean.astype(rows.dtype)
        return Moments(len(rows), mean, (centred.T @ centred).astype(np.float64))

    def __add__(self, other: "Moments") -> "Moments":  # type: ignore[override]
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / max(weight, 1)
        between = np.outer(gap, gap * (self.weight * share))
        return Moments(weight, self.mean + gap * share, self.scatter + other.scatter + between)


class Projection(NamedTuple):
    """vector = (patch − mean) · matrix, then (appearance − usual) · gains, then (position − ½) · spread."""

    mean: np.ndarray  # (P,)
    matrix: np.ndarray  # (P, D)
    spread: np.ndarray  # (2,), or (0,)
    usual: np.ndarray = np.zeros(0)
    gains: np.ndarray = np.zeros(0)


def needs_moments(settings: Settings) -> bool:
    return (
        settings.reduction in ("pca", "sketch")
        or settings.whiten
        or settings.position > 0
        or settings.appearance
    )


def principal_axes(moments: Moments, dimensions: int) -> np.ndarray:
    """(P, D), by falling variance. The largest entry of each axis is positive."""
    from scipy.linalg import eigh

    size = len(moments.mean)
    axes = eigh(moments.scatter, subset_by_index=(size - dimensions, size - 1))[1][:, ::-1]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(dimensions)])


def sketch_axes(moments: Moments, dimensions: int, seed: int, damped: float = 1) -> np.ndarray:
    """(P, D): principal axes, `damped` to so many times the mean variance, then random ones for the rest.

    What is new lies partly off the principal axes. The random ones keep that part of a distance, on average.
    """
    size = len(moments.mean)
    axes = principal_axes(moments, size)
    variances = (axes * (moments.scatter @ axes)).sum(axis=0)
    axes = axes / np.sqrt(1 + np.maximum(variances, 0) / (damped * variances.mean() + 1e-30))
    if dimensions == size:
        return axes
    random = max(dimensions // 4, 1)
    kept, rest = np.split(axes, [dimensions - random], axis=1)
    # Drawn among the patch's own values, since the weakest axes of like variance may come out in any order.
    mixture = np.linalg.qr(rest.T @ np.random.default_rng(seed).standard_normal((size, random)))[0]
    return np.hstack([kept, rest @ mixture * np.sqrt(rest.shape[1] / random)])


def cosine_axes(size: int, channels: int, dimensions: int) -> np.ndarray:
    """(P, D): the orthonormal DCT-II waves of lowest frequency, of each channel in turn."""
    steps = np.arange(size)
    waves = np.cos(np.pi * np.outer(steps + 0.5, steps) / size)
    waves /= np.linalg.norm(waves, axis=0)
    lowest = sorted(np.ndindex(size, size, channels), key=lambda wave: (wave[0] ** 2 + wave[1] ** 2, wave))
    axes = np.zeros((size, size, channels, dimensions))
    for d, (u, v, c) in enumerate(lowest[:dimensions]):
        axes[:, :, c, d] = np.outer(waves[:, u], waves[:, v])
    return axes.reshape(-1, dimensions)


def learn_projection(moments: Moments | None, settings: Settings) -> Projection:
    """`moments` are those of the training patches with any appearances, if the recipe `needs_moments`."""
    size = settings.patch_values if moments is None else len(moments.mean) - settings.appearance_values
    dimensions = settings.coefficients(size)
    if settings.reduction == "dct":
        matrix = cosine_axes(settings.patch_size, settings.patch_channels, dimensions)
    else:
        matrix = np.eye(size)
    if moments is None:
        return Projection(np.zeros(size), matrix, np.zeros(0))
    patches = Moments(moments.weight, moments.mean[:size], moments.scatter[:size, :size])
    if settings.reduction == "pca":
        matrix = principal_axes(patches, dimensions)
    elif settings.reduction == "sketch":
        matrix = sketch_axes(patches, dimensions, settings.seed)
    variances = np.maximum((matrix * (patches.scatter @ matrix)).sum(axis=0) / moments.weight, 1e-12)
    if settings.whiten:
        gains = 1 / np.sqrt(variances + WHITENING_FLOOR * variances.mean())
        matrix, variances = matrix * gains, variances * gains**2
    spread = np.full(2 if settings.position else 0, settings.position * np.sqrt(variances.sum()))
    # Each dimension of the appearance varies as much as the mean coefficient.
    gains = np.sqrt(variances.mean() / (moments.scatter.diagonal()[size:] / moments.weight + _LEAST_VARIANCE))
    return Projection(patches.mean, matrix, spread, moments.mean[size:], gains)

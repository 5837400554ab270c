"""Direct voting and kernel densities (Kölsch et al., section 2.3)."""

import numpy as np

# The values of λ that are tried on training images, those nearest to the usual one first.
KERNEL_WIDTHS = (0.5, 0.7, 0.35, 1.0, 0.25, 1.4, 0.15, 2.0)


def patch_posteriors(distances: np.ndarray, width: float, variance: float) -> np.ndarray:
    """Equation 1: p(k|x) ∝ exp(−d(x, x̂ₖ) / (2 λ² σ²)), with λ = `width` and σ² = `variance`.

    `distances` (n, m) are the squared distances to the nearest patch of m classes, nearest first, and
    inf where none was found. λ = 0 is direct voting. A patch that found nothing gets only zeros.
    """
    found = np.isfinite(distances[:, :1])
    if width * variance == 0:
        return (found & (np.arange(distances.shape[1]) == 0)).astype(np.float64)
    gaps = distances.astype(np.float64) - np.where(found, distances[:, :1], 0)
    weights = np.exp(gaps * (-0.5 / max(width**2 * variance, 1e-250)))
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)


def sum_rule(posteriors: np.ndarray, labels: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """p(k|X) = mean of p(k|xₙ) over an image's patches: (images, classes).

    `posteriors` and their `labels` are (n, m); the images own `counts` consecutive patches each.
    """
    places = np.repeat(np.arange(len(counts)) * classes, counts)[:, None] + np.maximum(labels, 0)
    sums = np.bincount(places.ravel(), posteriors.ravel(), len(counts) * classes)
    return sums.reshape(-1, classes) / np.maximum(counts, 1)[:, None]

"""Slow and obvious versions of what the kernels do."""

import numpy as np


def squared_distances(queries, vectors):
    """(queries, vectors), in float64. Queries of shape (n, 1 + L, D) carry tangents, which may be any span."""
    queries, vectors = np.asarray(queries, float), np.asarray(vectors, float)
    if queries.ndim == 2:
        return np.stack([((vectors - query) ** 2).sum(axis=1) for query in queries])
    rows = []
    for query in queries:
        differences = (vectors - query[0]).T
        moves = np.linalg.lstsq(query[1:].T, differences, rcond=1e-6)[0]
        rows.append(((differences - query[1:].T @ moves) ** 2).sum(axis=0))
    return np.stack(rows)


def with_tangents(vectors, count, rng):
    """Each vector, followed by `count` random orthonormal tangents."""
    tangents = np.linalg.qr(rng.standard_normal((*vectors.shape, count)))[0].transpose(0, 2, 1)
    return np.concatenate([vectors[:, None], tangents], axis=1).astype(np.float32)


def photo_patches(count, seed, size=6):
    """Real patches, from the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(seed)
    photos = np.stack(load_sample_images().images).mean(axis=3, dtype=np.float32) / 255
    windows = np.lib.stride_tricks.sliding_window_view(photos, (size, size), axis=(1, 2))
    return windows[tuple(rng.integers(side, size=count) for side in windows.shape[:3])].reshape(count, -1)


def recall(distances, truth):
    """Ties count as hits."""
    return float((distances <= truth[:, -1:] * (1 + 1e-4) + 1e-9).mean())

"""Finding a thing again in an image that holds it once, at the same size and in the same turn.

Patches do not find every such place, since an index keeps only one of an image's equal patches.
"""

import numpy as np
from scipy import fft, ndimage

from dpatch.features.alignment import edges_of, separate
from dpatch.features.planes import resized, scaled_shape

# Off its exact place by up to half a pixel, a repeat still has this similarity.
_LEAST = 0.6


def _similarities(wanted: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(H − h + 1, W − w + 1): the cosine of the edges `wanted` (2, h, w) with each window of `edges` (2, H, W)."""
    shape = [fft.next_fast_len(side, True) for side in edges.shape[1:]]
    rows, columns = np.subtract(edges.shape[1:], wanted.shape[1:]) + 1

    def correlated(image: np.ndarray, window: np.ndarray) -> np.ndarray:
        product = fft.rfft2(image, shape) * fft.rfft2(window, shape).conj()
        return fft.irfft2(product.sum(axis=0), shape)[:rows, :columns]

    energy = correlated((edges**2).sum(axis=0, keepdims=True), np.ones_like(wanted[:1]))
    return correlated(edges, wanted) / (np.sqrt(np.maximum(energy, 1e-3)) * np.linalg.norm(wanted))


def repeats(template: np.ndarray, image: np.ndarray, place: np.ndarray, count: int) -> np.ndarray:
    """(n, 4): up to `count` places of the size of `place` that look like the template, the best first.

    `image` is (H, W, 1).
    """
    zoom = min(template.shape[1] / place[2], 1)
    shape = scaled_shape(image.shape[0], image.shape[1], zoom)
    height, width = (max(round(side * zoom), 2) for side in place[:1:-1])
    if height > shape[0] or width > shape[1]:
        return np.zeros((0, 4))
    wanted = resized(template[:, :, None], (height, width))[:, :, 0]
    similarities = _similarities(edges_of(wanted), edges_of(resized(image, shape)[:, :, 0]))
    y, x = np.nonzero((similarities >= _LEAST) & (similarities == ndimage.maximum_filter(similarities, 3)))
    centres = np.c_[x + width / 2, y + height / 2] * (image.shape[1] / shape[1], image.shape[0] / shape[0])
    places = np.c_[centres - place[2:] / 2, np.tile(place[2:], (len(x), 1))]
    places = places[np.argsort(-similarities[y, x], kind="stable")]
    return places[separate(np.zeros(len(places)), places, count, 0.2)]

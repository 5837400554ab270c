"""Where patches lie. A box is x, y, width, height; a relative one is in shares of the image's sides."""

from collections.abc import Sequence

import numpy as np

from dpatch.features.planes import SPUN, plane_shapes
from dpatch.settings import Settings


def relative_boxes(points: np.ndarray, shape: Sequence[int], settings: Settings) -> np.ndarray:
    """(n, 4), for the points (n, 3) of a working image of this shape."""
    planes = np.array(plane_shapes(shape[0], shape[1], settings))[points[:, 0], ::-1]
    size = settings.patch_size
    return np.hstack([(points[:, :0:-1] - size // 2) / planes, size / planes])


def in_pixels(boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return boxes * (shape[1], shape[0], shape[1], shape[0])


def unturned(box: np.ndarray, copy: int) -> np.ndarray:
    """Relative boxes (..., 4) in a `turned` copy, as they lie in the image itself."""
    x, y, width, height = box.T
    for _ in range(copy // 2):
        x, y, width, height = 1 - y - height, x, height, width
    return np.array([1 - x - width if copy % 2 else x, y, width, height]).T


def origin_of(box: np.ndarray, copy: int, shape: Sequence[int]) -> np.ndarray:
    """As `unturned`, for one box in any copy of an image of this shape. One that lay askew keeps its centre."""
    box = unturned(box, copy % SPUN)
    if copy < SPUN:
        return box
    x, y = (box[:2] + box[2:] / 2 - 0.5) * (shape[1], shape[0])
    centre = np.array([x - y, x + y]) / 2**0.5 / (shape[1], shape[0]) + 0.5
    return np.r_[1 - np.abs(centre % 2 - 1) - box[2:] / 2, box[2:]]


def apart(boxes: np.ndarray, order: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the relative boxes in `order`, none of which crowds one before it."""
    centres, chosen = boxes[:, :2] + boxes[:, 2:] / 2, list[int]()
    while len(order) and len(chosen) < count:
        chosen.append(best := int(order[0]))
        reach = np.maximum(0.4 * (boxes[order, 2:] + boxes[best, 2:]), 0.1)
        order = order[(np.abs(centres[order] - centres[best]) >= reach).any(axis=1)]
    return chosen

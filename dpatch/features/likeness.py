"""Whether one image is a copy of another, and what each shows beyond the other."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from dpatch.features.alignment import Fit, align, cosine, edges_of, rotation, template_of
from dpatch.features.planes import grey_of
from dpatch.kernels.jit import plain

# A rim is left out, where a tilted copy has its empty corners: this share of the longer side, and at most
# the second of the side that it shortens.
_RIM, _WIDEST_RIM = 0.05, 0.15

# A first rough fit with less than this share of the wanted similarity is given up.
_HOPELESS = 0.6

# Shades this close are one.
_SAME_SHADE = 0.05


class Beyond(NamedTuple):
    """What an image has outside its twin."""

    lost: float = 0.0  # the share of it that only it shows
    border: bool = False  # or else, whether that part is an added border


class Likeness(NamedTuple):
    similarity: float
    beyond: tuple[Beyond, Beyond]


def _inverse(fit: Fit, inner: tuple[int, ...], outer: tuple[int, ...]) -> Fit:
    """Where the image of shape `outer` lies in that of shape `inner`, which `fit` places in it."""
    zoom, sides = np.array(inner[:2]) / fit.place[:1:-1], np.array(outer[:2])
    offset = sides / 2 - (fit.place[:2] + fit.place[2:] / 2)[::-1]
    centre = np.array(inner[:2]) / 2 + zoom * (rotation(-fit.angle) @ offset)
    return Fit(fit.similarity, np.r_[(centre - zoom * sides / 2)[::-1], (zoom * sides)[::-1]], -fit.angle)


def _beyond(image: np.ndarray, twin: Fit) -> Beyond:
    """A border is of one shade. Unlike a plain background, it ends at the twin, or is as wide on all sides."""
    grey, (x, y, width, height) = grey_of(image), twin.place
    offsets = np.indices(grey.shape) + 0.5 - np.array([y + height / 2, x + width / 2])[:, None, None]
    down, across = np.abs(np.tensordot(rotation(-twin.angle), offsets, 1))
    # How far each pixel lies outside the twin, in hundredths of a side, though in no less than pixels.
    unit = max(min(grey.shape) / 100, 1)
    depth = np.maximum(down - height / 2, across - width / 2) / unit
    outside, within = grey[depth > 1], grey[(depth < -1) & (depth > -3)]
    if len(outside) < 0.002 * grey.size:
        return Beyond()
    shade = np.median(outside)
    flat = np.mean(np.abs(outside - shade) < _SAME_SHADE) > 0.9
    ends = len(within) and np.mean(np.abs(within - shade) > _SAME_SHADE) > 0.4
    even = np.ptp([x, y, grey.shape[1] - x - width, grey.shape[0] - y - height]) < unit
    if flat and (ends or even):
        return Beyond(border=True)
    return Beyond(float(np.mean(depth > 0)))


def _scaled(place: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.r_[place[:2] + place[2:] * (1 - factor) / 2, place[2:] * factor]


def _seen(image: np.ndarray, fit: Fit, shape: tuple[int, ...]) -> np.ndarray:
    """(height, width, 1): what lies at a place in a grey image, upright and in this shape."""
    matrix = fit.place[2:, None] / np.array([[shape[1]], [shape[0]]]) * rotation(fit.angle).T
    corner = fit.place[:2] + fit.place[2:] / 2 - matrix @ (shape[1] / 2, shape[0] / 2)
    seen = Image.fromarray(plain(image[:, :, 0])).transform(
        (shape[1], shape[0]),
        Image.Transform.AFFINE,
        np.c_[matrix, corner].ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    return np.asarray(seen)[:, :, None]


def _core(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image less its rim, and the shares of its width and height that remain."""
    sides = np.array(image.shape[1::-1])
    x, y = rim = np.minimum(_RIM * sides.max(), _WIDEST_RIM * sides).astype(int)
    return image[y : sides[1] - y, x : sides[0] - x], 1 - 2 * rim / sides


def likeness(image: np.ndarray, other: np.ndarray, place: np.ndarray, least: float) -> Likeness | None:
    """`image` lies at about `place` in `other`. None unless their similarity is at least `least`.

    The one that shows less is sought within the other. Which that is may only show once they are aligned.
    """
    inner, outer = (grey_of(one)[:, :, None] for one in (image, other))
    whole, swapped = Fit(0, place), False
    for aligned in (False, True):
        if whole.place[2:].prod() > 1.05 * outer.size:
            whole, swapped = _inverse(whole, inner.shape, outer.shape), not swapped
            inner, outer = outer, inner
        elif aligned:
            break
        core, share = _core(inner)
        template = template_of(core)
        fit = align(template, outer, _scaled(whole.place, share), whole.angle, _HOPELESS * least)
        if fit.similarity < _HOPELESS * least:
            return None
        whole = fit._replace(place=_scaled(fit.place, 1 / share))
    # Both are shrunk in the same way, so that fine texture does not tell a copy from its source.
    similarity = cosine(edges_of(template), edges_of(template_of(_seen(outer, fit, core.shape))))
    if similarity < least:
        return None
    beyond = _beyond(inner, _inverse(whole, inner.shape, outer.shape)), _beyond(outer, whole)
    return Likeness(similarity, beyond[::-1] if swapped else beyond)

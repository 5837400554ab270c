"""An image as a recipe sees it: turned, normalised, and rescaled once for each window size."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from dpatch.kernels.jit import compiled, plain
from dpatch.setting_kinds import LONGEST_SIDE
from dpatch.settings import Settings

# The copies that each value of the setting `views` pools.
VIEWS = {"none": (0,), "mirror": (0, 1), "turn": (0, 2, 4, 6), "rotate": tuple(range(8))}

# From this copy on, an image is first turned by an eighth.
SPUN = 8

# The copies that each value of the setting `augment` trains on.
COPIES = VIEWS | {"spin": (0, 8, 2, 10, 4, 12, 6, 14)}

# The most pixels in a working image, and in any rescaling of it.
MOST_PIXELS = 2**22

# With a fixed size or height, the other side is at most this many times as long.
_MOST_ELONGATED = 16


class Plane(NamedTuple):
    """One scale of an image. With the padding, the patch centred on (y, x) starts at row y, column x."""

    shape: tuple[int, int]  # without padding
    values: np.ndarray  # padded (H, W, channels): what patches are cut from
    grey: np.ndarray  # padded (H, W): what points are found on
    colours: np.ndarray  # padded (H, W, the image's channels)


def scaled_shape(height: int, width: int, factor: float) -> tuple[int, int]:
    factor = min(factor, LONGEST_SIDE / max(height, width), (MOST_PIXELS / (height * width)) ** 0.5)
    return max(round(height * factor), 1), max(round(width * factor), 1)


def working_shape(height: int, width: int, settings: Settings) -> tuple[int, int]:
    """The size at which a model holds an image."""
    side = settings.height or settings.size
    if not side:
        return scaled_shape(height, width, 1)
    factor = side / (height if settings.height else min(height, width))
    return scaled_shape(height, width, min(factor, _MOST_ELONGATED * side / max(height, width)))


def warped(
    image: np.ndarray, angle: float, zoom: float = 1, shift: tuple[float, float] = (0, 0)
) -> np.ndarray:
    """Turned anticlockwise about its centre, in its own shape. What lay outside is its mirror image."""
    from scipy.ndimage import affine_transform

    matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / zoom
    centre = (np.array(image.shape[:2]) - 1) / 2
    offset = centre - matrix @ centre + shift
    channels = [affine_transform(one, matrix, offset, mode="reflect") for one in image.transpose(2, 0, 1)]
    return np.clip(np.stack(channels, axis=2), image.min(), image.max())


def turned(image: np.ndarray, copy: int) -> np.ndarray:
    """A copy of an image: mirrored if `copy` is odd, then turned by `copy // 2` quarters."""
    if copy >= SPUN:
        image, copy = warped(image, np.pi / 4), copy - SPUN
    return np.rot90(image[:, ::-1] if copy % 2 else image, copy // 2) if copy else image


def turned_positions(positions: np.ndarray, copy: int) -> np.ndarray:
    """Where relative positions (n, 2), y and x, come to lie in a `turned` copy."""
    y, x = positions[:, 0], 1 - positions[:, 1] if copy % 2 else positions[:, 1]
    for _ in range(copy // 2):
        y, x = 1 - x, y
    return np.stack([y, x], axis=1)


def two_bin(image: np.ndarray) -> np.ndarray:
    """The two-piece linear map that sends the minimum, median and maximum to 0, ½ and 1."""
    low, middle, high = image.min(), np.median(image), image.max()
    spans = np.where(image < middle, middle - low, high - middle)
    return plain(0.5 + 0.5 * (image - middle) / np.maximum(spans, 1e-12))


def resized(
    image: np.ndarray, shape: tuple[int, int], method: Image.Resampling = Image.Resampling.BILINEAR
) -> np.ndarray:
    if shape == image.shape[:2]:
        return image
    channels = [Image.fromarray(plain(image[:, :, c])) for c in range(image.shape[2])]
    return np.stack([np.asarray(c.resize(shape[::-1], method)) for c in channels], axis=2)


def plane_shapes(height: int, width: int, settings: Settings) -> list[tuple[int, int]]:
    """One for each window that fits into the image, and for the smallest in any case."""
    windows = settings.scales or (settings.patch_size,)
    fitting = [window for window in windows if window <= min(height, width)] or windows[:1]
    return [scaled_shape(height, width, settings.patch_size / window) for window in fitting]


def grey_of(image: np.ndarray) -> np.ndarray:
    first, *rest = image.transpose(2, 0, 1)
    return sum(rest, first) / image.shape[2] if rest else first


def planes_of(image: np.ndarray, settings: Settings) -> list[Plane]:
    """`image` is (H, W, channels) float32."""
    if image.shape[2] > 1 and not settings.colour:
        image = grey_of(image)[:, :, None]
    if settings.two_bin:
        image = two_bin(image)
    planes = []
    for shape in plane_shapes(image.shape[0], image.shape[1], settings):
        values = padded = _pad(plain(resized(image, shape)), settings.patch_size, settings.padding == "zero")
        grey = grey_of(padded)
        if settings.appearance:
            values = grey[:, :, None]
        planes.append(Plane(shape, sobel(plain(values)) if settings.sobel else values, grey, padded))
    return planes


@compiled
def _pad(image: np.ndarray, size: int, zero: bool) -> np.ndarray:
    """With zeros, or with the median of the border. Repeating the edge would draw strokes out into bars."""
    height, width, channels = image.shape
    padded = np.zeros((height + size - 1, width + size - 1, channels), np.float32)
    border = np.empty(2 * (height + width), np.float32)
    for c in range(0 if zero else channels):
        for y in range(height):
            border[2 * y], border[2 * y + 1] = image[y, 0, c], image[y, width - 1, c]
        for x in range(width):
            border[-2 * x - 1], border[-2 * x - 2] = image[0, x, c], image[height - 1, x, c]
        median = np.sort(border)[height + width]
        for y in range(padded.shape[0]):
            for x in range(padded.shape[1]):
                padded[y, x, c] = median
    lines, padded_lines = image.reshape(height, -1), padded.reshape(padded.shape[0], -1)
    for y in range(height):
        for j in range(width * channels):
            padded_lines[y + size // 2, np.uint64(j + size // 2 * channels)] = lines[y, j]
    return padded


@compiled
def sobel(image: np.ndarray) -> np.ndarray:
    """(H, W, 2 C): each channel's gradient along x, then along y, per pixel. The border repeats."""
    height, width, channels = image.shape
    gradients = np.empty((height, width, 2 * channels), np.float32)
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            for c in range(channels):
                falling = image[down, right, c] - image[up, left, c]
                rising = image[up, right, c] - image[down, left, c]
                across = image[y, right, c] - image[y, left, c]
                along = image[down, x, c] - image[up, x, c]
                gradients[y, x, c] = (falling + rising + across + across) / np.float32(8)
                gradients[y, x, channels + c] = (falling - rising + along + along) / np.float32(8)
    return gradients

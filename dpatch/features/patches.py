"""Cutting patches out of an image's planes."""

import numpy as np

from dpatch.features.planes import Plane
from dpatch.kernels.jit import compiled, inner, plain
from dpatch.settings import Settings

# Added to a patch's variance before dividing by its root, so that noise in a flat patch stays small.
CONTRAST_FLOOR = 1e-4


def cut_patches(planes: list[Plane], points: np.ndarray, settings: Settings) -> np.ndarray:
    """(n, size · size · channels) float32, with the channels innermost."""
    patches = np.empty((len(points), settings.patch_values), np.float32)
    points = plain(points, np.int16)
    for scale, plane in enumerate(planes):
        _cut(plane.values.reshape(len(plane.values), -1), scale, points, settings.patch_size, patches)
    if settings.normalise:
        _normalise(patches, CONTRAST_FLOOR)
    return patches


def appearances(planes: list[Plane], points: np.ndarray, settings: Settings) -> np.ndarray:
    """(n, 2 or 4): each patch's brightness; in colour, red less green and yellow less blue; its log variance.

    Of other channels than colours, it has each one's mean.
    """
    sums = np.empty((len(points), settings.appearance_values), np.float32)
    for scale, plane in enumerate(planes):
        _sum_windows(
            plane.colours, plain(plane.grey), scale, plain(points, np.int16), settings.patch_size, sums
        )
    means = sums / np.float32(settings.patch_size**2)
    brightness = means[:, :-1].mean(axis=1)
    if settings.colour and not settings.bands:
        red, green, blue = means.T[:3]
        means[:, :3] = np.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], axis=1)
    means[:, -1] = np.log(
        np.maximum(means[:, -1] - (brightness if settings.bands else means[:, 0]) ** 2, 0) + CONTRAST_FLOOR
    )
    return means


def relative_positions(planes: list[Plane], points: np.ndarray) -> np.ndarray:
    """(n, 2): each point's y and x as a share of the image's height and width."""
    return (points[:, 1:] + 0.5) / np.array([plane.shape for plane in planes], float).take(
        points[:, 0], axis=0
    )


@inner
def _cut(lines: np.ndarray, scale: int, points: np.ndarray, size: int, patches: np.ndarray) -> None:
    length = patches.shape[1] // size
    for i in range(len(points)):
        if points[i, 0] == scale:
            left = np.uint64(points[i, 2] * (length // size))
            for row in range(size):
                y, at = np.uint64(points[i, 1] + row), np.uint64(row * length)
                for j in range(np.uint64(length)):
                    patches[i, at + j] = lines[y, left + j]


@compiled
def _sum_windows(
    colours: np.ndarray, grey: np.ndarray, scale: int, points: np.ndarray, size: int, sums: np.ndarray
) -> None:
    """Of each channel, and last of the squares of grey. Points of one row share the sums down the columns."""
    channels, lines, row = colours.shape[2], colours.reshape(len(colours), -1), -1
    columns, squares = np.empty(lines.shape[1], np.float32), np.empty(grey.shape[1], np.float32)
    for i in range(len(points)):
        if points[i, 0] != scale:
            continue
        if points[i, 1] != row:
            row, columns[:], squares[:] = points[i, 1], 0, 0
            for y in range(row, row + size):
                line, shades = lines[y], grey[y]
                for j in range(len(columns)):
                    columns[j] += line[j]
                for j in range(len(squares)):
                    squares[j] += shades[j] * shades[j]
        sums[i] = 0
        for x in range(np.uint64(points[i, 2]), np.uint64(points[i, 2] + size)):
            for c in range(np.uint64(channels)):
                sums[i, c] += columns[x * np.uint64(channels) + c]
            sums[i, channels] += squares[x]


@inner
def _normalise(patches: np.ndarray, floor: float) -> None:
    """x → (x − mean) / √(variance + floor), in place."""
    count = patches.shape[1]
    for i in range(len(patches)):
        total, squares = np.float32(0), np.float32(0)
        for j in range(count):
            total += patches[i, j]
        mean = total / np.float32(count)
        for j in range(count):
            squares += (patches[i, j] - mean) ** 2
        gain = np.float32(1 / np.sqrt(squares / count + floor))
        for j in range(count):
            patches[i, j] = (patches[i, j] - mean) * gain

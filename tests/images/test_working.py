import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dpatch.images import Picture, from_array, working_image
from tests.images.samples import noise


def test_the_same_shape_is_scaled_and_clipped() -> None:
    values = np.array([[-10, 10, 20, 30, 50]], np.float32)
    image = working_image(from_array(values), (10, 30), (1, 5), False)
    assert image.ravel().tolist() == [0, 0, 0.5, 1, 1]
    assert values[0, 0] == -10


def test_without_clipping_only_a_window_lets_wild_values_through() -> None:
    values = np.array([[[0], [40], [90]]], np.float32)
    window = working_image(Picture(values, (10, 30), True), (10, 30), (1, 3), False, clip=False)
    assert window.ravel().tolist() == [-0.5, 1.5, 4]
    plain = working_image(Picture(values, None), (10, 30), (1, 3), False, clip=False)
    assert_allclose(plain.ravel(), [-0.5, 1.5, 1.9])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wild", [np.float32(3e38), np.float64(1e308)])
def test_a_wild_value_does_not_spread_when_shrunk(wild: np.floating) -> None:
    values = np.zeros((8, 8, 1), wild.dtype)
    values[3, 3] = wild
    assert working_image(Picture(values, None), (0, 0.5), (2, 2), False).max() < 0.06


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mark", [np.nan, np.inf, -9999, 0])
def test_missing_pixels_take_the_median(mark: float) -> None:
    values, missing = np.full((8, 8, 3), (0.25, 0.5, 0.75), np.float32), np.tri(8, dtype=bool)
    expected = values[:4, :4].copy()
    values[missing] = mark
    assert_allclose(working_image(Picture(values, None, False, missing), (0, 1), (4, 4), True), expected)


def test_a_windowed_slice_equals_its_export() -> None:
    units = np.random.default_rng(0).uniform(-1000, 1500, (32, 32, 1)).astype(np.float32)
    export = np.rint(np.clip((units + 160) / 400, 0, 1) * 255).astype(np.uint8)
    windowed = working_image(Picture(units, (-160, 240), True), (-160, 240), (16, 16), False)
    assert_allclose(windowed, working_image(from_array(export), (0, 255), (16, 16), False), atol=0.5 / 255)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("source", [(1, 5000), (5000, 1, 3), (1, 1), (20, 30), (20, 30, 3)])
def test_layout(source: tuple[int, ...], colour: bool) -> None:
    image = working_image(from_array(np.full(source, 51, np.uint8, order="F")), (0, 255), (20, 30), colour)
    assert (image.shape, image.dtype, image.flags.c_contiguous) == ((20, 30, 3 if colour else 1), "f4", True)
    assert_array_equal(image, np.float32(0.2))


def test_luma() -> None:
    image = working_image(from_array(np.eye(3)[None]), (0, 1), (1, 3), False)
    assert_allclose(image.ravel(), [0.299, 0.587, 0.114], atol=1e-6)


def test_shrinking_does_not_alias() -> None:
    board = np.indices((99, 99)).sum(axis=0) % 2
    assert_allclose(working_image(from_array(board), (0, 1), (11, 11), False), 0.5, atol=0.01)


def test_a_large_picture_is_never_held_as_floats() -> None:
    picture = from_array(np.broadcast_to(noise(1, 4000), (4000, 4000)))
    tracemalloc.start()
    working_image(picture, (0, 255), (64, 64), False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < picture.values.size

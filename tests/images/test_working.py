import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dpatch.images import from_array, working_image
from tests.images.samples import noise


def test_the_same_shape_is_only_scaled_and_never_clipped() -> None:
    values = np.array([[-10, 10, 30, 50]], np.float32)
    image = working_image(from_array(values), (10, 30), (1, 4), False)
    assert image.ravel().tolist() == [-1, 0, 1, 2]
    assert values[0, 0] == -10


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

import numpy as np
import pytest
from PIL import Image

from dpatch.networks.resize import bicubic, bilinear
from tests.networks.checkpoints import naive_bicubic, random_image

SHAPES = [(7, 9), (3, 4), (16, 11), (1, 1), (2, 20)]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_bicubic_is_the_naive_formula(shape, antialias):
    grid = random_image(7, 9, 2)
    np.testing.assert_allclose(
        bicubic(grid, shape, antialias), naive_bicubic(grid, shape, antialias), atol=1e-6
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_antialiased_kernels_are_pillows(shape):
    grid = random_image(7, 9, 1)
    for result, kernel in (
        (bicubic(grid, shape, True), Image.BICUBIC),
        (bilinear(grid, shape), Image.BILINEAR),
    ):
        np.testing.assert_allclose(
            result[..., 0], Image.fromarray(grid[..., 0]).resize(shape[::-1], kernel), atol=1e-6
        )

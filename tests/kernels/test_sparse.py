import numpy as np
import pytest
from scipy import sparse

from dpatch.kernels.sparse import add_product


@pytest.mark.parametrize("columns", [1, 64, 150])
def test_the_product_is_that_of_dense_matrices(columns):
    rng = np.random.default_rng(columns)
    matrix = (rng.standard_normal((37, 23)) * (rng.random((37, 23)) < 0.1)).astype(np.float32)
    dense, before = (rng.standard_normal((rows, columns), np.float32) for rows in (23, 37))
    found = add_product(sparse.csr_array(matrix), dense, before.copy())
    np.testing.assert_allclose(found, before + matrix @ dense, atol=1e-5)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="times"):
        add_product(sparse.csr_array(np.eye(3)), np.ones((2, 4)), np.ones((3, 4), np.float32))

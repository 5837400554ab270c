"""How every kernel is compiled: cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dpatch.kernels.disk_cache import cache_of


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    # Sums may be reordered and fused, but infinities keep their meaning.
    jit = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}, **options)

    def decorate(function: Callable[..., Any]) -> Any:
        kernel: Any = jit(function)
        kernel._cache = cache_of(function)  # As `cache=True` sets it.
        return kernel

    return decorate


compiled = _compiler()

# For loops that allocate nothing. Without reference counts, passing an array costs no atomic operation.
inner = _compiler(_nrt=False)

# For the steps of such a loop, where a call would copy every field of every array that it is given.
inlined = _compiler(_nrt=False, forceinline=True)


def plain(values: ArrayLike, dtype: DTypeLike = np.float32) -> np.ndarray:
    """A writable C array. Any other layout would make Numba compile a kernel a second time."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.carray else array.copy()

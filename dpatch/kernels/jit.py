"""How every kernel is compiled: cached on disk, and free of the GIL."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dpatch.kernels.disk_cache import cache_of

# Sums may be reordered and fused, but infinities keep their meaning.
_jit: Any = partial(
    numba.njit,
    nogil=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz"},
    no_cfunc_wrapper=True,
)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    kernel = _jit(**options)(function)
    kernel._cache = cache_of(function)  # As `cache=True` sets it.
    return kernel


def compiled(function: Callable[..., Any]) -> Any:
    return _cached(function)


def inner(function: Callable[..., Any]) -> Any:
    """For loops that allocate nothing. Without reference counts, passing an array costs no atomic operation."""
    return _cached(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """For the steps of such a loop, where a call would copy every field of every array that it is given.

    Python cannot call one, which spares the compiler most of its work.
    """
    return _jit(_nrt=False, forceinline=True, no_cpython_wrapper=True)(function)


def plain(values: ArrayLike, dtype: DTypeLike = np.float32) -> np.ndarray:
    """A writable C array. Any other layout would make Numba compile a kernel a second time."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.carray else array.copy()

"""A sparse matrix times a wide dense one, a strip of columns at a time, so that the strip stays in the cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from scipy.sparse import csr_array

from dpatch.kernels.blocks import aligned
from dpatch.kernels.jit import inner, plain
from dpatch.kernels.llvm import FLOAT, INT, intrinsic, load, multiply_add, row_of, splat, store, unpacked

STRIP = 64


@intrinsic
def _weighted_sum(_: Any, values: Any, places: Any, start: Any, stop: Any, strip: Any, out: Any) -> Any:
    """out = Σ values[j] · strip[places[j]], for j from start to stop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, places, start, stop, strip, out = unpacked(context, builder, signature, arguments)
        kind = ir.VectorType(FLOAT, STRIP)
        total = cgutils.alloca_once_value(builder, kind(None))
        with cgutils.for_range_slice(builder, start, stop, INT(1)) as (j, _):
            place = builder.zext(builder.load(builder.gep(places.data, [j])), INT)
            factor = splat(builder, builder.load(builder.gep(values.data, [j])), STRIP)
            row = load(builder, kind, row_of(builder, strip, place), INT(0))
            builder.store(multiply_add(builder, factor, row, builder.load(total)), total)
        store(builder, builder.load(total), out.data, INT(0))

    return types.void(values, places, start, stop, strip, out), generate


@inner
def _add_product(
    values: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    dense: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    strip, sums = room[:-1], room[-1]
    for first in range(0, dense.shape[1], STRIP):
        width, shift = np.uint64(min(STRIP, dense.shape[1] - first)), np.uint64(first)
        for row in range(len(dense)):
            for j in range(width):
                strip[row, j] = dense[row, shift + j]
        for row in range(len(out)):
            _weighted_sum(values, places, starts[row], starts[row + 1], strip, sums)
            for j in range(width):
                out[row, shift + j] += sums[j]


def add_product(matrix: csr_array, dense: np.ndarray, out: np.ndarray) -> np.ndarray:
    """out += matrix @ dense, in 32-bit floats. Returns `out`."""
    if out.shape != (matrix.shape[0], dense.shape[1]) or matrix.shape[1] != len(dense):
        raise ValueError(f"{matrix.shape} times {dense.shape} is not {out.shape}")
    room = aligned((len(dense) + 1, STRIP))
    room[:] = 0
    sparse = plain(matrix.data), plain(matrix.indices, np.int32), plain(matrix.indptr, np.int64)
    _add_product(*sparse, plain(dense), room, out)
    return out

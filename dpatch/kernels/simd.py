"""The vector instructions behind every distance, written as portable LLVM vectors of 16 floats.

LLVM lowers such a vector to whatever the CPU has: one AVX-512 register, two of AVX2, four of NEON.
Nothing here checks bounds.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dpatch.kernels.disk_cache import compile_target
from dpatch.kernels.llvm import (
    FLOAT,
    INT,
    INT32,
    call,
    folded,
    intrinsic,
    larger,
    load,
    multiply_add,
    row_of,
    splat,
    store,
    unpacked,
)

LANES = 16

# Floats of a single vector that are taken at a time. Such a vector is padded to a multiple of this.
OCTET = 8

# Values that `lanes_at_least` looks at. A row of scores needs this many spare ones at its end.
STRETCH = 64

# As many rows as leave their sums in registers.
TILE_ROWS = 8 if "+avx512f" in compile_target()[2].split(",") else 6

VECTOR = ir.VectorType(FLOAT, LANES)
ZEROS = VECTOR([0.0] * LANES)
_LANE_NUMBERS = ir.VectorType(INT32, LANES)


def _tile(height: int) -> Any:
    """A kernel that scores `height` rows against a run of blocks.

    For r < height and b < count:
    out[at + r, 16 b + lane] = blocks[first + b, D, lane] + Σ_d rows[which[at + r], d] · blocks[first + b, d, lane]
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, which, at, blocks, first, count, out = unpacked(context, builder, signature, arguments)
        dimensions = builder.extract_value(rows.shape, 1)
        bias_offset = builder.mul(dimensions, INT(LANES))
        block_size = builder.add(bias_offset, INT(LANES))
        places = [builder.add(at, INT(r)) for r in range(height)]
        sources = [row_of(builder, rows, builder.load(builder.gep(which.data, [p]))) for p in places]
        targets = [row_of(builder, out, place) for place in places]
        sums = [cgutils.alloca_once(builder, VECTOR) for _ in places]
        with cgutils.for_range(builder, count) as b:
            block = builder.gep(blocks.data, [builder.mul(builder.add(first, b.index), block_size)])
            bias = load(builder, VECTOR, block, bias_offset)
            for total in sums:
                builder.store(bias, total)
            with cgutils.for_range(builder, dimensions) as d:
                column = load(builder, VECTOR, block, builder.mul(d.index, INT(LANES)))
                for source, total in zip(sources, sums, strict=True):
                    factor = splat(builder, builder.load(builder.gep(source, [d.index])), LANES)
                    builder.store(multiply_add(builder, factor, column, builder.load(total)), total)
            for target, total in zip(targets, sums, strict=True):
                store(builder, builder.load(total), target, builder.mul(b.index, INT(LANES)))

    @intrinsic
    def tile(_: Any, rows: Any, which: Any, at: Any, blocks: Any, first: Any, count: Any, out: Any) -> Any:
        return types.void(rows, which, at, blocks, first, count, out), generate

    return tile


full_tile = _tile(TILE_ROWS)
short_tile = _tile(2)


@intrinsic
def span_max(_: Any, matrix: Any, row: Any, start: Any, stop: Any) -> Any:
    """max(matrix[row, start:stop]). May read, and ignores, up to 15 values past `stop`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, row, start, stop = unpacked(context, builder, signature, arguments)
        values = row_of(builder, matrix, row)
        lowest = VECTOR([float("-inf")] * LANES)
        best = cgutils.alloca_once_value(builder, lowest)

        def keep(vector: Any) -> None:
            builder.store(larger(builder, vector, builder.load(best)), best)

        whole = builder.lshr(builder.sub(builder.sub(stop, start), INT(1)), INT(4))
        with cgutils.for_range(builder, whole) as loop:
            keep(load(builder, VECTOR, values, builder.add(start, builder.mul(loop.index, INT(LANES)))))
        last = builder.add(start, builder.mul(whole, INT(LANES)))
        left = splat(builder, builder.trunc(builder.sub(stop, last), INT32), LANES)
        inside = builder.icmp_signed("<", _LANE_NUMBERS(list(range(LANES))), left)
        keep(builder.select(inside, load(builder, VECTOR, values, last), lowest))
        return folded(builder, builder.load(best), partial(larger, builder))

    return types.float32(matrix, row, start, stop), generate


@intrinsic
def lanes_at_least(_: Any, matrix: Any, row: Any, start: Any, stop: Any, floor: Any) -> Any:
    """A bit for each of the first 64 of matrix[row, start:stop] that is `floor` or more. Reads all 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, row, start, stop, floor = unpacked(context, builder, signature, arguments)
        values = load(builder, ir.VectorType(FLOAT, STRETCH), row_of(builder, matrix, row), start)
        passed = builder.bitcast(builder.fcmp_ordered(">=", values, splat(builder, floor, STRETCH)), INT)
        beyond = call(
            builder, "llvm.smax.i64", INT, builder.sub(builder.add(start, INT(STRETCH)), stop), INT(0)
        )
        return builder.and_(passed, builder.lshr(INT(-1), beyond))

    return types.int64(matrix, row, start, stop, types.float32), generate


@intrinsic
def count_at_least(_: Any, matrix: Any, row: Any, start: Any, stop: Any, floor: Any) -> Any:
    """How many of matrix[row, start:stop] are `floor` or more. The length is a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, row, start, stop, floor = unpacked(context, builder, signature, arguments)
        values, floors = row_of(builder, matrix, row), splat(builder, floor, LANES)
        counts = cgutils.alloca_once_value(builder, _LANE_NUMBERS([0] * LANES))
        with cgutils.for_range_slice(builder, start, stop, INT(LANES)) as (offset, _):
            passed = builder.fcmp_ordered(">=", load(builder, VECTOR, values, offset), floors)
            builder.store(builder.add(builder.load(counts), builder.zext(passed, _LANE_NUMBERS)), counts)
        return folded(builder, builder.load(counts), builder.add)

    return types.int32(matrix, row, start, stop, types.float32), generate


@intrinsic
def weigh_gaps(
    _: Any, origin: Any, matrix: Any, row: Any, weights: Any, start: Any, stop: Any, out: Any, place: Any
) -> Any:
    """From `place` on, out = (matrix[row] − origin) · weights[start:stop]. The length is a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin, matrix, row, weights, start, stop, out, place = unpacked(
            context, builder, signature, arguments
        )
        with cgutils.for_range_slice(builder, INT(0), builder.sub(stop, start), INT(LANES)) as (j, _):
            gaps = builder.fsub(
                load(builder, VECTOR, row_of(builder, matrix, row), j), splat(builder, origin, LANES)
            )
            weighted = builder.fmul(gaps, load(builder, VECTOR, weights.data, builder.add(start, j)))
            store(builder, weighted, out.data, builder.add(place, j))

    return types.void(types.float32, matrix, row, weights, start, stop, out, place), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to fetch the cache line of matrix[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, row, column = unpacked(context, builder, signature, arguments)
        address = builder.bitcast(builder.gep(row_of(builder, matrix, row), [column]), cgutils.voidptr_t)
        read, keep, data = (INT32(flag) for flag in (0, 3, 1))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(matrix, row, column), generate

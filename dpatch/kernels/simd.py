"""The vector instructions behind every distance, written as portable LLVM vectors of 16 floats.

LLVM lowers such a vector to whatever the CPU has: one AVX-512 register, two of AVX2, four of NEON.
Nothing here checks bounds.
"""

from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Its declared type knows nothing of the typing context.

LANES = 16

# As many rows as leave their sums in registers.
TILE_ROWS = 8 if binding.get_host_cpu_features().get("avx512f") else 6

_INT = ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LANES)


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with arrays unpacked and integers widened to 64 bits."""
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.int64 if kind in types.integer_domain else kind)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _row(builder: Any, matrix: Any, number: Any) -> Any:
    return builder.gep(matrix.data, [builder.mul(number, builder.extract_value(matrix.shape, 1))])


def _vector_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


def _load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_vector_at(builder, pointer, offset), align=4)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _LANE_NUMBERS([0] * LANES))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _tile(height: int) -> Any:
    """A kernel that scores `height` rows against a run of blocks.

    For r < height and b < count:
    out[at + r, 16 b + lane] = blocks[first + b, D, lane] + Σ_d rows[which[at + r], d] · blocks[first + b, d, lane]
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, which, at, blocks, first, count, out = _arrays(context, builder, signature, arguments)
        dimensions = builder.extract_value(rows.shape, 1)
        bias_offset = builder.mul(dimensions, _INT(LANES))
        block_size = builder.add(bias_offset, _INT(LANES))
        places = [builder.add(at, _INT(r)) for r in range(height)]
        sources = [_row(builder, rows, builder.load(builder.gep(which.data, [p]))) for p in places]
        targets = [_row(builder, out, place) for place in places]
        sums = [cgutils.alloca_once(builder, _VECTOR) for _ in places]
        with cgutils.for_range(builder, count) as b:
            block = builder.gep(blocks.data, [builder.mul(builder.add(first, b.index), block_size)])
            bias = _load(builder, block, bias_offset)
            for total in sums:
                builder.store(bias, total)
            with cgutils.for_range(builder, dimensions) as d:
                column = _load(builder, block, builder.mul(d.index, _INT(LANES)))
                for source, total in zip(sources, sums, strict=True):
                    factor = _splat(builder, builder.load(builder.gep(source, [d.index])))
                    fused = _call(
                        builder, "llvm.fmuladd.v16f32", _VECTOR, factor, column, builder.load(total)
                    )
                    builder.store(fused, total)
            for target, total in zip(targets, sums, strict=True):
                place = _vector_at(builder, target, builder.mul(b.index, _INT(LANES)))
                builder.store(builder.load(total), place, align=4)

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
        matrix, row, start, stop = _arrays(context, builder, signature, arguments)
        values = _row(builder, matrix, row)
        lowest = _VECTOR([float("-inf")] * LANES)
        best = cgutils.alloca_once_value(builder, lowest)

        def keep(vector: Any) -> None:
            old = builder.load(best)
            builder.store(builder.select(builder.fcmp_ordered(">", vector, old), vector, old), best)

        whole = builder.lshr(builder.sub(builder.sub(stop, start), _INT(1)), _INT(4))
        with cgutils.for_range(builder, whole) as loop:
            keep(_load(builder, values, builder.add(start, builder.mul(loop.index, _INT(LANES)))))
        last = builder.add(start, builder.mul(whole, _INT(LANES)))
        left = _splat(builder, builder.trunc(builder.sub(stop, last), ir.IntType(32)))
        inside = builder.icmp_signed("<", _LANE_NUMBERS(list(range(LANES))), left)
        keep(builder.select(inside, _load(builder, values, last), lowest))
        name = "llvm.vector.reduce.fmax.v16f32"
        return _call(builder, name, ir.FloatType(), builder.load(best), fastmath=("nnan",))

    return types.float32(matrix, row, start, stop), generate


@intrinsic
def lanes_at_least(_: Any, matrix: Any, row: Any, start: Any, floor: Any) -> Any:
    """A bit for each of the 16 values from matrix[row, start] on that is `floor` or more."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, row, start, floor = _arrays(context, builder, signature, arguments)
        values = _load(builder, _row(builder, matrix, row), start)
        passed = builder.fcmp_ordered(">=", values, _splat(builder, floor))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), _INT)

    return types.int64(matrix, row, start, types.float32), generate


@intrinsic
def count_at_least(_: Any, matrix: Any, row: Any, start: Any, stop: Any, floor: Any) -> Any:
    """How many of matrix[row, start:stop] are `floor` or more. The length is a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, row, start, stop, floor = _arrays(context, builder, signature, arguments)
        values, floors = _row(builder, matrix, row), _splat(builder, floor)
        counts = cgutils.alloca_once_value(builder, _LANE_NUMBERS([0] * LANES))
        with cgutils.for_range_slice(builder, start, stop, _INT(LANES)) as (offset, _):
            passed = builder.fcmp_ordered(">=", _load(builder, values, offset), floors)
            builder.store(builder.add(builder.load(counts), builder.zext(passed, _LANE_NUMBERS)), counts)
        return _call(builder, "llvm.vector.reduce.add.v16i32", ir.IntType(32), builder.load(counts))

    return types.int32(matrix, row, start, stop, types.float32), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to fetch the cache line of matrix[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, row, column = _arrays(context, builder, signature, arguments)
        address = builder.bitcast(builder.gep(_row(builder, matrix, row), [column]), cgutils.voidptr_t)
        read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(matrix, row, column), generate

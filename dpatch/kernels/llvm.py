"""What the vector instructions are written with: a few shorthands over llvmlite's builder."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Its declared type knows nothing of the typing context.

INT, INT32, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()


def unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with arrays as structures and integers widened to 64 bits."""
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.int64 if kind in types.integer_domain else kind)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def row_of(builder: Any, matrix: Any, number: Any) -> Any:
    """The start of a row. Rows run along the last axis, and are counted through all others."""
    length = builder.extract_value(matrix.shape, matrix.shape.type.count - 1)
    return builder.gep(matrix.data, [builder.mul(number, length)])


def load(builder: Any, kind: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer()), align=4)


def store(builder: Any, value: Any, pointer: Any, offset: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer()), align=4)


def lanes(builder: Any, numbers: Any, vector: Any, more: Any = None) -> Any:
    """The given lanes of `vector`, counting on into `more`."""
    order = ir.VectorType(INT32, len(numbers))(list(numbers))
    return builder.shuffle_vector(vector, vector if more is None else more, order)


def splat(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return lanes(builder, [0] * count, builder.insert_element(empty, value, INT32(0)))


def call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def multiply_add(builder: Any, first: Any, second: Any, added: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{first.type.count}f32", first.type, first, second, added)


def larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def folded(builder: Any, vector: Any, combine: Any, count: int = 1) -> Any:
    """Combine the halves of a vector until `count` lanes are left. One lane is returned as a number."""
    while (size := vector.type.count) > count:
        vector = combine(
            *(lanes(builder, range(start, start + size // 2), vector) for start in (0, size // 2))
        )
    return vector if count > 1 else builder.extract_element(vector, INT32(0))

"""The vector instructions along single rows of floats, whose length is a multiple of 8. Nothing here checks bounds.

A sum along a row is kept in 16 lanes. Folding those is slow for one row and quick for many, so some of
these leave it to `fold_sums`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dpatch.kernels.llvm import (
    INT,
    INT32,
    folded,
    intrinsic,
    lanes,
    larger,
    load,
    multiply_add,
    row_of,
    splat,
    store,
    unpacked,
)
from dpatch.kernels.simd import LANES, OCTET, VECTOR, ZEROS


class Piece(NamedTuple):
    """16 floats of a row, or its last 8 with zeros after them."""

    builder: Any
    start: Any
    size: int

    def read(self, row: Any) -> Any:
        kind = ir.VectorType(VECTOR.element, self.size)
        return lanes(self.builder, range(LANES), load(self.builder, kind, row, self.start), kind(None))

    def write(self, values: Any, row: Any, to_a_word: int = 1) -> None:
        offset = self.builder.udiv(self.start, INT(to_a_word))
        store(self.builder, lanes(self.builder, range(self.size), values), row, offset)


def along(builder: Any, matrix: Any, step: Callable[..., Any], sums: int = 1) -> list[Any]:
    """Carry `sums` vectors through step(piece, *sums), for each piece of a row of the matrix."""
    length = builder.extract_value(matrix.shape, matrix.shape.type.count - 1)
    whole, totals = (
        builder.and_(length, INT(-LANES)),
        [cgutils.alloca_once(builder, VECTOR) for _ in range(sums)],
    )

    def take(piece: Piece) -> None:
        for total, value in zip(totals, step(piece, *map(builder.load, totals)) or (), strict=True):
            builder.store(value, total)

    for total in totals:
        builder.store(ZEROS, total)
    with cgutils.for_range_slice(builder, INT(0), whole, INT(LANES)) as (start, _):
        take(Piece(builder, start, LANES))
    with builder.if_then(builder.icmp_signed("<", whole, length)):
        take(Piece(builder, whole, OCTET))
    return [builder.load(total) for total in totals]


def _summing(factors: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Any:
    """A kernel that sums the products of the two `factors` of rows[row] and others[other]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, row, others, other = unpacked(context, builder, signature, arguments)
        ours, theirs = row_of(builder, rows, row), row_of(builder, others, other)

        def step(piece: Piece, total: Any) -> list[Any]:
            return [multiply_add(builder, *factors(builder, piece.read(ours), piece.read(theirs)), total)]

        return folded(builder, along(builder, rows, step)[0], builder.fadd)

    @intrinsic
    def summed(_: Any, rows: Any, row: Any, others: Any, other: Any) -> Any:
        return types.float32(rows, row, others, other), generate

    return summed


# rows[row] · others[other], and ‖rows[row] − others[other]‖², which rounds as the difference times itself.
product = _summing(lambda _, ours, theirs: (ours, theirs))
squared_gap = _summing(lambda builder, ours, theirs: (gap := builder.fsub(ours, theirs), gap))


@intrinsic
def subtract(_: Any, rows: Any, row: Any, others: Any, other: Any, times: Any, out: Any, place: Any) -> Any:
    """out[place] = rows[row] − times · others[other]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, row, others, other, times, out, place = unpacked(context, builder, signature, arguments)
        ours, theirs, target = (row_of(builder, *own) for own in ((rows, row), (others, other), (out, place)))
        factor = splat(builder, builder.fneg(times), LANES)

        def step(piece: Piece) -> None:
            piece.write(multiply_add(builder, factor, piece.read(theirs), piece.read(ours)), target)

        along(builder, out, step, 0)

    return types.void(rows, row, others, other, types.float32, out, place), generate


@intrinsic
def note_squares(_: Any, rows: Any, row: Any, share: Any, sums: Any, pairs: Any) -> Any:
    """The lanes of the squared length of rows[row] into sums[row], and those of its longest pair's into pairs[row].

    This `share` of the squares of all pairs in the same two lanes counts as one more pair.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, row, share, sums, pairs = unpacked(context, builder, signature, arguments)
        source = row_of(builder, rows, row)

        def step(piece: Piece, total: Any, most: Any) -> list[Any]:
            squares = builder.fmul(values := piece.read(source), values)
            both = builder.fadd(squares, lanes(builder, [lane ^ 1 for lane in range(LANES)], squares))
            return [builder.fadd(total, both), larger(builder, both, most)]

        total, most = along(builder, rows, step, 2)
        store(builder, builder.fmul(total, VECTOR([0.5] * LANES)), row_of(builder, sums, row), INT(0))
        most = larger(builder, builder.fmul(total, splat(builder, share, LANES)), most)
        store(builder, most, row_of(builder, pairs, row), INT(0))

    return types.void(rows, row, types.float32, sums, pairs), generate


def _folding(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """A kernel that folds each row of a matrix (16, 16) into one lane of `out`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, out = unpacked(context, builder, signature, arguments)
        vectors = [load(builder, VECTOR, matrix.data, INT(LANES * row)) for row in range(LANES)]
        # Each round makes one vector of two, in which each row has half as many lanes.
        for half in (8, 4, 2, 1):
            lower = [lane for lane in range(2 * LANES) if not lane & half]
            vectors = [
                combine(builder, *(lanes(builder, [n + up for n in lower], *pair) for up in (0, half)))
                for pair in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        store(builder, vectors[0], out.data, INT(0))

    @intrinsic
    def fold(_: Any, matrix: Any, out: Any) -> Any:
        return types.void(matrix, out), generate

    return fold


fold_sums = _folding(lambda builder, first, second: builder.fadd(first, second))
fold_maxima = _folding(larger)


@intrinsic
def insert_sorted(_: Any, rows: Any, row: Any, values: Any, count: Any) -> Any:
    """Put values[:count] into a rising row of values from 0 up, whose length is a multiple of 16.

    The highest drop out, and take their places.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, row, values, count = unpacked(context, builder, signature, arguments)
        with cgutils.for_range_slice(builder, INT(0), builder.extract_value(rows.shape, 1), INT(LANES)) as (
            start,
            _,
        ):
            kept = cgutils.alloca_once_value(
                builder, load(builder, VECTOR, row_of(builder, rows, row), start)
            )
            with cgutils.for_range(builder, count) as n:
                place, old = builder.gep(values.data, [n.index]), builder.load(kept)
                new, shifted = (
                    splat(builder, builder.load(place), LANES),
                    lanes(builder, [LANES, *range(LANES - 1)], old, ZEROS),
                )
                lower = builder.select(builder.fcmp_ordered("<", old, new), old, new)
                builder.store(larger(builder, shifted, lower), kept)
                builder.store(builder.extract_element(larger(builder, old, new), INT32(LANES - 1)), place)
            store(builder, builder.load(kept), row_of(builder, rows, row), start)

    return types.void(rows, row, values, count), generate

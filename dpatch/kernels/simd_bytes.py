"""The vector instructions for vectors that are rounded to bytes. Nothing here checks bounds.

A *word* is four bytes: four dimensions of one vector. A query's bytes are unsigned, raised by `REACH`, and
a cell's are signed, as x86 multiplies them. Products are summed in 16 bits, two sums to a word; or with VNNI
in the whole word, whose lower 16 bits then hold the same total.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dpatch.kernels.llvm import (
    FLOAT,
    INT,
    INT32,
    call,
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
from dpatch.kernels.simd import LANES, OCTET, TILE_ROWS

# The longest that a pair of neighbouring bytes may be, as a vector, before rounding. x86 clips the sum of a
# pair's products at 2¹⁵, and with the query's offset that sum reaches (1 + √2) · REACH².
REACH = 115

# A vector's bytes share one length, so each gets fewer levels as the dimensions grow. Past the second
# number, allowing for the worst rounding lets so much through the first pass that floats are faster.
MOST_DIMENSIONS, MOST_EXACT_DIMENSIONS = 1024, 256

# Queries that are scored at a time. Products need a register beside the sums, so fewer fit than of floats.
BYTE_ROWS = 8 if TILE_ROWS == 8 else 4

_INT8, _INT16 = ir.IntType(8), ir.IntType(16)
_OCTET = ir.VectorType(FLOAT, OCTET)

# By CPU feature: the words in a register, LLVM's names for its two multiplications, and the feature that fuses them.
_X86 = {
    "+avx512bw": (16, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512", "+avx512vnni"),
    "+avx2": (8, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd", "+avxvnni"),
}


class _Register:
    """The arithmetic on one register of words: x86's own instructions, or else plain LLVM."""

    def __init__(self, context: Any, builder: Any) -> None:
        features = context.codegen().magic_tuple()[2].split(",")
        known = (own for feature, own in _X86.items() if feature in features)
        self.count, self._pairs, self._halves, vnni = next(known, (4, "", "", None))
        self._fused = vnni in features
        self.words, self.floats = ir.VectorType(INT32, self.count), ir.VectorType(FLOAT, self.count)
        self.sums, self._builder = ir.VectorType(_INT16, 2 * self.count), builder

    def started(self, halves: Any) -> Any:
        """The sums that two 16-bit starts to a word stand for."""
        return self._builder.bitcast(self._added(halves), self.sums) if self._fused else halves

    def with_products(self, sums: Any, unsigned: Any, signed: Any) -> Any:
        builder = self._builder
        if not self._fused:
            return builder.add(sums, self._pair_products(unsigned, signed))
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.count}"
        return builder.bitcast(
            call(builder, name, self.words, builder.bitcast(sums, self.words), unsigned, signed), self.sums
        )

    def _pair_products(self, unsigned: Any, signed: Any) -> Any:
        """From words to 16-bit sums."""
        builder = self._builder
        if self._pairs:
            kind = ir.VectorType(_INT8, 4 * self.count)
            return call(
                builder,
                self._pairs,
                self.sums,
                builder.bitcast(unsigned, kind),
                builder.bitcast(signed, kind),
            )
        ours = self._split(builder.bitcast(unsigned, self.sums), False)
        theirs = self._split(builder.bitcast(signed, self.sums), True)
        return builder.add(*map(builder.mul, ours, theirs))

    def totals(self, sums: Any) -> Any:
        """One float for each word."""
        builder = self._builder
        total = self._split(builder.bitcast(sums, self.words), True)[0] if self._fused else self._added(sums)
        return builder.sitofp(total, self.floats)

    def _added(self, halves: Any) -> Any:
        if self._halves:
            return call(self._builder, self._halves, self.words, halves, self.sums([1] * self.sums.count))
        return self._builder.add(*self._split(self._builder.bitcast(halves, self.words), True))

    def _split(self, vector: Any, signed: bool) -> tuple[Any, Any]:
        """The lower and the upper half of each lane."""
        half = vector.type([vector.type.element.width // 2] * vector.type.count)
        shift = self._builder.ashr if signed else self._builder.lshr
        return shift(self._builder.shl(vector, half), half), shift(vector, half)


def _tile(height: int) -> Any:
    """A kernel that scores rows at..at + height of `words` (rows, 64) against a run of blocks.

    out[r, 16 b + lane] = bias + gains[r] · Σ_d (query byte − REACH) · cell byte; and the largest of
    tops[r], of `tops` (rows, 16), is the largest of those.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words, gains, at, blocks, first, count, out, tops = unpacked(context, builder, signature, arguments)
        register = _Register(context, builder)
        width, depth = register.count, builder.sub(builder.extract_value(blocks.shape, 1), INT(2))
        places, offsets = [builder.add(at, INT(r)) for r in range(height)], range(0, LANES, width)
        targets = [row_of(builder, out, place) for place in places]
        # Rows of a known length need one address register between them.
        sources, bests = (
            [builder.gep(own.data, [builder.mul(place, INT(length))]) for place in places]
            for own, length in ((words, MOST_DIMENSIONS // 4), (tops, LANES))
        )
        sums = [[cgutils.alloca_once(builder, register.sums) for _ in offsets] for _ in places]
        for best in bests:
            store(builder, ir.VectorType(FLOAT, LANES)([float("-inf")] * LANES), best, INT(0))
        with cgutils.for_range(builder, count) as b:
            size = builder.mul(builder.extract_value(blocks.shape, 1), INT(LANES))
            block = builder.gep(blocks.data, [builder.mul(builder.add(first, b.index), size)])

            def line(kind: Any, number: Any) -> list[Any]:
                start = builder.gep(block, [builder.mul(number, INT(LANES))])
                return [load(builder, kind, start, INT(offset)) for offset in offsets]

            for piece, start in enumerate(line(register.sums, depth)):
                for own in sums:
                    builder.store(register.started(start), own[piece])
            with cgutils.for_range(builder, depth) as w:
                columns = line(register.words, w.index)
                for source, own in zip(sources, sums, strict=True):
                    word = splat(builder, builder.load(builder.gep(source, [w.index])), width)
                    for column, total in zip(columns, own, strict=True):
                        builder.store(register.with_products(builder.load(total), word, column), total)
            biases = line(register.floats, builder.add(depth, INT(1)))
            for place, own, target, best in zip(places, sums, targets, bests, strict=True):
                gain = splat(builder, builder.load(builder.gep(gains.data, [place])), width)
                top = load(builder, register.floats, best, INT(0))
                for offset, total, bias in zip(offsets, own, biases, strict=True):
                    scores = multiply_add(builder, register.totals(builder.load(total)), gain, bias)
                    store(builder, scores, target, builder.add(builder.mul(b.index, INT(LANES)), INT(offset)))
                    top = larger(builder, scores, top)
                store(builder, top, best, INT(0))

    @intrinsic
    def tile(
        _: Any, words: Any, gains: Any, at: Any, blocks: Any, first: Any, count: Any, out: Any, tops: Any
    ) -> Any:
        return types.void(words, gains, at, blocks, first, count, out, tops), generate

    return tile


full_byte_tile = _tile(BYTE_ROWS)
short_byte_tile = _tile(1)


def _octets(builder: Any, matrix: Any) -> Any:
    return cgutils.for_range_slice(builder, INT(0), builder.extract_value(matrix.shape, 1), INT(OCTET))


@intrinsic
def subtract(_: Any, rows: Any, row: Any, centres: Any, cell: Any, out: Any, place: Any) -> Any:
    """out[place] = rows[row] − centres[cell]. Returns its squared length, and that of its longest pair."""
    result = types.UniTuple(types.float32, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, row, centres, cell, out, place = unpacked(context, builder, signature, arguments)
        ours, theirs, target = (row_of(builder, *own) for own in ((rows, row), (centres, cell), (out, place)))
        total, most = (cgutils.alloca_once_value(builder, _OCTET([0.0] * OCTET)) for _ in range(2))
        with _octets(builder, out) as (d, _):
            gap = builder.fsub(load(builder, _OCTET, ours, d), load(builder, _OCTET, theirs, d))
            store(builder, gap, target, d)
            squares = builder.fmul(gap, gap)
            pairs = builder.fadd(squares, lanes(builder, [lane ^ 1 for lane in range(OCTET)], squares))
            builder.store(builder.fadd(builder.load(total), squares), total)
            builder.store(larger(builder, pairs, builder.load(most)), most)
        ways = ((total, builder.fadd), (most, partial(larger, builder)))
        return context.make_tuple(
            builder, result, [folded(builder, builder.load(own), way) for own, way in ways]
        )

    return result(rows, row, centres, cell, out, place), generate


@intrinsic
def round_to_bytes(_: Any, rows: Any, row: Any, scale: Any, words: Any, place: Any) -> Any:
    """words[place] = the bytes round(scale · rows[row]) + REACH. Returns the squared lengths kept and lost."""
    result = types.UniTuple(types.float32, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, row, scale, words, place = unpacked(context, builder, signature, arguments)
        source, target = row_of(builder, rows, row), row_of(builder, words, place)
        totals = [cgutils.alloca_once_value(builder, _OCTET([0.0] * OCTET)) for _ in range(2)]
        with _octets(builder, rows) as (d, _):
            values = builder.fmul(load(builder, _OCTET, source, d), splat(builder, scale, OCTET))
            whole = builder.fptosi(
                builder.fadd(values, _OCTET([REACH + 0.5] * OCTET)), ir.VectorType(INT32, OCTET)
            )
            store(builder, builder.trunc(whole, ir.VectorType(_INT8, OCTET)), target, builder.lshr(d, INT(2)))
            kept = builder.fsub(builder.sitofp(whole, _OCTET), _OCTET([float(REACH)] * OCTET))
            for part, total in zip((kept, builder.fsub(values, kept)), totals, strict=True):
                builder.store(multiply_add(builder, part, part, builder.load(total)), total)
        return context.make_tuple(
            builder, result, [folded(builder, builder.load(own), builder.fadd) for own in totals]
        )

    return result(rows, row, types.float32, words, place), generate

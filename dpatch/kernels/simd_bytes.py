"""The vector instructions for vectors that are rounded to bytes. Nothing here checks bounds.

A *word* is four bytes: four dimensions of one vector. A query's bytes are unsigned, raised by `REACH`, and
a cell's are signed, as x86 multiplies them. Products are summed in 16 bits, two sums to a word; or with VNNI
in the whole word.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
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
    intrinsic,
    larger,
    load,
    multiply_add,
    row_of,
    splat,
    store,
    unpacked,
)
from dpatch.kernels.simd import LANES, TILE_ROWS, VECTOR
from dpatch.kernels.simd_rows import Piece, along

# The longest that a pair of neighbouring bytes may be, as a vector, before rounding. x86 clips the sum of a
# pair's products at 2¹⁵, and with the query's offset that sum reaches (1 + √2) · REACH².
REACH = 115

# A sum stays within 16 bits only for a short vector of bytes. So a vector of more words than this is summed in
# several strands, of every fourth word, and each byte gets more levels.
ONE_STRAND, STRANDS = 16, 4

MOST_DIMENSIONS = 2048
MOST_TANGENTS = 7

# Queries that are scored at a time. Products need a register beside the sums, so fewer fit than of floats.
BYTE_ROWS = 8 if TILE_ROWS == 8 else 4

_INT8, _INT16 = ir.IntType(8), ir.IntType(16)

# By CPU feature: the words in a register, LLVM's names for its two multiplications, and the feature that fuses them.
_X86 = {
    "+avx512bw": (16, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512", "+avx512vnni"),
    "+avx2": (8, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd", "+avxvnni"),
}

_FEATURES = compile_target()[2].split(",")
_WORDS, _PAIRS, _HALVES, _VNNI = next(
    (own for name, own in _X86.items() if name in _FEATURES), (4, "", "", None)
)
FUSED = _VNNI in _FEATURES

_INTEGERS, _FLOATS = ir.VectorType(INT32, _WORDS), ir.VectorType(FLOAT, _WORDS)
_SUMS = _INTEGERS if FUSED else ir.VectorType(_INT16, 2 * _WORDS)

# Where a block's lanes lie in several registers, the first of each.
_PIECES = range(0, LANES, _WORDS)


def _with_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if FUSED:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _WORDS}", _SUMS, sums, unsigned, signed)
    if _PAIRS:
        operands = (builder.bitcast(words, ir.VectorType(_INT8, 4 * _WORDS)) for words in (unsigned, signed))
        return builder.add(sums, call(builder, _PAIRS, _SUMS, *operands))
    ours = _halves(builder, builder.bitcast(unsigned, _SUMS), False)
    theirs = _halves(builder, builder.bitcast(signed, _SUMS), True)
    return builder.add(sums, builder.add(*map(builder.mul, ours, theirs)))


def _whole(builder: Any, sums: Any) -> Any:
    """One sum for each word."""
    if FUSED:
        return sums
    if _HALVES:
        return call(builder, _HALVES, _INTEGERS, sums, _SUMS([1] * _SUMS.count))
    return builder.add(*_halves(builder, builder.bitcast(sums, _INTEGERS), True))


def _halves(builder: Any, vector: Any, signed: bool) -> tuple[Any, Any]:
    """The lower and the upper half of each lane."""
    half = vector.type([vector.type.element.width // 2] * vector.type.count)
    shift = builder.ashr if signed else builder.lshr
    return shift(builder.shl(vector, half), half), shift(vector, half)


def start_lines(words: int) -> int:
    """Of a block with so many lines of bytes: one for each sum."""
    return STRANDS if words > ONE_STRAND and not FUSED else 1


class _Block:
    """Of `Codes.blocks`, or a `span` of neighbouring ones."""

    def __init__(self, builder: Any, blocks: Any, number: Any, span: int) -> None:
        self._builder, lines = builder, builder.extract_value(blocks.shape, 1)
        is_long = builder.icmp_signed(">", lines, INT(ONE_STRAND + 2))
        self._strands = builder.select(is_long, INT(start_lines(ONE_STRAND + 1)), INT(1))
        self._last = builder.sub(lines, INT(1))
        size = builder.mul(lines, INT(LANES))
        self._starts = [
            builder.gep(blocks.data, [builder.mul(builder.add(number, INT(n)), size)]) for n in range(span)
        ]

    def _line(self, kind: Any, number: Any) -> list[Any]:
        starts = [self._builder.gep(start, [self._builder.mul(number, INT(LANES))]) for start in self._starts]
        return [load(self._builder, kind, start, INT(piece)) for start in starts for piece in _PIECES]

    def biases(self) -> list[Any]:
        return self._line(_FLOATS, self._last)

    def products(self, sources: list[Any]) -> list[list[Any]]:
        """For each row of words, and each piece: Σ_d (query byte − REACH) · cell byte."""
        builder, depth = self._builder, self._builder.sub(self._last, self._strands)
        totals = [
            [
                cgutils.alloca_once_value(builder, _INTEGERS(None))
                for _ in range(len(self._starts) * len(_PIECES))
            ]
            for _ in sources
        ]
        with cgutils.for_range(builder, self._strands) as strand:
            starts = self._line(_SUMS, builder.add(depth, strand.index))
            sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in sources]
            with cgutils.for_range_slice(builder, strand.index, depth, self._strands) as (w, _):
                columns = self._line(_INTEGERS, w)
                for source, own in zip(sources, sums, strict=True):
                    word = splat(builder, builder.load(builder.gep(source, [w])), _WORDS)
                    for column, total in zip(columns, own, strict=True):
                        builder.store(_with_products(builder, builder.load(total), word, column), total)
            for total, own in zip(chain(*totals), chain(*sums), strict=True):
                builder.store(builder.add(builder.load(total), _whole(builder, builder.load(own))), total)
        return [[builder.sitofp(builder.load(total), _FLOATS) for total in own] for own in totals]


class _Scores:
    """Writes one row of scores, and its lanes' largest to `tops` (rows, 16)."""

    def __init__(self, builder: Any, out: Any, tops: Any, row: Any) -> None:
        self._builder, self._row, self._top = builder, row_of(builder, out, row), row_of(builder, tops, row)
        self._best = cgutils.alloca_once_value(builder, _FLOATS([float("-inf")] * _WORDS))

    def write(self, block: Any, pieces: Iterable[Any]) -> None:
        builder = self._builder
        for n, scores in enumerate(pieces):
            store(builder, scores, self._row, builder.add(builder.mul(block, INT(LANES)), INT(n * _WORDS)))
            builder.store(larger(builder, scores, builder.load(self._best)), self._best)

    def close(self) -> None:
        for piece in _PIECES:
            store(self._builder, self._builder.load(self._best), self._top, INT(piece))


def _for_blocks(
    builder: Any, blocks: Any, first: Any, count: Any, score: Callable[[_Block, Any], None]
) -> None:
    """Call score(block, its place in the run). AVX-512 has registers for two, which share their loads."""
    paired = builder.and_(count, INT(-2)) if _WORDS == LANES else INT(0)
    for start, stop, span in [(INT(0), paired, 2)] * (_WORDS == LANES) + [(paired, count, 1)]:
        with cgutils.for_range_slice(builder, start, stop, INT(span)) as (b, _):
            score(_Block(builder, blocks, builder.add(first, b), span), b)


def _value(builder: Any, values: Any, place: Any) -> Any:
    return splat(builder, builder.load(builder.gep(values.data, [place])), _WORDS)


def _tile(height: int) -> Any:
    """A kernel that scores rows at..at + height of `words` (rows, 512) against a run of blocks.

    out[r, 16 b + lane] = bias + gains[r] · product.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words, gains, at, blocks, first, count, out, tops = unpacked(context, builder, signature, arguments)
        places = [builder.add(at, INT(r)) for r in range(height)]
        # Rows of a known length need one address register between them.
        sources = [
            builder.gep(words.data, [builder.mul(place, INT(MOST_DIMENSIONS // 4))]) for place in places
        ]
        targets = [_Scores(builder, out, tops, place) for place in places]

        def score(block: _Block, b: Any) -> None:
            products, biases = block.products(sources), block.biases()
            for place, own, target in zip(places, products, targets, strict=True):
                scaled = partial(multiply_add, builder, _value(builder, gains, place))
                target.write(b, map(scaled, own, biases))

        _for_blocks(builder, blocks, first, count, score)
        for target in targets:
            target.close()

    @intrinsic
    def tile(
        _: Any, words: Any, gains: Any, at: Any, blocks: Any, first: Any, count: Any, out: Any, tops: Any
    ) -> Any:
        return types.void(words, gains, at, blocks, first, count, out, tops), generate

    return tile


full_byte_tile = _tile(BYTE_ROWS)
short_byte_tile = _tile(1)


@intrinsic
def tangent_tile(
    _: Any, words: Any, gains: Any, row: Any, blocks: Any, first: Any, count: Any, out: Any, tops: Any
) -> Any:
    """Score one query against a run of blocks. `words` (8, W) has its offset, then its tangents.

    out[row, 16 b + lane] = bias + gains[0] · product₀ + Σ_t gains[t] · product_t².
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words, gains, row, blocks, first, count, out, tops = unpacked(context, builder, signature, arguments)
        sources = [row_of(builder, words, INT(t)) for t in range(1 + MOST_TANGENTS)]
        target = _Scores(builder, out, tops, row)

        def score(block: _Block, b: Any) -> None:
            scores = block.biases()
            for at in range(0, len(sources), BYTE_ROWS):
                for t, own in enumerate(block.products(sources[at : at + BYTE_ROWS]), at):
                    scaled = partial(multiply_add, builder, _value(builder, gains, INT(t)))
                    scores = list(map(scaled, map(builder.fmul, own, own) if t else own, scores))
            target.write(b, scores)

        _for_blocks(builder, blocks, first, count, score)
        target.close()

    return types.void(words, gains, row, blocks, first, count, out, tops), generate


@intrinsic
def round_to_bytes(
    _: Any, rows: Any, row: Any, scale: Any, words: Any, place: Any, kept: Any, lost: Any
) -> Any:
    """words[place] = the bytes round(scale · rows[row]) + REACH.

    The lanes of their squared length go to kept[row], and those of what they lost to lost[row].
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, row, scale, words, place, *targets = unpacked(context, builder, signature, arguments)
        source, target = row_of(builder, rows, row), row_of(builder, words, place)

        def step(piece: Piece, *totals: Any) -> list[Any]:
            values = builder.fmul(piece.read(source), splat(builder, scale, LANES))
            whole = builder.fptosi(
                builder.fadd(values, VECTOR([REACH + 0.5] * LANES)), ir.VectorType(INT32, LANES)
            )
            piece.write(builder.trunc(whole, ir.VectorType(_INT8, LANES)), target, to_a_word=4)
            kept = builder.fsub(builder.sitofp(whole, VECTOR), VECTOR([float(REACH)] * LANES))
            parts = kept, builder.fsub(values, kept)
            return list(map(partial(multiply_add, builder), parts, parts, totals))

        for values, sums in zip(along(builder, rows, step, 2), targets, strict=True):
            store(builder, values, row_of(builder, sums, row), INT(0))

    return types.void(rows, row, types.float32, words, place, kept, lost), generate

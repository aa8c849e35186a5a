"""The ways to multiply bytes, from four steps of k in one instruction down to one.

Each is exact modulo 2³², and integer sums are the same in any order, so all give the same bits.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, equal, word
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.operands import Block
from opplanner.backends.native.products.tiles import LINE_BYTES, Tile, multiply_add, multiply_add_pairs
from opplanner.ir import DType

MOST_STEPS = 768  # words of a row at a time
PITCH = MOST_STEPS + 16  # known to the code, which then needs one pointer for all rows; odd in cache lines
_SATURATING_PAIRS = {256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}


class Dot(Enum):
    """A word of 32 bits holds as many steps of the left operand as one multiply-add takes."""

    QUADS = auto()  # VNNI, or AArch64's dot product
    SHORT_QUADS = auto()  # AVX2 sums pairs in 16 bits, which small weights cannot saturate
    PAIRS = auto()
    SINGLES = auto()

    @classmethod
    def choices(cls, target: Target) -> list[Dot]:
        """The quickest first."""
        has_short_quads = target.is_x86 and target.vector_bits in _SATURATING_PAIRS
        offered = target.has_byte_dot, has_short_quads, target.is_x86, True
        return [dot for dot, is_offered in zip(cls, offered, strict=True) if is_offered]

    @property
    def weight_range(self) -> tuple[int, int]:
        if self is Dot.SHORT_QUADS:
            return -64, 64  # 2 · 255 · 64 < 2¹⁵
        dtype = {Dot.QUADS: DType.I8, Dot.PAIRS: DType.I16, Dot.SINGLES: DType.I32}[self]
        return int(dtype.lowest), int(dtype.highest)

    def left_dtype(self, target: Target) -> DType:
        byte = DType.U8 if target.is_x86 else DType.I8
        return {Dot.PAIRS: DType.I16, Dot.SINGLES: DType.I32}.get(self, byte)

    def tile(self, target: Target) -> Tile:
        tile = Tile.of(target, DType.I32, in_pairs=self is not Dot.SINGLES)
        if self is Dot.SHORT_QUADS:  # its products and its constant need registers too
            return tile._replace(rows=5)
        return tile._replace(unroll=2) if self is Dot.QUADS else tile


@dataclass(frozen=True)
class MultiplyBytes:
    """Computes sums = starts + left · weights, for whole panels. The rows of `left` are `PITCH` words apart.

    Arguments: left, rows, weights, columns, words between panels, steps, then `starts` and `sums`, each with
    the stride of its rows.
    """

    dot: Dot
    weights: DType  # of a word of them

    def emit(self, function: Function) -> None:
        tile = self.dot.tile(function.target)
        left, rows = function.next_pointer(DType.I32), function.next_index()
        weights, columns, apart, steps = (
            function.next_pointer(self.weights),
            *(function.next_index() for _ in range(3)),
        )
        starts, sums = (Block(function.next_pointer(DType.I32), function.next_index()) for _ in range(2))
        # The tiles of one panel share the work of fetching the next, so that memory is never waited for.
        tiles, turn_bytes = (
            (rows + (tile.rows - 1)) // tile.rows,
            tile.unroll * tile.width * self.weights.bits // 8,
        )
        pace = ((tiles + (turn_bytes - 1)) // tiles).minimum(LINE_BYTES)
        with function.loop(0, columns, tile.width) as column:
            panel = weights + column // tile.width * apart
            ahead, position = Local(function, (panel + apart).value), Local(function, word(0))
            with function.repeat() as go_on_if:
                row = Index(function.builder, position.get())
                go_on_if(row < rows)
                rest = rows - row
                height = choose(rest > tile.rows, ((rest + 1) // 2).minimum(tile.rows), rest)
                old, new = (Block(x.start + row * x.stride + column, x.stride) for x in (starts, sums))
                for count in range(tile.rows, 0, -1):
                    with function.when(equal(height, count)):
                        place = _Place(left + row * PITCH, panel, steps, old, new, ahead, pace)
                        self._emit_tile(function, tile._replace(rows=count), place)
                position.set((row + height).value)

    def _emit_tile(self, function: Function, tile: Tile, place: _Place) -> None:
        wide, single = VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
        add = {
            Dot.QUADS: multiply_add_quads,
            Dot.SHORT_QUADS: _multiply_add_short_quads,
            Dot.PAIRS: multiply_add_pairs,
            Dot.SINGLES: _multiply_add_singles,
        }[self.dot]
        rows, columns = range(tile.rows), range(0, tile.width, tile.lanes)
        sums = {
            (row, column): Local(
                function, wide.load(place.starts.start + place.starts.stride * row + column).value
            )
            for row, column in itertools.product(rows, columns)
        }
        row_bytes = tile.width * self.weights.bits // 8
        with function.loop(0, place.steps, tile.unroll) as first:
            for step in (first + later for later in range(tile.unroll)):
                at = place.panel + step * tile.width
                right = [wide.load(at + column) for column in columns]
                for line in range(0, row_bytes * (row_bytes > LINE_BYTES), LINE_BYTES):
                    function.prefetch(at.to(DType.U8) + (8 * row_bytes + line))  # it outgrows the first cache
                for row in rows:
                    a = wide.splat(single.load(place.left + step + row * PITCH))
                    for column, b in zip(columns, right, strict=True):
                        total = sums[row, column]
                        total.set(add(wide, a, b, Vector(total.get(), DType.I32)).value)
            wanted = Pointer(function.builder, place.ahead.get(), DType.U8)
            function.prefetch(wanted, level=2)
            place.ahead.set((wanted + place.pace).value)
        for (row, column), total in sums.items():
            wide.store(Vector(total.get(), DType.I32), place.sums.start + place.sums.stride * row + column)


class _Place(NamedTuple):
    left: Pointer
    panel: Pointer
    steps: Index  # a multiple of `Tile.unroll`
    starts: Block
    sums: Block
    ahead: Local  # the next line to fetch
    pace: Index


def multiply_add_quads(e: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    """Adds to each lane the products of its four bytes in `a` and in `b`. Those of `b` are signed."""
    is_x86 = e.function.target.is_x86
    name = f"x86.avx512.vpdpbusd.{32 * e.lanes}" if is_x86 else "aarch64.neon.sdot.v4i32.v16i8"
    operands = (VectorEmitter(e.function, 4 * e.lanes).bitcast(x, DType.I8).value for x in (a, b))
    return Vector(e.function.call(f"llvm.{name}", total.value.type, total.value, *operands), DType.I32)


def _multiply_add_short_quads(e: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    name, halves = f"llvm.x86.{_SATURATING_PAIRS[32 * e.lanes]}", VectorEmitter(e.function, 2 * e.lanes)
    operands = (VectorEmitter(e.function, 4 * e.lanes).bitcast(x, DType.I8).value for x in (a, b))
    pairs = Vector(e.function.call(name, halves.type_of(DType.I16), *operands), DType.I16)
    return multiply_add_pairs(e, e.bitcast(pairs, DType.I32), e.constant(0x10001, DType.I32), total)


def _multiply_add_singles(e: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    return multiply_add(e, a, e.cast(b, DType.I32), total)

"""The ways to multiply bytes, from four steps of k in one instruction down to one.

Each is exact modulo 2³², and integer sums are the same in any order, so all give the same bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, equal, word
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.operands import Block
from opplanner.backends.native.products.short_quads import SATURATING_PAIRS, WORDS_IN_TURN, Grade, add_turn
from opplanner.backends.native.products.tiles import LINE_BYTES, Tile, multiply_add, multiply_add_pairs
from opplanner.ir import DType

MOST_STEPS = 768  # words of a row at a time
PITCH = MOST_STEPS + 16  # known to the code, which then needs one pointer for all rows; odd in cache lines
_AddWords = Callable[[VectorEmitter, Sequence[Vector], Sequence[Vector], Vector], Vector]


class Dot(Enum):
    """A word of 32 bits holds as many steps of the left operand as one multiply-add takes."""

    QUADS = auto()  # VNNI, or AArch64's dot product
    SHORT_QUADS = auto()  # by way of sums in 16 bits
    PAIRS = auto()
    SINGLES = auto()

    @classmethod
    def choices(cls, target: Target) -> list[Dot]:
        """The quickest first."""
        has_short_quads = target.is_x86 and target.vector_bits in SATURATING_PAIRS
        offered = target.has_byte_dot, has_short_quads, target.is_x86, True
        return [dot for dot, is_offered in zip(cls, offered, strict=True) if is_offered]

    @property
    def weight_range(self) -> tuple[int, int]:
        dtype = {Dot.PAIRS: DType.I16, Dot.SINGLES: DType.I32}.get(self, DType.I8)
        return int(dtype.lowest), int(dtype.highest)

    def left_dtype(self, target: Target) -> DType:
        byte = DType.U8 if target.is_x86 else DType.I8
        return {Dot.PAIRS: DType.I16, Dot.SINGLES: DType.I32}.get(self, byte)

    def tile(self, target: Target) -> Tile:
        tile = Tile.of(target, DType.I32, in_pairs=self is not Dot.SINGLES)
        if self is Dot.SHORT_QUADS:  # its products and its constant need registers too
            return tile._replace(rows=4, unroll=WORDS_IN_TURN)
        return tile._replace(unroll=2) if self is Dot.QUADS else tile


@dataclass(frozen=True)
class MultiplyBytes:
    """Computes sums = starts + left · weights, for whole panels. The rows of `left` are `PITCH` words apart.

    Arguments: left, rows, weights, their grades, columns, the depth of a panel, steps, then `starts` and
    `sums`, each with the stride of its rows.
    """

    dot: Dot
    weights: DType  # of a word of them

    def emit(self, function: Function) -> None:
        tile = self.dot.tile(function.target)
        left, rows = function.next_pointer(DType.I32), function.next_index()
        weights, grades = function.next_pointer(self.weights), function.next_pointer(DType.U8)
        columns, depth, steps = (function.next_index() for _ in range(3))
        starts, sums = (Block(function.next_pointer(DType.I32), function.next_index()) for _ in range(2))
        # The tiles of one panel share the work of fetching the next, so that memory is never waited for.
        tiles = (rows + (tile.rows - 1)) // tile.rows
        turn_bytes = tile.unroll * tile.width * self.weights.bits // 8
        pace = ((tiles + (turn_bytes - 1)) // tiles).minimum(LINE_BYTES)
        with function.loop(0, columns, tile.width) as column:
            panel, graded = weights + column * depth, grades + column // tile.width * (depth // tile.unroll)
            ahead, position = Local(function, (panel + depth * tile.width).value), Local(function, word(0))
            with function.repeat() as go_on_if:
                row = Index(function.builder, position.get())
                go_on_if(row < rows)
                rest = rows - row
                height = choose(rest > tile.rows, ((rest + 1) // 2).minimum(tile.rows), rest)
                old, new = (Block(x.start + row * x.stride + column, x.stride) for x in (starts, sums))
                for count in range(tile.rows, 0, -1):
                    with function.when(equal(height, count)):
                        place = _Place(left + row * PITCH, panel, graded, steps, old, new, ahead, pace)
                        self._emit_tile(function, tile._replace(rows=count), place)
                position.set((row + height).value)

    def _add_word(self, e: VectorEmitter, a: Sequence[Vector], b: Sequence[Vector], total: Vector) -> Vector:
        if self.dot is Dot.SINGLES:
            return multiply_add(e, a[0], e.cast(b[0], DType.I32), total)
        return (multiply_add_quads if self.dot is Dot.QUADS else multiply_add_pairs)(e, a[0], b[0], total)

    def _emit_tile(self, function: Function, tile: Tile, place: _Place) -> None:
        wide, single = VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
        rows, columns = range(tile.rows), range(0, tile.width, tile.lanes)
        sums = {
            (row, column): Local(
                function, wide.load(place.starts.start + place.starts.stride * row + column).value
            )
            for row, column in itertools.product(rows, columns)
        }
        row_bytes = tile.width * self.weights.bits // 8

        def advance(first: Index, count: int, add: _AddWords) -> None:
            start = place.panel + first * tile.width
            right = [
                [wide.load(start + (x * tile.width + column)) for x in range(count)] for column in columns
            ]
            for row in rows:
                a = [wide.splat(single.load(place.left + first + (row * PITCH + x))) for x in range(count)]
                for column, b in zip(columns, right, strict=True):
                    total = sums[row, column]
                    total.set(add(wide, a, b, Vector(total.get(), DType.I32)).value)

        with function.loop(0, place.steps, tile.unroll) as first:
            if row_bytes > LINE_BYTES:  # such a panel outgrows the first-level cache
                later = (place.panel + (first + 8) * tile.width).to(DType.U8)
                for line in range(0, tile.unroll * row_bytes, LINE_BYTES):
                    function.prefetch(later + line)
            if self.dot is Dot.SHORT_QUADS:
                loaded = single.cast(single.load(place.grades + first // tile.unroll), DType.I64)
                grade = Index(function.builder, function.builder.extract_element(loaded.value, word(0)))
                with function.builder.if_else(equal(grade, Grade.FOURS), likely=True) as (usual, rare):
                    with usual:
                        advance(first, tile.unroll, partial(add_turn, Grade.FOURS))
                    with rare:
                        for other in (Grade.PAIRS, Grade.SINGLES):
                            with function.when(equal(grade, other)):
                                advance(first, tile.unroll, partial(add_turn, other))
            else:
                for step in range(tile.unroll):
                    advance(first + step, 1, self._add_word)
            wanted = Pointer(function.builder, place.ahead.get(), DType.U8)
            function.prefetch(wanted, level=2)
            place.ahead.set((wanted + place.pace).value)
        for (row, column), total in sums.items():
            wide.store(Vector(total.get(), DType.I32), place.sums.start + place.sums.stride * row + column)


class _Place(NamedTuple):
    left: Pointer
    panel: Pointer
    grades: Pointer  # of its turns, for `Dot.SHORT_QUADS`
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

"""The register tiles of a matrix product, and the loop that covers a block with them.

The right operand comes in panels of `Tile.width` columns, each `depth` rows long. The last panel is only as
wide as its columns, rounded up to whole vectors. The left operand is read where it lies, a row at a time.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from opplanner.ir import DType, Prim
from opplanner.native.function import Cell, Function, Index, Pointer, word
from opplanner.native.products.calls import choose, equal, read
from opplanner.native.target import Target
from opplanner.native.vectors import Vector, VectorEmitter

_LINE = 64  # bytes
Count = TypeVar("Count", int, Index)


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    unroll: int

    @classmethod
    def of(cls, target: Target, dtype: DType) -> Tile:
        """As many sums as the registers hold beside one row of the panel and one element of the left."""
        lanes, vectors = target.vector_bits // dtype.bits, target.registers // 8
        if dtype.is_float and target.has_fma:
            # Unrolled further for AArch64, LLVM hoists loads until the sums spill.
            return cls(6, vectors, lanes, 4 if target.is_x86 else 2)
        return cls(4, 2, lanes, 1)  # a step takes several instructions, which need registers too

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def padded(self, columns: Count) -> Count:
        return (columns + (self.lanes - 1)) // self.lanes * self.lanes


@dataclass(frozen=True)
class Multiply:
    """sums (+)= left · right, over `steps` of the panels' rows from `first_step` on.

    Arguments: left, its row offsets, rows, panels, columns, depth, first_step, steps, sums, their row stride,
    whether to go on from the sums that are there, and the address of the panel that will be needed next.
    """

    dtype: DType

    def emit(self, function: Function) -> None:
        tile = Tile.of(function.target, self.dtype)
        left, offsets = function.next_pointer(self.dtype), function.next_pointer(DType.I64)
        rows, panels = function.next_index(), function.next_pointer(self.dtype)
        columns, depth, first_step, steps = (function.next_index() for _ in range(4))
        sums, stride = function.next_pointer(self.dtype), function.next_index()
        resume, upcoming = function.next_index(), function.next_pointer(self.dtype)
        # The tiles of one panel share the work of fetching the next, so that memory is never waited for.
        tiles = (rows + (tile.rows - 1)) // tile.rows
        pace = ((tiles + (tile.unroll * tile.width * self.dtype.bits // 8 - 1)) // tiles).minimum(
            _lines_ahead(tile, self.dtype) * _LINE
        )
        with function.loop(0, columns, tile.width) as column:
            width = tile.padded(columns - column).minimum(tile.width)
            panel = panels + column * depth + first_step * width
            following = panels + (column + tile.width) * depth + first_step * tile.width
            is_last = columns - column < tile.width + 1
            ahead = Cell(function, function.builder.select(is_last, upcoming.value, following.value))
            position = Cell(function, word(0))
            with function.repeat() as go_on_if:
                row = Index(function.builder, position.get())
                go_on_if(row < rows)
                # Two halves are quicker than a whole tile and a sliver, whose few sums wait for each other.
                rest = rows - row
                height = choose(function, rest < tile.rows + 1, rest, ((rest + 1) // 2).minimum(tile.rows))
                place = _Place(
                    left, offsets + row, panel, sums + row * stride + column, stride, steps, resume
                )
                for vectors, count in itertools.product(range(tile.vectors), range(tile.rows)):
                    shape = tile._replace(rows=count + 1, vectors=vectors + 1)
                    fits = function.builder.and_(equal(height, shape.rows), equal(width, shape.width))
                    with function.when(fits):
                        _emit_tile(function, shape, place, ahead, pace)
                position.set((row + height).value)


def _lines_ahead(tile: Tile, dtype: DType) -> int:
    """How many lines of the next panel a turn of the loop asks for: up to half of those that it reads."""
    return min(tile.unroll * tile.width * dtype.bits // (16 * _LINE), 4)


class _Place(NamedTuple):
    left: Pointer
    offsets: Pointer
    panel: Pointer
    sums: Pointer
    stride: Index
    steps: Index
    resume: Index


def _emit_tile(function: Function, tile: Tile, place: _Place, ahead: Cell, pace: Index) -> None:
    dtype = place.panel.dtype
    wide, single = VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
    rows = [place.left + read(place.offsets + row) for row in range(tile.rows)]
    homes = {
        (row, vector): place.sums + place.stride * row + vector * tile.lanes
        for row in range(tile.rows)
        for vector in range(tile.vectors)
    }
    sums = {key: Cell(function, wide.constant(0, dtype).value) for key in homes}
    with function.when(place.resume > 0):
        for key, home in homes.items():
            sums[key].set(wide.load(home).value)
    row_bytes = tile.width * dtype.bits // 8

    def step(k: Index, later: int) -> None:
        at = place.panel + k * tile.width + later * tile.width
        right = [wide.load(at + vector * tile.lanes) for vector in range(tile.vectors)]
        if row_bytes > _LINE:  # such a panel outgrows the first-level cache
            for line in range(0, row_bytes, _LINE):
                function.prefetch(at.to(DType.U8) + (8 * row_bytes + line))
        for row, start in enumerate(rows):
            a = wide.splat(single.load(start + k + later))
            for vector, b in enumerate(right):
                total = Vector(sums[row, vector].get(), dtype)
                if dtype.is_float:
                    total = wide.fma(a, b, total)
                else:
                    total = wide.apply(Prim.ADD, total, wide.apply(Prim.MUL, a, b))
                sums[row, vector].set(total.value)

    unrolled = place.steps // tile.unroll * tile.unroll
    with function.loop(0, unrolled, tile.unroll) as k:
        for later in range(tile.unroll):
            step(k, later)
        wanted = Pointer(function.builder, ahead.get(), DType.U8)
        for line in range(_lines_ahead(tile, dtype)):
            function.prefetch(wanted + line * _LINE, level=2)
        ahead.set((wanted + pace).value)
    if tile.unroll > 1:
        with function.loop(unrolled, place.steps) as k:
            step(k, 0)
    for key, home in homes.items():
        wide.store(Vector(sums[key].get(), dtype), home)

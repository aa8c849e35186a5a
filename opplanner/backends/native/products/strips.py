"""A product of many rows by constant weights, a strip of rows at a time, for the whole of k.

Nothing is packed, and a short epilogue takes the sums straight from the registers. That matters where k is
short, as in 1×1 convolutions, and where the left operand is a convolution's windows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opplanner.backends.native.codegen.evaluation import Cursor
from opplanner.backends.native.codegen.function import Index, Local, Pointer, choose
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import divide_up
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.operands import Arguments, Axes, Block, Engine, EpilogueCode
from opplanner.backends.native.products.tiles import LINE_BYTES, Tile, emit_step, multiply_add
from opplanner.ir import DType
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import MatmulStep
from opplanner.schedule.views import count_of

_SHORTEST_RUN = 3
_LONGEST_ROW = 256  # of a plain left operand: beyond it, blocks are as quick


class StripShape(NamedTuple):
    """What the code knows of the sizes."""

    has_whole_panels: bool
    last_width: int  # of a panel that is not whole, or else 0
    has_one_run: bool
    has_odd_steps: bool  # in a run, beyond the turns of the unrolled loop

    @classmethod
    def of(cls, step: MatmulStep, target: Target) -> StripShape | None:
        """For a product by constant weights. None where strips do not suit it."""
        if step.left.view.dtype is not DType.F32 or not target.has_fma:
            return None
        *outer, (length, stride) = step.left.columns or ((1, 1),)
        n, tile = step.extent.n, Tile.of(target, DType.F32)
        if not (isinstance(n, int) and isinstance(length, int) and stride == 1 and length >= _SHORTEST_RUN):
            return None
        if length > _LONGEST_ROW and not outer:
            return None
        return cls(n >= tile.width, n % tile.width, not outer, length % tile.unroll != 0)


def add_strip_arguments(arguments: Arguments, left: Matrices, rows: int, is_used: bool) -> None:
    """What `Strips` reads."""
    *outer, (length, _) = left.columns
    runs = count_of(tuple(size for size, _ in outer))
    assert isinstance(runs, int)
    arguments.add(int(is_used), left.view, runs, length)
    arguments.axes(left.batch + left.rows, rows)
    arguments.axes(tuple(outer), runs)


class Strips:
    """The left operand is read where it lies. Along k, it is some runs of elements that adjoin."""

    def __init__(self, engine: Engine, shape: StripShape, block: Block, epilogue: EpilogueCode) -> None:
        function = self._function = engine.function
        self._tile, self._shape, self._block, self._epilogue = engine.tile, shape, block, epilogue
        self._is_used, self._left = function.next_index(), function.next_pointer(DType.F32)
        self._runs, self._length = function.next_index(), function.next_index()
        self._row_axes, self._run_axes = Axes(engine), Axes(engine)

    def finish(
        self, weights: Pointer, upcoming: Pointer, row: Index, rows: Index, column: Index, columns: Index
    ) -> Index:
        """Returns how many of the rows are done. Meanwhile it fetches `upcoming`, the next task's weights."""
        function, tile, shape = self._function, self._tile, self._shape
        # Two half tiles are quicker than a whole one and a sliver, whose few sums wait for each other.
        spare = rows % tile.rows
        is_sliver = function.builder.and_(spare > 0, spare < tile.rows // 2 + 1)
        done = (rows - choose(is_sliver, spare + tile.rows, spare)).maximum(0) * self._is_used
        with function.when(done > 0):
            offsets, runs = self._row_axes.offsets(row, done), self._run_axes.offsets(0, self._runs)
            streams_at, k = self._epilogue.streams.of_block(row, done, column), self._runs * self._length
            turn_bytes = function.index(tile.unroll * tile.width * 4)
            fetch = _Fetch(
                Local(function, upcoming.value), (turn_bytes * tile.rows // done + 1).minimum(LINE_BYTES)
            )
            whole = columns // tile.width * tile.width
            with function.loop(0, done, tile.rows) as top:
                starts = [self._left + read(offsets + top + line) for line in range(tile.rows)]
                following = (top + tile.rows).minimum(done - tile.rows)

                def emit_tile(at: Index, width: int) -> None:
                    for line in range(tile.rows):
                        self._epilogue.prefetch(streams_at(following + line), at, width)
                    sums = self._sums(starts, runs, weights + at * k, divide_up(width, tile.lanes), fetch)
                    self._take(sums, lambda line: streams_at(top + line), at, width)

                if shape.has_whole_panels:
                    with function.loop(0, whole, tile.width) as at:
                        emit_tile(at, tile.width)
                if shape.last_width:
                    with function.when(whole < columns):
                        emit_tile(whole, shape.last_width)
                rest = function.index(tile.rows), columns
                self._epilogue.finish_taken(self._block, lambda line: streams_at(top + line), *rest)
        return done

    def _sums(
        self, starts: Sequence[Pointer], runs: Pointer, panel: Pointer, vectors: int, fetch: _Fetch
    ) -> list[list[Vector]]:
        function, shape, tile = self._function, self._shape, self._tile._replace(vectors=vectors)
        wide = VectorEmitter(function, tile.lanes)
        sums = [[Local(function, wide.constant(0, DType.F32).value) for _ in range(vectors)] for _ in starts]
        unrolled = self._length // tile.unroll * tile.unroll
        with function.loop(0, 1 if shape.has_one_run else self._runs) as run:
            rows = starts if shape.has_one_run else [start + read(runs + run) for start in starts]
            right = panel + run * self._length * tile.width
            with function.loop(0, unrolled, tile.unroll) as k:
                for later in range(tile.unroll):
                    emit_step(wide, tile, rows, right, k, later, sums, multiply_add)
                wanted = Pointer(function.builder, fetch.position.get(), DType.U8)
                function.prefetch(wanted, level=2)
                fetch.position.set((wanted + fetch.pace).value)
            if shape.has_odd_steps:
                with function.loop(unrolled, self._length) as k:
                    emit_step(wide, tile, rows, right, k, 0, sums, multiply_add)
        return [[Vector(total.get(), DType.F32) for total in totals] for totals in sums]

    def _take(
        self, sums: list[list[Vector]], streams_at: Callable[[int], list[Cursor]], at: Index, width: int
    ) -> None:
        wide = VectorEmitter(self._function, self._tile.lanes)
        for line, totals in enumerate(sums):
            cursors = [self._block.line(self._function.index(line)), *streams_at(line)]
            for first, total in zip(range(0, width, wide.lanes), totals, strict=True):
                mask = wide.first(width - first) if width - first < wide.lanes else None
                self._epilogue.take(wide, total, cursors, at + first, mask)


class _Fetch(NamedTuple):
    position: Local
    pace: Index  # bytes for each turn of the unrolled loop

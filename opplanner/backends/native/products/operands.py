"""The parts that the matmul and attention kernels are made of.

Each part is a class that reads its arguments and writes code, and beside it a method of `Arguments` that
supplies them, in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.backends.native.codegen.evaluation import Cursor, Evaluation, effects_of
from opplanner.backends.native.codegen.function import Function, Index, Pointer, choose, equal
from opplanner.backends.native.codegen.vector_loop import vector_loop, widths_for
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Kernel, Work, divide_up
from opplanner.backends.native.products.calls import Helper, read, write
from opplanner.backends.native.products.in_place import MultiplyInPlace
from opplanner.backends.native.products.packing import OFFSET_LANES, Offsets, Pack, axes_table
from opplanner.backends.native.products.tiles import Multiply, Tile
from opplanner.ir import Array, DType
from opplanner.schedule.instructions import WEIGHTS, Instruction, Op
from opplanner.schedule.matmul_layout import Matrices, Runs
from opplanner.schedule.memory import ALIGNMENT
from opplanner.schedule.steps import Epilogue
from opplanner.schedule.views import View
from opplanner.shapes import MAX_ELEMENTS, Size

_SHORT_EPILOGUE = 16  # instructions


def helpers(dtype: DType, *in_place: InPlace | None, pairs: DType | None = None) -> tuple[Kernel, ...]:
    return Offsets(), Pack(dtype), Multiply(dtype, pairs), *(way.kernel for way in in_place if way)


class InPlace(NamedTuple):
    """How a few rows are multiplied by a right operand without packing it."""

    kernel: MultiplyInPlace
    stride: Size

    @classmethod
    def of(cls, right: Matrices, tests: tuple[Instruction, ...] = ()) -> InPlace | None:
        across, down = right.column_stride, right.row_stride
        if across is None or down is None or 1 not in (across, down):
            return None
        return cls(MultiplyInPlace(right.view.dtype, across != 1, tests), down if across == 1 else across)


class Arguments:
    """Collects a kernel's arguments and hands out its scratch memory."""

    def __init__(
        self,
        dtype: DType,
        tile: Tile,
        sizes: Mapping[str, int],
        called: Sequence[Kernel] = (),
    ) -> None:
        self._dtype, self._tile, self._sizes = dtype, tile, sizes
        self._values: list[View | Array | Size | Kernel] = [*(called or helpers(dtype))]
        self._scratch_bytes = 0

    def add(self, *values: View | Array | Size | Kernel) -> None:
        self._values += values

    def room(self, count: int, dtype: DType | None = None) -> None:
        self.add(self._scratch_bytes)
        self._scratch_bytes += divide_up(count * (dtype or self._dtype).bits // 8, ALIGNMENT) * ALIGNMENT

    def axes(self, runs: Runs, most: int) -> None:
        self.add(axes_table(runs, self._sizes))
        self.room(self._tile.padded(most) + OFFSET_LANES, DType.I64)

    def left(self, matrices: Matrices, is_packed: bool, rows: int, depth: int) -> None:
        self.add(matrices.view)
        self.axes(matrices.batch + matrices.rows, rows)
        if is_packed:
            self.axes(matrices.columns, depth)
            self.room(rows * self._tile.padded(depth))

    def right(self, matrices: Matrices, depth: int, columns: int, in_place: InPlace | None = None) -> None:
        self.add(matrices.view)
        self._values += (in_place.kernel, in_place.stride, 1) if in_place else (Multiply(self._dtype), 0, 0)
        if in_place:
            depth = columns = 1
        for runs, most in ((matrices.batch, 1), (matrices.rows, depth), (matrices.columns, columns)):
            self.axes(runs, most)
        self.room(depth * self._tile.padded(columns))

    def block(self, rows: int, columns: int) -> None:
        # Rows a multiple of 1 KiB apart would share a few cache sets.
        stride = self._tile.padded(columns)
        stride += self._tile.width * (stride % 256 == 0)
        self.room(rows * stride)
        self.add(stride)

    def streams(self, streams: Sequence[Matrices], rows: int) -> None:
        for matrices in streams:
            self.add(matrices.view)
            self.axes(matrices.rows, rows)
            self.add(matrices.column_stride or 0)

    def work(self, tasks: int, multiply_adds: int) -> Work:
        return Work(self._values, tasks, self._scratch_bytes, multiply_adds)


class Engine:
    """The kernels that all products of one dtype share."""

    def __init__(self, function: Function, dtype: DType, in_pairs: bool = False) -> None:
        self.function, self.dtype, self.tile = function, dtype, Tile.of(function.target, dtype, in_pairs)
        self.offsets, self.pack, self.multiply = Helper(function), Helper(function), Helper(function)

    def room(self, dtype: DType | None = None) -> Pointer:
        return (self.function.scratch + self.function.next_index()).to(dtype or self.dtype)

    def block(self) -> Block:
        return Block(self.room(), self.function.next_index())


class Axes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._table, self._list = engine.function.next_pointer(DType.I64), engine.room(DType.I64)

    def offsets(self, first: Index | int, count: Index | int) -> Pointer:
        self._engine.offsets(self._table, first, count, self._list)
        return self._list


class Rows(NamedTuple):
    """A block of the left operand, as `Multiply` takes it."""

    start: Pointer
    offsets: Pointer
    height: Index


class Left:
    """Rows are counted through the whole batch."""

    def __init__(self, engine: Engine, is_packed: bool) -> None:
        self._engine, self._is_packed = engine, is_packed
        self._start, self._rows = engine.function.next_pointer(engine.dtype), Axes(engine)
        if is_packed:
            self._columns, self._room = Axes(engine), engine.room()

    def rows(self, row: Index, rows: Index, first_step: Index | int, steps: Index) -> Rows:
        offsets = self._rows.offsets(row, rows)
        if not self._is_packed:
            return Rows(self._start + first_step, offsets, rows)
        engine, columns = self._engine, self._columns.offsets(first_step, steps)
        width = engine.tile.padded(steps)
        engine.pack(self._start, offsets, rows, columns, steps, self._room, width)
        with engine.function.loop(0, rows) as line:
            write(offsets + line, line * width)
        return Rows(self._room, offsets, rows)


class Panels(NamedTuple):
    """A block of the right operand, and the kernel that multiplies by it. The rest is as in `Product`."""

    multiply: Helper
    start: Pointer
    columns: Index
    depth: Index
    first_step: Index | int
    steps: Index
    upcoming: Pointer

    def product(self, left: Rows, sums: Block, resume: Index | int = 0) -> None:
        self.multiply(*left, *self[1:], *sums, resume)


class Right:
    """An operand that is packed during the run, unless it is read in place."""

    def __init__(self, engine: Engine) -> None:
        function = engine.function
        self._engine, self._start = engine, function.next_pointer(engine.dtype)
        self._multiply, self._stride = Helper(function), function.next_index()
        self._is_packed = equal(function.next_index(), 0)
        self._batch, self._rows, self._columns = Axes(engine), Axes(engine), Axes(engine)
        self._room = engine.room()

    def seek(self, item: Index | int, column: Index | int, columns: Index) -> None:
        """Choose the matrix and the columns of the `panels` that follow."""
        self._matrix = self._start + read(self._batch.offsets(item, 1))
        self._across, self._width = self._offsets(self._columns, column, columns), columns

    def panels(self, first_step: Index | int, steps: Index) -> Panels:
        engine, down = self._engine, self._offsets(self._rows, first_step, steps)
        with engine.function.when(self._is_packed):
            engine.pack(self._matrix, down, steps, self._across, self._width, self._room, engine.tile.width)
        start = choose(self._is_packed, self._room, self._matrix + read(down) + read(self._across))
        depth = choose(self._is_packed, steps, self._stride)
        return Panels(self._multiply, start, self._width, depth, 0, steps, start)

    def _offsets(self, axes: Axes, first: Index | int, count: Index) -> Pointer:
        return axes.offsets(first, choose(self._is_packed, count, count.minimum(1)))


class Block(NamedTuple):
    """Sums in scratch memory. Each row has room for whole vectors."""

    start: Pointer
    stride: Index

    def line(self, line: Index) -> Cursor:
        return Cursor(self.start + line * self.stride, 1)


@dataclass(frozen=True)
class EpilogueSpec:
    """An `Epilogue` without sizes and addresses. It loads products from slot 0, and stores to the last."""

    instrs: tuple[Instruction, ...]
    dtypes: tuple[DType, ...]  # of the streams, which are the slots from 1 on
    steps: tuple[int | None, ...]  # their strides along a row: 0, 1, or None where only a run can tell
    moves: tuple[bool, ...]  # whether each differs from row to row

    @classmethod
    def of(cls, epilogue: Epilogue, result: Matrices | None = None) -> EpilogueSpec:
        instrs, value, streams = epilogue.instrs, epilogue.result, [*epilogue.reads, *filter(None, [result])]
        store = Instruction(Op.STORE, instrs[value].dtype, (value,), slot=len(epilogue.reads) + 1)
        strides = [stream.column_stride for stream in streams]
        steps = tuple(1 if stride == 1 else 0 if stride == 0 else None for stride in strides)
        moves = tuple(any(stride != 0 for _, stride in stream.rows) for stream in streams)
        return cls((*instrs, store), tuple(stream.view.dtype for stream in streams), steps, moves)

    @property
    def suits_registers(self) -> bool:
        """Whether it is short enough to be written out for each vector of a tile."""
        return None not in self.steps and sum(WEIGHTS[instr.op] for instr in self.instrs) <= _SHORT_EPILOGUE


class Streams:
    """The tensors that an epilogue reads or writes beside a block, row for row."""

    def __init__(self, engine: Engine, spec: EpilogueSpec) -> None:
        function = engine.function
        self._streams: list[tuple[Cursor, Axes | None]] = []
        for dtype, step, moves in zip(spec.dtypes, spec.steps, spec.moves, strict=True):
            start, axes, stride = function.next_pointer(dtype), Axes(engine), function.next_index()
            self._streams.append((Cursor(start, stride if step is None else step), axes if moves else None))

    def of_block(self, row: Index, rows: Index, column: Index | int) -> Callable[[Index], list[Cursor]]:
        """From a line of the block to where it starts in each stream."""
        corners = [(cursor.ahead(column), axes and axes.offsets(row, rows)) for cursor, axes in self._streams]
        return lambda line: [corner + (read(offsets + line) if offsets else 0) for corner, offsets in corners]


class EpilogueCode:
    """Takes a block of sums through a pointwise epilogue."""

    def __init__(self, engine: Engine, spec: EpilogueSpec) -> None:
        self._function, self._instrs, self.streams = engine.function, spec.instrs, Streams(engine, spec)
        self._spec = spec

    def prefetch(self, streams: Sequence[Cursor], at: Index, count: int) -> None:
        """Ask for what so many results will need of the streams."""
        for cursor, moves in zip(streams, self._spec.moves, strict=True):
            if moves and cursor.step == 1:
                VectorEmitter(self._function, count).prefetch(cursor.ahead(at).pointer, cursor is streams[-1])

    def take(
        self, emitter: VectorEmitter, sums: Vector, cursors: Sequence[Cursor], at: Index, mask: Vector | None
    ) -> None:
        """Finishes sums from a register, or else leaves them at the first cursor, for `finish_taken`."""
        line, *streams = cursors
        if not self._spec.suits_registers:
            emitter.store(sums, line.ahead(at).pointer)
            return
        instrs, unread = self._instrs, Cursor(line.start, 0)
        known = {place: sums for place, x in enumerate(instrs) if (x.op, x.slot) == (Op.LOAD, 0)}
        Evaluation(emitter, instrs, [unread, *streams], at, mask, known).run(effects_of(instrs))

    def finish_taken(
        self, block: Block, streams_at: Callable[[Index], list[Cursor]], rows: Index, columns: Index
    ) -> None:
        if not self._spec.suits_registers:
            self._finish_at(block, streams_at, rows, columns)

    def finish(self, block: Block, row: Index, rows: Index, column: Index | int, columns: Index) -> None:
        self._finish_at(block, self.streams.of_block(row, rows, column), rows, columns)

    def _finish_at(
        self, block: Block, streams_at: Callable[[Index], list[Cursor]], rows: Index, columns: Index
    ) -> None:
        function = self._function
        with function.loop(0, rows) as line:
            cursors = [block.line(line), *streams_at(line)]

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                Evaluation(emitter, self._instrs, cursors, at, mask).run(effects_of(self._instrs))

            vector_loop(function, columns, widths_for(function.target, self._instrs, MAX_ELEMENTS), body)

"""The kernel that finishes a reduction whose tiles were reduced apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opplanner.backends.native.codegen import guards
from opplanner.backends.native.codegen.function import Function, Index
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Work, divide_up, task_count
from opplanner.backends.native.loops.column_kernel import ColumnLaunch
from opplanner.backends.native.loops.reducers import Reducer
from opplanner.numerics.order import LANES
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.steps import Kind, Loop
from opplanner.schedule.views import View, count_of
from opplanner.shapes import Size, evaluate


@dataclass(frozen=True)
class MergeKernel:
    """Folds [tiles, fields, results] into the first results. A task is a range of them."""

    reducer: Reducer
    must_be_finite: bool
    is_single: bool

    def emit(self, function: Function) -> None:
        states = function.next_pointer(self.reducer.dtype)
        tiles, results, per_task = (function.next_index() for _ in range(3))
        first = function.task * per_task

        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            result = self.reducer.merge_tiles(e, states + first + at, results, tiles, mask)
            if self.must_be_finite:
                guards.flag_unless_finite(e, result, mask)

        lanes = 1 if self.is_single else function.target.vector_bits // 64
        vector_loop(function, (results - first).minimum(per_task), Widths(lanes, lanes), body)


@dataclass(frozen=True, eq=False)
class MergeLaunch(Launch):
    kernel: MergeKernel
    states: View
    results: Size
    length: Size  # of the reduced axis
    columns: ColumnLaunch | None  # that wrote the states; without it, each tile has left one

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        count = evaluate(self.results, sizes)
        if self.columns:
            tiles = self.columns.states(sizes, threads)
        else:
            tiles = max(divide_up(evaluate(self.length, sizes), self.kernel.reducer.tile), 1)
        if not count or (tiles == 1 and not self.kernel.must_be_finite):
            return Work((), 0)
        per_task = divide_up(divide_up(count, task_count(count * tiles, threads)), LANES) * LANES
        tasks = divide_up(count, per_task)
        return Work([self.states, tiles, count, per_task], tasks, cost=count * tiles)


def merge_launches(step: Loop, columns: ColumnLaunch | None = None) -> Iterator[Launch]:
    results = count_of(step.outer + step.inner)
    is_single = step.kind == Kind.TILES or results == 1
    for place, instr in enumerate(step.instrs):
        if instr.leaves_states:
            must_be_finite = Instruction(Op.TEST_FINITE, instr.dtype, (place,)) in step.instrs
            kernel = MergeKernel(Reducer.of(step.instrs, place), must_be_finite, is_single)
            yield MergeLaunch(kernel, (), step.views[instr.slot], results, count_of(step.along), columns)

"""The kernel that finishes a reduction whose tiles were reduced apart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opplanner.backends.native import guards
from opplanner.backends.native.function import Function, Index
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up, task_count
from opplanner.backends.native.reducers import Reducer
from opplanner.backends.native.sweeps import Widths, sweep
from opplanner.backends.native.vectors import Vector, VectorEmitter
from opplanner.ir.primitives import REDUCTIONS
from opplanner.numerics.order import LANES
from opplanner.schedule.expressions import Op, Term
from opplanner.schedule.loops import Loop
from opplanner.schedule.spaces import Kind
from opplanner.schedule.views import count_of
from opplanner.shapes import evaluate

States = Callable[[Mapping[str, int]], int]
"""How many states there are for each result, at these sizes."""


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
        sweep(function, (results - first).minimum(per_task), Widths(lanes, lanes), body)


def merge_launches(step: Loop, machine: Machine, states: States | None = None) -> list[Launch]:
    """By default each tile has left one state."""
    places = [place for place, term in enumerate(step.terms) if term.op in REDUCTIONS and term.slot >= 0]
    return [_merge_launch(step, place, machine, states) for place in places]


def _merge_launch(step: Loop, place: int, machine: Machine, states: States | None) -> Launch:
    term, results = step.terms[place], count_of(step.outer + step.inner)
    must_be_finite = Term(Op.TEST_FINITE, term.dtype, (place,)) in step.terms
    kernel = MergeKernel(
        Reducer.of(step.terms, place), must_be_finite, step.kind == Kind.TILES or results == 1
    )

    def work(sizes: Mapping[str, int]) -> Work:
        count = evaluate(results, sizes)
        length = evaluate(count_of(step.along), sizes)
        tiles = states(sizes) if states else max(divide_up(length, kernel.reducer.tile), 1)
        if not count or (tiles == 1 and not must_be_finite):
            return Work((), 0)
        per_task = divide_up(divide_up(count, task_count(count * tiles, machine.threads)), LANES) * LANES
        tasks = divide_up(count, per_task)
        return Work([step.views[term.slot], tiles, count, per_task], tasks, instructions=count * tiles)

    return Launch(kernel, work, ())

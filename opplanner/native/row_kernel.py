"""Kernels whose vectors lie along the last axis: pointwise work, gathers, and reductions of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from opplanner.arithmetic.order import TILE
from opplanner.ir.primitives import REDUCTIONS
from opplanner.native.addressing import Slot, Views, fixed, slots_of, view_arguments
from opplanner.native.function import Function
from opplanner.native.launch import Launch, Machine, Work, divide_up, task_count
from opplanner.native.rows import RowCode, RowPlan
from opplanner.schedule.loops import Loop, fields_of, tile_of
from opplanner.schedule.spaces import Kind
from opplanner.schedule.terms import Term, weight_of
from opplanner.schedule.views import count_of
from opplanner.shapes import evaluate

_LONGEST_PIECE = 16 * TILE
_UNBOUNDED = 1 << 62


@dataclass(frozen=True)
class RowKernel:
    """A task is a range of rows or, where rows are cut, one piece of one row."""

    terms: tuple[Term, ...]
    slots: tuple[Slot, ...]
    axes: int  # before the last
    length: int | None
    longest: int
    is_cut: bool

    @cached_property
    def plan(self) -> RowPlan:
        return RowPlan(self.terms, [slot.step for slot in self.slots], self.longest)

    def emit(self, function: Function) -> None:
        rows, rows_per_task, length, piece, pieces = (function.next_index() for _ in range(5))
        sizes = [function.next_index() for _ in range(self.axes)]
        views, task = Views(function, self.slots, self.axes), function.task
        if self.is_cut:
            start, task = task % pieces * piece, task // pieces
            length = (length - start).minimum(piece)
            views.cursors = [cursor.ahead(start) for cursor in views.cursors]
            for term in self.terms:
                if term.op in REDUCTIONS:
                    views.cursors[term.slot] += start // tile_of(term.op) * fields_of(term.op) * rows
        known_length = length if self.is_cut or self.length is None else self.length
        code = RowCode(function, self.plan, known_length, function.scratch, rows)
        first = task * rows_per_task
        with views.each_row(first, (first + rows_per_task).minimum(rows), sizes) as cursors:
            code.run(cursors)


def row_launch(step: Loop, machine: Machine) -> Launch:
    axes = step.outer + step.along
    has_vector_axis = bool(step.along if step.kind != Kind.POINTWISE else axes)
    leading, length = (axes[:-1], axes[-1]) if has_vector_axis else (axes, 1)
    vector_axis = len(leading) if has_vector_axis else None
    longest = step.longest if step.kind != Kind.POINTWISE else fixed(length) or _UNBOUNDED
    is_cut = step.kind == Kind.TILES or (step.kind == Kind.POINTWISE and longest > TILE)
    # Lengths that make the same code should make equal kernels.
    longest = _UNBOUNDED if longest > TILE else 1 << max(longest - 1, 0).bit_length()
    slots = slots_of(step.terms, step.views, vector_axis)
    kernel = RowKernel(step.terms, slots, len(leading), None if is_cut else fixed(length), longest, is_cut)
    arguments = [*leading, *view_arguments(slots, step.views, vector_axis, range(len(leading)))]
    weight = sum(weight_of(term.op) for term in step.terms)

    def work(sizes: Mapping[str, int]) -> Work:
        rows, count = evaluate(count_of(leading), sizes), evaluate(length, sizes)
        if not rows or (not count and step.kind == Kind.POINTWISE):
            return Work((), 0)
        tasks, piece = task_count(rows * count * weight, machine.threads), max(count, 1)
        if is_cut:
            piece = min(divide_up(divide_up(piece, divide_up(tasks, rows)), TILE) * TILE, _LONGEST_PIECE)
        pieces = max(divide_up(count, piece), 1)
        rows_per_task = divide_up(rows, divide_up(tasks, pieces))
        head = [rows, rows_per_task, count, piece, pieces]
        scratch = kernel.plan.scratch_bytes(min(piece, count))
        return Work(head + arguments, divide_up(rows, rows_per_task) * pieces, scratch)

    return Launch(kernel, work, step.reads)

"""Kernels whose vectors lie along the last axis: pointwise work, gathers, reductions and scans of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opplanner.backends.native.codegen.addressing import (
    Slot,
    Views,
    fixed,
    lookahead,
    slots_of,
    view_arguments,
)
from opplanner.backends.native.codegen.evaluation import Cursor
from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vector_loop import LIGHT, lanes_for
from opplanner.backends.native.launch import Launch, Machine, Work, task_count
from opplanner.backends.native.loops.row_plan import RowPlan
from opplanner.backends.native.loops.rows import Row, RowCode
from opplanner.ir import DType
from opplanner.ir.primitives import REDUCTIONS
from opplanner.numerics.order import TILE
from opplanner.schedule.instructions import WEIGHTS, Instruction
from opplanner.schedule.steps import Kind, Loop, fields_of, tile_of
from opplanner.schedule.views import View, count_of
from opplanner.shapes import MAX_ELEMENTS, Shape, Size, evaluate

_TRANSPOSED_PIECE = 32
_FEWEST_ROWS_A_PASS, _ROWS_A_PASS = 4, 32  # in a task whose passes overlap, at a cost of one more row each
_LONGEST_OVERLAPPING = 1 << 15  # the rows in hand stay in the second-level cache


@dataclass(frozen=True)
class RowKernel:
    """A task is a range of rows."""

    instrs: tuple[Instruction, ...]
    slots: tuple[Slot, ...]
    axes: int  # before the last
    length: int | None
    longest: int
    overlaps: bool = False  # the passes of neighbouring rows

    @cached_property
    def plan(self) -> RowPlan:
        return RowPlan(self.instrs, [slot.step for slot in self.slots], self.longest)

    def suited(self, target: Target) -> Target:
        """Where a kernel does little but widen for its sums, it uses the vectors that widen quickest."""
        plan = self.plan
        sums = any(instr.op in REDUCTIONS and instr.dtype is DType.F64 for instr in self.instrs)
        return (
            target.for_widening() if sums and len(plan.passes) == 1 and plan.weights[0] <= LIGHT else target
        )

    def streams(self, target: Target) -> int:
        """How many rows it has in hand."""
        if self.overlaps:
            return len(self.plan.passes)
        is_end_of_row = self.length is None and any(instr.leaves_states for instr in self.instrs)
        return self.plan.streams(self.suited(target)) if self.axes and not is_end_of_row else 1

    def emit(self, function: Function) -> None:
        streams, function.target = self.streams(function.target), self.suited(function.target)
        rows, tasks, length, pitch = (function.next_index() for _ in range(4))
        sizes = [function.next_index() for _ in range(self.axes)]
        views = Views(function, self.slots, self.axes)
        code = RowCode(function, self.plan, self.length or length, function.scratch, pitch)

        def row_at(cursors: Sequence[Cursor]) -> Row:
            if len(self.plan.passes) > 1:
                return Row(cursors, views.next_row(cursors, self.axes - 1, length) if self.axes else {})
            return Row(cursors, {} if function.target.reads_ahead else lookahead(self.instrs, cursors))

        first, stop = function.task * rows // tasks, (function.task + 1) * rows // tasks
        if self.overlaps:
            code.run_overlapping(stop - first, lambda row: views.moved(views.cursors, first + row, sizes))
        elif streams > 1:
            # Streams far apart each get the CPU's own prefetching. The last row may be done twice.
            apart = (stop - first + (streams - 1)) // streams
            with function.loop(first, first + apart) as row:
                numbers = [(row + apart * stream).minimum(stop - 1) for stream in range(streams)]
                code.run_together([row_at(views.moved(views.cursors, number, sizes)) for number in numbers])
        else:
            with views.each_row(first, stop, sizes) as cursors:
                code.run_together([row_at(cursors)])


@dataclass(frozen=True, eq=False)
class RowLaunch(Launch):
    kernel: RowKernel
    rows: Size
    length: Size
    arguments: tuple[View | Size, ...]
    streams: int  # rows in hand, without overlap
    weight: int  # of one element
    skips_empty: Size  # unless 0: a reduction of nothing has a result, but the empty end of a row has no work
    is_paired: bool = False  # with a launch that differs in `kernel.overlaps`; one of the two has work

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        rows, length = evaluate(self.rows, sizes), evaluate(self.length, sizes)
        if not rows or (not length and evaluate(self.skips_empty, sizes)):
            return Work((), 0)
        plan, streams, cost = self.kernel.plan, self.streams, rows * length * self.weight
        most = min(max(rows // streams, threads), rows, 2**63 // rows)  # the kernel has task · rows
        tasks = min(task_count(cost, threads), most)
        # Overlap pays only in a task of many rows.
        depth, fewest = len(plan.passes), min(tasks, threads)
        pays = rows >= fewest * depth * _FEWEST_ROWS_A_PASS and length <= _LONGEST_OVERLAPPING
        if self.is_paired and pays != self.kernel.overlaps:
            return Work((), 0)
        if self.kernel.overlaps:
            tasks = max(min(tasks, rows // (depth * _ROWS_A_PASS) // threads * threads), fewest)
            streams = depth
        return Work([rows, tasks, *self.arguments], tasks, plan.scratch_bytes(length) * streams, cost)


def row_launches(step: Loop, machine: Machine) -> list[Launch]:
    shape, views = step.outer + step.along, step.views
    if not (shape if step.kind == Kind.POINTWISE else step.along):
        shape, views = (*shape, 1), tuple(view.with_axis() for view in views)
    leading, length = shape[:-1], shape[-1]
    longest = (fixed(length) or MAX_ELEMENTS) if step.kind == Kind.POINTWISE else step.longest
    slots = slots_of(step.instrs, views, -1)
    across = _axis_across(step, views, slots)
    piece = TILE if across is None else _TRANSPOSED_PIECE
    if step.kind == Kind.ROWS or longest <= piece:
        # Lengths that make the same code should make equal kernels.
        longest = MAX_ELEMENTS if longest > TILE else lanes_for(longest)
        kernel = RowKernel(step.instrs, slots, len(leading), fixed(length), longest)
        plain = _launch(step, kernel, views, shape, machine)
        if step.kind == Kind.ROWS and kernel.plan.can_overlap(machine.target):
            plain = replace(plain, is_paired=True)
            both = replace(plain, kernel=replace(kernel, overlaps=True)), plain
            is_symbolic = None in map(fixed, shape)
            return [launch for launch in both if is_symbolic or launch.work({}, machine.threads).tasks]
        return [plain]

    # Each whole piece becomes a row of its own, and a second launch takes what is left.
    kernel = RowKernel(step.instrs, slots, len(leading) + 1, None, piece)
    # A pointwise kernel serves both launches. A reduction has registers to spare only without a tail.
    for_pieces = replace(kernel, length=piece) if step.kind == Kind.TILES else kernel
    jumps = [view.strides[-1] * piece for view in views]
    for instr in step.instrs:
        if instr.op in REDUCTIONS:
            jumps[instr.slot] = piece // tile_of(instr.op) * fields_of(instr.op) * count_of(leading)

    def with_pieces(axes: Shape, extra: Size) -> Shape:
        if across is None:
            return (*axes[:-1], extra, axes[-1])
        return (*axes[:across], *axes[across + 1 : -1], extra, axes[across], axes[-1])

    count, pairs = length // piece, list(zip(views, jumps, strict=True))
    whole = [replace(view, strides=with_pieces(view.strides, jump)) for view, jump in pairs]
    rest = [
        replace(view, strides=(0, *view.strides), offset=view.offset + jump * count) for view, jump in pairs
    ]
    return [
        _launch(step, for_pieces, whole, with_pieces((*leading, piece), count), machine),
        _launch(step, kernel, rest, (1, *leading, length % piece), machine, uncut=length),
    ]


def _axis_across(step: Loop, views: Sequence[View], slots: Sequence[Slot]) -> int | None:
    """Where a transposed view is contiguous. Short pieces walk this axis while its lines are cached."""
    gathered = [view for view, slot in zip(views, slots, strict=True) if slot.dtype and slot.step is None]
    axes = (view.strides.index(1) for view in gathered if 1 in view.strides)
    return next(axes, None) if step.kind == Kind.POINTWISE else None


def _launch(
    step: Loop, kernel: RowKernel, views: Sequence[View], shape: Shape, machine: Machine, uncut: Size = 0
) -> RowLaunch:
    leading, length = shape[:-1], shape[-1]
    addressing = view_arguments(kernel.slots, views, -1, range(len(leading)))
    return RowLaunch(
        kernel,
        step.reads,
        rows=count_of(leading),
        length=length,
        arguments=(length, count_of(step.outer), *leading, *addressing),
        streams=kernel.streams(machine.target),
        weight=sum(WEIGHTS[instr.op] for instr in step.instrs),
        skips_empty=1 if step.kind == Kind.POINTWISE else uncut,
    )

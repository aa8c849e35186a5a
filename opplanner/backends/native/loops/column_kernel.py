"""Kernels whose vectors lie across the reduced or scanned axis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.backends.native.codegen.addressing import Views, fixed, slots_of, view_arguments
from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.codegen.vector_loop import lanes_for
from opplanner.backends.native.launch import Launch, Work, divide_up, task_count
from opplanner.backends.native.loops.column_strips import SKEW, Strip, StripPlan
from opplanner.ir import Prim
from opplanner.numerics.order import LANES
from opplanner.schedule.instructions import ACCESSES, WEIGHTS
from opplanner.schedule.steps import SHARED_HEIGHT, Kind, Loop
from opplanner.schedule.views import View, count_of
from opplanner.shapes import Shape, Size, evaluate, evaluate_shape

_WIDEST_STRIP = 2048  # columns, so that the lanes of a sum stay in the second-level cache
_STRIP_UNIT = 64
_WIDEST_FLAT = 3 * _STRIP_UNIT
_TALL = 64  # from here on, all heights take the same code
_WHOLE_AXIS = 1 << 62


class _Cut(NamedTuple):
    """How a reduction is shared out. An item of work is a group of lanes in one tile of one strip."""

    items: int
    per_task: int
    strip: int
    strips: int
    tile: int
    tiles: int
    groups: int


@dataclass(frozen=True)
class ColumnKernel:
    plan: StripPlan
    axes: int  # that are neither reduced nor the vector axis
    reduced: tuple[int | None, ...]  # the sizes of the reduced axes but the first

    def emit(self, function: Function) -> None:
        items, per_task, strip, strips, height, tiles, groups = (function.next_index() for _ in _Cut._fields)
        columns, length, results = (function.next_index() for _ in range(3))
        sizes = [function.next_index() for _ in range(self.axes)]
        reduced = [length, *(size or function.next_index() for size in self.reduced)]
        views = Views(function, self.plan.slots, self.axes + len(reduced))
        first = function.task * per_task
        with function.loop(first, (first + per_task).minimum(items)) as item:
            column, group, block = item % strips * strip, item // strips % groups, item // strips // groups
            cursors = [c.ahead(column) for c in views.moved(views.cursors, block // tiles, sizes)]
            top = block % tiles * height
            code = Strip(
                self.plan,
                function,
                lambda row: views.moved(cursors, top + row, reduced, self.axes),
                (length - top).minimum(height),
                (columns - column).minimum(strip),
                strip + SKEW,
                group,
                groups,
            )
            code.reduce(cursors, block % tiles, results)


def _cut(plan: StripPlan, stacked: int, length: int, columns: int, tasks: int, threads: int) -> _Cut:
    """Whole rows read memory best, so tiles or lanes are shared out before columns are."""
    tile = _WHOLE_AXIS if plan.has(Prim.CUMSUM) else next(iter(plan.reducers.values())).tile
    tiles, strips, groups = max(divide_up(length, tile), 1), divide_up(columns, _WIDEST_STRIP), 1
    busy = min(tasks, threads)
    if (items := stacked * tiles * strips) % busy and items < 4 * busy:
        is_tall = length >= SHARED_HEIGHT and not (plan.has(Prim.CUMSUM) or plan.has(Prim.REDUCE_M2))
        if is_tall and not any(reducer.is_ordered for reducer in plan.reducers.values()):
            tile = divide_up(length, tiles * min(busy, LANES))
            tiles = divide_up(length, tile)
        elif is_tall and not plan.is_flat:
            groups = min(busy, LANES)
        elif not plan.is_flat:
            strips = divide_up(strips, busy) * busy
    strip = divide_up(divide_up(columns, strips), _STRIP_UNIT) * _STRIP_UNIT
    strips = divide_up(columns, strip)
    items = stacked * tiles * strips * groups
    return _Cut(items, divide_up(items, tasks), strip, strips, tile, tiles, groups)


def _is_flat(step: Loop) -> bool:
    if (len(step.along), len(step.inner)) != (1, 1) or (fixed(step.inner[0]) or _WHOLE_AXIS) > _WIDEST_FLAT:
        return False
    strides = {step.views[instr.slot].strides[-2:] for instr in step.instrs if instr.op in ACCESSES}
    is_plain = not any(instr.op in (Prim.REDUCE_M2, Prim.CUMSUM) for instr in step.instrs)
    return is_plain and strides <= {(0, 0), (step.inner[0], 1)}


@dataclass(frozen=True, eq=False)
class ColumnLaunch(Launch):
    kernel: ColumnKernel
    extent: Shape  # columns, the length of the reduced axis, results
    arguments: tuple[View | Size, ...]
    cost: Size

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        cut = self._cut(sizes, threads)
        tasks, scratch = divide_up(cut.items, cut.per_task or 1), self.kernel.plan.scratch_bytes(cut.strip)
        return Work([*cut, *self.arguments], tasks, scratch, evaluate(self.cost, sizes))

    def states(self, sizes: Mapping[str, int], threads: int) -> int:
        """How many it leaves for each result, for a merge to fold."""
        cut = self._cut(sizes, threads)
        return cut.tiles * (LANES if cut.groups > 1 else 1)

    def _cut(self, sizes: Mapping[str, int], threads: int) -> _Cut:
        columns, length, results = evaluate_shape(self.extent, sizes)
        tasks = task_count(evaluate(self.cost, sizes), threads)
        return _cut(self.kernel.plan, results // max(columns, 1), length, max(columns, 1), tasks, threads)


def column_launch(step: Loop) -> ColumnLaunch:
    shape = step.outer + step.along + step.inner
    reduced = list(range(len(step.outer), len(step.outer) + len(step.along)))
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    vector_axis = kept.pop() if step.inner or (kept and step.kind != Kind.SCAN) else None
    width = 1 if vector_axis is None else shape[vector_axis]
    views = step.views
    if not reduced:
        views, reduced = tuple(view.with_axis() for view in views), [len(shape)]
    slots = slots_of(step.instrs, views, vector_axis)
    is_flat = _is_flat(step)
    widest = _STRIP_UNIT if is_flat else min(lanes_for(fixed(width) or _STRIP_UNIT), _STRIP_UNIT)
    plan = StripPlan(step.instrs, slots, widest, min(lanes_for(step.longest), _TALL), is_flat)
    kernel = ColumnKernel(plan, len(kept), tuple(map(fixed, step.along[1:])))
    extent = (width, count_of(step.along), count_of(step.outer + step.inner))
    arguments = [
        *extent,
        *(shape[axis] for axis in kept),
        *(size for size in step.along[1:] if fixed(size) is None),
        *view_arguments(slots, views, vector_axis, kept + reduced),
    ]
    cost = count_of(shape) * sum(WEIGHTS[instr.op] for instr in step.instrs)
    return ColumnLaunch(kernel, step.reads, extent, tuple(arguments), cost)

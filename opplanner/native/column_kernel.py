"""Kernels whose vectors lie across the reduced or scanned axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.arithmetic.order import LANES
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import REDUCTIONS
from opplanner.native import guards
from opplanner.native.addressing import Slot, Views, fixed, slots_of, view_arguments
from opplanner.native.evaluation import Access, Cursor, effects_of, needed_terms
from opplanner.native.function import Cell, Function, Index, Pointer, word
from opplanner.native.launch import Launch, Machine, Work, divide_up, task_count
from opplanner.native.reducers import Reducer, squared_distance
from opplanner.native.sweeps import Widths, lanes_for, sweep, varying_terms, widths_for
from opplanner.native.vectors import Vector, VectorEmitter
from opplanner.schedule.loops import Loop
from opplanner.schedule.spaces import Kind
from opplanner.schedule.terms import ACCESSES, Op, Term, before_widening, weight_of
from opplanner.schedule.views import count_of
from opplanner.shapes import evaluate

_WIDEST_STRIP = 1024  # columns, so that the lanes of a sum stay in the second-level cache
_STRIP_UNIT = 64
_SKEW = 8  # elements between lanes, so that they fall into different sets of the cache
_WIDEST_FLAT = 3 * _STRIP_UNIT
_ROWS_AT_ONCE = 6  # added to a lane between its load and its store
_WHOLE_AXIS = 1 << 62


@dataclass(frozen=True)
class ColumnKernel:
    """An item of work is one tile of a strip of columns. Each lane of its reductions is a row in scratch."""

    terms: tuple[Term, ...]
    slots: tuple[Slot, ...]
    axes: int  # that are neither reduced nor the vector axis
    reduced: tuple[int | None, ...]  # the sizes of the reduced axes but the first
    widest: int
    tallest: int  # up to the number of lanes
    is_flat: bool  # narrow rows without gaps, which vectors cross; so do the lanes in scratch

    @property
    def reducers(self) -> dict[int, Reducer]:
        places = [p for p, term in enumerate(self.terms) if term.op in REDUCTIONS or term.op is Prim.CUMSUM]
        return {place: Reducer.of(self.terms, place) for place in places}

    @property
    def tile(self) -> int:
        reducer = next(iter(self.reducers.values()))
        return _WHOLE_AXIS if reducer.prim is Prim.CUMSUM else reducer.tile

    @property
    def lanes(self) -> int:
        return (
            self.tallest
            if self.is_flat or any(reducer.is_ordered for reducer in self.reducers.values())
            else 1
        )

    def scratch_bytes(self, strip: int) -> int:
        return len(self.reducers) * (self.lanes + 1) * (strip + _SKEW) * 8

    def emit(self, function: Function) -> None:
        items, per_task, columns, strip, strips, length, tiles, results = (
            function.next_index() for _ in range(8)
        )
        sizes = [function.next_index() for _ in range(self.axes)]
        reduced = [length, *(size or function.next_index() for size in self.reduced)]
        views = Views(function, self.slots, self.axes + len(reduced))
        first = function.task * per_task
        with function.loop(first, (first + per_task).minimum(items)) as item:
            column, tile = item % strips * strip, item // strips % tiles
            cursors = [c.ahead(column) for c in views.moved(views.cursors, item // strips // tiles, sizes)]
            top = tile * self.tile
            code = _Strip(
                self,
                function,
                lambda row: views.moved(cursors, top + row, reduced, self.axes),
                (length - top).minimum(self.tile),
                (columns - column).minimum(strip),
                strip + _SKEW,
            )
            code.reduce(cursors, tile, results)


class _MaskedRows(NamedTuple):
    """A sum that takes whole rows or zeros. It skips the zeros."""

    condition: int
    value: int
    tests: list[int]  # that `value` is finite: needed in skipped rows only, since the sum shows the rest


def _masked_rows(terms: Sequence[Term], place: int, varying: set[int]) -> _MaskedRows | None:
    choice = terms[before_widening(terms, terms[place].operands[0])]
    if terms[place].op is not Prim.REDUCE_SUM or choice.op is not Prim.SELECT:
        return None
    condition, value, otherwise = choice.operands
    if condition in varying or terms[otherwise] != Term(Op.NUMBER, choice.dtype):
        return None
    test = Term(Op.TEST_FINITE, choice.dtype, (value,))
    return _MaskedRows(condition, value, [terms.index(test)] if test in terms and value in varying else [])


class _Strip:
    def __init__(
        self,
        kernel: ColumnKernel,
        function: Function,
        row_at: Callable[[Index], Sequence[Cursor]],
        height: Index,
        width: Index,
        pitch: Index,
    ) -> None:
        self._function, self._row_at = function, row_at
        self._height, self._width, self._is_flat = height, width, kernel.is_flat
        self._pitch = width if kernel.is_flat else pitch
        self._terms, self._reducers, self._lanes = kernel.terms, kernel.reducers, kernel.lanes
        self._varying = varying_terms(kernel.terms, [slot.step for slot in kernel.slots], along_rows=False)
        wide = widths_for(function.target, kernel.terms, kernel.widest, at_least=2 * LANES).wide
        self._widths = widths_for(function.target, kernel.terms, kernel.widest)._replace(wide=wide)
        self._masked_rows = {
            place: rows
            for place in self._reducers
            if (rows := _masked_rows(self._terms, place, self._varying))
        }
        self._memory = {
            place: (function.scratch + pitch * (number * (kernel.lanes + 1) * 8)).to(reducer.dtype)
            for number, (place, reducer) in enumerate(self._reducers.items())
        }

    def _lane(self, place: int, lane: Index | int) -> Pointer:
        """The row after the last lane holds the means of a REDUCE_M2."""
        return self._memory[place] + self._pitch * lane

    def reduce(self, cursors: Sequence[Cursor], tile: Index, results: Index) -> None:
        function, reducers = self._function, self._reducers
        prims = {reducer.prim for reducer in reducers.values()}

        def height(e: VectorEmitter) -> Vector:
            return e.cast(e.splat(self._height), DType.F64)

        def find_means(e: VectorEmitter, at: Index, _: Vector | None) -> None:
            for place in reducers:
                mean = e.apply(Prim.DIV, e.load(self._lane(place, 0) + at), height(e))
                e.store(mean, self._lane(place, self._lanes) + at)

        def write_states(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            for place, reducer in reducers.items():
                state = [e.load(self._lane(place, 0) + at)]
                if place in self._masked_rows and self._masked_rows[place].tests:
                    guards.flag_unless_finite(e, state[0], mask)
                state += (
                    [e.load(self._lane(place, self._lanes) + at), height(e)] if reducer.fields > 1 else []
                )
                for field, value in enumerate(state):
                    home = cursors[self._terms[place].slot] + (tile * len(state) + field) * results
                    home.ahead(at).store(e, value, mask)

        moved = {test for rows in self._masked_rows.values() for test in rows.tests}
        self._accumulate(
            [place for place in effects_of(self._terms) if place not in moved], around_mean=False
        )
        narrow = Widths(self._widths.narrow, self._widths.narrow)
        if Prim.REDUCE_M2 in prims:
            sweep(function, self._width, narrow, find_means)
            self._accumulate([], around_mean=True)
        if Prim.CUMSUM not in prims:
            sweep(function, self._width, narrow, write_states)

    def _accumulate(self, effects: list[int], around_mean: bool) -> None:
        """Leaves the folded lanes in the first."""
        function, lanes, reducers = self._function, self._lanes, self._reducers
        block_rows = lanes * (_ROWS_AT_ONCE if self._widths.wide > 1 else 1024)

        def add_rows(top: Index, bottom: Index, lane: Index | int, width: Index) -> None:
            def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
                sums = {
                    place: Cell(function, reducer.identity(e).value) for place, reducer in reducers.items()
                }
                with function.when(top > 0):
                    for place, total in sums.items():
                        total.set(e.load(self._lane(place, lane) + at).value)
                with function.loop(top + lane, bottom, lanes) as row:
                    access = self._access(e, self._row_at(row), at, mask, effects)
                    for place in reducers:
                        mean = e.load(self._lane(place, lanes) + at) if around_mean else None
                        self._add(access, place, sums[place], mean)
                    access.run(effects)
                for place, total in sums.items():
                    e.store(Vector(total.get(), reducers[place].dtype), self._lane(place, lane) + at)

            sweep(function, width, self._widths, body)

        if self._is_flat:
            # The rows of all the lanes lie end to end, as one long row. Only the last round may be shorter.
            done = Cell(function, word(0))
            with function.repeat() as go_on_if:
                top = Index(function.builder, done.get())
                left = self._height - top
                go_on_if(left > 0)
                bottom = top + (left - left % lanes).minimum(block_rows).maximum(left.minimum(lanes))
                add_rows(top, bottom, 0, left.minimum(lanes) * self._width)
                done.set(bottom.value)
        else:
            with (
                function.loop(0, self._height, block_rows) as top,
                function.loop(0, (self._height - top).minimum(lanes)) as lane,
            ):
                add_rows(top, (top + block_rows).minimum(self._height), lane, self._width)
        self._fold(self._height.minimum(lanes))

    def _add(self, access: Access, place: int, total: Cell, mean: Vector | None) -> None:
        e, reducer, terms = access.emitter, self._reducers[place], self._terms

        def add(access: Access, source: int) -> None:
            x = access.value(terms[place].operands[0])
            x = reducer.masked(e, squared_distance(e, x, mean) if mean else x, access.mask)
            combine = reducer.add_by_fma if terms[source].op is Op.LOAD else reducer.combine
            access.set(place, combine(e, Vector(total.get(), x.dtype), x))
            total.set(access.value(place).value)

        if (rows := self._masked_rows.get(place)) is None:
            add(access, before_widening(terms, terms[place].operands[0]))
            return
        with e.builder.if_else(e.any(access.values[rows.condition])) as (kept, skipped):
            with kept:
                branch = access.branch()
                branch.set(rows.condition, e.constant(1, DType.BOOL))
                if terms[rows.value].op is Op.LOAD:
                    branch.set(rows.value, access.load_again(rows.value))
                add(branch, rows.value)
            with skipped:
                access.branch().run(rows.tests)

    def _access(
        self, e: VectorEmitter, cursors: Sequence[Cursor], at: Index, mask: Vector | None, effects: list[int]
    ) -> Access:
        roots = [*effects, *(self._terms[place].operands[0] for place in self._reducers)]
        scalars = Access(VectorEmitter(self._function, 1), self._terms, cursors)
        uniform = [place for place in needed_terms(self._terms, roots, ()) if place not in self._varying]
        scalars.run(uniform)
        access = Access(e, self._terms, cursors, at, mask, scalars.values)
        access.skip(uniform)
        return access

    def _fold(self, used: Index) -> None:
        """A lane that no row reached stands for the identity."""
        function, e = self._function, VectorEmitter(self._function, self._widths.narrow)
        with function.loop(used, self._lanes) as lane, function.loop(0, self._width, e.lanes) as at:
            for place, reducer in self._reducers.items():
                e.store(reducer.identity(e), self._lane(place, lane) + at)

        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            for place, reducer in self._reducers.items():
                lanes = [e.load(self._lane(place, lane) + at) for lane in range(self._lanes)]
                lanes = [reducer.masked(e, x, mask) for x in lanes] if reducer.is_guarded else lanes
                while (half := len(lanes) // 2) > 0:
                    lanes = [
                        reducer.combine(e, *pair) for pair in zip(lanes[:half], lanes[half:], strict=True)
                    ]
                e.store(lanes[0], self._lane(place, 0) + at, mask if self._is_flat else None)

        if self._lanes > 1:
            sweep(function, self._width, Widths(e.lanes, e.lanes), body)


def _is_flat(step: Loop) -> bool:
    if (len(step.along), len(step.inner)) != (1, 1) or (fixed(step.inner[0]) or _WHOLE_AXIS) > _WIDEST_FLAT:
        return False
    strides = {step.views[term.slot].strides[-2:] for term in step.terms if term.op in ACCESSES}
    is_plain = not any(term.op in (Prim.REDUCE_M2, Prim.CUMSUM) for term in step.terms)
    return is_plain and strides <= {(0, 0), (step.inner[0], 1)}


def column_launch(step: Loop, machine: Machine) -> Launch:
    shape = step.outer + step.along + step.inner
    reduced = list(range(len(step.outer), len(step.outer) + len(step.along)))
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    vector_axis = kept.pop() if step.inner or (kept and step.kind != Kind.SCAN) else None
    width = 1 if vector_axis is None else shape[vector_axis]
    views = step.views
    if not reduced:
        views, reduced = tuple(view.with_axis() for view in views), [len(shape)]
    slots = slots_of(step.terms, views, vector_axis)
    is_flat = _is_flat(step)
    widest = _STRIP_UNIT if is_flat else min(lanes_for(fixed(width) or _STRIP_UNIT), _STRIP_UNIT)
    tallest = min(lanes_for(step.longest), LANES)
    kernel = ColumnKernel(
        step.terms, slots, len(kept), tuple(map(fixed, step.along[1:])), widest, tallest, is_flat
    )
    arguments = [
        *(shape[axis] for axis in kept),
        *(size for size in step.along[1:] if fixed(size) is None),
        *view_arguments(slots, views, vector_axis, kept + reduced),
    ]
    weight = sum(weight_of(term.op) for term in step.terms)

    def work(sizes: Mapping[str, int]) -> Work:
        results, length = (evaluate(count_of(axes), sizes) for axes in (step.outer + step.inner, step.along))
        if not results:
            return Work((), 0)
        columns, tiles = evaluate(width, sizes), max(divide_up(length, kernel.tile), 1)
        blocks, tasks = results // columns * tiles, task_count(results * length * weight, machine.threads)
        # Wide strips read memory best, so there are only as many as keep every thread busy.
        shared = min(tasks, machine.threads)
        strips = divide_up(columns, _WIDEST_STRIP)
        if blocks % shared and blocks < 4 * shared and not is_flat:
            strips = divide_up(strips, shared) * shared
        strip = divide_up(divide_up(columns, strips), _STRIP_UNIT) * _STRIP_UNIT
        strips = divide_up(columns, strip)
        per_task = divide_up(blocks * strips, tasks)
        head = [blocks * strips, per_task, columns, strip, strips, length, tiles, results]
        return Work(head + arguments, divide_up(blocks * strips, per_task), kernel.scratch_bytes(strip))

    return Launch(kernel, work, step.reads)

"""The kernels that sort and scatter. A task is a range of rows, and takes one element at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opplanner.backends.native.codegen import guards
from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Work, divide_up, task_count
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import SCATTERS
from opplanner.schedule.dataflow import identity_of
from opplanner.schedule.steps import Kind, OrderingStep
from opplanner.schedule.views import View
from opplanner.shapes import Size, evaluate_shape

_COMBINERS = {Prim.SCATTER_SUM: Prim.ADD, Prim.SCATTER_PROD: Prim.MUL, Prim.SCATTER_MAX: Prim.MAX}
_ELEMENT_COST = 8  # instructions, for each pass over an element


class _Block:
    """The next arguments: a view with the axes outer, along and inner."""

    def __init__(self, function: Function, dtype: DType) -> None:
        self._start = function.next_pointer(dtype)
        self.length, *self._strides = (function.next_index() for _ in range(4))

    def at(self, outer: Index, along: Index, inner: Index) -> Pointer:
        first, second, third = self._strides
        return self._start + (outer * first + along * second + inner * third)


def _task_rows(function: Function) -> tuple[Index, Index, Index]:
    """The next arguments: this task's first row and its end, and the size of the inner axis."""
    rows, per_task, inner = (function.next_index() for _ in range(3))
    first = function.task * per_task
    return first, (first + per_task).minimum(rows), inner


def _scalar(e: VectorEmitter, x: Vector) -> Any:
    return e.builder.extract_element(x.value, e.function.index(0).value)


@dataclass(frozen=True)
class ScatterKernel:
    """A row is an index of the outer axis, so that the innermost loop runs along memory."""

    prim: Prim
    dtype: DType
    guards_overflow: bool

    def emit(self, function: Function) -> None:
        e, combiner = VectorEmitter(function, 1), _COMBINERS[self.prim]
        updates, positions, result = (_Block(function, x) for x in (self.dtype, DType.I64, self.dtype))
        first, end, inner = _task_rows(function)
        identity = identity_of(SCATTERS[self.prim], self.dtype)
        with function.loop(first, end) as row:
            with function.loop(0, result.length) as place, function.loop(0, inner) as column:
                e.store(e.constant(identity, self.dtype), result.at(row, place, column))
            with function.loop(0, updates.length) as place, function.loop(0, inner) as column:
                position = Index(e.builder, _scalar(e, e.load(positions.at(row, place, column))))
                with function.when(e.builder.icmp_unsigned("<", position.value, result.length.value)):
                    target = result.at(row, position, column)
                    operands = e.load(target), e.load(updates.at(row, place, column))
                    combined = e.apply(combiner, *operands)
                    e.store(combined, target)
                    if self.guards_overflow:  # a partial result that wraps only costs a replay
                        guards.flag(e, guards.hazard_lanes(e, combiner, combined, operands))


@dataclass(frozen=True)
class SortKernel:
    """A merge sort from the bottom up, between two copies of a row's keys and indices in scratch memory."""

    dtype: DType

    def emit(self, function: Function) -> None:
        e = VectorEmitter(function, 1)
        source, result = _Block(function, self.dtype), _Block(function, DType.I64)
        first, end, inner = _task_rows(function)
        length, indices = source.length, function.scratch.to(DType.I64)
        keys = (indices + length * 2).to(self.dtype)
        with function.loop(first, end) as row:
            outer, column = row // inner, row % inner
            with function.loop(0, length) as place:
                e.store(e.load(source.at(outer, place, column)), keys + place)
                e.store(e.splat(place), indices + place)
            run, half = Local(function, function.index(1).value), Local(function, function.index(0).value)
            with function.repeat() as go_on_if:
                width, start = Index(e.builder, run.get()), Index(e.builder, half.get())
                go_on_if(width < length)
                with function.loop(0, length, width * 2) as left:
                    middle, right = ((left + width * runs).minimum(length) + start for runs in (1, 2))
                    self._merge(e, keys, indices, (left + start, middle, right), length - start * 2)
                run.set((width * 2).value)
                half.set((length - start).value)
            with function.loop(0, length) as place:
                e.store(
                    e.load(indices + Index(e.builder, half.get()) + place), result.at(outer, place, column)
                )

    def _merge(
        self, e: VectorEmitter, keys: Pointer, indices: Pointer, ends: tuple[Index, ...], shift: Index
    ) -> None:
        """Two neighbouring runs become one, `shift` elements away. The left one wins a tie."""
        builder, (left, middle, right) = e.builder, ends
        heads = Local(e.function, left.value), Local(e.function, middle.value)
        with e.function.loop(left, right) as place:
            a, b = (Index(builder, head.get()) for head in heads)
            is_less = self._is_less(
                e, e.load(keys + b.minimum(right - 1)), e.load(keys + a.minimum(right - 1))
            )
            takes_b = builder.and_(b < right, builder.or_(a > middle - 1, is_less))
            taken = choose(takes_b, b, a)
            for array in (keys, indices):
                e.store(e.load(array + taken), array + (place + shift))
            heads[0].set(choose(takes_b, a, a + 1).value)
            heads[1].set(choose(takes_b, b + 1, b).value)

    def _is_less(self, e: VectorEmitter, a: Vector, b: Vector) -> Any:
        less = e.apply(Prim.LT, a, b)
        if self.dtype.is_float:
            only_b_is_nan = e.apply(Prim.AND, e.apply(Prim.IS_NAN, b), e.apply(Prim.EQ, a, a))
            less = e.apply(Prim.OR, less, only_b_is_nan)
        return _scalar(e, less)


@dataclass(frozen=True, eq=False)
class OrderingLaunch(Launch):
    """`views` are the operands, and then the result."""

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        outer, length, inner = evaluate_shape(self.views[0].shape, sizes)
        places = evaluate_shape(self.views[-1].shape, sizes)[1]
        if not outer * places * inner:
            return Work((), 0)
        sorts = isinstance(self.kernel, SortKernel)
        rows = outer * inner if sorts else outer
        cost = outer * inner * (length * length.bit_length() if sorts else length + places) * _ELEMENT_COST
        per_task = divide_up(rows, task_count(cost, threads))
        blocks: list[View | Size] = [x for view in self.views for x in (view, view.shape[1], *view.strides)]
        scratch = 2 * length * (DType.I64.bits + self.views[0].dtype.bits) // 8 if sorts else 0
        return Work([*blocks, rows, per_task, inner], divide_up(rows, per_task), scratch, cost)


def ordering_launch(step: OrderingStep) -> Launch:
    dtype = step.reads[0].dtype
    if step.kind is Kind.SORT:
        return OrderingLaunch(SortKernel(dtype), (*step.reads, *step.writes))
    return OrderingLaunch(ScatterKernel(step.prim, dtype, step.guards_overflow), (*step.reads, *step.writes))

"""Which values keep the rows of a batch apart, so that each row has the bits that it has when run alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ties import tied_sizes, with_one_row_count
from opplanner.ir import Prim, PrimKind, Program, Role, Var
from opplanner.ir.primitives import CONTROL, ORDERING, POINTWISE, VIEWS, of_kind
from opplanner.ir.program import needed_for
from opplanner.shapes import Size, element_count, exact_quotient, symbol, symbols_of


@dataclass(frozen=True)
class Shared:
    """The same whatever the batch holds, and however many rows it has."""


@dataclass(frozen=True)
class Rows:
    """Index i along `axis` belongs to row (i // inner) mod the batch size, and depends on no other row."""

    axis: int
    inner: Size | None = 1  # None where the value is constant along the axis, so that any will do
    stride: Size = 0  # an index: what it is alone, plus the row's number times this


@dataclass(frozen=True)
class Coordinates:
    """Indices with different strides, joined along an axis of constant size."""

    axis: int
    parts: tuple[Rows, ...]  # one for each position along that axis


@dataclass(frozen=True)
class Mixed:
    """`var` is the first to let one row see another, or its own place among them."""

    var: Var
    reason: str


Dependence: TypeAlias = Shared | Rows | Mixed
_State: TypeAlias = Dependence | Coordinates
_Operands: TypeAlias = Sequence[Shared | Rows]  # at least one of them has rows

_PREMISES = (Role.ASSUMPTION, Role.REQUIREMENT)
_POSITION = "uses the position of a row as a value"
_PAIRS = "combines different rows"
_PICKS = "reads rows by their position"


def dependence(program: Program, ranges: Ranges, dim: str, values: Sequence[Var]) -> list[Dependence]:
    """How each of `values` depends on the rows that the named size `dim` counts."""
    renamed = with_one_row_count(program, dim)
    premises = [
        (check.role, renamed[check.condition])
        for check in program.checks
        if check.role in _PREMISES and isinstance(check.condition, Var)
    ]
    usable = ranges if all(old is new for old, new in renamed.items()) else None
    sizes, inputs = tied_sizes(program, dim, program.data_sizes), set[Var]()
    while True:
        states = _Interpreter(usable, dim, sizes, inputs).run(renamed.values())
        mixed = [(role, x) for role, x in premises if isinstance(states[x], Mixed)]
        # An assumption about the whole batch, such as `k == batch`, ties to it whatever else it reads.
        read = needed_for(x for role, x in mixed if role is Role.ASSUMPTION)
        shared = [x for x in read if x.prim is Prim.INPUT and isinstance(states[x], Shared)]
        named = map(_named_sizes, [*shared, *(x for x in read if x.prim is Prim.SIZES)])
        more = tied_sizes(program, dim, sizes.union(*named) - {dim}) if read else sizes
        if not shared and more == sizes and not (mixed and usable):
            return [_as_value(var, states[renamed[var]]) for var in values]
        usable = None  # the ranges may hold for a row only at its own place in the batch
        sizes, inputs = more, inputs.union(shared)


def _named_sizes(var: Var) -> set[str]:
    sizes = (*var.shape, var.start, *(var.array.flat if var.prim is Prim.SIZES else ()))
    return {name for size in sizes for name in symbols_of(size)}


def _as_value(var: Var, state: _State) -> Dependence:
    if isinstance(state, Coordinates) or (isinstance(state, Rows) and state.stride != 0):
        return Mixed(var, _POSITION)
    return state


class _Interpreter:
    def __init__(
        self, ranges: Ranges | None, dim: str, tied_sizes: set[str], tied_inputs: Collection[Var]
    ) -> None:
        self._tied_sizes, self._tied_inputs = tied_sizes, tied_inputs
        self._ranges = ranges
        self._dim = dim
        self._batch = symbol(dim)
        self._mentions = cache(lambda size: dim in symbols_of(size))
        self._whole_rows = cache(self._holds_whole_rows)

    def run(self, variables: Iterable[Var]) -> dict[Var, _State]:
        states: dict[Var, _State] = {}
        for var in variables:
            states[var] = self._step(var, [states[operand] for operand in var.operands])
        return states

    def _step(self, var: Var, operands: Sequence[_State]) -> _State:
        if mixed := [state for state in operands if isinstance(state, Mixed)]:
            return min(mixed, key=lambda state: state.var.index)
        if self._tied_sizes and (tied := self._tied_sizes & _named_sizes(var)):
            return Mixed(var, f"depends on the size {min(tied)}, which is tied to {self._dim}")
        if var in self._tied_inputs:
            return Mixed(var, f"is tied to the rows along {self._dim} by an assumption")
        if self._mentions(var.start) or (var.prim is Prim.SIZES and any(map(self._mentions, var.array.flat))):
            return self._slice(var, operands) if operands else Mixed(var, f"uses {self._dim} as a value")
        axes = [axis for axis, size in enumerate(var.shape) if self._mentions(size)]
        if not axes and all(isinstance(state, Shared) for state in operands):
            return Shared()
        if len(axes) > 1:
            return Mixed(var, _PAIRS)
        if axes and not self._whole_rows(var.shape[axes[0]], 1):
            return Mixed(var, _PICKS)
        if all(isinstance(state, Shared) for state in operands):
            return self._first_rows(var, axes[0])
        if isinstance(first := operands[0], Coordinates):
            return self._coordinates(var, first, operands[1:])
        plain = [state for state in operands if isinstance(state, Shared | Rows)]
        return RULES[var.prim](self, var, plain) if len(plain) == len(operands) else Mixed(var, _POSITION)

    def _first_rows(self, var: Var, axis: int) -> _State:
        inner = exact_quotient(var.shape[axis], self._batch)
        assert inner is not None
        if var.prim is Prim.INPUT and inner == 1:
            return Rows(axis)
        if var.prim is Prim.IOTA:
            return Rows(axis, inner, inner)
        return Rows(axis, None) if var.prim is Prim.BROADCAST else Mixed(var, _POSITION)

    def _along_axis(self, var: Var, operands: _Operands) -> _State:
        if any(state.stride != 0 for state in _rows(operands)):
            return Mixed(var, _POSITION)
        if (rows := _common(_rows(operands))) is None:
            return Mixed(var, _PAIRS)
        return Mixed(var, f"combines all the rows along {self._dim}") if var.axis == rows.axis else rows

    def _pointwise(self, var: Var, operands: _Operands) -> _State:
        rows = _rows(operands)
        common, strides = _common(rows), [state.stride for state in rows]
        if common is None:
            return Mixed(var, _PAIRS)
        if all(stride == 0 for stride in strides):
            return common
        stride: Size | None = None
        if var.prim in (Prim.ADD, Prim.SUB):
            stride = strides[0] + strides[1] if var.prim is Prim.ADD else strides[0] - strides[1]
        elif var.prim is Prim.CAST and var.dtype.is_integer:
            stride = strides[0]
        elif var.prim is Prim.MUL:
            for factor, other in zip(map(_single_size, var.operands), strides[::-1], strict=True):
                stride = stride if factor is None else factor * other
        return Mixed(var, _POSITION) if stride is None else replace(common, stride=stride)

    def _transpose(self, var: Var, operands: _Operands) -> _State:
        (rows,) = _rows(operands)
        return replace(rows, axis=var.perm.index(rows.axis))

    def _window(self, var: Var, operands: _Operands) -> _State:
        (rows,) = _rows(operands)
        return Mixed(var, _PAIRS) if var.axis == rows.axis else rows

    def _reshape(self, var: Var, operands: _Operands) -> _State:
        (rows,) = _rows(operands)
        before = var.operands[0].shape
        choices = [exact_quotient(before[rows.axis], self._batch), 1] if rows.inner is None else [rows.inner]
        for axis, size in enumerate(var.shape):
            for choice in choices if self._mentions(size) else ():
                assert choice is not None
                flat = choice * element_count(before[rows.axis + 1 :])
                inner = exact_quotient(flat, element_count(var.shape[axis + 1 :]))
                if inner is not None and self._whole_rows(size, inner):
                    any_inner = rows.inner is None and (size, inner) == (before[rows.axis], choice)
                    return Rows(axis, None if any_inner else inner, rows.stride)
        return Mixed(var, "lays the rows out across several axes")

    def _slice(self, var: Var, operands: Sequence[_State]) -> _State:
        if not isinstance(state := operands[0], Rows):
            return Mixed(var, _PICKS)
        if var.axis != state.axis:
            return Mixed(var, _PICKS) if self._mentions(var.start) else state
        aligned = all(self._whole_rows(size, state.inner or 1) for size in (var.start, var.shape[var.axis]))
        return state if aligned and var.step == 1 else Mixed(var, _PICKS)

    def _concat(self, var: Var, operands: _Operands) -> _State:
        if len(rows := _rows(operands)) < len(operands):
            return Mixed(var, _PICKS)
        common = _common(rows)
        if common is None:
            return Mixed(var, _PAIRS)
        if var.axis == common.axis:
            inner = common.inner or 1  # what is constant along each part is not so along the whole
            if not all(self._whole_rows(part.shape[var.axis], inner) for part in var.operands):
                return Mixed(var, _PICKS)
            common = replace(common, inner=inner)
        if len({state.stride for state in rows}) == 1:
            return replace(common, stride=rows[0].stride)
        if all(operand.shape[var.axis] == 1 for operand in var.operands):
            return Coordinates(var.axis, tuple(replace(common, stride=state.stride) for state in rows))
        return Mixed(var, _POSITION)

    def _coordinates(self, var: Var, joined: Coordinates, others: Sequence[_State]) -> _State:
        if others:
            return Mixed(var, _POSITION)
        if var.prim is Prim.SLICE and var.axis == joined.axis:
            if isinstance(var.start, int) and var.shape[var.axis] == 1:
                return joined.parts[var.start]
            return Mixed(var, _POSITION)
        if var.prim is Prim.CAST and var.dtype.is_integer:
            return joined
        return Mixed(var, _POSITION)

    def _matmul(self, var: Var, operands: _Operands) -> _State:
        if any(state.stride != 0 for state in _rows(operands)):
            return Mixed(var, _POSITION)
        placed = []
        for state, operand, summed in zip(operands, var.operands, (-1, -2), strict=True):
            if isinstance(state, Rows):
                if (from_end := state.axis - len(operand.shape)) == summed:
                    return Mixed(var, f"combines all the rows along {self._dim}")
                placed.append(replace(state, axis=len(var.shape) + from_end))
        return _common(placed) or Mixed(var, _PAIRS)

    def _gather(self, var: Var, operands: _Operands) -> _State:
        data, *indices = operands
        rows = _rows(indices)
        if isinstance(data, Rows) and data.axis >= len(indices):
            return replace(data, axis=data.axis + len(var.shape) - len(var.operands[0].shape))
        common = _common(rows) if rows else None
        if common is None:
            return Mixed(var, _PICKS)
        strides: list[Size] = [0] * len(indices)
        if isinstance(data, Rows):
            inner = exact_quotient(var.operands[0].shape[data.axis], self._batch)
            if inner is None or data.inner not in (None, inner) or not self._stays_in_row(var, data.axis):
                return Mixed(var, _PICKS)
            strides[data.axis] = inner
        if [state.stride for state in rows] != strides:
            return Mixed(var, _PICKS)
        return replace(common, stride=data.stride) if isinstance(data, Rows) else common

    def _stays_in_row(self, gather: Var, axis: int) -> bool:
        """An offset that is not negative in the first row, nor too large in the last, stays in its row."""
        index = gather.operands[1 + axis]
        source = index
        while source.prim in VIEWS:
            source = source.operands[0]
        if source.prim is Prim.IOTA and source.shape == (gather.operands[0].shape[axis],):
            return True
        if self._ranges is None or self._ranges.may_fault(gather) or self._ranges.may_be_tainted(index):
            return False
        interval = self._ranges.interval(index)
        return interval is not None and interval[0] >= 0

    def _holds_whole_rows(self, size: Size, inner: Size) -> bool:
        outer = exact_quotient(size, self._batch * inner)
        return outer is not None and not self._mentions(outer)


RULES: dict[Prim, Callable[[_Interpreter, Var, _Operands], _State]] = {
    **dict.fromkeys(POINTWISE, _Interpreter._pointwise),
    **dict.fromkeys(of_kind(PrimKind.REDUCTION, PrimKind.SCAN) | ORDERING, _Interpreter._along_axis),
    Prim.MATMUL: _Interpreter._matmul,
    Prim.RESHAPE: _Interpreter._reshape,
    Prim.TRANSPOSE: _Interpreter._transpose,
    Prim.BROADCAST: lambda _, var, operands: operands[0],
    Prim.SLICE: _Interpreter._slice,
    Prim.WINDOW: _Interpreter._window,
    Prim.CONCAT: _Interpreter._concat,
    Prim.GATHER: _Interpreter._gather,
    **dict.fromkeys(
        CONTROL, lambda _, var, __: Mixed(var, "branches or loops, and rows are not followed there")
    ),
}


def _rows(operands: _Operands) -> list[Rows]:
    return [state for state in operands if isinstance(state, Rows)]


def _common(rows: Sequence[Rows]) -> Rows | None:
    """The layout that all of `rows` fit, without a stride."""
    inners = {state.inner for state in rows} - {None}
    if len({state.axis for state in rows}) > 1 or len(inners) > 1:
        return None
    return Rows(rows[0].axis, next(iter(inners), None))


def _single_size(var: Var) -> Size | None:
    """The one integer that fills `var`, where it is known."""
    while var.prim in VIEWS:
        var = var.operands[0]
    if var.data is None or var.data.size != 1:
        return None
    value: Size = var.data.item()
    return value

"""Ends for each element of an input, from array ranges and from assumptions such as `x[:, 0] >= 0`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opplanner.ir import Array, Prim, Program, Role, Var
from opplanner.ir.views import move
from opplanner.shapes import evaluate_shape

_MAX_ELEMENTS = 1 << 22


class ElementBounds(NamedTuple):
    """f64 arrays of the input's rank, which hold its finite elements. A named axis has size 1."""

    lo: Array
    hi: Array


def input_bounds(program: Program) -> dict[str, ElementBounds]:
    """Of the inputs on which the domain puts more than one range. Integers past 2⁵³ are rounded."""
    found: dict[str, ElementBounds] = {}
    for check in program.checks:
        if check.role is Role.ASSUMPTION and isinstance(check.condition, Var):
            for source, (lo, hi) in stated_bounds(check.condition):
                declared = program.ranges[source.name]
                before = found.get(source.name, (float(declared.lo), float(declared.hi)))
                found[source.name] = ElementBounds(np.maximum(before[0], lo), np.minimum(before[1], hi))
    return {name: bounds for name, bounds in found.items() if (bounds.lo <= bounds.hi).all()}


def stated_bounds(condition: Var) -> Iterator[tuple[Var, ElementBounds]]:
    """What follows for inputs if every element of `condition` is true."""
    pending = [condition]
    while pending:
        var = pending.pop()
        if var.prim is Prim.AND:
            pending += var.operands
        elif var.prim in (Prim.LE, Prim.LT, Prim.EQ):
            for side, (part, other) in enumerate((var.operands, var.operands[::-1])):
                if (views := _part_of_input(part)) and (limit := _constant(other)) is not None:
                    yield views[0], _bounds(views, limit, var.prim, is_upper=side == 0)


def _bounds(views: list[Var], limit: Array, comparison: Prim, is_upper: bool) -> ElementBounds:
    shape = _one_row(views[0])
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for view in views[1:]:
        positions = move(view, [positions], defaultdict(lambda: 1))
    if comparison is Prim.LT and limit.dtype.kind == "f":
        limit = np.nextafter(limit, np.array(-np.inf if is_upper else np.inf, limit.dtype))
    elif comparison is Prim.LT:
        limit = limit + (-1.0 if is_upper else 1.0)
    lo, hi = np.full(shape, -np.inf), np.full(shape, np.inf)
    for end in (lo, hi) if comparison is Prim.EQ else (hi if is_upper else lo,):
        end.reshape(-1)[positions] = limit
    return ElementBounds(*map(_compact, (lo, hi)))


def _compact(ends: Array) -> Array:
    """With size 1 along each axis on which they do not vary."""
    for axis in range(ends.ndim):
        if (ends == (first := ends.take([0], axis))).all():
            ends = first
    return ends


def _part_of_input(var: Var) -> list[Var]:
    """An input and the views that make `var` of it, if they treat all rows of a named axis alike."""
    views = []
    while var.prim is not Prim.INPUT:
        if not var.operands:
            return []
        source = var.operands[0]
        if var.prim is Prim.SLICE:
            keeps_rows = all(
                isinstance(n, int) for n in (var.start, var.shape[var.axis], source.shape[var.axis])
            )
        elif var.prim is Prim.RESHAPE:
            keeps_rows = [n for n in var.shape if n != 1] == [n for n in source.shape if n != 1]
        else:
            keeps_rows = var.prim is Prim.CAST and var.dtype.holds(source.dtype)
        if not keeps_rows:
            return []
        views += [var] * (var.prim is not Prim.CAST)
        var = source
    return [var, *reversed(views)] if 0 < np.prod(_one_row(var), dtype=object) <= _MAX_ELEMENTS else []


def _constant(var: Var) -> Array | None:
    """A stored array that broadcasts to `var`, and holds no NaN."""
    shape = var.shape
    if var.prim is Prim.BROADCAST:
        var = var.operands[0]
        shape = var.shape
    if var.prim is Prim.RESHAPE:
        var = var.operands[0]
    if var.prim is not Prim.CONSTANT or np.isnan(var.array).any():
        return None
    return var.array.reshape(evaluate_shape(shape, defaultdict(lambda: 1)))


def _one_row(source: Var) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else 1 for size in source.shape)

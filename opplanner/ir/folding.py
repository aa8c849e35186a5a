"""Evaluates small integer tensors while a program is built, so that shape values stay symbolic."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from opplanner.ir.dtypes import Array, DType
from opplanner.ir.primitives import Prim, Var
from opplanner.ir.views import MOVES, move
from opplanner.shapes import Bounds, Size, Sym, element_count, evaluate, evaluate_shape

MAX_FOLDED = 64


class _NotFolded(Exception):
    """The result is left to the run, where it may be a fault."""


def is_small(var: Var) -> bool:
    return all(
        isinstance(size, int) and size <= MAX_FOLDED for size in (*var.shape, element_count(var.shape))
    )


def sizes_in(var: Var) -> Array | None:
    """The elements of an integer or bool source, as an object array of sizes."""
    if var.prim is Prim.SIZES:
        return var.array
    if var.prim is Prim.CONSTANT and not var.dtype.is_float:
        return (var.array.astype(np.uint8) if var.dtype is DType.BOOL else var.array).astype(object)
    return None


def fold(var: Var, bounds: Bounds) -> Array | None:
    """The exact elements of `var`, where its operands are small sources. They may not fit its dtype."""
    if not all(x.data is not None and is_small(x) for x in var.operands) or not is_small(var):
        return None
    if var.prim is Prim.IOTA:
        return np.arange(evaluate(var.shape[0], {})).astype(object)
    if not var.operands or isinstance(var.start, Sym):
        return None
    if var.dtype.is_float:
        moved = var.prim in MOVES and var.prim is not Prim.GATHER
        return move(var, [x.array for x in var.operands], {}) if moved else None
    operands = [array for x in var.operands if (array := sizes_in(x)) is not None]
    if len(operands) < len(var.operands):
        return None
    try:
        return _fold_integers(var, operands, bounds)
    except _NotFolded:
        return None


def _fold_integers(var: Var, operands: list[Array], bounds: Bounds) -> Array:
    if var.prim is Prim.GATHER:
        for size, index in zip(operands[0].shape, operands[1:], strict=False):
            if not all(isinstance(i, int) and -size <= i < size for i in index.flat):
                raise _NotFolded
    if var.prim in MOVES:
        return move(var, operands, {})
    if var.prim in _REDUCED and operands[0].size:
        rows = np.moveaxis(operands[0], var.axis, -1).reshape(-1, operands[0].shape[var.axis])
        elements = [reduce(_scalar_rule(_REDUCED[var.prim], var.dtype, bounds), row) for row in rows]
    else:
        rule = _scalar_rule(var.prim, var.dtype, bounds)
        elements = [rule(*items) for items in zip(*(x.flat for x in operands), strict=True)]
    return np.array(elements, object).reshape(evaluate_shape(var.shape, {}))


_REDUCED = {
    Prim.REDUCE_SUM: Prim.ADD,
    Prim.REDUCE_PROD: Prim.MUL,
    Prim.REDUCE_MAX: Prim.MAX,
    Prim.REDUCE_MIN: Prim.MIN,
}


def _scalar_rule(prim: Prim, dtype: DType, bounds: Bounds) -> Callable[..., Size]:
    """A bool is the size 0 or 1."""

    def less(a: Size, b: Size) -> Size:
        return bounds.maximum(0, bounds.minimum(1, b - a))

    def differ(a: Size, b: Size) -> Size:
        equal = bounds.eq(a, b)
        return less(a, b) + less(b, a) if equal is None else int(not equal)

    def floor_div(a: Size, b: Size) -> Size:
        if bounds.eq(b, 0) is not False:
            raise _NotFolded
        return a // b

    def truncate(a: Size, b: Size) -> Size:
        if bounds.le(0, a * b):
            return floor_div(a, b)
        if bounds.le(a * b, 0):
            return -floor_div(-a, b)
        positive = bounds.maximum(a, 0)
        return (
            truncate(positive, b) - truncate(bounds.maximum(-a, 0), b) if isinstance(b, int) else unfolded()
        )

    def unfolded() -> Size:
        raise _NotFolded

    rules: dict[Prim, Callable[..., Size]] = {
        Prim.ADD: operator.add,
        Prim.SUB: operator.sub,
        Prim.MUL: operator.mul,
        Prim.NEG: operator.neg,
        Prim.ABS: lambda a: bounds.maximum(a, -a),
        Prim.MIN: bounds.minimum,
        Prim.MAX: bounds.maximum,
        Prim.DIV: truncate,
        Prim.REM: lambda a, b: a - truncate(a, b) * b,
        Prim.FLOOR_DIV: floor_div,
        Prim.FLOOR_MOD: lambda a, b: a - floor_div(a, b) * b,
        Prim.EQ: lambda a, b: 1 - differ(a, b),
        Prim.LT: less,
        Prim.LE: lambda a, b: less(a, b + 1),
        Prim.SELECT: lambda condition, a, b: condition * a + (1 - condition) * b,
        Prim.CAST: lambda a: differ(a, 0) if dtype is DType.BOOL else a,
    }
    if dtype is DType.BOOL:
        rules |= {
            Prim.AND: bounds.minimum,
            Prim.OR: bounds.maximum,
            Prim.XOR: differ,
            Prim.NOT: lambda a: 1 - a,
        }
    if prim not in rules:
        raise _NotFolded
    return rules[prim]

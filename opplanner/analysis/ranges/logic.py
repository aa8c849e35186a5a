"""Rules for comparisons, IS_NAN, SELECT and casts."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opplanner.analysis.ranges.step import Result, Transfer
from opplanner.analysis.ranges.symbolic import ends_of, is_symbolic, with_hull
from opplanner.analysis.ranges.value import (
    EITHER,
    EQUAL,
    FALSE,
    GREATER,
    LESS,
    NAN,
    NAN_TAINT,
    NEG_INF,
    NOTHING,
    POS_INF,
    SPECIAL,
    TAINT,
    TAINTS,
    TRUE,
    ValueSet,
    join,
    meet,
    only,
    point,
    rounded,
    span,
    tiny,
)
from opplanner.ir import DType, Hazard, Prim
from opplanner.shapes import Bounds

TRUE_WHEN = {Prim.EQ: EQUAL, Prim.LT: LESS, Prim.LE: LESS | EQUAL}


def _truth(may_be_false: object, may_be_true: object) -> ValueSet:
    return (EITHER if may_be_true else FALSE) if may_be_false else TRUE if may_be_true else NOTHING


def order_of(a: ValueSet, b: ValueSet, bounds: Bounds) -> int:
    if not (a.has_number and b.has_number):
        return 0
    order = (
        LESS * (a.low < b.high) | EQUAL * meet(a.plain(), b.plain()).has_number | GREATER * (a.high > b.low)
    )
    if is_symbolic(a) or is_symbolic(b):
        for lower, upper, excluded in ((a, b, GREATER), (b, a, LESS)):
            room = ends_of(upper)[0] - ends_of(lower)[1]
            if bounds.le(0, room):
                order &= ~(excluded | EQUAL if bounds.le(1, room) else excluded)
    return int(order)


def _compare(step: Transfer, a: ValueSet, b: ValueSet) -> Result:
    order, wanted = order_of(a, b, step.bounds) & step.order, TRUE_WHEN[step.var.prim]
    flags = a.flags | b.flags
    return step.finish(_truth(order & ~wanted or flags & NAN, order & wanted), flags)


def _is_nan(step: Transfer, a: ValueSet) -> Result:
    # What counts as TAINT here may be the taint of a NaN that has since become a number, and is cleared.
    truth = _truth(a.has_number or a.flags & TAINT, a.flags & (NAN | NAN_TAINT | TAINT))
    return step.finish(truth, a.flags & TAINT)


def _select(step: Transfer, condition: ValueSet, a: ValueSet, b: ValueSet) -> Result:
    taken = [a] * (condition.hi == 1) + [b] * (condition.lo == 0)
    taints = (condition.flags | a.flags | b.flags) & TAINTS if condition.flags else 0
    chosen = with_hull(reduce(join, taken, only(taints)), taken, step.bounds)
    return Result(chosen, {})


def _cast(step: Transfer, a: ValueSet) -> Result:
    source, dtype = step.var.operands[0].dtype, step.dtype
    if dtype is DType.BOOL:
        return step.finish(_truth(a.zero, a.largest > 0 or a.flags & SPECIAL), a.flags)
    if dtype.is_float:
        if a.flags & SPECIAL:
            step.also(only(a.flags & SPECIAL))
    elif a.flags & SPECIAL:
        for flag, made in ((NAN, 0), (NEG_INF, dtype.lowest), (POS_INF, dtype.highest)):
            if a.flags & flag:
                step.hazard(Hazard.CAST_OUT_OF_RANGE, point(made))
    if not a.has_finite:
        return step.finish(NOTHING, a.flags)
    if not dtype.is_float:
        result = span(math.trunc(a.lo), math.trunc(a.hi), a.smallest < 1, whole=True)
        return step.finish(result._replace(floor=a.floor, ceiling=a.ceiling), a.flags)
    if source.is_float:
        lo, hi, gap = rounded(a.lo, dtype), rounded(a.hi, dtype), rounded(a.gap, dtype)
    else:
        # Straight from the integer, as a detour through f64 would round twice.
        lo, hi = map(float, np.array([a.lo, a.hi], source.numpy).astype(dtype.numpy))
        gap = 1.0
    zero = a.zero or not (gap or dtype.holds(source))
    result = span(lo, hi, zero, max(gap, tiny(dtype), tiny(source)), a.whole)
    if a.channels:
        result = result._replace(channels=(rounded(a.channels[0], dtype), rounded(a.channels[1], dtype)))
    return step.finish(result, a.flags)


RULES: dict[Prim, Callable[..., Result]] = {
    **dict.fromkeys(TRUE_WHEN, _compare),
    Prim.IS_NAN: _is_nan,
    Prim.SELECT: _select,
    Prim.CAST: _cast,
}

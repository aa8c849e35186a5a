"""Rules for comparisons, IS_NAN, SELECT and casts."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opplanner.analysis.ranges.facts.channels import Channels
from opplanner.analysis.ranges.facts.flags import NAN, NAN_TAINT, NEG_INF, POS_INF, SPECIAL, TAINT, TAINTS
from opplanner.analysis.ranges.facts.orderings import EQUAL, GREATER, LESS
from opplanner.analysis.ranges.facts.rounding import INF, rounded, tiny
from opplanner.analysis.ranges.facts.size_ends import SizeEnds, ends_of, is_symbolic, with_hull
from opplanner.analysis.ranges.facts.value_set import (
    EITHER,
    FALSE,
    NOTHING,
    TRUE,
    ValueSet,
    join,
    meet,
    only,
    point,
    span,
)
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import DType, Hazard, Prim
from opplanner.ir.freedoms import Freedom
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


def _compare(transfer: Transfer, a: ValueSet, b: ValueSet) -> Result:
    order, wanted = order_of(a, b, transfer.bounds) & transfer.order, TRUE_WHEN[transfer.var.prim]
    flags = a.flags | b.flags
    return transfer.finish(_truth(order & ~wanted or flags & NAN, order & wanted), flags)


def _is_nan(transfer: Transfer, a: ValueSet) -> Result:
    # What counts as TAINT here may be the taint of a NaN that has since become a number, and is cleared.
    truth = _truth(a.has_number or a.flags & TAINT, a.flags & (NAN | NAN_TAINT | TAINT))
    return transfer.finish(truth, a.flags & TAINT)


def _select(transfer: Transfer, condition: ValueSet, a: ValueSet, b: ValueSet) -> Result:
    taken = [a] * (condition.hi == 1) + [b] * (condition.lo == 0)
    taints = (condition.flags | a.flags | b.flags) & TAINTS if condition.flags else 0
    chosen = with_hull(reduce(join, taken, only(taints)), taken, transfer.bounds)
    return Result(chosen, {})


def _cast(transfer: Transfer, a: ValueSet) -> Result:
    source, dtype = transfer.var.operands[0].dtype, transfer.dtype
    if dtype is DType.BOOL:
        return transfer.finish(_truth(a.zero, a.largest > 0 or a.flags & SPECIAL), a.flags)
    if dtype.is_float:
        if a.flags & SPECIAL:
            transfer.include(only(a.flags & SPECIAL))
    elif a.flags & SPECIAL:
        for flag, made in ((NAN, 0), (NEG_INF, dtype.lowest), (POS_INF, dtype.highest)):
            if a.flags & flag:
                transfer.hazard(Hazard.CAST_OUT_OF_RANGE, point(made))
    if not a.has_finite:
        return transfer.finish(NOTHING, a.flags)
    if not dtype.is_float:
        result = span(math.trunc(a.lo), math.trunc(a.hi), a.smallest < 1, whole=True)
        return transfer.finish(result.with_fact(SizeEnds.of(a)), a.flags)
    if source.is_float:
        lo, hi, gap = rounded(a.lo, dtype), rounded(a.hi, dtype), rounded(a.gap, dtype)
    else:
        # Straight from the integer, as a detour through f64 would round twice.
        lo, hi = map(float, np.array([a.lo, a.hi], source.numpy).astype(dtype.numpy))
        gap = 1.0
    zero = a.zero or not (gap or dtype.holds(source))
    # A half whose rounding was left out may be smaller than any value of its dtype.
    least = tiny(dtype) if source.is_half and transfer.leeway.off_grid else max(tiny(dtype), tiny(source))
    result = span(lo, hi, zero, max(gap, least), a.whole)
    if channels := Channels.of(a):
        result = result.with_fact(Channels(rounded(channels.lo, dtype), rounded(channels.hi, dtype)))
    value, hazards = transfer.finish(result, a.flags)
    if Freedom.EXTRA_PRECISION in transfer.leeway.freedoms:
        beyond = float(dtype.highest) * (1 + 2.0**-dtype.precision) if not transfer.var.excused else INF
        kept = a.keeping(lambda kind: kind is Channels)
        value = join(value, meet(kept, span(-beyond, beyond)))
    return Result(value, hazards)


RULES: dict[Prim, Callable[..., Result]] = {
    **dict.fromkeys(TRUE_WHEN, _compare),
    Prim.IS_NAN: _is_nan,
    Prim.SELECT: _select,
    Prim.CAST: _cast,
}

"""Applies a pointwise rule: to the finite elements, by channel, in symbols, and at infinity."""

from collections.abc import Sequence

import numpy as np

from opplanner.analysis.ranges import algebra, elementary, logic
from opplanner.analysis.ranges.infinities import at_infinity
from opplanner.analysis.ranges.step import Result, Transfer
from opplanner.analysis.ranges.symbolic import between, is_symbolic, pointwise_ends
from opplanner.analysis.ranges.value import (
    EQUAL,
    INFINITE,
    NAN,
    NOTHING,
    Ends,
    ValueSet,
    by_channel,
    fit_together,
    meet,
    only,
    point,
    rounded,
)
from opplanner.ir import Hazard, Prim, faults_of
from opplanner.numerics.functions import VALUES
from opplanner.numerics.intervals import Interval, corners

FINITE_RULES = algebra.RULES | elementary.RULES

# Monotone in each operand, so the ends are at corners.
_AT_CORNERS = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.MIN, Prim.MAX)


def apply(step: Transfer, operands: Sequence[ValueSet], limit: ValueSet | None = None) -> Result:
    """`limit` holds the rounded results of finite operands, as a relation has shown."""
    prim, a, b = step.var.prim, operands[0], operands[-1]
    if prim in logic.RULES:
        return logic.RULES[prim](step, *operands)
    if b.zero and faults_of(step.var):
        step.fault(Hazard.DIVISION_BY_ZERO)
    result = NOTHING
    if a.lo <= a.hi and b.lo <= b.hi:
        result = FINITE_RULES[prim](step, *operands)
        if (a.channels or b.channels) and (ends := _channel_ends(step, a, b)):
            result = meet(result, by_channel(*ends))
        elif step.dtype.is_integer and (is_symbolic(a) or is_symbolic(b)):
            result = meet(result, between(*pointwise_ends(prim, operands, step.bounds), step.bounds))
        if limit is not None:
            result = meet(result, limit)
    flags = a.flags | b.flags
    if flags & NAN:
        step.also(only(NAN))
        if prim is Prim.POW:
            step.also(point(1.0))
    if flags & INFINITE:
        at_infinity(step, operands)
    return step.finish(result, flags)


def _channel_ends(step: Transfer, a: ValueSet, b: ValueSet) -> tuple[Ends, Ends] | None:
    prim, dtype = step.var.prim, step.dtype
    lo, hi = a.ends
    if prim is Prim.NEG:
        return -hi, -lo
    if prim is Prim.ABS or (prim is Prim.MUL and step.order == EQUAL):
        lo, hi = abs(Interval(lo, hi))
        return (lo, hi) if prim is Prim.ABS else (rounded(lo * lo, dtype), rounded(hi * hi, dtype))
    if prim is Prim.SQRT and a.lo >= 0:
        return rounded(np.sqrt(lo), dtype), rounded(np.sqrt(hi), dtype)
    if prim in elementary.RISING and (prim is not Prim.LOG or a.lo > 0):
        return elementary.rising_ends(prim, dtype, lo, hi)
    if prim not in _AT_CORNERS or not fit_together(lo, b.ends[0]):
        return None
    if prim is Prim.DIV and np.any((b.ends[0] <= 0) & (b.ends[1] >= 0)):
        return None
    lo, hi = corners(VALUES[prim], a.ends, b.ends)
    return rounded(lo, dtype), rounded(hi, dtype)

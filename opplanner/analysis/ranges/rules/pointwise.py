"""Applies a pointwise rule: to the finite elements, by channel, in symbols, and at infinity."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opplanner.analysis.leeway import LARGEST_DIVISOR
from opplanner.analysis.ranges.facts.channels import Channels, box_of, by_channel, fit_together
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN
from opplanner.analysis.ranges.facts.loosening import rounded_either_way, with_ends
from opplanner.analysis.ranges.facts.orderings import EQUAL, GREATER
from opplanner.analysis.ranges.facts.rounding import Ends, rounded, unit
from opplanner.analysis.ranges.facts.size_ends import between, is_symbolic, pointwise_ends
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, full, join, meet, only, point, span
from opplanner.analysis.ranges.rules import arithmetic, elementary, logic
from opplanner.analysis.ranges.rules.infinities import at_infinity
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import DType, Hazard, Prim, faults_of
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.functions import FUNCTIONS, VALUES
from opplanner.numerics.intervals import Interval, corners, widened
from opplanner.numerics.rounding import STEP_ERROR

FINITE_RULES = arithmetic.RULES | elementary.RULES

_REGROUPED_ROUNDINGS = 4
# Monotone in each operand, so the ends are at corners.
_AT_CORNERS = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.MIN, Prim.MAX)


def apply(transfer: Transfer, operands: Sequence[ValueSet]) -> Result:
    prim, a, b = transfer.var.prim, operands[0], operands[-1]
    if prim in logic.RULES:
        return logic.RULES[prim](transfer, *operands)
    if b.zero and faults_of(transfer.var):
        transfer.fault(Hazard.DIVISION_BY_ZERO)
    result = NOTHING
    if a.lo <= a.hi and b.lo <= b.hi:
        result = _finite(transfer, operands)
        if Freedom.EXTRA_PRECISION in transfer.leeway.freedoms:
            result = join(result, _unrounded(transfer, operands))
        if Freedom.RECIPROCAL in transfer.leeway.freedoms:
            result = join(result, _by_reciprocal(transfer, a, b))
        if transfer.limit is not None:
            result = meet(result, transfer.limit)
    flags = a.flags | b.flags
    if flags & NAN:
        transfer.include(only(NAN))
        if prim is Prim.POW:
            transfer.include(point(1.0))
    if flags & INFINITE:
        at_infinity(transfer, operands)
    return transfer.finish(result, flags)


def _finite(transfer: Transfer, operands: Sequence[ValueSet]) -> ValueSet:
    prim, a, b = transfer.var.prim, operands[0], operands[-1]
    result = FINITE_RULES[prim](transfer, *operands)
    if (Channels in a.facts or Channels in b.facts) and (ends := _channel_ends(transfer, a, b)):
        return meet(result, by_channel(*ends))
    if transfer.dtype.is_integer and (is_symbolic(a) or is_symbolic(b)):
        return meet(result, between(*pointwise_ends(prim, operands, transfer.bounds), transfer.bounds))
    return result


def _unrounded(transfer: Transfer, operands: Sequence[ValueSet]) -> ValueSet:
    """A product as an fma takes it in, if it does not overflow. Its hazards are those of the rounded one."""
    dtype = transfer.dtype
    exact = _finite(
        Transfer(replace(transfer.var, dtype=DType.F64), transfer.bounds, transfer.order), operands
    )
    if dtype is DType.F64 and exact.has_finite:
        lo, hi = widened(*box_of(exact), STEP_ERROR)
        return with_ends(exact, lo, hi, exact.gap * (1 - STEP_ERROR))
    return rounded_either_way(exact, dtype)


def _by_reciprocal(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    """a · (1 / b). For a ≤ b that is at most b · (1 / b), which never rounds to more than 1."""
    inner = Transfer(transfer.var, transfer.bounds, leeway=transfer.leeway)
    inverse = inner.held(_finite(inner, [point(1.0), b]))
    if a.is_only(1) and inverse.has_finite:
        # Conversely x · (1 / b) may be x / b, and its factors be taken in another order.
        room = _REGROUPED_ROUNDINGS * unit(transfer.leeway.narrowest(transfer.dtype))
        inverse = with_ends(inverse, *widened(*box_of(inverse), room), inverse.gap * (1 - room))
    if inverse.largest > transfer.dtype.highest:
        transfer.hazard(Hazard.FLOAT_OVERFLOW, only(INFINITE))
        if a.zero:
            transfer.hazard(Hazard.INVALID_OPERATION, only(NAN))
        inverse = meet(inverse, full(transfer.dtype))
    if not inverse.has_finite:
        return NOTHING
    product = Transfer(replace(transfer.var, prim=Prim.MUL), transfer.bounds)
    result = _finite(product, [a, inverse])
    if Freedom.EXTRA_PRECISION in transfer.leeway.freedoms:
        return join(result, _unrounded(product, [a, inverse]))
    is_share = not transfer.order & GREATER and min(a.lo, b.lo) >= 0 and b.largest <= LARGEST_DIVISOR
    return meet(result, span(0.0, 1.0)) if is_share else result


def _channel_ends(transfer: Transfer, a: ValueSet, b: ValueSet) -> tuple[Ends, Ends] | None:
    prim, dtype = transfer.var.prim, transfer.dtype
    lo, hi = box_of(a)
    if prim is Prim.NEG:
        return -hi, -lo
    if prim is Prim.ABS or (prim is Prim.MUL and transfer.order == EQUAL):
        lo, hi = abs(Interval(lo, hi))
        return (lo, hi) if prim is Prim.ABS else (rounded(lo * lo, dtype), rounded(hi * hi, dtype))
    if prim is Prim.SQRT and a.lo >= 0:
        return rounded(np.sqrt(lo), dtype), rounded(np.sqrt(hi), dtype)
    if prim in elementary.RISING and a.lo > FUNCTIONS[prim].domain[0]:
        return elementary.rising_ends(transfer, lo, hi)
    if prim not in _AT_CORNERS or not fit_together(lo, box_of(b)[0]):
        return None
    if prim is Prim.DIV and np.any((box_of(b)[0] <= 0) & (box_of(b)[1] >= 0)):
        return None
    lo, hi = corners(VALUES[prim], box_of(a), box_of(b))
    return rounded(lo, dtype), rounded(hi, dtype)

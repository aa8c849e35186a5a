"""Rules for the elementary functions on finite operands: the true range, widened by the stated accuracy."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opplanner.analysis.ranges.facts.channels import by_channel
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, NEG_INF
from opplanner.analysis.ranges.facts.loosening import tolerated
from opplanner.analysis.ranges.facts.rounding import INF, Ends, rounded, tiny
from opplanner.analysis.ranges.facts.value_set import (
    NOTHING,
    ValueSet,
    join,
    meet,
    negated,
    only,
    point,
    signed_parts,
    span,
)
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import DType, Hazard, Prim
from opplanner.ir.freedoms import Tolerance
from opplanner.ir.primitives import ELEMENTARY
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.functions import FUNCTIONS, REALS, Function
from opplanner.numerics.intervals import corners, widened

RISING = {prim: f.value for prim, f in FUNCTIONS.items() if prim in ELEMENTARY and f.direction == 1}
# (x, y): the computed function is at most y up to x, and at least y from x on.
_PIVOTS = {Prim.EXP: (0.0, 1.0), Prim.LOG: (1.0, 0.0), Prim.TANH: (0.0, 0.0), Prim.ERF: (0.0, 0.0)}
_PIVOTS |= dict.fromkeys((Prim.EXPM1, Prim.LOG1P, Prim.ATAN), (0.0, 0.0))
LAST_FINITE_EXP = float(np.float32(88.72283))


def computed_ends(transfer: Transfer, lo: Ends, hi: Ends, exponent: float = 1.0) -> tuple[Ends, Ends]:
    """Ends of what is computed, where the true value lies from `lo` to `hi`."""
    dtype, accuracy = transfer.dtype, ACCURACY[transfer.var.prim, transfer.dtype]
    relative, absolute = step_error(transfer.var, transfer.leeway, exponent)
    if relative >= 1:
        return np.full_like(lo, -INF), np.full_like(hi, INF)
    if tolerance := transfer.leeway.function:
        least, most = min(tolerance.lo, accuracy.lo), max(tolerance.hi, accuracy.hi)
        return tolerated(lo, hi, Tolerance(relative, absolute, least, most, tolerance.overflow), dtype)
    lo, hi = widened(np.minimum(lo, dtype.highest), hi, relative, absolute)
    hi = np.where(hi > dtype.highest, INF, hi)
    return np.maximum(rounded(lo, dtype), accuracy.lo), np.minimum(rounded(hi, dtype), accuracy.hi)


def rising_ends(transfer: Transfer, lo: Ends, hi: Ends) -> tuple[Ends, Ends]:
    prim, dtype = transfer.var.prim, transfer.dtype
    least, most = computed_ends(transfer, RISING[prim](lo), RISING[prim](hi))
    if transfer.leeway.function:
        return least, most
    if prim in _PIVOTS:
        x, y = _PIVOTS[prim]
        least, most = (
            np.maximum(least, np.where(lo >= x, y, -INF)),
            np.minimum(most, np.where(hi <= x, y, INF)),
        )
    if prim is Prim.EXP and dtype is DType.F32:
        most = np.minimum(most, np.where(hi <= LAST_FINITE_EXP, dtype.highest, INF))
    return least, most


def _rising(transfer: Transfer, a: ValueSet) -> ValueSet:
    return by_channel(*rising_ends(transfer, a.lo, a.hi))


def _log(transfer: Transfer, a: ValueSet) -> ValueSet:
    if a.lo < 0 or a.zero:
        transfer.hazard(Hazard.INVALID_DOMAIN, only(NAN * (a.lo < 0) | NEG_INF * a.zero))
    a = meet(a, span(tiny(transfer.dtype), INF))
    return _rising(transfer, a) if a.has_finite else NOTHING


def _log1p(transfer: Transfer, a: ValueSet) -> ValueSet:
    if a.lo <= -1:
        transfer.hazard(Hazard.INVALID_DOMAIN, only(NAN * (a.lo < -1) | NEG_INF * (a.hi >= -1)))
    a = meet(a, span(2.0**-transfer.dtype.precision - 1, INF))
    return _rising(transfer, a) if a.has_finite else NOTHING


def _wave(function: Function, transfer: Transfer, a: ValueSet) -> ValueSet:
    def passes(phase: float) -> bool:
        first, last = ((x - phase) / math.tau for x in (a.lo, a.hi))
        return bool(a.largest > 1e6 or math.ceil(first - 1e-9) <= last + 1e-9)

    crest, ends = function.crest, (function.value(a.lo), function.value(a.hi))
    lo, hi = -1.0 if passes(crest + math.pi) else min(ends), 1.0 if passes(crest) else max(ends)
    return by_channel(*computed_ends(transfer, lo, hi))


def _power(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    result = NOTHING
    if a.zero:
        if b.lo < 0:
            transfer.hazard(Hazard.DIVISION_BY_ZERO, only(INFINITE))
        result = join(point(0.0) if b.hi > 0 else NOTHING, point(1.0) if b.zero else NOTHING)
    for part in signed_parts(a, transfer.dtype):
        # The logarithm of |x|^y is bilinear in log |x| and y, so its ends are at corners.
        ends = corners(np.power, np.abs(part), (b.lo, b.hi))
        lo, hi = map(float, computed_ends(transfer, *ends, b.largest))
        sizes = span(max(lo, 0.0), hi)
        if part[0] < 0:
            if not b.whole:
                transfer.hazard(Hazard.INVALID_DOMAIN, only(NAN))
            if b.lo < b.hi:
                sizes = join(sizes, negated(sizes))
            elif b.lo % 2:
                sizes = negated(sizes) if b.lo % 2 == 1 else NOTHING
        result = join(result, sizes)
    return result


RULES: dict[Prim, Callable[..., ValueSet]] = {
    **{prim: _rising for prim in RISING if FUNCTIONS[prim].domain == REALS},
    **{prim: partial(_wave, function) for prim, function in FUNCTIONS.items() if not function.direction},
    Prim.LOG: _log,
    Prim.LOG1P: _log1p,
    Prim.POW: _power,
}

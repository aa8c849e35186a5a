"""Rules for the elementary functions on finite operands: the true range, widened by the stated accuracy."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opplanner.analysis.ranges.step import Transfer
from opplanner.analysis.ranges.value import (
    INF,
    INFINITE,
    NAN,
    NEG_INF,
    NOTHING,
    Ends,
    ValueSet,
    by_channel,
    join,
    meet,
    negated,
    only,
    point,
    rounded,
    signed_parts,
    span,
    tiny,
    widened,
)
from opplanner.ir import DType, Hazard, Prim
from opplanner.numerics.accuracy import ACCURACY

RISING: dict[Prim, Callable[[Ends], Ends]] = {
    Prim.EXP: np.exp,
    Prim.LOG: np.log,
    Prim.TANH: np.tanh,
    Prim.ERF: np.vectorize(math.erf, otypes=[float]),
    Prim.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
}
# (x, y): the computed function is at most y up to x, and at least y from x on.
_PIVOTS = {Prim.EXP: (0.0, 1.0), Prim.LOG: (1.0, 0.0), Prim.TANH: (0.0, 0.0), Prim.ERF: (0.0, 0.0)}
LAST_FINITE_EXP = float(np.float32(88.72283))
_HOST_ULP = 8  # of the f64 functions that stand in for the true ones


def relative_error(prim: Prim, dtype: DType) -> float:
    return ACCURACY[prim, dtype].ulp * 2.0 ** (1 - dtype.precision) + _HOST_ULP * 2.0**-52


def absolute_error(prim: Prim, dtype: DType) -> float:
    return float(ACCURACY[prim, dtype].ulp * tiny(dtype) + _HOST_ULP * tiny(DType.F64))


def _computed(prim: Prim, dtype: DType, lo: Ends, hi: Ends) -> tuple[Ends, Ends]:
    """Ends of what is computed, where the true value lies from `lo` to `hi`."""
    accuracy = ACCURACY[prim, dtype]
    lo = np.minimum(lo, dtype.highest)
    lo, hi = widened(lo, hi, relative_error(prim, dtype), absolute_error(prim, dtype))
    hi = np.where(hi > dtype.highest, INF, hi)
    return np.maximum(rounded(lo, dtype), accuracy.lo), np.minimum(rounded(hi, dtype), accuracy.hi)


def rising_ends(prim: Prim, dtype: DType, lo: Ends, hi: Ends) -> tuple[Ends, Ends]:
    least, most = _computed(prim, dtype, RISING[prim](lo), RISING[prim](hi))
    if prim in _PIVOTS:
        x, y = _PIVOTS[prim]
        least, most = (
            np.maximum(least, np.where(lo >= x, y, -INF)),
            np.minimum(most, np.where(hi <= x, y, INF)),
        )
    if prim is Prim.EXP and dtype is DType.F32:
        most = np.minimum(most, np.where(hi <= LAST_FINITE_EXP, dtype.highest, INF))
    return least, most


def _rising(prim: Prim, step: Transfer, a: ValueSet) -> ValueSet:
    return by_channel(*rising_ends(prim, step.dtype, a.lo, a.hi))


def _log(step: Transfer, a: ValueSet) -> ValueSet:
    if a.lo < 0 or a.zero:
        step.hazard(Hazard.INVALID_DOMAIN, only(NAN * (a.lo < 0) | NEG_INF * a.zero))
    a = meet(a, span(tiny(step.dtype), INF))
    return _rising(Prim.LOG, step, a) if a.has_finite else NOTHING


def _wave(function: Callable[[float], float], crest: float, step: Transfer, a: ValueSet) -> ValueSet:
    def passes(phase: float) -> bool:
        first, last = ((x - phase) / math.tau for x in (a.lo, a.hi))
        return bool(a.largest > 1e6 or math.ceil(first - 1e-9) <= last + 1e-9)

    ends = function(a.lo), function(a.hi)
    lo, hi = -1.0 if passes(crest + math.pi) else min(ends), 1.0 if passes(crest) else max(ends)
    return by_channel(*_computed(step.var.prim, step.dtype, lo, hi))


def _power(step: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    result = NOTHING
    if a.zero:
        if b.lo < 0:
            step.hazard(Hazard.DIVISION_BY_ZERO, only(INFINITE))
        result = join(point(0.0) if b.hi > 0 else NOTHING, point(1.0) if b.zero else NOTHING)
    for part in signed_parts(a, step.dtype):
        # The logarithm of |x|^y is bilinear in log |x| and y, so its ends are at corners.
        corners = np.power.outer(np.abs(part), [b.lo, b.hi])
        lo, hi = map(float, _computed(Prim.POW, step.dtype, corners.min(), corners.max()))
        sizes = span(max(lo, 0.0), hi)
        if part[0] < 0:
            if not b.whole:
                step.hazard(Hazard.INVALID_DOMAIN, only(NAN))
            if b.lo < b.hi:
                sizes = join(sizes, negated(sizes))
            elif b.lo % 2:
                sizes = negated(sizes) if b.lo % 2 == 1 else NOTHING
        result = join(result, sizes)
    return result


RULES: dict[Prim, Callable[..., ValueSet]] = {
    **{prim: partial(_rising, prim) for prim in RISING},
    Prim.LOG: _log,
    Prim.SIN: partial(_wave, math.sin, math.pi / 2),
    Prim.COS: partial(_wave, math.cos, 0.0),
    Prim.POW: _power,
}

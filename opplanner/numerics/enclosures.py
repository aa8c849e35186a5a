"""Each pointwise primitive over intervals: enclosures of its real values and of its slopes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opplanner.ir import Array, Prim
from opplanner.numerics.functions import FUNCTIONS, VALUES, Function
from opplanner.numerics.intervals import ONE, Interval, choose, corners, outward
from opplanner.numerics.rounding import LIBRARY_ERROR

_TO_WHOLE = (Prim.FLOOR, Prim.CEIL, Prim.ROUND)


def _smooth(function: Function, x: Interval) -> Interval:
    ends = function.value(x.lo), function.value(x.hi)
    if function.direction:
        lo, hi = ends[:: function.direction]
        return outward(lo, hi, LIBRARY_ERROR).clipped(*function.image)
    # With a second derivative of at most 1, a curve leaves its chord by at most width² / 8.
    chord, bulge = outward(np.minimum(*ends), np.maximum(*ends), LIBRARY_ERROR), np.square(x.hi - x.lo) / 7.9
    return (chord + Interval(-bulge, bulge)).clipped(*function.image)


def _to_whole(prim: Prim, x: Interval) -> Interval:
    return Interval(*map(VALUES[prim], x))


def _power(base: Interval, exponent: Interval) -> Interval:
    whole = (exponent.lo == exponent.hi) & (np.floor(exponent.hi) == exponent.hi)
    even = whole & (exponent.hi % 2 == 0)
    defined = (whole | (base.lo >= 0)) & ((exponent.lo >= 0) | (base.least > 0))
    ends = corners(np.power, choose(even, abs(base), base), exponent)
    return outward(*ends, LIBRARY_ERROR).only_where(defined)


def _truth(surely: Array, surely_not: Array) -> Interval:
    return Interval(np.where(surely, 1.0, 0.0), np.where(surely_not, 0.0, 1.0))


def _equal(a: Interval, b: Interval) -> Interval:
    return _truth((a.lo == b.hi) & (a.hi == b.lo), (a.hi < b.lo) | (b.hi < a.lo))


def _minimum(a: Interval, b: Interval) -> Interval:
    return Interval(np.minimum(a.lo, b.lo), np.minimum(a.hi, b.hi))


def _maximum(a: Interval, b: Interval) -> Interval:
    return -_minimum(-a, -b)


def _select(condition: Interval, a: Interval, b: Interval) -> Interval:
    return choose(condition.lo > 0, a, choose(condition.hi == 0, b, a.hull(b)))


ENCLOSURES: dict[Prim, Callable[..., Interval]] = {
    **{prim: partial(_smooth, function) for prim, function in FUNCTIONS.items()},
    **{prim: partial(_to_whole, prim) for prim in _TO_WHOLE},
    Prim.ADD: Interval.__add__,
    Prim.SUB: Interval.__sub__,
    Prim.MUL: lambda a, b: a.squared() if a is b else a * b,
    Prim.DIV: Interval.__truediv__,
    Prim.NEG: Interval.__neg__,
    Prim.ABS: Interval.__abs__,
    Prim.MIN: _minimum,
    Prim.MAX: _maximum,
    Prim.POW: _power,
    Prim.CAST: lambda x: x,
    Prim.EQ: _equal,
    Prim.LT: lambda a, b: _truth(a.hi < b.lo, a.lo >= b.hi),
    Prim.LE: lambda a, b: _truth(a.hi <= b.lo, a.lo > b.hi),
    Prim.SELECT: _select,
    Prim.AND: _minimum,
    Prim.OR: _maximum,
    Prim.NOT: lambda x: Interval(1 - x.hi, 1 - x.lo),
}
"""For floats, and for bools as 0 and 1."""


def _smaller(a: Interval, b: Interval) -> tuple[Interval, Interval]:
    a_wins, b_wins = a.hi <= b.lo, b.hi < a.lo
    return _truth(a_wins, b_wins), _truth(b_wins, a_wins)


def _sign(x: Interval) -> Interval:
    return Interval(np.where(x.lo >= 0, 1.0, -1.0), np.where(x.hi < 0, -1.0, 1.0))


def _smooth_slopes(function: Function, y: Interval, x: Interval) -> tuple[Interval]:
    return (function.derivative(lambda prim, *operands: ENCLOSURES[prim](*operands), y, x),)


def _power_slopes(y: Interval, base: Interval, exponent: Interval) -> tuple[Interval, Interval]:
    exact = (exponent.lo == exponent.hi) & (np.floor(exponent.hi) == exponent.hi) & (exponent.size < 2**52)
    lower = choose(exact, Interval.point(exponent.hi - 1), exponent - ONE)
    return exponent * _power(base, lower), y * ENCLOSURES[Prim.LOG](base)


SLOPES: dict[Prim, Callable[..., tuple[Interval, ...]]] = {
    **{prim: partial(_smooth_slopes, function) for prim, function in FUNCTIONS.items()},
    Prim.ADD: lambda y, a, b: (ONE, ONE),
    Prim.SUB: lambda y, a, b: (ONE, -ONE),
    Prim.MUL: lambda y, a, b: (b, a),
    Prim.DIV: lambda y, a, b: (ONE / b, -y / b),
    Prim.NEG: lambda y, x: (-ONE,),
    Prim.ABS: lambda y, x: (_sign(x),),
    Prim.MIN: lambda y, a, b: _smaller(a, b),
    Prim.MAX: lambda y, a, b: _smaller(-a, -b),
    Prim.POW: _power_slopes,
    Prim.CAST: lambda y, x: (ONE,),
    Prim.SELECT: lambda y, c, a, b: (a - b, c, ENCLOSURES[Prim.NOT](c)),
    Prim.AND: lambda y, a, b: (b, a),
    Prim.OR: lambda y, a, b: (ENCLOSURES[Prim.NOT](b), ENCLOSURES[Prim.NOT](a)),
    Prim.NOT: lambda y, x: (-ONE,),
}
"""Given the result y and the operands: f(p) − f(q) = Σ slope·(p − q) for any p and q within the operands."""

STEP_FUNCTIONS = frozenset({*_TO_WHOLE, Prim.EQ, Prim.LT, Prim.LE})
"""These have an enclosure and no slope: the result either stays or jumps."""

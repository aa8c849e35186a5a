"""Interval arithmetic on f64 arrays, rounded outwards: each pointwise primitive's values and slopes.

An interval that is unbounded, or may hold no number, has an infinite or NaN end. Callers silence warnings.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from opplanner.ir import Array, Prim

_ROUNDING = 2.0**-51
_LIBRARY = 2.0**-46  # far above the error of any C library's exp, log, tanh, erf, sin, cos or pow
_DUST = 1e-320


@dataclass(frozen=True, slots=True)
class Interval:
    lo: Array
    hi: Array

    @staticmethod
    def point(value: float | Array) -> Interval:
        array = np.asarray(value, np.float64)
        return Interval(array, array)

    @property
    def size(self) -> Array:
        return np.maximum(-self.lo, self.hi)

    @property
    def least(self) -> Array:
        return np.maximum(np.maximum(self.lo, -self.hi), 0.0)

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __abs__(self) -> Interval:
        return Interval(self.least, self.size)

    def __add__(self, other: Interval) -> Interval:
        return _outward(self.lo + other.lo, self.hi + other.hi, dust=0.0)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        return _outward(*_corners(np.multiply, self, other))

    def __truediv__(self, other: Interval) -> Interval:
        return _outward(*_corners(np.divide, self, other)).only_where(other.least > 0)

    def squared(self) -> Interval:
        return _outward(np.square(self.least), np.square(self.size)).nonnegative()

    def nonnegative(self) -> Interval:
        return Interval(np.maximum(self.lo, 0.0), self.hi)

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def only_where(self, defined: Array) -> Interval:
        return self if defined.all() else choose(defined, self, ANYTHING)


ZERO, ONE = Interval.point(0.0), Interval.point(1.0)
ANYTHING = Interval.point(math.nan)

erf = np.vectorize(math.erf, otypes=[np.float64])


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))


def choose(condition: Array, a: Interval, b: Interval) -> Interval:
    return Interval(np.where(condition, a.lo, b.lo), np.where(condition, a.hi, b.hi))


def _outward(lo: Array, hi: Array, relative: float = _ROUNDING, dust: float = _DUST) -> Interval:
    return Interval(lo - (np.abs(lo) * relative + dust), hi + (np.abs(hi) * relative + dust))


def _corners(function: np.ufunc, a: Interval, b: Interval) -> tuple[Array, Array]:
    corners = [function(x, y) for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _rising(function: Callable[[Array], Array]) -> Callable[[Interval], Interval]:
    return lambda x: _outward(function(x.lo), function(x.hi), _LIBRARY)


def _whole(function: np.ufunc) -> Callable[[Interval], Interval]:
    return lambda x: Interval(function(x.lo), function(x.hi))


def _wave(function: np.ufunc) -> Callable[[Interval], Interval]:
    """With a second derivative of at most 1, a curve leaves its chord by at most width² / 8."""

    def enclose(x: Interval) -> Interval:
        ends, bulge = (function(x.lo), function(x.hi)), np.square(x.hi - x.lo) / 7.9
        wide = _outward(np.minimum(*ends), np.maximum(*ends), _LIBRARY) + Interval(-bulge, bulge)
        return Interval(np.maximum(wide.lo, -1.0), np.minimum(wide.hi, 1.0))

    return enclose


def _power(base: Interval, exponent: Interval) -> Interval:
    whole = (exponent.lo == exponent.hi) & (np.floor(exponent.hi) == exponent.hi)
    even = whole & (exponent.hi % 2 == 0)
    defined = (whole | (base.lo >= 0)) & ((exponent.lo >= 0) | (base.least > 0))
    return _outward(*_corners(np.power, choose(even, abs(base), base), exponent), _LIBRARY).only_where(
        defined
    )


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


VALUES: dict[Prim, Callable[..., Interval]] = {
    Prim.ADD: Interval.__add__,
    Prim.SUB: Interval.__sub__,
    Prim.MUL: lambda a, b: a.squared() if a is b else a * b,
    Prim.DIV: Interval.__truediv__,
    Prim.NEG: Interval.__neg__,
    Prim.ABS: Interval.__abs__,
    Prim.MIN: _minimum,
    Prim.MAX: _maximum,
    Prim.SQRT: lambda x: _rising(np.sqrt)(x).nonnegative(),
    Prim.FLOOR: _whole(np.floor),
    Prim.CEIL: _whole(np.ceil),
    Prim.ROUND: _whole(np.rint),
    Prim.EXP: lambda x: _rising(np.exp)(x).nonnegative(),
    Prim.LOG: _rising(np.log),
    Prim.TANH: _rising(np.tanh),
    Prim.ERF: _rising(erf),
    Prim.SIGMOID: _rising(sigmoid),
    Prim.SIN: _wave(np.sin),
    Prim.COS: _wave(np.cos),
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


def _bell(x: Interval) -> Interval:
    """The slope of the sigmoid."""
    return VALUES[Prim.SIGMOID](x) * VALUES[Prim.SIGMOID](-x)


def _power_slopes(y: Interval, base: Interval, exponent: Interval) -> tuple[Interval, Interval]:
    exact = (exponent.lo == exponent.hi) & (np.floor(exponent.hi) == exponent.hi) & (exponent.size < 2**52)
    lower = choose(exact, Interval.point(exponent.hi - 1), exponent - ONE)
    return exponent * _power(base, lower), y * VALUES[Prim.LOG](base)


_TWO = Interval.point(2.0)
_ERF_AT_ZERO = _TWO / VALUES[Prim.SQRT](Interval.point(math.pi))

SLOPES: dict[Prim, Callable[..., tuple[Interval, ...]]] = {
    Prim.ADD: lambda y, a, b: (ONE, ONE),
    Prim.SUB: lambda y, a, b: (ONE, -ONE),
    Prim.MUL: lambda y, a, b: (b, a),
    Prim.DIV: lambda y, a, b: (ONE / b, -y / b),
    Prim.NEG: lambda y, x: (-ONE,),
    Prim.ABS: lambda y, x: (_sign(x),),
    Prim.MIN: lambda y, a, b: _smaller(a, b),
    Prim.MAX: lambda y, a, b: _smaller(-a, -b),
    Prim.SQRT: lambda y, x: (ONE / (_TWO * y),),
    Prim.EXP: lambda y, x: (VALUES[Prim.EXP](x),),
    Prim.LOG: lambda y, x: (ONE / x,),
    Prim.TANH: lambda y, x: (_TWO * _TWO * _bell(_TWO * x),),
    Prim.ERF: lambda y, x: (_ERF_AT_ZERO * VALUES[Prim.EXP](-x.squared()),),
    Prim.SIGMOID: lambda y, x: (_bell(x),),
    Prim.SIN: lambda y, x: (VALUES[Prim.COS](x),),
    Prim.COS: lambda y, x: (-VALUES[Prim.SIN](x),),
    Prim.POW: _power_slopes,
    Prim.CAST: lambda y, x: (ONE,),
    Prim.SELECT: lambda y, c, a, b: (a - b, c, VALUES[Prim.NOT](c)),
    Prim.AND: lambda y, a, b: (b, a),
    Prim.OR: lambda y, a, b: (VALUES[Prim.NOT](b), VALUES[Prim.NOT](a)),
    Prim.NOT: lambda y, x: (-ONE,),
}
"""Given the result y and the operands: f(p) − f(q) = Σ slope·(p − q) for any p and q within the operands.

The primitives that are missing here are steps, whose result either stays or jumps.
"""

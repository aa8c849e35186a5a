"""Interval arithmetic on f64 arrays, rounded outwards.

An interval that is unbounded, or may hold no number, has an infinite or NaN end. Callers silence warnings.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opplanner.ir import Array, DType
from opplanner.numerics.rounding import DUST, STEP_ERROR

_LARGEST = DType.F64.highest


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

    def __iter__(self) -> Iterator[Array]:
        return iter((self.lo, self.hi))

    def __add__(self, other: Interval | float) -> Interval:
        lo, hi = _interval(other)
        return outward(self.lo + lo, self.hi + hi, absolute=0.0)  # a sum never underflows

    def __sub__(self, other: Interval | float) -> Interval:
        return self + -other

    def __mul__(self, other: Interval | float) -> Interval:
        return outward(*corners(np.multiply, self, _interval(other)))

    def __truediv__(self, other: Interval) -> Interval:
        return outward(*corners(np.divide, self, other)).only_where(other.least > 0)

    def squared(self) -> Interval:
        return outward(np.square(self.least), np.square(self.size)).clipped(0.0, math.inf)

    __radd__, __rmul__ = __add__, __mul__

    def __rtruediv__(self, other: float) -> Interval:
        return Interval.point(other) / self

    def clipped(self, lo: float, hi: float) -> Interval:
        """For values that are known to lie from `lo` to `hi`."""
        return Interval(np.maximum(self.lo, lo), np.minimum(self.hi, hi))

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def only_where(self, defined: Array) -> Interval:
        return self if defined.all() else choose(defined, self, ANYTHING)


ZERO, ONE = Interval.point(0.0), Interval.point(1.0)
ANYTHING = Interval.point(math.nan)


def choose(condition: Array, a: Interval, b: Interval) -> Interval:
    return Interval(np.where(condition, a.lo, b.lo), np.where(condition, a.hi, b.hi))


def corners(function: Callable[[Any, Any], Any], xs: Iterable[Any], ys: Iterable[Any]) -> tuple[Any, Any]:
    """The ends of a function that is monotone in each operand, with no margin for its rounding."""
    values = [function(x, y) for x in xs for y in ys]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def widened(lo: Any, hi: Any, relative: float, absolute: Any = 0.0) -> tuple[Any, Any]:
    """Ends that hold x·(1 + δ) + η for every x from lo to hi, |δ| ≤ `relative` ≤ 1 and |η| ≤ `absolute`."""
    return lo * (1 - relative * np.sign(lo)) - absolute, hi * (1 + relative * np.sign(hi)) + absolute


def outward(lo: Array, hi: Array, relative: float = STEP_ERROR, absolute: float = DUST) -> Interval:
    """Holds the true ends, given computed ones. One that overflowed may be just past the last float."""
    return Interval(*widened(np.minimum(lo, _LARGEST), np.maximum(hi, -_LARGEST), relative, absolute))


def _interval(x: Interval | float) -> Interval:
    return x if isinstance(x, Interval) else Interval.point(x)

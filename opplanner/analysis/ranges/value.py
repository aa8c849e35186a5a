"""The abstract value: a set that holds every untainted element of a tensor, in every run."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opplanner.ir import Array, DType
from opplanner.shapes import Size

Ends: TypeAlias = Any
"""A number for the whole tensor, or an f64 array of the tensor's rank that broadcasts against it."""

INF = math.inf
MAX_CHANNELS = 16384

# Bits of `ValueSet.flags`. The first three describe untainted elements.
NAN, NEG_INF, POS_INF = 1, 2, 4
NAN_TAINT = 8  # some element may be a NaN whose taint IS_NAN clears
TAINT = 16  # some element may be tainted in any other way, and may then hold anything
INFINITE = NEG_INF | POS_INF
SPECIAL = NAN | INFINITE
TAINTS = NAN_TAINT | TAINT

# Bits of an order: how two numbers, neither of them NaN, may compare.
LESS, EQUAL, GREATER = 1, 2, 4
ANY_ORDER = LESS | EQUAL | GREATER


class Ball(NamedTuple):
    """The finite elements are scale·z + offset, and each row of z along `axes` has a p-norm of at most 1."""

    p: int
    axes: frozenset[int]
    scale: Ends
    lo: Ends  # of the offset
    hi: Ends


class ValueSet(NamedTuple):
    lo: Any  # of the finite elements, of which there are none if lo > hi; Python integers for integers
    hi: Any
    zero: bool = True  # whether an element may be 0
    gap: Any = 0  # no other element is nearer to 0
    whole: bool = False  # the finite elements are integers
    flags: int = 0
    channels: tuple[Array, Array] | None = None  # lo and hi, by position
    floor: Size | None = None  # lo and hi, in terms of the named sizes
    ceiling: Size | None = None
    ball: Ball | None = None

    @property
    def has_finite(self) -> bool:
        return bool(self.lo <= self.hi)

    @property
    def has_number(self) -> bool:
        return bool(self.lo <= self.hi or self.flags & INFINITE)

    @property
    def is_possible(self) -> bool:
        """Whether there can be an untainted element at all."""
        return bool(self.lo <= self.hi or self.flags & SPECIAL)

    @property
    def low(self) -> Any:
        """`lo`, with the infinities counted in."""
        return -INF if self.flags & NEG_INF else self.lo

    @property
    def high(self) -> Any:
        return INF if self.flags & POS_INF else self.hi

    @property
    def largest(self) -> Any:
        """The largest finite magnitude."""
        return max(-self.lo, self.hi, 0)

    @property
    def smallest(self) -> Any:
        return 0 if self.zero else self.gap

    @property
    def ends(self) -> tuple[Ends, Ends]:
        return self.channels or (float(self.lo), float(self.hi))

    def is_only(self, number: float) -> bool:
        return bool(self.lo == self.hi == number and not self.flags)

    def plain(self) -> ValueSet:
        """Without what depends on an element's position."""
        return self._replace(channels=None, ball=None) if self.channels or self.ball else self


NOTHING = ValueSet(INF, -INF, False, INF, True)
ANYTHING = ValueSet(-INF, INF, flags=SPECIAL | TAINTS)
FALSE, TRUE, EITHER = (
    ValueSet(0, 0, True, 1, True),
    ValueSet(1, 1, False, 1, True),
    ValueSet(0, 1, True, 1, True),
)


def only(flags: int) -> ValueSet:
    """No finite element."""
    return ValueSet(INF, -INF, False, INF, True, flags)


def span(lo: Any, hi: Any, zero: bool = True, gap: Any = 0, whole: bool = False, flags: int = 0) -> ValueSet:
    """A value whose fields have been made to agree."""
    if whole and gap < 1:
        gap = 1
    if lo > 0 or hi < 0:
        zero, gap = False, max(gap, lo, -hi)
    if lo > -gap or lo == 0:
        lo = type(lo)(0) if zero else max(gap, lo)
    if hi < gap or hi == 0:
        hi = type(hi)(0) if zero else min(-gap, hi)
    if lo > hi or (lo == hi == 0 and not zero):
        return only(flags)
    return ValueSet(lo, hi, zero, gap, whole, flags)


def point(number: Any) -> ValueSet:
    if isinstance(number, float) and not math.isfinite(number):
        return only(NAN if number != number else POS_INF if number > 0 else NEG_INF)
    return ValueSet(number, number, number == 0, abs(number) or INF, number % 1 == 0)


@cache
def full(dtype: DType) -> ValueSet:
    """Every finite value of a dtype."""
    return span(dtype.lowest, dtype.highest, whole=not dtype.is_float)


def join(a: ValueSet, b: ValueSet) -> ValueSet:
    """Holds the elements of both."""
    flags = a.flags | b.flags
    if a.lo > a.hi or b.lo > b.hi:
        kept = b if a.lo > a.hi else a
        return kept if kept.flags == flags else kept._replace(flags=flags)
    channels = None
    if (a.channels or b.channels) and fit_together(a.ends[0], b.ends[0]):
        channels = np.minimum(a.ends[0], b.ends[0]), np.maximum(a.ends[1], b.ends[1])
    lo, hi = min(a.lo, b.lo), max(a.hi, b.hi)
    return ValueSet(lo, hi, a.zero or b.zero, min(a.gap, b.gap), a.whole and b.whole, flags, channels)


def meet(a: ValueSet, b: ValueSet) -> ValueSet:
    """Holds the elements that are in both."""
    lo, hi, gap = max(a.lo, b.lo), min(a.hi, b.hi), max(a.gap, b.gap)
    both = span(lo, hi, a.zero and b.zero, gap, a.whole or b.whole, a.flags & b.flags)
    channels = a.channels or b.channels
    if both.lo > both.hi:
        return both
    if channels:
        channels = np.clip(channels[0], both.lo, both.hi), np.clip(channels[1], both.lo, both.hi)
    floor, ceiling = _tighter(a.floor, b.floor, 1), _tighter(a.ceiling, b.ceiling, -1)
    return ValueSet(*both[:6], channels, floor, ceiling, a.ball or b.ball)


def _tighter(a: Size | None, b: Size | None, inwards: int) -> Size | None:
    """Either end is sound. `b` is taken unless `a` is plainly the better one."""
    if a is None or b is None or a is b:
        return a if b is None else b
    return a if isinstance(lead := a - b, int) and lead * inwards > 0 else b


def constrained(value: ValueSet, constraint: ValueSet, dtype: DType) -> ValueSet:
    """`meet`, for a constraint that may come from a tensor of another dtype with the same elements."""
    both = meet(value, constraint)
    if both.lo > both.hi:
        return both
    if dtype.is_float:
        lo, hi, gap = float(both.lo), float(both.hi), float(both.gap)
        return both._replace(lo=lo, hi=hi, gap=gap, floor=None, ceiling=None)
    lo, hi = math.ceil(both.lo), math.floor(both.hi)
    gap = 1 if both.gap == INF else math.ceil(both.gap)
    return both._replace(lo=lo, hi=hi, gap=gap, channels=None, ball=None) if lo <= hi else only(both.flags)


def negated(a: ValueSet) -> ValueSet:
    flags = a.flags & ~INFINITE | (a.flags & NEG_INF) << 1 | (a.flags & POS_INF) >> 1
    return ValueSet(-a.hi, -a.lo, a.zero, a.gap, a.whole, flags)


def signed_parts(a: ValueSet, dtype: DType) -> list[tuple[Any, Any]]:
    """The ends of the negative and of the positive finite elements, where there are any."""
    least = max(a.gap, tiny(dtype))
    parts = (a.lo, min(a.hi, -least)), (max(a.lo, least), a.hi)
    return [(lo, hi) for lo, hi in parts if lo <= hi]


def fit_together(*arrays: Ends) -> bool:
    """Whether these channels are still few after they are broadcast against each other."""
    return math.prod(np.broadcast_shapes(*map(np.shape, arrays))) <= MAX_CHANNELS


def by_channel(lo: Ends, hi: Ends) -> ValueSet:
    """The value with these ends, which may be infinite."""
    if np.size(lo) == np.size(hi) == 1:
        return span(float(np.ravel(lo)[0]), float(np.ravel(hi)[0]))
    lo, hi = np.broadcast_arrays(lo, hi)
    hull = span(float(lo.min()), float(hi.max()))
    least = float(np.maximum(lo, -hi).min())
    return hull._replace(zero=least <= 0, gap=max(least, 0.0), channels=(lo, hi))


def mirrored(order: int) -> int:
    return order & EQUAL | (order & LESS) << 2 | (order & GREATER) >> 2


def rounded(x: Any, dtype: DType) -> Any:
    """To the nearest value of `dtype`. As rounding is monotone, a bound on an exact result stays a bound."""
    if dtype is DType.F64 or not dtype.is_float:
        return x
    if isinstance(x, np.ndarray):
        return x.astype(dtype.numpy).astype(np.float64)
    return float(dtype.numpy.type(x))


def neighbour(x: Any, direction: int, dtype: DType) -> Any:
    """The first value of `dtype` beyond `x`, upwards for 1 and downwards for -1."""
    if not dtype.is_float:
        return x if abs(x) == INF else math.floor(x) + 1 if direction > 0 else math.ceil(x) - 1
    near = rounded(float(x), dtype)
    if near > x if direction > 0 else near < x:
        return near
    return float(np.nextafter(dtype.numpy.type(near), dtype.numpy.type(direction * INF)))


@cache
def tiny(dtype: DType) -> Any:
    """The smallest positive value, which also bounds the error of an underflow."""
    return dtype.smallest_subnormal if dtype.is_float else 1


@cache
def unit(dtype: DType) -> float:
    """Bounds the relative error of one rounding, with room for those of the analysis's own f64 steps."""
    return 2.0**-dtype.precision + 2.0**-48

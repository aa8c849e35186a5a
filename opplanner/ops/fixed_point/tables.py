"""The tables of the fixed-point operators, computed in decimal arithmetic so that no libm decides a bit."""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import accumulate, repeat
from operator import mul

import numpy as np

from opplanner.ir import Array

MICRO = 1_000_000
SPAN = 8  # the activations' tables cover 0..SPAN
STEP_BITS = 9  # and have 2^STEP_BITS entries to the unit
GUARD_BITS = 10  # and count in 2^−GUARD_BITS of an output unit
HALVING_STEP_BITS = 10
HALVING_BITS = 28
LOG_STEP_BITS = 10
LOG_BITS = 30

_ROOT_TWO_OVER_PI = Decimal("0.7978845608028653558798921198687637369517")
_DIGITS = Context(prec=24)


@cache
def tanh_table() -> Array:
    with localcontext(_DIGITS):
        powers = _powers((Decimal(-2) / 2**STEP_BITS).exp(), SPAN << STEP_BITS)
        return _packed([(1 - power) / (1 + power) for power in powers], MICRO << GUARD_BITS)


@cache
def gelu_gap_table(approximate: str) -> Array:
    """z − gelu(z), which is also −gelu(−z)."""
    tail: Callable[[list[Decimal]], list[Decimal]] = _logistic_tail if approximate == "tanh" else _normal_tail
    with localcontext(_DIGITS):
        points = [Decimal(i) / 2**STEP_BITS for i in range((SPAN << STEP_BITS) + 1)]
        return _packed(list(map(mul, points, tail(points))), MICRO << GUARD_BITS)


@cache
def erf_table() -> Array:
    with localcontext(_DIGITS):
        points = [i * Decimal(2).sqrt() / 2**STEP_BITS for i in range((SPAN << STEP_BITS) + 1)]
        return _packed([1 - 2 * tail for tail in _normal_tail(points)], MICRO << GUARD_BITS)


@cache
def log_table() -> Array:
    """log(1 + f), for f from 0 to 1."""
    with localcontext(_DIGITS):
        steps = 2**LOG_STEP_BITS
        return _packed([(1 + Decimal(i) / steps).ln() for i in range(steps + 1)], 2**LOG_BITS)


def log_of(number: int, base: int | None = None) -> Fraction:
    with localcontext(_DIGITS):
        return Fraction(Decimal(number).ln() / (Decimal(base).ln() if base else 1))


@cache
def halving_table() -> Array:
    """2^−f, for f from 0 to 1."""
    with localcontext(_DIGITS):
        ratio = (-Decimal(2).ln() / 2**HALVING_STEP_BITS).exp()
        return _packed(_powers(ratio, 2**HALVING_STEP_BITS), 2**HALVING_BITS)


def _logistic_tail(points: list[Decimal]) -> list[Decimal]:
    return [1 / (1 + (2 * _ROOT_TWO_OVER_PI * (z + Decimal("0.044715") * z**3)).exp()) for z in points]


def _normal_tail(points: list[Decimal]) -> list[Decimal]:
    """Simpson's rule on each step, which is off by less than 10^−13 in all."""
    step = points[1]
    edges, middles = (
        [(-((z + shift) ** 2) / 2).exp() * _ROOT_TWO_OVER_PI / 2 for z in points] for shift in (0, step / 2)
    )
    areas = [(a + 4 * b + c) * step / 6 for a, b, c in zip(edges, middles, edges[1:], strict=False)]
    return [Decimal("0.5") - area for area in accumulate(areas, initial=Decimal(0))]


def _powers(ratio: Decimal, count: int) -> list[Decimal]:
    return list(accumulate(repeat(ratio, count), mul, initial=Decimal(1)))


def _packed(values: list[Decimal], unit: int) -> Array:
    """An entry has its value in the low 32 bits and the rise to the next above them: one load gets both."""
    rounded = np.array([round(value * unit) for value in values], np.int64)
    table: Array = (np.diff(rounded, append=rounded[-1]) << 32) + rounded
    table.flags.writeable = False
    return table

"""Guesses and bounds for the states of a loop."""

import math
from fractions import Fraction
from typing import Any

from opplanner.analysis.ranges.facts.flags import SPECIAL
from opplanner.analysis.ranges.facts.rounding import INF, neighbour, rounded
from opplanner.analysis.ranges.facts.value_set import ValueSet, join, span
from opplanner.ir import DType

_STRIDES = (1, 1, 2, 4, 8, 16, 32, 64)  # between the exponents that an end may stop at
_MOVES_TOWARDS_ZERO = 4
_ROUNDINGS, _UNDERFLOWS = 2.0**-22, 2.0**-125  # twice what a product and a sum can add, in f32 or wider


class Widening:
    """Moves an end that is not stable to a power of 2, of ever fewer, and at last to the dtype's end.

    All states share those stops, so two that feed each other do not drive each other on.
    """

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._moves = {-1: 0, 1: 0}

    def __call__(self, old: ValueSet, new: ValueSet) -> ValueSet:
        both = join(old, new)
        if not old.has_finite:
            return both
        lo = old.lo if both.lo == old.lo else self._beyond(both.lo, -1)
        hi = old.hi if both.hi == old.hi else self._beyond(both.hi, 1)
        gap = old.gap if both.gap == old.gap else 0
        return join(both, span(lo, hi, both.zero or (lo <= 0 <= hi and not gap), gap, both.whole))

    def _beyond(self, end: Any, direction: int) -> Any:
        dtype, moves = self._dtype, self._moves[direction]
        self._moves[direction] += 1
        if moves >= len(_STRIDES):
            return dtype.highest if direction > 0 else dtype.lowest
        is_outwards = end * direction > 0
        if not end or not (is_outwards or (moves < _MOVES_TOWARDS_ZERO and dtype.is_float)):
            return type(end)(0)
        stride, power = _STRIDES[moves], Fraction(2)
        below = (math.frexp(end)[1] - 1) // stride * stride
        size = power ** (below + stride * (is_outwards and power**below < abs(end)))
        size = min(size, Fraction(dtype.highest if end > 0 else -dtype.lowest))
        return rounded(type(end)(size if end > 0 else -size), dtype)


def drifted(start: ValueSet, step: ValueSet | None, subtracts: bool, count: int, dtype: DType) -> ValueSet:
    """Holds `start` after up to `count` additions of `step`. Without a `step`, it holds anything."""
    if step is None or (start.flags | step.flags) & SPECIAL or not (start.has_finite and step.has_finite):
        return span(-INF, INF, flags=SPECIAL)
    down, up = (max(step.hi, 0), max(-step.lo, 0)) if subtracts else (max(-step.lo, 0), max(step.hi, 0))
    if not dtype.is_float:
        return span(start.lo - count * down, start.hi + count * up, whole=True)
    # The state itself is a candidate for the rounded sum, so no sum moves it by more than twice its term.
    # And each rounding is at most half a unit of the largest sum, of which twice is allowed for here.
    rounding = (start.largest + 2 * count * max(down, up)) * 2.0 ** (1 - dtype.precision)
    down, up = ((x + min(x, rounding)) * count * (1 + 2.0**-48) for x in (down, up))
    lo = neighbour(start.lo - down, -1, dtype) if down else start.lo
    return span(lo, neighbour(start.hi + up, 1, dtype) if up else start.hi)


def compounded(start: ValueSet, factor: ValueSet, step: ValueSet, count: int, dtype: DType) -> ValueSet:
    """Holds the float `start` after it was multiplied by `factor`, and `step` added, up to `count` times."""
    if not any(x.flags & SPECIAL or not x.has_finite for x in (start, factor, step)):
        growth = count * (math.log(max(factor.largest, 1)) + _ROUNDINGS)
        if growth < math.log(DType.F32.highest):
            top = (start.largest + count * (step.largest + _UNDERFLOWS)) * math.exp(growth) * (1 + 2.0**-40)
            return span(neighbour(-top, -1, dtype), neighbour(top, 1, dtype))
    return span(-INF, INF, flags=SPECIAL)

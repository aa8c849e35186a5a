"""Guesses and bounds for the states of a loop."""

from typing import Any

from opplanner.analysis.ranges.facts.flags import SPECIAL
from opplanner.analysis.ranges.facts.rounding import INF, neighbour, rounded
from opplanner.analysis.ranges.facts.value_set import ValueSet, join, span
from opplanner.ir import DType

_FACTORS = (2, 4, 16, 2**8, 2**16, 2**32, 2**64)
_FACTORS_TOWARDS_ZERO = 3


class Widening:
    """Moves an end that is not stable outwards by ever larger factors, and at last to that of the dtype."""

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
        return span(lo, hi, both.zero or (lo <= 0 <= hi and not gap), gap, both.whole, both.flags)

    def _beyond(self, end: Any, direction: int) -> Any:
        dtype, moves = self._dtype, self._moves[direction]
        self._moves[direction] += 1
        if moves >= len(_FACTORS):
            return dtype.highest if direction > 0 else dtype.lowest
        if end * direction >= 0:
            return min(max(end * _FACTORS[moves], dtype.lowest), dtype.highest)
        if moves < _FACTORS_TOWARDS_ZERO and dtype.is_float:
            return rounded(end / _FACTORS[moves], dtype)
        return type(end)(0)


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

"""Rules for the exactly rounded and the integer primitives, on finite operands.

Each of these is monotone between changes of sign, so its ends are found with the very operation that runs.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from opplanner.analysis.ranges.facts.flags import INFINITE, NAN
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL, GREATER, LESS
from opplanner.analysis.ranges.facts.rounding import INF, rounded, tiny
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
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Hazard, Prim


def _add(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    dtype = transfer.dtype
    if min(a.lo, b.lo) >= 0 or max(a.hi, b.hi) <= 0:
        zero, gap = a.zero and b.zero, min(a.gap, b.gap)
    else:
        apart = max(a.smallest - b.largest, b.smallest - a.largest, 0)
        zero, gap = not apart, rounded(apart, dtype)
        if zero and dtype.is_float and not transfer.leeway.off_grid:
            # What cancels a number is at least half of it, so the rest is a multiple of the spacing there.
            gap = max(min(a.gap, b.gap), a.smallest, b.smallest) * 2.0 ** -(dtype.precision + 1)
    return span(rounded(a.lo + b.lo, dtype), rounded(a.hi + b.hi, dtype), zero, gap, a.whole and b.whole)


def _subtract(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    difference, order = _add(transfer, a, negated(b)), transfer.order
    if order == ANY_ORDER:
        return difference
    # Subnormals are kept, so only equal numbers have the difference 0.
    nought = 0.0 if transfer.dtype.is_float else 0
    lo, hi = -INF if order & LESS else nought, INF if order & GREATER else nought
    return meet(difference, span(lo, hi, bool(order & EQUAL), tiny(transfer.dtype)))


def _multiply(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    dtype = transfer.dtype
    if transfer.order == EQUAL:
        a = b = _magnitude(transfer, a)
    ends = a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi
    gap = rounded(a.gap * b.gap, dtype) if a.gap and b.gap else 0
    underflows = not gap and max(a.gap, b.gap) < 1
    lo, hi = rounded(min(ends), dtype), rounded(max(ends), dtype)
    return span(lo, hi, a.zero or b.zero or underflows, gap, a.whole and b.whole)


def _divide(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    dtype = transfer.dtype
    if not dtype.is_float:
        return _quotient(_truncated, transfer, a, b)
    if b.zero:
        made = NAN * a.zero | INFINITE * (a.largest > 0 and transfer.order != EQUAL)
        transfer.hazard(Hazard.DIVISION_BY_ZERO, only(made or NAN))
    result = NOTHING
    for part in signed_parts(b, dtype):
        ends = [x / y for x in (a.lo, a.hi) for y in part]
        gap = rounded(a.gap / max(map(abs, part)), dtype)
        result = join(
            result, span(rounded(min(ends), dtype), rounded(max(ends), dtype), a.zero or not gap, gap)
        )
    if transfer.order == EQUAL:
        return meet(result, point(1.0))
    if min(a.lo, b.lo) >= 0:
        return meet(
            result, span(0.0 if transfer.order & LESS else 1.0, INF if transfer.order & GREATER else 1.0)
        )
    return result


def _truncated(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _quotient(divide: Callable[[int, int], int], transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    ends = [divide(x, y) for x in (a.lo, a.hi) for part in signed_parts(b, transfer.dtype) for y in part]
    return span(min(ends), max(ends), whole=True) if ends else NOTHING


def _remainder(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    if transfer.dtype.is_float and b.zero:
        transfer.hazard(Hazard.DIVISION_BY_ZERO, only(NAN))
    if not b.largest:
        return NOTHING
    if a.largest < b.gap:
        return a.interval()
    top = b.largest if transfer.dtype.is_float else b.largest - 1
    nought = top - top
    return span(max(min(a.lo, nought), -top), min(max(a.hi, nought), top), whole=a.whole and b.whole)


def _modulo(transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    if b.lo >= 0 <= a.lo:
        return _remainder(transfer, a, b)
    return span(min(b.lo + 1, 0), max(b.hi - 1, 0), whole=True) if b.largest else NOTHING


def _magnitude(transfer: Transfer, a: ValueSet) -> ValueSet:
    return span(max(a.lo, -a.hi, a.lo - a.lo), max(-a.lo, a.hi), a.zero, a.gap, a.whole)


def _extreme(pick: Callable[[Any, Any], Any], transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    zero, gap = a.zero or b.zero, min(a.gap, b.gap)
    return span(pick(a.lo, b.lo), pick(a.hi, b.hi), zero, gap, a.whole and b.whole)


def _root(transfer: Transfer, a: ValueSet) -> ValueSet:
    dtype = transfer.dtype
    if a.lo < 0:
        transfer.hazard(Hazard.INVALID_DOMAIN, only(NAN) if dtype.is_float else point(0))
        a = meet(a, span(0.0 if dtype.is_float else 0, INF))
    if not a.has_finite:
        return NOTHING
    if not dtype.is_float:
        return span(math.isqrt(a.lo), math.isqrt(a.hi), whole=True)
    lo, hi, gap = (rounded(math.sqrt(x), dtype) for x in (a.lo, a.hi, max(a.gap, tiny(dtype))))
    return span(lo, hi, a.zero, gap)


def _to_whole(function: Callable[[float], int], transfer: Transfer, a: ValueSet) -> ValueSet:
    return span(float(function(a.lo)), float(function(a.hi)), a.smallest < 1, whole=True)


def _bitwise(function: Callable[[int, int], int], transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    if (a.hi - a.lo + 1) * (b.hi - b.lo + 1) <= 4:
        xs, ys = range(a.lo, a.hi + 1), range(b.lo, b.hi + 1)
        return reduce(join, (point(function(x, y)) for x in xs for y in ys))
    natural = [x.hi for x in (a, b) if x.lo >= 0]
    if function is operator.and_ and natural:
        return span(0, min(natural), whole=True)
    top = 1 << max(~a.lo, ~b.lo, a.hi, b.hi).bit_length()
    least = -top if len(natural) < 2 else max(a.lo, b.lo) if function is operator.or_ else 0
    return span(least, top - 1, whole=True)


def _invert(transfer: Transfer, a: ValueSet) -> ValueSet:
    ones = -1 if transfer.dtype.is_signed else transfer.dtype.highest
    return span(ones - a.hi, ones - a.lo, whole=True)


def _shift(function: Callable[[int, int], int], transfer: Transfer, a: ValueSet, b: ValueSet) -> ValueSet:
    ends = [function(x, min(max(y, 0), transfer.dtype.bits - 1)) for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return span(min(ends), max(ends), whole=True)


RULES: dict[Prim, Callable[..., ValueSet]] = {
    Prim.ADD: _add,
    Prim.SUB: _subtract,
    Prim.MUL: _multiply,
    Prim.DIV: _divide,
    Prim.REM: _remainder,
    Prim.FLOOR_DIV: partial(_quotient, operator.floordiv),
    Prim.FLOOR_MOD: _modulo,
    Prim.NEG: lambda transfer, a: ValueSet(-a.hi, -a.lo, a.zero, a.gap, a.whole),
    Prim.ABS: _magnitude,
    Prim.MIN: partial(_extreme, min),
    Prim.MAX: partial(_extreme, max),
    Prim.SQRT: _root,
    Prim.ISQRT: _root,
    Prim.FLOOR: partial(_to_whole, math.floor),
    Prim.CEIL: partial(_to_whole, math.ceil),
    Prim.ROUND: partial(_to_whole, round),
    Prim.AND: partial(_bitwise, operator.and_),
    Prim.OR: partial(_bitwise, operator.or_),
    Prim.XOR: partial(_bitwise, operator.xor),
    Prim.NOT: _invert,
    Prim.SHIFT_LEFT: partial(_shift, operator.lshift),
    Prim.SHIFT_RIGHT: partial(_shift, operator.rshift),
}

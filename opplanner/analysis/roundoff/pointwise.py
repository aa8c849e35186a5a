"""How errors in the operands pass through the arithmetic, choosing and stepping primitives.

A rule takes the result and its operands, of which at least one is inexact and none is unbounded. It gives
the bound of the result before its own rounding. docs/error-bounds.md has the inequalities.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from opplanner.analysis.roundoff.state import EXACT, FLIP, UNBOUNDED, ErrorBound, ErrorState, uniform
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import COMPARISONS
from opplanner.numerics.functions import VALUES
from opplanner.numerics.rounding import SLACK, STEP_ERROR

Rule: TypeAlias = Callable[..., ErrorBound]

DISCONTINUOUS = COMPARISONS | {Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.CAST}
"""The least error in an operand can move these by a whole step, unless the cast is to a float."""


def unrounded_size(out: ErrorState) -> float:
    return out.size + out.rounding.absolute


def same(out: ErrorState, x: ErrorState) -> ErrorBound:
    return x.bound


def any_of(out: ErrorState, *parts: ErrorState) -> ErrorBound:
    """Each element of the result is an element of one of the parts."""
    return ErrorBound(*map(max, EXACT, *(x.bound for x in parts)))


def extreme(out: ErrorState, *parts: ErrorState) -> ErrorBound:
    """The real winner may be another element. Its bound holds for ours if x ± bound(x) grows with x."""
    bound = any_of(out, *parts)
    if bound.relative > 1:
        return uniform(bound.absolute)
    if out.var.prim in (Prim.MAX, Prim.REDUCE_MAX) and all(x.lo >= 0 for x in parts):
        return bound
    return ErrorBound(bound.absolute, max(x.bound.floor_up_to(x.size) for x in parts), 0.0, bound.relative)


def _add(out: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    absolute = a.error + b.error
    lo, hi = (b.lo, b.hi) if out.var.prim is Prim.ADD else (-b.hi, -b.lo)
    x, y = a.bound, b.bound
    if (a.lo >= 0 and lo >= 0) or (a.hi <= 0 and hi <= 0):
        return ErrorBound(
            absolute, x.floor + y.floor, math.hypot(x.root, y.root), max(x.relative, y.relative)
        )
    large, small = (a, b) if a.size >= b.size else (b, a)
    # |large| ≤ |result| + |small|
    _, floor, root, relative = large.bound
    floor += root * math.sqrt(small.size) + relative * small.size + small.error
    return ErrorBound(absolute, floor, root, relative) if 4 * floor <= absolute else uniform(absolute)


def square(out: ErrorState, x: ErrorState) -> ErrorBound:
    floor, relative = x.bound.floor_up_to(x.size), x.bound.relative
    absolute = x.error * (2 * x.size + x.error)
    return ErrorBound(absolute, floor * floor, 2 * floor * (1 + relative), relative * (2 + relative))


def _multiply(out: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    if a.var is b.var:
        return square(out, a)
    if not ((a.finite or b.keeps_sign) and (b.finite or a.keeps_sign)):
        return UNBOUNDED
    x, y = a.bound, b.bound
    floor_a, floor_b = x.floor_up_to(a.size), y.floor_up_to(b.size)
    both = floor_a * floor_b + x.relative * a.size * floor_b + y.relative * b.size * floor_a
    return ErrorBound(
        b.size * a.error + a.size * b.error + a.error * b.error,
        b.size * x.floor + a.size * y.floor + both,
        math.sqrt(b.size) * x.root + math.sqrt(a.size) * y.root,
        x.relative + y.relative + x.relative * y.relative,
    )


def _quotient(a: ErrorState, b: ErrorState, size: float) -> ErrorBound:
    """With p = a / b as computed, the error is (error of a − p·error of b) / the real b."""
    shift, least = b.relative_error, b.least_nonzero
    if shift > 0.9 or not (a.finite or b.keeps_sign):
        return UNBOUNDED
    absolute, floor, root, relative = a.bound
    carried = ErrorBound(
        absolute / least + size * shift, floor / least, root / math.sqrt(least), relative + shift
    )
    return carried.scaled(1 / (1 - shift))


def _divide(out: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    if out.var.dtype.is_float:
        return _quotient(a, b, unrounded_size(out))
    return _stepped(untruncated(out, a, b).absolute)


def untruncated(out: ErrorState, x: ErrorState, divisor: ErrorState | None = None) -> ErrorBound:
    """An integer quotient, or a float that is cast to an integer, before its fraction is dropped."""
    return x.bound if divisor is None else uniform(_quotient(x, divisor, out.size + 1).absolute)


def root(out: ErrorState, x: ErrorState) -> ErrorBound:
    if not x.real_is_nonnegative:
        return UNBOUNDED
    # The error is e / (√computed + √real), and also at most √e.
    share = 1 / (1 + math.sqrt(max(1 - x.relative_error * (1 + 2 * STEP_ERROR), 0.0)))

    def through(error: float) -> float:
        return min(math.sqrt(error), share * error / math.sqrt(x.least)) if x.least else math.sqrt(error)

    return ErrorBound(
        through(x.error), through(x.bound.floor) + share * x.bound.root, 0, share * x.bound.relative
    )


def _stepped(error: float) -> ErrorBound:
    """Two numbers this far apart are rounded to whole numbers."""
    return uniform(math.floor(error * SLACK) + 1.0) if error < math.inf else UNBOUNDED


def _to_whole(out: ErrorState, x: ErrorState) -> ErrorBound:
    step = math.trunc if out.var.prim is Prim.CAST else VALUES[out.var.prim]
    lo, hi = real_range(x)
    return EXACT if hi - lo < 2 and step(lo) == step(hi) else _stepped(x.error)


def _cast(out: ErrorState, x: ErrorState) -> ErrorBound:
    if out.var.dtype is DType.BOOL:
        return EXACT if x.keeps_sign else FLIP
    if out.var.dtype.is_float or not (x.var.dtype.is_float or out.var.excused):
        return x.bound
    return _to_whole(out, x) if x.var.dtype.is_float else UNBOUNDED


def _compare(out: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    (a_lo, a_hi), (b_lo, b_hi) = real_range(a), real_range(b)
    return EXACT if a_hi < b_lo or b_hi < a_lo else FLIP


def _select(out: ErrorState, condition: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    if not condition.error:
        return a.bound if condition.lo else any_of(out, a, b) if condition.hi else b.bound
    if not (a.finite and b.finite):
        return UNBOUNDED
    return uniform(max(a.hi - b.lo, b.hi - a.lo) + max(a.error, b.error))


def _remainder(out: ErrorState, a: ErrorState, b: ErrorState) -> ErrorBound:
    """Both remainders are smaller than their divisors."""
    return uniform(2 * b.size + b.error) if b.keeps_sign and b.finite else UNBOUNDED


def _logic(out: ErrorState, *operands: ErrorState) -> ErrorBound:
    return FLIP if out.var.dtype is DType.BOOL else UNBOUNDED


def _shift(out: ErrorState, x: ErrorState, amount: ErrorState) -> ErrorBound:
    if amount.error:
        return UNBOUNDED
    bits = out.var.dtype.bits - 1
    if out.var.prim is Prim.SHIFT_LEFT:
        return uniform(x.error * 2.0 ** min(max(amount.hi, 0), bits))
    return _stepped(x.error / 2.0 ** min(max(amount.lo, 0), bits))


def _gather(out: ErrorState, data: ErrorState, *indices: ErrorState) -> ErrorBound:
    """A real index may be no index at all."""
    return UNBOUNDED if any(index.error for index in indices) else data.bound


def real_range(x: ErrorState) -> tuple[float, float]:
    """Encloses the computed and the real values."""
    if not x.error:
        return x.lo, x.hi
    margin = x.error + STEP_ERROR * (x.size + x.error)
    return x.lo - margin, x.hi + margin


RULES: dict[Prim, Rule] = {
    **dict.fromkeys((Prim.NEG, Prim.ABS, Prim.RESHAPE, Prim.TRANSPOSE, Prim.BROADCAST), same),
    **dict.fromkeys((Prim.SLICE, Prim.WINDOW), same),
    **dict.fromkeys((Prim.MIN, Prim.MAX, Prim.REDUCE_MIN, Prim.REDUCE_MAX), extreme),
    **dict.fromkeys((Prim.ADD, Prim.SUB), _add),
    **dict.fromkeys((Prim.DIV, Prim.FLOOR_DIV), _divide),
    **dict.fromkeys((Prim.REM, Prim.FLOOR_MOD), _remainder),
    **dict.fromkeys((Prim.FLOOR, Prim.CEIL, Prim.ROUND), _to_whole),
    **dict.fromkeys((Prim.EQ, Prim.LT, Prim.LE), _compare),
    **dict.fromkeys((Prim.AND, Prim.OR, Prim.XOR, Prim.NOT), _logic),
    **dict.fromkeys((Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT), _shift),
    Prim.MUL: _multiply,
    Prim.SQRT: root,
    Prim.ISQRT: lambda out, x: _stepped(root(out, x).absolute),
    Prim.IS_NAN: lambda out, x: FLIP if x.spurious_nan else EXACT,
    Prim.SELECT: _select,
    Prim.CAST: _cast,
    Prim.CONCAT: any_of,
    Prim.GATHER: _gather,
    Prim.ARGSORT: lambda out, keys: UNBOUNDED,
}

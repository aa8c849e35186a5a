"""Where a value is wrong, as formulas over any `Emitter`. Those about integers use no float."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

from opplanner.ir import DType, Prim, Range
from opplanner.numerics.elementary.lanes import Lanes


def is_nan(x: Lanes) -> Lanes:
    x = _computable(x)
    return ~x.equals(x)


def is_finite(x: Lanes) -> Lanes:
    x = _computable(x)
    return abs(x).apply(Prim.LE, x.dtype.highest)


def is_outside(x: Lanes, limits: Range) -> Lanes:
    x = _computable(x)
    outside = ~(x.like(limits.lo).apply(Prim.LE, x) & x.apply(Prim.LE, limits.hi))
    return outside & is_finite(x) if x.dtype.is_float and not limits.finite else outside


def went_wrong(prim: Prim, operands: Sequence[Lanes], result: Lanes) -> Lanes:
    """Whether a pointwise primitive met one of its hazards."""
    if not result.dtype.is_float:
        return INTEGER_TESTS[prim](operands[0], operands[-1], result)
    floats = [x for x in operands if x.dtype.is_float]
    made_nan = reduce(and_, (~is_nan(x) for x in floats), is_nan(result))
    return made_nan | reduce(and_, map(is_finite, floats), ~is_finite(result))


def _computable(x: Lanes) -> Lanes:
    return x.cast(DType.F32) if x.dtype.is_half else x.cast(DType.U8) if x.dtype is DType.BOOL else x


def _product_wrapped(x: Lanes, y: Lanes, result: Lanes) -> Lanes:
    by_zero = y.equals(0)
    wrapped = ~by_zero & ~(result / y.replaced(by_zero, 1)).equals(x)
    return wrapped | (y.equals(-1) & x.equals(x.dtype.lowest)) if x.dtype.is_signed else wrapped


def _does_not_fit(x: Lanes, _: Lanes, result: Lanes) -> Lanes:
    source, dtype = x.dtype, result.dtype
    if not source.is_float:
        return is_outside(x, Range(max(dtype.lowest, source.lowest), min(dtype.highest, source.highest)))
    return ~(x.like(dtype.lowest).apply(Prim.LE, x.apply(Prim.CEIL)) & (x < float(dtype.highest + 1)))


INTEGER_TESTS: dict[Prim, Callable[[Lanes, Lanes, Lanes], Lanes]] = {
    Prim.ADD: lambda x, y, r: ((x ^ r) & (y ^ r)) < 0 if x.dtype.is_signed else r < x,
    Prim.SUB: lambda x, y, r: ((x ^ r) & (x ^ y)) < 0 if x.dtype.is_signed else x < y,
    Prim.MUL: _product_wrapped,
    **dict.fromkeys((Prim.DIV, Prim.FLOOR_DIV), lambda x, y, r: (x & y & r) < 0),
    Prim.ABS: lambda x, _, r: r < 0,
    Prim.NEG: lambda x, _, r: (x & r) < 0 if x.dtype.is_signed else x > 0,
    Prim.SHIFT_LEFT: lambda x, y, r: ~r.apply(Prim.SHIFT_RIGHT, y).equals(x),
    Prim.ISQRT: lambda x, *_: x < 0,
    Prim.CAST: _does_not_fit,
}
"""Each takes the first operand, the last, and the result."""

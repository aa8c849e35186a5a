"""The tests that raise a run's flag."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from llvmlite import ir

from opplanner.backends.native.codegen.function import I1
from opplanner.backends.native.codegen.vectors import SIGNED, UNSIGNED, Vector, VectorEmitter, suffix
from opplanner.ir import DType, Prim, Range


def flag(e: VectorEmitter, wrong: Vector, mask: Vector | None = None, bits: int = 32) -> None:
    """`wrong` is a bool, or an integer whose sign says it. `bits` is the width of what a bool compared."""
    if wrong.dtype is DType.BOOL:
        wrong = e.apply(Prim.NEG, e.cast(wrong, SIGNED[bits]))
    if mask:
        wrong = e.apply(Prim.SELECT, mask, wrong, e.constant(0, wrong.dtype))
    registers = e.pieces(wrong, e.function.target.vector_bits // wrong.dtype.bits)
    e.function.flag_bits(reduce(e.builder.or_, (piece.value for piece in registers)))


def flag_unless_finite(e: VectorEmitter, x: Vector, mask: Vector | None = None) -> None:
    if x.dtype.is_half:
        flag(e, e.apply(Prim.NOT, is_finite(e, x)), mask, 16)
        return
    if mask:
        x = e.apply(Prim.SELECT, mask, x, e.constant(0, x.dtype))
    first, *others = e.pieces(x, e.function.target.vector_bits // x.dtype.bits)
    e = VectorEmitter(e.function, first.lanes)
    zero = e.constant(0, x.dtype)
    # Zero times anything finite is a zero, and NaN otherwise.
    residue = e.apply(Prim.MUL, first, zero)
    for piece in others:
        if e.function.target.has_fma:
            residue = e.fma(piece, zero, residue)
        else:
            residue = e.apply(Prim.ADD, e.apply(Prim.MUL, piece, zero), residue)
    e.function.flag_nan_bits(e.bitcast(residue, SIGNED[x.dtype.bits]).value)


def is_finite(e: VectorEmitter, x: Vector) -> Vector:
    words = UNSIGNED[x.dtype.bits]
    exponent = e.bitcast(e.constant(float("inf"), x.dtype), words)
    return e.apply(Prim.NOT, e.apply(Prim.EQ, e.apply(Prim.AND, e.bitcast(x, words), exponent), exponent))


def is_outside(e: VectorEmitter, x: Vector, limits: Range) -> Vector:
    x = e.cast(x, DType.F32 if x.dtype.is_half else DType.U8 if x.dtype is DType.BOOL else x.dtype)
    lo, hi = e.constant(limits.lo, x.dtype), e.constant(limits.hi, x.dtype)
    if x.dtype.is_float and limits.lo == -limits.hi:
        inside = e.apply(Prim.LE, e.apply(Prim.ABS, x), hi)
    else:
        inside = e.apply(Prim.AND, e.apply(Prim.LE, lo, x), e.apply(Prim.LE, x, hi))
    outside = e.apply(Prim.NOT, inside)
    return e.apply(Prim.AND, outside, is_finite(e, x)) if x.dtype.is_float and not limits.finite else outside


def hazard_lanes(e: VectorEmitter, prim: Prim, result: Vector, operands: Sequence[Vector]) -> Vector:
    """The lanes in which this pointwise primitive met a hazard, in the form that `flag` takes."""
    if result.dtype.is_float:
        return _made_special(e, result, operands)
    return INTEGER_TESTS[prim](e, operands[0], operands[-1], result)


def _sum_wrapped(e: VectorEmitter, x: Vector, y: Vector, result: Vector) -> Vector:
    if not x.dtype.is_signed:
        return e.apply(Prim.LT, result, x)
    return e.apply(Prim.AND, e.apply(Prim.XOR, x, result), e.apply(Prim.XOR, y, result))


def _difference_wrapped(e: VectorEmitter, x: Vector, y: Vector, result: Vector) -> Vector:
    if not x.dtype.is_signed:
        return e.apply(Prim.LT, x, y)
    return e.apply(Prim.AND, e.apply(Prim.XOR, x, result), e.apply(Prim.XOR, x, y))


def _product_wrapped(e: VectorEmitter, x: Vector, y: Vector, _: Vector) -> Vector:
    name = f"llvm.{'s' if x.dtype.is_signed else 'u'}mul.with.overflow.{suffix(x.value.type)}"
    both = ir.LiteralStructType([x.value.type, ir.VectorType(I1, e.lanes)])
    return Vector(e.builder.extract_value(e.function.call(name, both, x.value, y.value), 1), DType.BOOL)


def _all_negative(e: VectorEmitter, *values: Vector) -> Vector:
    can_be = values[0].dtype.is_signed
    return reduce(partial(e.apply, Prim.AND), values) if can_be else e.constant(0, DType.BOOL)


INTEGER_TESTS: dict[Prim, Callable[[VectorEmitter, Vector, Vector, Vector], Vector]] = {
    Prim.ADD: _sum_wrapped,
    Prim.SUB: _difference_wrapped,
    Prim.MUL: _product_wrapped,
    Prim.DIV: _all_negative,
    Prim.FLOOR_DIV: _all_negative,
    Prim.ABS: lambda e, x, _, r: _all_negative(e, x, r),
    Prim.NEG: lambda e, x, _, r: _all_negative(e, x, r) if x.dtype.is_signed else e.cast(x, DType.BOOL),
    Prim.SHIFT_LEFT: lambda e, x, y, r: e.apply(
        Prim.NOT, e.apply(Prim.EQ, e.apply(Prim.SHIFT_RIGHT, r, y), x)
    ),
    Prim.ISQRT: lambda e, x, *_: x,
    Prim.CAST: lambda e, x, _, r: _does_not_fit(e, x, r.dtype),
}
"""Each takes the first operand, the last, and the result."""


def _made_special(e: VectorEmitter, result: Vector, operands: Sequence[Vector]) -> Vector:
    """NaN from operands that are not NaN, or infinity from finite ones."""
    apply = e.apply
    floats = [e.cast(x, DType.F32) if x.dtype.is_half else x for x in (result, *operands) if x.dtype.is_float]
    wrong, is_new_nan = apply(Prim.NOT, is_finite(e, result)), apply(Prim.IS_NAN, floats[0])
    for x in floats[1:]:
        wrong = apply(Prim.AND, wrong, is_finite(e, x))
        is_new_nan = apply(Prim.AND, is_new_nan, apply(Prim.NOT, apply(Prim.IS_NAN, x)))
    return apply(Prim.OR, wrong, is_new_nan)


def _does_not_fit(e: VectorEmitter, x: Vector, dtype: DType) -> Vector:
    apply, source = e.apply, x.dtype
    if not source.is_float:
        return is_outside(e, x, Range(max(dtype.lowest, source.lowest), min(dtype.highest, source.highest)))
    above = apply(Prim.LE, e.constant(dtype.lowest, source), apply(Prim.CEIL, x))
    below = apply(Prim.LT, x, e.constant(float(dtype.highest + 1), source))
    return apply(Prim.NOT, apply(Prim.AND, above, below))

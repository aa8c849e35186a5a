"""Integer primitives that ONNX lacks, or that ONNX Runtime computes through floats, which loses digits."""

import math
from collections.abc import Callable

import numpy as np

from opplanner.formats.onnx.writer.draft import Draft
from opplanner.ir import DType, Prim, Var

_INTEGER_MAX = 12  # the opset from which Min and Max take integers


def _remainder(out: Draft, _: Var, a: str, b: str) -> str:
    return out.step("Sub", a, out.step("Mul", out.step("Div", a, b), b))


def _floor_div(out: Draft, var: Var, a: str, b: str) -> str:
    """The truncated quotient is one too high just where the two kinds of remainder differ."""
    quotient = out.step("Div", a, b)
    if not var.dtype.is_signed:
        return quotient
    agree = out.step("Equal", out.step("Sub", a, out.step("Mul", quotient, b)), out.step("Mod", a, b))
    return out.step("Sub", quotient, out.cast(out.step("Not", agree), var.dtype))


def _powers_of_two(out: Draft, var: Var, amount: str) -> list[str]:
    """Factors of 2**amount. There are two where one might not fit."""
    most = var.dtype.bits - 1
    if amount in out.constants:
        known = np.clip(out.constants[amount].astype(object), 0, most)
        if np.all(2**known <= var.dtype.highest):
            return [out.constant(2**known, var.dtype)]
    index = out.cast(amount, DType.I64) if var.dtype is not DType.I64 else amount
    ends = [out.constant(end) for end in (0, most)]
    index = _minimum(out, var, _maximum(out, var, index, ends[0]), ends[1])
    tables = ([2 ** ((k + extra) // 2) for k in range(most + 1)] for extra in (0, 1))
    return [out.step("Gather", out.constant(table, var.dtype), index) for table in tables]


def _shift(out: Draft, var: Var, x: str, amount: str) -> str:
    for factor in _powers_of_two(out, var, amount):
        if var.prim is Prim.SHIFT_LEFT:
            x = out.step("Mul", x, factor)
        else:
            x = out.step("Div", out.step("Sub", x, out.step("Mod", x, factor)), factor)
    return x


def _minimum(out: Draft, _: Var, a: str, b: str) -> str:
    return (
        out.step("Min", a, b)
        if out.opset >= _INTEGER_MAX
        else out.step("Where", out.step("Less", a, b), a, b)
    )


def _maximum(out: Draft, _: Var, a: str, b: str) -> str:
    return (
        out.step("Max", a, b)
        if out.opset >= _INTEGER_MAX
        else out.step("Where", out.step("Less", a, b), b, a)
    )


def _isqrt(out: Draft, var: Var, x: str) -> str:
    """The root in f64 is never below the floor of the real one, and at most one above it."""
    x = _maximum(out, var, x, out.constant(0))
    root = out.cast(out.step("Sqrt", out.cast(x, DType.F64)), DType.I64)
    root = _minimum(out, var, root, out.constant(math.isqrt(2**63 - 1)))
    return out.step("Sub", root, out.cast(out.step("Less", x, out.step("Mul", root, root)), DType.I64))


def _sum(out: Draft, var: Var, x: str) -> str:
    """The last of the running sums, after a zero that stands for an empty axis."""
    rank = len(var.shape)
    padded = out.step("Pad", x, out.constant([int(place == var.axis) for place in range(2 * rank)]))
    sums = out.step("CumSum", padded, out.constant(var.axis))
    return out.step("Gather", sums, out.constant([-1]), axis=var.axis)


RULES: dict[Prim, Callable[..., str]] = {
    Prim.REM: _remainder,
    Prim.FLOOR_DIV: _floor_div,
    Prim.FLOOR_MOD: lambda out, _, a, b: out.step("Mod", a, b),
    Prim.MIN: _minimum,
    Prim.MAX: _maximum,
    Prim.ISQRT: _isqrt,
    Prim.SHIFT_LEFT: _shift,
    Prim.SHIFT_RIGHT: _shift,
    Prim.AND: lambda out, _, a, b: out.step("BitwiseAnd", a, b),
    Prim.OR: lambda out, _, a, b: out.step("BitwiseOr", a, b),
    Prim.XOR: lambda out, _, a, b: out.step("BitwiseXor", a, b),
    Prim.NOT: lambda out, _, x: out.step("BitwiseNot", x),
    Prim.REDUCE_SUM: _sum,
}

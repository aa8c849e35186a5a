"""Operators over an `Emitter`, so that a definition reads as a formula. Each one is one rounded step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from opplanner.ir import DType, Prim
from opplanner.ir.primitives import COMPARISONS
from opplanner.numerics.elementary.emitter import Emitter

T = TypeVar("T")
Operand: TypeAlias = "Lanes | float"
"""A number takes the dtype of the value beside it."""

_BITS = {DType.F32: DType.I32, DType.F64: DType.I64}


@dataclass(frozen=True, eq=False, slots=True)
class Lanes:
    emitter: Emitter[Any]
    value: Any
    dtype: DType

    def like(self, other: Operand) -> Lanes:
        if isinstance(other, Lanes):
            return other
        return Lanes(self.emitter, self.emitter.constant(other, self.dtype), self.dtype)

    def apply(self, prim: Prim, *others: Operand) -> Lanes:
        value = self.emitter.apply(prim, self.value, *(self.like(other).value for other in others))
        return Lanes(self.emitter, value, DType.BOOL if prim in COMPARISONS else self.dtype)

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        value = self.emitter.fma(self.value, self.like(factor).value, self.like(addend).value)
        return Lanes(self.emitter, value, self.dtype)

    def cast(self, dtype: DType) -> Lanes:
        return Lanes(self.emitter, self.emitter.cast(self.value, dtype), dtype)

    def bitcast(self, dtype: DType) -> Lanes:
        return Lanes(self.emitter, self.emitter.bitcast(self.value, dtype), dtype)

    def bits(self) -> Lanes:
        """A float's bits as a signed integer."""
        return self.bitcast(_BITS[self.dtype])

    def replaced(self, condition: Lanes, other: Operand) -> Lanes:
        """`other` where the condition holds."""
        value = self.emitter.apply(Prim.SELECT, condition.value, self.like(other).value, self.value)
        return Lanes(self.emitter, value, self.dtype)

    # Both keep NaN, and are one instruction where the MIN and MAX primitives are several.

    def at_least(self, bound: float) -> Lanes:
        return self.replaced(self < bound, bound)

    def at_most(self, bound: float) -> Lanes:
        return self.replaced(self > bound, bound)

    def signed_as(self, other: Lanes) -> Lanes:
        """This value, whose sign bit is clear, with the sign of `other`."""
        return (self.bits() | (other.bits() & _BITS[self.dtype].lowest)).bitcast(self.dtype)

    def polynomial(self, coefficients: Sequence[float]) -> Lanes:
        """Horner's rule, with the constant term listed first. Only f32 has an fma."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.fma(self, coefficient) if self.dtype is DType.F32 else result * self + coefficient
        return result

    def rounded(self) -> Lanes:
        return self.apply(Prim.ROUND)

    def equals(self, other: Operand) -> Lanes:
        return self.apply(Prim.EQ, other)

    def __add__(self, other: Operand) -> Lanes:
        return self.apply(Prim.ADD, other)

    def __sub__(self, other: Operand) -> Lanes:
        return self.apply(Prim.SUB, other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Lanes:
        return self.apply(Prim.MUL, other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self.apply(Prim.DIV, other)

    def __neg__(self) -> Lanes:
        return self.apply(Prim.NEG)

    def __abs__(self) -> Lanes:
        return self.apply(Prim.ABS)

    def __and__(self, other: Operand) -> Lanes:
        return self.apply(Prim.AND, other)

    def __or__(self, other: Operand) -> Lanes:
        return self.apply(Prim.OR, other)

    def __xor__(self, other: Operand) -> Lanes:
        return self.apply(Prim.XOR, other)

    def __invert__(self) -> Lanes:
        return self.apply(Prim.NOT)

    def __lshift__(self, amount: int) -> Lanes:
        return self.apply(Prim.SHIFT_LEFT, amount)

    def __rshift__(self, amount: int) -> Lanes:
        return self.apply(Prim.SHIFT_RIGHT, amount)

    def __lt__(self, other: Operand) -> Lanes:
        return self.apply(Prim.LT, other)

    def __gt__(self, other: Operand) -> Lanes:
        return self.like(other) < self


def emit(function: Callable[..., Lanes], dtype: DType, emitter: Emitter[T], *operands: T) -> T:
    """Run a definition on an emitter's own values of `dtype`."""
    result: T = function(*(Lanes(emitter, operand, dtype) for operand in operands)).value
    return result

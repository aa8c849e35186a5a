"""Integer arithmetic that never wraps, for the conditions that a user states.

A result that is known to fit i64 is a plain tensor. Any other is `Wide`: its low 64 bits, which wrapping
leaves right, and an f64 estimate that tells where those bits lie.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opplanner.ir import DType, Prim, Range, Tensor, Var, bounds_of, pointwise, var_of, where
from opplanner.ir.primitives import VIEWS

Binary: TypeAlias = Callable[[Any, Any], Any]

_SMALL = 2.0**62  # fits i64, with room for the estimate's error
_ERROR = 2.0**-36  # of an estimate, relative to its magnitude: ample for the longest expression
_RESOLVED = 2.0**96  # up to this magnitude, that error is too small to mistake one 2**64 for the next


@dataclass(frozen=True)
class Wide:
    plain: Tensor  # the value where `magnitude` is small, in the form that the prover knows best
    low_bits: Tensor  # the value modulo 2**64, as i64
    estimate: Tensor
    magnitude: Tensor  # the estimate if no term cancelled another

    def map(self, function: Callable[[Tensor], Tensor]) -> "Wide":
        return Wide(*map(function, (self.plain, self.low_bits, self.estimate, self.magnitude)))


Whole: TypeAlias = Tensor | Wide


class WholeNumbers:
    """Operands are i64 or u64 tensors, or `Wide`. Its caller excuses the steps' hazards."""

    def __init__(self, ranges: Mapping[str, Range], is_assumed: bool) -> None:
        self._ranges, self._is_assumed = ranges, is_assumed
        self._ends: dict[Var, tuple[int, int]] = {}
        self.provisos: list[Tensor] = []  # where one fails, the results are not known

    def constant(self, like: Tensor, value: int) -> Whole:
        if _fits(value, value):
            return like.constant(value, DType.I64)
        bits = like.constant((value + 2**63) % 2**64 - 2**63, DType.I64)
        estimate = like.constant(np.float64(value), DType.F64)
        return Wide(bits, bits, estimate, abs(estimate))

    def arithmetic(self, sign: Binary, a: Whole, b: Whole) -> Whole:
        """Addition, subtraction or multiplication."""
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            corners = [sign(x, y) for x in self.ends(a) for y in self.ends(b)]
            if _fits(*corners, *self.ends(a), *self.ends(b)):
                return self._noted(sign(a.cast(DType.I64), b.cast(DType.I64)), *corners)
        a, b = _wide(a), _wide(b)
        magnitude = a.magnitude * b.magnitude if sign is operator.mul else a.magnitude + b.magnitude
        return Wide(
            sign(a.plain, b.plain), sign(a.low_bits, b.low_bits), sign(a.estimate, b.estimate), magnitude
        )

    def divided(self, sign: Binary, a: Whole, b: Whole) -> Whole:
        """Floor division or its remainder."""
        if (pair := self._alike(a, b)) and pair[0].dtype is DType.U64:
            return self._noted(sign(*pair), 0, self.ends(pair[0])[1])
        a, b = self.fitted(a), self.fitted(b)
        result: Tensor = sign(a, b)
        most = max(map(abs, self.ends(b if sign is operator.mod else a)))
        if sign is operator.mod or _fits(most) or self.ends(b)[0] >= 0:
            return self._noted(result, -most, min(most, 2**63 - 1))
        estimate = result.cast(DType.F64)
        estimate = where((a == DType.I64.lowest) & (b == -1), 2.0**63, estimate)
        return Wide(result, result, estimate, abs(estimate))

    def negated(self, x: Whole) -> Whole:
        if isinstance(x, Tensor) and _fits(*(ends := self.ends(x)), -ends[0]):
            return self._noted(-x.cast(DType.I64), -ends[0], -ends[1])
        x = _wide(x)
        return Wide(-x.plain, -x.low_bits, -x.estimate, x.magnitude)

    def absolute(self, x: Whole) -> Whole:
        if isinstance(x, Tensor) and (x.dtype is DType.U64 or _fits(-self.ends(x)[0])):
            return self._noted(abs(x), 0, max(map(abs, self.ends(x))))
        is_negative = self.compare(operator.lt, x, _wide(x).plain.constant(0))
        x = _wide(x)
        return Wide(abs(x.plain), where(is_negative, -x.low_bits, x.low_bits), abs(x.estimate), x.magnitude)

    def extreme(self, prim: Prim, a: Whole, b: Whole) -> Whole:
        if pair := self._alike(a, b):
            return self._noted(pointwise(prim, *pair), *self.ends(pair[0]), *self.ends(pair[1]))
        is_first = self.compare(operator.le, *((a, b) if prim is Prim.MIN else (b, a)))
        a, b = _wide(a), _wide(b)
        return Wide(
            pointwise(prim, a.plain, b.plain),
            where(is_first, a.low_bits, b.low_bits),
            pointwise(prim, a.estimate, b.estimate),
            a.magnitude.maximum(b.magnitude),
        )

    def total(self, x: Whole, add_up: Callable[[Tensor], Tensor], most: int) -> Whole:
        """Of at most `most` elements each."""
        if isinstance(x, Tensor) and _fits(*(ends := [end * most for end in self.ends(x)])):
            return self._noted(add_up(x.cast(DType.I64)), 0, *ends)
        return _wide(x).map(add_up)

    def compare(self, sign: Binary, a: Whole, b: Whole) -> Tensor:
        if pair := self._alike(a, b):
            result: Tensor = sign(*pair)
            return result
        a, b = _wide(a), _wide(b)
        gap, magnitude = a.estimate - b.estimate, a.magnitude + b.magnitude
        is_far = abs(gap) > magnitude * _ERROR
        is_small = magnitude <= _SMALL
        self.provisos.append(where(magnitude <= _RESOLVED, True, is_far))
        large = where(is_far, sign(gap, 0.0), sign(a.low_bits - b.low_bits, 0))
        return self._either(is_small, sign(a.plain, b.plain), large)

    def compare_with_floats(self, sign: Binary, a: Whole, b: Tensor) -> Tensor:
        """`b` is f64. From 2**53 up it is whole, and `a` may round to it."""
        plain: Tensor = sign(self.real(a), b)
        if isinstance(a, Tensor) and max(map(abs, self.ends(a))) <= 2**53:
            return plain
        is_exact = (abs(self.real(a)) < 2.0**53) | (abs(b) < 2.0**52) | ~(abs(b) < math.inf)
        whole = where(is_exact, 0.0, b)
        bits = _low_bits(whole)
        return self._either(is_exact, plain, self.compare(sign, a, Wide(bits, bits, whole, abs(whole))))

    def fitted(self, x: Whole) -> Tensor:
        """As i64, for a step that has no wide form."""
        if isinstance(x, Tensor) and _fits(*self.ends(x)):
            return x.cast(DType.I64)
        x = _wide(x)
        self.provisos.append(_fits_i64(x))
        return x.plain if x.plain is x.low_bits else where(x.magnitude <= _SMALL, x.plain, x.low_bits)

    def real(self, x: Whole) -> Tensor:
        if isinstance(x, Tensor):
            return x.cast(DType.F64)
        self.provisos.append((x.magnitude <= _RESOLVED) | (x.magnitude <= 4 * abs(x.estimate)))
        # The low bits mend what the estimate lost where large terms cancelled.
        mended = x.estimate + (x.low_bits - _low_bits(x.estimate)).cast(DType.F64)
        large = where(x.magnitude <= _RESOLVED, mended, x.estimate)
        large = where(_fits_i64(x), x.low_bits.cast(DType.F64), large)
        return where(x.magnitude <= _SMALL, x.plain.cast(DType.F64), large)

    def ends(self, x: Tensor) -> tuple[int, int]:
        """Encloses `x` in every run whose inputs lie in their ranges."""
        var = var_of(x)
        while var not in self._ends and (
            var.prim in VIEWS or (var.prim is Prim.CAST and var.dtype.holds(var.operands[0].dtype))
        ):
            var = var.operands[0]
        if var in self._ends:
            return self._ends[var]
        if var.prim is Prim.INPUT:
            return int(self._ranges[var.name].lo), int(self._ranges[var.name].hi)
        if var.prim is Prim.CONSTANT and var.array.size:
            return int(var.array.min()), int(var.array.max())
        if var.prim is Prim.SIZES and var.array.size:
            ends = [end for size in var.array.flat for end in bounds_of(x).interval(size)]
            return min(ends), max(ends)
        return int(var.dtype.lowest), int(var.dtype.highest)

    def _noted(self, x: Tensor, *ends: int) -> Tensor:
        if var_of(x).data is None:
            self._ends[var_of(x)] = min(ends), max(ends)
        return x

    def _alike(self, a: Whole, b: Whole) -> tuple[Tensor, Tensor] | None:
        """In one dtype that holds both."""
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            if a.dtype is b.dtype:
                return a, b
            ends = *self.ends(a), *self.ends(b)
            if min(ends) >= 0 or _fits(*ends):
                dtype = DType.U64 if min(ends) >= 0 else DType.I64
                return a.cast(dtype), b.cast(dtype)
        return None

    def _either(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The prover works back from an assumption through `and` and `or`, and forward through `where`."""
        return (condition & a) | (~condition & b) if self._is_assumed else where(condition, a, b)


def _fits(*values: int) -> bool:
    return all(DType.I64.lowest <= value <= DType.I64.highest for value in values)


def _wide(x: Whole) -> Wide:
    if isinstance(x, Wide):
        return x
    bits, estimate = x.cast(DType.I64), x.cast(DType.F64)
    return Wide(bits, bits, estimate, abs(estimate))


def _fits_i64(x: Wide) -> Tensor:
    is_near = abs(x.estimate - x.low_bits.cast(DType.F64)) <= _SMALL
    return (x.magnitude <= _SMALL) | ((x.magnitude <= _RESOLVED) & is_near)


def _low_bits(x: Tensor) -> Tensor:
    """Of a whole f64. Each step is exact."""
    high = pointwise(Prim.FLOOR, x * 2.0**-32)
    low = x - high * 2.0**32
    high = high - pointwise(Prim.FLOOR, high * 2.0**-32) * 2.0**32
    return high.cast(DType.I64) * 2**32 + low.cast(DType.I64)

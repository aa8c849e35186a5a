"""Operators on the bits of numbers."""

import math
from typing import Any

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Hazard, Tensor, builder_of, where
from opplanner.ops.casts import DTypeName
from opplanner.ops.trigonometry import has_sign_bit
from opplanner.support.errors import Error

_PAIRS = cases(good(integers(3, 37), integers(37)), bad("type-mismatch", [1.0], [1.0]))
_SHIFTS = cases(
    good(integers(3, 37), integers(37, lo=-2, hi=66)),
    good(integers(37, lo=0, hi=255, dtype=np.uint8), integers(37, lo=0, hi=9, dtype=np.uint8)),
    bad("type-mismatch", [1.0], [1.0]),
)


@operator(oracle=np.bitwise_and, samples=_PAIRS)
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@operator(oracle=np.bitwise_or, samples=_PAIRS)
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@operator(oracle=np.bitwise_xor, samples=_PAIRS)
def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    return a ^ b


@operator(oracle=np.invert, samples=cases(good(integers(3, 37)), bad("type-mismatch", [1.0])))
def bitwise_not(x: Tensor) -> Tensor:
    return ~x


@operator(oracle=np.left_shift, samples=_SHIFTS)
def shift_left(x: Tensor, amount: Tensor) -> Tensor:
    with builder_of(x).excusing(Hazard.INTEGER_OVERFLOW):
        return where((amount >= 0) & (amount < x.dtype.bits), x << amount, 0)


@operator(oracle=np.right_shift, samples=_SHIFTS)
def shift_right(x: Tensor, amount: Tensor) -> Tensor:
    sign = x >> (x.dtype.bits - 1) if x.dtype.is_signed else 0
    return where((amount >= 0) & (amount < x.dtype.bits), x >> amount, sign)


def _reinterpreted(x: Array, to: str) -> Any:
    target = DType(to).numpy
    return (x.astype(f"f{target.itemsize}") if x.dtype.kind == "f" else x).view(target)


@operator(
    oracle=_reinterpreted,
    samples=cases(
        good(reals(3, 37), to="i32"),
        good([0.0, -0.0, 1e-45, -1.2e-38, 3.4e38], to="u32"),
        good(reals(9, dtype=np.float64), to="i64"),
        good(integers(37, lo=-(2**31), hi=-(2**23) - 1, dtype=np.int32), to="f32"),
        good([0, 1, -(2**63), 2**62, 2**52], to="f64"),
        good(integers(9, dtype=np.int8), to="u8"),
        bad("type-mismatch", [1.0], to="i64"),
    ),
    floats="stored",
)
def bit_cast(x: Tensor, to: DTypeName) -> Tensor:
    """The fields of a float are found by exact arithmetic, which every analysis and runtime can follow."""
    target = DType(to)
    if target.bits != x.dtype.bits:
        message = f"{x.dtype} has {x.dtype.bits} bits, and {target} has {target.bits}."
        raise Error("type-mismatch", message, "Choose a dtype of the same width.")
    if target is x.dtype:
        return x
    with builder_of(x).excusing(Hazard.CAST_OUT_OF_RANGE, Hazard.FLOAT_OVERFLOW):
        word = _encoded(x) if x.dtype.is_float else x
        return _decoded(word.cast(DType.U64), target) if target.is_float else word.cast(target)


def _fields(dtype: DType) -> tuple[int, int, float]:
    """The widths of the exponent and of the fraction, and the least normal number."""
    fraction = dtype.precision - 1
    return dtype.bits - dtype.precision, fraction, dtype.smallest_subnormal * 2**fraction


def _doubled(x: Tensor, times: int) -> Tensor:
    """In two steps, since 2¹⁰²⁴ is no f64."""
    return x * 2.0 ** (times // 2) * 2.0 ** (times - times // 2)


def _encoded(x: Tensor) -> Tensor:
    """As u64. The exponent is found bit by bit, from the highest."""
    width, fraction, least = _fields(x.dtype)
    wide, infinity = x.cast(DType.F64), (2**width - 1) << fraction
    size, unit, word = abs(wide), wide.constant(least), x.constant(0, DType.U64)
    for bit in reversed(range(width)):
        fits = _doubled(unit, 2**bit) <= size
        unit, word = (
            where(fits, _doubled(unit, 2**bit), unit),
            word | fits.cast(DType.U64) << (bit + fraction),
        )
    is_finite = size < math.inf
    significand = (where(is_finite, size, 0) / where(is_finite, unit, 1)).minimum(2) * 2.0**fraction
    finite = word.minimum(infinity) + significand.cast(DType.U64)
    word = where(wide.is_nan(), infinity | 1 << (fraction - 1), where(is_finite, finite, infinity))
    return word | has_sign_bit(wide).cast(DType.U64) << (x.dtype.bits - 1)


def _decoded(word: Tensor, dtype: DType) -> Tensor:
    width, fraction, least = _fields(dtype)
    exponent, digits = word >> fraction & 2**width - 1, word & 2**fraction - 1
    size = where(exponent == 0, digits, digits | 2**fraction).cast(DType.F64) * 2.0**-fraction * least
    for bit in range(width):
        size = where((exponent.maximum(1) - 1) & 2**bit == 0, size, _doubled(size, 2**bit))
    size = where(exponent == 2**width - 1, where(digits == 0, size.constant(math.inf), math.nan), size)
    return where(word >> (dtype.bits - 1) & 1 == 0, size, -size).cast(dtype)

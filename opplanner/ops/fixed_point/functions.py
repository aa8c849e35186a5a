"""The i64 forms of the activations, softmax and layer norm. docs/arithmetic.md proves their bounds.

Masks and clamps that change no value tell an interval analysis, and LLVM, how narrow a value is.
"""

import math
from fractions import Fraction

from opplanner.ir import Array, DType, Hazard, Prim, Tensor, bounds_of, builder_of, gathered, pointwise, where
from opplanner.ops.fixed_point.rounding import rescaled
from opplanner.ops.fixed_point.tables import (
    GUARD_BITS,
    HALVING_BITS,
    HALVING_STEP_BITS,
    MICRO,
    SPAN,
    STEP_BITS,
    gelu_gap_table,
    halving_table,
    tanh_table,
)
from opplanner.support.errors import Error

_HIGHEST = int(DType.I64.highest)
_NARROW_BITS = 31  # a product of two such numbers is one vector instruction
_NARROW = (1 << _NARROW_BITS) - 1

_POSITION_BITS = 27  # fraction bits of an activation's argument
_BETWEEN_BITS = _POSITION_BITS - STEP_BITS
_VALUE_BITS = GUARD_BITS + _BETWEEN_BITS  # fraction bits of an interpolated value, in output units

_LOG2_E = Fraction("1.4426950408889634073599")
_SOFTMAX_SPAN = 32  # a weight of e^−32 is 0
_EXPONENT_BITS = 24
_WEIGHT_BITS = HALVING_BITS + _EXPONENT_BITS - HALVING_STEP_BITS
_SHARE_BITS = 41


def tanh(x: Tensor) -> Tensor:
    return _odd_tanh(x, x.scale, 0).with_scale(MICRO)


def sigmoid(x: Tensor) -> Tensor:
    """(1 + tanh(x / 2)) / 2."""
    return (_odd_tanh(x, 2 * x.scale, 1) + MICRO // 2).with_scale(MICRO)


def gelu(x: Tensor, approximate: str) -> Tensor:
    """relu(x), less a gap that depends on |x| alone and has vanished at the end of its table."""
    position = _position(x, x.scale)
    gap = _interpolated(gelu_gap_table(approximate), position, _BETWEEN_BITS)
    line = where(x < 0, 0, position) * (MICRO << (_VALUE_BITS - _POSITION_BITS))
    near = _rounded(line - gap, _VALUE_BITS)
    if SPAN * x.scale > _HIGHEST:
        return near.with_scale(MICRO)
    return where(x < SPAN * x.scale, near, rescaled(x.maximum(0), x.scale, MICRO)).with_scale(MICRO)


def softmax(x: Tensor, axis: int) -> Tensor:
    """Running totals are rounded, not the shares, so that the roundings cancel along the row."""
    builder = builder_of(x)
    # The true distance is below 2^64, so wrapping leaves it exact.
    with builder.excusing(Hazard.INTEGER_OVERFLOW, Hazard.CAST_OUT_OF_RANGE):
        distance = (x.max(axis) - x).cast(DType.U64)
    limit = min(_SOFTMAX_SPAN * x.scale, int(DType.U64.highest))
    exponent = _times(distance.minimum(limit), limit, _LOG2_E * 2**_EXPONENT_BITS / x.scale)
    fraction = _low(exponent, _EXPONENT_BITS)
    halving = _interpolated(halving_table(), fraction, _EXPONENT_BITS - HALVING_STEP_BITS)
    weight = _low(halving, _WEIGHT_BITS + 1) >> ((exponent >> _EXPONENT_BITS) & 63)
    # The contract limits a row's length, so that its weights sum to less than 2^63.
    with builder.excusing(Hazard.INTEGER_OVERFLOW):
        total, through = weight.sum(axis), weight.cumsum(axis)
        before = through - weight
    excess = _excess_bits(total)
    divisor = ((total >> excess) & _NARROW).maximum(1 << (_NARROW_BITS - 1))
    reciprocal = ((divisor - 1) + (MICRO << _SHARE_BITS)) // divisor
    upper, lower = (
        (((running >> excess) & _NARROW) * _low(reciprocal, 32)) >> _SHARE_BITS
        for running in (through, before)
    )
    return (upper - lower).with_scale(MICRO)


def layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: list[int]) -> Tensor:
    if beta is not None and beta.scale != x.scale:
        message = f"beta has the scale {beta.scale}, and must have the input's, {x.scale}."
        raise Error("scale-mismatch", message, f"Apply rescale(beta, {x.scale}) first.")
    count = x.constant(bounds_of(x).maximum(x.count(axes), 1))
    d = x - x.sum(axes) // count
    deviation = pointwise(Prim.ISQRT, (d * d).sum(axes) // count)
    y = (d * x.scale) // deviation.maximum(1)
    if x.scale < 2**37:  # or the limit itself might overflow
        # |d| < 2·√n·max(deviation, 1), which intervals cannot see.
        limit = (pointwise(Prim.ISQRT, count) + 1) * (2 * x.scale)
        y = y.maximum(-limit).minimum(limit)
    if gamma is not None:
        y = y * gamma.broadcast(x.shape)
        y = y // gamma.scale if gamma.scale > 1 else y
    return (y if beta is None else y + beta.broadcast(x.shape)).with_scale(x.scale)


def _odd_tanh(x: Tensor, scale: int, halvings: int) -> Tensor:
    value = _interpolated(tanh_table(), _position(x, scale), _BETWEEN_BITS)
    size = _low(_rounded(value, _VALUE_BITS + halvings), MICRO.bit_length() - halvings)
    return where(x < 0, -size, size)


def _position(x: Tensor, scale: int) -> Tensor:
    """min(|x| / scale, SPAN) in fixed point."""
    limit = min(SPAN * scale, _HIGHEST)
    return _times(abs(x.maximum(-limit)).minimum(limit), limit, Fraction(2**_POSITION_BITS, scale))


def _times(z: Tensor, limit: int, ratio: Fraction) -> Tensor:
    """z·ratio as i64, never above it and less than 3 below, where 0 ≤ z ≤ limit and limit·ratio ≤ 2^30."""
    dropped = max(limit.bit_length() - _NARROW_BITS, 0)
    multiplier = math.floor(ratio * (1 << (dropped + 64)))
    spare = multiplier.bit_length() - 32
    narrow = (z >> dropped if dropped else z).cast(DType.I64) & _NARROW
    return (narrow * (multiplier >> spare)) >> (64 - spare)


def _interpolated(table: Array, position: Tensor, bits: int) -> Tensor:
    """The line between two entries, times 2^bits. The low `bits` of the position say where on it."""
    entry = gathered(position.constant(table), position >> bits)
    value = _low(entry, int((table & _NARROW).max()).bit_length())
    return (value << bits) + (entry >> 32) * _low(position, bits)


def _low(x: Tensor, bits: int) -> Tensor:
    return x & ((1 << bits) - 1)


def _rounded(x: Tensor, bits: int) -> Tensor:
    return (x + (1 << (bits - 1))) >> bits


def _excess_bits(total: Tensor) -> Tensor:
    """The shift that leaves 31 bits of a total of 43 to 63 bits."""
    excess = total.constant(_WEIGHT_BITS + 1 - _NARROW_BITS)
    for step in (16, 8, 4, 2, 1):
        excess = where((total >> (excess + (step - 1))) > _NARROW, excess + step, excess)
    return excess & 63

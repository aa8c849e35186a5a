"""The i64 forms of the elementary functions, activations and norms. docs/arithmetic.md proves their bounds.

Masks and clamps that change no value tell an interval analysis, and LLVM, how narrow a value is.
Up to the scale MICRO an activation takes lines between 32-bit entries. Beyond, it takes the slower `pieces`.
"""

import math
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from opplanner.ir import (
    Array,
    DType,
    Hazard,
    NeedsValue,
    Prim,
    Tensor,
    bounds_of,
    builder_of,
    gathered,
    pointwise,
    where,
)
from opplanner.ops.fixed_point import pieces
from opplanner.ops.fixed_point.rounding import rescaled
from opplanner.ops.fixed_point.tables import (
    GUARD_BITS,
    HALVING_BITS,
    HALVING_STEP_BITS,
    LOG_BITS,
    LOG_STEP_BITS,
    MICRO,
    SPAN,
    STEP_BITS,
    erf_table,
    gelu_gap_table,
    halving_table,
    log_of,
    log_table,
    tanh_table,
)
from opplanner.support.errors import Error

Scale = Annotated[int, Field(ge=1, le=2**40)]  # of an i64 result; floats ignore it

_HIGHEST = int(DType.I64.highest)
_NARROW_BITS = 31  # a product of two such numbers is one vector instruction
_NARROW = (1 << _NARROW_BITS) - 1

_POSITION_BITS = 27  # fraction bits of an activation's argument
_BETWEEN_BITS = _POSITION_BITS - STEP_BITS
_VALUE_BITS = GUARD_BITS + _BETWEEN_BITS  # fraction bits of an interpolated value, in output units

_LOG2_E = Fraction("1.4426950408889634073599")
_SOFTMAX_SPAN = 32  # a weight of e^−32 is 0
_EXP_SPAN = 44  # at any scale, e^44 overflows and e^−44 is less than a unit
_EXPONENT_BITS = 24
_WEIGHT_BITS = HALVING_BITS + _EXPONENT_BITS - HALVING_STEP_BITS
_SHARE_BITS = 41
_DIGIT_BITS = 20  # of a long division by a number of 43 bits


def tanh(x: Tensor, scale: int) -> Tensor:
    if scale > MICRO:
        return _from_fine(_fine_odd(pieces.TANH, x, 0), scale)
    return _from_micro(_odd(tanh_table(), x, x.scale, 0), scale)


def erf(x: Tensor, scale: int) -> Tensor:
    if scale > MICRO:
        return _from_fine(_fine_odd(pieces.ERF, x, 0), scale)
    return _from_micro(_odd(erf_table(), x, x.scale, 0), scale)


def sigmoid(x: Tensor, scale: int) -> Tensor:
    """(1 + tanh(x / 2)) / 2."""
    if scale > MICRO:
        return _from_fine(_fine_odd(pieces.TANH, x, 1) + (1 << pieces.VALUE_BITS), scale, 1)
    return _from_micro(_odd(tanh_table(), x, 2 * x.scale, 1) + MICRO // 2, scale)


def gelu(x: Tensor, approximate: str, scale: int) -> Tensor:
    """relu(x), less a gap that depends on |x| alone and has vanished at the end of its table."""
    if scale > MICRO:
        position = _fine_position(x, SPAN, 0)
        line = where(x < 0, 0, position) << (pieces.VALUE_BITS - pieces.POSITION_BITS)
        near = _from_fine(line - pieces.GELU_GAPS[approximate].at(position), scale)
    else:
        position = _position(x, x.scale)
        gap = _interpolated(gelu_gap_table(approximate), position, _BETWEEN_BITS)
        line = where(x < 0, 0, position) * (MICRO << (_VALUE_BITS - _POSITION_BITS))
        near = _from_micro(_rounded(line - gap, _VALUE_BITS), scale)
    if SPAN * x.scale > _HIGHEST:
        return near
    return where(x < SPAN * x.scale, near, rescaled(x.maximum(0), x.scale, scale)).with_scale(scale)


def sine(x: Tensor, quarter_turns: int, scale: int) -> Tensor:
    """sin(x + quarter_turns·π/2)."""
    unit = 1 << pieces.POSITION_BITS
    quarter = Fraction(pieces.PI) / 2 * unit
    turn = round(4 * quarter)
    position = rescaled(x, x.scale, unit) % turn
    if quarter_turns:
        position = (position + round(quarter_turns * quarter)) % turn
    one = 1 << pieces.VALUE_BITS
    return _from_fine(pieces.SINE.at(position).maximum(-one).minimum(one), scale)


def exp(x: Tensor, scale: int) -> Tensor:
    """2^62 halved t times, for t = 62 − log2(scale) − x·log2(e). A table gives the fraction of a halving."""
    limit = min(_EXP_SPAN * x.scale, _HIGHEST)
    z = rescaled(x.maximum(-limit).minimum(limit), x.scale, 1 << 26)
    doublings = (z * round(_LOG2_E * 2**30)) >> (56 - _EXPONENT_BITS)
    t = round((62 - log_of(scale, 2)) * 2**_EXPONENT_BITS) - doublings
    halving = _interpolated(halving_table(), _low(t, _EXPONENT_BITS), _EXPONENT_BITS - HALVING_STEP_BITS)
    weight = halving.maximum(1 << (_WEIGHT_BITS - 1)).minimum(1 << _WEIGHT_BITS)
    return _shifted(weight, (62 - _WEIGHT_BITS) - (t >> _EXPONENT_BITS)).with_scale(scale)


def log(x: Tensor, scale: int) -> Tensor:
    """x is a power of two times a number from 1 to 2, whose logarithm is in a table."""
    between = 20
    unit, x_bits = 2 ** (LOG_BITS + between), LOG_STEP_BITS + between
    power = _top_bit(x)
    fraction = _low(x.maximum(0) >> (power - x_bits).maximum(0), x_bits + 1)
    fraction = _low(fraction << (x_bits - power).maximum(0), x_bits)
    whole = power * round(log_of(2) * unit) - round(log_of(x.scale) * unit)
    return rescaled(whole + _interpolated(log_table(), fraction, between), unit, scale).with_scale(scale)


def sqrt(x: Tensor, scale: int) -> Tensor:
    square = rescaled(x.maximum(0), x.scale, scale * scale)
    return pointwise(Prim.ISQRT, where(x < 0, x, square)).with_scale(scale)


def rms_norm(x: Tensor, gamma: Tensor | None, axes: list[int], epsilon: float, scale: int) -> Tensor:
    """√n·x / ‖(x, r)‖ with r² = n·epsilon. A row is first shifted to fill the bits that squares allow."""
    count = x.count(axes)
    if not isinstance(count, int):
        raise NeedsValue("the length of a row")
    bits = (62 - (count + 1).bit_length()) // 2
    r_squared = Fraction(epsilon) * count * x.scale**2
    r = math.isqrt(math.floor(r_squared))
    if (spare := 62 - r.bit_length()) < 0:
        message = f"At the scale {x.scale}, the epsilon {epsilon} does not fit i64."
        raise Error("scale-mismatch", message, "Apply rescale to x first.")
    shift = (bits - 1) - _top_bit(abs(x).max(axes).maximum(r))
    with builder_of(x).excusing(Hazard.INTEGER_OVERFLOW):  # no element is larger than the row's largest
        row = _shifted(x, shift).maximum(-(1 << bits)).minimum(1 << bits)
    extra = (x.constant(math.isqrt(math.floor(r_squared * 4**spare))) >> (spare - shift)).minimum(1 << bits)
    norm = pointwise(Prim.ISQRT, (row * row).sum(axes) + extra * extra).maximum(1)
    direction = ((row << 31) // norm).maximum(-(1 << 31)).minimum(1 << 31)
    y = rescaled(direction, 1 << 31, max((math.isqrt(4 * count * scale**2) + 1) // 2, 1))
    return (y if gamma is None else y * gamma.broadcast(x.shape) // gamma.scale).with_scale(scale)


def softmax(x: Tensor, axis: int, scale: int) -> Tensor:
    """Running totals are rounded, not the shares, so that the roundings cancel along the row."""
    builder = builder_of(x)
    # The true distance is below 2^64, so wrapping leaves it exact.
    with builder.excusing(Hazard.INTEGER_OVERFLOW, Hazard.CAST_OUT_OF_RANGE):
        distance = (x.max(axis) - x).cast(DType.U64)
    limit = min(_SOFTMAX_SPAN * x.scale, int(DType.U64.highest))
    weight = (_fine_weight if scale > MICRO else _weight)(distance.minimum(limit), limit, x.scale)
    # The contract limits a row's length, so that its weights sum to less than 2^63.
    with builder.excusing(Hazard.INTEGER_OVERFLOW):
        total, through = weight.sum(axis), weight.cumsum(axis)
        before = through - weight
    excess = _excess_bits(total)
    if scale > MICRO:
        upper, lower = (_fine_share(running, total, excess, scale) for running in (through, before))
        return (upper - lower).with_scale(scale)
    divisor = ((total >> excess) & _NARROW).maximum(1 << (_NARROW_BITS - 1))
    reciprocal = ((divisor - 1) + (MICRO << _SHARE_BITS)) // divisor
    upper, lower = (
        (((running >> excess) & _NARROW) * _low(reciprocal, 32)) >> _SHARE_BITS
        for running in (through, before)
    )
    if scale != MICRO:
        upper, lower = (_from_micro(running.minimum(MICRO), scale) for running in (upper, lower))
    return (upper - lower).with_scale(scale)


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


def _from_micro(y: Tensor, scale: int) -> Tensor:
    return rescaled(y, MICRO, scale).with_scale(scale)


def _from_fine(y: Tensor, scale: int, halvings: int = 0) -> Tensor:
    return rescaled(y, 1 << (pieces.VALUE_BITS + halvings), scale).with_scale(scale)


def _fine_odd(function: pieces.Pieces, x: Tensor, halvings: int) -> Tensor:
    size = function.at(_fine_position(x, function.span, halvings)).maximum(0).minimum(1 << pieces.VALUE_BITS)
    return where(x < 0, -size, size)


def _fine_position(x: Tensor, span: int, halvings: int) -> Tensor:
    """min(|x| / 2^halvings, span) in fixed point."""
    limit = min(span * x.scale << halvings, _HIGHEST)
    size = abs(x.maximum(-limit)).minimum(limit)
    return rescaled(size, x.scale, 1 << (pieces.POSITION_BITS - halvings))


def _weight(distance: Tensor, limit: int, scale: int) -> Tensor:
    """exp(−distance), with _WEIGHT_BITS fraction bits."""
    exponent = _times(distance, limit, _LOG2_E * 2**_EXPONENT_BITS / scale)
    fraction = _low(exponent, _EXPONENT_BITS)
    halving = _interpolated(halving_table(), fraction, _EXPONENT_BITS - HALVING_STEP_BITS)
    return _low(halving, _WEIGHT_BITS + 1) >> ((exponent >> _EXPONENT_BITS) & 63)


def _fine_weight(distance: Tensor, limit: int, scale: int) -> Tensor:
    dropped = int(limit > _HIGHEST)
    position = rescaled((distance >> dropped).cast(DType.I64), scale, 1 << (pieces.POSITION_BITS + dropped))
    weight = _rounded(pieces.DECAY.at(position), pieces.VALUE_BITS - _WEIGHT_BITS)
    return weight.maximum(0).minimum(1 << _WEIGHT_BITS)


def _fine_share(part: Tensor, total: Tensor, excess: Tensor, scale: int) -> Tensor:
    """part / total, by two steps of long division. `excess` is as `_excess_bits` gives it."""
    shift = (excess - (_WEIGHT_BITS + 1 - _NARROW_BITS)).maximum(0)
    divisor = _low(total >> shift, _WEIGHT_BITS + 1).maximum(1 << _WEIGHT_BITS)
    dividend = _low(part >> shift, _WEIGHT_BITS + 1) << _DIGIT_BITS
    share = ((dividend // divisor) << _DIGIT_BITS) + ((dividend % divisor) << _DIGIT_BITS) // divisor
    return rescaled(share.minimum(1 << 2 * _DIGIT_BITS), 1 << 2 * _DIGIT_BITS, scale)


def _shifted(x: Tensor, amount: Tensor) -> Tensor:
    """floor(x·2^amount)."""
    return (x << amount.maximum(0)) >> (-amount).maximum(0)


def _top_bit(x: Tensor) -> Tensor:
    """floor(log2(x)), and 0 below 1."""
    place = x.constant(0)
    for step in (32, 16, 8, 4, 2, 1):
        place = where((x >> (place + step)) > 0, place + step, place)
    return place


def _odd(table: Array, x: Tensor, scale: int, halvings: int) -> Tensor:
    value = _interpolated(table, _position(x, scale), _BETWEEN_BITS)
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

"""Changes an i64's scale, rounding half to even. A step overflows only if the result does."""

from fractions import Fraction

from opplanner.ir import DType, Hazard, Prim, Tensor, builder_of, pointwise

_LOW_HALF = 2**32 - 1


def rescaled(x: Tensor, old: int, new: int) -> Tensor:
    up, down = Fraction(new, old).as_integer_ratio()
    if down == 1:
        return x if up == 1 else x * up
    if up == 1:
        floor = x // down
        return floor + _rounds_up(floor, x % down, down)
    # Truncation gives both parts the result's sign, so neither is larger than it.
    whole, part = x / down * up, pointwise(Prim.REM, x, down)
    if up * down <= DType.I64.highest:
        floor, rest = part * up // down, part * up % down
    else:
        floor, rest = _wide_divmod(part % down, up, down)
        floor = floor - (part < 0).cast(DType.I64) * up
    return whole + (floor + _rounds_up(whole ^ floor, rest, down))


def _rounds_up(parity: Tensor, rest: Tensor, divisor: int) -> Tensor:
    return (rest + (parity & 1) > divisor - rest).cast(DType.I64)


def _wide_divmod(x: Tensor, factor: int, divisor: int) -> tuple[Tensor, Tensor]:
    """divmod(x·factor, divisor) for 0 ≤ x < divisor, where the product needs more than 64 bits."""
    whole, part = divmod(factor, divisor)
    high, low = divmod((part << 64) // divisor, 2**32)
    # Only the remainder's two products wrap. It is below 2·divisor, so its low 64 bits are all of it.
    with builder_of(x).excusing(Hazard.INTEGER_OVERFLOW, Hazard.CAST_OUT_OF_RANGE):
        z = x.cast(DType.U64)
        top, bottom = z >> 32, z & _LOW_HALF
        first = top * low + ((bottom * low) >> 32)
        second = bottom * high + (first & _LOW_HALF)
        estimate = top * high + (first >> 32) + (second >> 32)
        rest = z * part - estimate * divisor
        short = (rest >= divisor).cast(DType.U64)
        quotient, rest = z * whole + estimate + short, rest - short * divisor
    return quotient.minimum(factor - 1).cast(DType.I64), rest.minimum(divisor - 1).cast(DType.I64)

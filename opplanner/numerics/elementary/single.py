"""exp, sigmoid, tanh, erf and log in f32 steps. Their errors are measured over all inputs by the sweep.

The coefficients are weighted minimax fits, rounded to f32 one at a time with the rest fitted again.
"""

import math

from opplanner.ir import DType
from opplanner.numerics.elementary.lanes import Lanes, Operand

_LN2 = math.log(2)
_LN2_HIGH = 0.693145751953125  # 15 bits, so that its product with an exponent is exact
_LN2_LOW = _LN2 - _LN2_HIGH
_LOG2_E = 1 / _LN2
_BIAS = 127
_FRACTION_BITS = 23
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # added to a small number, it leaves the nearest integer in the low bits
_HEADROOM = 64

# e^r, for |r| ≤ ln(2)/2.
_EXP = (1.0, 0.99999946, 0.49999145, 0.16668175, 0.041898515, 0.008262467)
# (1 − e^(−2r)) / r, for |r| ≤ ln(2)/4.
_TANH = (2.0, -1.9999999, 1.3333237, -0.666679, 0.2677202, -0.08876952)
# (1 − 2^−r) / r, for |r| ≤ 1/2.
_HALVING = (0.6931472, -0.24022649, 0.055503674, -0.00961831, 0.0013387394, -0.00015382207)
# −log2(erfc(z)) / z, for 0 ≤ z ≤ 4.
_ERF = (1.627907, 0.9184447, 0.14832157, -0.027852211, 0.0002651174, 0.00182816, -0.0005573504, 5.9753278e-05)
# (log(1 + f) − f) / f², for √½ ≤ 1 + f ≤ √2.
_LOG = (
    -0.5,
    0.3333333,
    -0.2500082,
    0.20001243,
    -0.1662341,
    0.14201537,
    -0.13159549,
    0.12762532,
    -0.076370165,
)


def exp(x: Lanes) -> Lanes:
    biased, r = _split_exponent(x.at_most(89.0), 2 * _BIAS)
    # 2^n comes in two factors, since it may be subnormal or overflow. Only the last product rounds.
    half = biased >> 1
    return r.polynomial(_EXP) * _power_of_two(half) * _power_of_two(biased - half)


def exp_of_nonpositive(x: Lanes) -> Lanes:
    """The bits of `exp` in fewer steps, where x ≤ 0 or is NaN."""
    biased, r = _split_exponent(x, _BIAS + _HEADROOM)
    return r.polynomial([c * 2.0**-_HEADROOM for c in _EXP]) * _power_of_two(biased)


def sigmoid(x: Lanes) -> Lanes:
    small = exp_of_nonpositive(-abs(x))
    return x.like(1.0).replaced(x < 0.0, small) / (small + 1.0)


def tanh(x: Lanes) -> Lanes:
    """m / (2 − m), where m = 1 − e^(−2|x|)."""
    z = abs(x).at_most(10.0)
    biased, n = _nearest_integer(z, -2 * _LOG2_E, _BIAS)
    m = _one_minus(_power_of_two(biased), n.fma(_LN2 / 2, z), _TANH)
    return (m / (2.0 - m)).signed_as(x)


def erf(x: Lanes) -> Lanes:
    """1 − 2^(−z·p(z)), where z = |x|: one formula keeps the digits near both 0 and 1."""
    z = abs(x).at_most(4.0)
    slope = z.polynomial(_ERF)
    biased, n = _nearest_integer(z, -slope, _BIAS)
    return _one_minus(_power_of_two(biased), z.fma(slope, n), _HALVING).signed_as(x)


def log(x: Lanes) -> Lanes:
    n, f = split_logarithm(x)
    fraction = (f * f).fma(f.polynomial(_LOG), n.fma(_LN2_LOW, f))
    return with_logarithm_edges(x, n.fma(_LN2_HIGH, fraction))


def split_logarithm(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and f, both exact, with x = 2^n·(1 + f) and 1 + f between √½ and √2. For f64 too."""
    width = x.dtype.precision - 1
    subnormal = x < x.dtype.smallest_subnormal * 2.0**width
    bits = x.replaced(subnormal, x * 2.0**width).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> width
    mantissa = (bits - (exponent << width)).bitcast(x.dtype)
    return exponent.replaced(subnormal, exponent - width).cast(x.dtype), mantissa - 1.0


def with_logarithm_edges(x: Lanes, result: Lanes) -> Lanes:
    return x.replaced(x < math.inf, result).replaced(x < 0.0, math.nan).replaced(x.equals(0.0), -math.inf)


def _split_exponent(x: Lanes, bias: int) -> tuple[Lanes, Lanes]:
    """n + bias and r, with x = n·ln 2 + r.

    Far below zero n + bias stops at 0, whose power of two is 0.0, so a masked score makes no slow subnormal.
    """
    x = x.at_least(-bias * _LN2)
    biased, n = _nearest_integer(x, _LOG2_E, bias)
    return biased, n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))


def _nearest_integer(x: Lanes, factor: Operand, bias: int) -> tuple[Lanes, Lanes]:
    """Bits that end in n + bias, and n as a float, for the integer n nearest to x·factor."""
    shifted = x.fma(factor, _ROUNDER + bias)
    return shifted.bitcast(DType.U32), shifted - (_ROUNDER + bias)


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << _FRACTION_BITS).bitcast(DType.F32)


def _one_minus(power: Lanes, r: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """1 − power·(1 − r·p(r)), without cancellation when power is 1."""
    return (r * power).fma(r.polynomial(coefficients), 1.0 - power)

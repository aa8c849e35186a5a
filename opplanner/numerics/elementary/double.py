"""Functions computed in f64 steps: exp and log of f64, and pow, sin, cos and fmod of f32.

docs/arithmetic.md derives their errors.
"""

import math

from opplanner.ir import DType, Prim
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.numerics.elementary.single import split_logarithm, with_logarithm_edges

_LN2_HIGH = float.fromhex("0x1.62e42feep-1")  # 32 bits, so that its product with an exponent is exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_ROUNDER = 1.5 * 2**52 + 2 * 1023  # leaves the nearest integer, plus two exponent biases, in the low bits

_EXP_TAIL = [1 / math.factorial(k) for k in range(2, 14)]
_ATANH_TAIL = [2 / k for k in range(3, 23, 2)]
_SIN_PI = [(-1) ** (k // 2) * math.prod([math.pi] * k) / math.factorial(k) for k in range(1, 17, 2)]

_PIECE_BITS = 29  # an f32 times a piece is exact in f64
_INVERSE_PI = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9  # floor(2^203 / π)
_INVERSE_PI_PIECES = [
    math.ldexp((_INVERSE_PI >> (203 - end)) % 2**_PIECE_BITS, -end)
    for end in range(_PIECE_BITS, 204, _PIECE_BITS)
]
_QUOTIENT_BITS = 28


def exp(x: Lanes) -> Lanes:
    x = x.at_least(-750.0).at_most(710.0)
    shifted = x * (1 / (_LN2_HIGH + _LN2_LOW)) + _ROUNDER
    n = shifted - _ROUNDER
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    power = (r + r * r * r.polynomial(_EXP_TAIL)) + 1.0
    biased = shifted.bitcast(DType.U64)
    half = biased >> 1
    return power * (half << 52).bitcast(DType.F64) * ((biased - half) << 52).bitcast(DType.F64)


def log(x: Lanes) -> Lanes:
    return with_logarithm_edges(x, log_of_parts(*split_logarithm(x)))


def log_of_parts(n: Lanes, f: Lanes) -> Lanes:
    """n·ln 2 + log(1 + f), where log(1 + f) = 2·atanh(s) for s = f / (2 + f), and 2s = f − s·f."""
    s = f / (f + 2.0)
    square = s * s
    correction = s * (f - square * square.polynomial(_ATANH_TAIL))
    return n * _LN2_HIGH + (f - (correction - n * _LN2_LOW))


def power(x: Lanes, y: Lanes) -> Lanes:
    size = exp(y.cast(DType.F64) * log(abs(x).cast(DType.F64))).cast(DType.F32)
    size = size.replaced(x.equals(-1.0) & y.equals(y), 1.0)
    whole = y.rounded().equals(y)
    half = y * 0.5
    odd = whole & ~half.rounded().equals(half)
    result = size.replaced(odd, size.signed_as(x))
    result = result.replaced((x < 0.0) & (x > -math.inf) & ~whole, math.nan)
    return result.replaced(x.equals(1.0) | y.equals(0.0), 1.0)


def sin(x: Lanes) -> Lanes:
    return _shifted_sine(x, 0.0).replaced(x.equals(0.0), x)


def cos(x: Lanes) -> Lanes:
    return _shifted_sine(x, 0.5)


def fmod(x: Lanes, y: Lanes) -> Lanes:
    """Long division, in which every step is exact. Ten digits span the 277 bits between any two f32."""
    rest, divisor = abs(x).cast(DType.F64), abs(y).cast(DType.F64).at_most(2.0**128)
    for digit in reversed(range(10)):
        step = divisor * 2.0 ** (_QUOTIENT_BITS * digit)
        rest = rest - (rest / step).apply(Prim.FLOOR) * step
    return rest.cast(DType.F32).signed_as(x)


def _shifted_sine(x: Lanes, half_turns: float) -> Lanes:
    """sin(x + π·half_turns). x/π is summed piece by piece, with the whole half turns kept apart."""
    wide = x.cast(DType.F64)
    fraction, whole = wide.like(half_turns), wide.like(0.0)
    for piece in _INVERSE_PI_PIECES:
        term = _modulo_two(wide * piece)
        carry = (fraction + term).rounded()
        fraction, whole = (fraction - carry) + term, whole + carry
    sign = 1.0 - abs(_modulo_two(whole)) * 2.0
    return (sign * fraction * (fraction * fraction).polynomial(_SIN_PI)).cast(DType.F32)


def _modulo_two(x: Lanes) -> Lanes:
    """Exact, and from −1 to 1."""
    return x - (x * 0.5).rounded() * 2.0

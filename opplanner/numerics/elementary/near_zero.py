"""expm1, log1p and atan, which keep every digit of a small operand. f32 is computed in f64.

docs/arithmetic.md derives their errors.
"""

import math
from collections.abc import Callable

from opplanner.ir import DType
from opplanner.numerics.elementary import double
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.numerics.elementary.single import split_logarithm, with_logarithm_edges

_EXPM1_TAIL = [1 / math.factorial(k) for k in range(2, 20)]
_ATAN_TAIL = [(-1) ** k / (2 * k + 1) for k in range(1, 21)]
_TAN_EIGHTH = math.sqrt(2) - 1  # tan(π/8)


def through_f64(function: Callable[[Lanes], Lanes], x: Lanes) -> Lanes:
    return function(x.cast(DType.F64)).cast(x.dtype)


def expm1(x: Lanes) -> Lanes:
    series = x + x * x * x.polynomial(_EXPM1_TAIL)
    return (double.exp(x) - 1.0).replaced(abs(x) < 1.0, series).replaced(x.equals(0.0), x)


def log1p(x: Lanes) -> Lanes:
    """Near 0, x itself is the fraction that the logarithm needs. Elsewhere, what 1 + x lost is added back."""
    total = x + 1.0
    n, f = split_logarithm(total)
    is_near = n.equals(0.0)
    lost = ((x - (total - 1.0)) / total).replaced(is_near, 0.0)
    result = double.log_of_parts(n, f.replaced(is_near, x)) + lost
    return with_logarithm_edges(total, result).replaced(x.equals(0.0), x)


def atan(x: Lanes) -> Lanes:
    """0, π/4 or π/2, plus the series at a tangent of at most tan(π/8)."""
    z = abs(x)
    is_middle, is_far = z > _TAN_EIGHTH, z > 1 / _TAN_EIGHTH
    above = z.replaced(is_middle, z - 1.0).replaced(is_far, -1.0)
    t = above / z.like(1.0).replaced(is_middle, z + 1.0).replaced(is_far, z)
    base = z.like(0.0).replaced(is_middle, math.pi / 4).replaced(is_far, math.pi / 2)
    square = t * t
    return abs(base + (t + t * (square * square.polynomial(_ATAN_TAIL)))).signed_as(x)

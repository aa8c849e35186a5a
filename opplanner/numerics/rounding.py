"""How much rounding loses, and the margins by which the analyses cover their own f64 arithmetic."""

import math

import numpy as np

from opplanner.ir import Array, DType

STEP_ERROR = 2.0**-51  # relative: of one f64 operation, and of adding this margin to its result
LIBRARY_ERROR = 2.0**-46  # relative: far above that of any C library's exp, log, tanh, erf, sin, cos or pow
SLACK = 1 + 2.0**-40  # a factor that covers a formula of many steps without cancellation
DUST = 1e-300  # a term that covers its underflow


def unit_roundoff(dtype: DType) -> float:
    return 2.0**-dtype.precision


def spacing(size: float, dtype: DType) -> float:
    """The distance between neighbouring floats in the binade of `size`."""
    if not 0 < size < math.inf:
        return size or dtype.smallest_subnormal
    return max(math.ldexp(1.0, math.frexp(size)[1] - dtype.precision), dtype.smallest_subnormal)


def underflow(dtype: DType) -> float:
    """The most that rounding to a subnormal loses. For f64, half its smallest value is no float."""
    return dtype.smallest_subnormal / 2 or dtype.smallest_subnormal


def half_ulp(size: float, dtype: DType) -> float:
    """The most that rounding to nearest moves a real number up to `size`. A power of two does not move."""
    return max(spacing(math.nextafter(size, 0), dtype) / 2, underflow(dtype))


def half_ulps(sizes: Array, dtype: DType) -> Array:
    """`half_ulp` of each size. What lies a hair over a power of two moves back by that hair alone."""
    binade = np.ldexp(0.5, np.frexp(sizes)[1])
    step = binade * unit_roundoff(dtype)
    bound = np.maximum(np.clip(sizes - binade, step / 2, step), underflow(dtype))
    return np.where(sizes < np.inf, np.minimum(bound, sizes), np.inf)


def rounded_down(x: Array | float, dtype: DType) -> Array:
    """The greatest value of `dtype` up to each f64, as an f64. Integers have no ends here."""
    if not dtype.is_float:
        return np.asarray(np.floor(x))
    with np.errstate(over="ignore"):
        near = np.asarray(x).astype(dtype.numpy)
        below = np.nextafter(near, np.array(-np.inf, dtype.numpy))
    return np.where(near.astype(float) > x, below, near).astype(float)


def compounded(roundings: float, dtype: DType) -> float:
    """The relative error after this many roundings."""
    return math.expm1(roundings * unit_roundoff(dtype)) * SLACK

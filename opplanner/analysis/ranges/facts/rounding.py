"""Rounding to a dtype, and bounds on its error."""

import math
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from opplanner.ir import DType

Ends: TypeAlias = Any
"""A number for the whole tensor, or an f64 array of the tensor's rank that broadcasts against it."""

INF = math.inf


def rounded(x: Any, dtype: DType) -> Any:
    """To the nearest value of `dtype`. As rounding is monotone, a bound on an exact result stays a bound."""
    if dtype is DType.F64 or not dtype.is_float:
        return x
    if isinstance(x, np.ndarray):
        return x.astype(dtype.numpy).astype(np.float64)
    return float(dtype.numpy.type(x))


def neighbour(x: Any, direction: int, dtype: DType) -> Any:
    """The first value of `dtype` beyond `x`, upwards for 1 and downwards for -1."""
    if not dtype.is_float:
        return x if abs(x) == INF else math.floor(x) + 1 if direction > 0 else math.ceil(x) - 1
    near = rounded(float(x), dtype)
    if near > x if direction > 0 else near < x:
        return near
    return float(np.nextafter(dtype.numpy.type(near), dtype.numpy.type(direction * INF)))


@cache
def tiny(dtype: DType) -> Any:
    """The smallest positive value, which also bounds the error of an underflow."""
    return dtype.smallest_subnormal if dtype.is_float else 1


@cache
def unit(dtype: DType) -> float:
    """Bounds the relative error of one rounding, with room for those of the analysis's own f64 steps."""
    return 2.0**-dtype.precision + 2.0**-48

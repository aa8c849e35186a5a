"""The tangent, and the inverse and hyperbolic functions.

Most are formulas in f64 that do not cancel, rounded once. Each uses x so that its ranges stay tight.
"""

import math

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import DType, Hazard, Prim, Tensor, accumulator, builder_of, pointwise, where
from opplanner.ir.limits import quotient_in_the_limit

_LEAST_COSINE = 2.0**-31  # of any f32: none lies that near a pole of the tangent
_BEYOND_F32 = 2.0**600  # stands for an infinity, and is so far that any f32 over it rounds to 0

_REALS = cases(good(reals(3, 37)), good(reals(9, lo=-1e-6, hi=1e-6)), bad("type-mismatch", [1]))
_UNIT = cases(good(reals(3, 37, lo=-1, hi=1)), bad("invalid-domain", [1.5]))
_GROWING = cases(_REALS, good([-89.0, 89.0]), bad("float-overflow", [90.0]))


def _atan(x: Tensor) -> Tensor:
    return pointwise(Prim.ATAN, x)


@operator(oracle=np.tan, samples=cases(_REALS, good([1.5707964, -1.5707963])))
def tan(x: Tensor) -> Tensor:
    cosine = pointwise(Prim.COS, x)
    return pointwise(Prim.SIN, x) / where(abs(cosine) < _LEAST_COSINE, _LEAST_COSINE, cosine)


@operator(oracle=np.arctan, samples=_REALS)
def atan(x: Tensor) -> Tensor:
    return _atan(quotient_in_the_limit(x))


@operator(oracle=np.arcsin, samples=cases(_UNIT, good([-1.0, 1.0])))
def asin(x: Tensor) -> Tensor:
    wide = accumulator(x)
    return (_atan(wide / ((1 - wide).sqrt() * (wide + 1).sqrt() + 1)) * 2).cast(x.dtype)


@operator(oracle=np.arccos, samples=cases(_UNIT, good([-1.0, 1.0])))
def acos(x: Tensor) -> Tensor:
    """The tangent of a quarter of the angle, from the sine and cosine of half of it, has no pole."""
    wide = accumulator(x)
    sine, cosine = (1 - wide).sqrt(), (wide + 1).sqrt()  # each times √2
    return (_atan(sine / (cosine + 2**0.5)) * 4).cast(x.dtype)


def has_sign_bit(x: Tensor) -> Tensor:
    """Also of −0."""
    with builder_of(x).excusing(Hazard.DIVISION_BY_ZERO, Hazard.FLOAT_OVERFLOW):
        return (x < 0) | (1 / x < 0)


@operator(
    oracle=np.arctan2,
    samples=cases(
        good(reals(3, 37), reals(37)),
        good([[0.0], [-0.0], [1.0], [-3e38]], [0.0, -0.0, -1.0, 1e-45]),
        bad("type-mismatch", [1], [1]),
    ),
)
def atan2(a: Tensor, b: Tensor) -> Tensor:
    """The angle of the point (b, a), from the smaller coordinate over the larger."""
    is_below, is_left = has_sign_bit(a), has_sign_bit(b)
    up, along = (
        where(flip, -x, x).cast(DType.F64).minimum(_BEYOND_F32) for flip, x in ((is_below, a), (is_left, b))
    )
    is_steep = along < up
    larger = where(is_steep, up, along).maximum(2.0**-150)
    angle = _atan(where(is_steep, along, up) / larger)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    angle = where(is_left, math.pi - angle, angle)
    return where(is_below, -angle, angle).cast(a.dtype)


@operator(oracle=np.sinh, samples=_GROWING)
def sinh(x: Tensor) -> Tensor:
    wide = accumulator(x)
    return ((pointwise(Prim.EXPM1, wide) - pointwise(Prim.EXPM1, -wide)) * 0.5).cast(x.dtype)


@operator(oracle=np.cosh, samples=_GROWING)
def cosh(x: Tensor) -> Tensor:
    grown = abs(accumulator(x)).exp()
    return ((grown + 1 / grown) * 0.5).cast(x.dtype)


@operator(oracle=np.arcsinh, samples=cases(_REALS, good([0.0, 1.5e-8, -3e38])))
def asinh(x: Tensor) -> Tensor:
    size = accumulator(where(x < 0, -x, x))
    y = pointwise(Prim.LOG1P, size + ((size * size + 1).sqrt() - 1)).cast(x.dtype)
    return where(x < 0, -y, y)


@operator(
    oracle=np.arccosh,
    samples=cases(good(reals(3, 37, lo=1, hi=9)), good([1.0, 1.0000001, 3e38]), bad("invalid-domain", [0.5])),
)
def acosh(x: Tensor) -> Tensor:
    wide = accumulator(x)
    return (wide + (wide - 1).sqrt() * (wide + 1).sqrt()).log().cast(x.dtype)


@operator(oracle=np.arctanh, samples=cases(_UNIT, bad("invalid-domain", [1.0])))
def atanh(x: Tensor) -> Tensor:
    wide = accumulator(x)
    return ((pointwise(Prim.LOG1P, wide) - pointwise(Prim.LOG1P, -wide)) * 0.5).cast(x.dtype)

"""Powers, roots and reciprocals."""

from typing import Annotated

import numpy as np
from pydantic import Field

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import (
    Array,
    DType,
    Prim,
    Tensor,
    builder_of,
    known_value,
    needed_value,
    pointwise,
    var_of,
    where,
)
from opplanner.ir.broadcasting import common_shape
from opplanner.ir.known import is_stored
from opplanner.ir.primitives import VIEWS
from opplanner.ops.fixed_point import functions as fixed
from opplanner.ops.fixed_point.tables import MICRO
from opplanner.support.errors import Error

_MOST_FLOAT_FACTORS = 4  # more would lose accuracy against POW
_FLOATS = cases(good(reals(3, 37, lo=0.01)), good(reals(9, lo=1e30, hi=3e38)))
_POSITIVE = cases(_FLOATS, bad("type-mismatch", [1]))


@operator(
    oracle=lambda x, scale=MICRO: np.sqrt(x),
    samples=cases(
        _FLOATS,
        good(integers(37, lo=0)),
        good(integers(37, lo=0, hi=2**62), scales=[2**50], scale=2**24),
        bad("invalid-domain", [-1.0]),
        bad("invalid-domain", [-1], scales=[2**50]),
        bad("integer-overflow", [10**7]),
    ),
    scaled="own",
)
def sqrt(x: Tensor, scale: Annotated[int, Field(ge=1, le=2**31)] = MICRO) -> Tensor:
    return x.sqrt() if x.dtype.is_float else fixed.sqrt(x, scale)


@operator(oracle=lambda x: 1 / x, samples=cases(_POSITIVE, bad("division-by-zero", [0.0])))
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator(
    oracle=lambda x: x**-0.5,
    samples=cases(_POSITIVE, bad("division-by-zero", [0.0]), bad("invalid-domain", [-1.0])),
)
def rsqrt(x: Tensor) -> Tensor:
    return 1 / x.sqrt()


@operator(
    oracle=lambda x: np.square(x if x.dtype.kind == "f" else x.astype(object)),
    samples=cases(good(reals(3, 37)), good(integers(9)), bad("float-overflow", [2e19])),
)
def square(x: Tensor) -> Tensor:
    return x * x


def _power(x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.power(x, exponent))
    return np.asarray(np.vectorize(lambda a, b: int(int(a) ** int(b)), [np.int64])(x, exponent))


@operator(
    oracle=_power,
    samples=cases(
        good(reals(3, 37, lo=0.1), reals(37)),
        *(good(reals(37), exponent) for exponent in (0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 7.0)),
        good(reals(37), integers(37, lo=-9, hi=9)),
        good([-1.0, 1.0000001, -0.9999999], [2**24 + 1]),
        good([3, -3, 0], 34),
        good(integers(9, lo=1, hi=9), integers(9, lo=-2, hi=15)),
        good([-2, -1, 1], [63, -3, 2**62]),
        bad("invalid-domain", [-1.0], 0.5),
        bad("integer-overflow", [2], 63),
        bad("division-by-zero", [0], -1),
    ),
    floats="mixed",
)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype is DType.BOOL:
        raise Error("type-mismatch", "An exponent cannot be bool.", "Cast it to a number.")
    count = _stored_count(exponent)
    if count is not None and 0 <= count <= (_MOST_FLOAT_FACTORS if x.dtype.is_float else 64):
        return whole_power(x, count).broadcast(common_shape(builder_of(x), [x.shape, exponent.shape]))
    if not x.dtype.is_float:
        return _integer_power(x, _whole(exponent))
    if DType.F32.holds(exponent.dtype) or ((known := known_value(exponent)) is not None and _fits_f32(known)):
        return pointwise(Prim.POW, x, exponent.cast(DType.F32))
    if exponent.dtype.is_float:
        raise Error("type-mismatch", "An f64 exponent must be a constant that f32 holds.", "Cast it to f32.")
    # f32 would round the exponent and lose its parity. It holds each part as long as that matters.
    low = pointwise(Prim.REM, exponent, 256)
    return pointwise(Prim.POW, x, (exponent - low).cast(DType.F32)) * pointwise(
        Prim.POW, x, low.cast(DType.F32)
    )


def _stored_count(exponent: Tensor) -> int | None:
    """The whole number that a constant holds. One made by rounding would lose its error."""
    source = var_of(exponent)
    while source.prim in VIEWS or source.prim is Prim.CAST:
        source = source.operands[0]
    if source.prim is not Prim.CONSTANT or (known := known_value(exponent)) is None or not known.size:
        return None
    count = float(known.flat[0])
    return int(count) if count.is_integer() and (source.array.astype(float) == count).all() else None


def _fits_f32(values: Array) -> bool:
    return bool((abs(values.astype(float)) <= 2**24).all() and (values.astype(np.float32) == values).all())


def whole_power(x: Tensor, count: int) -> Tensor:
    """Squares from the highest bit down, so that no step overflows unless the result does."""
    if count == 0:
        return x.constant(1)
    result = x
    for bit in f"{count:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _whole(exponent: Tensor) -> Tensor:
    if not exponent.dtype.is_float:
        return exponent
    values = needed_value(exponent, "the exponent of an integer")
    if not ((values == np.floor(values)) & (abs(values) < 2**62)).all():
        raise Error("type-mismatch", "An integer takes only whole exponents.", "Cast the base to a float.")
    if not is_stored(exponent):
        return exponent.cast(DType.I64)
    return exponent.constant(values.astype(np.int64), DType.I64)


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype.is_signed:
        # 1 / x truncates to -1, 0 or 1, for which only the exponent's parity matters.
        negative = exponent < 0
        x = where(negative, 1 / where(negative, x, 1), x)
        exponent = where(negative, 2 - (exponent & 1), exponent)
    result = x.constant(1)
    for bit in reversed(range(exponent.dtype.precision)):
        result = result * result * where((exponent & 1 << bit) == 0, 1, x)
    return result

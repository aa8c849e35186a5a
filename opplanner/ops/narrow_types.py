"""Numbers of 8 bits or fewer. A wider dtype holds their values, and these operators unpack and round them."""

from typing import Annotated, Any, Literal

import ml_dtypes
import numpy as np
from pydantic import Field

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Hazard, Prim, Tensor, builder_of, pointwise, where

FloatFormat = Literal[
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]
_BYTES = integers(3, 19, lo=0, hi=255, dtype=np.uint8)
_OVERFLOWING = 2.0**127  # times any number above 2, in f32


def _fields(x: Array, bits: int, signed: bool) -> Array:
    digits = np.unpackbits(x, axis=-1, bitorder="little").reshape(
        *x.shape[:-1], x.shape[-1] * 8 // bits, bits
    )
    worth = 2 ** np.arange(bits)
    worth[-1] *= -1 if signed else 1
    return np.asarray(digits @ worth)


@operator(
    oracle=_fields,
    samples=cases(
        good(_BYTES),
        good(_BYTES, signed=True),
        good(_BYTES, bits=2, signed=True),
        bad("axis-out-of-range", np.array(7, np.uint8)),
    ),
)
def unpack(x: Tensor, bits: Literal[1, 2, 4] = 4, signed: bool = False) -> Tensor:
    length = x.shape[x.axis(-1)] * (8 // bits)
    fields = (x.unsqueeze(-1) >> x.constant(np.arange(0, 8, bits))) & (2**bits - 1)
    if signed:
        fields = (fields ^ 2 ** (bits - 1)).cast(DType.I8) - 2 ** (bits - 1)
    return fields.reshape((*x.shape[:-1], length))


def _wrapped(x: Array, bits: int, signed: bool) -> Array:
    return np.asarray((x.astype(object) + signed * 2 ** (bits - 1)) % 2**bits - signed * 2 ** (bits - 1))


@operator(
    oracle=_wrapped,
    samples=cases(
        good(integers(37, lo=0, hi=15)),
        good(integers(37, lo=-2, hi=1), bits=2, signed=True),
        bad("cast-out-of-range", [16]),
        bad("cast-out-of-range", [8], signed=True),
    ),
)
def narrow_integer(x: Tensor, bits: Annotated[int, Field(ge=1, le=7)] = 4, signed: bool = False) -> Tensor:
    low: Tensor = (x & (2**bits - 1)).cast(DType.I8 if signed else DType.U8)
    sign: int = 2 ** (bits - 1)
    return (low ^ sign) - sign if signed else low


def _binade(size: Tensor, least: int, most: int) -> Tensor:
    """The largest power of two up to `size`, by bisection. Its exponent is kept from `least` to `most`."""
    size = size.minimum(2.0**most)
    power = size.constant(2.0**least)
    for digit in reversed(range((most - least).bit_length())):
        higher = power * 2.0**2**digit
        power = where(higher <= size, higher, power)
    return power.minimum(2.0**most)


def _nearest(x: Array, format: str, saturate: bool) -> Array:
    dtype: Any = np.dtype(getattr(ml_dtypes, format))
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(float)
    values = values[np.isfinite(values)]
    # Of two that are equally near, the one with an even code comes first.
    values = np.array(sorted(values, key=lambda value: np.array(value, dtype).view(np.uint8) % 2))
    x = np.clip(x, values.min(), values.max())
    return np.asarray(values[abs(x[..., None] - values).argmin(-1)])


@operator(
    oracle=_nearest,
    samples=cases(
        good(reals(3, 37, lo=-600, hi=600), format="float8_e4m3fn"),
        good([17.0, 19.0, 2.0**-10, 3 * 2.0**-10, -464.0], format="float8_e4m3fn", saturate=False),
        good(reals(37, lo=-1e-4, hi=1e-4), format="float8_e5m2fnuz"),
        good(reals(37, lo=-9, hi=9), format="float4_e2m1fn", saturate=False),
        bad("float-overflow", [465.0], format="float8_e4m3fn", saturate=False),
        bad("float-overflow", [-61440.0], format="float8_e5m2", saturate=False),
    ),
    floats="stored",
)
def narrow_float(x: Tensor, format: FloatFormat, saturate: bool = True) -> Tensor:
    limits = ml_dtypes.finfo(getattr(ml_dtypes, format))
    highest, digits = float(limits.max), int(limits.nmant)
    x = x if x.dtype is DType.F64 else x.cast(DType.F32)
    near = x.maximum(-2 * highest).minimum(2 * highest)
    spacing = _binade(abs(near), int(limits.minexp), int(limits.maxexp) - 1) * 2.0**-digits
    y = pointwise(Prim.ROUND, near / spacing) * spacing
    # These bounds change no result. They show that a small number stays small, and keeps its sign.
    slack = 1 + 2.0**-digits
    tiny = float(limits.smallest_subnormal)
    y = y.minimum((near * slack + tiny).minimum(near * 2).maximum(0))
    y = y.maximum((near * slack - tiny).maximum(near * 2).minimum(-0.0)).cast(DType.F32)
    if format.endswith("uz"):  # has no -0
        y = y + 0
    clipped = y.maximum(-highest).minimum(highest)
    if saturate or limits.bits < 8:  # the smaller formats have neither NaN nor infinity
        return clipped
    # Asked of x, whose range is known best. The tie above the largest number goes to the even one of the two.
    last_spacing = 2.0 ** (int(limits.maxexp) - 1 - digits)
    tie = highest + last_spacing / 2
    is_outside = abs(near) >= tie if highest / last_spacing % 2 else abs(near) > tie
    overflowed = near.cast(DType.F32) * _OVERFLOWING
    if "fn" in format:
        with builder_of(x).excusing(Hazard.INVALID_OPERATION):
            overflowed = overflowed * 0
    return where(is_outside, overflowed, clipped)


_LEAST, _MOST = -127, 127


def _power(x: Array, rounding: str, saturate: bool) -> Array:
    fraction, exponent = np.frexp(np.clip(abs(x), 2.0**_LEAST, 2.0**_MOST))
    goes_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[rounding]
    return np.asarray(np.ldexp(0.5, exponent + goes_up))


@operator(
    oracle=_power,
    samples=cases(
        *(good(reals(37, lo=0, hi=99), rounding=rounding) for rounding in ("up", "down", "nearest")),
        good([0.0, 1e-40, 0.75, 4.0, 3e38], rounding="nearest"),
        bad("float-overflow", [3e38], saturate=False),
    ),
    floats="stored",
)
def power_of_two(
    x: Tensor, rounding: Literal["up", "down", "nearest"] = "up", saturate: bool = True
) -> Tensor:
    size = abs(x.cast(DType.F64))
    power = _binade(size, _LEAST, _MOST)
    if rounding != "down":
        power = where(size > power if rounding == "up" else size >= power * 1.5, power * 2, power)
    # NaN passes through the product, and nothing else does.
    y = (power.minimum(2.0**_MOST) + size.minimum(1) * 0).cast(DType.F32)
    if saturate:
        return y
    is_outside = (power > 2.0**_MOST) | (size > 2.0 ** (_MOST + 1))
    with builder_of(x).excusing(Hazard.INVALID_OPERATION):
        return where(is_outside, y * _OVERFLOWING * 0, y)

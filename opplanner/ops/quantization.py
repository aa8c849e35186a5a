"""Linear quantization: real = (stored - zero point) · step."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Hazard, Prim, Tensor, builder_of, pointwise, where
from opplanner.ops.casts import DTypeName
from opplanner.ops.convolution import conv
from opplanner.ops.convolution.windows import AutoPad, Lengths, Pads
from opplanner.ops.narrow_types import FloatFormat, narrow_float
from opplanner.shapes import show_shape
from opplanner.support.errors import Error

_BYTES = integers(4, 6, lo=0, hi=255, dtype=np.uint8)
_ZERO_POINT = np.array(100, np.uint8)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A step or zero point for the tensor, for each position along `axis`, or for each block along it."""
    if parameter.count() == 1 and not block_size:
        return parameter.reshape(())
    axis = x.axis(axis)
    size = x.shape[axis]
    wanted = (
        (*x.shape[:axis], (size + block_size - 1) // block_size, *x.shape[axis + 1 :])
        if block_size
        else (size,)
    )
    message = f"Steps and zero points must have shape {show_shape(wanted)}, not {show_shape(parameter.shape)}"
    for found, expected in zip((parameter.rank, *parameter.shape), (len(wanted), *wanted), strict=False):
        builder_of(x).require_equal(
            found, expected, message, "Correct their shape, the axis or the block size."
        )
    if block_size and isinstance(size, int) and size % block_size == 0:
        # Views, unlike a gather, let the prover compute the weights that come of this.
        blocks = parameter.unsqueeze(axis + 1)
        return blocks.broadcast((*wanted[: axis + 1], block_size, *wanted[axis + 1 :])).reshape(x.shape)
    if block_size:
        return parameter.take(x.iota((size,)) // block_size, axis)
    return parameter.reshape([size] + [1] * (x.rank - axis - 1))


def _repeated(parameter: Array | None, x: Array, axis: int, block_size: int) -> Array:
    if parameter is None or parameter.size == 1:
        return np.asarray(0 if parameter is None else parameter.item())
    if block_size:
        return np.repeat(parameter, block_size, axis).take(range(x.shape[axis]), axis)
    return np.moveaxis(parameter.reshape([-1] + [1] * (x.ndim - 1)), 0, axis)


def _computed(step: Tensor) -> Tensor:
    if not step.dtype.is_float or step.dtype is DType.F64:
        raise Error("type-mismatch", f"A step cannot be {step.dtype}.", "Cast it to f32.")
    return step.cast(DType.F32)


def _in_steps(x: Tensor, step: Tensor, precision: DType) -> Tensor:
    """An overflow is harmless, since the result is saturated or overflows again."""

    def rounded(value: Tensor) -> Tensor:
        return value.cast(precision).cast(DType.F32)

    dividend, divisor = rounded(x), rounded(step)
    with builder_of(x).excusing(Hazard.FLOAT_OVERFLOW):
        return rounded(dividend / divisor)


def _saturated(x: Tensor, step: Tensor, zero_point: Tensor, precision: DType = DType.F32) -> Tensor:
    shifted = pointwise(Prim.ROUND, _in_steps(x, step, precision)) + zero_point.cast(DType.F32)
    return shifted.maximum(zero_point.dtype.lowest).minimum(zero_point.dtype.highest).cast(zero_point.dtype)


def _quantized(
    x: Array,
    step: Array,
    zero_point: Array | None,
    axis: int,
    block_size: int,
    to: str | None,
    precision: str | None,
) -> Array:
    target = DType(to or "u8") if zero_point is None else DType.of(zero_point)
    real = x / _repeated(step, x, axis, block_size) + _repeated(zero_point, x, axis, block_size)
    return np.asarray(np.clip(real, target.lowest, target.highest))


@operator(
    oracle=_quantized,
    samples=cases(
        good(reals(4, 6), 0.02, _ZERO_POINT),
        good(reals(4, 6), reals(4, lo=0.01, hi=0.1), axis=0, to="i8"),
        good(reals(4, 5), reals(4, 3, lo=0.001, hi=0.1), block_size=2, to="i16"),
        bad("shape-mismatch", reals(4, 6), reals(4, lo=1)),
        bad("division-by-zero", reals(4), 0.0),
    ),
    floats="stored",
)
def quantize(
    x: Tensor,
    step: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: NonNegativeInt = 0,
    to: DTypeName | None = None,
    precision: Literal["f16", "bf16"] | None = None,
) -> Tensor:
    zero = x.constant(0, DType(to or "u8")) if zero_point is None else zero_point
    if not zero.dtype.is_integer or zero.dtype.bits > 16 or to not in (None, zero.dtype):
        message = f"Values cannot be quantized to {to or zero.dtype} with a zero point of {zero.dtype}."
        raise Error("type-mismatch", message, "Use one of i8, u8, i16 and u16 for both.")
    if zero_point is not None:
        zero = _spread(zero, x, axis, block_size)
    return _saturated(x, _spread(_computed(step), x, axis, block_size), zero, DType(precision or "f32"))


def _quantized_float(x: Array, step: Array, zero_point: Array | None, format: str, **given: Any) -> Array:
    steps, zeros = (_repeated(p, x, given["axis"], given["block_size"]) for p in (step, zero_point))
    return np.asarray(narrow_float.oracle(x / steps + zeros, format, True))


@operator(
    oracle=_quantized_float,
    samples=cases(
        good(reals(4, 6), 0.005, format="float8_e4m3fn"),
        good(
            reals(4, 6),
            reals(4, 2, lo=0.5),
            np.zeros((4, 2), np.float32),
            format="float4_e2m1fn",
            block_size=3,
        ),
        bad("float-overflow", [5.0], 0.01, format="float8_e4m3fn", saturate=False),
        bad("division-by-zero", reals(4), 0.0, format="float8_e5m2"),
    ),
    floats="stored",
)
def quantize_float(
    x: Tensor,
    step: Tensor,
    zero_point: Tensor | None = None,
    *,
    format: FloatFormat,
    saturate: bool = True,
    axis: int = 1,
    block_size: NonNegativeInt = 0,
    precision: Literal["f16", "bf16"] | None = None,
) -> Tensor:
    steps = _in_steps(x, _spread(_computed(step), x, axis, block_size), DType(precision or "f32"))
    if zero_point is not None:
        steps -= 0 - _spread(zero_point, x, axis, block_size).cast(DType.F32)  # unlike a sum, this keeps -0
    rounded: Tensor = narrow_float(steps, format, saturate)
    return rounded


def _dequantized(
    x: Array, step: Array, zero_point: Array | None, axis: int, block_size: int, to: str | None
) -> Array:
    shifted = x.astype(float) - _repeated(zero_point, x, axis, block_size)
    return np.asarray(shifted * _repeated(step, x, axis, block_size))


@operator(
    oracle=_dequantized,
    samples=cases(
        good(_BYTES, 0.02, _ZERO_POINT),
        good(integers(4, 6, lo=-(2**30), hi=2**30, dtype=np.int32), reals(6)),
        good(_BYTES, reals(2, 6), integers(2, 6, lo=0, dtype=np.uint8), axis=0, block_size=3),
        bad("shape-mismatch", _BYTES, reals(4)),
        bad("type-mismatch", reals(4), 1.0),
    ),
    floats="stored",
)
def dequantize(
    x: Tensor,
    step: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: NonNegativeInt = 0,
    to: DTypeName | None = None,
) -> Tensor:
    target = DType(to or step.dtype)
    if not target.is_float or target is DType.F64:
        raise Error("type-mismatch", f"Values cannot be dequantized to {target}.", "Use f32, f16 or bf16.")
    factor = _spread(_computed(step), x, axis, block_size)
    exact = factor.dtype if factor.dtype.holds(x.dtype) else DType.I64
    shifted = x.cast(exact)
    if zero_point is not None:
        shifted = shifted - _spread(zero_point, x, axis, block_size).cast(exact)
    return (shifted.cast(factor.dtype) * factor).cast(target)


def _quantized_by_range(x: Array) -> tuple[Array, Array, Array]:
    lo, hi = x.min(initial=0), x.max(initial=0)
    step = (hi - lo) / 255 or 1.0
    zero_point = np.rint(-lo / step)
    return np.clip(x / step + zero_point, 0, 255), np.asarray(step), np.asarray(zero_point)


@operator(
    oracle=_quantized_by_range,
    samples=cases(
        good(reals(3, 37)), good(reals(9, lo=1)), good([0.0, 0.0]), bad("float-overflow", [-3e38, 3e38])
    ),
    results=3,
)
def quantize_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    lo, hi = x.min().reshape(()).minimum(0), x.max().reshape(()).maximum(0)
    # A range of a few subnormals would give the step 0.
    step = where(hi == lo, 1, ((hi - lo) / 255).maximum(x.dtype.smallest_subnormal))
    zero_point = _saturated(-lo, step, x.constant(0, DType.U8))
    return _saturated(x, step, zero_point), step, zero_point


def _shifted_product(a: Array, b: Array, a_zero_point: Array | None, b_zero_point: Array | None) -> Array:
    rows = 0 if a_zero_point is None else a_zero_point.reshape(-1, 1)
    return np.asarray(
        (a.astype(int) - rows) @ (b.astype(int) - (0 if b_zero_point is None else b_zero_point))
    )


@operator(
    oracle=_shifted_product,
    samples=cases(
        good(_BYTES, integers(6, 19, dtype=np.int8), _ZERO_POINT),
        good(_BYTES, integers(6, 3, dtype=np.int8), np.arange(4, dtype=np.uint8), integers(3, dtype=np.int8)),
        bad("shape-mismatch", _BYTES, _BYTES),
    ),
)
def quantized_matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    if a_zero_point is not None and a_zero_point.rank == 1 < a.rank:
        a_zero_point = a_zero_point.unsqueeze([1])
    return _centred(a, a_zero_point) @ _centred(b, b_zero_point)


def _shifted_conv(x: Array, weight: Array, x_zero_point: Any, weight_zero_point: Any, **window: Any) -> Array:
    centred = x.astype(float) - _repeated(x_zero_point, x, 1, 0)
    filters = weight.astype(float) - _repeated(weight_zero_point, weight, 0, 0)
    return np.asarray(conv.oracle(centred, filters, None, **window), np.int64)


_IMAGE = integers(2, 4, 7, 6, lo=0, hi=255, dtype=np.uint8)


@operator(
    oracle=_shifted_conv,
    samples=cases(
        good(_IMAGE, integers(5, 4, 3, 3, dtype=np.int8), _ZERO_POINT, pads=[1, 1, 1, 1]),
        good(
            _IMAGE,
            integers(4, 1, 2, 3, dtype=np.int8),
            None,
            integers(4, dtype=np.int8),
            groups=4,
            strides=[2, 1],
        ),
        bad("shape-mismatch", _IMAGE, integers(5, 3, 3, 3, dtype=np.int8)),
    ),
)
def quantized_conv(
    x: Tensor,
    weight: Tensor,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    groups: PositiveInt = 1,
    auto_pad: AutoPad = "none",
) -> Tensor:
    centred = _centred(x, None if x_zero_point is None else x_zero_point.reshape(()))
    filters = _centred(
        weight, None if weight_zero_point is None else _spread(weight_zero_point, weight, 0, 0)
    )
    y: Tensor = conv(centred, filters, None, strides, pads, dilations, groups, auto_pad)
    return y


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    if x.dtype not in (DType.I8, DType.U8) or (zero_point is not None and zero_point.dtype is not x.dtype):
        message = "Each operand must be i8 or u8, and its zero point the same."
        raise Error("type-mismatch", message, "Cast them, or use matmul.")
    wide = x.cast(DType.I32)
    return wide if zero_point is None else wide - zero_point.cast(DType.I32).broadcast(x.shape)

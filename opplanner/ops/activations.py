"""Activations and the elementary functions that go with them."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Literal

import numpy as np

from opplanner.graph.operator import Sample, operator
from opplanner.graph.sampling import Samples
from opplanner.ir import Array, DType, Hazard, Tensor, accumulator, builder_of, where
from opplanner.ir.limits import scores_in_the_limit
from opplanner.ops.fixed_point import functions as fixed
from opplanner.ops.fixed_point.functions import Scale
from opplanner.ops.fixed_point.tables import MICRO

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_GELU_REACH = 11.0  # beyond it, either form's gate is exactly 0 or 1


def _floats(lo: float, hi: float, *bad: Sample) -> Samples:
    def samples(rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample([rng.uniform(lo, hi, (3, 67)).astype(np.float32)])
        yield Sample([rng.uniform(0.1, 2, 19).astype(np.float32)])
        yield Sample([np.ones(2, bool)], error="type-mismatch")
        yield from bad

    return samples


def _floats_and_fixed(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _floats(-20, 20)(rng)
    for scale in (1, 4096, 10**13):
        yield Sample([rng.integers(-10 * scale, 10 * scale, (3, 67))], scales=[scale])


def _to_any_scale(samples: Samples) -> Samples:
    def with_scales(rng: np.random.Generator) -> Iterator[Sample]:
        scales = cycle((2**24, 10**7, 100))
        for sample in samples(rng):
            yield sample
            if sample.scales:
                yield Sample(sample.inputs, {**sample.attributes, "scale": next(scales)}, sample.scales)

    return with_scales


def _exp_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _floats(-104, 88, Sample([np.array([89], np.float32)], error="float-overflow"))(rng)
    for scale in (1, 1000, 2**50):
        yield Sample([rng.integers(-50 * scale, 25 * scale, (3, 67))], scales=[scale])
    yield Sample([np.array([30])], error="integer-overflow")


def _log_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _floats(0.5, 1e4, Sample([np.array([1, 0], np.float32)], error="invalid-domain"))(rng)
    for scale in (1, 1000, 2**50):
        yield Sample([np.exp2(rng.uniform(0, 63, (3, 67))).astype(np.int64)], scales=[scale])
    yield Sample([np.array([1, 0])], error="invalid-domain")


def _gelu_samples(rng: np.random.Generator) -> Iterator[Sample]:
    for sample in _floats_and_fixed(rng):
        for approximate in ("tanh", "none"):
            yield Sample(sample.inputs, {"approximate": approximate}, sample.scales, sample.error)
    yield Sample([np.array([2**62])], error="integer-overflow")


def _rows(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([rng.standard_normal((3, 37), np.float32)])
    yield Sample([rng.uniform(-60, 60, (2, 5, 3)).astype(np.float32)], {"axis": 1})
    yield Sample([rng.standard_normal((4, 2))], {"axis": 0})
    yield Sample([np.ones(3, np.float32)], {"axis": 1}, error="axis-out-of-range")
    yield Sample([np.ones((), np.float32)], error="axis-out-of-range")


def _softmax_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _rows(rng)
    yield Sample([np.array([-3e38, 3e38], np.float32)])
    yield Sample([np.broadcast_to(np.int64(0), 2_000_001)], error="limit-exceeded")
    for scale, shape, axis in ((1, (9, 7), -1), (1000, (5, 3), 0), (10**13, (2, 300), 1)):
        yield Sample([rng.integers(-9 * scale, 9 * scale, shape)], {"axis": axis}, [scale])


def _logistic(x: Array, scale: int = MICRO) -> Array:
    result: Array = np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x * 1.0)))
    return result


def _true_gelu(x: Array, approximate: str, scale: int = MICRO) -> Array:
    x = np.maximum(x, -1e4)  # so that −inf gives its limit, 0
    if approximate == "tanh":
        gate = _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        gate = np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2
    result: Array = x * gate
    return result


def _true_log_softmax(x: Array, axis: int) -> Array:
    shifted = x * 1.0 - x.max(axis, keepdims=True)
    result: Array = shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)
    return result


@operator(oracle=lambda x: np.where(x < 0, 0, x), samples=_floats_and_fixed, scaled=("x",))
def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@operator(oracle=_logistic, samples=_to_any_scale(_floats_and_fixed), scaled="own")
def sigmoid(x: Tensor, scale: Scale = MICRO) -> Tensor:
    return x.sigmoid() if x.dtype.is_float else fixed.sigmoid(x, scale)


@operator(oracle=lambda x, scale=MICRO: np.tanh(x), samples=_to_any_scale(_floats_and_fixed), scaled="own")
def tanh(x: Tensor, scale: Scale = MICRO) -> Tensor:
    return x.tanh() if x.dtype.is_float else fixed.tanh(x, scale)


@operator(oracle=_true_gelu, samples=_to_any_scale(_gelu_samples), scaled="own")
def gelu(x: Tensor, approximate: Literal["tanh", "none"] = "tanh", scale: Scale = MICRO) -> Tensor:
    if not x.dtype.is_float:
        return fixed.gelu(x, approximate, scale)
    # The clamps change no finite result. They keep the cube, and the gradient, from overflowing.
    x = x.maximum(-_GELU_REACH)
    if approximate == "none":
        return x * (((x * math.sqrt(0.5)).erf() + 1) * 0.5)
    z = x.minimum(_GELU_REACH)
    return x * (z * (z * z * (_GELU_SLOPE * _GELU_CUBIC) + _GELU_SLOPE)).sigmoid()


@operator(oracle=lambda x, scale=MICRO: np.exp(x), samples=_to_any_scale(_exp_samples), scaled="own")
def exp(x: Tensor, scale: Scale = MICRO) -> Tensor:
    return x.exp() if x.dtype.is_float else fixed.exp(x, scale)


@operator(oracle=lambda x, scale=MICRO: np.log(x), samples=_to_any_scale(_log_samples), scaled="own")
def log(x: Tensor, scale: Scale = MICRO) -> Tensor:
    return x.log() if x.dtype.is_float else fixed.log(x, scale)


@operator(
    oracle=lambda x, scale=MICRO: np.vectorize(math.erf, otypes=[float])(x),
    samples=_to_any_scale(_floats_and_fixed),
    scaled="own",
)
def erf(x: Tensor, scale: Scale = MICRO) -> Tensor:
    return x.erf() if x.dtype.is_float else fixed.erf(x, scale)


@operator(oracle=lambda x: np.logaddexp(x, 0), samples=_floats(-104, 104))
def softplus(x: Tensor) -> Tensor:
    """log(1 + e) is e for a tiny e, and log(e) for a huge one. In between, f64 keeps the digits of 1 + e."""
    e = x.minimum(21).exp()
    middle = (e.cast(DType.F64) + 1).log().cast(x.dtype)
    return where(x > 20, x, where(x < -20, e, middle))


@operator(
    oracle=lambda x, axis, scale=MICRO: np.exp(_true_log_softmax(x, axis)),
    samples=_to_any_scale(_softmax_samples),
    scaled="own",
)
def softmax(x: Tensor, axis: int = -1, scale: Scale = MICRO) -> Tensor:
    if not x.dtype.is_float:
        return fixed.softmax(x, axis, scale)
    x = scores_in_the_limit(x, axis)
    # A distance that overflows gives the weight 0, as the true one does.
    with builder_of(x).excusing(Hazard.FLOAT_OVERFLOW):
        distance = x - x.max(axis)
    weight = distance.exp()
    return weight * (1 / weight.sum(axis))


@operator(oracle=_true_log_softmax, samples=_rows)
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    distance = x - x.max(axis)
    weight, is_top = distance.exp(), distance == 0
    # The top's weight of 1 stays out of the sum, so that a result near 0 (a small loss) keeps its digits.
    others = accumulator(where(is_top, weight - 1, weight)).sum(axis)
    ties = is_top.cast(DType.F64).sum(axis) - 1
    return distance - _log1p((others + ties).maximum(0)).cast(x.dtype)


def _log1p(x: Tensor) -> Tensor:
    """In f64. The clamp changes no value: it shows an interval analysis how small the correction is."""
    total = x + 1
    return total.log() + ((x - (total - 1)) / total).maximum(-(2.0**-52)).minimum(2.0**-52)

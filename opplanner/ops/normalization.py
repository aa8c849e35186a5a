"""Operators that scale a row by its own size."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from opplanner.graph.operator import FLOATS_ONLY, Sample, operator
from opplanner.ir import Array, Tensor
from opplanner.numerics.axes import axes_from
from opplanner.ops.fixed_point import functions as fixed
from opplanner.ops.fixed_point.tables import MICRO

Epsilon = Annotated[float, Field(ge=0, le=1e38)]


class Standardized(NamedTuple):
    value: Tensor
    mean: Tensor
    inverse_deviation: Tensor


def standardized(x: Tensor, axes: list[int], epsilon: float) -> Standardized:
    """The variance comes from the very distances that it divides, which bounds the result's norm by √n."""
    mean = x.mean(axes)
    distance = x - mean
    inverse = _inverse_rms(distance, axes, epsilon)
    return Standardized(distance * inverse, mean, inverse)


def _inverse_rms(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    return 1 / ((x * x).mean(axes) + epsilon).sqrt()


def _true_rms_norm(x: Array, gamma: Array | None, axis: int, epsilon: float, scale: int = MICRO) -> Array:
    squares = np.square(x * 1.0).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    rms = np.sqrt(squares + epsilon)
    result: Array = x / np.where(rms == 0, 1, rms) * (1 if gamma is None else gamma)
    return result


def _true_layer_norm(x: Array, gamma: Array | None, beta: Array | None, axis: int, epsilon: float) -> Array:
    centred = x - x.mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    return _true_rms_norm(centred, gamma, axis, epsilon) + (0 if beta is None else beta)


def _true_l2_normalize(x: Array, axis: int, epsilon: float) -> Array:
    result: Array = x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), epsilon)
    return result


def _rows(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([rng.standard_normal((3, 37), np.float32)])
    yield Sample([rng.uniform(90, 110, (2, 3, 4)).astype(np.float32)], {"axis": 1, "epsilon": 0.5})
    yield Sample([rng.standard_normal((2, 5))])
    yield Sample([np.ones((), np.float32)], error="axis-out-of-range")
    yield Sample([np.array([1e30, -1e30], np.float32)], error="float-overflow")


def _rows_and_gains(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _rows(rng)
    x = rng.standard_normal((2, 3, 5), np.float32)
    yield Sample([x, rng.standard_normal((3, 5), np.float32)], {"axis": -2})
    yield Sample([x, np.ones(4, np.float32)], error="shape-mismatch")


def _layer_norm_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _rows_and_gains(rng)
    x, (gamma, beta) = rng.standard_normal((3, 21), np.float32), rng.standard_normal((2, 21), np.float32)
    yield Sample([x, gamma, beta])
    yield Sample([x, None, beta])
    stored = [(array * 1e6).astype(np.int64) for array in (x, gamma, beta)]
    yield Sample(stored[:1], {"epsilon": 0.5}, [10**6])
    yield Sample(stored, scales=[10**6] * 3)
    yield Sample(stored, scales=[10**6, 10**6, 1], error="scale-mismatch")
    yield Sample([np.array([2**40, -(2**40)])], error="integer-overflow")


@operator(oracle=_true_layer_norm, samples=_layer_norm_samples, scaled="own")
def layer_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    axis: int = -1,
    epsilon: Annotated[Epsilon, FLOATS_ONLY] = 1e-5,
) -> Tensor:
    if not x.dtype.is_float:
        return fixed.layer_norm(x, gamma, beta, axes_from(x, axis))
    y = standardized(x, axes_from(x, axis), epsilon).value
    y = y if gamma is None else y * gamma.broadcast(x.shape)
    return y if beta is None else y + beta.broadcast(x.shape)


def _rms_norm_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _rows_and_gains(rng)
    for reach, scale, epsilon in ((3, 1000, 1e-5), (2**62, 2**50, 0.5), (10**6, 1, 0.0)):
        x = rng.integers(-reach, reach, (3, 21)) >> np.array([[0], [20], [63]])
        yield Sample([x], {"epsilon": epsilon, "scale": 2**30}, [scale])
        yield Sample([x, rng.integers(-300, 300, 21)], {"epsilon": epsilon}, [scale, 100])


@operator(oracle=_true_rms_norm, samples=_rms_norm_samples, scaled="own")
def rms_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    axis: int = -1,
    epsilon: Epsilon = 1e-5,
    scale: fixed.Scale = MICRO,
) -> Tensor:
    if not x.dtype.is_float:
        return fixed.rms_norm(x, gamma, axes_from(x, axis), epsilon, scale)
    y = x * _inverse_rms(x, axes_from(x, axis), epsilon)
    return y if gamma is None else y * gamma.broadcast(x.shape)


@operator(oracle=_true_l2_normalize, samples=_rows)
def l2_normalize(
    x: Tensor, axis: int = -1, epsilon: Annotated[float, Field(ge=1e-15, le=1e15)] = 1e-12
) -> Tensor:
    """The floor goes under the root, where it also keeps the gradient of a zero row finite."""
    return x / (x * x).sum(axis).maximum(epsilon * epsilon).sqrt()

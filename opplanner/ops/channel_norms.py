"""Normalisation by channel, and the statistics of a layer norm."""

import numpy as np
from pydantic import PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import Array, DType, Tensor, builder_of
from opplanner.numerics.axes import axes_from
from opplanner.ops.normalization import Epsilon, standardized
from opplanner.shapes import show_shape

_IMAGE, _GAINS = reals(2, 6, 3, 5), reals(6, lo=0.1)


def _per_channel(x: Tensor, *parameters: Tensor) -> list[Tensor]:
    """The parameters, shaped to broadcast along axis 1. A vector is a batch with one channel."""
    channels = x.shape[1] if x.rank > 1 else 1
    for parameter in parameters:
        message = f"Shape {show_shape(parameter.shape)} must match the channels of {show_shape(x.shape)}"
        builder_of(x).require_equal(parameter.count(), channels, message, "Put the channels on axis 1.")
    return [
        (p.cast(x.dtype) if p.dtype.is_float else p).reshape([channels] + [1] * (x.rank - 2))
        for p in parameters
    ]


def _by_statistics(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
) -> Array:
    y: Array = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + epsilon) * gamma + beta
    return np.moveaxis(y, -1, 1)


@operator(
    oracle=_by_statistics,
    samples=cases(
        good(_IMAGE, _GAINS, reals(6), reals(6), _GAINS),
        good(reals(3, 6), _GAINS, reals(6), reals(6), _GAINS, epsilon=0.5),
        bad("shape-mismatch", _IMAGE, _GAINS, reals(6), reals(5), _GAINS),
        bad("invalid-domain", [[1.0]], [1.0], [0.0], [0.0], [-1.0]),
    ),
    floats="mixed",
)
def batch_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, epsilon: Epsilon = 1e-5
) -> Tensor:
    gamma, beta, mean, variance = _per_channel(x, gamma, beta, mean, variance)
    return (x - mean) * (gamma / (variance + epsilon).sqrt()) + beta


def _by_groups(x: Array, gamma: Array, beta: Array, groups: int | None, epsilon: float) -> Array:
    rows = x.reshape(len(x), groups or x.shape[1], -1)
    scores = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + epsilon)
    y: Array = np.moveaxis(scores.reshape(x.shape), 1, -1) * gamma + beta
    return np.moveaxis(y, -1, 1)


@operator(
    oracle=_by_groups,
    samples=cases(
        good(_IMAGE, _GAINS, reals(6)),
        good(_IMAGE, _GAINS, reals(6), groups=2, epsilon=0.5),
        bad("shape-mismatch", _IMAGE, _GAINS, reals(6), groups=4),
    ),
)
def group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, groups: PositiveInt | None = None, epsilon: Epsilon = 1e-5
) -> Tensor:
    channels = x.shape[x.axis(1)]
    count = groups or channels or 1
    message = f"The {channels} channels must make {count} equal groups"
    builder_of(x).require_equal(channels % count, 0, message, "Choose a number of groups that divides them.")
    rows = x.reshape([x.shape[0], count, channels // count * x.count(range(2, x.rank))])
    gamma, beta = _per_channel(x, gamma, beta)
    return standardized(rows, [2], epsilon).value.reshape(x.shape) * gamma + beta


def _statistics(x: Array, axis: int, epsilon: float) -> tuple[Array, Array]:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@operator(
    oracle=_statistics,
    samples=cases(good(_IMAGE), good(_IMAGE, axis=1, epsilon=0.5), bad("axis-out-of-range", _IMAGE, axis=4)),
    floats="stored",
    results=2,
)
def layer_statistics(x: Tensor, axis: int = -1, epsilon: Epsilon = 1e-5) -> tuple[Tensor, Tensor]:
    _, mean, inverse_deviation = standardized(x.cast(DType.F32), axes_from(x, axis), epsilon)
    return mean, inverse_deviation

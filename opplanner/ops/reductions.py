"""Reductions over a whole tensor, or over axes with ONNX's meaning."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opplanner.graph.operator import Operator, Sample, operator
from opplanner.graph.sampling import Samples
from opplanner.ir import (
    Array,
    DType,
    Hazard,
    Prim,
    Tensor,
    accumulator,
    as_real,
    bounds_of,
    builder_of,
    reduce_along,
    sliced,
    where,
)
from opplanner.ir.kinks import Kink, at_kink
from opplanner.numerics.axes import reduced_axes

Axes: TypeAlias = int | list[int] | None
Reduction: TypeAlias = Callable[[Tensor, list[int]], Tensor]

_NOTHING = Sample([np.ones((2, 0), np.float32)], error="empty-reduction")


def _wholes(*more: Sample) -> Samples:
    def samples(rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample([rng.standard_normal((3, 37), np.float32)])
        yield Sample([rng.standard_normal((), np.float32)])
        yield Sample([rng.integers(-(10**9), 10**9, (2, 3, 4))], scales=[1000])
        yield Sample([np.ones(2, bool)], error="type-mismatch")
        yield from more

    return samples


def _float_axes(rng: np.random.Generator, lo: float) -> Iterator[Sample]:
    x = rng.uniform(lo, 2, (3, 4, 19)).astype(np.float32)
    yield Sample([x])
    yield Sample([x], {"axes": [-1]})
    yield Sample([x], {"axes": [0, 2, -1], "keepdims": False})
    yield Sample([x.astype(np.float64)], {"axes": [1]})
    yield Sample([x], {"axes": [3]}, error="axis-out-of-range")


def _along_axes(*more: Sample, lo: float = -2, integers: bool = True) -> Samples:
    def samples(rng: np.random.Generator) -> Iterator[Sample]:
        yield from _float_axes(rng, lo)
        x = rng.uniform(lo, 2, (3, 5)).astype(np.float32)
        yield Sample([x, np.array([0])], {"axes": [1]})
        yield Sample([x], {"noop_with_empty_axes": True})
        if integers:
            yield Sample([rng.integers(-9, 9, (3, 5))], {"axes": [1]})
        yield from more

    return samples


def _variance_samples(rng: np.random.Generator) -> Iterator[Sample]:
    yield from _float_axes(rng, -2)
    yield Sample([10_000 + rng.standard_normal(777, np.float32)], {"bessel": True})
    yield Sample([np.ones(1, np.float32)], {"bessel": True}, error="too-few-elements")
    yield _NOTHING


def _positions(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([rng.standard_normal((3, 37), np.float32)], {"axis": -1})
    yield Sample([rng.integers(0, 3, (9, 4))], {"keepdims": False})
    yield Sample([rng.integers(0, 3, (9, 4))], {"select_last_index": True})
    yield Sample(_NOTHING.inputs, {"axis": 1}, error="empty-reduction")


def _numpy_axes(axes: Any, noop_with_empty_axes: bool, x: Array) -> tuple[int, ...] | None:
    named = {int(axis) % x.ndim for axis in np.ravel([] if axes is None else axes)}
    return tuple(named) if named or noop_with_empty_axes else None


def _onnx_reduction(
    formula: Callable[..., Any], samples: Samples, scaled: Sequence[str] = ()
) -> Callable[[Reduction], Operator]:
    """Give a reduction ONNX's signature. `formula` is its oracle, and takes NumPy's `axis` and `keepdims`."""

    def oracle(x: Array, axes: Axes, keepdims: bool, noop_with_empty_axes: bool, axes_input: Any) -> Any:
        axis = _numpy_axes(axes if axes_input is None else axes_input, noop_with_empty_axes, x)
        return formula(x, axis=axis, keepdims=keepdims)

    def declare(reduction: Reduction) -> Operator:
        def define(
            x: Tensor,
            axes: Axes = None,
            keepdims: bool = True,
            noop_with_empty_axes: bool = False,
            *,
            axes_input: Tensor | None = None,
        ) -> Tensor:
            reduced = reduced_axes(x, axes, noop_with_empty_axes, axes_input)
            result = reduction(x, reduced)
            return result if keepdims else result.squeeze(reduced)

        return operator(oracle=oracle, samples=samples, name=reduction.__name__, scaled=tuple(scaled))(define)

    return declare


def _sum(x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes) if axes else x


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    """Narrow integers are summed in 64 bits, since only their mean has to fit."""
    if not axes:
        return x
    wide = x.cast(DType.I64) if x.dtype.is_integer and x.dtype.bits < 64 else x
    return wide.mean(axes).cast(x.dtype)


def _extreme(x: Tensor, prim: Prim, axes: list[int]) -> Tensor:
    if x.dtype is not DType.BOOL:
        return reduce_along(prim, x, axes)
    return reduce_along(prim, x.cast(DType.U8), axes).cast(DType.BOOL)


def _position_of(best: Tensor, x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    """A NaN counts as the extreme, as it does in NumPy."""
    found = (x == best) | x.is_nan() if x.dtype.is_float else x == best
    index = x.iota(x.shape, x.axis(axis))
    position = where(found, index, 0).max(axis) if last else where(found, index, x.count(axis) - 1).min(axis)
    return position if keepdims else position.squeeze(axis)


def _true_position(pick: Callable[..., Any]) -> Callable[..., Any]:
    def oracle(x: Array, axis: int, keepdims: bool, select_last_index: bool) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - pick(np.flip(x, axis), axis, keepdims=keepdims)
        return pick(x, axis, keepdims=keepdims)

    return oracle


@operator(
    oracle=lambda x: np.reshape(x.sum(), 1),
    samples=_wholes(Sample(_NOTHING.inputs), Sample([np.array([2**62, 2**62])], error="integer-overflow")),
    scaled=("x",),
)
def sum_all(x: Tensor) -> Tensor:
    return x.sum().reshape([1])


@operator(oracle=lambda x: np.reshape(x.mean(), 1), samples=_wholes(_NOTHING), scaled=("x",))
def mean_all(x: Tensor) -> Tensor:
    return _mean(x, x.axes(None)).reshape([1])


@operator(oracle=lambda x: np.reshape(np.fmax.reduce(x, None), 1), samples=_wholes(_NOTHING), scaled=("x",))
def max_all(x: Tensor) -> Tensor:
    flat = x.reshape([x.count()])
    if not x.dtype.is_float:
        return flat.max()
    missing = flat.is_nan()
    # Where all are NaN the first stands for them, so that a hazard which made them is still reported.
    first = sliced(flat, 0, 0, bounds_of(x).minimum(x.count(), 1)).max()
    return where(missing.cast(DType.I32).min() > 0, first, where(missing, -math.inf, flat).max())


@_onnx_reduction(np.mean, _along_axes(_NOTHING), ["x"])
def reduce_mean(x: Tensor, axes: list[int]) -> Tensor:
    return _mean(x, axes)


@_onnx_reduction(np.sum, _along_axes(Sample(_NOTHING.inputs)), ["x"])
def reduce_sum(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(x, axes)


@_onnx_reduction(np.max, _along_axes(_NOTHING, Sample([np.eye(2, 3, dtype=bool)], {"axes": [0]})), ["x"])
def reduce_max(x: Tensor, axes: list[int]) -> Tensor:
    return _extreme(x, Prim.REDUCE_MAX, axes)


@_onnx_reduction(np.min, _along_axes(_NOTHING, Sample([~np.eye(2, 3, dtype=bool)], {"axes": [0]})), ["x"])
def reduce_min(x: Tensor, axes: list[int]) -> Tensor:
    return _extreme(x, Prim.REDUCE_MIN, axes)


@_onnx_reduction(np.prod, _along_axes(Sample(_NOTHING.inputs)))
def reduce_prod(x: Tensor, axes: list[int]) -> Tensor:
    return reduce_along(Prim.REDUCE_PROD, accumulator(x), axes).cast(x.dtype)


@_onnx_reduction(lambda x, **how: np.sum(np.abs(x), **how), _along_axes(), ["x"])
def reduce_l1(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(abs(x), axes)


@_onnx_reduction(lambda x, **how: np.sum(np.square(x), **how), _along_axes())
def reduce_sum_square(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(x * x, axes)


@_onnx_reduction(lambda x, **how: np.sqrt(np.sum(np.square(x * 1.0), **how)), _along_axes(), ["x"])
def reduce_l2(x: Tensor, axes: list[int]) -> Tensor:
    real = as_real(x)
    return at_kink(Kink.NORM, Prim.SQRT, _sum(real * real, axes)).cast(x.dtype)


@_onnx_reduction(
    lambda x, **how: np.log(np.sum(x * 1.0, **how)),
    _along_axes(
        Sample([np.arange(1, 9)]),
        Sample([np.zeros(2, np.float32)], error="invalid-domain"),
        lo=0.1,
        integers=False,
    ),
)
def reduce_log_sum(x: Tensor, axes: list[int]) -> Tensor:
    return _sum(as_real(x), axes).log().cast(x.dtype)


@_onnx_reduction(lambda x, **how: np.logaddexp.reduce(x * 1.0, **how), _along_axes(_NOTHING))
def reduce_log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    real = as_real(x)
    top = real.max(axes)
    # A distance that overflows weighs 0, as the true one does. NaN needs an infinite top, which wins.
    with builder_of(x).excusing(Hazard.FLOAT_OVERFLOW, Hazard.INVALID_OPERATION):
        distance = real - top
    return where(abs(top) == math.inf, top, top + distance.exp().sum(axes).log()).cast(x.dtype)


@operator(
    oracle=lambda x, axes, keepdims, bessel: np.var(
        x, _numpy_axes(axes, False, x), ddof=int(bessel), keepdims=keepdims
    ),
    samples=_variance_samples,
)
def reduce_variance(x: Tensor, axes: Axes = None, keepdims: bool = True, bessel: bool = False) -> Tensor:
    reduced = reduced_axes(x, axes)
    freedom = bounds_of(x).maximum(x.count(reduced) - int(bessel), 1)
    result = (reduce_along(Prim.REDUCE_M2, accumulator(x), reduced) / freedom).cast(x.dtype)
    return result if keepdims else result.squeeze(reduced)


@operator(oracle=_true_position(np.argmax), samples=_positions, scaled="own")
def arg_max(x: Tensor, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return _position_of(x.max(axis), x, axis, keepdims, select_last_index)


@operator(oracle=_true_position(np.argmin), samples=_positions, scaled="own")
def arg_min(x: Tensor, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return _position_of(x.min(axis), x, axis, keepdims, select_last_index)

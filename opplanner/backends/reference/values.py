"""The value of each primitive."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opplanner.ir import Array, DType, Prim, Var
from opplanner.ir.primitives import POINTWISE, SCATTERS
from opplanner.ir.views import MOVES, move
from opplanner.numerics import arrays, order
from opplanner.numerics.scatters import scatter
from opplanner.shapes import evaluate, evaluate_shape

Matmul: TypeAlias = Callable[[Array, Array], Array]
Rule: TypeAlias = Callable[[Var, Sequence[Array], Mapping[str, int]], Array]

_BLOCK = 1 << 14  # accumulators that stay in cache through a chain


def compute(var: Var, operands: Sequence[Array], sizes: Mapping[str, int], matmul: Matmul) -> Array:
    """Any primitive but INPUT. The caller has ruled out faults, and silences NumPy's warnings."""
    if var.prim is Prim.MATMUL:
        return matmul(*operands) if var.dtype.is_float else np.matmul(operands[0], operands[1])
    return RULES[var.prim](var, operands, sizes)


def fma_chains(a: Array, b: Array) -> Array:
    """The f32 matrix product."""
    result = np.zeros((*a.shape[:-1], b.shape[-1]), np.float32)
    rows = max(_BLOCK // max(math.prod(a.shape[:-2]) * b.shape[-1], 1), 1)
    for start in range(0, a.shape[-2], rows):
        left, total = a[..., start : start + rows, :], result[..., start : start + rows, :]
        for k in range(a.shape[-1]):
            total = arrays.fma(left[..., k, None], b[..., k, None, :], total)
        result[..., start : start + rows, :] = total
    return result


def canonical(x: Array) -> Array:
    """A copy for the caller to own, with one kind of NaN."""
    result = np.array(x, order="C")
    if DType.of(x).is_float:
        result[np.isnan(result)] = np.nan
    return result


def _extreme(x: Array, highest: bool) -> Array:
    dtype = DType.of(x)
    pick = np.maximum if highest else np.minimum
    if not dtype.is_float:
        return np.asarray(pick.reduce(x, -1, initial=dtype.lowest if highest else dtype.highest))
    result = pick.reduce(x, -1, initial=-np.inf if highest else np.inf)
    winning_zero = ((x == 0) & (np.signbit(x) != highest)).any(-1)
    zero = np.where(winning_zero == highest, 0.0, -0.0).astype(x.dtype)
    return np.where(result == 0, zero, result)


def _reduction(of_rows: Callable[[Array], Array]) -> Rule:
    return lambda var, xs, _: np.expand_dims(of_rows(np.moveaxis(xs[0], var.axis, -1)), var.axis)


def _scatter(var: Var, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    return scatter(var.prim, operands[0], operands[1], var.axis, evaluate(var.shape[var.axis], sizes))


RULES: dict[Prim, Rule] = {
    Prim.CONSTANT: lambda var, *_: var.array,
    Prim.SIZES: lambda var, _, sizes: np.array(
        evaluate_shape(var.array.flat, sizes), var.dtype.numpy
    ).reshape(var.array.shape),
    Prim.IOTA: lambda var, _, sizes: np.arange(evaluate(var.shape[0], sizes), dtype=np.int64),
    **dict.fromkeys(MOVES, move),
    **dict.fromkeys(POINTWISE, lambda var, xs, _: arrays.apply(var.prim, *xs)),
    Prim.CAST: lambda var, xs, _: arrays.cast(xs[0], var.dtype),
    Prim.REDUCE_SUM: _reduction(lambda x: order.total(x) if x.dtype.kind == "f" else x.sum(-1, x.dtype)),
    Prim.REDUCE_PROD: _reduction(lambda x: order.product(x) if x.dtype.kind == "f" else x.prod(-1, x.dtype)),
    Prim.REDUCE_MAX: _reduction(lambda x: _extreme(x, highest=True)),
    Prim.REDUCE_MIN: _reduction(lambda x: _extreme(x, highest=False)),
    Prim.REDUCE_M2: _reduction(order.squared_deviations),
    # The chain starts from +0, which a leading −0 does not survive.
    Prim.CUMSUM: lambda var, xs, _: np.cumsum(xs[0] + xs[0].dtype.type(0), var.axis, var.dtype.numpy),
    Prim.ARGSORT: lambda var, xs, _: np.argsort(xs[0], var.axis, kind="stable").astype(np.int64),
    **dict.fromkeys(SCATTERS, _scatter),
}

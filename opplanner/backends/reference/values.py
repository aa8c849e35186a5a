"""The value of each primitive."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opplanner.ir import Array, DType, Prim, Var
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.views import MOVES, move
from opplanner.numerics import arrays, order
from opplanner.shapes import evaluate, evaluate_shape

Matmul: TypeAlias = Callable[[Array, Array], Array]

_BLOCK = 1 << 14  # accumulators that stay in cache through a chain


def compute(var: Var, operands: Sequence[Array], sizes: Mapping[str, int], matmul: Matmul) -> Array:
    """Any primitive but INPUT. The caller has ruled out faults, and silences NumPy's warnings."""
    if var.prim in MOVES:
        return move(var, operands, sizes)
    if var.prim is Prim.CAST:
        return arrays.cast(operands[0], var.dtype)
    if var.prim in POINTWISE:
        return arrays.apply(var.prim, *operands)
    match var.prim:
        case Prim.CONSTANT:
            return var.array
        case Prim.SIZES:
            return np.array(evaluate_shape(var.array.flat, sizes), var.dtype.numpy).reshape(var.array.shape)
        case Prim.IOTA:
            return np.arange(evaluate(var.shape[0], sizes), dtype=np.int64)
        case Prim.MATMUL:
            return matmul(*operands) if var.dtype.is_float else np.matmul(operands[0], operands[1])
        case Prim.CUMSUM:
            # The chain starts from +0, which a leading −0 does not survive.
            return np.cumsum(operands[0] + operands[0].dtype.type(0), var.axis, var.dtype.numpy)
        case _:
            reduced = _REDUCTIONS[var.prim](np.moveaxis(operands[0], var.axis, -1))
            return np.expand_dims(reduced, var.axis)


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


_REDUCTIONS: dict[Prim, Callable[[Array], Array]] = {
    Prim.REDUCE_SUM: lambda x: order.total(x) if x.dtype.kind == "f" else x.sum(-1, x.dtype),
    Prim.REDUCE_PROD: lambda x: order.product(x) if x.dtype.kind == "f" else x.prod(-1, x.dtype),
    Prim.REDUCE_MAX: lambda x: _extreme(x, highest=True),
    Prim.REDUCE_MIN: lambda x: _extreme(x, highest=False),
    Prim.REDUCE_M2: order.squared_deviations,
}

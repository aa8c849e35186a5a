"""The error of matrix products, each output of which is one fma chain."""

from itertools import pairwise

import numpy as np

from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.rules.constants import Weights
from opplanner.analysis.roundoff.state import (
    EXACT,
    NO_ROUNDING,
    UNBOUNDED,
    ErrorBound,
    ErrorState,
    Propagation,
    Rounding,
    uniform,
)
from opplanner.ir import Array, DType, Prim
from opplanner.numerics.rounding import SLACK, compounded, half_ulps, underflow

_BLOCKS = 32  # a chain is bounded in this many stretches, each by the partial sum at its end


def matmul(out: ErrorState, a: ErrorState, b: ErrorState, length: int, ranges: Ranges) -> Propagation:
    """For chains of up to `length` terms."""
    if not length:
        return Propagation(NO_ROUNDING, lambda a, b: EXACT)
    left, right = (_sizes(x, ranges, x.var in out.leeway.unsure) for x in (a, b))
    edges = sorted({length * block // _BLOCKS for block in range(_BLOCKS + 1)})
    slack = SLACK + compounded(length, DType.F64)
    rows, columns = _row_sum(left, length) * slack, _row_sum(right.T, length) * slack
    if (row_sum := ranges.row_sum(a.var, -1)) is not None:
        rows = min(rows, row_sum * SLACK)
    partial = np.minimum(_partial_sums(left, right, edges) * slack, rows * b.size * slack)
    size = float(partial[-1].max())

    def carry(a: ErrorState, b: ErrorState) -> ErrorBound:
        if not ((a.finite or b.keeps_sign) and (b.finite or a.keeps_sign)):
            return UNBOUNDED
        floor_a, floor_b = a.bound.floor_up_to(a.size), b.bound.floor_up_to(b.size)
        from_a = min(a.error * columns, floor_a * columns + a.bound.relative * size)
        from_b = min(b.error * rows, floor_b * rows + b.bound.relative * size)
        both = min(length * a.error, length * floor_a + a.bound.relative * rows) * b.error
        return uniform(from_a + from_b + both)

    dtype, quantum = out.var.dtype, a.quantum * b.quantum
    if not dtype.is_float:
        return Propagation(NO_ROUNDING, carry)
    single = length == 1 and a.odd_part * b.odd_part < 2**dtype.precision
    if quantum >= dtype.smallest_subnormal and (single or size <= quantum * 2**dtype.precision):
        return Propagation(NO_ROUNDING, carry)
    relative, floor = compounded(length, dtype), length * underflow(dtype)
    if out.leeway.varies:
        absolute = (out.leeway.sum_error(dtype, length) * size + 2 * floor) * SLACK
        return Propagation(Rounding(absolute, absolute), carry)
    steps = half_ulps((partial + floor) * (1 + relative), dtype)
    absolute = float((np.diff(edges).astype(np.float64) @ steps).max()) * SLACK
    return Propagation(Rounding(absolute, absolute), carry)


def _row_sum(sizes: Array, length: int) -> float:
    return float(sizes.sum(1, np.float64).max()) * (length if sizes.shape[1] == 1 else 1)


def _partial_sums(left: Array, right: Array, edges: list[int]) -> Array:
    """[stretch, output]: Σ|a||b| up to the end of each stretch. Outputs of the thinner operand are merged."""
    if left.shape[0] > right.shape[1]:
        left, right = right.T, left.T
    weights = left.max(0).astype(np.float64)
    if weights.size == right.shape[0] == 1:
        return np.outer(np.array(edges[1:], np.float64) * weights, right)
    weights = np.broadcast_to(weights, edges[-1])
    right = np.broadcast_to(right, (edges[-1], right.shape[1]))
    return np.cumsum([weights[start:end] @ right[start:end] for start, end in pairwise(edges)], 0)


def _sizes(x: ErrorState, ranges: Ranges, is_unsure: bool) -> Array:
    """Bounds |x| by position in its last two axes: a matrix that broadcasts against them."""
    weights = Weights.of(x.var.operands[0] if x.var.prim is Prim.BROADCAST else x.var)
    if weights and x.var.dtype.is_float and not is_unsure:
        sizes = np.abs(weights.array())
    else:
        lo, hi = ranges.channels(x.var)
        sizes = np.maximum(np.abs(lo), np.abs(hi)) * (1 if x.var.dtype.is_float else SLACK)
    sizes = np.atleast_2d(sizes)
    if sizes.ndim > 2:
        sizes = sizes.max(tuple(range(sizes.ndim - 2)), initial=0)
    return np.asarray(np.fmin(sizes, x.size, out=sizes)) if sizes.size else np.zeros((1, 1))

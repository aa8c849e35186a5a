"""Sums, products, squared deviations and matrix products, in the order of `arithmetic.order`."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opplanner.analysis.roundoff.drift import (
    NO_ROUNDING,
    SLACK,
    UNBOUNDED,
    Drift,
    Rounding,
    Value,
    flat,
    half_ulp,
    underflow,
    unit_roundoff,
)
from opplanner.arithmetic import order
from opplanner.ir import Array, DType, Prim

_U64 = unit_roundoff(DType.F64)
_BLOCKS = 32  # a chain is bounded in this many stretches, each by the partial sum at its end


class Step(NamedTuple):
    """A primitive's own rounding, and how its operands' errors pass through it."""

    rounding: Rounding
    carry: Callable[..., Drift]  # of the operands, of which at least one is inexact


def compounded(roundings: float, dtype: DType) -> float:
    """The relative error after this many roundings."""
    return math.expm1(roundings * unit_roundoff(dtype)) * SLACK


def total(out: Value, x: Value, fewest: int, most: int) -> Step:
    """REDUCE_SUM or CUMSUM of `fewest` to `most` terms."""
    one_sign = x.lo >= 0 or x.hi <= 0

    def carry(x: Value) -> Drift:
        absolute, floor, root, relative = x.drift
        if one_sign:
            return Drift(most * absolute, most * floor, math.sqrt(most) * root, relative)
        return flat(most * absolute)

    size = most * x.size * SLACK
    depth = order.chain_depth(most) if out.var.prim is Prim.REDUCE_SUM else max(most - 1, 0)
    if not out.var.dtype.is_float or not depth or size <= x.quantum * 2**DType.F64.precision:
        return Step(NO_ROUNDING, carry)
    relative = compounded(depth, DType.F64)
    absolute = relative * size + underflow(DType.F64)
    return Step(Rounding(absolute, 0.0, relative) if one_sign else Rounding(absolute, absolute), carry)


def product(out: Value, x: Value, fewest: int, most: int) -> Step:
    def largest(size: float, missing: int) -> float:
        return math.pow(size * SLACK, max((most if size * SLACK > 1 else fewest) - missing, 0))

    def carry(x: Value) -> Drift:
        return flat(most * x.error * largest(x.size + x.error, 1)) if x.finite else UNBOUNDED

    if not out.var.dtype.is_float or most < 2:
        return Step(NO_ROUNDING, carry)
    fits = math.log2(max(x.span, 1)) * most < DType.F64.precision - 1
    if fits and math.log2(min(x.quantum, 1)) * most >= math.log2(DType.F64.smallest_subnormal):
        return Step(NO_ROUNDING, carry)
    # A partial product that underflows is then multiplied by the other factors.
    relative = compounded(most, DType.F64)
    floor = most * underflow(DType.F64) * largest(max(x.size, 1.0), 0) * (1 + relative) * 2
    return Step(Rounding(relative * largest(x.size, 0) + floor, floor, relative), carry)


def squared_deviations(out: Value, x: Value, fewest: int, most: int) -> Step:
    """The result is the squared length of a vector: of the distances within tiles, and between their means.

    Errors in the input and in the running means move that vector, and so its length, by a bounded distance.
    """

    tiles = max(-(-most // order.MOMENT_TILE), 1)
    levels = (tiles - 1).bit_length()
    depth = order.chain_depth(min(most, order.MOMENT_TILE))
    mean_error = (depth + 2 + 8 * levels) * (_U64 * x.size + underflow(DType.F64))
    own = mean_error * math.sqrt(most * (1 + levels)) * SLACK
    relative = compounded(depth + 8 + 2 * levels, DType.F64)
    lost = 4 * most * (1 + levels) * underflow(DType.F64)
    floor = own * (3 * math.sqrt(out.size + lost) + own) * SLACK + lost
    rounding = Rounding(floor + 2 * relative * out.size, floor, 2 * relative)

    def carry(x: Value) -> Drift:
        distance = math.sqrt(most) * x.error
        length = math.sqrt(out.size + rounding.absolute)
        return Drift(distance * (2 * length + distance), distance * distance, 2 * distance)

    return Step(rounding if most > 1 else NO_ROUNDING, carry)


REDUCTIONS: dict[Prim, Callable[[Value, Value, int, int], Step]] = {
    Prim.REDUCE_SUM: total,
    Prim.CUMSUM: total,
    Prim.REDUCE_PROD: product,
    Prim.REDUCE_M2: squared_deviations,
}


def matmul(out: Value, a: Value, b: Value, length: int, sizes: tuple[Array, Array], row_sum: float) -> Step:
    """Chains of up to `length` terms.

    `sizes` bound |a| and |b| as matrices that broadcast against them, and `row_sum` bounds Σ|a| in a row.
    """
    if not length:
        return Step(NO_ROUNDING, lambda a, b: flat(0.0))
    left, right = sizes
    edges = sorted({length * block // _BLOCKS for block in range(_BLOCKS + 1)})
    slack = SLACK + compounded(length, DType.F64)
    rows, columns = _row_sum(left, length) * slack, _row_sum(right.T, length) * slack
    rows = min(rows, row_sum)
    partial = np.minimum(_partial_sums(left, right, edges) * slack, rows * b.size * slack)
    size = float(partial[-1].max())

    def carry(a: Value, b: Value) -> Drift:
        if not ((a.finite or b.keeps_sign) and (b.finite or a.keeps_sign)):
            return UNBOUNDED
        floor_a, floor_b = a.drift.floor_up_to(a.size), b.drift.floor_up_to(b.size)
        from_a = min(a.error * columns, floor_a * columns + a.drift.relative * size)
        from_b = min(b.error * rows, floor_b * rows + b.drift.relative * size)
        both = min(length * a.error, length * floor_a + a.drift.relative * rows) * b.error
        return flat(from_a + from_b + both)

    dtype, quantum = out.var.dtype, a.quantum * b.quantum
    if not dtype.is_float:
        return Step(NO_ROUNDING, carry)
    single = length == 1 and a.span * b.span < 2**dtype.precision
    if quantum >= dtype.smallest_subnormal and (single or size <= quantum * 2**dtype.precision):
        return Step(NO_ROUNDING, carry)
    relative, floor = compounded(length, dtype), length * underflow(dtype)
    steps = half_ulps((partial + floor) * (1 + relative), dtype)
    absolute = float((np.diff(edges).astype(np.float64) @ steps).max()) * SLACK
    return Step(Rounding(absolute, absolute), carry)


def half_ulps(sizes: Array, dtype: DType) -> Array:
    """`half_ulp` of each size, or of a hair less, where a little over a power of two moves back to it."""
    binade = np.ldexp(0.5, np.frexp(sizes)[1])
    step = binade * unit_roundoff(dtype)
    bound = np.maximum(np.clip(sizes - binade, step / 2, step), half_ulp(0.0, dtype))
    return np.where(sizes < np.inf, np.minimum(bound, sizes), np.inf)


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

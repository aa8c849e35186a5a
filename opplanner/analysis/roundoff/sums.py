"""Sums, products and squared deviations, in the order of `numerics.order`."""

import math
from collections.abc import Callable

from opplanner.analysis.roundoff.state import (
    NO_ROUNDING,
    UNBOUNDED,
    ErrorBound,
    ErrorState,
    Propagation,
    Rounding,
    uniform,
)
from opplanner.ir import DType, Prim
from opplanner.numerics import order
from opplanner.numerics.rounding import SLACK, compounded, underflow, unit_roundoff

_U64 = unit_roundoff(DType.F64)


def total(out: ErrorState, x: ErrorState, fewest: int, most: int) -> Propagation:
    """REDUCE_SUM or CUMSUM of `fewest` to `most` terms."""
    one_sign = x.lo >= 0 or x.hi <= 0

    def carry(x: ErrorState) -> ErrorBound:
        absolute, floor, root, relative = x.bound
        if one_sign:
            return ErrorBound(most * absolute, most * floor, math.sqrt(most) * root, relative)
        return uniform(most * absolute)

    size = most * x.size * SLACK
    depth = order.chain_depth(most) if out.var.prim is Prim.REDUCE_SUM else max(most - 1, 0)
    if not out.var.dtype.is_float or not depth or size <= x.quantum * 2**DType.F64.precision:
        return Propagation(NO_ROUNDING, carry)
    relative = compounded(depth, DType.F64)
    absolute = relative * size + underflow(DType.F64)
    return Propagation(Rounding(absolute, 0.0, relative) if one_sign else Rounding(absolute, absolute), carry)


def product(out: ErrorState, x: ErrorState, fewest: int, most: int) -> Propagation:
    def largest(size: float, missing: int) -> float:
        return math.pow(size * SLACK, max((most if size * SLACK > 1 else fewest) - missing, 0))

    def carry(x: ErrorState) -> ErrorBound:
        return uniform(most * x.error * largest(x.size + x.error, 1)) if x.finite else UNBOUNDED

    if not out.var.dtype.is_float or most < 2:
        return Propagation(NO_ROUNDING, carry)
    fits = math.log2(max(x.odd_part, 1)) * most < DType.F64.precision - 1
    if fits and math.log2(min(x.quantum, 1)) * most >= math.log2(DType.F64.smallest_subnormal):
        return Propagation(NO_ROUNDING, carry)
    # A partial product that underflows is then multiplied by the other factors.
    relative = compounded(most, DType.F64)
    floor = most * underflow(DType.F64) * largest(max(x.size, 1.0), 0) * (1 + relative) * 2
    return Propagation(Rounding(relative * largest(x.size, 0) + floor, floor, relative), carry)


def squared_deviations(out: ErrorState, x: ErrorState, fewest: int, most: int) -> Propagation:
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

    def carry(x: ErrorState) -> ErrorBound:
        distance = math.sqrt(most) * x.error
        length = math.sqrt(out.size + rounding.absolute)
        return ErrorBound(distance * (2 * length + distance), distance * distance, 2 * distance)

    return Propagation(rounding if most > 1 else NO_ROUNDING, carry)


REDUCTIONS: dict[Prim, Callable[[ErrorState, ErrorState, int, int], Propagation]] = {
    Prim.REDUCE_SUM: total,
    Prim.CUMSUM: total,
    Prim.REDUCE_PROD: product,
    Prim.REDUCE_M2: squared_deviations,
}

"""A sum divided by its own count, or by the sum of its own weights, passes its terms' errors on just once.

Step by step, the longest sum would be divided by the smallest count.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from opplanner.analysis.roundoff.state import ErrorState
from opplanner.ir import DType, Prim, Var
from opplanner.numerics import order
from opplanner.numerics.rounding import SLACK, STEP_ERROR, compounded, unit_roundoff
from opplanner.shapes import Bounds, Size

Labels: TypeAlias = tuple[int | None, ...]
"""For each axis, which axis of the quotient it runs along. None for an axis of size 1."""

_SUMMED = -1
_MAX_COPIES = 16


class Average(NamedTuple):
    term: Var  # what is averaged
    passed: tuple[Var, ...]  # the product and the casts from there to the dividend
    relative: float  # what their roundings and the sum's add, against the term's size
    floor: float  # and what they add to the dividend by underflow

    def bounds(self, term: ErrorState, divisor: ErrorState) -> tuple[float, float]:
        """The size of the unrounded quotient, and its error beyond that of the term."""
        shift = divisor.relative_error
        if shift > 0.5 or not term.finite:
            return math.inf, math.inf
        lost = term.size * self.relative + 2 * self.floor / divisor.least_nonzero
        size = (term.size + lost) * SLACK
        return size * (1 + shift) * SLACK, (lost + size * shift) * SLACK


class _Source(NamedTuple):
    var: Var
    labels: Labels
    passed: tuple[Var, ...]  # the casts on the way


def average_of(quotient: Var, values: Mapping[Var, ErrorState], bounds: Bounds) -> Average | None:
    labels = tuple(None if size == 1 else axis for axis, size in enumerate(quotient.shape))
    total = _source(quotient.operands[0], labels)
    if total.var.prim is not Prim.REDUCE_SUM or not total.var.dtype.is_float:
        return None
    length = _length(total.var)
    terms = _summand(total)
    for divisor in _lower_bounds(_source(quotient.operands[1], labels), values):
        if divisor.var.prim is Prim.SIZES and divisor.var.array.size == 1:
            if bounds.le(length, divisor.var.array.item()):
                return _average(total.var.operands[0], total.passed, bounds.interval(length)[1], values)
        elif divisor.var.prim is Prim.REDUCE_SUM and _length(divisor.var) == length:
            weights = _summand(divisor)[:2]
            for weight, term in _weighted(terms.var, values.__getitem__):
                if _source(weight, terms.labels)[:2] == weights:
                    passed = (*total.passed, *terms.passed, terms.var)
                    return _average(term, passed, bounds.interval(length)[1], values)
    return None


def _average(
    term: Var, passed: tuple[Var, ...], count: int, values: Mapping[Var, ErrorState]
) -> Average | None:
    growth = 1 + 2 * compounded(order.chain_depth(count) + 1, DType.F64)
    floor = 0.0
    for var in passed:
        if values[var].overflowed:
            return None
        if (rounding := values[var].rounding).absolute:
            growth *= 1 + unit_roundoff(var.dtype) * (1 + 2**-20)
            floor += max(count, 1) * rounding.floor
    return Average(term, passed, (growth - 1) * SLACK + 2 * STEP_ERROR, floor * growth)


def _weighted(var: Var, value: Callable[[Var], ErrorState]) -> list[tuple[Var, Var]]:
    """The ways to read `var` as an exact weight of at least 0, times a term."""
    pairs = []
    if var.prim is Prim.MUL:
        pairs = [(var.operands[0], var.operands[1]), (var.operands[1], var.operands[0])]
    elif (
        var.prim is Prim.SELECT and (other := value(var.operands[2])).finite and not other.size + other.error
    ):
        pairs = [(var.operands[0], var.operands[1])]
    return [(w, term) for w, term in pairs if not value(w).error and value(w).lo >= 0 and value(w).finite]


def _lower_bounds(divisor: _Source, values: Mapping[Var, ErrorState]) -> list[_Source]:
    """What the real divisor is at least: itself, or what it floors or pads."""
    if divisor.var.prim not in (Prim.MAX, Prim.ADD):
        return [divisor]
    a, b = divisor.var.operands
    return [
        _source(x, divisor.labels)
        for x, other in ((a, b), (b, a))
        if divisor.var.prim is Prim.MAX or values[other].real_is_nonnegative
    ]


def _length(total: Var) -> Size:
    return total.operands[0].shape[total.axis]


def _summand(total: _Source) -> _Source:
    var, axis = total.var, total.var.axis
    summed = None if _length(var) == 1 else _SUMMED
    return _source(var.operands[0], (*total.labels[:axis], summed, *total.labels[axis + 1 :]))


def _source(var: Var, labels: Labels) -> _Source:
    """Looks through what, in real arithmetic, only copies `var`'s elements and keeps its axes apart."""
    passed: list[Var] = []
    for _ in range(_MAX_COPIES):
        if not var.operands:
            break
        before = var.operands[0]
        if var.prim is Prim.CAST and var.dtype.is_float:
            passed.append(var)
        elif var.prim is Prim.BROADCAST:
            labels = tuple(None if size == 1 else x for x, size in zip(labels, before.shape, strict=True))
        elif var.prim is Prim.TRANSPOSE:
            labels = tuple(labels[var.perm.index(axis)] for axis in range(len(labels)))
        elif var.prim is Prim.RESHAPE and _long_sizes(var) == _long_sizes(before):
            kept = (label for label, size in zip(labels, var.shape, strict=True) if size != 1)
            labels = tuple(None if size == 1 else next(kept) for size in before.shape)
        else:
            break
        var = before
    return _Source(var, labels, tuple(passed))


def _long_sizes(var: Var) -> list[Size]:
    return [size for size in var.shape if size != 1]

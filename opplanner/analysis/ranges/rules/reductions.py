"""Rules for reductions and running sums."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opplanner.analysis.leeway import LEAST_NORMAL, Leeway
from opplanner.analysis.ranges.facts.balls import Ball, row_sum_bound
from opplanner.analysis.ranges.facts.channels import Channels, box_of, by_channel, collapsed_ends
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, NEG_INF, POS_INF
from opplanner.analysis.ranges.facts.rounding import INF, tiny
from opplanner.analysis.ranges.facts.size_ends import SizeEnds, between, ends_of
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, meet, negated, only, point, span
from opplanner.analysis.ranges.rules.transfer import Result, Transfer, overflows
from opplanner.ir import DType, Hazard, Prim
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.intervals import widened
from opplanner.numerics.rounding import DUST, SLACK, STEP_ERROR

SUM_ERROR = 2.0**-44  # no term of a sum is rounded more than 300 times, however long it is
_IDENTITIES = {Prim.REDUCE_SUM: 0, Prim.REDUCE_M2: 0, Prim.REDUCE_PROD: 1}


def apply(transfer: Transfer, a: ValueSet, members: Sequence[ValueSet], least: int = 0) -> Result:
    """For rows of at least `least` elements. Each of `members` holds some element of every such row."""
    var = transfer.var
    shortest, most = transfer.lengths(var.operands[0].shape[var.axis])
    least = max(least, shortest)
    if var.prim is Prim.CUMSUM:
        least = 1
    elif not least:
        transfer.include(point(identity(var.prim, var.dtype)))
    result = RULES[var.prim](transfer, a, max(least, 1), most, members) if most else NOTHING
    if a.flags & NAN:
        transfer.include(only(NAN))
    return transfer.finish(result, a.flags)


def identity(prim: Prim, dtype: DType) -> float:
    if prim is Prim.REDUCE_MAX:
        return -INF if dtype.is_float else dtype.lowest
    if prim is Prim.REDUCE_MIN:
        return INF if dtype.is_float else dtype.highest
    return (float if dtype.is_float else int)(_IDENTITIES[prim])


def is_exact_sum(a: ValueSet, length: int, leeway: Leeway) -> bool:
    return bool(a.whole and a.largest * length < 2 ** leeway.narrowest(DType.F64).precision)


def sum_error(leeway: Leeway, length: int) -> float:
    """A float sum of `length` terms is off by at most this share of Σ|terms|. It may pass 1."""
    return max(SUM_ERROR, leeway.sum_error(DType.F64, length)) if leeway.varies else SUM_ERROR


def _sum(transfer: Transfer, a: ValueSet, least: int, most: int, members: Sequence[ValueSet]) -> ValueSet:
    var, lo, hi = transfer.var, INF, -INF
    if a.has_finite:
        lo, hi = min(a.lo * least, a.lo * most), max(a.hi * least, a.hi * most)
    if not var.dtype.is_float:
        total = span(lo, hi, whole=True)
        if a.has_finite:
            (floor, ceiling), length = ends_of(a), var.operands[0].shape[var.axis]
            rising, falling = (
                a.hi >= 0 and transfer.bounds.le(0, ceiling),
                a.lo <= 0 and transfer.bounds.le(floor, 0),
            )
            is_whole_row = var.prim is Prim.REDUCE_SUM and a.lo > 0
            ends = floor * length if falling or is_whole_row else None, ceiling * length if rising else None
            total = meet(total, between(*ends, transfer.bounds))
    else:
        error = sum_error(transfer.leeway, most) + (most * 2.0**-52 if var.prim is Prim.CUMSUM else 0)
        error = 0 if most == 1 or is_exact_sum(a, most, transfer.leeway) else error
        total = NOTHING
        if a.has_finite:
            lo, hi = widened(lo, hi, error) if error <= 1 else _any_sign(lo, hi, error)
            total = transfer.held(span(float(lo), float(hi), whole=a.whole))
            # Where partial sums are flushed, each loses that much.
            if Freedom.FLUSH in transfer.leeway.freedoms and a.lo < 0 < a.hi:
                lo, hi = widened(total.lo, total.hi, 0.0, most * transfer.leeway.underflow(var.dtype))
                total = span(float(lo), float(hi), whole=a.whole)
        overflow = overflows(total.lo, total.hi)
        if most > 1 and (a.flags | overflow) & INFINITE == INFINITE:
            _clash(transfer, overflow)
        transfer.include(only(a.flags & INFINITE))
        if a.has_finite and not overflow and error <= 1 and (Channels.of(a) or Ball.of(a)):
            total = meet(total, _sum_by_channel(transfer, a, least, most, max(error, SUM_ERROR)))
    for side in (lambda x: x, negated):
        if side(a).lo >= 0:
            # Terms of one sign: rounding is monotone, so the sum is at least each of them.
            terms = [a, *members] if var.prim is Prim.REDUCE_SUM else [a]
            for term in map(side, terms):
                total = meet(total, side(span(term.lo, INF, term.zero, a.gap)))
    return total


def _any_sign(lo: float, hi: float, error: float) -> tuple[float, float]:
    size = max(-lo, hi) * error
    return lo - size, hi + size


def _sum_by_channel(transfer: Transfer, a: ValueSet, least: int, most: int, error: float) -> ValueSet:
    var = transfer.var
    flush = transfer.leeway.underflow(var.dtype) * (Freedom.FLUSH in transfer.leeway.freedoms)
    lo, hi = widened(*box_of(a), error, flush)
    if np.ndim(lo) and lo.shape[var.axis] > 1:
        add = np.cumsum if var.prim is Prim.CUMSUM else partial(np.sum, keepdims=True)
        lo, hi = widened(lo, hi, lo.shape[var.axis] * 2.0**-52)
        lo, hi = add(lo, var.axis), add(hi, var.axis)
    else:
        lo, hi = np.minimum(lo * least, lo * most), np.maximum(hi * least, hi * most)
    top = row_sum_bound(a, var.axis, most) * (1 + error) + most * flush
    return meet(by_channel(lo, hi), span(-top, top))


def _clash(transfer: Transfer, overflow: int) -> None:
    """Infinite partial results meet and make NaN."""
    transfer.hazard(Hazard.INVALID_OPERATION, only(NAN))
    if overflow:
        transfer.hazard(Hazard.FLOAT_OVERFLOW, only(NAN))


def _product(transfer: Transfer, a: ValueSet, least: int, most: int, members: Sequence[ValueSet]) -> ValueSet:
    if most == 1:
        return a.interval(a.flags & INFINITE)
    if not transfer.dtype.is_float:
        if not a.has_finite:
            return NOTHING
        # A 65th power of 2 is past every dtype already.
        top = a.largest ** min(most, 65)
        return span(a.lo ** min(least, 65) if a.lo >= 0 else -top, top, a.zero, whole=True)
    result, overflow, bottom = NOTHING, 0, 0.0
    if a.has_finite:
        dtype = transfer.leeway.narrowest(transfer.dtype)
        drift = float(np.exp((most + 16) * (STEP_ERROR if dtype is DType.F64 else 2.0**-23)))
        top = float(np.power(a.largest, most if a.largest > 1 else least)) * min(drift, dtype.highest)
        top = (top if drift < dtype.highest else INF) + most * tiny(dtype)
        top = min(top, 1.0) if a.largest <= 1 else top
        bottom = float(np.power(a.smallest, least if a.smallest > 1 else most)) / drift
        bottom = (
            min(bottom, dtype.highest) if bottom > (DUST if dtype is DType.F64 else LEAST_NORMAL) else 0.0
        )
        result = transfer.held(span(bottom if a.lo >= 0 else -top, top, not bottom, bottom, a.whole))
        overflow = overflows(result.lo, result.hi)
    if a.flags & INFINITE:
        transfer.include(only(POS_INF if a.low >= 0 else INFINITE))
    if a.has_finite and not bottom and (overflow or a.flags & INFINITE):
        _clash(transfer, overflow)
    return result


def _extreme(
    side: Callable[[ValueSet], ValueSet],
    transfer: Transfer,
    a: ValueSet,
    least: int,
    most: int,
    members: Sequence[ValueSet],
) -> ValueSet:
    """The maximum of `side` of the elements."""
    result = a.interval(a.flags & INFINITE).with_fact(SizeEnds.of(a))
    if Channels.of(a):
        result = meet(result, by_channel(*collapsed_ends(a, transfer.var.axis))._replace(flags=INFINITE))
    for member in members:
        beyond = span(side(member).low, INF, flags=POS_INF | side(member).flags & NEG_INF)
        ends = SizeEnds.of(member) or SizeEnds()
        end = (
            SizeEnds(floor=ends.floor)
            if transfer.var.prim is Prim.REDUCE_MAX
            else SizeEnds(ceiling=ends.ceiling)
        )
        result = meet(result, side(beyond).with_fact(end))
    return result


def squared_spread(a: ValueSet, leeway: Leeway, length: int) -> float:
    """Bounds what one element adds to REDUCE_M2."""
    if leeway.freedoms:
        error, underflow = 2 * sum_error(leeway, length) + SLACK - 1, leeway.underflow(DType.F64)
        distance = (a.hi / 2 - a.lo / 2) + a.largest * error + 4 * underflow
        return float(distance * distance * (1 + error) + 64 * underflow)
    distance = (a.hi / 2 - a.lo / 2) + a.largest * (SLACK - 1)
    return float(distance * distance * SLACK + 64 * tiny(DType.F64))


def _squared_deviations(
    transfer: Transfer, a: ValueSet, least: int, most: int, members: Sequence[ValueSet]
) -> ValueSet:
    result = (
        transfer.held(span(0.0, most * squared_spread(a, transfer.leeway, most))) if a.has_finite else NOTHING
    )
    overflow = overflows(result.lo, result.hi)
    if overflow or a.flags & INFINITE:
        _clash(transfer, overflow)
    if a.flags & INFINITE:
        transfer.include(only(POS_INF))
    return result


RULES: dict[Prim, Callable[[Transfer, ValueSet, int, int, Sequence[ValueSet]], ValueSet]] = {
    Prim.REDUCE_SUM: _sum,
    Prim.CUMSUM: _sum,
    Prim.REDUCE_PROD: _product,
    Prim.REDUCE_MAX: partial(_extreme, lambda x: x),
    Prim.REDUCE_MIN: partial(_extreme, negated),
    Prim.REDUCE_M2: _squared_deviations,
}

"""Bounds a quotient whose divisor grows with its dividend: softmax, norms, means and cosines."""

from collections.abc import Iterator
from typing import NamedTuple

from opplanner.analysis.ranges.balls import checked
from opplanner.analysis.ranges.dominance import Dominance, Norm
from opplanner.analysis.ranges.elementary import absolute_error, relative_error
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.matmul import chain_error
from opplanner.analysis.ranges.moves import collapsed_ends
from opplanner.analysis.ranges.order import at_most
from opplanner.analysis.ranges.reductions import SUM_ERROR, squared_spread
from opplanner.analysis.ranges.symbolic import ends_of
from opplanner.analysis.ranges.value import (
    INF,
    Ball,
    ValueSet,
    by_channel,
    join,
    meet,
    point,
    rounded,
    span,
    tiny,
    unit,
)
from opplanner.analysis.ranges.value_numbering import Place
from opplanner.ir import Prim, Var
from opplanner.numerics.intervals import widened
from opplanner.shapes import Sym

_MAX_FACTORS = 8
_STEEPEST = {Prim.SIN: 1.0, Prim.TANH: 1.0, Prim.ERF: 1.13}  # |f(x)| ≤ this·|x|


class _Factor(NamedTuple):
    """Where some element is finite, its magnitude is at most scale·|leaf| + extra."""

    leaf: Place
    scale: float
    extra: float


class _Ratio(NamedTuple):
    """|dividend / divisor| ≤ scale·|z| + extra, where z has a norm of at most 1."""

    scale: float
    extra: float
    norm: Norm | None


def limit_of(known: Knowledge, var: Var) -> ValueSet | None:
    """Holds the rounded result of a division or a product, for finite operands."""
    a, b = known.terms.operands(known.terms.own(var))
    if var.prim is not Prim.MUL:
        if mean := _mean(known, var, a, b):
            return mean
        if not var.dtype.is_float or b.var.is_constant:
            return None
        limit = _limit(var, _ratio(known, a, b, 1.0), 1.0, 0.0)
        # Rounding never reverses an order, so here it needs no room.
        if limit and (size := known.terms.magnitude(a)) and at_most(known, size, b):
            return meet(limit, span(-1.0, 1.0))
        return limit
    if not var.dtype.is_float or a.var.is_constant or b.var.is_constant:
        return None
    for x, multiplier in ((a, b), (b, a)):
        for leaf, scale, extra in _factors(known, multiplier):
            prim, dtype = leaf.var.prim, leaf.var.dtype
            if prim not in (Prim.DIV, Prim.POW) or not dtype.is_float:
                continue
            first, second = known.terms.operands(leaf)
            power = known.value(second.var)
            if prim is Prim.DIV and not second.var.is_constant:
                ratio, top = _ratio(known, x, second, 1.0), known.value(first.var).largest * (1 + unit(dtype))
            elif prim is Prim.POW and power.is_only(power.lo) and power.lo < 0:
                ratio, top = _ratio(known, x, first, -power.lo), 1 + relative_error(prim, dtype)
            else:
                continue
            if ratio:
                return _limit(
                    var, ratio, scale * top, (scale * tiny(dtype) + extra) * known.value(x.var).largest
                )
    return None


def _limit(var: Var, ratio: _Ratio | None, factor: float, extra: float) -> ValueSet | None:
    if ratio is None:
        return None
    grown, eta = 1 + unit(var.dtype), tiny(var.dtype)
    scale, extra = ratio.scale * factor * grown + eta, (ratio.extra * factor + extra) * grown + eta
    if not scale + extra < INF:
        return None
    top, norm = rounded(scale + extra, var.dtype), ratio.norm
    ball = checked(Ball(norm.p, norm.axes, scale, -extra, extra)) if norm and norm.p else None
    return span(-top, top)._replace(ball=ball)


def _factors(known: Knowledge, place: Place) -> Iterator[_Factor]:
    terms = known.terms
    found = [_Factor(terms.resolved(place), 1.0, 0.0)]
    for factor in found:
        yield factor
        var, operands = factor.leaf.var, terms.operands(factor.leaf)
        if len(found) >= _MAX_FACTORS or not var.dtype.is_float or not operands:
            continue
        values = [known.value(operand.var) for operand in operands]
        grown, eta, gains = 1 + unit(var.dtype), tiny(var.dtype), []
        if var.prim in (Prim.CAST, Prim.NEG, Prim.ABS):
            gains = [1.0]
        elif var.prim is Prim.MUL:
            gains = [values[1].largest, values[0].largest]
        elif var.prim is Prim.DIV and values[1].smallest:
            gains = [1 / values[1].smallest + eta]
        elif var.prim is Prim.SELECT and values[2].is_only(0):
            gains = [values[1].largest, 1.0]
        elif var.prim in _STEEPEST and not values[0].flags:
            gains = [_STEEPEST[var.prim] * (1 + relative_error(var.prim, var.dtype))]
            eta = absolute_error(var.prim, var.dtype)
        found += [
            _Factor(
                terms.resolved(x),
                factor.scale * gain * grown + tiny(var.dtype),
                factor.extra + factor.scale * eta,
            )
            for x, gain in zip(operands, gains, strict=False)
            if not x.var.is_constant
        ]


def _ratio(known: Knowledge, dividend: Place, divisor: Place, power: float) -> _Ratio | None:
    """Of dividend / divisor ** power, where both are finite and the divisor is not 0."""
    search = Dominance(known, divisor, power)
    if not search.least > 0:
        return None
    for leaf, scale, extra in _factors(known, dividend):
        if found := search.over([leaf]):
            return _Ratio(scale * found[0], extra / search.least, found[1][0])
        if leaf.var.dtype.is_float and (total := _over_sum(known, leaf, search)) is not None:
            return _Ratio(scale * total, extra / search.least, None)
    return None


def _over_sum(known: Knowledge, total: Place, search: Dominance) -> float | None:
    """Bounds Σ(h·w) / Σ|w|, a weighted mean, and Σ(a·b) / (‖a‖·‖b‖), a cosine."""
    var, terms = total.var, known.terms
    if var.prim not in (Prim.REDUCE_SUM, Prim.MATMUL):
        return None
    length = known.bounds.interval(var.operands[0].shape[-1 if var.prim is Prim.MATMUL else var.axis])[1]
    choices: list[tuple[list[Place], float, float]] = []
    if var.prim is Prim.MATMUL:
        if 1 in var.operands[0].shape[-1:]:
            return None
        labels, error = {terms.fresh_label()}, chain_error(length)
        *batch, m, n = total.labels
        a = Place(var.operands[0], (*batch, m, *labels))
        b = Place(var.operands[1], (*batch, *labels, n)[-len(var.operands[1].shape) :])
        eta = tiny(var.dtype)
        choices = [
            ([a, b], 1.0, eta),
            ([a], known.value(b.var).largest, eta),
            ([b], known.value(a.var).largest, eta),
        ]
    else:
        member, sizes = terms.row(total)
        labels, error = set(sizes), SUM_ERROR
        for leaf, scale, extra in _factors(known, member):
            if leaf.var.prim is Prim.MUL and leaf.var.dtype.is_float:
                eta = tiny(leaf.var.dtype)
                choices.append(
                    (terms.operands(leaf), scale * (1 + unit(leaf.var.dtype)), extra + scale * eta)
                )
            choices.append(([leaf], scale, extra))
    for targets, scale, extra in choices:
        found = search.over(targets)
        if found and all(norm.p == len(targets) and norm.axes >= labels for norm in found[1]):
            return float((scale * found[0] + length * extra / search.least) * (1 + error))
    return None


def _unrounded(known: Knowledge, place: Place) -> tuple[Place, float, float]:
    """What was cast to give this element, with the relative and the absolute error of the casts."""
    relative = absolute = 0.0
    for _ in range(3):
        place = known.terms.resolved(place)
        if place.var.prim is not Prim.CAST or not place.var.dtype.is_float:
            break
        relative, absolute = relative + 1.1 * unit(place.var.dtype), absolute + tiny(place.var.dtype)
        place = Place(place.var.operands[0], place.labels)
    return place, relative, absolute


def _mean(known: Knowledge, var: Var, dividend: Place, divisor: Place) -> ValueSet | None:
    """A sum over a named size, divided by it. Intervals would take the most terms over the fewest."""
    total, error, underflow = _unrounded(known, dividend)
    count, count_error, _ = _unrounded(known, divisor)
    if total.var.prim not in (Prim.REDUCE_SUM, Prim.REDUCE_M2) or not count.var.dtype.is_integer:
        return None
    source, bounds, counts = total.var.operands[0], known.bounds, known.value(count.var)
    length, x = source.shape[total.var.axis], known.value(source)
    if not isinstance(length, Sym) or not (x.has_finite and counts.has_finite) or total.var in known.wrapping:
        return None
    floor, ceiling = ends_of(counts)
    # With Bessel's correction the count is n − 1, which is at least half of n.
    times = 1 if bounds.le(length, floor) else 2
    if times == 2 and not (counts.lo >= 1 and bounds.le(length - 1, floor)):
        return None
    if total.var.prim is Prim.REDUCE_M2:
        x = span(0.0, squared_spread(x))
    if not var.dtype.is_float:
        # An exact cast back to an integer can hide a rounded sum or count.
        if error or count_error or total.var.dtype.is_float:
            return None
        hull = span(x.lo * times, x.hi * times, whole=True)
    else:
        ends = (
            collapsed_ends(x, total.var.axis)
            if total == known.terms.own(total.var) and total.var.shape == var.shape
            else x.plain().ends
        )
        ends = widened(ends[0] * times, ends[1] * times, error + 1.1 * count_error + 2 * SUM_ERROR, underflow)
        hull = by_channel(*(rounded(end, var.dtype) for end in ends))
    return (
        hull
        if times == 1 and bounds.le(ceiling, length)
        else join(hull, point(0.0 if var.dtype.is_float else 0))
    )

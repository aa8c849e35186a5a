"""Bounds a quotient whose divisor grows with its dividend: softmax, norms, means and cosines."""

from collections.abc import Iterator
from typing import NamedTuple

from opplanner.analysis.leeway import LARGEST_DIVISOR
from opplanner.analysis.ranges.facts.balls import Ball, usable_ball
from opplanner.analysis.ranges.facts.channels import box_of, by_channel, collapsed_ends
from opplanner.analysis.ranges.facts.rounding import INF, rounded, tiny, unit
from opplanner.analysis.ranges.facts.size_ends import ends_of
from opplanner.analysis.ranges.facts.value_set import ValueSet, join, meet, point, span
from opplanner.analysis.ranges.lemmas.divisor_bounds import DivisorBound, Norm
from opplanner.analysis.ranges.lemmas.order import at_most
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element
from opplanner.analysis.ranges.rules.matmul import chain_error
from opplanner.analysis.ranges.rules.reductions import squared_spread, sum_error
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.intervals import widened
from opplanner.shapes import Sym

_MAX_FACTORS = 8
_STEEPEST = {Prim.SIN: 1.0, Prim.TANH: 1.0, Prim.ERF: 1.13}  # |f(x)| ≤ this·|x|


class _Factor(NamedTuple):
    """Where some element is finite, its magnitude is at most scale·|leaf| + extra."""

    leaf: Element
    scale: float
    extra: float


class _Ratio(NamedTuple):
    """|dividend / divisor| ≤ scale·|z| + extra, where z has a norm of at most 1."""

    scale: float
    extra: float
    norm: Norm | None


def limit_quotient(state: AbstractState, transfer: Transfer) -> bool:
    return transfer.limit_to(_limit_of(state, transfer.var))


def _limit_of(state: AbstractState, var: Var) -> ValueSet | None:
    """Holds the rounded result of a division or a product, for finite operands."""
    a, b = state.terms.operands(state.terms.own(var))
    if var.prim is not Prim.MUL:
        if mean := _mean(state, var, a, b):
            return mean
        if not var.dtype.is_float or b.var.is_constant:
            return None
        limit = _limit(state, var, _ratio(state, a, b, 1.0), 1.0, 0.0)
        # Rounding never reverses an order, so here it needs no room.
        if (
            limit
            and _keeps_order(state, var, b)
            and (size := state.terms.magnitude(a))
            and at_most(state, size, b)
        ):
            state.cite(size.var)
            return meet(limit, span(-1.0, 1.0))
        return limit
    if not var.dtype.is_float or a.var.is_constant or b.var.is_constant:
        return None
    for x, multiplier in ((a, b), (b, a)):
        for leaf, scale, extra in _factors(state, multiplier):
            prim, dtype = leaf.var.prim, leaf.var.dtype
            if prim not in (Prim.DIV, Prim.POW) or not dtype.is_float:
                continue
            first, second = state.terms.operands(leaf)
            power, (grown, eta) = state.value(second.var), _error(state, leaf.var)
            if prim is Prim.DIV and not second.var.is_constant:
                ratio, top = _ratio(state, x, second, 1.0), state.value(first.var).largest * grown
            elif prim is Prim.POW and power.is_only(power.lo) and power.lo < 0:
                ratio, top = _ratio(state, x, first, -power.lo), grown
            else:
                continue
            if ratio:
                return _limit(
                    state,
                    var,
                    ratio,
                    scale * top,
                    (scale * max(eta, tiny(dtype)) + extra) * state.value(x.var).largest,
                )
    return None


def _keeps_order(state: AbstractState, var: Var, divisor: Element) -> bool:
    """Whether x / x is at most 1. As x · (1 / x) it is, once rounded, while the reciprocal is normal."""
    freedoms = state.leeway(var).freedoms
    return Freedom.RECIPROCAL not in freedoms or (
        Freedom.EXTRA_PRECISION not in freedoms and state.value(divisor.var).largest <= LARGEST_DIVISOR
    )


def _error(state: AbstractState, var: Var) -> tuple[float, float]:
    """The factor by which a step may grow its result, and the amount that it may add."""
    relative, absolute = step_error(var, state.leeway(var))
    return 1 + relative, absolute


def _limit(
    state: AbstractState, var: Var, ratio: _Ratio | None, factor: float, extra: float
) -> ValueSet | None:
    if ratio is None:
        return None
    grown, eta = _error(state, var)
    scale, extra = ratio.scale * factor * grown + eta, (ratio.extra * factor + extra) * grown + eta
    if not scale + extra < INF:
        return None
    top, norm = rounded(scale + extra, var.dtype), ratio.norm
    ball = usable_ball(Ball(norm.p, norm.axes, scale, -extra, extra)) if norm and norm.p else None
    return span(-top, top).with_fact(ball)


def _factors(state: AbstractState, element: Element) -> Iterator[_Factor]:
    terms = state.terms
    found = [_Factor(terms.resolved(element), 1.0, 0.0)]
    for factor in found:
        yield factor
        var, operands = factor.leaf.var, terms.operands(factor.leaf)
        if len(found) >= _MAX_FACTORS or not var.dtype.is_float or not operands:
            continue
        values = [state.value(operand.var) for operand in operands]
        (grown, eta), gains = _error(state, var), []
        if var.prim in (Prim.CAST, Prim.NEG, Prim.ABS):
            gains = [1.0]
        elif var.prim is Prim.MUL:
            gains = [values[1].largest, values[0].largest]
        elif var.prim is Prim.DIV and values[1].smallest:
            gains = [1 / values[1].smallest + eta]
        elif var.prim is Prim.SELECT and values[2].is_only(0):
            gains = [values[1].largest, 1.0]
        elif var.prim in _STEEPEST and not values[0].flags:
            gains = [_STEEPEST[var.prim] * (1 + unit(var.dtype))]
        found += [
            _Factor(
                terms.resolved(x),
                factor.scale * gain * grown + tiny(var.dtype),
                factor.extra + factor.scale * eta,
            )
            for x, gain in zip(operands, gains, strict=False)
            if not x.var.is_constant
        ]


def _ratio(state: AbstractState, dividend: Element, divisor: Element, power: float) -> _Ratio | None:
    """Of dividend / divisor ** power, where both are finite and the divisor is not 0."""
    search = DivisorBound(state, divisor, power)
    if not search.least > 0:
        return None
    for leaf, scale, extra in _factors(state, dividend):
        if found := search.over([leaf]):
            return _Ratio(scale * found[0], extra / search.least, found[1][0])
        if leaf.var.dtype.is_float and (total := _over_sum(state, leaf, search)) is not None:
            return _Ratio(scale * total, extra / search.least, None)
    return None


def _over_sum(state: AbstractState, total: Element, search: DivisorBound) -> float | None:
    """Bounds Σ(h·w) / Σ|w|, a weighted mean, and Σ(a·b) / (‖a‖·‖b‖), a cosine."""
    var, terms = total.var, state.terms
    if var.prim not in (Prim.REDUCE_SUM, Prim.MATMUL):
        return None
    length = state.bounds.interval(var.operands[0].shape[-1 if var.prim is Prim.MATMUL else var.axis])[1]
    choices: list[tuple[list[Element], float, float]] = []
    if var.prim is Prim.MATMUL:
        if 1 in var.operands[0].shape[-1:]:
            return None
        labels, error = {terms.fresh_label()}, chain_error(length, state.leeway(var))
        *batch, m, n = total.labels
        a = Element(var.operands[0], (*batch, m, *labels))
        b = Element(var.operands[1], (*batch, *labels, n)[-len(var.operands[1].shape) :])
        eta = 2 * _error(state, var)[1] if state.leeway(var).freedoms else tiny(var.dtype)
        choices = [
            ([a, b], 1.0, eta),
            ([a], state.value(b.var).largest, eta),
            ([b], state.value(a.var).largest, eta),
        ]
    else:
        member, sizes = terms.row(total)
        labels, error = set(sizes), sum_error(state.leeway(var), length)
        for leaf, scale, extra in _factors(state, member):
            if leaf.var.prim is Prim.MUL and leaf.var.dtype.is_float:
                grown, eta = _error(state, leaf.var)
                choices.append((terms.operands(leaf), scale * grown, extra + scale * eta))
            choices.append(([leaf], scale, extra))
    flush = _error(state, var)[1] * (Freedom.FLUSH in state.leeway(var).freedoms)
    for targets, scale, extra in choices:
        found = search.over(targets)
        if found and all(norm.p == len(targets) and norm.axes >= labels for norm in found[1]):
            return float((scale * found[0] + length * (extra + flush) / search.least) * (1 + error))
    return None


def _unrounded(state: AbstractState, element: Element) -> tuple[Element, float, float]:
    """What was cast to give this element, with the relative and the absolute error of the casts."""
    relative = absolute = 0.0
    for _ in range(3):
        element = state.terms.resolved(element)
        if element.var.prim is not Prim.CAST or not element.var.dtype.is_float:
            break
        step = step_error(element.var, state.leeway(element.var))
        relative, absolute = relative + 1.1 * step[0], absolute + step[1]
        element = Element(element.var.operands[0], element.labels)
    return element, relative, absolute


def _mean(state: AbstractState, var: Var, dividend: Element, divisor: Element) -> ValueSet | None:
    """A sum over a named size, divided by it. Intervals would take the most terms over the fewest."""
    total, error, underflow = _unrounded(state, dividend)
    count, count_error, _ = _unrounded(state, divisor)
    if total.var.prim not in (Prim.REDUCE_SUM, Prim.REDUCE_M2) or not count.var.dtype.is_integer:
        return None
    source, bounds, counts = total.var.operands[0], state.bounds, state.value(count.var)
    length, x = source.shape[total.var.axis], state.value(source)
    if not isinstance(length, Sym) or not (x.has_finite and counts.has_finite) or total.var in state.wrapping:
        return None
    floor, ceiling = ends_of(counts)
    # With Bessel's correction the count is n − 1, which is at least half of n.
    times = 1 if bounds.le(length, floor) else 2
    if times == 2 and not (counts.lo >= 1 and bounds.le(length - 1, floor)):
        return None
    leeway, most = state.leeway(total.var), bounds.interval(length)[1]
    if total.var.prim is Prim.REDUCE_M2:
        x = span(0.0, squared_spread(x, leeway, most))
    if not var.dtype.is_float:
        # An exact cast back to an integer can hide a rounded sum or count.
        if error or count_error or total.var.dtype.is_float:
            return None
        hull = span(x.lo * times, x.hi * times, whole=True)
    else:
        ends = (
            collapsed_ends(x, total.var.axis)
            if total == state.terms.own(total.var) and total.var.shape == var.shape
            else box_of(x.plain())
        )
        error += 1.1 * count_error + 2 * sum_error(leeway, most)
        if state.freedoms:
            error, underflow = (
                error + 2 * (_error(state, var)[0] - 1),
                underflow + 4 * leeway.underflow(total.var.dtype),
            )
        ends = ends[0] * times, ends[1] * times
        if error > 0.5:  # so many terms that the sum may have lost every digit
            size = max(x.largest * times * (1 + 2 * error), underflow)
            return span(0.0 if x.lo >= 0 else -size, size) if size < var.dtype.highest else None
        ends = widened(*ends, error, underflow)
        hull = by_channel(*(rounded(end, var.dtype) for end in ends))
    return (
        hull
        if times == 1 and bounds.le(ceiling, length)
        else join(hull, point(0.0 if var.dtype.is_float else 0))
    )

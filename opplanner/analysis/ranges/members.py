"""Finds what some element of every row must be: the 0 of x − max(x), or the 1 of a mask that is not empty."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from opplanner.analysis.ranges import reductions
from opplanner.analysis.ranges.cases import under
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.order import row_axes
from opplanner.analysis.ranges.step import Transfer
from opplanner.analysis.ranges.value import (
    ANYTHING,
    FALSE,
    INF,
    NAN,
    NAN_TAINT,
    NEG_INF,
    POS_INF,
    TAINT,
    TAINTS,
    TRUE,
    ValueSet,
    meet,
    negated,
    span,
    tiny,
)
from opplanner.analysis.ranges.value_numbering import Key, Place, Row
from opplanner.ir import Array, Prim, Var
from opplanner.ir.array_cache import remembered

_TELLING = (Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.REDUCE_SUM)
_SEARCHED = 24
_MAX_MEMBERS = 3
# What these give for the element that is its row's extreme.
_AT_EXTREME = {Prim.SUB: span(0.0, 0.0, flags=NAN | TAINTS), Prim.EQ: TRUE, Prim.LE: TRUE, Prim.LT: FALSE}


def note(known: Knowledge, key: Key, labels: list[int | None], value: ValueSet) -> None:
    """Record that each row of a term, along these of its labels, has an element in `value`."""
    if axes := frozenset(axis for axis, label in enumerate(key[1]) if label in labels):
        noted = known.members.setdefault(key[0], [])
        if len(noted) < _MAX_MEMBERS:
            noted.append((axes, value._replace(flags=value.flags | TAINT)))


def note_extreme(known: Knowledge, var: Var) -> None:
    """Of a pointwise `var` that sets elements against the maximum or minimum of their own row."""
    if var.prim not in _AT_EXTREME or known.terms.keys[var][0] in known.members:
        return
    terms = known.terms
    operands = terms.operands(terms.own(var))
    for x, other in (operands, operands[::-1]):
        extreme = terms.resolved(other)
        if extreme.var.prim not in (Prim.REDUCE_MAX, Prim.REDUCE_MIN):
            continue
        may_be_nan = known.value(x.var).flags & (NAN | TAINTS) or not terms.is_whole_term(var)
        if may_be_nan and var.prim in (Prim.EQ, Prim.LE):
            continue
        if labels := row_axes(known, x, extreme):
            note(known, terms.keys[var], labels, _AT_EXTREME[var.prim])


def members_of(known: Knowledge, var: Var) -> list[ValueSet]:
    """For a reduction: values that each hold some element of every row that has any."""
    row = known.terms.row(known.terms.own(var))
    found = zip(range(_MAX_MEMBERS), _anchors(known, row), strict=False)
    return [under(known, Constraints({key: value}), row.member).value for _, (key, value) in found]


def implied_by(known: Knowledge, var: Var, value: ValueSet) -> tuple[ValueSet, ValueSet] | None:
    """Where each element of a row lies, and where some element does, if its reduction lies in `value`."""
    if (
        var.prim not in _TELLING
        or value.flags & NAN
        or known.values[var].flags & TAINTS
        or var in known.wrapping
    ):
        return None
    source, flip = var.operands[0], var.prim is Prim.REDUCE_MIN
    result = negated(value) if flip else value
    each = span(-INF, result.high, flags=NEG_INF | result.flags & POS_INF)
    some = span(result.low, INF, flags=POS_INF | result.flags & NEG_INF)
    if var.prim is Prim.REDUCE_SUM:
        length = max(known.bounds.interval(source.shape[var.axis])[1], 1)
        share = min(result.low, var.dtype.highest) / length * (1 - 2 * reductions.SUM_ERROR) - tiny(var.dtype)
        some = span(max(share, tiny(var.dtype)), INF, flags=POS_INF) if result.low > 0 else ANYTHING
        each = each if known.value(source).low >= 0 else ANYTHING
    return (negated(each), negated(some)) if flip else (each, some)


def constrain_reductions(known: Knowledge, given: Constraints, place: Place) -> None:
    """Add what a constrained reduction says of others, along the same axis, in the formula of `place`."""
    terms = known.terms
    told = [x for x in given.places if x.var.prim in _TELLING and terms.key(x) in given.values]
    for source, target in product(told, _formula(known, place) if told else ()):
        implied = implied_by(known, source.var, given.values[terms.key(source)])
        if not implied or target.var.prim not in _TELLING or known.values[target.var].flags & TAINTS:
            continue
        (member, sizes), row = terms.row(source), terms.row(target)
        if list(sizes.values()) != list(row.sizes.values()):
            continue
        same: dict[int | None, int] = dict(zip(sizes, row.sizes, strict=True))
        member = Place(member.var, tuple(same.get(label, label) for label in member.labels))
        if (constraints := narrowed(known, [(member, implied[1])])) is not None:
            found = [under(known, constraints, row.member).value]
            value = reductions.apply(
                Transfer(target.var, known.bounds), known.value(row.member.var).plain(), found
            ).value
            given.values[terms.key(target)] = meet(given.values.get(terms.key(target), ANYTHING), value)


def where_present(known: Knowledge, var: Var) -> ValueSet:
    """Of a broadcast. It has elements only if no axis is empty, and then no reduction along one is."""
    given, place = Constraints(), known.terms.own(var.operands[0])
    for term in _formula(known, place):
        length, value = known.unless_empty.get(term.var, (None, ANYTHING))
        if length in var.shape and not value.flags & TAINT:
            flags = value.flags | (NAN if value.flags & NAN_TAINT else 0)
            given.values[known.terms.key(term)] = value.plain()._replace(flags=flags)
    return under(known, given, place).value


def _formula(known: Knowledge, place: Place) -> list[Place]:
    """The nearest of the elements that `place` is computed from pointwise."""
    terms = known.terms
    found = [terms.resolved(place)]
    for term in found:
        if len(found) < _SEARCHED:
            found += [x for x in map(terms.resolved, terms.operands(term)) if x not in found]
    return found


def _anchors(known: Knowledge, row: Row) -> Iterator[tuple[Key, ValueSet]]:
    """Terms in the formula of the row's elements that have a known member along the row."""
    for place in _formula(known, row.member):
        var, key = place.var, known.terms.key(place)
        along = {axis for axis, label in enumerate(key[1]) if label in row.sizes}
        yield from ((key, value) for axes, value in known.members.get(key[0], ()) if axes <= along)
        if along and var.prim is Prim.IOTA:
            yield key, FALSE
        elif along and var.prim is Prim.CONSTANT and _is_mask(known.value(var)):
            axes = tuple(axis for axis, label in enumerate(place.labels) if label in row.sizes)
            yield from ((key, value) for value in _of_constant(var.array, axes))


def _is_mask(a: ValueSet) -> bool:
    return not a.flags & NAN and bool(a.flags or a[:2] == (0, 1))


def _of_constant(array: Array, axes: tuple[int, ...]) -> list[ValueSet]:
    def compute() -> list[ValueSet]:
        top, bottom = np.max(array, axes).min().item(), np.min(array, axes).max().item()
        return [
            span(top, INF, flags=POS_INF | NEG_INF * (top == -INF)),
            span(-INF, bottom, flags=NEG_INF | POS_INF * (bottom == INF)),
        ]

    return remembered(array, axes, compute) if array.size else []

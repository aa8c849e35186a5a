"""Finds what some element of every row must be: the 0 of x − max(x), or the 1 of a mask that is not empty."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from opplanner.analysis.ranges.facts.flags import NAN, NAN_TAINT, NEG_INF, POS_INF, TAINT, TAINTS
from opplanner.analysis.ranges.facts.loosening import rounded_either_way
from opplanner.analysis.ranges.facts.rounding import INF, tiny
from opplanner.analysis.ranges.facts.value_set import ANYTHING, FALSE, TRUE, ValueSet, meet, negated, span
from opplanner.analysis.ranges.lemmas.order import row_axes
from opplanner.analysis.ranges.relations.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import evaluate_under
from opplanner.analysis.ranges.relations.value_numbering import Element, Key, Row
from opplanner.analysis.ranges.rules import reductions
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Array, Prim, Var
from opplanner.ir.array_cache import remembered

INFORMATIVE = (Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.REDUCE_SUM)
_SEARCHED = 24
_MAX_MEMBERS = 3
# What these give for the element that is its row's extreme.
AT_EXTREME = {Prim.SUB: span(0.0, 0.0, flags=NAN | TAINTS), Prim.EQ: TRUE, Prim.LE: TRUE, Prim.LT: FALSE}


def note(state: AbstractState, key: Key, labels: list[int | None], value: ValueSet) -> None:
    """Record that each row of a term, along these of its labels, has an element in `value`."""
    if axes := frozenset(axis for axis, label in enumerate(key[1]) if label in labels):
        noted = state.members.get(key[0], ())
        if len(noted) < _MAX_MEMBERS:
            state.members[key[0]] = (*noted, (axes, value._replace(flags=value.flags | TAINT), state.subject))


def note_extreme(state: AbstractState, transfer: Transfer) -> bool:
    """Of a primitive that sets elements against the maximum or minimum of their own row."""
    var, terms = transfer.var, state.terms
    if terms.keys[var][0] in state.members:
        return False
    operands = terms.operands(terms.own(var))
    for x, other in (operands, operands[::-1]):
        extreme = terms.resolved(other)
        if extreme.var.prim not in (Prim.REDUCE_MAX, Prim.REDUCE_MIN):
            continue
        may_be_nan = state.value(x.var).flags & (NAN | TAINTS) or not terms.is_whole_term(var)
        if may_be_nan and var.prim in (Prim.EQ, Prim.LE):
            continue
        if labels := row_axes(state, x, extreme):
            note(state, terms.keys[var], labels, AT_EXTREME[var.prim])
    return terms.keys[var][0] in state.members


def find_members(state: AbstractState, transfer: Transfer) -> bool:
    """For a reduction: values that each hold some element of every row that has any."""
    if transfer.var.prim is Prim.REDUCE_SUM and transfer.operands[0].lo < 0 < transfer.operands[0].hi:
        return False
    row = state.terms.row(state.terms.own(transfer.var))
    found = islice(_anchors(state, row), _MAX_MEMBERS)
    transfer.members = [
        evaluate_under(state, Constraints({key: value}), row.member).value for key, value in found
    ]
    return bool(transfer.members)


def note_unless_empty(state: AbstractState, transfer: Transfer) -> bool:
    """Of a reduction that may take in nothing. It is for `narrow_broadcast`, and changes nothing here."""
    var = transfer.var
    if not state.is_never_empty(length := var.operands[0].shape[var.axis]):
        result = reductions.apply(state.transfer(var), transfer.operands[0], transfer.members, least=1)
        state.unless_empty[var] = length, result.value
    return False


def implied_by(state: AbstractState, var: Var, value: ValueSet) -> tuple[ValueSet, ValueSet] | None:
    """Where each element of a row lies, and where some element does, if its reduction lies in `value`."""
    if (
        var.prim not in INFORMATIVE
        or value.flags & NAN
        or state.values[var].flags & TAINTS
        or var in state.wrapping
    ):
        return None
    source, flip = var.operands[0], var.prim is Prim.REDUCE_MIN
    result = negated(value) if flip else value
    each = span(-INF, result.high, flags=NEG_INF | result.flags & POS_INF)
    some = span(result.low, INF, flags=POS_INF | result.flags & NEG_INF)
    if var.prim is Prim.REDUCE_SUM:
        length = max(state.bounds.interval(source.shape[var.axis])[1], 1)
        error = 2 * reductions.sum_error(state.leeway(var), length)
        share = min(result.low, var.dtype.highest) / length * max(1 - error, 0.0) - tiny(var.dtype)
        some = span(max(share, tiny(var.dtype)), INF, flags=POS_INF) if result.low > 0 else ANYTHING
        each = each if state.value(source).low >= 0 else ANYTHING
        if state.leeway(var).varies:
            each = rounded_either_way(each, state.leeway(var).narrowest(var.dtype))
    return (negated(each), negated(some)) if flip else (each, some)


def constrain_reductions(state: AbstractState, given: Constraints, element: Element) -> None:
    """Add what a constrained reduction says of others, along the same axis, in the formula of `element`."""
    terms = state.terms
    bounded = [x for x in given.elements if x.var.prim in INFORMATIVE and terms.key(x) in given.values]
    for source, target in product(bounded, _formula(state, element) if bounded else ()):
        implied = implied_by(state, source.var, given.values[terms.key(source)])
        if not implied or target.var.prim not in INFORMATIVE or state.values[target.var].flags & TAINTS:
            continue
        (member, sizes), row = terms.row(source), terms.row(target)
        if list(sizes.values()) != list(row.sizes.values()):
            continue
        same: dict[int | None, int] = dict(zip(sizes, row.sizes, strict=True))
        member = Element(member.var, tuple(same.get(label, label) for label in member.labels))
        if (constraints := narrowed(state, [(member, implied[1])])) is not None:
            found = [evaluate_under(state, constraints, row.member).value]
            value = reductions.apply(
                state.transfer(target.var), state.value(row.member.var).plain(), found
            ).value
            value = value._replace(flags=value.flags | TAINTS)  # an equal element elsewhere may be tainted
            given.values[terms.key(target)] = meet(given.values.get(terms.key(target), ANYTHING), value)


def narrow_broadcast(state: AbstractState, transfer: Transfer) -> bool:
    """Of a broadcast. It has elements only if no axis is empty, and then no reduction along one is."""
    if not state.unless_empty:
        return False
    var = transfer.var
    given, element = Constraints(), state.terms.own(var.operands[0])
    for term in _formula(state, element):
        length, value = state.unless_empty.get(term.var, (None, ANYTHING))
        if length in var.shape and not value.flags & TAINT:
            flags = value.flags | (NAN if value.flags & NAN_TAINT else 0)
            given.values[state.terms.key(term)] = value.plain()._replace(flags=flags)
    return transfer.narrow_operand(evaluate_under(state, given, element).value)


def _formula(state: AbstractState, element: Element) -> list[Element]:
    """The nearest of the elements that `element` is computed from pointwise."""
    terms = state.terms
    found = [terms.resolved(element)]
    for term in found:
        if len(found) < _SEARCHED:
            found += [x for x in map(terms.resolved, terms.operands(term)) if x not in found]
    return found


def _anchors(state: AbstractState, row: Row) -> Iterator[tuple[Key, ValueSet]]:
    """Terms in the formula of the row's elements that have a known member along the row."""
    for element in _formula(state, row.member):
        var, key = element.var, state.terms.key(element)
        along = {axis for axis, label in enumerate(key[1]) if label in row.sizes}
        for noted, value, source in state.members.get(key[0], ()):
            if noted <= along:
                state.cite(source)
                yield key, value
        if along and var.prim is Prim.IOTA:
            yield key, FALSE
        elif along and var.prim is Prim.CONSTANT and _is_mask(state.value(var)):
            axes = tuple(axis for axis, label in enumerate(element.labels) if label in row.sizes)
            yield from ((key, state.transfer(var).held(value)) for value in _of_constant(var.array, axes))


def _is_mask(a: ValueSet) -> bool:
    return not a.flags & NAN and bool(a.flags or a.hull == (0, 1))


def _of_constant(array: Array, axes: tuple[int, ...]) -> list[ValueSet]:
    def compute() -> list[ValueSet]:
        top, bottom = np.max(array, axes).min().item(), np.min(array, axes).max().item()
        return [
            span(top, INF, flags=POS_INF | NEG_INF * (top == -INF)),
            span(-INF, bottom, flags=NEG_INF | POS_INF * (bottom == INF)),
        ]

    return remembered(array, axes, compute) if array.size else []

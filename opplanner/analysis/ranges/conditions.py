"""Learns from conditions that hold for every element: assumptions, facts and guarded requirements."""

from collections.abc import Container, Iterator

import numpy as np

from opplanner.analysis.element_bounds import ElementBounds
from opplanner.analysis.ranges.facts.channels import box_of, fit_together, with_channels
from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.orderings import EQUAL
from opplanner.analysis.ranges.facts.rounding import rounded
from opplanner.analysis.ranges.facts.value_set import ANYTHING, TRUE, ValueSet
from opplanner.analysis.ranges.lemmas import row_members
from opplanner.analysis.ranges.relations.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, Key
from opplanner.ir import Prim, Var
from opplanner.ir.freedoms import Freedom

_MAX_HOPS = 64  # through reshapes and reductions


def consequences(
    state: AbstractState, condition: Var, stops: Container[Var] = (), is_assumed: bool = False
) -> list[tuple[Var, ValueSet]] | None:
    """Values for all elements of other tensors, if `condition` is untainted and true. None if it cannot be.

    The members that follow are noted in `state`, and so are the orders that follow from an assumption.
    """
    found: list[tuple[Var, ValueSet]] = []
    goals = [(condition, TRUE)]
    for var, wanted in goals:
        constraints = narrowed(state, [(state.terms.own(var), wanted)], stops, is_assumed)
        if constraints is None:
            return None if state.is_never_empty(*var.shape) else found
        if not is_assumed:
            constraints.orders.clear()
        for element, value in _for_all_elements(state, var, constraints):
            found.append((element.var, value))
            if element.var not in stops and len(goals) < _MAX_HOPS and not state.terms.operands(element):
                goals += _upstream(state, element.var, value)
    return found


def within_bounds(source: Var, value: ValueSet, bounds: ElementBounds) -> ValueSet | None:
    """The `value` of an input, with an assumption's ends for each element. None if they add nothing."""
    lo, hi = box_of(value)
    if not source.dtype.is_float or max(map(np.size, bounds)) == 1 or not fit_together(lo, *bounds):
        return None
    lo, hi = (
        np.maximum(lo, rounded(bounds.lo, source.dtype)),
        np.minimum(hi, rounded(bounds.hi, source.dtype)),
    )
    return with_channels(value.plain(), lo, hi) if np.all(lo <= hi) else None


def _for_all_elements(
    state: AbstractState, var: Var, constraints: Constraints
) -> Iterator[tuple[Element, ValueSet]]:
    def covers(*keys: Key) -> bool:
        """A condition on nothing says nothing, also of what was broadcast to it."""
        labels = {label for key in keys for label in key[1]}
        return state.is_never_empty(*(size for axis, size in enumerate(var.shape) if axis not in labels))

    for (a, b), order in constraints.orders.items():
        if covers(a, b):
            state.state_order(a, b, order | EQUAL * (Freedom.FLUSH in state.freedoms))
    for element in dict.fromkeys(constraints.elements):
        key = state.terms.key(element)
        if key in constraints.values and covers(key):
            yield element, constraints.values[key]


def _upstream(state: AbstractState, var: Var, value: ValueSet) -> list[tuple[Var, ValueSet]]:
    """What holds of all the elements of the operand of a reshape or a reduction."""
    if not var.operands or state.values[var].flags & TAINTS:
        return []
    source = var.operands[0]
    if var.prim is Prim.RESHAPE:
        return [(source, value)]
    if (implied := row_members.implied_by(state, var, value)) is None:
        return []
    each, some = implied
    if state.is_never_empty(*var.shape) and some is not ANYTHING:
        member, sizes = state.terms.row(state.terms.own(var))
        constraints = narrowed(state, [(member, some)], thorough=True)
        for key, constraint in constraints.values.items() if constraints else ():
            row_members.note(state, key, list(sizes), constraint)
    return [(source, each)]

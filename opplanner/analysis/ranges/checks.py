"""Learns from conditions that hold for every element: assumptions, facts and guarded requirements."""

from collections.abc import Container, Iterator

from opplanner.analysis.ranges import members
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.value import ANYTHING, TAINTS, TRUE, ValueSet, meet
from opplanner.analysis.ranges.value_numbering import Key, Place
from opplanner.ir import Prim, Var

_MAX_HOPS = 64  # through reshapes and reductions


def consequences(
    known: Knowledge, condition: Var, stops: Container[Var] = (), is_assumed: bool = False
) -> list[tuple[Var, ValueSet]] | None:
    """Values for all elements of other tensors, if `condition` is untainted and true. None if it cannot be.

    The members that follow are noted in `known`, and so are the orders that follow from an assumption.
    """
    found: list[tuple[Var, ValueSet]] = []
    wishes = [(condition, TRUE)]
    for var, wanted in wishes:
        constraints = narrowed(known, [(known.terms.own(var), wanted)], stops, is_assumed)
        if constraints is None:
            return None if known.is_never_empty(*var.shape) else found
        if not is_assumed:
            constraints.orders.clear()
        for place, value in _for_all_elements(known, var, constraints):
            found.append((place.var, value))
            if place.var not in stops and len(wishes) < _MAX_HOPS and not known.terms.operands(place):
                wishes += _upstream(known, place.var, value)
    return found


def constrain_term(known: Knowledge, var: Var, value: ValueSet) -> None:
    number = known.terms.keys[var][0]
    known.constraints[number] = meet(known.constraints.get(number, ANYTHING), value)


def _for_all_elements(
    known: Knowledge, var: Var, constraints: Constraints
) -> Iterator[tuple[Place, ValueSet]]:
    def covers(*keys: Key) -> bool:
        """A condition on nothing says nothing, also of what was broadcast to it."""
        labels = {label for key in keys for label in key[1]}
        return known.is_never_empty(*(size for axis, size in enumerate(var.shape) if axis not in labels))

    for (a, b), order in constraints.orders.items():
        if covers(a, b):
            known.state_order(a, b, order)
    for place in dict.fromkeys(constraints.places):
        key = known.terms.key(place)
        if key in constraints.values and covers(key):
            yield place, constraints.values[key]


def _upstream(known: Knowledge, var: Var, value: ValueSet) -> list[tuple[Var, ValueSet]]:
    """What holds of all the elements of the operand of a reshape or a reduction."""
    if not var.operands or known.values[var].flags & TAINTS:
        return []
    source = var.operands[0]
    if var.prim is Prim.RESHAPE:
        return [(source, value)]
    if (implied := members.implied_by(known, var, value)) is None:
        return []
    each, some = implied
    if known.is_never_empty(*var.shape) and some is not ANYTHING:
        member, sizes = known.terms.row(known.terms.own(var))
        constraints = narrowed(known, [(member, some)], thorough=True)
        for key, constraint in constraints.values.items() if constraints else ():
            members.note(known, key, list(sizes), constraint)
    return [(source, each)]

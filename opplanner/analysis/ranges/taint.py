"""Works back from the sinks, to find the hazards whose taint can reach one.

Taint gets through a SELECT only under its condition. So each tensor gets a few alternatives,
each a set of conditions, and an element's taint counts only if all the conditions of one of them hold.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple, TypeAlias

from opplanner.analysis.ranges.facts.axes import shared_axes
from opplanner.analysis.ranges.facts.flags import NAN_TAINT, TAINT, TAINTS
from opplanner.analysis.ranges.facts.value_set import FALSE, TRUE
from opplanner.analysis.ranges.lemmas.row_members import constrain_reductions
from opplanner.analysis.ranges.registry import SUBDIVISION
from opplanner.analysis.ranges.relations.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import Subdivision, evaluate_under
from opplanner.analysis.ranges.relations.value_numbering import Element
from opplanner.analysis.ranges.rules.transfer import Result, keeps_nan
from opplanner.ir import DType, Hazard, Prim, Program, Var, hazards_of
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.program import needed_for

Condition: TypeAlias = tuple[Element, bool]
Demand: TypeAlias = tuple[frozenset[Condition], ...]

_ALWAYS: Demand = (frozenset(),)
_MAX_ALTERNATIVES = 4
_MAX_CONDITIONS = 8


class UsesOf(NamedTuple):
    """The subject of a proof that a taint gets nowhere."""

    var: Var


def harmful_hazards(
    program: Program, state: AbstractState, subdivision: Subdivision
) -> set[tuple[Var, Hazard]]:
    """The faults that can happen, and the hazards that can happen and count."""
    harmful = {
        (var, kind) for var, found in state.hazards.items() for kind, taint in found.items() if not taint
    }
    demands = {(sink, bit): _ALWAYS for sink in program.sinks() for bit in (TAINT, NAN_TAINT)}
    tests = []
    for var in reversed(program.vars):
        for bit in (TAINT, NAN_TAINT) if state.values[var].flags & TAINTS else ():
            if state.values[var].flags & bit and (demand := demands.pop((var, bit), None)):
                tests += [var] * (var.prim is Prim.IS_NAN)
                harmful.update((var, kind) for kind in _harmful_at(state, subdivision, var, bit, demand))
                for target, passed in _passed_back(state, var, bit, demand):
                    demands[target] = _merged(demands[target], passed) if target in demands else passed
    return harmful.union(_hidden_by_nan(state, tests))


def _harmful_at(
    state: AbstractState, subdivision: Subdivision, var: Var, bit: int, demand: Demand
) -> set[Hazard]:
    def failures(result: Result) -> set[Hashable]:
        return {kind for kind, taint in result.hazards.items() if taint & bit}

    possible = {kind for kind, taint in state.hazards.get(var, {}).items() if taint & bit}
    if not possible or demand == _ALWAYS:
        return possible
    left, element, state.subject = set(), state.terms.own(var), UsesOf(var)
    for conditions in demand:
        given = _given(state, _in_order(conditions))
        if given is None:
            continue
        constrain_reductions(state, given, element)
        if found := failures(evaluate_under(state, given, element)):
            pieces = subdivision.run(element, failures, given)
            state.cite(*[SUBDIVISION] * bool(pieces))
            left |= pieces[1] if pieces else found
    return possible & left


def _given(state: AbstractState, conditions: list[Condition]) -> Constraints | None:
    """What follows from those conditions that are untainted, if only because the others hold."""
    given: Constraints | None = Constraints()
    usable: list[Condition] = []
    while given is not None:
        more = [
            x for x in conditions if x not in usable and not evaluate_under(state, given, x[0]).value.flags
        ]
        if not more:
            break
        usable += more
        given = narrowed(state, [(x, TRUE if truth else FALSE) for x, truth in usable])
    return given


def _hidden_by_nan(state: AbstractState, tests: list[Var]) -> Iterator[tuple[Var, Hazard]]:
    """A NaN that has become a number can set off hazards whose taint outlasts its own at these IS_NANs."""
    hiding: set[Var] = set()
    for var in needed_for(tests):
        if state.values[var].flags & TAINT and any(
            x in hiding or (state.values[x].flags & NAN_TAINT and not keeps_nan(var, state.leeway(var)))
            for x in var.operands
        ):
            hiding.add(var)
    return ((var, kind) for var in hiding for kind in hazards_of(var))


def _passed_back(
    state: AbstractState, var: Var, bit: int, demand: Demand
) -> Iterator[tuple[tuple[Var, int], Demand]]:
    hides_nan = bit == TAINT and not keeps_nan(var, state.leeway(var)) and var.prim is not Prim.IS_NAN
    for position, operand in enumerate(var.operands[:1] if var.prim is Prim.GATHER else var.operands):
        flags, passed = state.values[operand].flags, demand
        if not flags & TAINTS:
            continue
        if var.prim is Prim.SELECT and position:
            flags = state.branch_flags[var][position - 1] if var in state.branch_flags else flags
            added = _conjuncts(state, state.terms.own(var.operands[0]), position == 1)
            passed = tuple(frozenset([*added, *_in_order(old)][:_MAX_CONDITIONS]) for old in demand)
        elif var.prim not in POINTWISE and demand != _ALWAYS:
            axes = shared_axes(var, position)
            passed = _merged((), [frozenset(_moved(conditions, axes)) for conditions in demand])
        if flags & bit:
            yield (operand, bit), passed
        if flags & NAN_TAINT and hides_nan:
            yield (operand, NAN_TAINT), passed


def _in_order(conditions: frozenset[Condition]) -> list[Condition]:
    """The same in every process, unlike the order of a set."""
    return sorted(
        conditions, key=lambda condition: (condition[0].var.index, str(condition[0].labels), condition[1])
    )


def _conjuncts(state: AbstractState, condition: Element, truth: bool) -> list[Condition]:
    """Apart, some of them may get through a broadcast that the whole would not."""
    found, pending = [], [(condition, truth)]
    for _ in range(2 * _MAX_CONDITIONS):
        if pending:
            element, truth = pending.pop()
            base = state.terms.resolved(element)
            element = base if base.var.dtype is DType.BOOL else element
            if element.var.prim in (Prim.NOT, Prim.AND if truth else Prim.OR):
                pending += [
                    (x, truth != (element.var.prim is Prim.NOT)) for x in state.terms.operands(element)
                ]
            else:
                found.append((element, truth))
    return found


def _moved(conditions: Iterable[Condition], axes: dict[int, int]) -> Iterator[Condition]:
    for element, truth in conditions:
        if all(label is None or label in axes for label in element.labels):
            yield Element(element.var, tuple(None if x is None else axes[x] for x in element.labels)), truth


def _merged(a: Demand, b: Iterable[frozenset[Condition]]) -> Demand:
    alternatives = dict.fromkeys((*a, *b))
    weakest = tuple(x for x in alternatives if not any(other < x for other in alternatives))
    return weakest if len(weakest) <= _MAX_ALTERNATIVES else (reduce(frozenset.intersection, weakest),)

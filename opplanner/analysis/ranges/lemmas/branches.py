"""A branch of a SELECT matters only where its condition holds."""

from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.value_set import FALSE, NOTHING, TRUE, join, meet, only
from opplanner.analysis.ranges.lemmas.row_members import constrain_reductions
from opplanner.analysis.ranges.relations.narrowing import Constraints, narrowed
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import Formula, evaluate_under
from opplanner.analysis.ranges.relations.value_numbering import Element
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir.primitives import REDUCTIONS


def narrow_branches(state: AbstractState, transfer: Transfer) -> bool:
    """Evaluates each branch again, under its condition."""
    var, operands = transfer.var, transfer.operands
    condition, *branches = state.terms.operands(state.terms.own(var))
    taken = []
    for branch, value, truth in zip(branches, operands[1:], (TRUE, FALSE), strict=True):
        if not meet(operands[0], truth).has_finite:
            value = NOTHING
        elif value.flags & TAINTS or not branch.var.is_constant:
            given = narrowed(state, [(condition, truth)])
            if given is not None and value.flags & TAINTS:
                constrain_reductions(state, given, branch)
                _find_untainted_rows(state, given, branch)
            value = NOTHING if given is None else meet(value, evaluate_under(state, given, branch).value)
        taken.append(value)
    if operands[0].flags:
        # A tainted condition can take either branch, whatever its operands say.
        taken = [join(x, only(whole.flags & TAINTS)) for x, whole in zip(taken, operands[1:], strict=True)]
    state.branch_flags[var] = [value.flags for value in taken]
    transfer.operands = [operands[0], *taken]
    return not all(before.plain().is_within(x.plain()) for before, x in zip(operands[1:], taken, strict=True))


def _find_untainted_rows(state: AbstractState, given: Constraints, branch: Element) -> None:
    """Reductions in a branch's formula that have no hazard, and take in no taint where `given` holds."""
    for element in Formula(state, branch).steps:
        var = element.var
        if var.prim in REDUCTIONS and state.values[var].flags & TAINTS and var not in state.hazards:
            # The row's own labels are fresh, so only what holds along all of it bears on its member.
            member = evaluate_under(state, given, state.terms.row(element).member).value
            if not member.flags:
                given.untainted |= {element}

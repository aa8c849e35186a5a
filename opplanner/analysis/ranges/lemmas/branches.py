"""A branch of a SELECT matters only where its condition holds."""

from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.value_set import FALSE, NOTHING, TRUE, join, meet, only
from opplanner.analysis.ranges.relations.narrowing import narrowed
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import evaluate_under
from opplanner.analysis.ranges.rules.transfer import Transfer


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
            value = NOTHING if given is None else meet(value, evaluate_under(state, given, branch).value)
        taken.append(value)
    if operands[0].flags:
        # A tainted condition can take either branch, whatever its operands say.
        taken = [join(x, only(whole.flags & TAINTS)) for x, whole in zip(taken, operands[1:], strict=True)]
    state.branch_flags[var] = [value.flags for value in taken]
    transfer.operands = [operands[0], *taken]
    return not all(before.plain().is_within(x.plain()) for before, x in zip(operands[1:], taken, strict=True))

"""Shows that a key adds nothing to a row of attention: to its reductions, and to its sum of values."""

from collections.abc import Iterable
from functools import partial

from opplanner.analysis.masking.influence import is_outdone
from opplanner.analysis.masking.positions import Index, moved
from opplanner.analysis.masking.scenario import Scenario
from opplanner.analysis.ranges.facts.flags import NAN
from opplanner.analysis.ranges.rules.reductions import identity
from opplanner.ir import Var


def drops_out(scenario: Scenario, reductions: Iterable[Var], mixed: Var, index: Index) -> bool:
    """`mixed` is weights times values, and `index` a position in the weights.

    Each of `reductions` takes in the elements of a row of weights, in their order. The key's term in `mixed`
    is then a zero, which can still turn a −0 into +0.
    """
    weights, values = mixed.operands
    positions = scenario.positions
    if not scenario.value(weights, index).is_only(0):
        return False
    column = positions.fresh(values.shape[-1])
    if scenario.value(values, (*index[: len(values.shape) - 2], index[-1], column)).flags:
        return False
    for var in reductions:
        (row,) = var.operands
        at = positions.reshaped(index, weights.shape, row.shape)
        term, neutral = scenario.value(row, at), identity(var.prim, var.dtype)
        is_neutral = term.low == term.high == neutral and not term.flags & NAN
        if not (
            is_neutral or is_outdone(var.prim, term, partial(scenario.value, var, moved(at, var.axis, 0)))
        ):
            return False
    return True

"""Rules for sorts and scatters."""

from dataclasses import replace

from opplanner.analysis.ranges.facts.flags import NAN
from opplanner.analysis.ranges.facts.size_ends import between, with_hull
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, join, only, point
from opplanner.analysis.ranges.rules import reductions
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Prim
from opplanner.ir.primitives import SCATTERS


def argsort(transfer: Transfer, keys: ValueSet) -> Result:
    var = transfer.var
    return transfer.finish(between(0, var.shape[var.axis] - 1, transfer.bounds), keys.flags)


def scatter(transfer: Transfer, updates: ValueSet, positions: ValueSet) -> Result:
    """Each result reduces some of a row's updates, perhaps none, in one chain as a running sum does."""
    var, reduction = transfer.var, SCATTERS[transfer.var.prim]
    most = transfer.lengths(var.operands[0].shape[var.axis])[1]
    transfer.var = replace(var, prim=Prim.CUMSUM if reduction is Prim.REDUCE_SUM else reduction)
    some = reductions.RULES[reduction](transfer, updates.plain(), 1, most, ()) if most else NOTHING
    transfer.var = var
    transfer.include(only(updates.flags & NAN))
    parts = some, point(reductions.identity(reduction, var.dtype))
    result = with_hull(join(*parts), parts, transfer.bounds)
    return transfer.finish(result, updates.flags | positions.flags)

"""Steps whose result, on another runtime, need not follow from their operands as their primitive says."""

from dataclasses import replace

from opplanner.analysis.leeway import LONGEST_CHAIN, Leeway, chain_to, variable_operand
from opplanner.analysis.ranges.facts.channels import box_of
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, TAINTS
from opplanner.analysis.ranges.facts.loosening import tolerated, with_ends
from opplanner.analysis.ranges.facts.rounding import INF
from opplanner.analysis.ranges.facts.value_set import ValueSet, full, join, meet, negated, only, point, span
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules import pointwise
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Hazard, Prim, Var, hazards_of
from opplanner.ir.freedoms import Freedom, Tolerance


def depart(state: AbstractState, transfer: Transfer, is_unspecified: bool) -> bool:
    """Widens `transfer.result`. Returns whether it did, and no relation may then look through this step."""
    var, leeway, before = transfer.var, transfer.leeway, transfer.result
    if is_unspecified:
        anything = full(var.dtype)._replace(flags=before.value.flags)
        transfer.result = Result(anything, before.hazards)
        return True
    if Freedom.FOLDING in leeway.freedoms:
        _add_folded_forms(state, transfer)
    if leeway.body:
        _add_tolerance(transfer, leeway.body)
    if Freedom.LOST_NAN in leeway.freedoms and any(x.flags & NAN for x in transfer.operands):
        is_binary = var.prim in (Prim.MIN, Prim.MAX)
        numbers = join(*transfer.operands) if is_binary else full(var.dtype)._replace(flags=INFINITE)
        transfer.result = Result(join(transfer.result.value, numbers.plain()), transfer.result.hazards)
    return transfer.result is not before


def _add_tolerance(transfer: Transfer, tolerance: Tolerance) -> None:
    value, hazards = transfer.result
    if value.has_finite and tolerance.range_only:
        value = span(min(value.lo, 0.0), max(value.hi, 0.0), flags=value.flags)
    if value.has_finite:
        value = with_ends(value, *tolerated(*box_of(value), tolerance, transfer.dtype), 0.0)
        if value.largest > transfer.dtype.highest and Hazard.FLOAT_OVERFLOW not in hazards_of(transfer.var):
            value = meet(value, full(transfer.dtype)._replace(flags=value.flags))  # as its last step cannot
    transfer.hazards = dict(hazards)
    transfer.result = transfer.finish(value, 0)


def _add_folded_forms(state: AbstractState, transfer: Transfer) -> None:
    """x·scale + offset, for each x that the chain of steps with constants may be taken to start from."""
    var, chain = transfer.var, chain_to(transfer.var)
    value, hazards = transfer.result.value, dict(transfer.result.hazards)
    for first in range(len(chain) - 1):
        is_short = len(chain) - first <= LONGEST_CHAIN
        more, found = _folded(state, chain[first:], var) if is_short else transfer.finish(span(-INF, INF), 0)
        value = join(value, more)
        hazards |= {kind: taint | hazards.get(kind, 0) for kind, taint in found.items()}
    transfer.result = Result(value, hazards)


def _folded(state: AbstractState, chain: list[Var], var: Var) -> Result:
    hazards: dict[Hazard, int] = {}
    freedoms = state.freedoms & {Freedom.FLUSH, Freedom.RECIPROCAL}

    def apply(prim: Prim, a: ValueSet, b: ValueSet, *more: Freedom) -> ValueSet:
        bearing = (freedoms if prim is Prim.DIV else freedoms - {Freedom.RECIPROCAL}).union(more)
        step = Transfer(replace(var, prim=prim), state.bounds, leeway=Leeway(bearing, off_grid=True))
        value, found = pointwise.apply(step, [a, b])
        for kind, taint in found.items():
            kind = kind if kind in hazards_of(var) else Hazard.FLOAT_OVERFLOW
            hazards[kind] = hazards.get(kind, 0) | taint | TAINTS
        return value

    scale, offset = point(1.0), point(0.0)
    for step in chain:
        constant = next((state.value(x) for x in step.operands if x.is_constant), point(0.0))
        if step.prim in (Prim.MUL, Prim.DIV):
            scale, offset = (apply(step.prim, x, constant) for x in (scale, offset))
        elif step.prim is Prim.NEG or (step.prim is Prim.SUB and step.operands[0].is_constant):
            scale, offset = negated(scale), apply(Prim.SUB, constant, offset)
        else:
            offset = apply(step.prim, offset, constant)
    start = variable_operand(chain[0])
    assert start is not None
    product = apply(Prim.MUL, state.value(start), scale, *state.freedoms & {Freedom.EXTRA_PRECISION})
    value = apply(Prim.ADD, product, offset)
    return Result(join(value, only(TAINTS * bool(hazards))), hazards)

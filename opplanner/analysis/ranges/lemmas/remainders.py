"""Bounds a remainder that is spelled out: x − floor(x), or a − a // n · n."""

from dataclasses import replace

from opplanner.analysis.ranges.facts.value_set import ValueSet, span
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules import pointwise
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Prim, Var

_FRACTIONS = {Prim.FLOOR: span(0.0, 1.0), Prim.CEIL: span(-1.0, 0.0), Prim.ROUND: span(-0.5, 0.5)}
_REMAINDERS = {Prim.DIV: Prim.REM, Prim.FLOOR_DIV: Prim.FLOOR_MOD}


def limit_remainder(state: AbstractState, transfer: Transfer) -> bool:
    return transfer.limit_to(_limit_of(state, transfer.var))


def _limit_of(state: AbstractState, var: Var) -> ValueSet | None:
    """Holds the result of a SUB, for finite operands."""
    terms = state.terms
    x, taken = terms.operands(terms.own(var))
    taken = terms.resolved(taken)
    if taken.var.prim in _FRACTIONS and var.dtype.is_float:
        return _FRACTIONS[taken.var.prim] if terms.key(terms.operands(taken)[0]) == terms.key(x) else None
    if (
        var.dtype.is_float
        or taken.var.prim is not Prim.MUL
        or taken.var.dtype is not var.dtype
        or taken.var in state.wrapping
    ):
        return None
    factors = terms.operands(taken)
    for quotient, divisor in (factors, factors[::-1]):
        quotient = terms.resolved(quotient)
        if (
            quotient.var.prim not in _REMAINDERS
            or not quotient.var.dtype.is_integer
            or quotient.var in state.wrapping
        ):
            continue
        if list(map(terms.key, terms.operands(quotient))) == [terms.key(x), terms.key(divisor)]:
            remainder = replace(quotient.var, prim=_REMAINDERS[quotient.var.prim])
            values = [state.value(operand) for operand in remainder.operands]
            return pointwise.apply(Transfer(remainder, state.bounds), values).value
    return None

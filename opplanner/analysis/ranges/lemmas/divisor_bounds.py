"""Shows that a divisor is at least a multiple of the norm of some row, rounding and underflow included."""

from collections.abc import Sequence
from typing import NamedTuple

from opplanner.analysis.leeway import LARGEST_DIVISOR
from opplanner.analysis.ranges.facts.flags import INFINITE
from opplanner.analysis.ranges.facts.rounding import INF, tiny
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.lemmas.order import at_most
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, matching
from opplanner.analysis.ranges.rules.reductions import SUM_ERROR, sum_error
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.ir import DType, Prim
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.rounding import SLACK

_STEPS = 160  # for all the targets of one divisor
_DEPTH = 20


class Norm(NamedTuple):
    """‖row of a target‖ₚ ** degree. With p = 0, just the target's magnitude."""

    target: int
    degree: float
    p: int
    axes: frozenset[int]  # the target's labels that the row runs along
    bound: tuple[tuple[int, int | None], ...]  # labels of the enclosing reductions, and those they stand for


class _LowerBound(NamedTuple):
    """An element's magnitude is at least scale·(the product of the norms) − slack."""

    scale: float
    slack: float
    norms: tuple[Norm, ...]

    def times(self, factor: float) -> "_LowerBound":
        return _LowerBound(self.scale * factor, self.slack * factor, self.norms)

    def rounded(self, relative: float, absolute: float) -> "_LowerBound":
        return _LowerBound(self.scale * (1 - relative), self.slack + absolute, self.norms)

    def raised(self, power: float) -> "_LowerBound | None":
        """(v + s)^e ≤ v^e + s^e for e ≤ 1."""
        if (power > 1 and self.slack) or not (0 < power <= 4 and self.scale < 1e60):
            return None
        norms = tuple(norm._replace(degree=norm.degree * power) for norm in self.norms)
        return _LowerBound(self.scale**power, self.slack**power, norms)

    def absorbed(self, least: float) -> "_LowerBound":
        """v + s ≤ v·(1 + s / least), where v ≥ least."""
        return _LowerBound(self.scale / (1 + self.slack / least), 0.0, self.norms)


class DivisorBound:
    def __init__(self, state: AbstractState, divisor: Element, power: float) -> None:
        self.state, self.divisor, self.power = state, divisor, power
        self._gap = min(max(state.value(divisor.var).gap, tiny(divisor.var.dtype)), 1e60)
        self.least: float = self._gap ** min(power, 4)  # of the divisor to its power, where that is not 0
        self._targets: Sequence[Element] = ()
        self._steps = _STEPS

    def over(self, targets: Sequence[Element]) -> tuple[float, tuple[Norm, ...]] | None:
        """A bound on (the product of one norm of each target) / |divisor| ** power, and those norms."""
        self._targets = targets
        floor = self._floor(self.divisor, frozenset(), _DEPTH)
        floor = floor and floor.absorbed(self._gap).raised(self.power)
        if not floor or not floor.scale > 1e-200:
            return None
        if sorted(norm[:2] for norm in floor.norms) != [(target, 1) for target in range(len(targets))]:
            return None
        return SLACK / floor.scale, floor.norms

    def _floor(self, element: Element, wildcards: frozenset[int], depth: int) -> _LowerBound | None:
        terms = self.state.terms
        self._steps -= 1
        if self._steps < 0 or not depth or element.var.is_constant:
            return None
        for position, target in enumerate(self._targets):
            if (found := matching(terms.key(element), terms.key(target), wildcards)) is not None:
                return _LowerBound(1.0, 0.0, (Norm(position, 1, 0, frozenset(), tuple(found.items())),))
        value, element = self.state.value(element.var), terms.resolved(element)
        floor = self._from_operands(element, wildcards, depth - 1) if element.var.dtype.is_float else None
        if floor is None or not (1e-200 < floor.scale < INF and floor.slack < INF):
            return None
        return floor.absorbed(value.smallest) if 0 < 100 * floor.slack < value.smallest < INF else floor

    def _from_operands(self, element: Element, wildcards: frozenset[int], depth: int) -> _LowerBound | None:
        state, prim, leeway = self.state, element.var.prim, self.state.leeway(element.var)
        if prim in (Prim.REDUCE_SUM, Prim.REDUCE_MAX):
            return self._reduced(element, wildcards, depth)
        operands = state.terms.operands(element)
        values = [state.value(operand.var) for operand in operands]

        def inner(position: int) -> _LowerBound | None:
            return self._floor(operands[position], wildcards, depth)

        floor, error = None, step_error(element.var, leeway)
        match prim:
            case Prim.NEG | Prim.ABS:
                return inner(0)
            case Prim.MAX:
                return next((found for i in (0, 1) if values[i].low >= 0 and (found := inner(i))), None)
            case Prim.CAST:
                floor = inner(0)
            case Prim.ADD if min(x.low for x in values) >= 0:
                floor, other = (first, values[1]) if (first := inner(0)) else (inner(1), values[0])
                floor = floor and floor._replace(slack=max(floor.slack - other.lo / SLACK, 0.0))
                error = error[0], 0.0
            case Prim.SUB if len(self._targets) == 1 and state.value(self._targets[0].var).low >= 0:
                holds = at_most(state, self._targets[0], element)
                return _LowerBound(1.0, 0.0, (Norm(0, 1, 0, frozenset(), ()),)) if holds else None
            case Prim.MUL:
                first = inner(0)
                same = state.terms.key(operands[0]) == state.terms.key(operands[1])
                floor = _product(first, first if same else inner(1), *values)
            case Prim.DIV if Freedom.RECIPROCAL in leeway.freedoms and values[1].largest > LARGEST_DIVISOR:
                return None
            case Prim.DIV if values[1].largest and not values[1].flags & INFINITE:
                floor = (found := inner(0)) and found.times(1 / values[1].largest)
            case Prim.SQRT:
                floor, error = (found := inner(0)) and found.raised(0.5), (error[0], 0.0)
            case Prim.POW if values[1].is_only(values[1].lo):
                floor = (found := inner(0)) and found.raised(values[1].lo)
        return floor and floor.rounded(*error)

    def _reduced(self, element: Element, wildcards: frozenset[int], depth: int) -> _LowerBound | None:
        state = self.state
        member, sizes = state.terms.row(element)
        floor = (
            self._floor(member, wildcards | sizes.keys(), depth) if state.value(member.var).low >= 0 else None
        )
        if floor is None or len(floor.norms) > 1:
            return None
        (norm,) = floor.norms
        bound = dict(norm.bound)
        if not state.is_never_empty(*(size for label, size in sizes.items() if label not in bound)):
            return None
        axes = {axis for label in sizes if (axis := bound.pop(label, None)) is not None}
        norm = norm._replace(bound=tuple(bound.items()))
        if element.var.prim is Prim.REDUCE_MAX or norm.degree not in (1, 2) or norm.p not in (0, norm.degree):
            return floor._replace(norms=(norm,))
        length = state.bounds.interval(element.var.operands[0].shape[element.var.axis])[1]
        norm = norm._replace(p=int(norm.degree), axes=norm.axes | axes)
        if not (leeway := state.leeway(element.var)).freedoms:
            return _LowerBound(floor.scale * (1 - SUM_ERROR), floor.slack * length, (norm,))
        # No partial sum is above the total, so each rounding loses at most its share of that.
        slack = (floor.slack + leeway.underflow(element.var.dtype) * (floor.slack > 0)) * length
        return _LowerBound(floor.scale / (1 + 2 * sum_error(leeway, length)), slack, (norm,))


def _product(a: _LowerBound | None, b: _LowerBound | None, x: ValueSet, y: ValueSet) -> _LowerBound | None:
    if not (a and b):
        floor, other = (a, y) if a else (b, x)
        return floor.times(other.smallest) if floor and 0 < other.smallest < INF else None
    slack = a.slack * y.largest + b.slack * x.largest + a.slack * b.slack
    norms = a.norms + b.norms
    if len(norms) == 2 and norms[0]._replace(degree=0) == norms[1]._replace(degree=0):
        norms = (norms[0]._replace(degree=norms[0].degree + norms[1].degree),)
    return _LowerBound(a.scale * b.scale, slack + tiny(DType.F64), norms)

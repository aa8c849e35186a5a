"""Evaluates a pointwise formula again for some of its elements: under a condition, or piece by piece."""

import math
from collections.abc import Callable, Hashable, Iterator

from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER
from opplanner.analysis.ranges.facts.rounding import INF, neighbour, tiny
from opplanner.analysis.ranges.facts.value_set import (
    ANYTHING,
    NOTHING,
    ValueSet,
    constrained,
    join,
    meet,
    span,
)
from opplanner.analysis.ranges.relations.narrowing import Constraints
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, Key
from opplanner.analysis.ranges.rules import pointwise
from opplanner.analysis.ranges.rules.transfer import Result
from opplanner.ir import DType
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import POINTWISE

_FORMULA_STEPS = 64
_MAX_SPLIT_TERMS = 4
_STEPS_PER_SUBDIVISION = 8_000
_STEPS_PER_PROGRAM = 30_000


class Formula:
    """The nearest of the elements that one element is computed from pointwise, with that element last."""

    def __init__(self, state: AbstractState, element: Element, oldest: float = -1) -> None:
        """Terms are numbered after their operands, so nothing up to the number `oldest` needs opening."""
        self.state, self.element = state, element
        terms = state.terms
        found: dict[Element, tuple[Key, list[Element]]] = {}
        pending = [element]
        for term in pending:
            if term not in found:
                key = terms.key(term)
                is_open = term is element or (key[0] > oldest and not term.var.is_constant)
                operands = terms.operands(term) if is_open and len(found) < _FORMULA_STEPS else []
                found[term] = key, operands
                pending += operands
        self.steps = dict(sorted(found.items(), key=lambda step: step[0].var.index))

    def changes(self, constraints: Constraints) -> dict[Element, Result]:
        """New results for the last element, and for those before it that `constraints` bear on."""
        state, results = self.state, dict[Element, Result]()
        for element, (key, operands) in self.steps.items():
            var, constraint = element.var, constraints.values.get(key)
            pair = (self.steps[operands[0]][0], self.steps[operands[1]][0]) if len(operands) == 2 else None
            is_stale = pair in constraints.orders or any(x in results for x in operands)
            is_untainted = element in constraints.untainted
            if not (is_stale or constraint or is_untainted or element is self.element):
                continue
            value, hazards = state.value(var).plain(), state.hazards.get(var, {})
            if is_untainted:
                value = value._replace(flags=value.flags & ~TAINTS)
            if is_stale:
                values = [results[x].value if x in results else state.value(x.var).plain() for x in operands]
                again, left = values[0], hazards
                if var.prim in POINTWISE:
                    order = (
                        state.stated_order(*pair) & constraints.orders.get(pair, ANY_ORDER)
                        if pair
                        else ANY_ORDER
                    )
                    again, left = pointwise.apply(state.transfer(var, order), values)
                value = meet(value, again)
                hazards = {kind: taint & left[kind] for kind, taint in hazards.items() if kind in left}
            results[element] = Result(
                constrained(value, constraint, var.dtype) if constraint else value, hazards
            )
        return results


def evaluate_under(state: AbstractState, constraints: Constraints, element: Element) -> Result:
    """The result for those elements that meet `constraints`."""
    numbers = [key[0] for key in constraints.values] + [a[0] for a, _ in constraints.orders]
    return Formula(state, element, min(numbers, default=INF)).changes(constraints)[element]


Failures = Callable[[Result], set[Hashable]]


class Subdivision:
    """Intervals lose most where a formula reads one term twice. Narrow pieces of that term lose little."""

    def __init__(self, state: AbstractState, is_used: bool = True) -> None:
        self.state, self._steps = state, _STEPS_PER_PROGRAM * is_used

    @property
    def spent(self) -> int:
        return _STEPS_PER_PROGRAM - self._steps

    def run(
        self, element: Element, failures: Failures, given: Constraints
    ) -> tuple[ValueSet, set[Hashable]] | None:
        """A value for `element`, and the failures that remain. None if all of them do."""
        if self._steps <= 0:
            return None
        formula = Formula(self.state, element)
        self._steps -= len(formula.steps) // 8 + 1
        if not (shared := self._shared_terms(formula)):
            return None
        goal = failures(self._changes(formula, given)[element])
        remaining: set[Hashable] = set()
        for end in (0, 1):
            remaining |= failures(self._changes(formula, self._corner(formula, shared, given, end))[element])
        last_step = max(self._steps - _STEPS_PER_SUBDIVISION, 0)
        total, pending = NOTHING, [(given, 0)]
        while pending and not goal <= remaining:
            constraints, turn = pending.pop()
            results = self._changes(formula, constraints)
            if open_failures := failures(results[element]) - remaining:
                if self._steps > last_step and (
                    pieces := list(self._pieces(results, constraints, shared, turn))
                ):
                    pending += pieces
                    continue
                remaining |= open_failures
            total = join(total, results[element].value)
        return None if goal <= remaining else (total, remaining)

    def _changes(self, formula: Formula, constraints: Constraints) -> dict[Element, Result]:
        results = formula.changes(constraints)
        self._steps -= len(results) + len(formula.steps) // 8
        return results

    def _value(self, results: dict[Element, Result], element: Element) -> ValueSet:
        return results[element].value if element in results else self.state.value(element.var)

    def _shared_terms(self, formula: Formula) -> list[Element]:
        """The oldest of those that several other terms read."""
        consumers: dict[Key, set[Key]] = {}
        elements: dict[Key, Element] = {}
        for element, (key, operands) in formula.steps.items():
            elements.setdefault(key, element)
            for operand in operands:
                consumers.setdefault(formula.steps[operand][0], set()).add(key)
        shared = (element for key, element in elements.items() if len(consumers.get(key, set()) - {key}) > 1)
        return [x for x in shared if (value := self.state.value(x.var)).lo < value.hi][:_MAX_SPLIT_TERMS]

    def _corner(self, formula: Formula, shared: list[Element], given: Constraints, end: int) -> Constraints:
        """What goes wrong with every shared term at one end is not worth splitting for."""
        for element in shared:
            value = self._value(self._changes(formula, given), element)
            if value.has_finite:
                number = (value.lo, value.hi)[end]
                given = self._restricted(given, element, number, number)
        return given

    def _pieces(
        self, results: dict[Element, Result], constraints: Constraints, shared: list[Element], turn: int
    ) -> Iterator[tuple[Constraints, int]]:
        for skipped in range(len(shared)):
            element = shared[(turn + skipped) % len(shared)]
            value, dtype = self._value(results, element), element.var.dtype
            if dtype.is_half and Freedom.EXTRA_PRECISION in self.state.freedoms:
                dtype = DType.F32
            if value.has_finite and (second := neighbour(value.lo, 1, dtype)) <= value.hi:
                cut = min(max(neighbour(_middle(value, dtype), 1, dtype), second), value.hi)
                for lo, hi in ((-INF, neighbour(cut, -1, dtype)), (cut, INF)):
                    yield self._restricted(constraints, element, lo, hi), turn + skipped + 1
                return

    def _restricted(self, constraints: Constraints, element: Element, lo: float, hi: float) -> Constraints:
        key = self.state.terms.key(element)
        piece = meet(constraints.values.get(key, ANYTHING), span(lo, hi, flags=ANYTHING.flags))
        return Constraints(constraints.values | {key: piece}, constraints.orders)


def _middle(a: ValueSet, dtype: DType) -> float:
    """Halves a narrow range by value, and a wide one by exponent."""
    if a.lo < 0 < a.hi:
        return 0
    if not dtype.is_float:
        return int(a.lo + a.hi) // 2
    near = max(a.smallest, tiny(dtype))
    if a.largest <= 4 * near:
        return float(a.lo / 2 + a.hi / 2)
    return math.copysign(math.sqrt(near) * math.sqrt(a.largest), a.lo + a.hi)

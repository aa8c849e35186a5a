"""Evaluates a pointwise formula again for some of its elements: under a condition, or piece by piece."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from opplanner.analysis.ranges import pointwise
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.narrowing import Constraints
from opplanner.analysis.ranges.step import Result, Step
from opplanner.analysis.ranges.terms import Key, Place
from opplanner.analysis.ranges.value import (
    ANY_ORDER,
    ANYTHING,
    INF,
    NOTHING,
    Value,
    constrained,
    join,
    meet,
    neighbour,
    span,
    tiny,
)
from opplanner.ir import DType
from opplanner.ir.primitives import POINTWISE

_FORMULA_STEPS = 96
_MAX_SPLIT_TERMS = 4
_STEPS_PER_SUBDIVISION = 8_000
_STEPS_PER_PROGRAM = 40_000


class Case:
    """The elements that meet `constraints`."""

    def __init__(self, known: Knowledge, constraints: Constraints) -> None:
        self.known, self.constraints = known, constraints
        numbers = [key[0] for key in constraints.values] + [a[0] for a, _ in constraints.orders]
        # Terms are numbered after their operands, so nothing older than this can have changed.
        self._oldest = min(numbers, default=INF)
        self.steps = 0
        self._results: dict[Place, Result] = {}

    def result(self, place: Place) -> Result:
        if place not in self._results:
            self._results[place] = self._computed(place)
        return self._results[place]

    def _computed(self, place: Place) -> Result:
        known, var = self.known, place.var
        key = known.terms.key(place)
        value, hazards = known.value(var).plain(), known.hazards.get(var, {})
        self.steps += 1
        stale = (key[0] > self._oldest or (hazards and self.steps == 1)) and not var.is_constant
        if stale and self.steps < _FORMULA_STEPS and (operands := known.terms.operands(place)):
            values = [self.result(operand).value for operand in operands]
            again, left = values[0], hazards
            if var.prim in POINTWISE:
                order = self._order(*map(known.terms.key, operands)) if len(operands) == 2 else ANY_ORDER
                again, left = pointwise.apply(Step(var, known.bounds, order), values)
            value = meet(value, again)
            hazards = {kind: taint & left[kind] for kind, taint in hazards.items() if kind in left}
        if (constraint := self.constraints.values.get(key)) is not None:
            value = constrained(value, constraint, var.dtype)
        return Result(value, hazards)

    def _order(self, a: Key, b: Key) -> int:
        return self.known.stated_order(a, b) & self.constraints.orders.get((a, b), ANY_ORDER)


Troubles = Callable[[Result], set[Hashable]]


class Subdivision:
    """Intervals lose most where a formula reads one term twice. Narrow pieces of that term lose little."""

    def __init__(self, known: Knowledge) -> None:
        self.known, self._steps = known, _STEPS_PER_PROGRAM

    def run(self, place: Place, troubles: Troubles, given: Constraints) -> tuple[Value, set[Hashable]] | None:
        """A value for `place`, and the troubles that remain. None if all of them do."""
        if self._steps <= 0 or not (shared := self._shared_terms(place)):
            return None
        goal = troubles(self._evaluate(place, given)[1])
        remaining: set[Hashable] = set()
        for end in (0, 1):
            remaining |= troubles(self._evaluate(place, self._corner(shared, given, end))[1])
        last_step = max(self._steps - _STEPS_PER_SUBDIVISION, 0)
        total, pending = NOTHING, [(given, 0)]
        while pending and not goal <= remaining:
            constraints, turn = pending.pop()
            case, result = self._evaluate(place, constraints)
            if open_troubles := troubles(result) - remaining:
                pieces = list(self._pieces(case, shared, turn)) if self._steps > last_step else []
                if pieces:
                    pending += pieces
                    continue
                remaining |= open_troubles
            total = join(total, result.value)
        return None if goal <= remaining else (total, remaining)

    def _evaluate(self, place: Place, constraints: Constraints) -> tuple[Case, Result]:
        case = Case(self.known, constraints)
        result = case.result(place)
        self._steps -= case.steps
        return case, result

    def _shared_terms(self, place: Place) -> list[Place]:
        terms = self.known.terms
        readers: Counter[Key] = Counter()
        found: dict[Key, Place] = {}
        formula = [terms.resolved(place)]
        for reader in formula:
            self._steps -= 1
            for key, operand in {terms.key(x): terms.resolved(x) for x in terms.operands(reader)}.items():
                readers[key] += 1
                if key not in found and len(formula) < _FORMULA_STEPS // 3:
                    found[key] = operand
                    formula.append(operand)
        varying = (key for key, x in found.items() if self.known.value(x.var).lo < self.known.value(x.var).hi)
        shared = sorted((key for key in varying if readers[key] > 1), key=lambda key: key[0])
        return [found[key] for key in shared[:_MAX_SPLIT_TERMS]]

    def _corner(self, shared: list[Place], given: Constraints, end: int) -> Constraints:
        """What goes wrong with every shared term at one end is not worth splitting for."""
        for place in shared:
            value = self._evaluate(place, given)[1].value
            if value.has_finite:
                given = self._restricted(given, place, value[end], value[end])
        return given

    def _pieces(self, case: Case, shared: list[Place], turn: int) -> Iterator[tuple[Constraints, int]]:
        for skipped in range(len(shared)):
            place = shared[(turn + skipped) % len(shared)]
            value, dtype = case.result(place).value, place.var.dtype
            if value.has_finite and (second := neighbour(value.lo, 1, dtype)) <= value.hi:
                cut = min(max(neighbour(_middle(value, dtype), 1, dtype), second), value.hi)
                for lo, hi in ((value.lo, neighbour(cut, -1, dtype)), (cut, value.hi)):
                    yield self._restricted(case.constraints, place, lo, hi), turn + skipped + 1
                return

    def _restricted(self, constraints: Constraints, place: Place, lo: float, hi: float) -> Constraints:
        key = self.known.terms.key(place)
        piece = meet(constraints.values.get(key, ANYTHING), span(lo, hi, flags=ANYTHING.flags))
        return Constraints(constraints.values | {key: piece}, constraints.orders)


def _middle(a: Value, dtype: DType) -> float:
    """Halves a narrow range by value, and a wide one by exponent."""
    if a.lo < 0 < a.hi:
        return 0
    if not dtype.is_float:
        return int(a.lo + a.hi) // 2
    near = max(a.smallest, tiny(dtype))
    if a.largest <= 4 * near:
        return float(a.lo / 2 + a.hi / 2)
    return math.copysign(math.sqrt(near) * math.sqrt(a.largest), a.lo + a.hi)

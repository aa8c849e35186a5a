"""Evaluates a pointwise formula again for some of its elements: under a condition, or piece by piece."""

import math
from collections.abc import Callable, Hashable, Iterator

from opplanner.analysis.ranges import pointwise
from opplanner.analysis.ranges.knowledge import Knowledge
from opplanner.analysis.ranges.narrowing import Constraints
from opplanner.analysis.ranges.step import Result, Transfer
from opplanner.analysis.ranges.value import (
    ANY_ORDER,
    ANYTHING,
    INF,
    NOTHING,
    ValueSet,
    constrained,
    join,
    meet,
    neighbour,
    span,
    tiny,
)
from opplanner.analysis.ranges.value_numbering import Key, Place
from opplanner.ir import DType
from opplanner.ir.primitives import POINTWISE

_FORMULA_STEPS = 64
_MAX_SPLIT_TERMS = 4
_STEPS_PER_SUBDIVISION = 8_000
_STEPS_PER_PROGRAM = 30_000


class Formula:
    """The nearest of the elements that one element is computed from pointwise, with that element last."""

    def __init__(self, known: Knowledge, place: Place, oldest: float = -1) -> None:
        """Terms are numbered after their operands, so nothing up to the number `oldest` needs opening."""
        self.known, self.place = known, place
        terms = known.terms
        found: dict[Place, tuple[Key, list[Place]]] = {}
        pending = [place]
        for element in pending:
            if element not in found:
                key = terms.key(element)
                is_open = element is place or (key[0] > oldest and not element.var.is_constant)
                operands = terms.operands(element) if is_open and len(found) < _FORMULA_STEPS else []
                found[element] = key, operands
                pending += operands
        self.steps = dict(sorted(found.items(), key=lambda step: step[0].var.index))

    def changes(self, constraints: Constraints) -> dict[Place, Result]:
        """New results for the last element, and for those before it that `constraints` bear on."""
        known, results = self.known, dict[Place, Result]()
        for place, (key, operands) in self.steps.items():
            var, constraint = place.var, constraints.values.get(key)
            pair = (self.steps[operands[0]][0], self.steps[operands[1]][0]) if len(operands) == 2 else None
            is_stale = pair in constraints.orders or any(x in results for x in operands)
            if not (is_stale or constraint or place is self.place):
                continue
            value, hazards = known.value(var).plain(), known.hazards.get(var, {})
            if is_stale:
                values = [results[x].value if x in results else known.value(x.var).plain() for x in operands]
                again, left = values[0], hazards
                if var.prim in POINTWISE:
                    order = (
                        known.stated_order(*pair) & constraints.orders.get(pair, ANY_ORDER)
                        if pair
                        else ANY_ORDER
                    )
                    again, left = pointwise.apply(Transfer(var, known.bounds, order), values)
                value = meet(value, again)
                hazards = {kind: taint & left[kind] for kind, taint in hazards.items() if kind in left}
            results[place] = Result(
                constrained(value, constraint, var.dtype) if constraint else value, hazards
            )
        return results


def under(known: Knowledge, constraints: Constraints, place: Place) -> Result:
    """The result for those elements that meet `constraints`."""
    numbers = [key[0] for key in constraints.values] + [a[0] for a, _ in constraints.orders]
    return Formula(known, place, min(numbers, default=INF)).changes(constraints)[place]


Troubles = Callable[[Result], set[Hashable]]


class Subdivision:
    """Intervals lose most where a formula reads one term twice. Narrow pieces of that term lose little."""

    def __init__(self, known: Knowledge) -> None:
        self.known, self._steps = known, _STEPS_PER_PROGRAM

    @property
    def spent(self) -> int:
        return _STEPS_PER_PROGRAM - self._steps

    def run(
        self, place: Place, troubles: Troubles, given: Constraints
    ) -> tuple[ValueSet, set[Hashable]] | None:
        """A value for `place`, and the troubles that remain. None if all of them do."""
        if self._steps <= 0:
            return None
        formula = Formula(self.known, place)
        self._steps -= len(formula.steps) // 8 + 1
        if not (shared := self._shared_terms(formula)):
            return None
        goal = troubles(self._changes(formula, given)[place])
        remaining: set[Hashable] = set()
        for end in (0, 1):
            remaining |= troubles(self._changes(formula, self._corner(formula, shared, given, end))[place])
        last_step = max(self._steps - _STEPS_PER_SUBDIVISION, 0)
        total, pending = NOTHING, [(given, 0)]
        while pending and not goal <= remaining:
            constraints, turn = pending.pop()
            results = self._changes(formula, constraints)
            if open_troubles := troubles(results[place]) - remaining:
                if self._steps > last_step and (
                    pieces := list(self._pieces(results, constraints, shared, turn))
                ):
                    pending += pieces
                    continue
                remaining |= open_troubles
            total = join(total, results[place].value)
        return None if goal <= remaining else (total, remaining)

    def _changes(self, formula: Formula, constraints: Constraints) -> dict[Place, Result]:
        results = formula.changes(constraints)
        self._steps -= len(results) + len(formula.steps) // 8
        return results

    def _value(self, results: dict[Place, Result], place: Place) -> ValueSet:
        return results[place].value if place in results else self.known.value(place.var)

    def _shared_terms(self, formula: Formula) -> list[Place]:
        """The oldest of those that several other terms read."""
        readers: dict[Key, set[Key]] = {}
        places: dict[Key, Place] = {}
        for place, (key, operands) in formula.steps.items():
            places.setdefault(key, place)
            for operand in operands:
                readers.setdefault(formula.steps[operand][0], set()).add(key)
        shared = (place for key, place in places.items() if len(readers.get(key, set()) - {key}) > 1)
        return [x for x in shared if (value := self.known.value(x.var)).lo < value.hi][:_MAX_SPLIT_TERMS]

    def _corner(self, formula: Formula, shared: list[Place], given: Constraints, end: int) -> Constraints:
        """What goes wrong with every shared term at one end is not worth splitting for."""
        for place in shared:
            value = self._value(self._changes(formula, given), place)
            if value.has_finite:
                number = (value.lo, value.hi)[end]
                given = self._restricted(given, place, number, number)
        return given

    def _pieces(
        self, results: dict[Place, Result], constraints: Constraints, shared: list[Place], turn: int
    ) -> Iterator[tuple[Constraints, int]]:
        for skipped in range(len(shared)):
            place = shared[(turn + skipped) % len(shared)]
            value, dtype = self._value(results, place), place.var.dtype
            if value.has_finite and (second := neighbour(value.lo, 1, dtype)) <= value.hi:
                cut = min(max(neighbour(_middle(value, dtype), 1, dtype), second), value.hi)
                for lo, hi in ((-INF, neighbour(cut, -1, dtype)), (cut, INF)):
                    yield self._restricted(constraints, place, lo, hi), turn + skipped + 1
                return

    def _restricted(self, constraints: Constraints, place: Place, lo: float, hi: float) -> Constraints:
        key = self.known.terms.key(place)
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

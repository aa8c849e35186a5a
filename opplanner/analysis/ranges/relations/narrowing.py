"""Works back from what a result is known to be, to what its operands must have been."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from opplanner.analysis.leeway import LARGEST_DIVISOR, Leeway
from opplanner.analysis.ranges.facts.flags import (
    INFINITE,
    NAN,
    NAN_TAINT,
    NEG_INF,
    POS_INF,
    SPECIAL,
    TAINT,
    TAINTS,
)
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL, GREATER, LESS, mirrored
from opplanner.analysis.ranges.facts.rounding import INF, neighbour
from opplanner.analysis.ranges.facts.size_ends import SizeEnds
from opplanner.analysis.ranges.facts.value_set import (
    ANYTHING,
    FALSE,
    NOTHING,
    TRUE,
    ValueSet,
    constrained,
    join,
    meet,
    negated,
    only,
    span,
)
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, Key
from opplanner.analysis.ranges.rules.logic import TRUE_WHEN
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.ir import DType, Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import VIEWS
from opplanner.numerics.intervals import widened

_NUMBER = ValueSet(-INF, INF, flags=INFINITE)
_NONZERO = ValueSet(-INF, INF, False, flags=SPECIAL)
_MAX_NESTED_CHOICES = 4


@dataclass
class Constraints:
    """What holds of some elements, whether they are tainted or not."""

    values: dict[Key, ValueSet] = field(default_factory=dict)
    orders: dict[tuple[Key, Key], int] = field(default_factory=dict)
    elements: list[Element] = field(default_factory=list)  # through which `values` were found
    untainted: frozenset[Element] = frozenset()  # not by term: equal values may differ in their taint

    def copy(self) -> "Constraints":
        return Constraints(dict(self.values), dict(self.orders), list(self.elements), self.untainted)


def narrowed(
    state: AbstractState,
    goals: Iterable[tuple[Element, ValueSet]],
    stops: Container[Var] = (),
    thorough: bool = False,
) -> Constraints | None:
    """What follows if each element is untainted and lies in its value. None if that cannot be.

    Unless `thorough`, the search is short, and ends where it tells nothing new.
    """
    search = _Narrowing(state, 4096 if thorough else 64, stops, thorough)
    return search.run(list(goals), Constraints(), _MAX_NESTED_CHOICES)


@dataclass
class _Narrowing:
    state: AbstractState
    steps: int
    stops: Container[Var]
    thorough: bool

    def run(
        self, pending: list[tuple[Element, ValueSet]], found: Constraints, choices: int
    ) -> Constraints | None:
        terms, consumer = self.state.terms, None
        while pending and self.steps > 0:
            self.steps -= 1
            element, wanted = pending.pop()
            var, before = element.var, self._current(element, found)
            value = constrained(before, wanted, var.dtype)
            value = value._replace(flags=value.flags & SPECIAL)
            if not value.is_possible:
                return None
            if self.thorough or value != before._replace(flags=before.flags & SPECIAL):
                self._record(element, value, found)
            elif var.dtype is not DType.BOOL and terms.key(element) != consumer:
                continue
            operands, consumer = terms.operands(element), terms.key(element)
            if not operands or var in self.stops or var in self.state.wrapping:
                continue
            if var.prim is Prim.IS_NAN:
                pending += self._nan_test(operands[0], value, found)
            elif (
                var.prim in (Prim.AND, Prim.OR)
                and value.is_only(var.prim is Prim.OR)
                and var.dtype is DType.BOOL
            ):
                cases = (
                    (self.run([(x, value)], found.copy(), choices - 1) for x in operands)
                    if choices
                    else [found]
                )
                if not (possible := [case for case in cases if case is not None]):
                    return None
                found = _common(possible[0], possible[-1])
            else:
                values = [self._current(operand, found) for operand in operands]
                if var.prim in TRUE_WHEN and value.lo == value.hi:
                    self._record_order(operands, _order_shown(var, value), found)
                pending += zip(operands, _inverse(var, self.state.leeway(var), value, values), strict=False)
        return found

    def _current(self, element: Element, found: Constraints) -> ValueSet:
        value = self.state.value(element.var).plain()
        earlier = found.values.get(self.state.terms.key(element))
        return value if earlier is None else constrained(value, earlier, element.var.dtype)

    def _record(self, element: Element, value: ValueSet, found: Constraints) -> None:
        # An equal element elsewhere may be tainted, but not as a NaN unless this one can be NaN.
        value = value._replace(flags=value.flags | TAINT | (NAN_TAINT if value.flags & NAN else 0))
        key = self.state.terms.key(element)
        found.values[key] = meet(found.values.get(key, ANYTHING), value)
        found.elements.append(element)

    def _record_order(self, operands: Sequence[Element], order: int, found: Constraints) -> None:
        if not any(operand.var.is_constant for operand in operands):
            a, b = map(self.state.terms.key, operands)
            found.orders[a, b] = found.orders.get((a, b), ANY_ORDER) & order
            found.orders[b, a] = mirrored(found.orders[a, b])

    def _nan_test(
        self, operand: Element, result: ValueSet, found: Constraints
    ) -> list[tuple[Element, ValueSet]]:
        """IS_NAN clears taint, so its operand may be tainted, and then says nothing of what is upstream."""
        if result.lo != result.hi:
            return []
        wanted = only(NAN) if result.lo else _NUMBER
        if not self.state.value(operand.var).flags & TAINTS:
            return [(operand, wanted)]
        self._record(operand, wanted, found)
        return []


def _common(a: Constraints, b: Constraints) -> Constraints:
    """What holds in either case."""
    if a is b:
        return a
    values = {key: join(value, b.values[key]) for key, value in a.values.items() if key in b.values}
    orders = {pair: order | b.orders[pair] for pair, order in a.orders.items() if pair in b.orders}
    return Constraints(values, orders, list(dict.fromkeys(a.elements + b.elements)))


def _order_shown(var: Var, result: ValueSet) -> int:
    return TRUE_WHEN[var.prim] ^ (0 if result.lo else ANY_ORDER)


def _inverse(var: Var, leeway: Leeway, result: ValueSet, operands: Sequence[ValueSet]) -> list[ValueSet]:
    prim, dtype, a, b = var.prim, var.operands[-1].dtype, operands[0], operands[-1]
    if prim in VIEWS:
        return [result]
    if prim is Prim.CAST:
        return _before_cast(var, leeway, result, a)
    if var.dtype is DType.BOOL:
        if result.lo != result.hi:
            return []
        if prim in TRUE_WHEN:
            order, has_nan = _order_shown(var, result), not result.lo
            return [_compared(a, order, b, dtype, has_nan), _compared(b, mirrored(order), a, dtype, has_nan)]
        if prim is Prim.NOT:
            return [FALSE if result.lo else TRUE]
        return [result, result] if prim in (Prim.AND, Prim.OR) else []
    if prim is Prim.NEG:
        return [negated(result)]
    if prim is Prim.ABS:
        return [join(result.interval(result.flags), negated(result))]
    if result.flags & NAN:
        return []
    if prim is Prim.MIN:
        return [span(result.low, INF, flags=POS_INF | result.flags & NEG_INF)] * 2
    if prim is Prim.MAX:
        return [span(-INF, result.high, flags=NEG_INF | result.flags & POS_INF)] * 2
    return _before_arithmetic(var, leeway, result, a, b)


def _compared(a: ValueSet, order: int, b: ValueSet, dtype: DType, has_nan: bool) -> ValueSet:
    """Where `a` lies if it compares to `b` in `order` or, with `has_nan`, one of them is NaN."""
    if has_nan and b.flags & NAN:
        return ANYTHING
    wanted = NOTHING
    if b.has_number:
        if order & LESS and b.high > -INF:
            wanted = span(-INF, neighbour(b.high, -1, dtype), flags=NEG_INF)
        if order & EQUAL:
            wanted = join(wanted, b.interval(b.flags & INFINITE))
        wanted = meet(wanted, a)
        if order & GREATER and b.low < INF:
            wanted = join(wanted, meet(span(neighbour(b.low, 1, dtype), INF, flags=POS_INF), a))
    strict, ends = not order & EQUAL, SizeEnds.of(b) or SizeEnds()
    floor = None if order & LESS or ends.floor is None else ends.floor + strict
    ceiling = None if order & GREATER or ends.ceiling is None else ends.ceiling - strict
    return wanted.interval(wanted.flags | NAN * has_nan).with_fact(SizeEnds(floor, ceiling))


def _unrounded(result: ValueSet, var: Var, leeway: Leeway) -> tuple[float, float]:
    """Ends of the exact results that round into `result`."""
    if not var.dtype.is_float:
        return result.lo, result.hi
    dtype = leeway.narrowest(var.dtype)
    lo, hi = neighbour(result.low, -1, dtype), neighbour(result.high, 1, dtype)
    if leeway.freedoms & {Freedom.RECIPROCAL, Freedom.FLUSH}:
        relative, absolute = step_error(var, leeway)
        lo, hi = map(float, widened(lo, hi, 2 * relative * (Freedom.RECIPROCAL in leeway.freedoms), absolute))
    return lo, hi


def _before_cast(var: Var, leeway: Leeway, result: ValueSet, a: ValueSet) -> list[ValueSet]:
    source, dtype = var.operands[0].dtype, leeway.narrowest(var.dtype)
    if dtype is DType.BOOL:
        return [] if result.lo != result.hi else [_NONZERO if result.lo else span(0, 0)]
    if dtype.holds(source) or not (dtype.is_float or source.is_float):
        return [result]
    if not dtype.is_float:
        return [span(result.lo - 1, result.hi + 1, result.zero)]
    gap = max(neighbour(result.gap, -1, dtype), 0) if not result.zero else 0
    return [span(*_unrounded(result, var, leeway), result.zero, gap, flags=result.flags)]


def _before_arithmetic(
    var: Var, leeway: Leeway, result: ValueSet, a: ValueSet, b: ValueSet
) -> list[ValueSet]:
    prim, dtype = var.prim, var.dtype
    if Freedom.RECIPROCAL in leeway.freedoms and b.largest > LARGEST_DIVISOR:
        return []
    lo, hi = _unrounded(result, var, leeway)
    flags = INFINITE if result.flags else 0
    if prim is Prim.SQRT:
        return [span(max(lo, 0.0) * max(lo, 0.0), hi * hi, result.zero, flags=flags)]
    if prim is Prim.MUL and var.operands[0] is var.operands[1] and dtype.is_float:
        top = math.sqrt(max(hi, 0.0))
        return [span(-top, top, result.zero, math.sqrt(max(lo, 0.0)), flags=flags)]
    wanted = [ANYTHING, ANYTHING]
    for position, other in enumerate((b, a)):
        if other.flags & SPECIAL or not other.has_finite:
            continue
        if prim in (Prim.ADD, Prim.SUB):
            # A sum never underflows, so one that is not negative was not negative before it was rounded.
            exact = span(0.0 if result.low == 0 < -lo else lo, 0.0 if result.high == 0 < hi else hi)
            exact = span(lo, hi) if Freedom.FLUSH in leeway.freedoms else exact
            exact = negated(exact) if prim is Prim.SUB and position else exact
            other = negated(other) if prim is Prim.SUB else other
            wanted[position] = span(exact.lo - other.hi, exact.hi - other.lo, flags=flags)
        elif (
            dtype.is_float
            and (other.lo > 0 or other.hi < 0)
            and (prim is Prim.MUL or (prim, position) == (Prim.DIV, 0))
        ):
            ends = [x / y if prim is Prim.MUL else x * y for x in (lo, hi) for y in (other.lo, other.hi)]
            wanted[position] = span(min(ends), max(ends), result.zero, flags=flags)
        elif prim is Prim.MUL and not result.zero:
            wanted[position] = _NONZERO
    return wanted if prim in (Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV) else []

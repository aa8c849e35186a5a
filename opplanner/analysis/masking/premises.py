"""Works a condition on one element back to the elements that it is made from."""

from opplanner.analysis.masking.positions import Index, Positions
from opplanner.analysis.masking.scenario import Background, Pattern, Scenario
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.flags import NAN, NEG_INF, POS_INF
from opplanner.analysis.ranges.facts.rounding import INF, tiny
from opplanner.analysis.ranges.facts.value_set import FALSE, TRUE, ValueSet, constrained, point, span
from opplanner.ir import DType, Prim, Program, Role, Var
from opplanner.ir.primitives import COMPARISONS, only_widens
from opplanner.shapes import Size

_DEPTH = 8


def background_of(program: Program, ranges: Ranges) -> Background:
    """With what assumptions such as `mask[:, 0] == 1` say of single positions, which ranges cannot hold."""
    plain = Background(ranges, Positions(program.bounds))
    assumed: dict[Var, list[tuple[Pattern, ValueSet]]] = {}
    for check in program.checks:
        if check.role is not Role.ASSUMPTION or not isinstance(condition := check.condition, Var):
            continue
        scenario, everywhere = Scenario(plain), plain.positions.of(condition.shape)
        suppose(scenario, condition, everywhere, TRUE)
        for (var, index), value in () if scenario.is_impossible else scenario.known.items():
            pattern = _pattern(
                plain.positions, dict(zip(everywhere, condition.shape, strict=True)), var, index
            )
            if var.prim is Prim.INPUT and pattern is not None:
                assumed.setdefault(var, []).append((pattern, value))
    return Background(ranges, plain.positions, assumed)


def suppose(scenario: Scenario, var: Var, index: Index, value: ValueSet, depth: int = _DEPTH) -> None:
    """Add the fact that an element lies in `value`."""
    var, index = scenario.origin(var, index)
    value = constrained(scenario.value(var, index), value, var.dtype)
    scenario.note_element(var, index, value)
    if scenario.is_impossible or not depth:
        return
    for operand, implied in _implied(scenario, var, index, value):
        suppose(scenario, operand, index, implied, depth - 1)


def _pattern(positions: Positions, sizes: dict[Size, Size], var: Var, index: Index) -> Pattern | None:
    """Each entry must be fixed, or run along its whole axis by itself."""
    pattern: list[Size | None] = []
    for i, size in zip(index, var.shape, strict=True):
        if positions.variables(i) and sizes.pop(i, None) != size:
            return None
        pattern.append(None if positions.variables(i) else i)
    # An assumption on an empty tensor says nothing.
    return tuple(pattern) if all(positions.bounds.le(1, size) for size in sizes.values()) else None


def _implied(scenario: Scenario, var: Var, index: Index, value: ValueSet) -> list[tuple[Var, ValueSet]]:
    if only_widens(var):
        return [(var.operands[0], value)]
    if var.dtype is not DType.BOOL or value.lo != value.hi:
        return []
    holds = bool(value.lo)
    if var.prim is Prim.NOT:
        return [(var.operands[0], FALSE if holds else TRUE)]
    if var.prim is (Prim.AND if holds else Prim.OR):
        return [(x, value) for x in var.operands]
    if var.prim is Prim.CAST:
        (x,) = var.operands
        return [(x, _without(scenario.value(x, index), 0, x.dtype) if holds else point(0))]
    return _compared(scenario, var, index, holds) if var.prim in COMPARISONS else []


def _compared(scenario: Scenario, var: Var, index: Index, holds: bool) -> list[tuple[Var, ValueSet]]:
    a, b = var.operands
    left, right = scenario.value(a, index), scenario.value(b, index)
    if var.prim is Prim.EQ:
        if holds:
            return [(a, right), (b, left)]
        sides = (a, left, right), (b, right, left)
        return [(x, _without(own, other.lo, x.dtype)) for x, own, other in sides if other.is_only(other.lo)]
    if not holds:
        if (left.flags | right.flags) & NAN:
            return []
        a, b, left, right = b, a, right, left
    step = int(a.dtype.is_integer and holds == (var.prim is Prim.LT))  # now a + step ≤ b
    low, high = scenario.formula(a, index), scenario.formula(b, index)
    if low is not None and high is not None:
        scenario.note_nonnegative(high - low - step)
    return [
        (a, span(-INF, right.high - step, flags=NEG_INF | right.flags & POS_INF)),
        (b, span(left.low + step, INF, flags=POS_INF | left.flags & NEG_INF)),
    ]


def _without(value: ValueSet, number: float, dtype: DType) -> ValueSet:
    lo, hi, gap = value.lo, value.hi, value.gap
    if not dtype.is_float:
        lo, hi = lo + (lo == number), hi - (hi == number)
    elif number == 0:
        gap = max(gap, tiny(dtype))
    return span(lo, hi, value.zero and number != 0, gap, value.whole, value.flags)

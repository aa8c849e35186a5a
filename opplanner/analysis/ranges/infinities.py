"""What the float primitives give where an operand is infinite."""

import math
from collections.abc import Sequence
from itertools import product

from opplanner.analysis.ranges.step import Transfer
from opplanner.analysis.ranges.value import (
    EQUAL,
    GREATER,
    INF,
    LESS,
    NAN,
    NEG_INF,
    POS_INF,
    ValueSet,
    only,
    point,
    span,
)
from opplanner.ir import Hazard, Prim
from opplanner.numerics.functions import VALUES

# Beside these infinities, a finite operand comes through unchanged.
_TRANSPARENT = {Prim.MIN: (POS_INF, POS_INF), Prim.MAX: (NEG_INF, NEG_INF), Prim.REM: (0, NEG_INF | POS_INF)}


def at_infinity(step: Transfer, operands: Sequence[ValueSet]) -> None:
    """Only the sign of the other operand matters, so a few of its elements stand for all."""
    prim = step.var.prim
    if prim is Prim.POW:
        step.also(span(0.0, 1.0, gap=1.0, flags=POS_INF | operands[0].flags & NEG_INF))
        return
    for numbers in product(*map(_stand_ins, operands)):
        if INF not in map(abs, numbers) or not step.order & _order(numbers[0], numbers[-1]):
            continue
        result = float(VALUES[prim](*numbers))
        if not math.isnan(result):
            step.also(point(result))
        elif len(numbers) == 1:
            step.hazard(Hazard.INVALID_DOMAIN, only(NAN))
        else:
            step.hazard(Hazard.INVALID_OPERATION, only(NAN))
            if prim is Prim.REM and numbers[1] == 0:
                step.hazard(Hazard.DIVISION_BY_ZERO, only(NAN))
    for flags, infinite, other in zip(_TRANSPARENT.get(prim, ()), operands, operands[::-1], strict=False):
        if infinite.flags & flags:
            step.also(ValueSet(*other[:5]))


def _order(a: float, b: float) -> int:
    return LESS if a < b else GREATER if a > b else EQUAL


def _stand_ins(a: ValueSet) -> list[float]:
    numbers = [a.lo, a.hi] * a.has_finite + [0.0, -0.0] * a.zero
    return numbers + [-INF] * bool(a.flags & NEG_INF) + [INF] * bool(a.flags & POS_INF)

"""What the float primitives give where an operand is infinite."""

import math
from collections.abc import Sequence
from itertools import product

from opplanner.analysis.ranges.facts.flags import NAN, NEG_INF, POS_INF
from opplanner.analysis.ranges.facts.orderings import EQUAL, GREATER, LESS
from opplanner.analysis.ranges.facts.rounding import INF, rounded
from opplanner.analysis.ranges.facts.value_set import ValueSet, only, point, span
from opplanner.analysis.ranges.rules.elementary import computed_ends
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Hazard, Prim
from opplanner.numerics.functions import VALUES

# Beside these infinities, a finite operand comes through unchanged.
_TRANSPARENT = {Prim.MIN: (POS_INF, POS_INF), Prim.MAX: (NEG_INF, NEG_INF), Prim.REM: (0, NEG_INF | POS_INF)}


def at_infinity(transfer: Transfer, operands: Sequence[ValueSet]) -> None:
    """Only the sign of the other operand matters, so a few of its elements stand for all."""
    prim = transfer.var.prim
    if prim is Prim.POW:
        transfer.include(span(0.0, 1.0, gap=1.0, flags=POS_INF | operands[0].flags & NEG_INF))
        return
    for numbers in product(*map(_representatives, operands)):
        if INF not in map(abs, numbers) or not transfer.order & _order(numbers[0], numbers[-1]):
            continue
        result = float(VALUES[prim](*numbers))
        if transfer.leeway.function and math.isfinite(result):
            lo, hi = computed_ends(transfer, result, result)
            transfer.include(span(float(lo), float(hi)))
        elif not math.isnan(result):
            transfer.include(point(float(rounded(result, transfer.dtype))))  # atan gives π/2
        elif len(numbers) == 1:
            transfer.hazard(Hazard.INVALID_DOMAIN, only(NAN))
        else:
            transfer.hazard(Hazard.INVALID_OPERATION, only(NAN))
            if prim is Prim.REM and numbers[1] == 0:
                transfer.hazard(Hazard.DIVISION_BY_ZERO, only(NAN))
    for flags, infinite, other in zip(_TRANSPARENT.get(prim, ()), operands, operands[::-1], strict=False):
        if infinite.flags & flags:
            transfer.include(other.interval())


def _order(a: float, b: float) -> int:
    return LESS if a < b else GREATER if a > b else EQUAL


def _representatives(a: ValueSet) -> list[float]:
    numbers = [a.lo, a.hi] * a.has_finite + [0.0, -0.0] * a.zero
    return numbers + [-INF] * bool(a.flags & NEG_INF) + [INF] * bool(a.flags & POS_INF)

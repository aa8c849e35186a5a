"""Scatters, each of whose results reduces some of a row's updates."""

from opplanner.analysis.roundoff import sums
from opplanner.analysis.roundoff.state import NO_ROUNDING, UNBOUNDED, ErrorState, Propagation, uniform
from opplanner.ir.primitives import SCATTERS


def scatter(out: ErrorState, updates: ErrorState, most: int) -> Propagation:
    """With an inexact position, the real update may land anywhere."""
    if rule := sums.REDUCTIONS.get(SCATTERS[out.var.prim]):
        rounding, carry = rule(out, updates, 0, most)
    else:
        rounding, carry = NO_ROUNDING, lambda x: uniform(x.error)
    return Propagation(rounding, lambda x, positions: UNBOUNDED if positions.error else carry(x))

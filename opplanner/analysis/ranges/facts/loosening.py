"""Widens a value by what another runtime may do to it."""

import numpy as np

from opplanner.analysis.ranges.facts.channels import Channels, box_of
from opplanner.analysis.ranges.facts.rounding import INF, Ends, neighbour, rounded
from opplanner.analysis.ranges.facts.value_set import ValueSet, span
from opplanner.ir import DType
from opplanner.ir.freedoms import Tolerance
from opplanner.numerics.intervals import widened
from opplanner.numerics.rounding import STEP_ERROR


def flushed(a: ValueSet, least_normal: float) -> ValueSet:
    """`a`, where each subnormal element may also be 0. Its ball, if it has one, must allow for that."""
    if not a.has_finite or a.whole or a.gap >= least_normal:
        return a
    zeroed = a._replace(lo=min(a.lo, 0.0), hi=max(a.hi, 0.0), zero=True)
    if not (channels := Channels.of(a)):
        return zeroed
    lo = np.where(channels.lo < least_normal, np.minimum(channels.lo, 0.0), channels.lo)
    hi = np.where(channels.hi > -least_normal, np.maximum(channels.hi, 0.0), channels.hi)
    return zeroed.with_fact(Channels(lo, hi))


def outward_ends(lo: Ends, hi: Ends, dtype: DType) -> tuple[Ends, Ends]:
    """The nearest values of `dtype` that are not inside. Past the largest of them, that is an infinity."""
    return -_upward(-lo, dtype), _upward(hi, dtype)


def _upward(x: Ends, dtype: DType) -> Ends:
    if isinstance(x, float):  # subdivision asks this very often
        return x if rounded(x, dtype) == x else neighbour(x, 1, dtype)
    near = np.asarray(x, np.float64).astype(dtype.numpy)
    above = np.nextafter(near, dtype.numpy.type(INF))
    return np.where(near.astype(np.float64) < x, above, near).astype(np.float64)


def with_ends(a: ValueSet, lo: Ends, hi: Ends, gap: float) -> ValueSet:
    """`a` with wider ends, in the form of `box_of(a)`, and a smaller gap. It keeps no other fact."""
    value = span(float(np.min(lo)), float(np.max(hi)), a.zero or not gap, gap, flags=a.flags)
    return value.with_fact(Channels(lo, hi)) if Channels.of(a) else value


def rounded_either_way(a: ValueSet, dtype: DType) -> ValueSet:
    """Holds the elements of `a`, whether they are rounded to `dtype` or not."""
    if not a.has_finite:
        return a
    gap = 0.0 - float(_upward(-float(a.gap), dtype))
    lo, hi = outward_ends(a.lo, a.hi, dtype)
    value = span(float(lo), float(hi), a.zero or not gap, gap, a.whole, a.flags)
    return value.with_fact(Channels(*outward_ends(*box_of(a), dtype))) if Channels.of(a) else value


def tolerated(lo: Ends, hi: Ends, tolerance: Tolerance, dtype: DType) -> tuple[Ends, Ends]:
    """Ends of the results, where the true values lie from `lo` to `hi`."""
    limit = min(tolerance.overflow, dtype.highest)
    least, most = np.minimum(lo, dtype.highest), np.maximum(hi, dtype.lowest)
    least, most = widened(least, most, tolerance.relative + 2 * STEP_ERROR, tolerance.absolute)
    least, most = np.where(lo < -limit, -INF, least), np.where(hi > limit, INF, most)
    return np.maximum(rounded(least, dtype), tolerance.lo), np.minimum(rounded(most, dtype), tolerance.hi)

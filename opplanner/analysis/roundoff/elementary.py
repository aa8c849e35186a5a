"""How an error in the argument passes through each true elementary function."""

import math

from opplanner.analysis.roundoff.pointwise import Rule, real_range, root, square, unrounded_size
from opplanner.analysis.roundoff.state import UNBOUNDED, ErrorBound, ErrorState, uniform
from opplanner.ir import Prim
from opplanner.numerics.functions import FUNCTIONS, S_SHAPED
from opplanner.numerics.rounding import SLACK, STEP_ERROR

_MAX_EXP_ARGUMENT = 700.0


def _exp(out: ErrorState, x: ErrorState) -> ErrorBound:
    """The error is at most exp(x)·expm1(error of x)."""
    floor, relative = x.bound.floor_up_to(x.size), x.bound.relative
    # Below −reach the result underflows, and a large error in x no longer matters.
    reach = max(-math.log(out.var.dtype.smallest_subnormal), x.hi)
    if x.lo >= -reach or relative > 0.5:
        shift, tail = x.error, 0.0
    else:
        shift, tail = min(x.error, floor + relative * reach), math.exp(floor - reach * (1 - relative))
    if shift > _MAX_EXP_ARGUMENT:
        return UNBOUNDED
    absolute = unrounded_size(out) * math.expm1(shift) + tail
    if x.hi <= 0 and relative <= 0.5:
        absolute = min(absolute, math.exp(floor) * (floor + relative / (math.e * (1 - relative))))
    return ErrorBound(absolute, tail, 0.0, math.expm1(shift))


def _log_shift(x: ErrorState) -> float:
    """Bounds |log|computed| − log|real||."""
    return -math.log1p(-x.relative_error) if x.relative_error <= 0.9 else math.inf


def _expm1(out: ErrorState, x: ErrorState) -> ErrorBound:
    """The slope is exp(x), which is the result plus 1."""
    if x.error > _MAX_EXP_ARGUMENT:
        return UNBOUNDED
    return uniform((max(out.hi, 0.0) + out.rounding.absolute + 1) * math.expm1(x.error))


def _log1p(out: ErrorState, x: ErrorState) -> ErrorBound:
    nearest = 1 + real_range(x)[0]
    return uniform(x.error / nearest) if nearest > 0 else UNBOUNDED


def _saturating(out: ErrorState, x: ErrorState) -> ErrorBound:
    """For an S-shaped function, whose slope falls with |x|."""
    curve = FUNCTIONS[out.var.prim]
    floor, relative = x.bound.floor_up_to(x.size), x.bound.relative
    absolute = curve.slope(min(max(x.least / SLACK - x.error, 0.0), 20.0)) * x.error * SLACK
    if relative > 0.5:
        return uniform(absolute)
    floor, relative = floor * curve.slope(0.0), relative / (1 - relative)
    absolute = min(absolute, floor + relative * curve.max_log_slope)
    if curve.value(0.0) == 0:
        return ErrorBound(absolute, floor, 0.0, relative)  # concave, so x·slope(x) ≤ f(x)
    if out.var.prim is Prim.SIGMOID and x.error < 1e-2:
        return ErrorBound(absolute, 0.0, 0.0, math.expm1(x.error))  # its logarithm has a slope of at most 1
    return uniform(absolute)


def _power(out: ErrorState, base: ErrorState, exponent: ErrorState) -> ErrorBound:
    if not (base.finite and exponent.finite):
        return UNBOUNDED
    fixed = not exponent.error and exponent.lo == exponent.hi
    if fixed and exponent.hi in (0.5, 2):
        return square(out, base) if exponent.hi == 2 else root(out, base)
    if fixed and exponent.hi >= 1 and (base.real_is_nonnegative or exponent.quantum >= 1):
        return _rising_power(base, exponent.hi)
    if not base.keeps_sign or (exponent.error and base.lo <= 0):
        return UNBOUNDED
    shift = (exponent.size + exponent.error) * _log_shift(base)
    if exponent.error:
        shift += exponent.error * max(abs(math.log(base.lo)), abs(math.log(base.hi)))
    return ErrorBound(unrounded_size(out) * math.expm1(shift), 0.0, 0.0, math.expm1(shift))


def _rising_power(base: ErrorState, power: float) -> ErrorBound:
    slope = power * math.pow((base.size + base.error) * (1 + 2 * STEP_ERROR), power - 1)
    if base.bound.relative * power > 0.5:
        return uniform(slope * base.error)
    relative = math.expm1(power * math.log1p(base.bound.relative))
    floor = base.bound.floor_up_to(base.size)
    reach = (base.size * (1 + base.bound.relative) + floor) * (1 + 2 * STEP_ERROR)
    return ErrorBound(slope * base.error, power * math.pow(reach, power - 1) * floor, 0.0, relative)


RULES: dict[Prim, Rule] = {
    **{prim: _saturating for prim, function in FUNCTIONS.items() if function.curvature == S_SHAPED},
    **dict.fromkeys((Prim.SIN, Prim.COS), lambda out, x: uniform(x.error)),
    Prim.EXP: _exp,
    Prim.LOG: lambda out, x: uniform(_log_shift(x)),
    Prim.EXPM1: _expm1,
    Prim.LOG1P: _log1p,
    Prim.POW: _power,
}

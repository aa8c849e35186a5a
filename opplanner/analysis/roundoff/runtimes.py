"""What a step adds to the error on another runtime. See docs/runtimes.md."""

import math
from collections.abc import Mapping

from opplanner.analysis.leeway import LARGEST_DIVISOR, LEAST_NORMAL, chain_to
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.analysis.roundoff.state import ErrorState, Rounding
from opplanner.ir import Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.rounding import SLACK, unit_roundoff

_ANYTHING = Rounding(math.inf, math.inf)
_SUMS = (Prim.REDUCE_SUM, Prim.CUMSUM, Prim.SCATTER_SUM)
# Under any other freedom a step has no bound.
_TOLERATED = {
    *(Freedom.FUNCTIONS, Freedom.BODIES, Freedom.FLUSH, Freedom.NARROW_SUMS, Freedom.ANY_ORDER),
    *(Freedom.RECIPROCAL, Freedom.EXTRA_PRECISION, Freedom.FOLDING, Freedom.LOST_NAN),
}


def loosened(
    own: Rounding, out: ErrorState, values: Mapping[Var, ErrorState], quantum: float, terms: int
) -> Rounding:
    """`own` is the step's rounding here, `quantum` divides its unrounded result, and a sum has `terms`."""
    var, leeway = out.var, out.leeway
    freedoms, operands = leeway.freedoms, [values[x] for x in var.operands]
    loses_nan = Freedom.LOST_NAN in freedoms and not all(x.finite for x in operands)
    if (
        leeway.unspecified
        or (leeway.body and leeway.body.range_only)
        or loses_nan
        or not freedoms <= _TOLERATED
    ):
        return _ANYTHING
    if Freedom.ANY_ORDER in freedoms or (Freedom.NARROW_SUMS in freedoms and terms):
        own = own if var.prim is Prim.MATMUL else _sum(out, operands[0], terms)
    elif leeway.function or (Freedom.NARROW_SUMS in freedoms and not _fits(out, quantum)):
        own = _plus(own, out, *step_error(var, leeway, operands[-1].size if operands else 1.0))
    if Freedom.RECIPROCAL in freedoms and (operands[1].odd_part != 1 or operands[1].size > LARGEST_DIVISOR):
        flushed = operands[0].size * LEAST_NORMAL * (operands[1].size > LARGEST_DIVISOR)
        own = _plus(own, out, step_error(var, leeway)[0], leeway.underflow(var.dtype) + flushed)
    if Freedom.FOLDING in freedoms:
        own = _plus(own, out, *_folded(var, values))
    underflow = leeway.underflow(var.dtype)
    if Freedom.FLUSH in freedoms and quantum < underflow and (terms or out.least < underflow):
        weights = sum(x.size for x in operands) if var.prim is Prim.MATMUL else 0.0
        own = _plus(own, out, 0.0, underflow * max(2 * terms, 1) * (1 + weights))
    return _plus(own, out, leeway.body.relative, leeway.body.absolute) if leeway.body else own


def _plus(own: Rounding, out: ErrorState, relative: float, floor: float) -> Rounding:
    relative, floor = (relative + own.relative * (1 + relative)) * SLACK, floor + own.floor * (1 + relative)
    if not relative < 0.5:
        return _ANYTHING
    return Rounding((relative * (out.size + floor) / (1 - relative) + floor) * SLACK, floor * SLACK, relative)


def _fits(out: ErrorState, quantum: float) -> bool:
    return quantum >= LEAST_NORMAL and out.size < quantum * 2 ** out.leeway.narrowest(out.var.dtype).precision


def _sum(out: ErrorState, x: ErrorState, terms: int) -> Rounding:
    if out.var.prim not in _SUMS:
        return _ANYTHING
    dtype, size = out.leeway.narrowest(out.var.dtype), terms * x.size * SLACK
    if size <= x.quantum * 2**dtype.precision:
        return Rounding(0.0)
    relative = out.leeway.sum_error(dtype, terms)
    one_sign = (x.lo >= 0 or x.hi <= 0) and relative < 0.5
    return (
        Rounding(relative * size, 0.0, relative) if one_sign else Rounding(relative * size, relative * size)
    )


def _folded(var: Var, values: Mapping[Var, ErrorState]) -> tuple[float, float]:
    """As x·scale + offset, each step rounds both constants, and |x·scale| ≤ |result| + |offset|."""
    steps, offset, lost = chain_to(var), 0.0, 0.0
    largest = max(values[x].size for step in steps for x in step.operands if not x.is_constant)
    for step in steps:
        constant = next((values[x] for x in step.operands if x.is_constant), None)
        if constant and step.prim in (Prim.MUL, Prim.DIV):
            gain = (
                constant.size if step.prim is Prim.MUL else 1 / constant.least if constant.least else math.inf
            )
            offset, lost = offset * gain, lost * gain + LEAST_NORMAL * (2 + largest)
        elif constant:
            offset += constant.size
    relative = 8 * (len(steps) + 1) * unit_roundoff(values[var].leeway.narrowest(var.dtype))
    return relative, 2 * relative * offset + lost

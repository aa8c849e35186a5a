"""What each pointwise primitive loses by rounding its own result, and when it loses nothing.

Exactness follows from grids: a result that is a multiple of a quantum, and whose odd part fits the
precision, is a float. That covers scaling by powers of two, Sterbenz's lemma, masks and small integers.
"""

import math
from collections.abc import Sequence

import numpy as np

from opplanner.analysis.roundoff.state import NO_ROUNDING, ErrorState, Rounding
from opplanner.ir import Array, DType, Prim
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import ELEMENTARY, ResultKind
from opplanner.ir.views import MOVES
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.rounding import SLACK, half_ulp, spacing, underflow, unit_roundoff

_ZERO_QUANTUM = 2.0**1023
_MAX_INSPECTED = 2**16
_SELECTING = MOVES | {
    *(Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.SELECT, Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.CAST)
}
_ADDING = (Prim.ADD, Prim.SUB, Prim.REM, Prim.REDUCE_SUM, Prim.CUMSUM)
_TO_WHOLE = (Prim.FLOOR, Prim.CEIL, Prim.ROUND)


def data_operands(prim: Prim, operands: Sequence[ErrorState]) -> Sequence[ErrorState]:
    """The operands whose values make up the result: not a condition, and not indices."""
    return operands[1:] if prim is Prim.SELECT else operands[:1] if prim is Prim.GATHER else operands


def unrounded_grid(out: ErrorState, operands: Sequence[ErrorState]) -> tuple[float, float]:
    """The quantum and largest odd part of the unrounded result; 0 and infinity where nothing is known."""
    var = out.var
    if not var.dtype.is_float or var.prim in _TO_WHOLE:
        return 1.0, math.inf
    if var.prim is Prim.CONSTANT and var.array.size <= _MAX_INSPECTED:
        return _grid_of(var.array)
    if var.prim in _SELECTING or var.prim in _ADDING:
        parts = data_operands(var.prim, operands)
        nonzero = [x for x in parts if x.odd_part]
        doubled = var.prim is Prim.ADD and parts[0].var is parts[1].var
        chosen = var.prim in _SELECTING or doubled or (len(parts) == 2 and len(nonzero) < 2)
        return min(x.quantum for x in parts), max(x.odd_part for x in parts) if chosen else math.inf
    if var.prim in (Prim.MUL, Prim.MATMUL):
        a, b = operands
        return a.quantum * b.quantum, a.odd_part * b.odd_part if var.prim is Prim.MUL else math.inf
    if var.prim is Prim.DIV and operands[1].odd_part == 1:
        a, b = operands
        return a.quantum / 2.0 ** (math.frexp(b.size)[1] - 1), a.odd_part
    return 0.0, math.inf


def refine_grid(out: ErrorState, quantum: float, odd_part: float) -> None:
    """Rounding keeps a value on its grid. The dtype and the range may show a coarser one."""
    dtype = out.var.dtype
    if out.lo == out.hi and abs(out.hi) < 2**53:
        numerator, denominator = abs(out.hi).as_integer_ratio()
        power = numerator & -numerator
        out.quantum, out.odd_part = (power / denominator, numerator // power) if power else (_ZERO_QUANTUM, 0)
        return
    if dtype.is_float and Freedom.EXTRA_PRECISION not in out.leeway.freedoms:
        quantum, odd_part = max(quantum, spacing(out.least, dtype)), min(odd_part, 2.0**dtype.precision - 1)
    out.quantum = min(max(quantum, DType.F64.smallest_subnormal), _ZERO_QUANTUM)
    odd_part = min(odd_part, out.size / out.quantum)
    out.odd_part = (
        max((int(odd_part) - 1) | 1, 0) if odd_part < 2**53 else odd_part
    )  # the largest odd number within it


def rounding_of(out: ErrorState, operands: Sequence[ErrorState], quantum: float, odd_part: float) -> Rounding:
    """For a pointwise primitive whose unrounded result has this grid."""
    prim, dtype = out.var.prim, out.var.dtype
    if not dtype.is_float:
        return NO_ROUNDING
    if prim in ELEMENTARY:
        ulp = ACCURACY[prim, dtype].ulp
        relative, floor = 2 * ulp * unit_roundoff(dtype), math.ceil(ulp) * dtype.smallest_subnormal
        size = (out.size + floor) / (1 - relative)
        limit = 1.0 if prim is Prim.EXP and operands[0].hi <= 0 else ACCURACY[prim, dtype].hi
        size = min(size, math.nextafter(limit, 0))  # a true value that reaches the limit is computed exactly
        return Rounding(max(ulp * spacing(size, dtype), floor), floor, relative)
    if prim.result is ResultKind.EXACT:
        return NO_ROUNDING
    size = min(math.nextafter(out.size, math.inf), _unrounded_size(prim, operands))
    floor = 0.0 if quantum >= dtype.smallest_subnormal or prim is Prim.SQRT else underflow(dtype)
    if odd_part < 2**dtype.precision or size <= quantum * 2**dtype.precision:
        return Rounding(floor, floor)
    absolute = half_ulp(size, dtype)
    if prim in (Prim.ADD, Prim.SUB):
        absolute = min(absolute, *(x.size for x in operands))
    return Rounding(absolute, floor, unit_roundoff(dtype))


def _unrounded_size(prim: Prim, operands: Sequence[ErrorState]) -> float:
    """Tells whether a result that is at most a power of two can have been rounded down to it."""
    if prim is Prim.CAST:
        return operands[0].size
    if any(x.var.dtype.bits == 64 for x in operands):
        return math.inf
    if prim is Prim.SQRT:
        return math.sqrt(operands[0].size)
    a, b = operands[0], operands[-1]
    if prim is Prim.MUL:
        return a.size * b.size
    if prim is Prim.DIV:
        return a.size / b.least_nonzero
    if prim not in (Prim.ADD, Prim.SUB):
        return math.inf
    ends = ((a.lo, b.lo), (a.hi, b.hi)) if prim is Prim.ADD else ((a.lo, -b.hi), (a.hi, -b.lo))
    return max(abs(x + y) * (1 if math.fsum((x, y, -(x + y))) == 0 else SLACK) for x, y in ends)


def _grid_of(array: Array) -> tuple[float, float]:
    values = np.abs(array.astype(np.float64)).ravel()
    fraction, exponent = np.frexp(values[np.isfinite(values) & (values > 0)])
    if not fraction.size:
        return _ZERO_QUANTUM, 0.0
    digits = np.ldexp(fraction, 53).astype(np.int64)
    power = digits & -digits
    return float(np.ldexp(power.astype(np.float64), exponent - 53).min()), float((digits // power).max())

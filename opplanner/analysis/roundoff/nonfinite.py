"""Keeps computed infinities and NaNs in step with real arithmetic, where they come from constants and inputs.

A tainted element needs no bound. An untainted one that is not finite must be the same in real arithmetic,
unless it comes from an overflow that its operator excuses.
"""

from collections.abc import Sequence

from opplanner.analysis.roundoff.exactness import data_operands
from opplanner.analysis.roundoff.state import UNBOUNDED, ErrorBound, ErrorState
from opplanner.ir import DType, Hazard, Prim
from opplanner.ir.views import MOVES

_COPYING = MOVES | {Prim.NEG, Prim.ABS, Prim.SELECT}
_SATURATING = (Prim.EXP, Prim.TANH, Prim.ERF, Prim.SIGMOID)
_NEVER_NEGATIVE = (Prim.ABS, Prim.SQRT, Prim.ISQRT, Prim.EXP, Prim.SIGMOID, Prim.REDUCE_M2)
_SIGN_KEEPING = MOVES | {
    *(Prim.ADD, Prim.MUL, Prim.DIV, Prim.MIN, Prim.SELECT, Prim.CAST, Prim.TANH, Prim.ERF, Prim.MATMUL),
    *(Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.CUMSUM),
    *(Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.FLOOR_DIV),
}


def can_follow(out: ErrorState, operands: Sequence[ErrorState]) -> bool:
    """Whether the rules' bound for finite operands covers the whole of `out`."""
    prim = out.var.prim
    if any(x.overflowed for x in operands) and prim not in _COPYING and prim not in _SATURATING:
        return False
    # The real run may take a branch of which, where it is tainted, nothing is known.
    if prim is Prim.SELECT and operands[0].error and any(x.tainted for x in operands[1:]):
        return False
    if not (excused := out.var.excused):
        return True
    if Hazard.INTEGER_OVERFLOW in excused and out.var.dtype.is_integer and any(x.error for x in operands):
        return False  # a wrap may be what the operator means, but one of the two runs may miss it
    return not (
        {Hazard.DIVISION_BY_ZERO, Hazard.INVALID_DOMAIN} & excused and _near_singularity(prim, operands)
    )


def with_overflow(out: ErrorState, operands: Sequence[ErrorState], carried: ErrorBound) -> ErrorBound:
    """After an excused overflow the real sum must be huge too, and the result is never exact."""
    if not _overflows(out, operands):
        return carried
    simple = out.var.prim in (Prim.ADD, Prim.SUB) and carried.absolute <= DType.F32.highest / 2
    return carried.padded() if simple else UNBOUNDED


def annotate(out: ErrorState, operands: Sequence[ErrorState]) -> None:
    prim = out.var.prim
    out.overflowed = _overflows(out, operands) or (
        prim not in _SATURATING and any(x.overflowed for x in operands)
    )
    out.spurious_nan = prim is not Prim.IS_NAN and (
        any(x.spurious_nan for x in operands) or _near_singularity(prim, operands)
    )
    if prim in _NEVER_NEGATIVE or _is_square(out, operands):
        out.never_negative = True
    elif prim is Prim.MAX:
        out.never_negative = any(x.real_is_nonnegative for x in operands)
    elif prim in _SIGN_KEEPING:
        out.never_negative = all(x.real_is_nonnegative for x in data_operands(prim, operands))


def _overflows(out: ErrorState, operands: Sequence[ErrorState]) -> bool:
    if Hazard.FLOAT_OVERFLOW not in out.var.excused or out.finite:
        return False
    adding = out.var.prim in (Prim.ADD, Prim.SUB)
    return not adding or operands[0].size + operands[1].size >= out.var.dtype.highest


def _near_singularity(prim: Prim, operands: Sequence[ErrorState]) -> bool:
    """Whether rounding can move an operand across the edge of the function's domain."""
    if prim in (Prim.DIV, Prim.REM):
        return not operands[1].keeps_sign
    if prim in (Prim.SQRT, Prim.LOG):
        return bool(operands[0].error) and (operands[0].lo < 0 or not operands[0].real_is_nonnegative)
    if prim is Prim.LOG1P:
        return bool(operands[0].error) and operands[0].lo - operands[0].error <= -1
    return prim is Prim.POW and any(x.error for x in operands) and operands[0].lo <= 0


def _is_square(out: ErrorState, operands: Sequence[ErrorState]) -> bool:
    if out.var.prim is Prim.POW:
        return not operands[1].error and operands[1].quantum >= 2
    return out.var.prim is Prim.MUL and operands[0].var is operands[1].var

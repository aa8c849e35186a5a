"""Arithmetic on constants alone has one error, which fractions give exactly."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction

from opplanner.analysis.roundoff.state import EXACT, ErrorState, uniform
from opplanner.ir import Prim
from opplanner.ir.primitives import VIEWS
from opplanner.numerics.rounding import DUST, SLACK

_MAX_BITS = 4096
_OPERATIONS: dict[Prim, Callable[..., Fraction]] = {
    **dict.fromkeys((*VIEWS, Prim.CAST), operator.pos),
    Prim.ADD: operator.add,
    Prim.SUB: operator.sub,
    Prim.MUL: operator.mul,
    Prim.DIV: operator.truediv,
    Prim.NEG: operator.neg,
}


def fold_constant(out: ErrorState, operands: Sequence[ErrorState]) -> None:
    """Where all of `out` is one computed number and one real number, its error is their distance."""
    if not (out.error and out.var.dtype.is_float and out.var.prim in _OPERATIONS):
        return
    if not all(x.finite and not x.tainted for x in (out, *operands)):
        return
    prim = out.var.prim
    if prim in (Prim.SUB, Prim.DIV) and operands[0].var is operands[1].var:
        if prim is Prim.SUB or operands[1].keeps_sign:
            out.lo = out.hi = float(prim is Prim.DIV)
            out.bound = EXACT
        return
    known = [real for x in operands if out.lo == out.hi and (real := _real(x)) is not None]
    if len(known) < len(operands) or (prim is Prim.DIV and not known[1]):
        return
    real = _OPERATIONS[prim](*known)
    if max(real.numerator.bit_length(), real.denominator.bit_length()) <= _MAX_BITS and abs(real) < 2**1000:
        error = abs(real - Fraction(out.hi))
        out.real, out.bound = real, uniform(float(error) * SLACK + DUST) if error else EXACT


def _real(x: ErrorState) -> Fraction | None:
    return Fraction(x.hi) if x.lo == x.hi and not x.error else x.real

"""How far one rounded or approximate step can be from its true value."""

import sys

from opplanner.analysis.leeway import Leeway
from opplanner.analysis.ranges.facts.rounding import unit
from opplanner.ir import Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import ELEMENTARY
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.rounding import LIBRARY_ERROR

_RECIPROCAL_ROUNDINGS = 6  # two, and the bits that a subnormal reciprocal lacks


def step_error(var: Var, leeway: Leeway, exponent: float = 4.0) -> tuple[float, float]:
    """Relative and absolute. A runtime's power loses more with a larger `exponent`.

    A quotient by more than `LARGEST_DIVISOR` may also be 0, where its reciprocal is flushed.
    """
    dtype, underflow = leeway.narrowest(var.dtype), leeway.underflow(var.dtype)
    if var.prim not in ELEMENTARY:
        return unit(dtype) * (
            _RECIPROCAL_ROUNDINGS if Freedom.RECIPROCAL in leeway.freedoms else 1
        ), underflow
    ulp = ACCURACY[var.prim, var.dtype].ulp
    relative = ulp * 2.0 ** (1 - dtype.precision) + LIBRARY_ERROR
    absolute = ulp * dtype.smallest_subnormal + LIBRARY_ERROR * sys.float_info.min
    if tolerance := leeway.function:
        times = max(exponent, 1.0) if var.prim is Prim.POW else 1.0
        relative = max(relative, tolerance.relative * times + LIBRARY_ERROR)
        absolute = max(absolute, tolerance.absolute)
    return relative, absolute + underflow * (Freedom.FLUSH in leeway.freedoms)

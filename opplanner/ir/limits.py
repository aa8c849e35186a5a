"""For readers that give the right limit at an infinity: the same results, without that infinity's taint.

Each is a selection, which drops the taint of the branch that it leaves. So no analysis or backend needs a
rule for it, and any other reader of the infinity still answers for it. docs/checking.md argues each.
"""

import math

from opplanner.ir.dtypes import DType
from opplanner.ir.emission import beside, builder_of, var_of
from opplanner.ir.primitives import Hazard, Prim
from opplanner.ir.tensor import Tensor, where


def quotient_in_the_limit(x: Tensor) -> Tensor:
    """`x`, for a reader that is flat towards ±inf. If it is a quotient, only 0 / 0 stays a hazard."""
    if not (parts := _dividend_and_divisor(x)):
        return x
    (a, b), builder = parts, builder_of(x)
    with builder.at(var_of(x).node), builder.excusing(Hazard.DIVISION_BY_ZERO, Hazard.FLOAT_OVERFLOW):
        unbounded = a / b
    return where((a == 0) & (b == 0), x, unbounded)


def is_infinite(x: Tensor) -> Tensor:
    """A quotient is infinite at a pole, which can be told without dividing. An overflow stays a hazard."""
    plain = abs(x) == math.inf
    if not (parts := _dividend_and_divisor(x)):
        return plain
    pole = (parts[1] == 0) & (abs(parts[0]) > 0)
    return pole | where(pole, False, plain)  # as a disjunction, its being false says that there is no pole


def scores_in_the_limit(x: Tensor, axis: int) -> Tensor:
    """`x`, for a softmax. A masked score that overflowed a half type, far below its row's top, weighs 0."""
    steps = [var_of(x)]
    while len(steps) < 3 and steps[-1].prim is Prim.CAST:
        steps += steps[-1].operands
    if len(steps) < 3 or not (half := steps[1].dtype).is_half or steps[2].prim not in (Prim.ADD, Prim.SUB):
        return x
    if x.dtype is not DType.F32:
        return x
    unrounded = beside(x, steps[2])
    overflows = unrounded <= half.lowest * (1 + 1 / (2 ** (half.precision + 1) - 2))
    is_lost = overflows & (unrounded > -math.inf) & (unrounded.max(axis) >= half.lowest / 2)
    return where(is_lost, half.lowest, x)


def _dividend_and_divisor(x: Tensor) -> list[Tensor]:
    var = var_of(x)
    return [beside(x, part) for part in var.operands] if var.prim is Prim.DIV and x.dtype.is_float else []

"""What the analyses may assume of each elementary function."""

import math
from dataclasses import dataclass

from opplanner.ir import DType, Prim


@dataclass(frozen=True)
class Accuracy:
    """For all operands, |result − true value| ≤ ulp·spacing(true value), unless the result overflows.

    The spacing is that of the dtype in the true value's binade, and never less than the smallest subnormal.
    So the error is at most ulp·(2^(1−precision)·|true value| + smallest subnormal). A result is infinite
    only if the true value, plus that error, is beyond the largest finite number.
    """

    ulp: float
    monotone: bool  # whether the computed function never decreases
    lo: float  # every result that is not NaN lies from lo to hi
    hi: float
    evidence: str


_RIGHT_ANGLE_F32 = 1.5707963705062866  # the f32 nearest to π/2, which is above it

ACCURACY: dict[tuple[Prim, DType], Accuracy] = {
    (Prim.EXP, DType.F32): Accuracy(2.0, False, 0.0, math.inf, "exhaustive"),
    (Prim.LOG, DType.F32): Accuracy(1.0, True, -math.inf, math.inf, "exhaustive"),
    (Prim.TANH, DType.F32): Accuracy(2.6, False, -1.0, 1.0, "exhaustive"),
    (Prim.ERF, DType.F32): Accuracy(3.1, False, -1.0, 1.0, "exhaustive"),
    (Prim.SIGMOID, DType.F32): Accuracy(3.75, False, 0.0, 1.0, "exhaustive"),
    (Prim.SIN, DType.F32): Accuracy(0.51, False, -1.0, 1.0, "exhaustive"),
    (Prim.COS, DType.F32): Accuracy(0.51, False, -1.0, 1.0, "exhaustive"),
    (Prim.POW, DType.F32): Accuracy(0.51, False, -math.inf, math.inf, "derived"),
    (Prim.EXP, DType.F64): Accuracy(3.0, False, 0.0, math.inf, "derived"),
    (Prim.LOG, DType.F64): Accuracy(4.0, False, -math.inf, math.inf, "derived"),
    (Prim.EXPM1, DType.F32): Accuracy(0.51, False, -1.0, math.inf, "derived"),
    (Prim.LOG1P, DType.F32): Accuracy(0.51, False, -math.inf, math.inf, "derived"),
    (Prim.ATAN, DType.F32): Accuracy(0.51, False, -_RIGHT_ANGLE_F32, _RIGHT_ANGLE_F32, "derived"),
    (Prim.EXPM1, DType.F64): Accuracy(8.0, False, -1.0, math.inf, "derived"),
    (Prim.LOG1P, DType.F64): Accuracy(8.0, False, -math.inf, math.inf, "derived"),
    (Prim.ATAN, DType.F64): Accuracy(8.0, False, -math.pi / 2, math.pi / 2, "derived"),
}

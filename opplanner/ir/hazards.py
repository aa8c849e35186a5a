"""How a var can go wrong, from the risks that its primitive declares.

A hazard taints its element, and counts only when the taint reaches a sink (`Program.sinks`). The taint of
a hazard that makes NaN is dropped by IS_NAN; that of any other stays. SELECT drops the taint of the branch
that it leaves. A fault stops the run where it happens, checked or not, and cannot be excused.
"""

from functools import cache

import numpy as np

from opplanner.ir.array_cache import remembered
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.primitives import Hazard, Prim, Var

_SCANNED_AT_ONCE = 1 << 16


@cache
def possible_hazards(prim: Prim, operand: DType, result: DType) -> tuple[Hazard, ...]:
    if prim is Prim.CAST:
        fits = operand.highest <= result.highest if result.is_float else result.holds(operand)
        if fits or result is DType.BOOL:
            return ()
    return prim.risks.float_hazards if result.is_float else prim.risks.integer_hazards


def possible_faults(prim: Prim, result: DType) -> tuple[Hazard, ...]:
    return prim.risks.float_faults if result.is_float else prim.risks.integer_faults


def holds_nan(array: Array) -> bool:
    def scan() -> bool:
        blocks = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=_SCANNED_AT_ONCE)
        return any(np.isnan(block).any() for block in blocks)

    if not DType.of(array).is_float:
        return False
    return remembered(array, "NaN", scan) if array.size > _SCANNED_AT_ONCE else bool(np.isnan(array).any())


def hazards_of(var: Var) -> tuple[Hazard, ...]:
    """The hazards that can taint an element of `var`."""
    if not var.operands:
        return (Hazard.NAN_CONSTANT,) if var.holds_nan else ()
    hazards = possible_hazards(var.prim, var.operands[0].dtype, var.dtype)
    return tuple(hazard for hazard in hazards if hazard not in var.excused) if var.excused else hazards


def faults_of(var: Var) -> tuple[Hazard, ...]:
    """The faults that can stop a run at `var`. They concern `var.operands[1:]`: indices, or a divisor."""
    return possible_faults(var.prim, var.dtype)

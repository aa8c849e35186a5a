"""Which primitive can go wrong in which way.

A hazard taints its element, and counts only when the taint reaches a sink (`Program.sinks`). The taint of
a hazard that makes NaN is dropped by IS_NAN; that of any other stays. SELECT drops the taint of the branch
that it leaves. A fault stops the run where it happens, checked or not, and cannot be excused.
"""

from enum import StrEnum
from functools import cache

import numpy as np

from opplanner.ir.array_cache import remembered
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.mapped import release_pages
from opplanner.ir.primitives import Prim, Var


class Hazard(StrEnum):
    DIVISION_BY_ZERO = "division-by-zero"  # finite / 0, x rem 0, 0 to a negative power
    INVALID_DOMAIN = "invalid-domain"  # log of x <= 0, root of x < 0, sin of infinity, (-1) ** 0.5
    INVALID_OPERATION = "invalid-operation"  # NaN from infinite operands: inf - inf, 0 * inf, inf / inf
    FLOAT_OVERFLOW = "float-overflow"  # any other infinity from finite operands
    INTEGER_OVERFLOW = "integer-overflow"  # the exact result, not a partial sum, does not fit
    CAST_OUT_OF_RANGE = "cast-out-of-range"  # NaN and the infinities included
    INDEX_OUT_OF_RANGE = "index-out-of-range"
    NAN_CONSTANT = "nan-constant"  # a stored NaN, at the node that reads it


_SCANNED_AT_ONCE = 1 << 16
_ACCUMULATING = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.MATMUL, Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.CUMSUM)
_INTEGER_DIVISIONS = (Prim.DIV, Prim.REM, Prim.FLOOR_DIV, Prim.FLOOR_MOD)

_OF_FLOATS: dict[Prim, tuple[Hazard, ...]] = {
    **dict.fromkeys((*_ACCUMULATING, Prim.REDUCE_M2), (Hazard.FLOAT_OVERFLOW, Hazard.INVALID_OPERATION)),
    **dict.fromkeys((Prim.SQRT, Prim.LOG, Prim.SIN, Prim.COS), (Hazard.INVALID_DOMAIN,)),
    Prim.DIV: (Hazard.DIVISION_BY_ZERO, Hazard.FLOAT_OVERFLOW, Hazard.INVALID_OPERATION),
    Prim.REM: (Hazard.DIVISION_BY_ZERO, Hazard.INVALID_OPERATION),
    Prim.EXP: (Hazard.FLOAT_OVERFLOW,),
    Prim.POW: (Hazard.DIVISION_BY_ZERO, Hazard.INVALID_DOMAIN, Hazard.FLOAT_OVERFLOW),
}
_OF_INTEGERS: dict[Prim, tuple[Hazard, ...]] = {
    **dict.fromkeys(
        (*_ACCUMULATING, Prim.NEG, Prim.ABS, Prim.SHIFT_LEFT, Prim.DIV, Prim.FLOOR_DIV),
        (Hazard.INTEGER_OVERFLOW,),
    ),
    Prim.ISQRT: (Hazard.INVALID_DOMAIN,),
}


@cache
def possible_hazards(prim: Prim, operand: DType, result: DType) -> tuple[Hazard, ...]:
    if prim is not Prim.CAST:
        return (_OF_FLOATS if result.is_float else _OF_INTEGERS).get(prim, ())
    if result.is_float:
        return (Hazard.FLOAT_OVERFLOW,) if operand.highest > result.highest else ()
    return () if result is DType.BOOL or result.holds(operand) else (Hazard.CAST_OUT_OF_RANGE,)


def possible_faults(prim: Prim, result: DType) -> tuple[Hazard, ...]:
    if prim is Prim.GATHER:
        return (Hazard.INDEX_OUT_OF_RANGE,)
    return (Hazard.DIVISION_BY_ZERO,) if prim in _INTEGER_DIVISIONS and result.is_integer else ()


def holds_nan(array: Array) -> bool:
    def scan() -> bool:
        blocks = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=_SCANNED_AT_ONCE)
        found = any(np.isnan(block).any() for block in blocks)
        release_pages(array)
        return found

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

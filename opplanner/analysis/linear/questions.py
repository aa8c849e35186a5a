"""What would have to be shown of which value, for an open finding to be proved."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from opplanner.analysis.findings import Finding
from opplanner.analysis.leeway import LEAST_NORMAL
from opplanner.analysis.ranges import Ranges
from opplanner.ir import Check, DType, Hazard, Prim, Program, Property, Role, Var
from opplanner.ir.program import needed_for

_DIVISIONS = (Prim.DIV, Prim.FLOOR_DIV, Prim.REM, Prim.FLOOR_MOD)
_LAST_EXPONENT = {DType.F32: 88.6875, DType.F64: 709.0}


class Question(NamedTuple):
    """Whether a condition always holds, or a number lies from `lo` to `hi`. With no ends: its range."""

    var: Var
    lo: float = -math.inf
    hi: float = math.inf
    wants_room: bool = False  # what follows gains from an end that lies well clear of the one asked for

    @property
    def is_condition(self) -> bool:
        return self.var.dtype is DType.BOOL

    @property
    def is_open_ended(self) -> bool:
        return not self.is_condition and self.lo == -math.inf and self.hi == math.inf


def questions_for(finding: Finding, program: Program, ranges: Ranges) -> Iterator[Question]:
    about = finding.about
    if isinstance(about, Check) and isinstance(about.condition, Var):
        if about.role is Role.CLAIM or not _reads_own_result(about, about.condition, program):
            yield Question(about.condition)
    elif isinstance(about, Property) and about.kind == "error":
        yield Question(about.var)  # smaller values have smaller roundings
    elif isinstance(about, Var) and not any(ranges.value(x).flags for x in about.operands):
        yield from _for_hazard(about, finding.kind, program, ranges)


def _reads_own_result(requirement: Check, condition: Var, program: Program) -> bool:
    """The range of an operator's result may rest on the operator's requirements."""
    node = program.nodes.get(requirement.node)
    results = {program.values.get(name) for name in node.outputs} if node else set()
    return any(var in results and var.node == requirement.node for var in needed_for([condition]))


def _for_hazard(var: Var, kind: str, program: Program, ranges: Ranges) -> Iterator[Question]:
    if not var.operands:
        return
    x, dtype = var.operands[0], var.operands[0].dtype
    if var.prim in _DIVISIONS:
        least = 1.0
        if dtype.is_float:
            needed = max(ranges.value(x).largest / dtype.highest * 4, 4 * LEAST_NORMAL)
            least = 2.0 ** math.ceil(math.log2(needed))
        divisor = ranges.value(var.operands[1])
        if divisor.lo < least <= divisor.hi:
            yield Question(var.operands[1], lo=least, wants_room=True)
        if divisor.lo <= -least < divisor.hi:
            yield Question(var.operands[1], hi=-least, wants_room=True)
    elif var.prim in (Prim.SQRT, Prim.ISQRT):
        yield Question(x, lo=0.0, wants_room=True)
    elif var.prim is Prim.LOG or (var.prim is Prim.POW and kind != Hazard.FLOAT_OVERFLOW):
        yield Question(x, lo=LEAST_NORMAL, wants_room=True)
    elif var.prim is Prim.LOG1P:
        yield Question(x, lo=-1 + 2.0**-24, wants_room=True)
    elif var.prim in (Prim.EXP, Prim.EXPM1):
        yield Question(x, hi=_LAST_EXPONENT[dtype], wants_room=True)
    elif var.prim is Prim.GATHER:
        for index, size in zip(var.operands[1:], x.shape, strict=False):
            length = program.bounds.interval(size)[0]
            yield Question(index, -length, length - 1)
    elif var.prim is Prim.CAST and var.dtype.bits <= 16 and dtype is not DType.BOOL:
        yield Question(x, var.dtype.lowest, var.dtype.highest)
    elif kind != Hazard.INVALID_OPERATION:
        yield from (Question(x) for x in var.operands if not x.is_constant and x.dtype is not DType.BOOL)

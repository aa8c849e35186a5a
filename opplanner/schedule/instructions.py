"""What a kernel computes, without names, sizes or addresses: straight-line code in SSA form."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from opplanner.ir import DType, Prim, Range, Var
from opplanner.ir.primitives import REDUCTIONS
from opplanner.schedule.views import count_of


class Op(StrEnum):
    """The opcodes that are not primitives. Those from STORE on have no value."""

    LOAD = auto()  # from view `slot`
    NUMBER = auto()  # `bits` in every lane
    OFFSET = auto()  # where a load from view `slot` would read: an IOTA's value
    POSITION = auto()  # (index, size): counted from the front; out of range is a fault
    FETCH = auto()  # (offset) further on than a load from view `slot`
    EXP_NONPOSITIVE = auto()  # EXP of what is at most 0, or NaN
    CANONICAL = auto()  # with the one NaN that outputs hold
    STORE = auto()  # (value) to view `slot`
    TEST_FINITE = auto()
    TEST_TRUE = auto()
    TEST_RANGE = auto()  # (value) lies in `range`
    TEST_DIVISOR = auto()  # (value) is not zero
    TEST_HAZARD = auto()  # (result, *conditions): nothing went wrong where all the conditions hold


EFFECTS = frozenset({Op.STORE, Op.TEST_FINITE, Op.TEST_TRUE, Op.TEST_RANGE, Op.TEST_DIVISOR, Op.TEST_HAZARD})
ACCESSES = frozenset({Op.LOAD, Op.OFFSET, Op.FETCH, Op.STORE})

WEIGHTS: dict[Prim | Op, int] = {
    **dict.fromkeys([*Op, Prim.RESHAPE, Prim.CAST, Prim.SELECT, Prim.EQ, Prim.LT, Prim.LE, Prim.IS_NAN], 1),
    **dict.fromkeys([Prim.ADD, Prim.SUB, Prim.MUL, Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX], 1),
    **dict.fromkeys([Prim.AND, Prim.OR, Prim.XOR, Prim.NOT, Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT], 1),
    **dict.fromkeys([Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.REDUCE_MAX, Prim.REDUCE_MIN], 1),
    **dict.fromkeys([Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_M2, Prim.CUMSUM], 1),
    **dict.fromkeys([Prim.DIV, Prim.FLOOR_DIV, Prim.FLOOR_MOD, Prim.SQRT, Prim.GATHER, Op.FETCH], 4),
    **dict.fromkeys([Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.ISQRT], 20),
    **dict.fromkeys([Prim.SIN, Prim.COS, Prim.POW, Prim.REM, Prim.EXPM1, Prim.LOG1P, Prim.ATAN], 80),
    Op.EXP_NONPOSITIVE: 20,
    Op.NUMBER: 0,
}
"""Roughly how many machine instructions each takes."""


def is_number(var: Var) -> bool:
    """Whether it is written into the code, and not loaded."""
    return var.prim is Prim.CONSTANT and count_of(var.shape) == 1


class Instruction(NamedTuple):
    """Its place in the kernel's list names its value. A slot is a place in the list of views."""

    op: Prim | Op
    dtype: DType
    operands: tuple[int, ...] = ()  # places of earlier instructions
    slot: int = -1
    bits: int = 0
    range: Range | None = None

    @property
    def leaves_states(self) -> bool:
        """Whether it is a reduction that leaves the states of its tiles in a slot, for a merge to finish."""
        return self.op in REDUCTIONS and self.slot >= 0


def before_widening(instrs: Sequence[Instruction], place: int) -> int:
    """The instruction that this one is a wider copy of, or else itself."""
    instr = instrs[place]
    widens = instr.op is Prim.CAST and instr.dtype.bits > instrs[instr.operands[0]].dtype.bits
    return instr.operands[0] if widens else place

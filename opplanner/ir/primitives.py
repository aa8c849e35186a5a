"""The primitives, and `Var`: one application of a primitive."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from opplanner.ir.dtypes import Array, DType
from opplanner.shapes import Shape, Size, show_shape


class Prim(StrEnum):
    # Sources.
    INPUT = auto()  # the graph input `name`
    CONSTANT = auto()  # `data`
    SIZES = auto()  # `data` is an object array of sizes, which fit the integer or bool dtype
    IOTA = auto()  # 0, 1, 2, ... as a 1-D i64 tensor

    # Pointwise: all operands have the result's shape and, unless noted, its dtype. Integers wrap.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # integers truncate, and the lowest value over -1 wraps
    REM = auto()  # sign of the dividend; exact for floats, as C's fmod
    FLOOR_DIV = auto()
    FLOOR_MOD = auto()  # sign of the divisor
    NEG = auto()
    ABS = auto()
    MIN = auto()  # NaN wins, and -0 < +0
    MAX = auto()
    SQRT = auto()
    ISQRT = auto()  # floor of the root of an i64; 0 below zero
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # half to even
    EXP = auto()
    LOG = auto()
    TANH = auto()
    ERF = auto()
    SIGMOID = auto()
    SIN = auto()
    COS = auto()
    POW = auto()  # with the special cases of C's pow
    AND = auto()  # bitwise on integers
    OR = auto()
    XOR = auto()
    NOT = auto()
    SHIFT_LEFT = auto()  # the amount is clamped to 0..bits-1
    SHIFT_RIGHT = auto()  # likewise; arithmetic for signed dtypes
    EQ = auto()  # comparisons give bool, and false for NaN
    LT = auto()
    LE = auto()
    IS_NAN = auto()
    SELECT = auto()  # (bool condition, where true, where false)
    # To a float: rounds once, to nearest even. Float to integer: truncates and saturates, NaN gives 0.
    # Integer to integer: wraps. To bool: x != 0. A half type is only ever cast from or to f32.
    CAST = auto()

    # Along `axis`, in the order that `numerics.order` defines. Reductions keep the axis, with size 1.
    # Of nothing they give their identity: 0, 1, or the dtype's far end (an infinity for floats).
    REDUCE_SUM = auto()
    REDUCE_PROD = auto()
    REDUCE_MAX = auto()
    REDUCE_MIN = auto()
    REDUCE_M2 = auto()  # the sum of squared distances from the mean
    CUMSUM = auto()  # inclusive: one chain from +0, first to last

    # [*batch, m, k] by [*batch, k, n] or by [k, n]. Each f32 output is one fma chain in k order from +0.
    MATMUL = auto()

    # Views.
    RESHAPE = auto()
    TRANSPOSE = auto()  # result axis i is operand axis `perm[i]`
    BROADCAST = auto()  # same rank; only axes whose size is the constant 1 grow
    SLICE = auto()  # result[i] = operand[start + i·step] along `axis`; `step` may be negative
    WINDOW = auto()  # result[.., i, .., j] = operand[.., i·step + j·dilation, ..]; j is a new last axis

    CONCAT = auto()  # along `axis`
    # (data, *indices): k i64 tensors of one shape index the first k axes, each in [-size, size).
    # The result has the indices' shape, then data.shape[k:].
    GATHER = auto()


SOURCES = frozenset({Prim.INPUT, Prim.CONSTANT, Prim.SIZES, Prim.IOTA})
VIEWS = frozenset({Prim.RESHAPE, Prim.TRANSPOSE, Prim.BROADCAST, Prim.SLICE, Prim.WINDOW})
REDUCTIONS = frozenset({Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.REDUCE_M2})
COMPARISONS = frozenset({Prim.EQ, Prim.LT, Prim.LE})
ELEMENTARY = frozenset({Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.SIN, Prim.COS, Prim.POW})
POINTWISE = (
    frozenset(Prim) - SOURCES - VIEWS - REDUCTIONS - {Prim.CUMSUM, Prim.MATMUL, Prim.CONCAT, Prim.GATHER}
)

_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
_FLOATS = frozenset({DType.F32, DType.F64})
_NUMBERS = _INTEGERS | _FLOATS

OPERAND_DTYPES: dict[Prim, frozenset[DType]] = {
    **dict.fromkeys([Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.NEG, Prim.ABS], _NUMBERS),
    Prim.REM: _INTEGERS | {DType.F32},
    **dict.fromkeys([Prim.MIN, Prim.MAX, Prim.LT, Prim.LE, Prim.REDUCE_MAX, Prim.REDUCE_MIN], _NUMBERS),
    **dict.fromkeys([Prim.FLOOR_DIV, Prim.FLOOR_MOD, Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT], _INTEGERS),
    **dict.fromkeys([Prim.SQRT, Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.IS_NAN, Prim.EXP, Prim.LOG], _FLOATS),
    **dict.fromkeys(ELEMENTARY - {Prim.EXP, Prim.LOG}, frozenset({DType.F32})),
    **dict.fromkeys([Prim.AND, Prim.OR, Prim.XOR, Prim.NOT], _INTEGERS | {DType.BOOL}),
    **dict.fromkeys([Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.CUMSUM], _INTEGERS | {DType.F64}),
    Prim.EQ: _NUMBERS | {DType.BOOL},
    Prim.ISQRT: frozenset({DType.I64}),
    Prim.REDUCE_M2: frozenset({DType.F64}),
    Prim.MATMUL: frozenset({DType.F32, DType.I32, DType.I64}),
}
"""What each computing primitive takes. The others move any dtype."""


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Var:
    """A tensor, and the primitive that makes it. `Prim` says which of the optional fields each one reads."""

    index: int  # grows in program order
    prim: Prim
    operands: tuple[Var, ...]
    dtype: DType
    shape: Shape
    node: str  # the user's node, input or constant that it came from
    is_constant: bool  # depends on no input and no named size
    excused: frozenset[str] = frozenset()  # hazards that the operator's contract covers
    axis: int = 0
    perm: tuple[int, ...] = ()
    start: Size = 0
    step: int = 1
    dilation: int = 1
    name: str = ""
    data: Array | None = None
    holds_nan: bool = False  # of a CONSTANT, whose `name` then says where it came from

    @property
    def array(self) -> Array:
        """The `data` of a CONSTANT or of SIZES."""
        assert self.data is not None
        return self.data

    def __repr__(self) -> str:
        operands = ", ".join(f"%{operand.index}" for operand in self.operands)
        return f"%{self.index}: {self.dtype}{show_shape(self.shape)} = {self.prim}({operands}) @{self.node}"


def unviewed(var: Var) -> tuple[Var, tuple[Var, ...]]:
    """What `var` only reshapes or transposes, and the views from `var` back to that."""
    views = []
    while var.prim in (Prim.RESHAPE, Prim.TRANSPOSE):
        views.append(var)
        var = var.operands[0]
    return var, tuple(views)


def only_widens(var: Var) -> bool:
    """Whether `var` is a cast that keeps every value, so that a cast back skips it."""
    return var.prim is Prim.CAST and var.dtype.holds(var.operands[0].dtype)

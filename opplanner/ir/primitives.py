"""The primitives, each declared once, and `Var`: one application of a primitive."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from opplanner.ir.dtypes import Array, DType
from opplanner.shapes import Shape, Size, show_shape


class Hazard(StrEnum):
    DIVISION_BY_ZERO = "division-by-zero"  # finite / 0, x rem 0, 0 to a negative power
    INVALID_DOMAIN = "invalid-domain"  # log of x <= 0, root of x < 0, sin of infinity, (-1) ** 0.5
    INVALID_OPERATION = "invalid-operation"  # NaN from infinite operands: inf - inf, 0 * inf, inf / inf
    FLOAT_OVERFLOW = "float-overflow"  # any other infinity from finite operands
    INTEGER_OVERFLOW = "integer-overflow"  # the exact result, not a partial sum, does not fit
    CAST_OUT_OF_RANGE = "cast-out-of-range"  # NaN and the infinities included
    INDEX_OUT_OF_RANGE = "index-out-of-range"
    NAN_CONSTANT = "nan-constant"  # a stored NaN, at the node that reads it


class Risks(NamedTuple):
    """What can go wrong in a primitive, by the dtype of its result."""

    float_hazards: tuple[Hazard, ...]
    integer_hazards: tuple[Hazard, ...]
    float_faults: tuple[Hazard, ...]
    integer_faults: tuple[Hazard, ...]


class PrimKind(Enum):
    """Which elements of the operands an element of the result depends on."""

    SOURCE = auto()  # none
    POINTWISE = auto()  # those at its own position: all operands have the result's shape
    REDUCTION = auto()  # all along `axis`, which stays with size 1
    SCAN = auto()  # those along `axis`, up to its own position
    SORT = auto()  # all along `axis`, which keeps its size
    SCATTER = auto()  # along `axis`: all of the second operand, and those of the first that it sends there
    CONTRACTION = auto()  # a row of the first operand and a column of the second
    VIEW = auto()  # one, whose position is an affine function of its own
    CONCAT = auto()  # one, of the operand that covers its position along `axis`
    GATHER = auto()  # one of the first operand, at the position that the others hold
    REGION = auto()  # any: control flow, which `Block` describes


class ResultKind(Enum):
    """How a float result relates to the real one. Integers wrap."""

    BOOL = auto()  # there is none: the result is a bool, whatever the operands are
    EXACT = auto()
    ROUNDED = auto()  # each operation rounds to nearest even
    APPROXIMATE = auto()  # within the error that `numerics.accuracy` states


_ANY = frozenset(DType)
_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
_I64, _F32, _F64 = (frozenset({dtype}) for dtype in (DType.I64, DType.F32, DType.F64))
_FLOATS = _F32 | _F64
_NUMBERS = _INTEGERS | _FLOATS
_BITS = _INTEGERS | {DType.BOOL}

_BY_ZERO, _DOMAIN = (Hazard.DIVISION_BY_ZERO,), (Hazard.INVALID_DOMAIN,)
_OVERFLOW, _INVALID, _WRAP = (Hazard.FLOAT_OVERFLOW,), (Hazard.INVALID_OPERATION,), (Hazard.INTEGER_OVERFLOW,)
_SAFE = Risks((), (), (), ())
_WRAPS = Risks((), _WRAP, (), ())
_PARTIAL = Risks(_DOMAIN, _DOMAIN, (), ())
_ARITHMETIC = Risks(_OVERFLOW + _INVALID, _WRAP, (), ())
_QUOTIENT = Risks(_BY_ZERO + _OVERFLOW + _INVALID, _WRAP, (), _BY_ZERO)
_REMAINDER = Risks(_BY_ZERO + _INVALID, (), (), _BY_ZERO)
_POWER = Risks(_BY_ZERO + _DOMAIN + _OVERFLOW, (), (), ())
_NARROWING = Risks(_OVERFLOW, (Hazard.CAST_OUT_OF_RANGE,), (), ())
_INDEXING = Risks((), (), (Hazard.INDEX_OUT_OF_RANGE,), (Hazard.INDEX_OUT_OF_RANGE,))


class Prim(StrEnum):
    """A row declares a primitive. It has no defaults, and every set of primitives follows from the rows."""

    kind: PrimKind
    arity: int | None  # None for any number of operands
    dtypes: frozenset[DType]  # of the first operand; unless noted, the others and the result have the same
    result: ResultKind
    risks: Risks

    def __new__(cls, name: str, *declaration: Any) -> Prim:
        prim = str.__new__(cls, name)
        prim._value_ = name
        prim.kind, prim.arity, prim.dtypes, prim.result, prim.risks = declaration
        return prim

    INPUT = "input", PrimKind.SOURCE, 0, _ANY, ResultKind.EXACT, _SAFE  # the graph input `name`
    CONSTANT = "constant", PrimKind.SOURCE, 0, _ANY, ResultKind.EXACT, _SAFE  # `data`
    # `data` is an object array of sizes, which fit the dtype.
    SIZES = "sizes", PrimKind.SOURCE, 0, _BITS, ResultKind.EXACT, _SAFE
    IOTA = "iota", PrimKind.SOURCE, 0, _I64, ResultKind.EXACT, _SAFE  # 0, 1, 2, ... as a 1-D tensor

    ADD = "add", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.ROUNDED, _ARITHMETIC
    SUB = "sub", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.ROUNDED, _ARITHMETIC
    MUL = "mul", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.ROUNDED, _ARITHMETIC
    # Integers truncate, and the lowest value over -1 wraps.
    DIV = "div", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.ROUNDED, _QUOTIENT
    REM = "rem", PrimKind.POINTWISE, 2, _INTEGERS | _F32, ResultKind.EXACT, _REMAINDER  # sign of the dividend
    FLOOR_DIV = "floor_div", PrimKind.POINTWISE, 2, _INTEGERS, ResultKind.EXACT, _QUOTIENT
    FLOOR_MOD = "floor_mod", PrimKind.POINTWISE, 2, _INTEGERS, ResultKind.EXACT, _REMAINDER  # divisor's sign
    NEG = "neg", PrimKind.POINTWISE, 1, _NUMBERS, ResultKind.EXACT, _WRAPS
    ABS = "abs", PrimKind.POINTWISE, 1, _NUMBERS, ResultKind.EXACT, _WRAPS
    MIN = "min", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.EXACT, _SAFE  # NaN wins, and -0 < +0
    MAX = "max", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.EXACT, _SAFE
    SQRT = "sqrt", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.ROUNDED, _PARTIAL
    ISQRT = "isqrt", PrimKind.POINTWISE, 1, _I64, ResultKind.EXACT, _PARTIAL  # the root's floor; 0 below zero
    FLOOR = "floor", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.EXACT, _SAFE
    CEIL = "ceil", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.EXACT, _SAFE
    ROUND = "round", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.EXACT, _SAFE  # half to even
    EXP = "exp", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.APPROXIMATE, Risks(_OVERFLOW, (), (), ())
    LOG = "log", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.APPROXIMATE, _PARTIAL
    TANH = "tanh", PrimKind.POINTWISE, 1, _F32, ResultKind.APPROXIMATE, _SAFE
    ERF = "erf", PrimKind.POINTWISE, 1, _F32, ResultKind.APPROXIMATE, _SAFE
    SIGMOID = "sigmoid", PrimKind.POINTWISE, 1, _F32, ResultKind.APPROXIMATE, _SAFE
    SIN = "sin", PrimKind.POINTWISE, 1, _F32, ResultKind.APPROXIMATE, _PARTIAL
    COS = "cos", PrimKind.POINTWISE, 1, _F32, ResultKind.APPROXIMATE, _PARTIAL
    EXPM1 = "expm1", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.APPROXIMATE, Risks(_OVERFLOW, (), (), ())
    LOG1P = "log1p", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.APPROXIMATE, _PARTIAL
    ATAN = "atan", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.APPROXIMATE, _SAFE
    # With the special cases of C's pow.
    POW = "pow", PrimKind.POINTWISE, 2, _F32, ResultKind.APPROXIMATE, _POWER
    AND = "and", PrimKind.POINTWISE, 2, _BITS, ResultKind.EXACT, _SAFE  # bitwise on integers
    OR = "or", PrimKind.POINTWISE, 2, _BITS, ResultKind.EXACT, _SAFE
    XOR = "xor", PrimKind.POINTWISE, 2, _BITS, ResultKind.EXACT, _SAFE
    NOT = "not", PrimKind.POINTWISE, 1, _BITS, ResultKind.EXACT, _SAFE
    # The amount is clamped to 0..bits-1. Signed dtypes shift right arithmetically.
    SHIFT_LEFT = "shift_left", PrimKind.POINTWISE, 2, _INTEGERS, ResultKind.EXACT, _WRAPS
    SHIFT_RIGHT = "shift_right", PrimKind.POINTWISE, 2, _INTEGERS, ResultKind.EXACT, _SAFE
    # Comparisons are false for NaN.
    EQ = "eq", PrimKind.POINTWISE, 2, _NUMBERS | _BITS, ResultKind.BOOL, _SAFE
    LT = "lt", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.BOOL, _SAFE
    LE = "le", PrimKind.POINTWISE, 2, _NUMBERS, ResultKind.BOOL, _SAFE
    IS_NAN = "is_nan", PrimKind.POINTWISE, 1, _FLOATS, ResultKind.BOOL, _SAFE
    SELECT = "select", PrimKind.POINTWISE, 3, _ANY, ResultKind.EXACT, _SAFE  # (bool, where true, where false)
    # To a float: rounds once. Float to integer: truncates and saturates, NaN gives 0.
    # Integer to integer: wraps. To bool: x != 0. A half type is only ever cast from or to f32.
    CAST = "cast", PrimKind.POINTWISE, 1, _ANY, ResultKind.ROUNDED, _NARROWING

    # In the order that `numerics.order` defines. Of nothing, a reduction gives its identity: 0, 1, or the
    # dtype's far end (an infinity for floats).
    REDUCE_SUM = "reduce_sum", PrimKind.REDUCTION, 1, _INTEGERS | _F64, ResultKind.ROUNDED, _ARITHMETIC
    REDUCE_PROD = "reduce_prod", PrimKind.REDUCTION, 1, _INTEGERS | _F64, ResultKind.ROUNDED, _ARITHMETIC
    REDUCE_MAX = "reduce_max", PrimKind.REDUCTION, 1, _NUMBERS, ResultKind.EXACT, _SAFE
    REDUCE_MIN = "reduce_min", PrimKind.REDUCTION, 1, _NUMBERS, ResultKind.EXACT, _SAFE
    REDUCE_M2 = "reduce_m2", PrimKind.REDUCTION, 1, _F64, ResultKind.ROUNDED, _ARITHMETIC  # Σ (x − mean)²
    # One chain from +0.
    CUMSUM = "cumsum", PrimKind.SCAN, 1, _INTEGERS | _F64, ResultKind.ROUNDED, _ARITHMETIC
    # The i64 indices that put a row in rising order. Equal elements keep theirs, and NaN comes last.
    ARGSORT = "argsort", PrimKind.SORT, 1, _NUMBERS, ResultKind.EXACT, _SAFE
    # (updates, i64 positions of that shape). Along `axis`, result p is one chain from the identity through
    # the updates whose position is p, first to last. An update whose position is outside the axis is dropped.
    SCATTER_SUM = "scatter_sum", PrimKind.SCATTER, 2, _INTEGERS | _F64, ResultKind.ROUNDED, _ARITHMETIC
    SCATTER_PROD = "scatter_prod", PrimKind.SCATTER, 2, _INTEGERS | _F64, ResultKind.ROUNDED, _ARITHMETIC
    SCATTER_MAX = "scatter_max", PrimKind.SCATTER, 2, _NUMBERS, ResultKind.EXACT, _SAFE
    # [*batch, m, k] by [*batch, k, n] or by [k, n]. Each f32 output is one fma chain in k order from +0.
    MATMUL = "matmul", PrimKind.CONTRACTION, 2, _F32 | _I64 | {DType.I32}, ResultKind.ROUNDED, _ARITHMETIC

    RESHAPE = "reshape", PrimKind.VIEW, 1, _ANY, ResultKind.EXACT, _SAFE
    # Axis i is the operand's `perm[i]`.
    TRANSPOSE = "transpose", PrimKind.VIEW, 1, _ANY, ResultKind.EXACT, _SAFE
    # To the same rank. Only axes whose size is the constant 1 grow.
    BROADCAST = "broadcast", PrimKind.VIEW, 1, _ANY, ResultKind.EXACT, _SAFE
    # result[i] = operand[start + i·step] along `axis`; `step` may be negative.
    SLICE = "slice", PrimKind.VIEW, 1, _ANY, ResultKind.EXACT, _SAFE
    # result[.., i, .., j] = operand[.., i·step + j·dilation, ..]; j is a new last axis.
    WINDOW = "window", PrimKind.VIEW, 1, _ANY, ResultKind.EXACT, _SAFE
    CONCAT = "concat", PrimKind.CONCAT, None, _ANY, ResultKind.EXACT, _SAFE
    # (data, *indices): k i64 tensors of one shape index the first k axes, each in [-size, size).
    # The result has the indices' shape, then data.shape[k:].
    GATHER = "gather", PrimKind.GATHER, None, _ANY, ResultKind.EXACT, _INDEXING

    # Runs its `blocks`. Its operands are all that they read and hand on, and it has no elements of its own.
    REGION = "region", PrimKind.REGION, None, _ANY, ResultKind.EXACT, _SAFE
    RESULT = "result", PrimKind.REGION, 1, _ANY, ResultKind.EXACT, _SAFE  # number `start` of a REGION
    # In a loop: the operand at first, and then what the iteration before has handed on.
    STATE = "state", PrimKind.REGION, 1, _ANY, ResultKind.EXACT, _SAFE
    COUNTER = "counter", PrimKind.REGION, 1, _I64, ResultKind.EXACT, _SAFE  # from 0, below the operand


def of_kind(*kinds: PrimKind) -> frozenset[Prim]:
    return frozenset(prim for prim in Prim if prim.kind in kinds)


SOURCES = of_kind(PrimKind.SOURCE)
POINTWISE = of_kind(PrimKind.POINTWISE)
REDUCTIONS = of_kind(PrimKind.REDUCTION)
VIEWS = of_kind(PrimKind.VIEW)
CONTROL = of_kind(PrimKind.REGION)
ORDERING = of_kind(PrimKind.SORT, PrimKind.SCATTER)
SCATTERS = {  # and the reduction that each makes of the updates at one position
    Prim.SCATTER_SUM: Prim.REDUCE_SUM,
    Prim.SCATTER_PROD: Prim.REDUCE_PROD,
    Prim.SCATTER_MAX: Prim.REDUCE_MAX,
}
COMPARISONS = frozenset(prim for prim in POINTWISE if prim.result is ResultKind.BOOL and prim.arity == 2)
ELEMENTARY = frozenset(prim for prim in POINTWISE if prim.result is ResultKind.APPROXIMATE)
OPERAND_DTYPES = {prim: prim.dtypes for prim in Prim if prim.arity and prim.dtypes != _ANY}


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
    within: Block | None = None  # the innermost block that it runs in
    blocks: tuple[Block, ...] = ()  # of a REGION

    @property
    def array(self) -> Array:
        """The `data` of a CONSTANT or of SIZES."""
        assert self.data is not None
        return self.data

    def __repr__(self) -> str:
        operands = ", ".join(f"%{operand.index}" for operand in self.operands)
        return f"%{self.index}: {self.dtype}{show_shape(self.shape)} = {self.prim}({operands}) @{self.node}"


@dataclass(eq=False, repr=False)
class Block:
    """A branch, which runs once where `guard` holds, or the body of a loop. `ir.regions` fills it in.

    Its vars stand in program order before their REGION, and nothing else reads them. A loop runs `count`
    times where `guard` holds, and stops early once `proceed` is false. Its REGION gives the last states, and
    then each further result stacked along a new first axis.
    """

    guard: Var  # a bool scalar
    count: Var | None = None
    counter: Var | None = None
    states: tuple[Var, ...] = ()
    results: tuple[Var, ...] = ()  # a loop's next states come first
    proceed: Var | None = None
    requirements: tuple[Var, ...] = ()  # the conditions of its nodes
    vars: tuple[Var, ...] = ()  # without those of the blocks inside it
    region: Var | None = None  # None while it is being built

    @property
    def entry(self) -> list[Var]:
        """What is read before it runs. Taint counts here, and on `exit`."""
        return [self.guard, *filter(None, [self.count]), *(state.operands[0] for state in self.states)]

    @property
    def exit(self) -> list[Var]:
        return [*self.results, *filter(None, [self.proceed])]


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

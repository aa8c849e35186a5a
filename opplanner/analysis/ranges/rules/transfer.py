"""One application of a rule: collects what can go wrong, and turns an unbounded result into a `ValueSet`."""

from collections.abc import Sequence
from typing import NamedTuple

from opplanner.analysis.leeway import STRICT, Leeway
from opplanner.analysis.ranges.facts.flags import NAN, NAN_TAINT, NEG_INF, POS_INF, TAINT, TAINTS
from opplanner.analysis.ranges.facts.loosening import flushed, rounded_either_way
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER
from opplanner.analysis.ranges.facts.rounding import INF
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, full, join, meet, only, point
from opplanner.ir import DType, Hazard, Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import MAX_ELEMENTS, Bounds, Size

_KEEP_NAN = VIEWS | {
    *(Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.REM, Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.SQRT),
    *(Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.SIN),
    *(Prim.COS, Prim.SELECT, Prim.CAST, Prim.CUMSUM, Prim.MATMUL, Prim.CONCAT, Prim.GATHER),
    *(Prim.EXPM1, Prim.LOG1P, Prim.ATAN),
    *(Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_MAX, Prim.REDUCE_MIN, Prim.REDUCE_M2),
}


class Result(NamedTuple):
    value: ValueSet
    hazards: dict[Hazard, int]  # that can happen, with the taint bits of each; a fault has none


def keeps_nan(var: Var, leeway: Leeway) -> bool:
    """Whether a NaN that this primitive takes in always gives NaN. If not, its taint hides in a number."""
    return var.dtype.is_float and var.prim in _KEEP_NAN and Freedom.LOST_NAN not in leeway.freedoms


def inherited_taint(var: Var, leeway: Leeway, flags: int) -> int:
    flags &= TAINTS
    return flags if not flags or keeps_nan(var, leeway) else TAINT


class Transfer:
    # Lemmas may sharpen these and `order` before the rule runs, and `result` after it.
    operands: Sequence[ValueSet]
    limit: ValueSet | None = None  # holds the rounded pointwise results of finite operands
    members: Sequence[ValueSet] = ()  # each holds some element of every row that a reduction takes in
    result: Result

    def __init__(self, var: Var, bounds: Bounds, order: int = ANY_ORDER, leeway: Leeway = STRICT) -> None:
        self.var, self.dtype, self.bounds, self.leeway = var, var.dtype, bounds, leeway
        self.order = order  # of the two operands
        self.hazards: dict[Hazard, int] = {}
        self.included = NOTHING
        self.was_excused = False  # whether an excused hazard can happen

    def lengths(self, size: Size) -> tuple[int, int]:
        """The least and the greatest length of an axis."""
        lo, hi = self.bounds.interval(size)
        return max(lo, 0), max(min(hi, MAX_ELEMENTS), 0)

    def limit_to(self, limit: ValueSet | None) -> bool:
        if limit is not None:
            self.limit = limit if self.limit is None else meet(self.limit, limit)
        return limit is not None

    def narrow_operand(self, value: ValueSet) -> bool:
        """The first. Returns whether `value` says anything new."""
        before, *others = self.operands
        self.operands = [meet(before, value), *others]
        return not before.is_within(value)

    def include(self, value: ValueSet) -> None:
        """Add results that are no hazard, and that no limit on the finite operands' result applies to."""
        self.included = join(self.included, value)

    def hazard(self, kind: Hazard, made: ValueSet) -> None:
        if kind in self.var.excused:
            self.include(made)
            self.was_excused = True
            return
        taint = (NAN_TAINT if made.flags & NAN else 0) | (TAINT if made.has_number else 0)
        self.hazards[kind] = self.hazards.get(kind, 0) | taint
        self.include(only(taint))

    def fault(self, kind: Hazard) -> None:
        self.hazards[kind] = 0

    def held(self, result: ValueSet) -> ValueSet:
        """`result`, as a runtime may hold it: in f32 where we have f64, and with no subnormals."""
        if Freedom.NARROW_SUMS in self.leeway.freedoms:
            result = rounded_either_way(result, DType.F32)
        if Freedom.FLUSH in self.leeway.freedoms:
            result = flushed(result, self.leeway.underflow(self.dtype))
        return result

    def finish(self, result: ValueSet, operand_flags: int) -> Result:
        """`result` is rounded or exact, and may reach past the dtype: there it overflows."""
        dtype = self.dtype
        if self.leeway.freedoms:
            wide, result = result, self.held(result)
            dtype = self.leeway.narrowest(dtype)
            if wide.has_finite and wide.largest > dtype.highest and dtype is not self.dtype:
                self.include(meet(wide.interval(), full(self.dtype)))  # where it is held in f64 after all
        if result.lo <= result.hi and (result.lo < dtype.lowest or result.hi > dtype.highest):
            self._overflow(result)
            result = meet(result, full(dtype)._replace(flags=result.flags))
        if taint := inherited_taint(self.var, self.leeway, operand_flags):
            self.include(only(taint))
        return Result(result if self.included is NOTHING else join(result, self.included), self.hazards)

    def _overflow(self, result: ValueSet) -> None:
        dtype = self.dtype
        below, above = result.lo < dtype.lowest, result.hi > dtype.highest
        if dtype.is_float:
            self.hazard(Hazard.FLOAT_OVERFLOW, only(below * NEG_INF | above * POS_INF))
        elif self.var.prim is not Prim.CAST:
            self.hazard(Hazard.INTEGER_OVERFLOW, full(dtype))
        elif not self.var.operands[0].dtype.is_float:
            self.hazard(Hazard.CAST_OUT_OF_RANGE, full(dtype))
        else:
            for end in [dtype.lowest] * below + [dtype.highest] * above:
                self.hazard(Hazard.CAST_OUT_OF_RANGE, point(end))


def overflows(lo: float, hi: float) -> int:
    """The infinities among these ends, as flags."""
    return (lo == -INF) * NEG_INF | (hi == INF) * POS_INF

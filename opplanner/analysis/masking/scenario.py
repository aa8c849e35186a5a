"""What single elements can hold, given some facts about positions and about the elements of a mask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import combinations

from opplanner.analysis.masking.constants import stored_formula, stored_values
from opplanner.analysis.masking.positions import Index, Positions, moved, parts_of
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.flags import NAN, NAN_TAINT, NEG_INF, POS_INF, SPECIAL, TAINT
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL
from opplanner.analysis.ranges.facts.value_set import (
    FALSE,
    NOTHING,
    TRUE,
    ValueSet,
    constrained,
    full,
    join,
    point,
)
from opplanner.analysis.ranges.rules import pointwise, reductions
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import DType, Hazard, Prim, Var
from opplanner.ir.primitives import COMPARISONS, POINTWISE, VIEWS
from opplanner.shapes import Size

# From here down, exp is exactly 0: the last product of its definition is below half the least subnormal.
EXP_IS_ZERO = {DType.F32: -105.0, DType.F64: -746.0}

_DEPTH = 32  # primitives that are followed back from an element, views aside
_MOST_COMBINED = 3  # inequalities in one proof
_EXACT_STEPS = {Prim.ADD, Prim.SUB, Prim.MUL, Prim.NEG, Prim.ABS, Prim.CAST, Prim.MIN, Prim.MAX}
_EXTREMES = (Prim.REDUCE_MAX, Prim.REDUCE_MIN)

Pattern = tuple[Size | None, ...]  # None stands for every position along its axis


@dataclass(frozen=True)
class Background:
    """What holds in every run in the domain."""

    ranges: Ranges
    positions: Positions
    assumed: Mapping[Var, Sequence[tuple[Pattern, ValueSet]]] = field(default_factory=dict)

    def value(self, var: Var) -> ValueSet:
        """Of all elements. The ranges leave out tainted ones, and a mask does not stop a NaN."""
        return as_computed(self.ranges.value(var), var.dtype)


class Scenario:
    """Its answers hold in every run, and for all values of the variables, of which its facts are true."""

    def __init__(self, background: Background) -> None:
        self.background, self.positions = background, background.positions
        self.bounds = self.positions.bounds
        self.known: dict[tuple[Var, Index], ValueSet] = {}
        self.is_impossible = False
        self._nonnegative: list[Size] = []
        self._values: dict[tuple[Var, Index], ValueSet] = {}
        self._formulas: dict[tuple[Var, Index], Size | None] = {}

    def note_nonnegative(self, formula: Size) -> None:
        self.is_impossible |= self.is_nonnegative(-formula - 1)
        if not self.is_nonnegative(formula):
            self._nonnegative.append(formula)
            self._values, self._formulas = {}, {}

    def note_element(self, var: Var, index: Index, value: ValueSet) -> None:
        self.is_impossible |= not value.is_possible
        self.known[var, index] = value
        self._values, self._formulas = {}, {}

    def is_nonnegative(self, formula: Size) -> bool:
        return any(self.bounds.le(0, lo) for lo in self._lower_bounds(formula))

    def least(self, formula: Size) -> float:
        return max((self.bounds.interval(lo)[0] for lo in self._lower_bounds(formula)), default=-math.inf)

    def origin(self, var: Var, index: Index, depth: int = _DEPTH) -> tuple[Var, Index]:
        """The element that this one is a copy of."""
        while (earlier := self._copied(var, index, depth)) is not None:
            var, index = earlier
        return var, index

    def value(self, var: Var, index: Index, depth: int = _DEPTH) -> ValueSet:
        """Holds the element as IEEE arithmetic gives it, tainted or not."""
        value = self._range(var)
        var, index = key = self.origin(var, index, depth)
        if key not in self._values:
            found = [self.known.get(key), self._computed(var, index, depth - 1) if depth > 0 else None]
            found += [x for at, x in self.background.assumed.get(var, ()) if self._matches(index, at)]
            own = self._range(var, index)
            for other in found:
                own = own if other is None else constrained(own, other, var.dtype)
            self._values[key] = own
        return constrained(value, self._values[key], var.dtype)

    def formula(self, var: Var, index: Index, depth: int = _DEPTH) -> Size | None:
        """An integer element that follows from positions and sizes alone."""
        if not var.dtype.is_integer or depth <= 0:
            return None
        key = self.origin(var, index, depth)
        if key not in self._formulas:
            self._formulas[key] = self._formula(*key, depth - 1)
        return self._formulas[key]

    def gathered(self, gather: Var, index: Index, depth: int = _DEPTH) -> list[Size | None]:
        """The position in its data that a gather reads, along each axis where that is known."""
        data, *indices = gather.operands
        rank = len(indices[0].shape)
        found: list[Size | None] = []
        for var, size in zip(indices, data.shape, strict=False):
            at = self.formula(var, index[:rank], depth - 1)
            if at is not None and not self.is_nonnegative(at):
                at = at + size if self.is_nonnegative(-at - 1) else None
            found.append(at)
        return [*found, *index[rank:]]

    def _range(self, var: Var, index: Index | None = None) -> ValueSet:
        return self.background.value(var)

    def _lower_bounds(self, formula: Size) -> Iterator[Size]:
        for count in range(_MOST_COMBINED + 1):
            for used in combinations(self._nonnegative, count):
                if ends := self.positions.ends(formula - sum(used)):
                    yield ends[0]

    def _matches(self, index: Index, pattern: Pattern) -> bool:
        return all(at is None or at == i for i, at in zip(index, pattern, strict=True))

    def _copied(self, var: Var, index: Index, depth: int) -> tuple[Var, Index] | None:
        if var.prim in VIEWS and (source := self.positions.source(var, index)) is not None:
            return var.operands[0], source
        if var.prim is Prim.CONCAT:
            for part, at, inside in parts_of(var, index):
                if all(map(self.is_nonnegative, inside)):
                    return part, at
        if var.prim is Prim.GATHER:
            known = tuple(at for at in self.gathered(var, index, depth) if at is not None)
            if len(known) == len(var.operands[0].shape):
                return var.operands[0], known
        return None

    def _computed(self, var: Var, index: Index, depth: int) -> ValueSet | None:
        prim = var.prim
        if prim is Prim.CONSTANT:
            return stored_values(var, index, self.least) if var.array.size > 1 else None
        if prim is Prim.CONCAT:
            read = (
                self.value(part, at, depth)
                for part, at, inside in parts_of(var, index)
                if not any(self.is_nonnegative(-x - 1) for x in inside)
            )
            return reduce(join, read, NOTHING)
        if prim is Prim.SELECT:
            test, *branches = var.operands
            holds = self.value(test, index, depth)
            taken = (x for x, side in zip(branches, (1, 0), strict=True) if holds.lo <= side <= holds.hi)
            return reduce(join, (self.value(x, index, depth) for x in taken), NOTHING)
        if prim in COMPARISONS and (decided := self._compared(var, index, depth)) is not None:
            return TRUE if decided else FALSE
        if prim in POINTWISE:
            operands = [self.value(x, index, depth) for x in var.operands]
            if prim is Prim.EXP and operands[0].high <= EXP_IS_ZERO[var.dtype]:
                return point(0.0)._replace(flags=operands[0].flags & NAN)
            return as_computed(pointwise.apply(self._transfer(var), operands).value, var.dtype)
        if prim in _EXTREMES or (prim is Prim.REDUCE_SUM and self.background.value(var).flags):
            return self._reduced(var, index, depth)
        return None

    def _reduced(self, var: Var, index: Index, depth: int) -> ValueSet:
        """A masked row is bounded by any element of it that is kept: the first, the diagonal, a known one."""
        (row,), axis = var.operands, var.axis
        size = row.shape[axis]
        likely: list[Size] = [0, size - 1, *(i for _, at in self.known for i in at)]
        for a, i in enumerate(index):
            likely += [i, i + size - row.shape[a]] if a != axis else []
        members = [
            self.value(row, moved(index, axis, at), depth)
            for at in dict.fromkeys(likely if var.prim in _EXTREMES else ())
            if self.is_nonnegative(at) and self.is_nonnegative(size - 1 - at)
        ]
        each = self.value(row, moved(index, axis, self.positions.fresh(size)), depth)
        return as_computed(reductions.apply(self._transfer(var), each, members).value, var.dtype)

    def _transfer(self, var: Var) -> Transfer:
        """With every hazard excused, a rule gives plain IEEE results."""
        is_square = var.prim is Prim.MUL and var.operands[0] is var.operands[1]
        return Transfer(
            replace(var, excused=frozenset(Hazard)), self.bounds, EQUAL if is_square else ANY_ORDER
        )

    def _compared(self, var: Var, index: Index, depth: int) -> bool | None:
        a, b = (self.formula(x, index, depth) for x in var.operands)
        if a is None or b is None:
            return None
        if var.prim is Prim.EQ:
            if self.is_nonnegative(a - b - 1) or self.is_nonnegative(b - a - 1):
                return False
            return (self.is_nonnegative(a - b) and self.is_nonnegative(b - a)) or None
        slack = b - a - int(var.prim is Prim.LT)
        return True if self.is_nonnegative(slack) else False if self.is_nonnegative(-slack - 1) else None

    def _formula(self, var: Var, index: Index, depth: int) -> Size | None:
        if var.prim is Prim.IOTA:
            return index[0]
        if var.data is not None:
            return stored_formula(var, index)
        if var.prim is Prim.SELECT:
            holds = self.value(var.operands[0], index, depth)
            return self.formula(var.operands[2 - holds.lo], index, depth) if holds.lo == holds.hi else None
        if var.prim not in _EXACT_STEPS:
            return None
        a, b = (self.formula(var.operands[i], index, depth) for i in (0, -1))
        if a is None or b is None:
            return None
        if var.prim in (Prim.MIN, Prim.MAX):
            for low, high in ((a, b), (b, a)):
                if self.is_nonnegative(high - low):
                    return low if var.prim is Prim.MIN else high
            return None
        if var.prim is Prim.ABS and not self.is_nonnegative(a):
            if not self.is_nonnegative(-a):
                return None
            a = -a
        exact = {Prim.ADD: a + b, Prim.SUB: a - b, Prim.MUL: a * b, Prim.NEG: -a}.get(var.prim, a)
        fits = var.dtype.lowest <= self.least(exact) and -self.least(-exact) <= var.dtype.highest
        return exact if fits else None


def is_single(value: ValueSet) -> bool:
    """Whether it holds one value at most, with −0 and +0 as one."""
    if value.has_finite:
        return bool(value.lo == value.hi and not value.flags)
    return value.flags in (0, NAN, NEG_INF, POS_INF)


def anything(dtype: DType) -> ValueSet:
    return full(dtype)._replace(flags=SPECIAL if dtype.is_float else 0)


def as_computed(value: ValueSet, dtype: DType) -> ValueSet:
    if value.flags & TAINT or (value.flags & NAN_TAINT and not dtype.is_float):
        return anything(dtype)
    return value.interval(value.flags & SPECIAL | (NAN if value.flags & NAN_TAINT else 0))

"""Compares two runs whose inputs differ only in the part that a claim names, one primitive at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from opplanner.analysis.masking.positions import Index, moved, parts_of
from opplanner.analysis.masking.premises import background_of
from opplanner.analysis.masking.scenario import Background, Scenario, is_single
from opplanner.analysis.masking.spots import Future, Masked, Spot
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.flags import NAN
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.ir import Prim, PrimKind, Program, Property, Var
from opplanner.ir.primitives import CONTROL, ORDERING, POINTWISE, VIEWS, of_kind
from opplanner.ir.program import needed_for
from opplanner.shapes import Size

_MOST_SPOTS = 16
_MIXES = "combines those elements with others, and no exact zero or selection is shown to keep them out"
# These give equal values, up to the sign of a zero, for −0 and +0. So do all that are not pointwise.
_BLIND_TO_SIGN = {
    *(Prim.ADD, Prim.SUB, Prim.MUL, Prim.REM, Prim.NEG, Prim.ABS, Prim.MIN, Prim.MAX, Prim.SQRT, Prim.FLOOR),
    *(Prim.CEIL, Prim.ROUND, Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.SIN, Prim.COS),
    *(Prim.EXPM1, Prim.LOG1P, Prim.ATAN, Prim.EQ, Prim.LT, Prim.LE, Prim.IS_NAN, Prim.SELECT, Prim.CAST),
}
# A sum starts from +0, and an addition never underflows.
_NEVER_NEGATIVE_ZERO = {Prim.ABS, Prim.EXP, Prim.REDUCE_SUM}
_TELLS_SIGN = {Prim.DIV: (1,), Prim.POW: (0,)}  # of these operands


@dataclass(frozen=True)
class Reach:
    """An element outside all `spots` has the same bits in both runs, or with `signs` the same value."""

    spots: tuple[Spot, ...] = ()
    signs: bool = False  # a zero may be −0 in one run and +0 in the other
    spread_at: Var | None = None  # the first step that had to widen a spot


@dataclass(frozen=True)
class Leak:
    """From `var` on, any element may differ."""

    var: Var
    reason: str


_Found: TypeAlias = Reach | Leak
_IsHarmless: TypeAlias = Callable[[Scenario], bool]
UNTOUCHED = Reach()


class Comparison:
    """`reach` has the facts of each value so far. A subclass says where the runs begin to differ.

    A spot is a formula in `positions.of(var.shape)`. The facts hold of runs that pass their guards.
    """

    def __init__(self, background: Background, part: Masked | Future) -> None:
        self._background, self.positions, self.part = background, background.positions, part
        self.reach: dict[Var, _Found] = {}
        self.always = self.scenario()

    def scenario(self) -> Scenario:
        """A new one, whose answers hold in both runs."""
        return Scenario(self._background)

    def _step(self, var: Var) -> _Found:
        index = self.positions.of(var.shape)
        borders = [x for block in var.blocks for x in (*block.entry, *block.exit)]
        found = [self.reach[x] for x in (*var.operands, *borders)]
        if leaks := [x for x in found if isinstance(x, Leak)]:
            return min(leaks, key=lambda leak: leak.var.index)
        reached = [x for x in found if isinstance(x, Reach) and x != UNTOUCHED]
        if not reached:
            return UNTOUCHED
        if var.within or var.prim in CONTROL:
            return Leak(var, "branches or loops, and elements are not followed there")
        if self._tells_sign(var):
            return Leak(var, "can tell −0 from +0, and the sign of a zero may change with those elements")
        own = RULES[var.prim](self, var, index) if var.prim in RULES else None
        if own is None:
            return Leak(var, _MIXES)
        spots = self.part.pruned(self.always, dict.fromkeys(own.spots))
        if len(spots) > _MOST_SPOTS:
            return Leak(var, "spreads those elements to more places than are followed")
        signs = (own.signs or any(x.signs for x in reached)) and self._keeps_sign(var)
        spread_at = next((x.spread_at for x in (*reached, own) if x.spread_at and spots), None)
        return Reach(tuple(spots), signs, spread_at)

    def _of(self, var: Var) -> Reach:
        found = self.reach[var]
        assert isinstance(found, Reach)
        return found

    def spots(self, var: Var, index: Index) -> list[Spot]:
        return [spot.mapped(lambda x: self.positions.at(x, index)) for spot in self._of(var).spots]

    def _holds(self, is_harmless: _IsHarmless, changed: Spot, unchanged: Iterable[Spot] = ()) -> bool:
        scenario = self.scenario()
        self.part.suppose(scenario, changed, True)
        for spot in unchanged:
            self.part.suppose(scenario, spot, False)
        return scenario.is_impossible or is_harmless(scenario)

    def _tells_sign(self, var: Var) -> bool:
        if var.prim not in POINTWISE or var.prim in _BLIND_TO_SIGN:
            return False
        told = (var.operands[i] for i in _TELLS_SIGN.get(var.prim, range(len(var.operands))))
        return any(self._of(x).signs and self._background.value(x).zero for x in told)

    def _keeps_sign(self, var: Var) -> bool:
        if not var.dtype.is_float or var.prim in _NEVER_NEGATIVE_ZERO or not self._background.value(var).zero:
            return False
        # A sum is −0 only if both terms are.
        return var.prim is not Prim.ADD or all(map(self._may_be_negative_zero, var.operands))

    def _may_be_negative_zero(self, var: Var) -> bool:
        while var.prim in VIEWS:
            var = var.operands[0]
        if var.prim is Prim.CONSTANT:
            return bool(np.signbit(var.array[var.array == 0]).any())
        return self._background.value(var).zero

    def _view(self, var: Var, index: Index) -> Reach | None:
        if not self._of(var.operands[0]).spots:
            return UNTOUCHED
        source = self.positions.source(var, index)
        return None if source is None else Reach(tuple(self.spots(var.operands[0], source)))

    def _pointwise(self, var: Var, index: Index) -> Reach:
        return Reach(tuple(spot for x in var.operands for spot in self.spots(x, index)))

    def _select(self, var: Var, index: Index) -> Reach:
        test, *branches = var.operands
        spots = self.spots(test, index)
        for branch, other_side in zip(branches, (0, 1), strict=True):
            is_dropped = partial(_is_only, test, index, other_side)
            spots += [x for x in self.spots(branch, index) if not self._holds(is_dropped, x)]
        return Reach(tuple(spots))

    def _product(self, var: Var, index: Index) -> Reach:
        spots: list[Spot] = []
        signs = False
        for x, factor in (var.operands, var.operands[::-1]):
            may_mask = not self._of(factor).spots and self._background.value(factor).zero
            for spot in self.spots(x, index):
                if may_mask and self._holds(partial(_is_zero_product, (factor, index), (x, index)), spot):
                    signs = True
                else:
                    spots.append(spot)
        return Reach(tuple(spots), signs)

    def _concat(self, var: Var, index: Index) -> Reach:
        spots = []
        for part, at, inside in parts_of(var, index):
            along = self.positions.of(part.shape)[var.axis]
            limits = tuple(x for x in inside if not self.always.is_nonnegative(x))
            for before, spot in zip(self._of(part).spots, self.spots(part, at), strict=True):
                # A spot that is the same all along the axis can be read at any position.
                is_needed = along == 0 or self._mentions(before, along)
                spots.append(self.part.limited(spot, limits) if is_needed else spot)
        return Reach(tuple(spots))

    def _gather(self, var: Var, index: Index) -> Reach | None:
        data, *indices = var.operands
        spots = [spot for x in indices for spot in self.spots(x, index[: len(x.shape)])]
        known = self.always.gathered(var, index) if self._of(data).spots else []
        at = [self.positions.fresh(n) if i is None else i for i, n in zip(known, data.shape, strict=False)]
        spread_at = None
        for spot in self.spots(data, tuple(at)):
            for variable in (i for i, formula in zip(at, known, strict=True) if formula is None):
                if self._mentions(spot, variable):
                    if (wider := self.part.covering(self.always, spot, variable)) is None:
                        return None
                    spot, spread_at = wider, var
            spots.append(spot)
        return Reach(tuple(spots), spread_at=spread_at)

    def _along_axis(self, var: Var, index: Index) -> Reach | None:
        size = var.operands[0].shape[var.axis]
        at = moved(index, var.axis, k := self.positions.fresh(size))

        def is_harmless(x: Var, scenario: Scenario) -> bool:
            if var.prim.kind is PrimKind.SCAN:
                scenario.note_nonnegative(index[var.axis] - k)
            if scenario.is_impossible or is_single(term := scenario.value(x, at)):
                return True
            return is_outdone(var.prim, term, lambda: scenario.value(var, index))

        terms = [(spot, partial(is_harmless, x)) for x in var.operands for spot in self.spots(x, at)]
        return self._combined(var, index, k, size, terms)

    def _matmul(self, var: Var, index: Index) -> Reach | None:
        a, b = var.operands
        k = self.positions.fresh(a.shape[-1])
        left, right = (a, (*index[:-1], k)), (b, (*index[: len(b.shape) - 2], k, index[-1]))

        def is_harmless(element: tuple[Var, Index], scenario: Scenario) -> bool:
            is_zero = _is_zero_product(left, right, scenario) or _is_zero_product(right, left, scenario)
            return is_zero or is_single(scenario.value(*element))

        terms = [(spot, partial(is_harmless, x)) for x in (left, right) for spot in self.spots(*x)]
        return self._combined(var, index, k, a.shape[-1], terms)

    def _combined(
        self, var: Var, index: Index, k: Size, size: Size, terms: Sequence[tuple[Spot, _IsHarmless]]
    ) -> Reach | None:
        """Of a result that takes in a term for each k. Outside its spots, a changed term must be harmless."""
        spots = list(dict.fromkeys(spot for spot, _ in terms if not self._mentions(spot, k)))
        alike = [i for i, n in zip(index, var.shape, strict=True) if n == size]
        signs, spread_at = False, None
        for spot, is_harmless in terms:
            if not self._mentions(spot, k):
                continue
            # A result may have a right to see its own position, as in attention.
            own = [[spot.mapped(partial(self.positions.with_value, variable=k, value=i))] for i in alike]
            more = next((x for x in ([], *own) if self._holds(is_harmless, spot, [*spots, *x])), None)
            if more is not None:
                spots, signs = spots + more, True
            elif wider := self.part.covering(self.always, spot, k):
                spots, spread_at = [*spots, wider], var
            else:
                return None
        return Reach(tuple(spots), signs, spread_at)

    def _mentions(self, spot: Spot, variable: Size) -> bool:
        return any(variable in self.positions.variables(x) for x in spot.formulas)


class Influence(Comparison):
    """The facts of an `ignores` or `causal` claim, for each value that y is computed from."""

    def __init__(self, program: Program, ranges: Ranges, claim: Property) -> None:
        assert claim.source is not None
        self._program, self._claim = program, claim
        background = background_of(program, ranges)
        if claim.condition is not None:
            super().__init__(background, Masked(claim.condition))
        else:
            now = background.positions.fresh(claim.var.shape[claim.axis])
            super().__init__(background, Future(claim.axis, now))
        changed = Reach((self.part.spot(self.positions.of(claim.source.shape)),))
        with np.errstate(all="ignore"):
            for var in needed_for([claim.var, *program.data_sizes.values()]):
                self.reach[var] = changed if var is claim.source else self._step(var)
            self.leak = self._verdict()

    def _verdict(self) -> Leak | None:
        for var in self._program.data_sizes.values():
            if self.reach[var] != UNTOUCHED:
                return Leak(var, "computes a size from that input")
        y = self._claim.var
        if isinstance(found := self.reach[y], Leak):
            return found
        index = self.positions.of(y.shape)
        allowed = [self.part.spot(index)] if isinstance(self.part, Future) else []
        for spot in found.spots:
            if not self._holds(lambda scenario: is_single(scenario.value(y, index)), spot, allowed):
                return Leak(found.spread_at, _MIXES) if found.spread_at else Leak(y, "may pass them on")
        return None


# A primitive without a rule lets anything change.
RULES: dict[Prim, Callable[[Comparison, Var, Index], Reach | None]] = {
    **dict.fromkeys(POINTWISE, Comparison._pointwise),
    **dict.fromkeys(VIEWS, Comparison._view),
    **dict.fromkeys(of_kind(PrimKind.REDUCTION, PrimKind.SCAN) | ORDERING, Comparison._along_axis),
    Prim.SELECT: Comparison._select,
    Prim.MUL: Comparison._product,
    Prim.MATMUL: Comparison._matmul,
    Prim.CONCAT: Comparison._concat,
    Prim.GATHER: Comparison._gather,
}


def _is_only(var: Var, index: Index, number: int, scenario: Scenario) -> bool:
    return scenario.value(var, index).is_only(number)


def _is_zero_product(zero: tuple[Var, Index], other: tuple[Var, Index], scenario: Scenario) -> bool:
    """0 times NaN or an infinity is NaN."""
    return scenario.value(*zero).is_only(0) and not scenario.value(*other).flags


def is_outdone(prim: Prim, term: ValueSet, result: Callable[[], ValueSet]) -> bool:
    """Whether the term is never its row's maximum or minimum."""
    if term.flags & NAN or prim not in (Prim.REDUCE_MAX, Prim.REDUCE_MIN):
        return False
    return bool(term.high < result().low if prim is Prim.REDUCE_MAX else term.low > result().high)

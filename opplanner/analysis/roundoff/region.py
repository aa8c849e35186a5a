"""A stretch of pointwise arithmetic, and a first-order bound on its error over boxes of its leaves' values.

The error of the result is Σ slope·δ over each rounding δ and each leaf's own error. The slopes are taken over
intervals that hold both the computed and the real values, so the sum is an identity and has no remainder.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from opplanner.analysis.roundoff.pointwise import real_range
from opplanner.analysis.roundoff.state import ErrorState
from opplanner.ir import Array, DType, Prim, Var
from opplanner.ir.primitives import COMPARISONS, ELEMENTARY
from opplanner.numerics.branch_and_bound import Maximum, maximise
from opplanner.numerics.enclosures import ENCLOSURES, SLOPES, STEP_FUNCTIONS
from opplanner.numerics.intervals import ONE, ZERO, Interval, choose
from opplanner.numerics.rounding import DUST, SLACK, half_ulps, unit_roundoff

_MAX_STEPS = 256
_COMMUTATIVE = (Prim.ADD, Prim.MUL)


def has_slopes(var: Var) -> bool:
    """Whether `var` can be a step of a region."""
    if var.prim not in ENCLOSURES:
        return False
    if var.prim is Prim.CAST:
        return var.dtype.is_float
    return var.dtype.is_float or var.dtype is DType.BOOL


class _Enclosure(NamedTuple):
    """A step or a leaf, over each box."""

    values: Interval  # computed and real
    own: Array  # bounds its own rounding, or a leaf's error
    inexact: Array
    quantum: Array


class Region:
    def __init__(self, root: Var, values: Mapping[Var, ErrorState], is_step: Callable[[Var], bool]) -> None:
        steps, leaves = _cone(root, is_step)
        self.leaves = [values[var] for var in leaves]
        self.steps: list[tuple[ErrorState, tuple[int, ...]]] = []  # each with its operands' places
        # Two nodes that compute the same thing round alike, and their errors may cancel.
        places = {var: place for place, var in enumerate(leaves)}
        known: dict[Hashable, int] = {}
        for var in steps:
            operands = tuple(places[operand] for operand in var.operands)
            key = var.prim, var.dtype, tuple(sorted(operands)) if var.prim in _COMMUTATIVE else operands
            if key not in known:
                known[key] = len(leaves) + len(self.steps)
                self.steps.append((values[var], operands))
            places[var] = known[key]
        self.members = [*self.leaves, *(value for value, _ in self.steps)]
        self.variables = [x for x in self.leaves if x.lo < x.hi]

    @property
    def has_shared_values(self) -> bool:
        """Whether a value is used by two steps, which is what a step-by-step bound cannot see."""
        uses = Counter(place for _, operands in self.steps for place in set(operands))
        return any(n > 1 and self.members[place].lo < self.members[place].hi for place, n in uses.items())

    def worst_case(self, to_beat: float, rounds: int) -> Maximum:
        """Bounds the sum of the terms, by subdividing the ranges of the variables."""
        lo, hi = np.array([[x.lo for x in self.variables], [x.hi for x in self.variables]])
        whole = np.array([x.quantum >= 1 and x.size < 2**52 for x in self.variables], bool)
        return maximise(lambda *box: self.terms(*box).sum(0) * SLACK, lo, hi, whole, to_beat, rounds)

    def terms(self, lo: Array, hi: Array) -> Array:
        """[member, box]: what each adds to the error, for `variables` within [variable, box] ends."""
        ends = iter(zip(lo, hi, strict=True))
        enclosed = [
            _leaf(x, Interval(*next(ends)) if x.lo < x.hi else Interval.point(x.lo)) for x in self.leaves
        ]
        for value, operands in self.steps:
            enclosed.append(_step(value, [enclosed[place] for place in operands]))
        slopes = {len(enclosed) - 1: ONE}
        terms = np.zeros((len(enclosed), lo.shape[1]))
        for place in reversed(range(len(enclosed))):
            if (slope := slopes.pop(place, None)) is None:
                continue
            own, size = enclosed[place].own, slope.size
            terms[place] = np.where((own == 0) | (size == 0), 0.0, own * size * SLACK + DUST)
            if place >= len(self.leaves):
                self._backpropagate(place, slope, enclosed, slopes)
        return np.where(np.isnan(terms), np.inf, terms)

    def _backpropagate(
        self, place: int, slope: Interval, enclosed: list[_Enclosure], slopes: dict[int, Interval]
    ) -> None:
        value, operands = self.steps[place - len(self.leaves)]
        if value.var.prim in STEP_FUNCTIONS:
            return
        factors = SLOPES[value.var.prim](enclosed[place].values, *(enclosed[i].values for i in operands))
        for operand, factor in zip(operands, factors, strict=True):
            if self.members[operand].error:
                part = _chained(slope, factor)
                slopes[operand] = slopes[operand] + part if operand in slopes else part


def _cone(root: Var, is_step: Callable[[Var], bool]) -> tuple[list[Var], list[Var]]:
    """The latest steps that `root` is made from, and what they read, both in program order."""
    steps: list[Var] = []
    leaves: list[Var] = []
    queue, seen = [(-root.index, root)], {root}
    while queue:
        _, var = heapq.heappop(queue)
        if len(steps) == _MAX_STEPS or not is_step(var):
            leaves.append(var)
            continue
        steps.append(var)
        for operand in set(var.operands) - seen:
            seen.add(operand)
            heapq.heappush(queue, (-operand.index, operand))
    return steps[::-1], leaves[::-1]


def _chained(slope: Interval, factor: Interval) -> Interval:
    """A branch that is not taken may be undefined, and still adds nothing."""
    if factor is ONE or slope is ONE:
        return slope if factor is ONE else factor
    cut = (slope.size == 0) | (factor.size == 0)
    return choose(cut, ZERO, slope * factor) if cut.any() else slope * factor


def _leaf(value: ErrorState, computed: Interval) -> _Enclosure:
    absolute, floor, root, relative = value.bound
    error = np.minimum(absolute, (floor + root * np.sqrt(computed.size) + relative * computed.size) * SLACK)
    values = computed + Interval(-error, error) if absolute else computed
    return _Enclosure(values, error, error != 0, _coarsest(value, computed, value.quantum))


def _step(value: ErrorState, operands: list[_Enclosure]) -> _Enclosure:
    prim, dtype = value.var.prim, value.var.dtype
    values = ENCLOSURES[prim](*(x.values for x in operands))
    inexact = operands[0].inexact
    for x in operands[1:]:
        inexact = inexact | x.inexact
    quantum: Array | float = value.quantum
    if prim in (Prim.ADD, Prim.SUB):
        quantum = np.minimum(operands[0].quantum, operands[1].quantum)
    elif prim is Prim.MUL:
        quantum = operands[0].quantum * operands[1].quantum

    own: Array = np.zeros(())
    if prim in STEP_FUNCTIONS:
        jump = values.hi - values.lo
        own = np.where(inexact, jump if prim in COMPARISONS else np.minimum(jump, value.error), 0.0)
    elif prim in ELEMENTARY:
        own = np.minimum(value.rounding.absolute, _elementary_error(value, values.size))
        values = values + Interval(-own, own)
    elif value.rounding.absolute:
        own = np.minimum(value.rounding.absolute, half_ulps(values.size, dtype))
        if prim in (Prim.ADD, Prim.SUB):
            smaller = np.minimum(operands[0].values.size, operands[1].values.size)
            own = np.where(values.size <= quantum * 2.0**dtype.precision, 0.0, np.minimum(own, smaller))
        values = values.hull(_rounded(values, dtype))
        own = np.minimum(own, (values.hi - values.lo) * SLACK)
    if not (finite := values.size / SLACK <= dtype.highest).all():
        own, values = np.where(finite, own, np.nan), values.only_where(finite)
    if value.finite and not value.tainted:
        lo, hi = real_range(value)
        values = Interval(np.clip(values.lo, lo, hi), np.clip(values.hi, lo, hi))
    return _Enclosure(values, own, inexact | (own != 0), _coarsest(value, values, quantum))


def _elementary_error(value: ErrorState, size: Array) -> Array:
    binade = np.ldexp(0.5, np.frexp(size)[1])
    return np.asarray(np.maximum(value.rounding.relative * binade, value.rounding.floor))


def _rounded(values: Interval, dtype: DType) -> Interval:
    """Rounding keeps order. The half types are reached through f32, as their casts are."""
    if dtype is DType.F64:
        return values
    lo, hi = (x.astype(np.float32).astype(dtype.numpy).astype(np.float64) for x in (values.lo, values.hi))
    return Interval(lo, hi)


def _coarsest(value: ErrorState, values: Interval, quantum: Array | float) -> Array:
    dtype, least = value.var.dtype, values.least
    if not dtype.is_float or value.lo == value.hi:
        return np.asarray(value.quantum)
    by_size = np.where(least > 0, np.ldexp(unit_roundoff(dtype), np.frexp(least)[1]), 0.0)
    return np.asarray(np.maximum(np.maximum(by_size, value.quantum), quantum))

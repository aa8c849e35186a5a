"""One pass over a program that bounds the error of every value."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from opplanner.analysis.leeway import STRICT, leeways
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.roundoff import elementary, nonfinite, pointwise, scatters, sums
from opplanner.analysis.roundoff.approximations import Approximation, CallResult, RealSemantics
from opplanner.analysis.roundoff.attribution import Attribution
from opplanner.analysis.roundoff.averages import average_of
from opplanner.analysis.roundoff.constants import fold_constant
from opplanner.analysis.roundoff.exactness import refine_grid, rounding_of, unrounded_grid
from opplanner.analysis.roundoff.matmul import matmul
from opplanner.analysis.roundoff.region import Region, has_slopes
from opplanner.analysis.roundoff.runtimes import loosened
from opplanner.analysis.roundoff.state import (
    EXACT,
    NO_ROUNDING,
    UNBOUNDED,
    ErrorBound,
    ErrorState,
    Propagation,
    Rounding,
    uniform,
)
from opplanner.ir import Prim, PrimKind, Program, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import CONTROL, POINTWISE, SCATTERS, VIEWS, ResultKind, only_widens
from opplanner.ir.program import needed_for
from opplanner.numerics.rounding import DUST, SLACK, half_ulp, spacing

RULES = pointwise.RULES | elementary.RULES

# Subdivision is paid for in steps: one member of a region, evaluated over one batch of boxes.
_STEPS_FOR_ROOTS, _ROUNDS_FOR_ROOTS = 2500, 40
_STEPS_INSIDE, _ROUNDS_INSIDE = 800, 8
_FEWEST_STEPS = 200


class ErrorAnalysis:
    def __init__(self, program: Program, ranges: Ranges, roots: Collection[Var]) -> None:
        self.semantics = RealSemantics(program)
        self.values: dict[Var, ErrorState] = {}
        self.local: dict[Var, ErrorBound] = {}  # if the inputs of the value's own node were exact
        self.assumes: dict[Var, CallResult] = {}  # a result of a user's operator that the bound rests on
        self.rounded_shapes: dict[Var, str] = {}  # filled in by `bounds.analysed`
        self.attribution = Attribution()
        self._bounds, self._leeways = program.bounds, leeways(program)

        steps = needed_for(roots)
        ends = {x for var in steps if not self._is_step(var) for x in var.operands}
        ends |= {x for found in self.semantics.approximations.values() for x in found.call.inputs if x}
        waiting, for_roots, inside = len(roots), _STEPS_FOR_ROOTS, _STEPS_INSIDE
        with np.errstate(all="ignore"):
            for var in steps:
                self._visit(var, ranges)
                if var in roots and for_roots > 0:
                    share = max(for_roots // waiting, _FEWEST_STEPS)
                    for_roots -= self._refine(var, share, _ROUNDS_FOR_ROOTS, is_root=True)
                    waiting -= 1
                elif var in ends and inside > 0:
                    inside -= self._refine(var, inside, _ROUNDS_INSIDE, is_root=False)

    def _visit(self, var: Var, ranges: Ranges) -> None:
        operands = [self.values[operand] for operand in var.operands]
        out = self.values[var] = _value(var, ranges)
        out.leeway = leeway = self._leeways.get(var, STRICT)
        grid = unrounded_grid(out, operands)
        try:
            out.rounding, carry = self._step(out, operands, grid, ranges)
            if leeway.freedoms:
                out.rounding = loosened(out.rounding, out, self.values, grid[0], self._terms(var))
        except OverflowError:
            out.rounding, carry = Rounding(math.inf, math.inf), lambda *_: UNBOUNDED
        out.bound = _propagated(out, operands, carry)
        if not leeway.varies:
            fold_constant(out, operands)
        elif leeway.freedoms & {Freedom.BODIES, Freedom.FOLDING}:
            grid = 0.0, math.inf
        refine_grid(out, *grid)
        nonfinite.annotate(out, operands)
        self.local[var] = self._local(out, operands, carry)
        self.attribution.record(out, operands)
        inherited = next((self.assumes[x] for x in var.operands if x in self.assumes), None)
        if assumed := inherited or self.semantics.assumed.get(var):
            self.assumes[var] = assumed
        if var in self.semantics.approximations:
            self._by_contract(out, self.semantics.approximations[var])
        elif var.prim is Prim.DIV and var.dtype.is_float and 0 < out.error < math.inf and not self._leeways:
            self._as_average(out, operands[1])

    def _step(
        self, out: ErrorState, operands: Sequence[ErrorState], grid: tuple[float, float], ranges: Ranges
    ) -> Propagation:
        var = out.var
        if not operands:
            unsure = spacing(out.size, var.dtype) / 2 if var in self.semantics.rounded_constants else 0.0
            return Propagation(Rounding(unsure, unsure), lambda: EXACT)
        if var.prim in CONTROL:  # a rounding may have decided which way the run went, or how often
            return Propagation(Rounding(math.inf, math.inf), lambda *_: UNBOUNDED)
        if var.prim in sums.REDUCTIONS:
            fewest, most = self._bounds.interval(var.operands[0].shape[var.axis])
            return sums.REDUCTIONS[var.prim](out, operands[0], max(fewest, 0), max(most, 0))
        if var.prim in SCATTERS:
            most = self._bounds.interval(var.operands[0].shape[var.axis])[1]
            return scatters.scatter(out, operands[0], max(most, 0))
        if var.prim is Prim.MATMUL:
            length = max(self._bounds.interval(var.operands[0].shape[-1])[1], 0)
            return matmul(out, operands[0], operands[1], length, ranges)
        if var in self.semantics.truncations:
            return Propagation(Rounding(1.0, 1.0), lambda *given: pointwise.untruncated(out, *given))
        rule = RULES[var.prim]
        rounding = rounding_of(out, operands, *grid) if var.prim in POINTWISE else NO_ROUNDING
        return Propagation(rounding, lambda *given: rule(out, *given))

    def _terms(self, var: Var) -> int:
        """The most that one result of a sum or a product takes in, and 0 for any other step."""
        if var.prim.kind in (PrimKind.POINTWISE, PrimKind.SOURCE) or var.prim.result is ResultKind.EXACT:
            return 0
        size = var.operands[0].shape[-1 if var.prim is Prim.MATMUL else var.axis]
        return max(self._bounds.interval(size)[1], 1)

    def _local(
        self, out: ErrorState, operands: Sequence[ErrorState], carry: Callable[..., ErrorBound]
    ) -> ErrorBound:
        node = out.var.node
        if not any(x.var.node == node and x.error for x in operands):
            return _normalised(out, out.rounding.after(EXACT))
        alone = [self._within(node, x) for x in operands]
        unchanged = all(a is b for a, b in zip(alone, operands, strict=True))
        return out.bound if unchanged else _propagated(out, alone, carry)

    def _within(self, node: str, x: ErrorState) -> ErrorState:
        """`x` as `node` would see it if that node's inputs were exact."""
        if x.var.node == node:
            return x if self.local[x.var] is x.bound else replace(x, bound=self.local[x.var])
        return (
            replace(x, bound=EXACT, overflowed=False, spurious_nan=False) if x.error or x.spurious_nan else x
        )

    def _by_contract(self, out: ErrorState, found: Approximation) -> None:
        given = [self._input(x) for x in found.call.inputs if x]
        first, *others = given
        out.rounding = found.rounding(out, given, self._bounds)
        if self._leeways and any(x.var.dtype.is_float for x in (out, *given)):
            # The contract is about our result. It and the runtime's are both near the definition's real one.
            apart = (out.rounding.absolute + 2 * self.local[out.var].absolute) * SLACK
            out.rounding = Rounding(apart, apart)
        if any(x.overflowed for x in given):
            out.bound = UNBOUNDED
        elif not any(x.error for x in given):
            out.bound = _normalised(out, out.rounding.after(EXACT))
        elif (
            not any(x.error for x in others) and (gain := found.gain_at(out, given, self._bounds)) < math.inf
        ):
            out.bound = _normalised(out, out.rounding.after(uniform(first.error * gain).padded()))
        elif out.var in self.semantics.assumed and self._reads_all(found):
            # The inputs' errors pass through the primitives. In real arithmetic those are off the equation
            # by the stated bound, plus the roundings that they no longer make.
            apart = out.rounding.absolute + self.local[out.var].absolute
            out.bound = _normalised(out, uniform(out.error + apart).padded())
        else:
            out.bound = UNBOUNDED
        out.real, out.never_negative = None, False
        self.local[out.var] = uniform(out.rounding.absolute)
        self.attribution.record(out, given, [1.0] * len(given))

    def _reads_all(self, found: Approximation) -> bool:
        """Whether a float result is computed from every inexact input, so that its error shows theirs."""
        inexact = {x.var for x in map(self._input, filter(None, found.call.inputs)) if x.error}
        oldest = min(var.index for var in inexact)
        reached: set[Var] = set()
        pending = [found.var]
        while pending:
            new = {x for x in pending.pop().operands if x.index >= oldest} - reached
            reached |= new
            pending += new
        return found.var.dtype.is_float and inexact <= reached

    def _input(self, var: Var) -> ErrorState:
        """A contract's input, which the definition may have merged with a view of its own, or not read."""
        source = var
        while source not in self.values and (source.prim in VIEWS or only_widens(source)):
            source = source.operands[0]
        if source in self.values:
            return self.values[source]
        bound = UNBOUNDED if source.operands else EXACT
        return ErrorState(source, var.dtype.lowest, var.dtype.highest, True, False, bound=bound)

    def _as_average(self, out: ErrorState, divisor: ErrorState) -> None:
        average = average_of(out.var, self.values, self._bounds)
        if average is None or any(var in self.semantics.approximations for var in average.passed):
            return
        term = self.values[average.term]
        size, lost = average.bounds(term, divisor)
        own = min(out.rounding.absolute, half_ulp(size, out.var.dtype))
        if (bound := (term.error + lost + own) * SLACK) < out.error:
            out.bound = _normalised(out, out.bound.within(bound))
            self.attribution.revise(
                out.var, [(out.var, own), (out.var.operands[0], lost)], [(term.var, term.error)]
            )
        inner = self._within(out.var.node, term).error
        self.local[out.var] = self.local[out.var].within((inner + lost + own) * SLACK)

    def _is_step(self, var: Var) -> bool:
        is_ours = not self._leeways.get(var, STRICT).freedoms
        return is_ours and has_slopes(var) and var not in self.semantics.approximations

    def _refine(self, var: Var, steps: int, rounds: int, is_root: bool) -> int:
        """Bounds the pointwise region that ends at `var` as a whole. Returns the steps spent."""
        out = self.values[var]
        if not (out.error and out.is_refinable) or out.overflowed or not self._is_step(var):
            return 0
        region = Region(var, self.values, lambda x: self._is_step(x) and self.values[x].is_refinable)
        size, leaves = len(region.members), len(region.leaves)
        usable = all(x.finite and not x.tainted and x.error < math.inf for x in region.leaves)
        if not usable or not (region.has_shared_values or (is_root and len(region.steps) > 1)):
            return size // 16
        found = region.worst_case(out.error, min(rounds, steps // size))
        if found.bound < out.error:
            out.bound = _normalised(out, out.bound.within(found.bound))
            terms = region.terms(*found.box)[:, 0]
            parts = [(x.var, float(term)) for x, term in zip(region.members, terms, strict=True)]
            self.attribution.revise(var, parts[leaves:], parts[:leaves])
        return (found.rounds + 1) * size


def _value(var: Var, ranges: Ranges) -> ErrorState:
    lo, hi = ranges.interval(var) or (0, 0)
    finite = not (ranges.may_be_nan(var) or ranges.may_be_infinite(var))
    below = float(lo) if float(lo) <= lo else math.nextafter(lo, -math.inf)
    above = float(hi) if float(hi) >= hi else math.nextafter(hi, math.inf)
    return ErrorState(var, below, above, finite, ranges.may_be_tainted(var))


def _propagated(
    out: ErrorState, operands: Sequence[ErrorState], carry: Callable[..., ErrorBound]
) -> ErrorBound:
    worst = max([x.error for x in operands], default=0.0)
    if worst == math.inf or not nonfinite.can_follow(out, operands):
        return UNBOUNDED
    try:
        carried = (
            carry(*operands) if worst or (out.var.prim is Prim.IS_NAN and operands[0].spurious_nan) else EXACT
        )
    except OverflowError:
        return UNBOUNDED
    # Neither a bound that is only copied nor a count of steps has been rounded.
    copied = any(carried is x.bound for x in operands)
    if carried.absolute and not copied and out.var.prim not in pointwise.DISCONTINUOUS:
        carried = carried.padded()
    return _normalised(out, out.rounding.after(nonfinite.with_overflow(out, operands, carried)))


def _normalised(out: ErrorState, bound: ErrorBound) -> ErrorBound:
    """Lets the two parts of a bound tighten each other, and drops what has overflowed."""
    absolute, floor, root, relative = bound
    if not absolute:
        return EXACT
    absolute = absolute if absolute < math.inf else math.inf
    if not floor + root + relative < math.inf or floor >= absolute:
        return uniform(absolute)
    at_most = (floor + root * math.sqrt(out.size) + relative * out.size) * SLACK + DUST
    return ErrorBound(min(absolute, at_most), floor, root, relative)

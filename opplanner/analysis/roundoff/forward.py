"""One pass over a program that bounds every value's error, and notes where each error comes from."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.constants import Weights
from opplanner.analysis.roundoff import elementary, pointwise, specials, sums
from opplanner.analysis.roundoff.averages import average_of
from opplanner.analysis.roundoff.drift import (
    EXACT,
    NO_ROUNDING,
    SLACK,
    UNBOUNDED,
    Drift,
    Rounding,
    Value,
    flat,
    half_ulp,
    spacing,
    underflow,
    unit_roundoff,
)
from opplanner.analysis.roundoff.meaning import Approximation, approximations, rounded_constants
from opplanner.analysis.roundoff.region import Region, has_slopes
from opplanner.analysis.roundoff.rounding import rounding_of, settle_grid, unrounded_grid
from opplanner.analysis.roundoff.subdivision import refine
from opplanner.ir import Array, Prim, Program, Range, Var
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.program import needed_for

RULES = pointwise.RULES | elementary.RULES

# Subdivision is paid for in steps: one member of a region, evaluated over one batch of boxes.
_STEPS_FOR_ROOTS = 2500
_STEPS_INSIDE = 800
_ROUNDS_FOR_ROOTS = 30
_ROUNDS_INSIDE = 8


@dataclass(slots=True)
class Account:
    """Where a value's error comes from."""

    own: Sequence[tuple[Var, float]] = ()  # roundings, with weights that compare with those below
    inherited: Sequence[tuple[Var, float]] = ()  # the errors of earlier values
    first: Var | None = None  # the earliest value that is inexact
    lost: Var | None = None  # the earliest value that has no bound


class Forward:
    def __init__(self, program: Program, ranges: Ranges, roots: Collection[Var]) -> None:
        self.values: dict[Var, Value] = {}
        self.accounts: dict[Var, Account] = {}
        self.local: dict[Var, Drift] = {}  # if the inputs of the value's own node were exact
        self.approximations = approximations(program)
        self.promised: dict[Var, float] = {}  # by the contract of each approximation, in stored units
        self._bounds = program.bounds
        self._rounded_constants = rounded_constants(program)
        self._steps_left = {True: _STEPS_FOR_ROOTS, False: _STEPS_INSIDE}

        steps = needed_for(roots)
        ends = {x for var in steps if not self._is_step(var) for x in var.operands}
        ends |= {x for found in self.approximations.values() for x in found.inputs if x}
        waiting = len(roots)
        for var in steps:
            with np.errstate(all="ignore"):
                self._visit(var, ranges)
            if var in roots:
                share = max(self._steps_left[True] // waiting, 200)
                self._refine(var, True, share)
                waiting -= 1
            elif var in ends:
                self._refine(var, False, _STEPS_INSIDE)

    def node_of(self, var: Var) -> str:
        return self.approximations[var].node.name if var in self.approximations else var.node

    def _visit(self, var: Var, ranges: Ranges) -> None:
        operands = [self.values[operand] for operand in var.operands]
        out = self.values[var] = _value(var, ranges)
        grid = unrounded_grid(out, operands)
        try:
            out.rounding, carry = self._step(out, operands, grid, ranges)
        except OverflowError:
            out.rounding, carry = Rounding(math.inf, math.inf), lambda *_: UNBOUNDED
        settle_grid(out, *grid)
        out.drift = _drift(out, operands, carry)
        specials.annotate(out, operands)

        alone = [self._within(var.node, x) for x in operands]
        unchanged = all(a is b for a, b in zip(alone, operands, strict=True))
        self.local[var] = out.drift if unchanged else _drift(out, alone, carry)
        self.accounts[var] = self._account(out, operands)
        if var in self.approximations:
            self._by_contract(out, self.approximations[var])
        elif var.prim is Prim.DIV and var.dtype.is_float:
            self._as_average(out, operands[1])

    def _step(
        self, out: Value, operands: Sequence[Value], grid: tuple[float, float], ranges: Ranges
    ) -> sums.Step:
        var = out.var
        if not operands:
            unsure = spacing(out.size, var.dtype) / 2 if var in self._rounded_constants else 0.0
            return sums.Step(Rounding(unsure, unsure), lambda: EXACT)
        if var.prim in sums.REDUCTIONS:
            fewest, most = self._bounds.interval(var.operands[0].shape[var.axis])
            return sums.REDUCTIONS[var.prim](out, operands[0], max(fewest, 0), max(most, 0))
        if var.prim is Prim.MATMUL:
            a, b = operands
            length = max(self._bounds.interval(a.var.shape[-1])[1], 0)
            row_sum = ranges.row_sum(a.var, -1)
            return sums.matmul(
                out,
                a,
                b,
                length,
                (_sizes(a, ranges), _sizes(b, ranges)),
                math.inf if row_sum is None else row_sum,
            )
        rule = RULES[var.prim]
        rounding = rounding_of(out, operands, *grid) if var.prim in POINTWISE else NO_ROUNDING
        return sums.Step(rounding, lambda *given: rule(out, *given))

    def _within(self, node: str, x: Value) -> Value:
        drift = self.local[x.var] if x.var.node == node else EXACT
        if drift == x.drift:
            return x
        clean = x.var.node != node
        return replace(x, drift=drift, overflowed=x.overflowed and not clean, false_nan=False)

    def _account(self, out: Value, operands: Sequence[Value]) -> Account:
        if not out.error:
            return Account()
        earlier = [self.accounts[x.var] for x in operands]
        first = _earliest(account.first for account in earlier) or out.var
        if out.error == math.inf:
            return Account(first=first, lost=_earliest(account.lost for account in earlier) or out.var)
        own = min(out.rounding.absolute, out.error)
        weights = [x.error * gain for x, gain in zip(operands, _gains(out, operands), strict=True)]
        if not 0 < (total := sum(weights)) < math.inf:
            return Account([(out.var, out.error)], first=first)
        # What a comparison or a step makes of a small error counts as its own doing.
        if out.var.prim in JUMPING:
            own = max(out.error - total, own)
        shares = [(x.var, (out.error - own) * w / total) for x, w in zip(operands, weights, strict=True) if w]
        return Account([(out.var, own)], shares, first)

    def _by_contract(self, out: Value, found: Approximation) -> None:
        var, terms = out.var, found.terms
        given = [self.values.get(x) or self._unvisited(x) for x in found.inputs if x]
        limits = {x.var: _range(x) for x in (*given, out)}
        absolute = found.absolute(self._bounds, limits)
        if not terms.ulp:
            rounding = Rounding(absolute, absolute)
        elif var.dtype.is_float:
            floor, relative = (
                absolute + 2 * terms.ulp * underflow(var.dtype),
                2 * terms.ulp * unit_roundoff(var.dtype),
            )
            size = (out.size + floor) / (1 - min(relative, 0.5))
            rounding = Rounding((absolute + terms.ulp * spacing(size, var.dtype)) * SLACK, floor, relative)
        else:
            rounding = Rounding(absolute + terms.ulp, absolute + terms.ulp)
        self.promised[var] = rounding.absolute
        first, *others = given
        carried = flat(first.error * found.gain).padded() if first.error else EXACT
        unusable = first.overflowed or any(x.error for x in others) or not terms.evidence.proves
        out.rounding, out.never_negative = rounding, False
        out.drift = UNBOUNDED if unusable else _settled(out, rounding.after(carried))
        self.local[var] = flat(rounding.absolute) if terms.evidence.proves else UNBOUNDED
        earlier = [self.accounts[x.var] for x in given if x.var in self.accounts]
        account = self.accounts[var] = Account()
        if out.error:
            account.first = _earliest(x.first for x in earlier) or var
        if out.error == math.inf:
            account.lost = _earliest(x.lost for x in earlier) or var
        elif out.error:
            account.own = [(var, rounding.absolute)]
            account.inherited = [(first.var, carried.absolute)] if first.error else []

    def _unvisited(self, var: Var) -> Value:
        """An input that the definition did not need, or folded away."""
        exact = not var.operands and var not in self.approximations
        lo, hi = var.dtype.lowest, var.dtype.highest
        if var.prim is Prim.CONSTANT and var.array.size and not var.dtype.is_float:
            lo, hi = var.array.min().item(), var.array.max().item()
        return Value(var, lo, hi, True, False, drift=EXACT if exact else UNBOUNDED)

    def _as_average(self, out: Value, divisor: Value) -> None:
        average = average_of(out.var, self.values, self._bounds) if out.error else None
        if average is None:
            return
        term = self.values[average.term]
        size, carried = average.bounds(term, divisor)
        own = min(out.rounding.absolute, half_ulp(size, out.var.dtype))
        if not term.overflowed and carried + own < out.error:
            out.drift = _settled(out, out.drift.within((carried + own) * SLACK))
            inherited = [(term.var, term.error)] if term.error else []
            spent = [(out.var, own), (out.var.operands[0], carried - term.error)]
            self.accounts[out.var] = Account(spent, inherited, self.accounts[out.var].first)
            if term.var.node != out.var.node or not term.error:
                self.local[out.var] = self.local[out.var].within((carried - term.error + own) * SLACK)

    def _is_step(self, var: Var) -> bool:
        return has_slopes(var) and var not in self.approximations

    def _refine(self, var: Var, is_root: bool, steps: int) -> None:
        out, steps = self.values[var], min(steps, self._steps_left[is_root])
        if steps <= 0 or not out.error or not self._is_step(var) or out.overflowed:
            return
        region = Region(var, self.values, self._is_step)
        usable = all(x.finite and not x.tainted and x.error < math.inf for x in region.leaves)
        if not usable or not (region.has_relations or (is_root and len(region.steps) > 1)):
            self._steps_left[is_root] -= len(region.members) // 16
            return
        rounds = min(_ROUNDS_FOR_ROOTS if is_root else _ROUNDS_INSIDE, steps // len(region.members))
        found = refine(region, out.error, rounds)
        self._steps_left[is_root] -= found.rounds * len(region.members)
        if found.bound < out.error:
            out.drift = _settled(out, out.drift.within(found.bound))
            parts = [(x.var, float(term)) for x, term in zip(region.members, found.terms, strict=True)]
            count = len(region.leaves)
            if np.isfinite(found.terms).all():
                self.accounts[var] = Account(parts[count:], parts[:count], self.accounts[var].first)
            else:
                self.accounts[var] = Account([(var, found.bound)], first=self.accounts[var].first)


JUMPING = frozenset({Prim.EQ, Prim.LT, Prim.LE, Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.CAST})


def _value(var: Var, ranges: Ranges) -> Value:
    lo, hi = ranges.interval(var) or (0, 0)
    finite = not (var.dtype.is_float and (ranges.may_be_nan(var) or ranges.may_be_infinite(var)))
    below = float(lo) if float(lo) <= lo else math.nextafter(lo, -math.inf)
    above = float(hi) if float(hi) >= hi else math.nextafter(hi, math.inf)
    return Value(var, below, above, finite, ranges.may_be_tainted(var))


def _range(x: Value) -> Range:
    dtype = x.var.dtype
    if dtype.is_float:
        return Range(x.lo, x.hi)
    return Range(max(int(x.lo), dtype.lowest), min(int(x.hi), dtype.highest))


def _drift(out: Value, operands: Sequence[Value], carry: Callable[..., Drift]) -> Drift:
    if any(x.error == math.inf for x in operands) or not specials.can_follow(out, operands):
        return UNBOUNDED
    try:
        carried = carry(*operands) if any(x.error or x.false_nan for x in operands) else EXACT
    except OverflowError:
        return UNBOUNDED
    # Neither a bound that is only handed on nor a count of steps has been rounded.
    if carried.absolute and out.var.prim not in JUMPING and all(carried is not x.drift for x in operands):
        carried = carried.padded()
    return _settled(out, out.rounding.after(specials.with_overflow(out, operands, carried)))


def _settled(out: Value, drift: Drift) -> Drift:
    """Lets the two bounds of a drift tighten each other, and drops what has overflowed."""
    if not drift.absolute:
        return EXACT
    absolute = drift.absolute if drift.absolute < math.inf else math.inf
    if not drift.floor + drift.root + drift.relative < math.inf or drift.floor >= absolute:
        return flat(absolute)
    _, floor, root, relative = drift
    at_most = (floor + root * math.sqrt(out.size) + relative * out.size) * SLACK + 1e-300
    return Drift(min(absolute, at_most), floor, root, relative)


def _sizes(x: Value, ranges: Ranges) -> Array:
    """Bounds |x| for each position in its last two axes, where the ranges tell them apart."""
    weights = Weights.of(x.var.operands[0] if x.var.prim is Prim.BROADCAST else x.var)
    if weights and x.var.dtype.is_float:
        sizes = np.abs(weights.array())
    else:
        sizes = np.maximum(*map(np.abs, ranges.channels(x.var))) * SLACK
    sizes = np.atleast_2d(sizes)
    if sizes.ndim > 2:
        sizes = sizes.max(tuple(range(sizes.ndim - 2)), initial=0)
    return np.asarray(np.fmin(sizes, x.size)) if sizes.size else np.zeros((1, 1))


def _gains(out: Value, operands: Sequence[Value]) -> list[float]:
    """Roughly how strongly each operand's error shows in the result, compared with the others'."""
    if out.var.prim in (Prim.MUL, Prim.MATMUL):
        return [operands[1].size, operands[0].size]
    if out.var.prim is Prim.DIV:
        return [1.0, out.size]
    if out.var.prim is Prim.SELECT:
        return [out.hi - out.lo, 1.0, 1.0]
    return [1.0] * len(operands)


def _earliest(candidates: Iterable[Var | None]) -> Var | None:
    return min(filter(None, candidates), key=lambda var: var.index, default=None)

"""Looks for an input whose result is provably further from real arithmetic than a claim allows."""

import itertools
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from opplanner.analysis.roundoff.bounds import analysed
from opplanner.analysis.roundoff.pointwise import DISCONTINUOUS
from opplanner.backends import reference
from opplanner.ir import Array, Prim, Property, Role, Var
from opplanner.ir.primitives import POINTWISE, VIEWS
from opplanner.ir.program import needed_for
from opplanner.numerics import arrays
from opplanner.numerics.rounding import STEP_ERROR
from opplanner.planner.obligations import Assessment
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.real_values import JITTER, Real, RealEvaluator, pointwise
from opplanner.search.witnesses.candidates import Candidates, Inputs, Witness
from opplanner.search.witnesses.patterns import Slot
from opplanner.search.witnesses.sizes import SECOND, Sizes

_FEWEST_TRIALS = 4
_REAL_COST = 4  # of a trial, in replays
_LANES = 1 << 15
_MAX_SAMPLED_STEPS = 300
_BISECTIONS = 40
_MAX_ENCLOSED_PRODUCTS = 6
_JITTER_MARGIN = 64


class _Trial(NamedTuple):
    error: float  # the least that it can be, in stored units
    inputs: Inputs
    sizes: Sizes
    jumps: Array  # the results of the comparisons and steps that rounding can flip


class AccuracySearch:
    def __init__(self, assessment: Assessment, claim: Property, budget: int = SECOND) -> None:
        self._budget = budget
        self._program, self._claim = assessment.program, claim
        self._candidates = Candidates(self._program)
        steps = needed_for([claim.var])
        values = analysed(self._program, assessment.ranges).values
        self._discontinuous = [
            var
            for var in steps
            if var.prim in DISCONTINUOUS and values[var].error
            if not (var.prim is Prim.CAST and var.dtype.is_float)
        ][:8]
        # An enclosure grows with each matrix product until it says nothing. Where no step can flip, how
        # far the f64 result moves under far coarser rounding tells its error instead.
        products = sum(var.prim is Prim.MATMUL for var in steps)
        self._is_deep = (
            products > _MAX_ENCLOSED_PRODUCTS and not self._discontinuous and claim.var.dtype.is_float
        )
        self._rounded = {var for var in steps if var.dtype.is_float and values[var].rounding.absolute}
        self._real = RealEvaluator(self._program, [claim.var], enclose=not self._is_deep)
        self._requirements = [
            check
            for check in self._program.checks
            if check.role in (Role.REQUIREMENT, Role.ASSUMPTION) and isinstance(check.condition, Var)
        ]
        self._rng = np.random.default_rng(0)
        self._trials: list[_Trial] = []
        self._tries = self._spent = 0
        self._witness: Witness | None = None

    def run(self) -> Witness | None:
        space = self._candidates.sizes
        small = [sizes for sizes in space.small() if not reference.size_failures(self._program, sizes)]
        if not small:
            return None
        choices = [*(small if self._is_deep else reversed(small)), *space.large(self._budget // 200)]
        stages = (self._sampled(small[0]), self._recipes(choices), self._bisected(), self._climbed())
        with np.errstate(all="ignore"):
            for stage, share in zip(stages, (0.2, 0.5, 0.75, 1), strict=True):
                for inputs, sizes in stage:
                    self._try(inputs, sizes)
                    if self._witness or (
                        self._spent > share * self._budget and self._tries >= _FEWEST_TRIALS
                    ):
                        break
                if self._witness or self._spent > self._budget:
                    break
        return self._witness

    def _try(self, inputs: Inputs | None, sizes: Sizes) -> None:
        var, scale = self._claim.var, self._claim.scale
        self._tries += 1
        self._spent += _REAL_COST * self._candidates.sizes.cost(sizes)
        if inputs is None or reference.size_failures(self._program, sizes):
            return
        replay = reference.trace([var, *self._discontinuous], inputs, sizes, watch=(), matmul=quick_matmul)
        if replay.fault or reference.value_failures(self._requirements, inputs, sizes, quick_matmul):
            return
        computed = replay.values[var]
        real = self._real_value(inputs, sizes)
        least = _least_error(computed, real)
        jumps = np.concatenate([np.zeros(0), *(replay.values[x].ravel() for x in self._discontinuous)])
        self._trials.append(_Trial(float(least.max(initial=0)), inputs, sizes, jumps))
        if self._trials[-1].error / scale > self._claim.bound:
            place = np.unravel_index(least.argmax(), least.shape)
            where = f" at position {[int(i) for i in place]}" if place else ""
            units = f" at scale {scale}" if scale != 1 else ""
            message = (
                f"{self._claim.value} is {computed[place].item()!r}{where}{units}, and "
                f"{real.center[place]:.17g} in real arithmetic: an error of {least[place] / scale:.3g}."
            )
            self._witness = Witness(inputs, message)

    def _real_value(self, inputs: Inputs, sizes: Sizes) -> Real:
        def result(jittered: Container[Var]) -> Real:
            return next(x for var, x in self._real.run(inputs, sizes, jittered) if var is self._claim.var)

        real = result(())
        if not self._is_deep:
            return real
        moved = np.abs(result(self._rounded).center - real.center).max(initial=0)
        return Real(real.center, np.asarray(_JITTER_MARGIN * moved + JITTER * np.abs(real.center)))

    def _recipes(self, choices: list[Sizes]) -> Iterator[tuple[Inputs | None, Sizes]]:
        plain = self._candidates.plain_recipes()
        mixtures = itertools.islice(self._candidates.recipes(), len(plain), None)
        recipes = itertools.chain(plain[:1], itertools.islice(mixtures, 40), plain[1:], mixtures)
        for recipe, sizes in zip(recipes, itertools.cycle(choices)):
            yield self._candidates.build(recipe, sizes), sizes

    def _sampled(self, sizes: Sizes) -> Iterator[tuple[Inputs, Sizes]]:
        """If each input holds one number, so does a formula's result, and many can be tried at once."""
        steps = self._real.steps
        if len(steps) > _MAX_SAMPLED_STEPS or not all(map(_keeps_lanes, steps)):
            return
        slots = {name: self._candidates.slot(name, sizes) for name in self._program.inputs}
        for shape in (0.2, 1.0):
            lanes = {
                name: _spread(slot, self._rng.beta(shape, shape, _LANES)) for name, slot in slots.items()
            }
            errors = np.broadcast_to(_lane_errors(steps, self._claim.var, lanes), _LANES)
            lane = np.where(errors < np.inf, errors, 0).argmax()
            yield {name: np.full(slots[name].shape, x[lane]) for name, x in lanes.items()}, sizes

    def _bisected(self) -> Iterator[tuple[Inputs, Sizes]]:
        """Between two inputs that a comparison tells apart lies one on which rounding decides."""
        for a, b in itertools.combinations(self._trials[:24] if self._discontinuous else [], 2):
            differing = np.flatnonzero(a.jumps != b.jumps) if a.sizes == b.sizes else np.zeros(0, int)
            for _ in range(_BISECTIONS if differing.size else 0):
                middle = {
                    name: self._candidates.slot(name, a.sizes).near(x / 2 + b.inputs[name] / 2)
                    for name, x in a.inputs.items()
                }
                if any(
                    all(np.array_equal(x, end.inputs[name]) for name, x in middle.items()) for end in (a, b)
                ):
                    break
                yield middle, a.sizes
                last = self._trials[-1]
                if last.inputs is not middle:
                    break
                a, b = (last, b) if last.jumps[differing[0]] == a.jumps[differing[0]] else (a, last)

    def _climbed(self) -> Iterator[tuple[Inputs, Sizes]]:
        """Nudges the worst input so far, which rolls its roundings again."""
        while self._trials:
            self._trials = [max(self._trials, key=lambda trial: trial.error)]
            _, inputs, sizes, _ = self._trials[0]
            nudged = {}
            for name, x in inputs.items():
                reach = 1 << int(
                    self._rng.integers(1, max(self._program.inputs[name].dtype.precision - 2, 2))
                )
                steps = self._rng.integers(-reach, reach + 1, x.shape)
                chosen = self._rng.random(x.shape) < self._rng.choice((0.1, 0.5, 1))
                moved = self._candidates.slot(name, sizes).stepped(x, steps * chosen)
                nudged[name] = np.array(moved, x.dtype, order="C")
            yield nudged, sizes


def _least_error(computed: Array, real: Real) -> Array:
    if real.is_whole:
        return np.asarray(abs(computed.astype(object) - real.center.astype(object)), np.float64)
    value = Real.stored(computed).as_float()
    distance = np.where(np.isfinite(value.center), np.abs(value.center - real.center), np.inf)
    least = distance * (1 - 2 * STEP_ERROR) - real.radius - value.radius
    return np.where(np.isfinite(real.center) & (least > 0), least, 0.0)


def _keeps_lanes(var: Var) -> bool:
    if var.prim is Prim.CONSTANT:
        return bool(var.array.size and (var.array == var.array.flat[0]).all())
    return var.prim is Prim.INPUT or var.prim in POINTWISE or var.prim in VIEWS


def _spread(slot: Slot, shares: Array) -> Array:
    return slot.near(slot.allowed.lo * (1 - shares) + slot.allowed.hi * shares)


def _lane_errors(steps: tuple[Var, ...], root: Var, lanes: Inputs) -> Array:
    """An estimate, from the primitives alone."""
    computed: dict[Var, Array] = {}
    real: dict[Var, Real] = {}
    for var in steps:
        if not var.operands:
            computed[var] = (
                lanes[var.name] if var.prim is Prim.INPUT else np.broadcast_to(var.array.ravel()[:1], _LANES)
            )
            real[var] = Real(computed[var].astype(np.float64))
        elif var.prim in VIEWS:
            computed[var], real[var] = computed[var.operands[0]], real[var.operands[0]]
        else:
            given = [computed[x] for x in var.operands]
            computed[var] = (
                arrays.cast(given[0], var.dtype) if var.prim is Prim.CAST else arrays.apply(var.prim, *given)
            )
            real[var] = pointwise(var, [real[x] for x in var.operands], enclose=False)
    return np.asarray(np.abs(computed[root].astype(np.float64) - real[root].center))

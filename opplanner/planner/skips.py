"""Finds the work of a schedule that is proved not to matter: padded rows of products, and masked keys."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opplanner.analysis.masking.clearing import Clearing
from opplanner.analysis.masking.influence import Reach
from opplanner.analysis.masking.keys import drops_out
from opplanner.analysis.masking.positions import Index, Positions
from opplanner.analysis.masking.premises import background_of, suppose
from opplanner.analysis.masking.scenario import Scenario
from opplanner.analysis.masking.spots import Masked
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.value_set import point
from opplanner.ir import Array, Prim, Program, Var, faults_of, hazards_of
from opplanner.ir.primitives import POINTWISE, REDUCTIONS
from opplanner.ir.program import needed_for
from opplanner.planner.masks import Mask
from opplanner.schedule.guard_placement import needs_only_finiteness
from opplanner.schedule.guards import Guards
from opplanner.schedule.instructions import EFFECTS, Op
from opplanner.schedule.schedule import faults_beside_outputs
from opplanner.schedule.steps import AttentionStep, ProductStep
from opplanner.shapes import Shape, Size, element_count, evaluate_shape, exact_quotient


@dataclass(frozen=True)
class Lookup:
    """For each position in `shape`, a position in a mask."""

    positions: Positions
    index: Index
    shape: Shape

    def places(self, mask: Mask, sizes: Mapping[str, int]) -> Array:
        """In the flat mask, as an array that broadcasts to `shape`."""
        shape = evaluate_shape(self.shape, sizes)
        index = [self.positions.evaluated(formula, shape, sizes) for formula in self.index]
        return np.asarray(np.ravel_multi_index(index, evaluate_shape(mask.var.shape, sizes)))


@dataclass(frozen=True)
class PaddedStep:
    rows: Lookup  # those that are padded may be 0
    keys: Lookup | None = None  # by item and key: the other rows do without those that are padded
    is_causal: bool = False  # and without the keys after their own
    length: Size = 0  # of an attention's keys


@dataclass(frozen=True)
class Padding:
    """What a mask saves, and what a run has to see to."""

    steps: Mapping[Var, PaddedStep]  # by their `product`
    # None of these may be padded. With indices, only what a gather reads by them counts.
    needed: Sequence[tuple[Lookup, tuple[Var, ...]]]
    signed: Sequence[int]  # the places of outputs that must hold no zero, since it may have another sign


class Skips:
    """The answers hold of checked runs: a run outside the domain still raises its flag."""

    def __init__(
        self, program: Program, ranges: Ranges, guards: Guards, steps: Iterable[ProductStep]
    ) -> None:
        self._program, self._ranges, self._guards = program, ranges, guards
        # A test for NaN may stand for all that went before it, and would miss what a skipped step lost.
        whole = {var for var in guards.hazards if hazards_of(var)}
        whole |= {x for name, x in program.inputs.items() if needs_only_finiteness(x, guards.ranges[name])}
        for var in program.vars:
            if not whole.isdisjoint(var.operands):
                whole.add(var)
        # The ranges rest on the conditions, so no skip may come before one.
        whole.update(needed_for(x.condition for x in guards.checks if isinstance(x.condition, Var)))
        # A step may hold a copy of a var that computes the same elements in another order.
        originals = {(var.index, var.prim): var for var in program.vars}
        members = {x: [originals.get((var.index, var.prim), var) for var in x.vars] for x in steps}
        self._steps = {x: own for x, own in members.items() if not _tests(x) and whole.isdisjoint(own)}

    @np.errstate(all="ignore")
    def padding(self, mask: Mask) -> Padding | None:
        """None unless the outputs and the guards are shown to do without the padded rows."""
        program, guards, background = self._program, self._guards, background_of(self._program, self._ranges)
        outputs, positions = list(program.outputs.values()), background.positions
        order = needed_for([*outputs, *guards.hazards, *faults_beside_outputs(program)])
        part = Masked(mask.var, point(mask.padded), mask.others)
        clearing = Clearing(background, part, order, map(_chain, self._steps.values()))
        if clearing.leak or not clearing.rows:
            return None
        reach = {var: x for var in clearing.disturbed if isinstance(x := clearing.reach[var], Reach)}
        watched = [*guards.hazards, *(x for var in order if faults_of(var) for x in var.operands[1:])]
        if any(reach[var].spots for var in watched if var in reach):
            return None
        shown = [(x, ()) for x in outputs if x in reach] + [
            (x.operands[0], x.operands[1:]) for x in clearing.picks
        ]
        if any(spot.limits for var, _ in shown for spot in reach[var].spots):
            return None
        return Padding(
            {x.product: _padded_step(clearing, x) for x in self._steps if x.product in clearing.rows},
            [(Lookup(positions, x.index, var.shape), by) for var, by in shown for x in reach[var].spots],
            [place for place, var in enumerate(outputs) if var in reach and reach[var].signs],
        )

    @np.errstate(all="ignore")
    def causal(self, masks: Sequence[Mask]) -> dict[Var, Mask | None]:
        """The steps whose rows do without the keys after their own; with a mask, if their own is not padded.

        The last row's own key is the last, and such a mask is [batch, keys].
        """
        background = background_of(self._program, self._ranges)
        found: dict[Var, Mask | None] = {}
        for step in (x for x in self._steps if isinstance(x, AttentionStep)):
            read = set(needed_for(x.view.base for x in step.rows.reads))
            for mask in [None, *(x for x in masks if x.var in read)]:
                scenario = Scenario(background)
                if (mask is None or _suppose_own_key(scenario, step, mask)) and _is_causal(scenario, step):
                    found[step.product] = mask
                    break
        return found


def _tests(step: ProductStep) -> bool:
    rows = step.rows.instrs if isinstance(step, AttentionStep) else ()
    return any(x.op in EFFECTS and x.op is not Op.STORE for x in (*rows, *step.epilogue.instrs))


def _chain(members: Sequence[Var]) -> list[Var]:
    """A step's last product, and its epilogue."""
    last = max(place for place, var in enumerate(members) if var.prim is Prim.MATMUL)
    return [members[last], *(var for var in members[last:] if var.prim in POINTWISE)]


def _any_weight(positions: Positions, step: AttentionStep) -> Index:
    return positions.of(step.product.operands[0].shape)


def _drops_out(scenario: Scenario, step: AttentionStep) -> bool:
    reductions = [var for var in step.vars if var.prim in REDUCTIONS]
    return drops_out(scenario, reductions, step.product, _any_weight(scenario.positions, step))


def _own_key(positions: Positions, step: AttentionStep) -> Size:
    return _any_weight(positions, step)[-2] + step.extent.n - step.extent.m


def _is_causal(scenario: Scenario, step: AttentionStep) -> bool:
    own = _own_key(scenario.positions, step)
    scenario.note_nonnegative(own)
    scenario.note_nonnegative(_any_weight(scenario.positions, step)[-1] - own - 1)
    return not scenario.is_impossible and _drops_out(scenario, step)


def _suppose_own_key(scenario: Scenario, step: AttentionStep, mask: Mask) -> bool:
    """That it is not padded. False if the mask has the wrong shape for that."""
    positions, shape, batch = scenario.positions, mask.var.shape, step.product.shape[:-2]
    if len(shape) != 2 or (heads := exact_quotient(element_count(batch), shape[0])) is None:
        return False
    row, _ = positions.reshaped(_any_weight(positions, step)[:-2], batch, (shape[0], heads))
    suppose(scenario, mask.var, (row, _own_key(positions, step)), mask.others)
    return True


def _padded_step(clearing: Clearing, step: ProductStep) -> PaddedStep:
    rows = Lookup(clearing.positions, clearing.rows[step.product].index, step.product.shape[:-1])
    if not isinstance(step, AttentionStep):
        return PaddedStep(rows)
    is_causal = _is_causal(_with_live_row(clearing, step), step)
    return PaddedStep(rows, _padded_keys(clearing, step), is_causal, step.extent.n)


def _with_live_row(clearing: Clearing, step: AttentionStep) -> Scenario:
    scenario = clearing.scenario()
    clearing.part.suppose(scenario, clearing.rows[step.product], False)
    return scenario


def _padded_keys(clearing: Clearing, step: AttentionStep) -> Lookup | None:
    positions, (weights, values) = clearing.positions, step.product.operands
    *batch, _, key = _any_weight(positions, step)
    column = positions.fresh(values.shape[-1])
    for spot in clearing.spots(values, (*batch[: len(values.shape) - 2], key, column)):
        if not spot.limits and not any(column in positions.variables(x) for x in spot.index):
            scenario = _with_live_row(clearing, step)
            clearing.part.suppose(scenario, spot, True)
            if not scenario.is_impossible and _drops_out(scenario, step):
                return Lookup(positions, spot.index, (*weights.shape[:-2], 1, weights.shape[-1]))
    return None

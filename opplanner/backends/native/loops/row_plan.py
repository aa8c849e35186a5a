"""Divides the work on one row into passes: as many as its reductions need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opplanner.backends.native.codegen.evaluation import effects_of, inputs_of
from opplanner.backends.native.codegen.function import Index
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vector_loop import LIGHT, varying_instrs
from opplanner.backends.native.loops.reducers import Reducer
from opplanner.ir import Prim
from opplanner.ir.primitives import REDUCTIONS
from opplanner.numerics.order import LANES
from opplanner.schedule.instructions import WEIGHTS, Instruction, Op, before_widening
from opplanner.schedule.steps import fields_of, tile_of

Length = TypeVar("Length", int, Index)

_MOST_STREAMS = 3
_PAIRED_LENGTH = 512  # two such rows, the next two and their results fit the first-level cache
_HEAVY_ROW = 64  # beyond it the wait between passes does not show, and the code would double
_WORTH_KEEPING = 4  # instructions: a value that takes fewer is computed again in a later pass
_SLACK = 64  # elements after each row in scratch, so that no access there needs a mask


@dataclass
class Pass:
    reductions: list[int]
    effects: list[int]
    values: list[int]  # computed for later passes: scans, and what is costly


class RowPlan:
    """Which instructions each pass runs, and which it keeps in scratch memory for later ones.

    `steps` has, for each slot, the stride along the row, or None where only a run can tell.
    """

    def __init__(self, instrs: Sequence[Instruction], steps: Sequence[int | None], longest: int) -> None:
        self.instrs, self.longest = instrs, longest
        self.varying = varying_instrs(instrs, steps, along_rows=True)
        self.after_reductions: set[int] = set()  # those, and the scalars that are made of them
        for place, instr in enumerate(instrs):
            is_after = instr.op in REDUCTIONS or not self.after_reductions.isdisjoint(instr.operands)
            if is_after and place not in self.varying:
                self.after_reductions.add(place)
        self.passes: list[Pass] = []
        self.last_effects = [place for place in effects_of(instrs) if place not in self.varying]
        self.finite_extremes: set[int] = set()  # reductions that test their operand
        self.kept: dict[int, int] = {}  # by the pass that computes it
        self.weights: list[int] = []  # of the passes
        self.stored_slots = {x.slot for x in instrs if x.op is Op.STORE and steps[x.slot] != 0}
        costs = self._costs(steps)
        self._divide(costs)
        self._choose_kept(costs)
        # The longest pass has the time to wait for memory.
        self.prefetching = max(range(len(self.passes)), key=self.weights.__getitem__, default=0)

    @property
    def in_scratch(self) -> list[int]:
        return [*self.kept, *(place for step in self.passes for place in step.reductions)]

    def bytes_of(self, place: int, length: Length) -> Length:
        """The room for a kept row, or for the states of a reduction's tiles."""
        instr = self.instrs[place]
        if place in self.kept:
            return (length // _SLACK + 2) * (_SLACK * instr.dtype.bits // 8)
        return (length // (8 * tile_of(instr.op)) + 1) * (64 * fields_of(instr.op))

    def scratch_bytes(self, length: Length) -> Length:
        """For one row of this length."""
        return sum((self.bytes_of(place, length) for place in self.in_scratch), length * 0)

    def can_overlap(self, target: Target) -> bool:
        """Whether one loop can hold all the passes. A moment needs two loops, and a fault ends the kernel."""
        if len(self.passes) < 2 or any(instr.op in (Prim.REDUCE_M2, Op.POSITION) for instr in self.instrs):
            return False
        return sum(self.weights) <= _HEAVY_ROW and (target.registers > 16 or max(self.weights) <= LIGHT)

    def streams(self, target: Target) -> int:
        """How many rows to take at a time. One row alone waits for its own additions, and for memory."""
        if self.longest < 2 * _SLACK or not any(step.reductions for step in self.passes):
            return 1
        if len(self.passes) > 1:
            return 2 if self.longest <= _PAIRED_LENGTH and sum(self.weights) <= _HEAVY_ROW else 1
        return 1 if self.stored_slots else self.side_by_side(0, target)

    def side_by_side(self, number: int, target: Target) -> int:
        """How many rows can share the loop of a pass, with all their lanes in registers."""
        if self.weights[number] > LIGHT or not self.passes[number].reductions:
            return 1
        registers = 0
        for place in self.passes[number].reductions:
            reducer = Reducer.of(self.instrs, place)
            lanes = LANES * 64 // target.vector_bits + (reducer.prim is Prim.REDUCE_M2)
            registers += lanes if reducer.is_ordered else 3 if self.is_extreme(place) else 1
        return min(max((target.registers - 4) // registers, 1), _MOST_STREAMS)

    def is_extreme(self, place: int) -> bool:
        instr = self.instrs[place]
        return instr.dtype.is_float and instr.op in (Prim.REDUCE_MAX, Prim.REDUCE_MIN)

    def roots(self, step: Pass) -> list[int]:
        return [*step.effects, *step.values, *(self.instrs[place].operands[0] for place in step.reductions)]

    def _divide(self, costs: Mapping[int, int]) -> None:
        instrs = self.instrs
        stages: list[int] = []
        for instr in instrs:
            stages.append(max((stages[x] for x in instr.operands), default=0) + (instr.op in REDUCTIONS))
        effects = [place for place in effects_of(instrs) if place in self.varying]
        reductions = [place for place, instr in enumerate(instrs) if instr.op in REDUCTIONS]
        for place in filter(self.is_extreme, reductions):
            test = Instruction(Op.TEST_FINITE, instrs[place].dtype, instrs[place].operands)
            if test in instrs and instrs.index(test) in effects:
                effects.remove(instrs.index(test))
                self.finite_extremes.add(place)
        for stage in range(max(stages, default=0) + 1):
            scans = [
                place for place, x in enumerate(instrs) if x.op is Prim.CUMSUM and stages[place] == stage
            ]
            first, later = Pass([], [place for place in effects if stages[place] == stage], scans), []
            for place in (place for place in reductions if stages[place] == stage + 1):
                summed = before_widening(instrs, instrs[place].operands[0])
                # Widening a costly value as it is made lengthens its chain; from scratch it is quick.
                is_costly = Reducer.of(instrs, place).is_ordered and costs.get(summed, 0) > LIGHT
                first.values += [summed] * is_costly
                if is_costly or instrs[place].op is Prim.REDUCE_M2:
                    later.append(Pass([place], [], []))
                else:
                    first.reductions.append(place)
            self.passes += [first, *later] if self.roots(first) else later

    def _choose_kept(self, costs: Mapping[int, int]) -> None:
        first: dict[int, int] = {}
        for number, step in enumerate(self.passes):
            stack, seen = self.roots(step), set()
            self.weights.append(0)
            while stack:
                if (place := stack.pop()) in seen or place not in self.varying or place in self.kept:
                    continue
                seen.add(place)
                is_done = first.setdefault(place, number) < number
                is_costly = costs[place] >= _WORTH_KEEPING and before_widening(self.instrs, place) == place
                if is_done and is_costly:
                    self.kept[place] = first[place]
                else:
                    stack += inputs_of(self.instrs, place)
                    self.weights[number] += WEIGHTS[self.instrs[place].op]

    def _costs(self, steps: Sequence[int | None]) -> dict[int, int]:
        """Of computing each varying instruction afresh, up to a limit."""
        costs: dict[int, int] = {}
        for place in sorted(self.varying):
            instr = self.instrs[place]
            must_keep = instr.op is Prim.CUMSUM or (instr.op is Op.LOAD and steps[instr.slot] != 1)
            own = _WORTH_KEEPING if must_keep else WEIGHTS[instr.op]
            costs[place] = min(own + sum(costs.get(x, 0) for x in set(instr.operands)), LIGHT + 1)
        return costs

"""Divides the work on one row into passes: as many as its reductions need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from opplanner.arithmetic.order import LANES
from opplanner.ir import Prim
from opplanner.ir.primitives import REDUCTIONS
from opplanner.native.evaluation import effects_of, inputs_of
from opplanner.native.function import Index
from opplanner.native.reducers import Reducer
from opplanner.native.sweeps import LIGHT, varying_terms
from opplanner.native.target import Target
from opplanner.schedule.loops import fields_of, tile_of
from opplanner.schedule.terms import Op, Term, weight_of

Length = TypeVar("Length", int, Index)

_MOST_STREAMS = 3
_WORTH_KEEPING = 4  # instructions: a value that takes fewer is computed again in a later pass
_SLACK = 64  # elements after each row in scratch, so that no access there needs a mask


@dataclass
class Pass:
    reductions: list[int]
    effects: list[int]
    scans: list[int]


class RowPlan:
    """Which terms each pass runs, and which it keeps in scratch memory for later ones.

    `steps` has, for each slot, the stride along the row, or None where only a run can tell.
    """

    def __init__(self, terms: Sequence[Term], steps: Sequence[int | None], longest: int) -> None:
        self.terms, self.longest = terms, longest
        self.varying = varying_terms(terms, steps, along_rows=True)
        self.passes: list[Pass] = []
        self.last_effects = [place for place in effects_of(terms) if place not in self.varying]
        self.finite_extremes: set[int] = set()  # reductions that test their operand
        self.kept: dict[int, int] = {}  # by the pass that computes it
        self._divide()
        self.stored_slots = {term.slot for term in terms if term.op is Op.STORE}
        self.weights = [0] * len(self.passes)
        self._choose_kept(steps)
        # The longest pass has the time to wait for memory.
        self.prefetching = max(range(len(self.passes)), key=self.weights.__getitem__, default=0)

    @property
    def in_scratch(self) -> list[int]:
        return [*self.kept, *(place for step in self.passes for place in step.reductions)]

    def bytes_of(self, place: int, length: Length) -> Length:
        """The room for a kept row, or for the states of a reduction's tiles."""
        term = self.terms[place]
        if place in self.kept:
            return (length // _SLACK + 2) * (_SLACK * term.dtype.bits // 8)
        return (length // (8 * tile_of(term.op)) + 1) * (64 * fields_of(term.op))

    def scratch_bytes(self, length: int) -> int:
        """For one row of this length."""
        return sum(self.bytes_of(place, length) for place in self.in_scratch)

    def streams(self, target: Target) -> int:
        """How many rows to reduce side by side. One row alone waits for its own additions, and for memory."""
        if len(self.passes) != 1 or self.weights[0] > LIGHT or self.longest < 2 * _SLACK:
            return 1
        (step,) = self.passes
        if not step.reductions or any(self.terms[place].op is Op.STORE for place in step.effects):
            return 1
        reducers = {place: Reducer.of(self.terms, place) for place in step.reductions}
        lanes = LANES * 64 // target.vector_bits
        registers = sum(
            lanes if r.is_ordered else 3 if self.is_extreme(p) else 1 for p, r in reducers.items()
        )
        return min(max((target.registers - 4) // registers, 1), _MOST_STREAMS)

    def _divide(self) -> None:
        terms = self.terms
        stages: list[int] = []
        for term in terms:
            stages.append(max((stages[x] for x in term.operands), default=0) + (term.op in REDUCTIONS))
        effects = [place for place in effects_of(terms) if place in self.varying]
        reductions = [place for place, term in enumerate(terms) if term.op in REDUCTIONS]
        scans = [place for place, term in enumerate(terms) if term.op is Prim.CUMSUM]
        for place in filter(self.is_extreme, reductions):
            test = Term(Op.TEST_FINITE, terms[place].dtype, terms[place].operands)
            if test in terms and terms.index(test) in effects:
                effects.remove(terms.index(test))
                self.finite_extremes.add(place)
        for stage in range(max(stages, default=0) + 1):
            due = [place for place in reductions if stages[place] == stage + 1]
            moments = [place for place in due if terms[place].op is Prim.REDUCE_M2]
            now = ([p for p in places if stages[p] == stage] for places in (effects, scans))
            plain = Pass([p for p in due if p not in moments], *now)
            self.passes += [plain] * bool(self.roots(plain)) + [Pass([p], [], []) for p in moments]

    def is_extreme(self, place: int) -> bool:
        term = self.terms[place]
        return term.dtype.is_float and term.op in (Prim.REDUCE_MAX, Prim.REDUCE_MIN)

    def roots(self, step: Pass) -> list[int]:
        return [*step.effects, *step.scans, *(self.terms[place].operands[0] for place in step.reductions)]

    def _choose_kept(self, steps: Sequence[int | None]) -> None:
        terms = self.terms
        first: dict[int, int] = {}
        costs: dict[int, int] = {}
        for place in sorted(self.varying):
            term = terms[place]
            must_keep = term.op is Prim.CUMSUM or (term.op is Op.LOAD and steps[term.slot] != 1)
            own = _WORTH_KEEPING if must_keep else weight_of(term.op)
            costs[place] = min(own + sum(costs.get(x, 0) for x in set(term.operands)), _WORTH_KEEPING)
        for number, step in enumerate(self.passes):
            stack, seen = self.roots(step), set()
            while stack:
                if (place := stack.pop()) in seen or place not in self.varying or place in self.kept:
                    continue
                seen.add(place)
                term = terms[place]
                widens = term.op is Prim.CAST and term.dtype.bits > terms[term.operands[0]].dtype.bits
                if first.setdefault(place, number) < number and costs[place] >= _WORTH_KEEPING and not widens:
                    self.kept[place] = first[place]
                else:
                    stack += inputs_of(terms, place)
                    self.weights[number] += weight_of(term.op)

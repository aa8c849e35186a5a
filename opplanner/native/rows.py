"""The code for one row: as many passes over it as its reductions need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opplanner.arithmetic.order import LANES
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import REDUCTIONS
from opplanner.native.evaluation import Access, Cursor, effects_of, inputs_of, needed_terms
from opplanner.native.function import Function, Index, Pointer
from opplanner.native.reducers import Accumulator, Extreme, Reducer, squared_distance
from opplanner.native.sweeps import sweep, varying_terms, widths_for
from opplanner.native.vectors import Vector, VectorEmitter
from opplanner.schedule.loops import fields_of, tile_of
from opplanner.schedule.terms import Op, Term, weight_of

_WORTH_KEEPING = 4  # instructions: a value that takes fewer is computed again in a later pass
_SLACK = 64  # elements after each row in scratch, so that no access there needs a mask


@dataclass
class _Pass:
    reductions: list[int]
    effects: list[int]


class RowPlan:
    """Which terms each pass runs, and which it keeps in scratch memory for later ones.

    `steps` has, for each slot, the stride along the row, or None where only a run can tell.
    """

    def __init__(self, terms: Sequence[Term], steps: Sequence[int | None], longest: int) -> None:
        self.terms, self.longest = terms, longest
        self.varying = varying_terms(terms, steps, along_rows=True)
        self.passes: list[_Pass] = []
        self.last_effects = [place for place in effects_of(terms) if place not in self.varying]
        self.finite_extremes: set[int] = set()  # reductions that test their operand
        self.kept: dict[int, int] = {}  # by the pass that computes it
        self._divide()
        self._choose_kept(steps)

    def scratch_bytes(self, length: int) -> int:
        """For rows of this length."""
        reductions = [self.terms[place].op for step in self.passes for place in step.reductions]
        rows = sum(_row_bytes(self.terms[place].dtype, length) for place in self.kept)
        return rows + sum(_state_bytes(op, length) for op in reductions)

    def _divide(self) -> None:
        terms = self.terms
        stages: list[int] = []
        for term in terms:
            stages.append(max((stages[x] for x in term.operands), default=0) + (term.op in REDUCTIONS))
        effects = [place for place in effects_of(terms) if place in self.varying]
        reductions = [place for place, term in enumerate(terms) if term.op in REDUCTIONS]
        for place in filter(self.is_extreme, reductions):
            test = Term(Op.TEST_FINITE, terms[place].dtype, terms[place].operands)
            if test in terms and terms.index(test) in effects:
                effects.remove(terms.index(test))
                self.finite_extremes.add(place)
        for stage in range(max(stages, default=0) + 1):
            due = [place for place in reductions if stages[place] == stage + 1]
            moments = [place for place in due if terms[place].op is Prim.REDUCE_M2]
            plain = _Pass([p for p in due if p not in moments], [p for p in effects if stages[p] == stage])
            self.passes += [plain] * bool(plain.reductions or plain.effects) + [
                _Pass([p], []) for p in moments
            ]

    def is_extreme(self, place: int) -> bool:
        term = self.terms[place]
        return term.dtype.is_float and term.op in (Prim.REDUCE_MAX, Prim.REDUCE_MIN)

    def roots(self, step: _Pass) -> list[int]:
        return [*step.effects, *(self.terms[place].operands[0] for place in step.reductions)]

    def _choose_kept(self, steps: Sequence[int | None]) -> None:
        terms = self.terms
        first: dict[int, int] = {}
        costs: dict[int, int] = {}
        for place in sorted(self.varying):
            term = terms[place]
            own = _WORTH_KEEPING if term.op is Op.LOAD and steps[term.slot] != 1 else weight_of(term.op)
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


def _row_bytes(dtype: DType, length: Index | int) -> Index | int:
    return (length // _SLACK + 2) * (_SLACK * dtype.bits // 8)


def _state_bytes(op: Prim | Op, length: Index | int) -> Index | int:
    return (length // (8 * tile_of(op)) + 1) * (64 * fields_of(op))


class RowCode:
    """Writes a `RowPlan` into a function, for rows of `length` elements.

    A reduction with a slot leaves the state of each tile at that slot's cursor, fields `pitch` apart.
    """

    def __init__(
        self, function: Function, plan: RowPlan, length: Index | int, scratch: Pointer, pitch: Index | int = 1
    ) -> None:
        self._function, self._plan, self._length, self._pitch = function, plan, length, pitch
        self._memory: dict[int, Pointer] = {}
        for place in [*plan.kept, *(place for step in plan.passes for place in step.reductions)]:
            term = plan.terms[place]
            self._memory[place] = scratch.to(term.dtype)
            scratch += _row_bytes(term.dtype, length) if place in plan.kept else _state_bytes(term.op, length)

    def run(self, cursors: Sequence[Cursor]) -> None:
        """One row, which starts at the `cursors`: one for each slot."""
        plan = self._plan
        self._cursors = cursors
        self._scalars = Access(VectorEmitter(self._function, 1), plan.terms, cursors)
        for number, step in enumerate(plan.passes):
            self._run_pass(number, step)
        self._scalars.run(plan.last_effects)

    def _run_pass(self, number: int, step: _Pass) -> None:
        plan, function, terms, length = self._plan, self._function, self._plan.terms, self._length
        to_keep = [place for place, keeper in plan.kept.items() if keeper == number]
        roots = [*plan.roots(step), *to_keep]
        at_hand = {place for place, keeper in plan.kept.items() if keeper < number}
        needed = needed_terms(terms, roots, {*at_hand, *self._scalars.values})
        self._scalars.run(place for place in needed if place not in plan.varying)
        loaded = at_hand.intersection([*roots, *(x for place in needed for x in inputs_of(terms, place))])
        reducers = {place: Reducer.of(terms, place) for place in step.reductions}
        work = [
            terms[place]
            for place in (*needed, *loaded, *reducers)
            if place in plan.varying or place in reducers
        ]
        is_ordered = any(reducer.is_ordered for reducer in reducers.values())
        widths = widths_for(function.target, work, plan.longest, LANES if is_ordered else 1)
        lanes = VectorEmitter(function, widths.narrow)

        def reduce_tile(
            start: Index | int, count: Index | int, shape: Callable[[VectorEmitter, Vector], Vector]
        ) -> list[Vector]:
            sums = {
                place: Extreme(lanes, reducer, place in plan.finite_extremes)
                if plan.is_extreme(place)
                else Accumulator(lanes, reducer)
                for place, reducer in reducers.items()
            }

            def body(e: VectorEmitter, offset: Index, mask: Vector | None) -> None:
                at = offset + start
                known = self._scalars.values | {place: e.load(self._memory[place] + at) for place in loaded}
                access = Access(e, terms, self._cursors, at, mask, known)
                access.run(roots)
                for place in to_keep:
                    e.store(access.value(place), self._memory[place] + at)
                for place, accumulator in sums.items():
                    accumulator.add(e, shape(e, access.value(terms[place].operands[0])), mask)

            sweep(function, count, widths, body)
            return [accumulator.result() for accumulator in sums.values()]

        def states_of(start: Index | int, count: Index | int) -> list[list[Vector]]:
            results = reduce_tile(start, count, lambda _, x: x)
            if not any(reducer.prim is Prim.REDUCE_M2 for reducer in reducers.values()):
                return [[result] for result in results]
            size = one.cast(one.splat(function.index(count)), DType.F64)
            mean = one.apply(Prim.DIV, results[0], size)
            return [[*reduce_tile(start, count, lambda e, x: squared_distance(e, x, mean)), mean, size]]

        one = self._scalars.emitter
        is_merged_later = any(terms[place].slot >= 0 for place in reducers)
        tile = min((reducer.tile for reducer in reducers.values()), default=0)
        if not is_merged_later and (not is_ordered or plan.longest <= tile):
            for place, state in zip(reducers, states_of(0, length), strict=True):
                self._scalars.set(place, state[0])
            return
        tiles = ((function.index(length) + (tile - 1)) // tile).maximum(1)
        pitch = self._pitch if is_merged_later else 1
        homes = {
            place: self._cursors[terms[place].slot].pointer if is_merged_later else self._memory[place]
            for place in reducers
        }
        with function.loop(0, tiles) as index:
            states = states_of(index * tile, (length - index * tile).minimum(tile))
            for home, state in zip(homes.values(), states, strict=True):
                for field, value in enumerate(state):
                    one.store(value, home + (index * len(state) + field) * pitch)
        for place, reducer in reducers.items() if not is_merged_later else ():
            self._scalars.set(place, reducer.merge_tiles(one, homes[place], 1, tiles))

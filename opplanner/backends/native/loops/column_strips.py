"""The code that reduces one tile of a strip of columns. Each lane of a reduction is a row in scratch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.backends.native.codegen import guards
from opplanner.backends.native.codegen.addressing import Slot, lookahead
from opplanner.backends.native.codegen.evaluation import Cursor, Evaluation, effects_of, needed_instrs
from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, word
from opplanner.backends.native.codegen.vector_loop import Widths, varying_instrs, vector_loop, widths_for
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.loops.reducers import COMBINERS, Reducer, squared_distance
from opplanner.ir import DType, Prim
from opplanner.numerics.order import LANES
from opplanner.schedule.instructions import Instruction, Op, before_widening

SKEW = 8  # elements between lanes, so that they fall into different sets of the cache
_ROWS_AT_ONCE = 6  # added to a lane between its load and its store
_AHEAD = 128  # elements, in each of those rows
_SHORT, _SHORT_LANES = 48, 4  # so few rows are folded down to so many lanes before anything is stored


@dataclass(frozen=True)
class StripPlan:
    instrs: tuple[Instruction, ...]
    slots: tuple[Slot, ...]
    widest: int
    tallest: int  # as a power of two
    is_flat: bool  # narrow rows without gaps, which vectors cross; so do the lanes in scratch

    @property
    def reducers(self) -> dict[int, Reducer]:
        places = [place for place, instr in enumerate(self.instrs) if instr.op in COMBINERS]
        return {place: Reducer.of(self.instrs, place) for place in places}

    @property
    def lanes(self) -> int:
        has_lanes = self.is_flat or any(reducer.is_ordered for reducer in self.reducers.values())
        return min(self.tallest, LANES) if has_lanes else 1

    def has(self, prim: Prim) -> bool:
        return any(instr.op is prim for instr in self.instrs)

    def scratch_bytes(self, strip: int) -> int:
        return len(self.reducers) * (self.lanes + 1) * (strip + SKEW) * 8


class _MaskedRows(NamedTuple):
    """A sum that takes whole rows or zeros. It skips the zeros."""

    condition: int
    value: int
    tests: list[int]  # that `value` is finite: needed in skipped rows only, since the sum shows the rest


def _masked_rows(instrs: Sequence[Instruction], place: int, varying: set[int]) -> _MaskedRows | None:
    choice = instrs[before_widening(instrs, instrs[place].operands[0])]
    if instrs[place].op is not Prim.REDUCE_SUM or choice.op is not Prim.SELECT:
        return None
    condition, value, otherwise = choice.operands
    if condition in varying or instrs[otherwise] != Instruction(Op.NUMBER, choice.dtype):
        return None
    test = Instruction(Op.TEST_FINITE, choice.dtype, (value,))
    return _MaskedRows(condition, value, [instrs.index(test)] if test in instrs and value in varying else [])


class Strip:
    """With several `groups`, it takes only the lanes of one, and leaves the state of each as if a tile's."""

    def __init__(
        self,
        plan: StripPlan,
        function: Function,
        row_at: Callable[[Index], Sequence[Cursor]],
        height: Index,
        width: Index,
        pitch: Index,
        group: Index,
        groups: Index,
    ) -> None:
        self._plan, self._function, self._row_at = plan, function, row_at
        self._height, self._width, self._pitch = height, width, width if plan.is_flat else pitch
        self._instrs, self._reducers, self._lanes = plan.instrs, plan.reducers, plan.lanes
        self._groups = groups
        self._first_lane, self._end_lane = (n * plan.lanes // groups for n in (group, group + 1))
        self._varying = varying_instrs(plan.instrs, [slot.step for slot in plan.slots], along_rows=False)
        wide = widths_for(function.target, plan.instrs, plan.widest, at_least=2 * LANES).wide
        self._widths = widths_for(function.target, plan.instrs, plan.widest)._replace(wide=wide)
        self._masked_rows = {
            place: rows
            for place in self._reducers
            if (rows := _masked_rows(self._instrs, place, self._varying))
        }
        self._memory = {
            place: (function.scratch + pitch * (number * (plan.lanes + 1) * 8)).to(reducer.dtype)
            for number, (place, reducer) in enumerate(self._reducers.items())
        }

    def _lane(self, place: int, lane: Index | int) -> Pointer:
        """The row after the last lane holds the means of a REDUCE_M2."""
        return self._memory[place] + self._pitch * lane

    def reduce(self, cursors: Sequence[Cursor], tile: Index, results: Index) -> None:
        function, narrow = self._function, Widths(self._widths.narrow, self._widths.narrow)

        def find_means(e: VectorEmitter, at: Index, _: Vector | None) -> None:
            for place in self._reducers:
                mean = e.apply(Prim.DIV, e.load(self._lane(place, 0) + at), self._count(e))
                e.store(mean, self._lane(place, self._lanes) + at)

        moved = {test for rows in self._masked_rows.values() for test in rows.tests}
        self._accumulate([place for place in effects_of(self._instrs) if place not in moved], False)
        if self._plan.has(Prim.REDUCE_M2):
            vector_loop(function, self._width, narrow, find_means)
            self._accumulate([], around_mean=True)
        if self._plan.has(Prim.CUMSUM):
            return
        is_shared = self._groups > 1
        with function.loop(self._first_lane, choose(is_shared, self._end_lane, function.index(1))) as lane:
            # With its bits reversed, a lane's number pairs it with the lane that the fold would.
            turned = sum((lane // 2**bit % 2 * (LANES // 2 >> bit) for bit in range(4)), tile * LANES)
            self._write_states(cursors, lane, choose(is_shared, turned, tile), results)

    def _count(self, e: VectorEmitter) -> Vector:
        return e.cast(e.splat(self._height), DType.F64)

    def _write_states(self, cursors: Sequence[Cursor], lane: Index, tile: Index, results: Index) -> None:
        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            for place, reducer in self._reducers.items():
                state = [e.load(self._lane(place, lane) + at)]
                if place in self._masked_rows and self._masked_rows[place].tests:
                    guards.flag_unless_finite(e, state[0], mask)
                if reducer.fields > 1:
                    state += [e.load(self._lane(place, self._lanes) + at), self._count(e)]
                for field, value in enumerate(state):
                    home = cursors[self._instrs[place].slot] + (tile * len(state) + field) * results
                    home.ahead(at).store(e, value, mask)

        vector_loop(self._function, self._width, Widths(self._widths.narrow, self._widths.narrow), body)

    def _accumulate(self, effects: list[int], around_mean: bool) -> None:
        """Leaves the folded lanes in the first, unless they are shared out."""
        builder = self._function.builder
        if self._plan.is_flat or self._lanes <= _SHORT_LANES:
            self._by_lanes(effects, around_mean)
        elif self._plan.tallest <= _SHORT:
            self._by_subtrees(effects, around_mean)
        else:
            with builder.if_else(builder.or_(self._height > _SHORT, self._groups > 1)) as (tall, short):
                with tall:
                    self._by_lanes(effects, around_mean)
                with short:
                    self._by_subtrees(effects, around_mean)

    def _by_lanes(self, effects: list[int], around_mean: bool) -> None:
        function, lanes = self._function, self._lanes
        block_rows = lanes * (_ROWS_AT_ONCE if self._widths.wide > 1 else 1024)

        def add_rows(top: Index, bottom: Index, lane: Index | int, width: Index) -> None:
            def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
                sums = self._identities(e)
                with function.when(top > 0):
                    for place, total in sums.items():
                        total.set(e.load(self._lane(place, lane) + at).value)
                with function.loop(top + lane, bottom, lanes) as row:
                    self._add_row(self._access(e, row, at, mask, effects), sums, at, effects, around_mean)
                self._store(e, sums, lane, at)

            vector_loop(function, width, self._widths, body)

        if self._plan.is_flat:
            # The rows of all the lanes lie end to end, as one long row. Only the last round may be shorter.
            done = Local(function, word(0))
            with function.repeat() as go_on_if:
                top = Index(function.builder, done.get())
                left = self._height - top
                go_on_if(left > 0)
                bottom = top + (left - left % lanes).minimum(block_rows).maximum(left.minimum(lanes))
                add_rows(top, bottom, 0, left.minimum(lanes) * self._width)
                done.set(bottom.value)
        else:
            with (
                function.loop(0, self._height, block_rows) as top,
                function.loop(self._first_lane, (self._height - top).minimum(self._end_lane)) as lane,
            ):
                add_rows(top, (top + block_rows).minimum(self._height), lane, self._width)
        # A lane that no row reached stands for the identity.
        e = VectorEmitter(function, self._widths.narrow)
        with function.loop(self._height, lanes) as lane, function.loop(0, self._width, e.lanes) as at:
            self._store(e, self._identities(e), lane, at)
        with function.when(self._groups < 2):
            self._fold(lanes)

    def _by_subtrees(self, effects: list[int], around_mean: bool) -> None:
        """The lanes that are equal modulo a power of two are a subtree of the fold."""
        function = self._function

        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            def subtree(first: Index, step: int) -> dict[int, Local]:
                if step == self._lanes:
                    sums = self._identities(e)
                    with function.loop(first, self._height, step) as row:
                        self._add_row(self._access(e, row, at, mask, effects), sums, at, effects, around_mean)
                    return sums
                sums = subtree(first, 2 * step)
                with function.when(first + step < self._height):
                    for place, half in subtree(first + step, 2 * step).items():
                        reducer = self._reducers[place]
                        both = (Vector(cell.get(), reducer.dtype) for cell in (sums[place], half))
                        sums[place].set(reducer.combine(e, *both).value)
                return sums

            self._store(e, subtree(lane, _SHORT_LANES), lane, at)

        with function.loop(0, _SHORT_LANES) as lane:
            vector_loop(function, self._width, self._widths, body)
        self._fold(_SHORT_LANES)

    def _identities(self, e: VectorEmitter) -> dict[int, Local]:
        return {place: Local(self._function, r.identity(e).value) for place, r in self._reducers.items()}

    def _store(self, e: VectorEmitter, sums: dict[int, Local], lane: Index | int, at: Index) -> None:
        for place, total in sums.items():
            e.store(Vector(total.get(), self._reducers[place].dtype), self._lane(place, lane) + at)

    def _add_row(
        self, access: Evaluation, sums: dict[int, Local], at: Index, effects: list[int], around_mean: bool
    ) -> None:
        for place, total in sums.items():
            mean = access.emitter.load(self._lane(place, self._lanes) + at) if around_mean else None
            self._add(access, place, total, mean)
        access.run(effects)

    def _add(self, access: Evaluation, place: int, total: Local, mean: Vector | None) -> None:
        e, reducer, instrs = access.emitter, self._reducers[place], self._instrs

        def add(access: Evaluation, source: int) -> None:
            x = access.value(instrs[place].operands[0])
            x = reducer.masked(e, squared_distance(e, x, mean) if mean else x, access.mask)
            combine = reducer.add_by_fma if instrs[source].op is Op.LOAD else reducer.combine
            access.set(place, combine(e, Vector(total.get(), x.dtype), x))
            total.set(access.value(place).value)

        if (rows := self._masked_rows.get(place)) is None:
            add(access, before_widening(instrs, instrs[place].operands[0]))
            return
        with e.builder.if_else(e.any(access.values[rows.condition])) as (kept, skipped):
            with kept:
                branch = access.branch()
                branch.set(rows.condition, e.constant(1, DType.BOOL))
                if instrs[rows.value].op is Op.LOAD:
                    branch.set(rows.value, access.load_again(rows.value))
                add(branch, rows.value)
            with skipped:
                access.branch().run(rows.tests)

    def _access(
        self, e: VectorEmitter, row: Index, at: Index, mask: Vector | None, effects: list[int]
    ) -> Evaluation:
        cursors = self._row_at(row)
        if not self._function.target.reads_ahead:
            for pointer in lookahead(self._instrs, cursors, _AHEAD).values():
                e.prefetch(pointer + at)
        roots = [*effects, *(self._instrs[place].operands[0] for place in self._reducers)]
        scalars = Evaluation(VectorEmitter(self._function, 1), self._instrs, cursors)
        uniform = [place for place in needed_instrs(self._instrs, roots, ()) if place not in self._varying]
        scalars.run(uniform)
        access = Evaluation(e, self._instrs, cursors, at, mask, scalars.values)
        access.skip(uniform)
        return access

    def _fold(self, count: int) -> None:
        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            for place, reducer in self._reducers.items():
                lanes = [e.load(self._lane(place, lane) + at) for lane in range(count)]
                lanes = [reducer.masked(e, x, mask) for x in lanes] if reducer.is_guarded else lanes
                while (half := len(lanes) // 2) > 0:
                    lanes = [
                        reducer.combine(e, *pair) for pair in zip(lanes[:half], lanes[half:], strict=True)
                    ]
                e.store(lanes[0], self._lane(place, 0) + at, mask if self._plan.is_flat else None)

        if count > 1:
            vector_loop(self._function, self._width, Widths(self._widths.narrow, self._widths.narrow), body)

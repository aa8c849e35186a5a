"""The loop of one or several passes, each over its own row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opplanner.backends.native.codegen.evaluation import Cursor, Evaluation, inputs_of, needed_instrs
from opplanner.backends.native.codegen.function import Index, Pointer
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop, widths_for
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.loops.reducers import Accumulator, Extreme, Reducer, Scanner, squared_distance
from opplanner.backends.native.loops.row_plan import RowPlan
from opplanner.ir import DType, Prim
from opplanner.numerics.order import LANES
from opplanner.schedule.instructions import Op, before_widening


class Stream(NamedTuple):
    """A row on its way through the passes."""

    cursors: Sequence[Cursor]  # where it starts, for each slot
    upcoming: Mapping[int, Pointer]  # for some slots, memory to fetch while it computes
    scalars: Evaluation
    memory: Mapping[int, Pointer]  # for each instruction that the plan has in scratch


class PassCode:
    """Making one writes the scalars that the pass needs. `run_passes` then writes its loop."""

    def __init__(self, plan: RowPlan, number: int, stream: Stream) -> None:
        instrs, step = plan.instrs, plan.passes[number]
        self.plan, self.stream = plan, stream
        self._to_keep = [place for place, keeper in plan.kept.items() if keeper == number]
        self._roots = [*plan.roots(step), *self._to_keep]
        in_scratch = {place for place, keeper in plan.kept.items() if keeper < number}
        needed = needed_instrs(instrs, self._roots, {*in_scratch, *stream.scalars.values})
        stream.scalars.run(place for place in needed if place not in plan.varying)
        used = [*self._roots, *(x for place in needed for x in inputs_of(instrs, place))]
        self._loaded = sorted(in_scratch.intersection(used))
        self.work = [instrs[place] for place in (*plan.varying.intersection(needed), *self._loaded)]
        self.reducers = {place: Reducer.of(instrs, place) for place in step.reductions}
        self._scanners = {
            place: Scanner(stream.scalars.emitter.function, Reducer.of(instrs, place))
            for place in step.values
            if instrs[place].op is Prim.CUMSUM and place not in in_scratch
        }
        self._totals: dict[int, Accumulator | Extreme] = {}

    def start(self, e: VectorEmitter) -> None:
        """A tile, whose reductions take vectors of this width, or a multiple of it."""
        plan, instrs = self.plan, self.plan.instrs
        for place, reducer in self.reducers.items():
            summed = before_widening(instrs, instrs[place].operands[0])
            is_bare = instrs[summed].op is Op.LOAD or summed in self._loaded
            self._totals[place] = (
                Extreme(e, reducer, place in plan.finite_extremes)
                if plan.is_extreme(place)
                else Accumulator(e, reducer, by_fma=is_bare)
            )

    def advance(self, e: VectorEmitter, at: Index, mask: Vector | None, mean: Vector | None) -> None:
        """One vector. With a `mean`, this is the second loop of a REDUCE_M2."""
        stream, instrs = self.stream, self.plan.instrs
        kept = {place: e.load(stream.memory[place] + at) for place in self._loaded}
        access = Evaluation(e, instrs, stream.cursors, at, mask, stream.scalars.values | kept)
        for slot, pointer in () if mean else stream.upcoming.items():
            e.prefetch(pointer + at, write=slot in self.plan.stored_slots)
        for place, scanner in self._scanners.items():
            access.set(place, scanner.advance(e, access.value(instrs[place].operands[0]), mask))
        access.run(self._roots)
        for place in self._to_keep:
            e.store(access.value(place), stream.memory[place] + at)
        for place, total in self._totals.items():
            x = access.value(instrs[place].operands[0])
            total.add(e, squared_distance(e, x, mean) if mean else x, mask)

    def results(self) -> list[Vector]:
        return [total.result() for total in self._totals.values()]


def run_passes(passes: Sequence[PassCode], length: Index | int, pitch: Index | int = 1) -> None:
    """A reduction with a slot leaves the state of each tile at that slot's cursor, fields `pitch` apart."""
    plan, one = passes[0].plan, passes[0].stream.scalars.emitter
    function, instrs = one.function, plan.instrs
    reductions = [
        (code.stream, place, reducer) for code in passes for place, reducer in code.reducers.items()
    ]
    is_ordered = any(reducer.is_ordered for *_, reducer in reductions)
    work = [instr for code in passes for instr in code.work]
    widths = widths_for(function.target, work, plan.longest, LANES if is_ordered else 1)
    if len(passes) > 1:  # the registers hold the lanes of them all
        widths = widths._replace(wide=max(widths.narrow, min(widths.wide, LANES)))

    is_merged_later = any(instrs[place].leaves_states for _, place, _ in reductions)
    tile = min((reducer.tile for *_, reducer in reductions), default=0)
    if not is_merged_later and (not is_ordered or plan.longest <= tile):
        for (stream, place, _), state in zip(reductions, _states(passes, widths, 0, length), strict=True):
            stream.scalars.set(place, state[0])
        return
    tiles = ((function.index(length) + (tile - 1)) // tile).maximum(1)
    if is_merged_later:
        homes = [stream.cursors[instrs[place].slot].pointer for stream, place, _ in reductions]
    else:
        homes, pitch = [stream.memory[place] for stream, place, _ in reductions], 1
    with function.loop(0, tiles) as index:
        states = _states(passes, widths, index * tile, (length - index * tile).minimum(tile))
        for home, state in zip(homes, states, strict=True):
            for field, value in enumerate(state):
                one.store(value, home + (index * len(state) + field) * pitch)
    if not is_merged_later:
        for home, (stream, place, reducer) in zip(homes, reductions, strict=True):
            stream.scalars.set(place, reducer.merge_tiles(one, home, 1, tiles))


def _states(
    passes: Sequence[PassCode], widths: Widths, start: Index | int, count: Index | int
) -> list[list[Vector]]:
    """Of one tile, for each reduction."""
    one = passes[0].stream.scalars.emitter

    def reduced(means: Sequence[Vector | None]) -> list[Vector]:
        def body(e: VectorEmitter, offset: Index, mask: Vector | None) -> None:
            for code, mean in zip(passes, means, strict=True):
                code.advance(e, offset + start, mask, mean)

        for code in passes:
            code.start(VectorEmitter(one.function, widths.narrow))
        vector_loop(one.function, count, widths, body)
        return [result for code in passes for result in code.results()]

    results = reduced([None] * len(passes))
    if not any(reducer.prim is Prim.REDUCE_M2 for reducer in passes[0].reducers.values()):
        return [[result] for result in results]
    size = one.cast(one.splat(one.function.index(count)), DType.F64)
    means = [one.apply(Prim.DIV, total, size) for total in results]
    return [[m2, mean, size] for m2, mean in zip(reduced(means), means, strict=True)]

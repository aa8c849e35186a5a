"""The code of the passes over a row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opplanner.arithmetic.order import LANES
from opplanner.ir import DType, Prim
from opplanner.native.evaluation import Access, Cursor, inputs_of, needed_terms
from opplanner.native.function import Function, Index, Pointer
from opplanner.native.reducers import Accumulator, Extreme, Reducer, Scanner, squared_distance
from opplanner.native.row_plan import RowPlan
from opplanner.native.sweeps import sweep, widths_for
from opplanner.native.vectors import Vector, VectorEmitter
from opplanner.schedule.terms import Op, before_widening


class Row(NamedTuple):
    cursors: Sequence[Cursor]  # where it starts, for each slot
    upcoming: Mapping[int, Pointer]  # for some slots, memory to fetch while it computes


class _Stream(NamedTuple):
    cursors: Sequence[Cursor]
    upcoming: Mapping[int, Pointer]
    scalars: Access
    memory: Mapping[int, Pointer]


class RowCode:
    """Writes a `RowPlan` into a function, for rows of `length` elements.

    A reduction with a slot leaves the state of each tile at that slot's cursor, fields `pitch` apart.
    """

    def __init__(
        self, function: Function, plan: RowPlan, length: Index | int, scratch: Pointer, pitch: Index | int = 1
    ) -> None:
        self.function, self.plan, self.length, self.pitch = function, plan, length, pitch
        self._scratch = scratch

    def run(self, cursors: Sequence[Cursor]) -> None:
        """One row, which starts at the `cursors`: one for each slot."""
        self.run_together([Row(cursors, {})])

    def run_together(self, rows: Sequence[Row]) -> None:
        """Several rows in the same loops. Each takes its own scratch memory."""
        plan, scratch, streams = self.plan, self._scratch, []
        for row in rows:
            memory = {}
            for place in plan.in_scratch:
                memory[place] = scratch.to(plan.terms[place].dtype)
                scratch += plan.bytes_of(place, self.function.index(self.length))
            streams.append(
                _Stream(*row, Access(VectorEmitter(self.function, 1), plan.terms, row.cursors), memory)
            )
        for number in range(len(plan.passes)):
            is_shared = plan.side_by_side(number, self.function.target) >= len(streams)
            for together in [streams] if is_shared else [[stream] for stream in streams]:
                _PassCode(self, number, together).run()
        for stream in streams:
            stream.scalars.run(plan.last_effects)


class _PassCode:
    def __init__(self, row: RowCode, number: int, streams: Sequence[_Stream]) -> None:
        plan, terms, step = row.plan, row.plan.terms, row.plan.passes[number]
        self._row, self._streams, self._one = row, streams, VectorEmitter(row.function, 1)
        self._to_keep = [place for place, keeper in plan.kept.items() if keeper == number]
        self._roots = [*plan.roots(step), *self._to_keep]
        at_hand = {place for place, keeper in plan.kept.items() if keeper < number}
        needed = needed_terms(terms, self._roots, {*at_hand, *streams[0].scalars.values})
        for stream in streams:
            stream.scalars.run(place for place in needed if place not in plan.varying)
        used = [*self._roots, *(x for place in needed for x in inputs_of(terms, place))]
        self._loaded = sorted(at_hand.intersection(used))
        self._reducers = {place: Reducer.of(terms, place) for place in step.reductions}
        scans = [place for place in step.values if terms[place].op is Prim.CUMSUM and place not in at_hand]
        self._scanners = [
            {place: Scanner(row.function, Reducer.of(terms, place)) for place in sorted(set(scans))}
            for _ in streams
        ]
        self._is_ordered = any(reducer.is_ordered for reducer in self._reducers.values())
        self._prefetches = number == plan.prefetching
        work = [*plan.varying.intersection(needed), *self._loaded]
        self._widths = widths_for(
            row.function.target,
            (terms[place] for place in work),
            plan.longest,
            LANES if self._is_ordered else 1,
        )
        if len(streams) > 1:  # the registers hold the streams' lanes
            self._widths = self._widths._replace(wide=max(self._widths.narrow, min(self._widths.wide, LANES)))

    def run(self) -> None:
        row, reducers, one = self._row, self._reducers, self._one
        slots = {place: row.plan.terms[place].slot for place in reducers}
        is_merged_later = any(slot >= 0 for slot in slots.values())
        tile = min((reducer.tile for reducer in reducers.values()), default=0)
        pairs = [(stream, place) for stream in self._streams for place in reducers]
        if not is_merged_later and (not self._is_ordered or row.plan.longest <= tile):
            for (stream, place), state in zip(pairs, self._states(0, row.length), strict=True):
                stream.scalars.set(place, state[0])
            return
        tiles = ((row.function.index(row.length) + (tile - 1)) // tile).maximum(1)
        if is_merged_later:
            homes, pitch = [stream.cursors[slots[place]].pointer for stream, place in pairs], row.pitch
        else:
            homes, pitch = [stream.memory[place] for stream, place in pairs], 1
        with row.function.loop(0, tiles) as index:
            states = self._states(index * tile, (row.length - index * tile).minimum(tile))
            for home, state in zip(homes, states, strict=True):
                for field, value in enumerate(state):
                    one.store(value, home + (index * len(state) + field) * pitch)
        if not is_merged_later:
            for home, (stream, place) in zip(homes, pairs, strict=True):
                stream.scalars.set(place, reducers[place].merge_tiles(one, home, 1, tiles))

    def _states(self, start: Index | int, count: Index | int) -> list[list[Vector]]:
        """Of one tile, for each stream and each reduction."""
        results, one = self._sweep(start, count), self._one
        if not any(reducer.prim is Prim.REDUCE_M2 for reducer in self._reducers.values()):
            return [[result] for result in results]
        size = one.cast(one.splat(one.function.index(count)), DType.F64)
        means = [one.apply(Prim.DIV, total, size) for total in results]
        return [[m2, mean, size] for m2, mean in zip(self._sweep(start, count, means), means, strict=True)]

    def _sweep(self, start: Index | int, count: Index | int, means: Sequence[Vector] = ()) -> list[Vector]:
        row, plan, terms = self._row, self._row.plan, self._row.plan.terms
        lanes = VectorEmitter(row.function, self._widths.narrow)

        def accumulator(place: int) -> Accumulator | Extreme:
            if plan.is_extreme(place):
                return Extreme(lanes, self._reducers[place], place in plan.finite_extremes)
            summed = before_widening(terms, terms[place].operands[0])
            is_bare = terms[summed].op is Op.LOAD or summed in self._loaded
            return Accumulator(lanes, self._reducers[place], by_fma=is_bare)

        sums = [{place: accumulator(place) for place in self._reducers} for _ in self._streams]

        def body(e: VectorEmitter, offset: Index, mask: Vector | None) -> None:
            at = offset + start
            for number, stream in enumerate(self._streams):
                kept = {place: e.load(stream.memory[place] + at) for place in self._loaded}
                access = Access(e, terms, stream.cursors, at, mask, stream.scalars.values | kept)
                for slot, pointer in stream.upcoming.items() if self._prefetches and not means else ():
                    e.prefetch(pointer + at, write=slot in plan.stored_slots)
                for place, scanner in self._scanners[number].items():
                    access.set(place, scanner.advance(e, access.value(terms[place].operands[0]), mask))
                access.run(self._roots)
                for place in self._to_keep:
                    e.store(access.value(place), stream.memory[place] + at)
                for place, total in sums[number].items():
                    x = access.value(terms[place].operands[0])
                    total.add(e, squared_distance(e, x, means[number]) if means else x, mask)

        sweep(row.function, count, self._widths, body)
        return [total.result() for totals in sums for total in totals.values()]

"""Takes rows through the passes of a `RowPlan`: one after the other, or overlapping."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.backends.native.codegen.addressing import lookahead
from opplanner.backends.native.codegen.evaluation import Cursor, Evaluation
from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, equal
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.loops.row_passes import PassCode, Stream, run_passes
from opplanner.backends.native.loops.row_plan import RowPlan


class Row(NamedTuple):
    cursors: Sequence[Cursor]  # where it starts, for each slot
    upcoming: Mapping[int, Pointer]  # for some slots, memory to fetch while it computes


@dataclass(frozen=True)
class RowCode:
    """For rows of `length` elements. `pitch` is as in `run_passes`."""

    function: Function
    plan: RowPlan
    length: Index | int
    scratch: Pointer
    pitch: Index | int = 1

    def run_together(self, rows: Sequence[Row]) -> None:
        """Several rows in the same loops. Each takes its own scratch memory."""
        plan = self.plan
        streams = [self._stream(row, room) for room, row in enumerate(rows)]
        for number in range(len(plan.passes)):
            now = [s if number == plan.prefetching else s._replace(upcoming={}) for s in streams]
            is_shared = plan.side_by_side(number, self.function.target) >= len(now)
            for together in [now] if is_shared else [[stream] for stream in now]:
                run_passes([PassCode(plan, number, stream) for stream in together], self.length, self.pitch)
        for stream in streams:
            stream.scalars.run(plan.last_effects)

    def run_overlapping(self, count: Index, row_at: Callable[[Index], Sequence[Cursor]]) -> None:
        """One loop does pass 0 of a row, pass 1 of the row before, and so on: memory and arithmetic overlap.

        There must be no fewer rows than passes, and scratch memory for as many rows as passes. In the first
        turns the later passes have no row, and make nonsense of row 0. What they store is overwritten. Their
        flags are dropped along with all others, so the last turns go through the first rows again.
        """
        function, plan, depth = self.function, self.plan, len(self.plan.passes)
        one = VectorEmitter(function, 1)
        with function.loop(0, count + (depth - 1)) as turn:
            passes: list[PassCode] = []
            carried: list[dict[int, Local]] = [{}]
            for number in range(depth):
                row = (turn - number).maximum(0)
                cursors = row_at(choose(row < count, row, row - count))
                upcoming = {} if number else lookahead(plan.instrs, cursors)
                stream = self._stream(Row(cursors, upcoming), (turn + (depth - number)) % depth)
                for place, cell in carried[-1].items():
                    stream.scalars.set(place, Vector(cell.get(), plan.instrs[place].dtype))
                passes.append(PassCode(plan, number, stream))
                known = plan.after_reductions.intersection([*stream.scalars.values, *passes[-1].reducers])
                blanks = {place: one.constant(1, plan.instrs[place].dtype) for place in sorted(known)}
                carried.append(
                    {place: Local(function, x.value, on_entry=True) for place, x in blanks.items()}
                )
            run_passes(passes, self.length)
            passes[-1].stream.scalars.run(plan.last_effects)
            for code, cells in zip(passes, carried[1:], strict=True):
                for place, cell in cells.items():
                    cell.set(code.stream.scalars.values[place].value)
            with function.when(equal(turn, depth - 2)):
                function.drop_flags()

    def _stream(self, row: Row, room: Index | int) -> Stream:
        plan, length, memory = self.plan, self.function.index(self.length), {}
        scratch = self.scratch + self.function.index(plan.scratch_bytes(length)) * room
        for place in plan.in_scratch:
            memory[place] = scratch.to(plan.instrs[place].dtype)
            scratch += plan.bytes_of(place, length)
        return Stream(*row, Evaluation(VectorEmitter(self.function, 1), plan.instrs, row.cursors), memory)

"""Where each buffer lies in a run's working memory. Buffers that are never live together share bytes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Collection, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from opplanner.ir import Var
from opplanner.ir.primitives import REDUCTIONS
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import MatmulStep, Step
from opplanner.schedule.views import count_of
from opplanner.shapes import Size, evaluate

ALIGNMENT = 64
_LEAST_SPARE, _MOST_SPARE = 1 << 14, 1 << 20  # elements


class Buffer(NamedTuple):
    """The memory of an intermediate var, and the steps through which it is live."""

    var: Var
    elements: Size
    first: int
    last: int
    over: Var | None = None  # whose bytes it may take, if its first step stores each element just once


class Layout(NamedTuple):
    offsets: dict[Var, int]
    total: int
    room: dict[Size, int]  # how many elements each count may come to

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(evaluate(count, sizes) <= most for count, most in self.room.items())


def has_crept(before: Mapping[str, int], sizes: Mapping[str, int]) -> bool:
    """Whether the sizes have at most grown a little, as the length of a cache does with each token."""
    growth = ((sizes[name] - old, old) for name, old in before.items())
    return before.keys() == sizes.keys() and all(0 <= gain <= max(old // 8, 1) for gain, old in growth)


def bytes_of(var: Var, sizes: Mapping[str, int]) -> int:
    return evaluate(count_of(var.shape), sizes) * var.dtype.bits // 8


def buffers_of(steps: Sequence[Step], outputs: Collection[Var]) -> tuple[Buffer, ...]:
    """All that the steps write but the outputs, in the order of their first steps."""
    last = {view.base: place for place, step in enumerate(steps) for view in (*step.reads, *step.writes)}
    buffers: dict[Var, Buffer] = {}
    for place, step in enumerate(steps):
        for view in step.writes:
            if (var := view.base) not in buffers and var not in outputs:
                shape = view.shape if var.prim in REDUCTIONS else var.shape  # the states of tiles need room
                buffer = Buffer(var, count_of(shape), place, last[var])
                spent = (x for x in map(buffers.get, _read_where_stored(step)) if x and x.last == place)
                over = next((x.var for x in spent if x.elements == buffer.elements), None)
                buffers[var] = buffer._replace(over=over)
    return tuple(buffers.values())


def _read_where_stored(step: Step) -> list[Var]:
    """What a product reads only at the place of each result, as it does a residual."""
    if type(step) is not MatmulStep:
        return []

    def places(x: Matrices) -> tuple[object, ...]:
        return x.view.dtype, x.view.offset, x.batch, x.rows, x.columns

    bases = [x.view.base for x in (step.left, step.right, *step.epilogue.reads)]
    alike = (x.view.base for x in step.epilogue.reads if places(x) == places(step.result))
    return [base for base in alike if bases.count(base) == 1]


def lay_out(
    buffers: Sequence[Buffer], sizes: Mapping[str, int], before: Mapping[str, int] | None = None
) -> Layout:
    """A buffer that has grown since `before` gets room to go on growing."""
    room = {count: evaluate(count, sizes) for count in {buffer.elements for buffer in buffers}}
    for count, now in room.items():
        if before and evaluate(count, before) < now:
            room[count] += min(max(now // 4, _LEAST_SPARE), _MOST_SPARE)
    live: list[tuple[int, int, int]] = []  # a heap, by last step
    offsets: dict[Var, int] = {}
    heap = _Heap()
    held_until = {buffer.var: buffer.last for buffer in buffers}
    for buffer in reversed(buffers):
        if buffer.over is not None:
            held_until[buffer.over] = held_until[buffer.var]
    for var, elements, first, _, over in buffers:
        if over is not None:
            offsets[var] = offsets[over]
            continue
        while live and live[0][0] < first:
            heap.give(*heappop(live)[1:])
        length = -(-max(room[elements] * var.dtype.bits // 8, 1) // ALIGNMENT) * ALIGNMENT
        offsets[var] = heap.take(length)
        heappush(live, (held_until[var], offsets[var], length))
    return Layout(offsets, heap.top, room)


class _Heap:
    """Best fit, with free neighbours joined."""

    def __init__(self) -> None:
        self.top = 0
        self._by_length: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}  # of the free blocks, by their starts
        self._starts: dict[int, int] = {}

    def take(self, length: int) -> int:
        place = bisect_left(self._by_length, (length, 0))
        if place < len(self._by_length):
            start = self._by_length[place][1]
        else:
            start = self._starts.get(self.top, self.top)
        end = self._remove(start) if start in self._ends else start
        if end > start + length:
            self.give(start + length, end - start - length)
        self.top = max(self.top, start + length)
        return start

    def give(self, start: int, length: int) -> None:
        end = start + length
        if end in self._ends:
            end = self._remove(end)
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        self._ends[start], self._starts[end] = end, start
        insort(self._by_length, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_length[bisect_left(self._by_length, (end - start, start))]
        return end

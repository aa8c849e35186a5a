"""Where each buffer lies in a run's working memory. Buffers that are never live together share bytes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opplanner.ir import Var
from opplanner.schedule.step import Step
from opplanner.schedule.views import count_of
from opplanner.shapes import evaluate

ALIGNMENT = 64


class Layout(NamedTuple):
    offsets: dict[Var, int]
    total: int


def bytes_of(var: Var, sizes: Mapping[str, int]) -> int:
    return evaluate(count_of(var.shape), sizes) * var.dtype.bits // 8


def lay_out(steps: Sequence[Step], outputs: Collection[Var], sizes: Mapping[str, int]) -> Layout:
    """Offsets of all that the steps write, but the outputs."""
    last = {view.base: place for place, step in enumerate(steps) for view in (*step.reads, *step.writes)}
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: dict[Var, int] = {}
    heap = _Heap()
    for place, step in enumerate(steps):
        for view in step.writes:
            if (var := view.base) not in offsets and var not in outputs:
                written = evaluate(count_of(view.shape), sizes) * var.dtype.bits // 8
                length = -(-max(bytes_of(var, sizes), written, 1) // ALIGNMENT) * ALIGNMENT
                offsets[var] = heap.take(length)
                ending[last[var]].append((offsets[var], length))
        for start, length in ending.pop(place, ()):
            heap.give(start, length)
    return Layout(offsets, heap.top)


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

"""How a kernel gets its views, and walks their axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from opplanner.backends.native.codegen.evaluation import NEAR_STEPS, Cursor
from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose
from opplanner.ir import DType
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.views import View
from opplanner.shapes import Size

_AHEAD = 384  # elements
_LONG_ROW = 1 << 14  # beyond it, the next row would push this one out of the second-level cache


def fixed(size: Size) -> int | None:
    return size if isinstance(size, int) else None


@dataclass(frozen=True)
class Slot:
    """What code knows of a view."""

    dtype: DType | None  # None for offsets, which have no memory
    step: int | None  # along the vector axis; None where it is an argument


def slots_of(
    instrs: Sequence[Instruction], views: Sequence[View], vector_axis: int | None
) -> tuple[Slot, ...]:
    counting = {instr.slot for instr in instrs if instr.op is Op.OFFSET}
    steps = [0 if vector_axis is None else view.strides[vector_axis] for view in views]
    return tuple(
        Slot(
            None if slot in counting else view.dtype,
            step if step in NEAR_STEPS and isinstance(step, int) else None,
        )
        for slot, (view, step) in enumerate(zip(views, steps, strict=True))
    )


def view_arguments(
    slots: Sequence[Slot], views: Sequence[View], vector_axis: int | None, axes: Sequence[int]
) -> list[View | Size]:
    """What `Views` reads."""
    arguments: list[View | Size] = []
    for slot, view in zip(slots, views, strict=True):
        arguments.append(view if slot.dtype else view.offset)
        arguments += [view.strides[vector_axis]] if slot.step is None and vector_axis is not None else []
        arguments += [view.strides[axis] for axis in axes]
    return arguments


def lookahead(
    instrs: Sequence[Instruction], cursors: Sequence[Cursor], elements: int = _AHEAD
) -> dict[int, Pointer]:
    """What steady reading is about to reach, by slot."""
    loaded = {instr.slot: cursors[instr.slot] for instr in instrs if instr.op is Op.LOAD}
    return {slot: cursor.pointer + elements for slot, cursor in loaded.items() if cursor.step == 1}


class Views:
    """The next arguments of a function: for each slot its start, its step, and `axes` strides."""

    def __init__(self, function: Function, slots: Sequence[Slot], axes: int) -> None:
        self._function = function
        self.cursors: list[Cursor] = []
        self._strides: list[list[Index]] = []
        for slot in slots:
            start = function.next_pointer(slot.dtype) if slot.dtype else function.next_index()
            self.cursors.append(Cursor(start, function.next_index() if slot.step is None else slot.step))
            self._strides.append([function.next_index() for _ in range(axes)])

    def moved(
        self, cursors: Sequence[Cursor], index: Index, sizes: Sequence[Index | int], first_axis: int = 0
    ) -> list[Cursor]:
        """`cursors` at a row-major `index` into some of the axes."""
        cursors = list(cursors)
        for axis in reversed(range(len(sizes))):
            coordinate, index = (index % sizes[axis], index // sizes[axis]) if axis else (index, index)
            strides = (strides[first_axis + axis] for strides in self._strides)
            cursors = [cursor + coordinate * stride for cursor, stride in zip(cursors, strides, strict=True)]
        return cursors

    def next_row(self, cursors: Sequence[Cursor], axis: int, length: Index) -> dict[int, Pointer]:
        """Where the contiguous views are after a step along `axis`, or just further on in a long row."""
        near = self._function.index(_AHEAD)
        return {
            slot: cursor.start + choose(length > _LONG_ROW, near, strides[axis])
            for slot, (cursor, strides) in enumerate(zip(cursors, self._strides, strict=True))
            if cursor.step == 1 and isinstance(cursor.start, Pointer)
        }

    @contextmanager
    def each_row(self, start: Index, stop: Index, sizes: Sequence[Index]) -> Iterator[list[Cursor]]:
        """A loop over the leading axes, which divides only when the last of them starts over."""
        function, last = self._function, len(sizes) - 1
        if last < 1:
            with function.loop(start, stop) as row:
                yield self.moved(self.cursors, row, sizes)
            return
        position = Local(function, start.value)
        with function.repeat() as go_on_if:
            row = Index(function.builder, position.get())
            go_on_if(row < stop)
            first = self.moved(self.cursors, row, sizes)
            count = (sizes[last] - row % sizes[last]).minimum(stop - row)
            with function.loop(0, count) as step:
                yield self.moved(first, step, sizes[last:], last)
            position.set((row + count).value)

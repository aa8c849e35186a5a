"""Joins compiled pieces into tables with jumps, so that a branch or a whole loop is one call from Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from opplanner.backends.native.control import Control
from opplanner.backends.native.executable import BoundProgram, Executable
from opplanner.backends.native.execution.jit import Library
from opplanner.backends.native.execution.memory import out_of_memory, require_memory
from opplanner.backends.native.execution.pool import Address, Call, Table, aligned_bytes
from opplanner.backends.native.kernels import KERNEL_NAME
from opplanner.ir import Array, Program, Var
from opplanner.ir.data_sizes import admits
from opplanner.schedule.memory import ALIGNMENT, bytes_of
from opplanner.schedule.parts import Branch, Measure, Part, Piece, Repeat, Return, pieces_in
from opplanner.shapes import evaluate_shape

_KEPT_STAGES = 64
_WORDS = np.array([0, -1], np.int64)
_ZERO, _MINUS_ONE = _WORDS.ctypes.data, _WORDS[1:].ctypes.data


@dataclass(frozen=True, eq=False)
class Linked:
    """As an `Executable`. A stage ends where Python must look at a size, the last with the outputs."""

    program: Program
    parts: Sequence[Part]
    executables: Mapping[Piece, Executable]
    libraries: Mapping[Control, Library]
    threads: int
    arenas: list[Array] = field(default_factory=list)  # idle working memory

    def bind(self, sizes: Mapping[str, int]) -> Callable[[Sequence[Array]], tuple[list[Array], bool]]:
        return partial(self._run, sizes, lru_cache(_KEPT_STAGES)(partial(_Stage, self)))

    def _run(
        self, sizes: Mapping[str, int], stage_at: Callable[..., _Stage], inputs: Sequence[Array]
    ) -> tuple[list[Array], bool]:
        values, start = dict(zip(self.program.inputs.values(), inputs, strict=True)), 0
        while True:
            stage = stage_at(start, tuple(sizes.items()))
            if stage.run(values):
                return [], True
            if isinstance(last := stage.last, Return):
                return [values[home] for home in last.homes], False
            sizes, start = {**sizes, last.name: int(values[last.home])}, stage.stop
            if not admits(self.program, sizes):
                return [], True


class _Stage:
    """The parts from `start` on, at given sizes. What outlives it is an array, the rest in its arena."""

    def __init__(self, linked: Linked, start: int, sizes: Sequence[tuple[str, int]]) -> None:
        self._linked, self._sizes = linked, dict(sizes)
        self.last = next(x for x in linked.parts[start:] if isinstance(x, Measure | Return))
        self.stop = linked.parts.index(self.last) + 1
        parts = linked.parts[start : self.stop]
        self._bound = {x: BoundProgram(linked.executables[x], self._sizes) for x in pieces_in(parts)}
        self._lasting = {home for piece in pieces_in(linked.parts[self.stop :]) for home in piece.reads}
        self._lasting.update(self.last.homes if isinstance(self.last, Return) else [self.last.home])
        self._top = max((x.layout.total for x in self._bound.values()), default=0)
        self._addresses: dict[Var, Address] = {}
        self._slots: list[Var] = []
        self._made: dict[Var, tuple[int, ...]] = {}
        self._table = Table(self._calls(parts), linked.threads, has_jumps=True)
        self._is_flagged = any(linked.executables[piece].is_flagged for piece in self._bound)
        require_memory(self._top + sum(bytes_of(var, self._sizes) for var in self._made))

    def run(self, values: dict[Var, Array]) -> bool:
        """Adds to `values`, and returns the flag."""
        arenas = self._linked.arenas
        try:
            arena = arenas.pop()
        except IndexError:
            arena = None
        try:
            if arena is None or len(arena) < self._top:
                arena = aligned_bytes(self._top)
            values.update((var, np.empty(shape, var.dtype.numpy)) for var, shape in self._made.items())
        except MemoryError:
            raise out_of_memory("The system has no more memory to give for this run.") from None
        flagged = self._is_flagged or self._table.run(arena, *map(values.__getitem__, self._slots))
        arenas.append(arena)
        return flagged

    def _home(self, var: Var, *, is_written: bool = False) -> Address:
        """A home is written before it is read, so one that is read first comes from an earlier stage."""
        if var not in self._addresses:
            if is_written and var not in self._lasting:
                self._addresses[var] = Address(0, self._top)
                self._top += -(-max(bytes_of(var, self._sizes), 1) // ALIGNMENT) * ALIGNMENT
            else:
                self._slots.append(var)
                self._addresses[var] = Address(len(self._slots))
                if is_written:
                    self._made[var] = evaluate_shape(var.shape, self._sizes)
        return self._addresses[var]

    def _calls(self, parts: Sequence[Part]) -> list[Call]:
        calls = []
        for part in parts:
            match part:
                case Piece():
                    calls += self._relocated(part, self._bound[part])
                case Branch():
                    then, otherwise = self._calls(part.then), self._calls(part.otherwise)
                    then.append(self._control(Control.JUMP_UNLESS, _ZERO, len(otherwise)))
                    calls += [self._control(Control.JUMP_UNLESS, self._home(part.condition), len(then))]
                    calls += then + otherwise
                case Repeat():
                    calls += self._loop(part)
        return calls

    def _relocated(self, piece: Piece, bound: BoundProgram) -> list[Call]:
        """Its own buffers are at the start of the arena, where all pieces take turns."""
        homes = [Address(0), *map(self._home, piece.reads)]
        homes += [self._home(var, is_written=True) for var in piece.writes]

        def moved(word: Address | int) -> Address | int:
            if not isinstance(word, Address):
                return word
            return Address(homes[word.slot].slot, homes[word.slot].offset + word.offset)

        return [call._replace(arguments=list(map(moved, call.arguments))) for call in bound.calls]

    def _loop(self, loop: Repeat) -> list[Call]:
        counter = self._home(loop.counter, is_written=True)
        body = self._calls(loop.body)
        for moves, row in ((loop.copies, _ZERO), (loop.rows, counter)):
            for source, target in moves:
                ends = self._home(target, is_written=True), self._home(source)
                body.append(self._control(Control.COPY, *ends, bytes_of(source, self._sizes), row))
        body.append(self._control(Control.JUMP_UNLESS, _ZERO, -len(body) - 2))
        start = self._control(Control.COPY, counter, _MINUS_ONE, _WORDS.itemsize, _ZERO)
        head = self._control(Control.NEXT, self._home(loop.going), counter, self._home(loop.count), len(body))
        return [start, head, *body]

    def _control(self, kernel: Control, *arguments: Address | int) -> Call:
        return Call(self._linked.libraries[kernel][KERNEL_NAME], arguments, 1)

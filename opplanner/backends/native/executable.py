"""A compiled program, and what it becomes at given sizes: its memory, and the table of calls to run."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from operator import call
from typing import NamedTuple

import numpy as np

from opplanner.backends.native.execution.jit import Library
from opplanner.backends.native.execution.memory import Recycler, out_of_memory, require_memory
from opplanner.backends.native.execution.pool import Address, Call, Table, Words, aligned_bytes
from opplanner.backends.native.kernels import KERNEL_NAME
from opplanner.backends.native.launch import Kernel, Launch
from opplanner.ir import Array, Prim, Var
from opplanner.schedule import Schedule
from opplanner.schedule.memory import Layout, bytes_of, has_crept, lay_out
from opplanner.schedule.views import View
from opplanner.shapes import Size, Sym, evaluate, evaluate_shape


@dataclass(frozen=True, eq=False)
class Executable:
    """Holds the code and the constants. Any number of threads may bind it and run it at once."""

    schedule: Schedule
    inputs: Sequence[Var]
    threads: int
    launches: Sequence[Launch]
    libraries: Mapping[Kernel, Library]
    constants: Mapping[Var, Array]
    is_flagged: bool  # by the constants, and so in every run
    recyclers: defaultdict[Var, Recycler] = field(default_factory=lambda: defaultdict(Recycler))
    arenas: list[Array] = field(default_factory=list)  # idle working memory
    latest: deque[BoundProgram] = field(default_factory=lambda: deque(maxlen=1), init=False)

    def bind(self, sizes: Mapping[str, int]) -> BoundProgram:
        """Generating text binds for each token, so what the new sizes leave as it was is taken over."""
        bound = BoundProgram(self, sizes, self.latest[0] if self.latest else None)
        self.latest.append(bound)
        return bound


class _BoundLaunch(NamedTuple):
    call: Call
    names: Set[str]  # of the sizes that it depends on
    held: Sequence[Array]  # whose addresses it has


class _NotedSizes(Mapping[str, int]):
    """Notes which are looked at."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self.names: set[str] = set()

    def __getitem__(self, name: str) -> int:
        self.names.add(name)
        return self._sizes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


class BoundProgram:
    """Maps input arrays to (outputs, flagged). The outputs of a flagged run mean nothing."""

    _sizes: Mapping[str, int]
    layout: Layout
    _addresses: dict[Var, Address]
    _launches: list[_BoundLaunch]

    def __init__(
        self, executable: Executable, sizes: Mapping[str, int], earlier: BoundProgram | None
    ) -> None:
        schedule = executable.schedule
        self._executable, self._sizes = executable, dict(sizes)
        if earlier and not has_crept(earlier._sizes, sizes):
            earlier = None
        if earlier and earlier.layout.holds(sizes):
            self.layout, self._addresses = earlier.layout, earlier._addresses
            changed = {name for name, size in sizes.items() if earlier._sizes[name] != size}
            self._launches = [
                old if changed.isdisjoint(old.names) else self._bound(launch)
                for launch, old in zip(executable.launches, earlier._launches, strict=True)
            ]
        else:
            self.layout = lay_out(schedule.buffers, sizes, earlier._sizes if earlier else None)
            # A run's buffers: the working memory, the inputs, the outputs.
            self._addresses = {var: Address(0, at) for var, at in self.layout.offsets.items()}
            for slot, var in enumerate([*executable.inputs, *schedule.outputs], 1):
                self._addresses[var] = Address(slot)
            self._launches = list(map(self._bound, executable.launches))
        self._output_makers = [
            executable.recyclers[home].maker(evaluate_shape(var.shape, sizes), var.dtype.numpy)
            for var, home in zip(schedule.results, schedule.outputs, strict=True)
        ]
        scratch = max((x.call.scratch_bytes for x in self._launches), default=0) * executable.threads
        require_memory(self.layout.total + scratch + sum(bytes_of(var, sizes) for var in schedule.results))
        self.calls = [x.call for x in self._launches if x.call.tasks]
        self._table = Table(self.calls, executable.threads)

    def __call__(
        self, inputs: Sequence[Array], buffers: Sequence[Array | None] = ()
    ) -> tuple[list[Array], bool]:
        """`buffers` has, for each output, the memory to write it to, if the caller gives that."""
        arenas = self._executable.arenas
        try:
            arena = arenas.pop()
        except IndexError:
            arena = None
        try:
            if arena is None or len(arena) < self.layout.total:
                del arena
                arena = aligned_bytes(self.layout.total)
            if buffers:
                pairs = zip(buffers, self._output_makers, strict=True)
                outputs = [make() if buffer is None else buffer for buffer, make in pairs]
            else:
                outputs = list(map(call, self._output_makers))
            flagged = self._table.run(arena, *inputs, *outputs)
        except MemoryError:
            raise out_of_memory("The system has no more memory to give for this run.") from None
        arenas.append(arena)
        return outputs, flagged or self._executable.is_flagged

    def _bound(self, launch: Launch) -> _BoundLaunch:
        sizes, libraries = _NotedSizes(self._sizes), self._executable.libraries
        held: list[Array] = []

        def word(argument: View | Array | Size | Kernel) -> Address | int:
            if isinstance(argument, Sym):
                return evaluate(argument, sizes)
            if isinstance(argument, np.ndarray):
                held.append(argument)
                return argument.ctypes.data
            if not isinstance(argument, View):
                return argument if isinstance(argument, int) else libraries[argument][KERNEL_NAME]
            base, offset = argument.base, evaluate(argument.offset, sizes) * argument.dtype.bits // 8
            if start := self._addresses.get(base):
                return Address(start.slot, start.offset + offset)
            if base.prim is not Prim.SIZES:
                return self._executable.constants[base].ctypes.data + offset
            held.append(np.array(evaluate_shape(base.array.flat, sizes), object).astype(base.dtype.numpy))
            return held[-1].ctypes.data + offset

        work = launch.work(sizes, self._executable.threads)
        words = Words(x if type(x) is int else word(x) for x in (work.arguments if work.tasks else ()))
        return _BoundLaunch(Call(libraries[launch.kernel][KERNEL_NAME], words, *work[1:]), sizes.names, held)

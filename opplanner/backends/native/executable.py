"""A compiled program, and what it becomes at given sizes: its memory, and the table of calls to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import call

import numpy as np

from opplanner.backends.native.execution.jit import Library
from opplanner.backends.native.execution.memory import Recycler, out_of_memory, require_memory
from opplanner.backends.native.execution.pool import Address, Call, Table, aligned_bytes
from opplanner.backends.native.kernels import KERNEL_NAME
from opplanner.backends.native.launch import Kernel, Launch
from opplanner.ir import Array, Prim, Var
from opplanner.schedule import Schedule
from opplanner.schedule.memory import bytes_of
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

    def bind(self, sizes: Mapping[str, int]) -> BoundProgram:
        return BoundProgram(self, sizes)


class BoundProgram:
    """Maps input arrays to (outputs, flagged). The outputs of a flagged run mean nothing."""

    def __init__(self, executable: Executable, sizes: Mapping[str, int]) -> None:
        schedule = executable.schedule
        self._executable, self._sizes = executable, sizes
        layout = schedule.layout(sizes)
        self._working_bytes = layout.total
        self._output_makers = [
            executable.recyclers[home].maker(evaluate_shape(var.shape, sizes), var.dtype.numpy)
            for var, home in zip(schedule.results, schedule.outputs, strict=True)
        ]
        # A run's buffers: the working memory, the inputs, the outputs.
        self._addresses: dict[Var, Address | int] = {
            var: Address(0, at) for var, at in layout.offsets.items()
        }
        for slot, var in enumerate([*executable.inputs, *schedule.outputs], 1):
            self._addresses[var] = Address(slot)
        self._held: list[Array] = []
        works = [(launch.kernel, launch.work(sizes, executable.threads)) for launch in executable.launches]
        scratch = max((work.scratch_bytes for _, work in works), default=0) * executable.threads
        require_memory(layout.total + scratch + sum(bytes_of(var, sizes) for var in schedule.results))
        self.calls = [
            Call(executable.libraries[kernel][KERNEL_NAME], list(map(self._word, work.arguments)), *work[1:])
            for kernel, work in works
            if work.tasks
        ]
        self._table = Table(self.calls, executable.threads)

    def __call__(self, inputs: Sequence[Array]) -> tuple[list[Array], bool]:
        arenas = self._executable.arenas
        try:
            arena = arenas.pop()
        except IndexError:
            arena = None
        try:
            if arena is None or len(arena) < self._working_bytes:
                del arena
                arena = aligned_bytes(self._working_bytes)
            outputs = list(map(call, self._output_makers))
            flagged = self._table.run(arena, *inputs, *outputs)
        except MemoryError:
            raise out_of_memory("The system has no more memory to give for this run.") from None
        arenas.append(arena)
        return outputs, flagged or self._executable.is_flagged

    def _word(self, argument: View | Array | Size | Kernel) -> Address | int:
        if isinstance(argument, int | Sym):
            return evaluate(argument, self._sizes)
        if isinstance(argument, np.ndarray):
            self._held.append(argument)
            return argument.ctypes.data
        if not isinstance(argument, View):
            return self._executable.libraries[argument][KERNEL_NAME]
        base, offset = argument.base, evaluate(argument.offset, self._sizes) * argument.dtype.bits // 8
        if base.prim is Prim.SIZES and base not in self._addresses:
            values = np.array([evaluate(size, self._sizes) for size in base.array.flat], object)
            self._addresses[base] = self._word(values.astype(base.dtype.numpy))
        if base not in self._addresses:
            return self._executable.constants[base].ctypes.data + offset
        start = self._addresses[base]
        return Address(start.slot, start.offset + offset) if isinstance(start, Address) else start + offset

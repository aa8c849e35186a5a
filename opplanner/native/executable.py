"""A compiled program at given sizes: its memory, and the table of calls that runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from opplanner.ir import Array, Prim, Var
from opplanner.native.code import KERNEL_NAME
from opplanner.native.launch import Kernel
from opplanner.native.memory import RECYCLED_BYTES, address_of, out_of_memory, require_memory
from opplanner.native.pool import Address, Call, Table, aligned_bytes
from opplanner.schedule.memory import bytes_of, lay_out
from opplanner.schedule.views import View
from opplanner.shapes import Size, Sym, evaluate, evaluate_shape

if TYPE_CHECKING:
    from opplanner.native.executable import Executable


class BoundProgram:
    """Maps input arrays to (outputs, flagged). The outputs of a flagged run mean nothing."""

    def __init__(self, executable: Executable, sizes: Mapping[str, int]) -> None:
        schedule = executable.schedule
        self._executable, self._sizes = executable, sizes
        layout = lay_out(schedule.steps, set(schedule.outputs), sizes)
        self._working_bytes = layout.total
        self._outputs = [
            (evaluate_shape(var.shape, sizes), var.dtype.numpy, bytes_of(var, sizes), recycler)
            for var, recycler in zip(schedule.results, executable.recyclers, strict=True)
        ]
        # A run's addresses: the working memory, the inputs, the outputs.
        self._addresses: dict[Var, Address | int] = {
            var: Address(0, at) for var, at in layout.offsets.items()
        }
        for slot, var in enumerate([*executable.inputs, *schedule.outputs], 1):
            self._addresses[var] = Address(slot)
        self._held: list[Array] = []
        works = [(launch.kernel, launch.work(sizes)) for launch in executable.launches]
        scratch = max((work.scratch_bytes for _, work in works), default=0) * executable.threads
        require_memory(layout.total + scratch + sum(size for _, _, size, _ in self._outputs))
        self.calls = [
            Call(
                executable.libraries[kernel][KERNEL_NAME],
                list(map(self._word, work.arguments)),
                work.tasks,
                work.scratch_bytes,
            )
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
            if arena is None or arena[0] < self._working_bytes:
                del arena
                memory = aligned_bytes(self._working_bytes)
                arena = len(memory), address_of(memory), memory
            bases, outputs = [arena[1], *map(address_of, inputs)], []
            for shape, dtype, size, recycler in self._outputs:
                if size < RECYCLED_BYTES:
                    address = address_of(array := np.empty(shape, dtype))
                else:
                    array, address = recycler.take(shape, dtype, size)
                outputs.append(array)
                bases.append(address)
            flagged = self._table.run(bases)
        except MemoryError:
            raise out_of_memory("The system has no more memory to give for this run.") from None
        arenas.append(arena)
        return outputs, flagged or self._executable.is_flagged

    def _word(self, argument: View | Array | Size | Kernel) -> Address | int:
        if isinstance(argument, int | Sym):
            return evaluate(argument, self._sizes)
        if isinstance(argument, np.ndarray):
            self._held.append(argument)
            return address_of(argument)
        if not isinstance(argument, View):
            return self._executable.libraries[argument][KERNEL_NAME]
        base, offset = argument.base, evaluate(argument.offset, self._sizes) * argument.dtype.bits // 8
        if base.prim is Prim.SIZES and base not in self._addresses:
            values = np.array([evaluate(size, self._sizes) for size in base.array.flat], object)
            self._addresses[base] = self._word(values.astype(base.dtype.numpy))
        if base not in self._addresses:
            return address_of(self._executable.constants[base]) + offset
        start = self._addresses[base]
        return Address(start.slot, start.offset + offset) if isinstance(start, Address) else start + offset

"""A compiled program, and the calls that run it at given sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opplanner.ir import Array, Prim, Program, Var
from opplanner.native import jit
from opplanner.native.code import KERNEL_NAME, kernels_of, launches_of, module_of
from opplanner.native.launch import Kernel, Machine
from opplanner.native.memory import RECYCLED_BYTES, Recycler, address_of, out_of_memory, require_memory
from opplanner.native.pool import Address, Call, Table, aligned_bytes
from opplanner.native.target import Target, host_target
from opplanner.schedule import Guards, Schedule, schedule_of
from opplanner.schedule.memory import bytes_of, lay_out
from opplanner.schedule.views import View
from opplanner.shapes import Size, Sym, evaluate, evaluate_shape


def compile_program(program: Program, guards: Guards, threads: int = 1, cpu: str | None = None) -> Executable:
    target = host_target(cpu)
    return Executable(schedule_of(program, guards), list(program.inputs.values()), target, threads)


class Executable:
    """Holds the code and the constants. Any number of threads may bind it and run it at once."""

    def __init__(self, schedule: Schedule, inputs: Sequence[Var], target: Target, threads: int) -> None:
        self.schedule, self.inputs, self.threads = schedule, inputs, threads
        folded: dict[Var, Array] = {}
        self.is_flagged = False  # by the constants, and so in every run
        if schedule.setup:
            arrays, self.is_flagged = Executable(schedule.setup, (), target, threads).bind({})(())
            folded = dict(zip(schedule.setup.results, arrays, strict=True))

        def elements(var: Var) -> Array | None:
            if var.prim is Prim.CONSTANT:
                return np.require(var.array, var.dtype.numpy, ["C", "A"])
            return folded.get(var)

        def constant(view: View) -> Array | None:
            if (array := elements(view.base)) is None or any(
                isinstance(size, Sym) for size in (*view.shape, *view.strides, view.offset)
            ):
                return None
            strides = [stride * array.itemsize for stride in evaluate_shape(view.strides, {})]
            start = array.reshape(-1)[evaluate(view.offset, {}) :]
            return np.lib.stride_tricks.as_strided(
                start, evaluate_shape(view.shape, {}), strides, writeable=False
            )

        machine = Machine(target, threads, constant)
        self.launches = [launch for step in schedule.steps for launch in launches_of(step, machine)]
        self.libraries = {
            kernel: jit.load(module_of(kernel, target), [KERNEL_NAME], target)
            for kernel in kernels_of(self.launches)
        }
        bases = {view.base for launch in self.launches for view in launch.views}
        self.constants = {var: array for var in bases if (array := elements(var)) is not None}
        self.recyclers = [Recycler() for _ in schedule.outputs]
        self.arenas: list[tuple[int, int, Array]] = []  # idle working memory: size, address, owner

    def bind(self, sizes: Mapping[str, int]) -> BoundProgram:
        return BoundProgram(self, sizes)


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

"""A compiled program: its code and its constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opplanner.ir import Array, Prim, Program, Var
from opplanner.native import jit
from opplanner.native.bound import BoundProgram
from opplanner.native.code import KERNEL_NAME, kernels_of, launches_of, module_of
from opplanner.native.launch import Machine
from opplanner.native.memory import Recycler
from opplanner.native.target import Target, host_target
from opplanner.schedule import Guards, Schedule, schedule_of
from opplanner.schedule.views import View
from opplanner.shapes import Sym, evaluate, evaluate_shape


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

"""From a program to its code and its constants."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from opplanner.backends.native.codegen.target import Target, host_target
from opplanner.backends.native.control import Control
from opplanner.backends.native.executable import Executable
from opplanner.backends.native.execution import jit
from opplanner.backends.native.execution.parallel_compiling import map_compiling
from opplanner.backends.native.execution.pool import Table
from opplanner.backends.native.kernels import KERNEL_NAME, kernels_of, launches_of, module_of
from opplanner.backends.native.launch import Kernel, Machine, viewed
from opplanner.backends.native.linking import Linked
from opplanner.backends.native.shared_code import sharing_code
from opplanner.ir import Array, Prim, Program, Var
from opplanner.ir.mapped import mapping_of, release_heap, release_library, release_pages
from opplanner.schedule import Guards, Schedule, schedule_of
from opplanner.schedule.parts import parts_of, pieces_in

_MANY_LAUNCHES = 50


def compile_program(
    program: Program, guards: Guards, threads: int = 1, cpu: str | None = None, grown: Collection[Var] = ()
) -> Executable:
    inputs = list(program.inputs.values())
    schedule = schedule_of(program, guards, special_products=True, grown=grown)
    executable = compile_schedule(schedule, inputs, host_target(cpu), threads)
    _release_llvm(program)
    return executable


def compile_parts(program: Program, guards: Guards, threads: int = 1, cpu: str | None = None) -> Linked:
    """For a program with regions or with sizes from data."""
    parts, target = parts_of(program, guards, special_products=True), host_target(cpu)
    executables = {x: compile_schedule(x.schedule, x.inputs, target, threads) for x in pieces_in(parts)}
    libraries = {kernel: library_of(kernel, target) for kernel in Control}
    _release_llvm(program)
    return Linked(program, parts, executables, libraries, threads)


def _release_llvm(program: Program) -> None:
    # A large model runs without LLVM's 70 MiB resident. A small one would only lose time by that.
    if any(var.prim is Prim.CONSTANT and mapping_of(var.array) for var in program.vars):
        Table((), 1)  # which compiles the pool, the last thing that a run would need LLVM for
        release_library("libllvmlite")


def compile_schedule(schedule: Schedule, inputs: Sequence[Var], target: Target, threads: int) -> Executable:
    folded, is_flagged = _folded(schedule.setup, target, threads) if schedule.setup else ({}, False)

    def elements(var: Var) -> Array | None:
        if var.prim is Prim.CONSTANT:
            return np.require(var.array, var.dtype.numpy, ["C", "A"])
        return folded.get(var)

    machine = Machine(target, threads, lambda view: viewed(elements(view.base), view))
    launches = [launch for step in sharing_code(schedule.steps) for launch in launches_of(step, machine)]
    kernels = kernels_of(launches)
    if len(launches) > _MANY_LAUNCHES:
        release_heap()
    libraries = dict(
        zip(kernels, map_compiling(lambda kernel: library_of(kernel, target), kernels, threads), strict=True)
    )
    bases = {view.base for launch in launches for view in launch.views}
    constants = {var: array for var in bases if (array := elements(var)) is not None}
    return Executable(schedule, inputs, threads, launches, libraries, constants, is_flagged)


@lru_cache(maxsize=256)
def library_of(kernel: Kernel, target: Target) -> jit.Library:
    """The code cache is keyed by the IR, and writing that again would take half a second for a product."""
    return jit.load(module_of(kernel, target), [KERNEL_NAME], target)


def _folded(setup: Schedule, target: Target, threads: int) -> tuple[dict[Var, Array], bool]:
    """What is computed from constants alone, and whether that raised the flag."""
    executable = compile_schedule(setup, (), target, threads)
    arrays, is_flagged = executable.bind({})(())
    for array in executable.constants.values():
        release_pages(array)
    return dict(zip(setup.results, arrays, strict=True)), is_flagged

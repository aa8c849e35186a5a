"""From steps to launches, and from kernels to LLVM modules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from opplanner.backends.native.column_kernel import column_launches
from opplanner.backends.native.function import Function
from opplanner.backends.native.launch import Kernel, Launch, Machine
from opplanner.backends.native.merge_kernel import merge_launches
from opplanner.backends.native.products import matmul
from opplanner.backends.native.row_kernel import row_launches
from opplanner.backends.native.target import Target
from opplanner.schedule import Step
from opplanner.schedule.loops import Loop
from opplanner.schedule.spaces import Kind

KERNEL_NAME = "kernel"


def launches_of(step: Step, machine: Machine) -> list[Launch]:
    if not isinstance(step, Loop):
        return matmul.launches(step, machine)
    if step.kind in (Kind.COLUMNS, Kind.SCAN):
        return column_launches(step, machine)
    return [*row_launches(step, machine), *merge_launches(step, machine)]


def kernels_of(launches: Iterable[Launch]) -> list[Kernel]:
    """Each once."""
    return list(dict.fromkeys(kernel for launch in launches for kernel in (launch.kernel, *launch.helpers)))


def module_of(kernel: Kernel, target: Target, name: str = KERNEL_NAME) -> Any:
    """A module for each kernel lets different programs share the cache's entries."""
    module = ir.Module()
    function = Function(module, name, target)
    kernel.emit(function)
    function.finish()
    return module

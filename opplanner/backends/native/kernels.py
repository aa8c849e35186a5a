"""From steps to launches, and from kernels to LLVM modules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.launch import Kernel, Launch, Machine
from opplanner.backends.native.loops.column_kernel import column_launch
from opplanner.backends.native.loops.merge_kernel import merge_launches
from opplanner.backends.native.loops.ordering_kernels import ordering_launch
from opplanner.backends.native.loops.row_kernel import row_launches
from opplanner.backends.native.products import attention, block_matmul, byte_matmul, depthwise, matmul
from opplanner.schedule.steps import (
    AttentionStep,
    ByteStep,
    DepthwiseStep,
    Kind,
    Loop,
    MatmulStep,
    OrderingStep,
    Step,
)

KERNEL_NAME = "kernel"


def launches_of(step: Step, machine: Machine) -> list[Launch]:
    if isinstance(step, AttentionStep):
        return [attention.launch(step, machine)]
    if isinstance(step, DepthwiseStep):
        return [depthwise.launch(step, machine)]
    if isinstance(step, ByteStep):
        return [byte_matmul.launch(step, machine)]
    if isinstance(step, MatmulStep) and step.block_weights:
        return [block_matmul.launch(step, step.block_weights, machine)]
    if isinstance(step, MatmulStep):
        return [matmul.launch(step, machine)]
    if isinstance(step, OrderingStep):
        return [ordering_launch(step)]
    assert isinstance(step, Loop)
    if step.kind in (Kind.COLUMNS, Kind.SCAN):
        columns = column_launch(step)
        return [columns, *merge_launches(step, columns)]
    return [*row_launches(step, machine), *merge_launches(step)]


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

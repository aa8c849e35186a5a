"""Outputs that are an input with more at its end, as a key-value cache is, and can grow in one buffer."""

from __future__ import annotations

from opplanner.ir import Prim, Program, Var
from opplanner.schedule.views import View, count_of, dense_strides
from opplanner.shapes import symbol


def growing_outputs(program: Program) -> dict[str, Var]:
    """Each is a CONCAT, whose first operand is the input."""
    outputs = list(program.outputs.values())
    return {
        name: var
        for name, var in program.outputs.items()
        if var.prim is Prim.CONCAT
        and var.operands[0].prim is Prim.INPUT
        and count_of(var.operands[0].shape) not in (0, count_of(var.shape))
        and outputs.count(var) == 1
    }


def capacity_name(output: Var) -> str:
    """Of the size that its buffer has along the growing axis. Outputs of one length share it."""
    return f"room for {output.shape[output.axis]!r}"


def in_buffer(var: Var, output: Var) -> View:
    """The output or its input, as the leading corner of the buffer."""
    shape = list(output.shape)
    shape[output.axis] = symbol(capacity_name(output))
    return View(var, var.shape, dense_strides(tuple(shape)))

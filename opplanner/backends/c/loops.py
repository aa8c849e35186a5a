"""A `Loop` as C. Whatever its kind, one thread reduces one row at a time."""

from opplanner.backends.c.instructions import Row, Slot, write_element, write_row
from opplanner.backends.c.kernel import Kernel
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.steps import Kind, Loop
from opplanner.schedule.views import count_of, dense_strides


def write_loop(kernel: Kernel, step: Loop) -> None:
    axes = {"i": step.outer, "j": step.along, "k": step.inner}
    outer, along, inner = ([f"{name}{axis}" for axis in range(len(shape))] for name, shape in axes.items())
    counting = {instr.slot for instr in step.instrs if instr.op is Op.OFFSET}
    slots = [
        Slot(
            "" if slot in counting else kernel.pointer(view.base),
            kernel.index(view.offset, *zip(outer + along + inner, view.strides, strict=True)),
            any(stride != 0 for stride in view.strides[len(outer) :][: len(along)]),
            view.base in kernel.outputs,
        )
        for slot, view in enumerate(step.views)
    ]
    merged = [
        Instruction(Op.STORE, instr.dtype, (place,), instr.slot)
        for place, instr in enumerate(step.instrs)
        if instr.leaves_states
    ]
    with kernel.loops(outer + inner, step.outer + step.inner):
        if step.kind is Kind.POINTWISE:
            write_element(kernel, step.instrs, slots)
            return
        position = kernel.index(0, *zip(along, dense_strides(step.along), strict=True))
        row = Row(lambda: kernel.loops(along, step.along), position, count_of(step.along))
        write_row(kernel, [*step.instrs, *merged], slots, row)

"""A schedule as text, for people and for tests. It is not read back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from opplanner.ir import Prim, Var
from opplanner.ir.primitives import SOURCES
from opplanner.schedule.instructions import EFFECTS, Instruction, Op
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.schedule import Schedule
from opplanner.schedule.steps import (
    AttentionStep,
    ByteStep,
    DepthwiseStep,
    Epilogue,
    Loop,
    MatmulStep,
    OrderingStep,
    Step,
)
from opplanner.schedule.views import View
from opplanner.shapes import show_shape


def schedule_text(schedule: Schedule) -> str:
    """`%3` is the memory of a var, `%3[8, 1]+2` a view of it by strides and offset, and `r0` a register."""
    return "\n".join(_Printer().lines(schedule))


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Var, int] = {}

    def lines(self, schedule: Schedule) -> Iterator[str]:
        if schedule.setup:
            yield "setup"
            yield from (f"  {line}" for line in self.lines(schedule.setup))
            yield "  as " + ", ".join(map(self._name, schedule.setup.results))
        for var, elements, first, last, over in schedule.buffers:
            place = f" over {self._name(over)}" if over else ""
            yield f"buffer {self._name(var)}: {var.dtype}[{elements}] live {first}..{last}{place}"
        for number, step in enumerate(schedule.steps):
            head, *body = self._step(step)
            yield f"{number}: {step.kind} {head}"
            yield from (f"  {line}" for line in body)
        yield "return " + ", ".join(map(self._name, schedule.outputs))

    def _step(self, step: Step) -> Iterator[str]:
        if isinstance(step, Loop):
            axes = {"outer": step.outer, "along": step.along, "inner": step.inner}
            yield " ".join(f"{name}={show_shape(shape)}" for name, shape in axes.items() if shape) or "once"
            yield from self._body(step.instrs, [self._view(x, show_shape(x.strides)) for x in step.views])
            return
        if isinstance(step, OrderingStep):
            yield show_shape(step.reads[0].shape) + " test_overflow" * step.guards_overflow
            *operands, result = (self._view(x, show_shape(x.strides)) for x in (*step.reads, *step.writes))
            yield f"{result} = {step.prim} {', '.join(operands)}"
            return
        assert isinstance(step, MatmulStep | AttentionStep)
        sizes = " ".join(f"{name}={size}" for name, size in step.extent._asdict().items())
        if isinstance(step, MatmulStep):
            yield (
                sizes
                + " test_overflow" * step.guards_overflow
                + " block_weights" * bool(step.block_weights)
                + " depthwise" * isinstance(step, DepthwiseStep)
            )
            yield from self._body(step.right_tests, [self._matrices(step.right)])
            left = self._matrices(step.left)
            if isinstance(step, ByteStep) and step.zero:
                left = f"({left} - {self._view(step.zero, '[]')})"
            product = f"{left} @ {self._matrices(step.right)}"
        else:
            yield f"{sizes} width={step.width}"
            scores = f"{self._matrices(step.queries)} @ {self._matrices(step.keys)}"
            yield from self._epilogue(step.rows, scores, "weights")
            product = f"weights @ {self._matrices(step.values)}"
        yield from self._epilogue(step.epilogue, product, self._matrices(step.result))

    def _epilogue(self, epilogue: Epilogue, product: str, destination: str) -> Iterator[str]:
        yield from self._body(epilogue.instrs, [product, *map(self._matrices, epilogue.reads)])
        yield f"store r{epilogue.result}, {destination}"

    def _body(self, instrs: Sequence[Instruction], slots: Sequence[str]) -> Iterator[str]:
        for place, instr in enumerate(instrs):
            words = [f"r{operand}" for operand in instr.operands]
            if instr.slot >= 0:
                words.append(slots[instr.slot])
            if instr.op is Op.NUMBER:
                bits = np.array(instr.bits, f"u{instr.dtype.bits // 8}")
                words.append(str(bits.view(instr.dtype.numpy)[()]))
            if limits := instr.range:
                words.append(f"{limits.lo}..{limits.hi}" + " or not finite" * (not limits.finite))
            target = "" if instr.op in EFFECTS else f"r{place}: {instr.dtype} = "
            yield f"{target}{instr.op} {', '.join(words)}"

    def _matrices(self, matrices: Matrices) -> str:
        """Batch, rows and columns. Each is the `size:stride` of the axes that it walks."""
        groups = (matrices.batch, matrices.rows, matrices.columns)
        axes = (", ".join(f"{size}:{stride}" for size, stride in runs) or "1" for runs in groups)
        return self._view(matrices.view, f"[{' | '.join(axes)}]")

    def _view(self, view: View, strides: str) -> str:
        return self._name(view.base) + strides + (f"+{view.offset}" if view.offset != 0 else "")

    def _name(self, var: Var) -> str:
        """An input by its name, and the rest by order of appearance: a copy has no index of its own."""
        if var.prim is Prim.INPUT:
            return f"%{var.name}"
        number = self._numbers.setdefault(var, len(self._numbers))
        return f"%{number}<{var.prim}>" if var.prim in SOURCES else f"%{number}"

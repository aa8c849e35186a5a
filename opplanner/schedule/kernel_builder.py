"""Translates the vars of a fusion group, and their guards, to instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opplanner.ir import DType, Hazard, Prim, Var
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.instructions import Instruction, Op, is_number
from opplanner.schedule.steps import Epilogue, Extent
from opplanner.schedule.views import View


def epilogue_of(flow: Dataflow, members: Sequence[Var], extent: Extent) -> Epilogue:
    """`members` are a product and then vars that are pointwise or reduce its rows. The last is the result."""
    builder, product = KernelBuilder(flow, addressed=False), members[0]
    builder.places[product] = builder.add(Op.LOAD, product.dtype, slot=builder.slot(View.of(product)))
    for var in members[1:]:
        views, places = flow.reads(var), builder.places
        builder.compute(var, [places[v.base] if v.base in places else builder.load(v) for v in views])
    for var in members:
        builder.guard(var)
    result = builder.stored_form(members[-1], members[-1])
    reads = filter(None, map(extent.cut, list(builder.views)[1:]))
    return Epilogue(tuple(builder.instrs), tuple(reads), result)


class KernelBuilder:
    """Collects instructions, each once."""

    def __init__(self, flow: Dataflow, addressed: bool = True) -> None:
        self.flow = flow
        self.instrs: dict[Instruction, int] = {}
        self.views: dict[View, int] = {}
        self.places: dict[Var, int] = {}
        self._addressed = addressed  # whether the kernel can compute OFFSET

    def add(self, op: Prim | Op, dtype: DType, operands: tuple[int, ...] = (), **fields: Any) -> int:
        return self.instrs.setdefault(Instruction(op, dtype, operands, **fields), len(self.instrs))

    def slot(self, view: View) -> int:
        return self.views.setdefault(view, len(self.views))

    def load(self, view: View) -> int:
        base = view.base
        if is_number(base):
            bits = base.array.astype(base.dtype.numpy).reshape(1).view(f"u{base.dtype.bits // 8}")
            return self.add(Op.NUMBER, base.dtype, bits=int(bits[0]))
        op = Op.OFFSET if base.prim is Prim.IOTA and self._addressed else Op.LOAD
        return self.add(op, base.dtype, slot=self.slot(view))

    def compute(self, var: Var, operands: list[int]) -> None:
        if var.prim is Prim.RESHAPE:
            self.places[var] = operands[0]
            return
        op = Op.EXP_NONPOSITIVE if self.flow.is_exp_of_nonpositive(var) else var.prim
        self.places[var] = self.add(op, var.dtype, tuple(operands))
        if var.dtype.is_integer and Hazard.DIVISION_BY_ZERO in var.prim.risks.integer_faults:
            self.add(Op.TEST_DIVISOR, var.dtype, (operands[1],))

    def guard(self, var: Var) -> None:
        for test in self.flow.tests.get(var, ()):
            conditions = []
            for condition, holds in test.only_where:
                if (place := self.places.get(condition)) is not None:
                    conditions.append(place if holds else self.add(Prim.NOT, DType.BOOL, (place,)))
            self.add(test.op, var.dtype, (self.places[var], *conditions), range=test.range)

    def stored_form(self, var: Var, destination: Var) -> int:
        place = self.places[var]
        if destination not in self.flow.canonical:
            return place
        if Instruction(Op.TEST_FINITE, var.dtype, (place,)) in self.instrs:
            return place  # a NaN raises the flag, and then the outputs are not used
        return self.add(Op.CANONICAL, var.dtype, (place,))

"""From a group of vars to a step: instructions, and views over one set of axes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import REDUCTIONS
from opplanner.numerics.order import LANES
from opplanner.schedule.dataflow import COUNTING
from opplanner.schedule.fusion import Fusion, FusionGroup
from opplanner.schedule.instructions import Op
from opplanner.schedule.kernel_builder import KernelBuilder
from opplanner.schedule.steps import SHARED_HEIGHT, Kind, Loop, fields_of, tile_of
from opplanner.schedule.views import View, count_of
from opplanner.shapes import Size


def needs_memory(fusion: Fusion, group: FusionGroup, var: Var) -> list[View]:
    """The views that `var` reads from memory."""
    if var.prim is Prim.IOTA:
        return []
    table = fusion.table_of(var)
    return [view for view in fusion.flow.reads(var) if view is table or not _in_registers(group, view, var)]


def _in_registers(group: FusionGroup, view: View, consumer: Var) -> bool:
    return group.has_in_registers(view) and group.members[view.base] < group.members[consumer]


def loop_of(fusion: Fusion, group: FusionGroup, stored: Collection[Var]) -> Loop:
    flow, space = fusion.flow, group.space
    outer, along, inner = space.axes(group.cuts)
    axes = outer + along + inner
    builder = KernelBuilder(flow)
    writes: list[View] = []

    def aligned(view: View, is_result: bool = False) -> View:
        if count_of(view.shape) == space.count and not is_result:
            spread = view.reshape(axes)
            assert spread is not None
            return spread
        kept = view.reshape(outer + inner)
        assert kept is not None
        strides = kept.strides[: len(outer)] + (0,) * len(along) + kept.strides[len(outer) :]
        return replace(kept, shape=axes, strides=strides)

    def size(value: Size) -> int:
        if isinstance(value, int):
            return builder.add(Op.NUMBER, DType.I64, bits=value % 2**64)
        return builder.load(View(COUNTING, axes, (0,) * len(axes), value))

    def operand(view: View, user: Var) -> int:
        return builder.places[view.base] if _in_registers(group, view, user) else builder.load(aligned(view))

    def gather(var: Var) -> int:
        table, *indices = flow.reads(var)
        offset = size(0)
        for index, (length, stride) in zip(indices, flow.indexed_axes[var], strict=True):
            position = builder.add(Op.POSITION, DType.I64, (operand(index, var), size(length)))
            moved = builder.add(Prim.MUL, DType.I64, (position, size(stride)))
            offset = builder.add(Prim.ADD, DType.I64, (offset, moved))
        if table.base.prim is Prim.IOTA:
            return builder.add(Prim.ADD, DType.I64, (offset, builder.load(aligned(table))))
        return builder.add(Op.FETCH, var.dtype, (offset,), slot=builder.slot(aligned(table)))

    for var in group.members:
        if var.prim is Prim.IOTA:
            # Its own view is where it is stored, and a slot is either counted or addressed.
            builder.places[var] = builder.load(replace(aligned(View.of(var)), base=COUNTING))
        elif var.prim is Prim.GATHER:
            builder.places[var] = gather(var)
        elif var.prim in REDUCTIONS and space.kind is not Kind.ROWS:
            slot = builder.slot(aligned(View.of(var), is_result=True))
            builder.places[var] = builder.add(
                var.prim, var.dtype, (operand(flow.reads(var)[0], var),), slot=slot
            )
            states = (space.along // tile_of(var.prim) + 1) * fields_of(var.prim)
            if space.kind is Kind.COLUMNS and var.prim is not Prim.REDUCE_M2:
                states *= 1 + (LANES - 1) * flow.bounds.minimum(space.along // SHARED_HEIGHT, 1)
            writes.append(View(var, (states * count_of(var.shape),), (1,)))
        else:
            builder.compute(var, [operand(view, var) for view in flow.reads(var)])
    for var in group.members:
        builder.guard(var)
    for var in group.members:
        is_merged = var.prim in REDUCTIONS and space.kind is not Kind.ROWS
        if var in stored and fusion.producers[var] is group and not is_merged:
            writes.append(flow.destinations.get(var) or View.of(var))
            value = builder.stored_form(var, writes[-1].base)
            builder.add(Op.STORE, var.dtype, (value,), slot=builder.slot(aligned(writes[-1])))
    members, instrs, views = tuple(group.members), tuple(builder.instrs), tuple(builder.views)
    reads = tuple(views[instr.slot] for instr in instrs if instr.op in (Op.LOAD, Op.FETCH))
    longest = flow.bounds.interval(space.along)[1]
    return Loop(space.kind, members, reads, tuple(writes), instrs, views, outer, along, inner, longest)

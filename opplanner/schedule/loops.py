"""From a group of vars to a step: terms, and views over one set of axes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import REDUCTIONS
from opplanner.numerics.order import LANES, MOMENT_TILE, TILE
from opplanner.schedule.expressions import Op, Term, TermWriter
from opplanner.schedule.flow import COUNTING
from opplanner.schedule.grouping import Group, Grouping
from opplanner.schedule.spaces import Kind
from opplanner.schedule.step import Step
from opplanner.schedule.views import View, count_of
from opplanner.shapes import Shape, Size

SHARED_HEIGHT = 512
"""Columns at least this tall have room for a state for each lane, so that threads can share a tile."""


@dataclass(frozen=True, eq=False)
class Loop(Step):
    """Each of `views` has the axes `outer`, `along`, `inner`.

    A reduction with a slot leaves the states of its tiles there, as [tiles, fields, results]. A merge folds
    them into the first, which is then the result.
    """

    terms: tuple[Term, ...]
    views: tuple[View, ...]
    outer: Shape
    along: Shape
    inner: Shape
    longest: int  # the most elements along


def tile_of(prim: Prim | Op) -> int:
    return MOMENT_TILE if prim is Prim.REDUCE_M2 else TILE


def fields_of(prim: Prim | Op) -> int:
    """How many numbers make the state of a tile: M2, mean and count, or just the result."""
    return 3 if prim is Prim.REDUCE_M2 else 1


def needs_memory(grouping: Grouping, group: Group, var: Var) -> list[View]:
    """The views that `var` reads from memory."""
    if var.prim is Prim.IOTA:
        return []
    table = grouping.table_of(var)
    return [view for view in grouping.flow.reads(var) if view is table or not _is_at_hand(group, view, var)]


def _is_at_hand(group: Group, view: View, reader: Var) -> bool:
    return group.has_at_hand(view) and group.members[view.base] < group.members[reader]


def loop_of(grouping: Grouping, group: Group, stored: Collection[Var]) -> Loop:
    flow, space = grouping.flow, group.space
    outer, along, inner = space.axes(group.cuts)
    axes = outer + along + inner
    writer = TermWriter(flow)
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
            return writer.add(Term(Op.NUMBER, DType.I64, bits=value % 2**64))
        return writer.load(View(COUNTING, axes, (0,) * len(axes), value))

    def operand(view: View, reader: Var) -> int:
        return writer.places[view.base] if _is_at_hand(group, view, reader) else writer.load(aligned(view))

    def gather(var: Var) -> int:
        table, *indices = flow.reads(var)
        offset = size(0)
        for index, (length, stride) in zip(indices, flow.indexed_axes[var], strict=True):
            position = writer.add(Term(Op.POSITION, DType.I64, (operand(index, var), size(length))))
            moved = writer.add(Term(Prim.MUL, DType.I64, (position, size(stride))))
            offset = writer.add(Term(Prim.ADD, DType.I64, (offset, moved)))
        if table.base.prim is Prim.IOTA:
            return writer.add(Term(Prim.ADD, DType.I64, (offset, writer.load(aligned(table)))))
        return writer.add(Term(Op.FETCH, var.dtype, (offset,), writer.slot(aligned(table))))

    for var in group.members:
        if var.prim is Prim.IOTA:
            writer.places[var] = writer.load(aligned(View.of(var)))
        elif var.prim is Prim.GATHER:
            writer.places[var] = gather(var)
        elif var.prim in REDUCTIONS and space.kind is not Kind.ROWS:
            slot = writer.slot(aligned(View.of(var), is_result=True))
            writer.places[var] = writer.add(
                Term(var.prim, var.dtype, (operand(flow.reads(var)[0], var),), slot)
            )
            states = (space.along // tile_of(var.prim) + 1) * fields_of(var.prim)
            if space.kind is Kind.COLUMNS and var.prim is not Prim.REDUCE_M2:
                states *= 1 + (LANES - 1) * flow.bounds.minimum(space.along // SHARED_HEIGHT, 1)
            writes.append(View(var, (states * count_of(var.shape),), (1,)))
        else:
            writer.compute(var, [operand(view, var) for view in flow.reads(var)])
    for var in group.members:
        writer.guard(var)
    for var in group.members:
        is_merged = var.prim in REDUCTIONS and space.kind is not Kind.ROWS
        if var in stored and grouping.homes[var] is group and not is_merged:
            writes.append(flow.destinations.get(var) or View.of(var))
            value = writer.stored_form(var, writes[-1].base)
            writer.add(Term(Op.STORE, var.dtype, (value,), writer.slot(aligned(writes[-1]))))
    views = tuple(writer.views)
    reads = tuple(views[term.slot] for term in writer.terms if term.op in (Op.LOAD, Op.FETCH))
    longest = flow.bounds.interval(space.along)[1]
    return Loop(
        space.kind,
        tuple(group.members),
        reads,
        tuple(writes),
        tuple(writer.terms),
        views,
        outer,
        along,
        inner,
        longest,
    )

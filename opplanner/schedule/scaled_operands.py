"""Scales a product's right operand before it is transposed or repeated, so that both stay views.

torch exports an attention's keys so: repeated for each group of heads, transposed, and then scaled.
"""

from __future__ import annotations

from dataclasses import replace

from opplanner.ir import Prim, Var, faults_of
from opplanner.ir.primitives import POINTWISE
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.views import View, dense_strides


def scale_before_views(flow: Dataflow) -> None:
    products = (var for var in flow.vars if var.prim is Prim.MATMUL and var not in flow.depthwise)
    flow.reroute({var: reads for product in products for var, reads in _new_reads(flow, product).items()})


def _new_reads(flow: Dataflow, product: Var) -> dict[Var, tuple[View, ...]]:
    left, right = flow.reads(product)
    scaled = right.base
    if scaled.prim not in POINTWISE or faults_of(scaled) or not _serves_only(flow, scaled, product):
        return {}
    moving = [view for view in flow.reads(scaled) if not view.is_uniform]
    if len(moving) != 1 or moving[0].base.is_constant:
        return {}
    turned, copy = moving[0], moving[0].base
    is_repeated = (
        copy.prim is Prim.RESHAPE and _serves_only(flow, copy, scaled) and flow.reads(copy)[0].is_broadcast
    )
    if right.is_whole and right.shape == turned.shape:
        right = turned
    elif not (is_repeated and turned.is_whole):  # or else it is scaled in the order of the copy's memory
        return {}
    source = flow.reads(copy)[0] if is_repeated else turned
    axes = [axis for axis, size in enumerate(source.shape) if size != 1 and source.strides[axis] != 0]
    order = sorted(axes, key=lambda axis: axis == source.innermost_axis)
    if order == axes and not source.is_broadcast:
        return {}
    compact = source.transpose(tuple(order))
    early, strides = (
        replace(scaled, shape=compact.shape),
        dict(zip(order, dense_strides(compact.shape), strict=True)),
    )
    spread = View(early, source.shape, tuple(strides.get(axis, 0) for axis in range(len(source.shape))))
    reads = tuple(
        compact if view is turned else replace(view, shape=compact.shape, strides=(0,) * len(order))
        for view in flow.reads(scaled)
    )
    if not is_repeated:
        return {early: reads, product: (left, spread)}
    repeated = replace(copy, dtype=scaled.dtype)
    return {early: reads, repeated: (spread,), product: (left, replace(right, base=repeated))}


def _serves_only(flow: Dataflow, var: Var, user: Var) -> bool:
    is_kept = var in flow.tests or var in flow.live_out
    return flow.computes(var) and flow.consumers[var] == [user] and not is_kept

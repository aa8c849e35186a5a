"""Lets a quantized product read its left operand as the bytes that it was widened from."""

from __future__ import annotations

from dataclasses import replace

from opplanner.ir import DType, Prim, Var
from opplanner.schedule.block_weights import is_plain_constant
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.matmul_layout import operand_of
from opplanner.schedule.views import View


def read_bytes(flow: Dataflow) -> set[Var]:
    """The products (i32(bytes) − zero) · weights. Each now reads bytes, weights and its zero, if any."""
    products = {var: reads for var in flow.vars if (reads := _byte_reads(flow, var))}
    flow.reroute(products)
    for base in {weights.base for _, weights, *_ in products.values()}:
        if products.keys() >= set(flow.consumers[base]):
            flow.folded.pop(base, None)  # packing forms them one at a time
    return set(products)


def _byte_reads(flow: Dataflow, product: Var) -> tuple[View, ...]:
    if (product.prim, product.dtype) != (Prim.MATMUL, DType.I32) or product in flow.tests:
        return ()
    left, right = flow.reads(product)
    is_fixed = all(isinstance(x, int) for x in (*right.shape[-2:], *right.strides, right.offset))
    is_matrix = is_fixed and operand_of(right).is_shared and right.shape[-1] != 1
    if not (is_matrix and flow.is_known(right) and is_plain_constant(right.base)):
        return ()
    wide, zeros = left.base, []
    if wide.prim is Prim.SUB and flow.computes(wide):
        whole, zero = flow.reads(wide)
        if not (whole.is_whole and zero.is_uniform):
            return ()
        wide, zeros = whole.base, [replace(zero, shape=(), strides=())]
    if wide.prim is not Prim.CAST or not flow.computes(wide) or operand_of(left).column_stride != 1:
        return ()
    (narrow,) = flow.reads(wide)
    if narrow.dtype not in (DType.I8, DType.U8) or not narrow.is_whole:
        return ()
    return replace(left, base=narrow.base), right, *zeros

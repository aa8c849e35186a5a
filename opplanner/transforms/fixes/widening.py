"""Computes a region of a graph in a wider dtype, and casts back only at its edge."""

from typing import Any

from opplanner import ops
from opplanner.graph.nodes import Node
from opplanner.ir import DType
from opplanner.transforms.match import Match
from opplanner.transforms.rewriting import EVERY_NODE, Rewrite

WIDER = {
    **dict.fromkeys((DType.F16, DType.BF16), DType.F32),
    DType.F32: DType.F64,
    **dict.fromkeys((DType.I8, DType.U8, DType.I16, DType.U16), DType.I32),
    **dict.fromkeys((DType.I32, DType.U32), DType.I64),
}
# These mean the same in a wider dtype, as a shift does not, and other runtimes have them in f64 and i64.
_ARITHMETIC = frozenset(
    """add subtract multiply divide remainder negate abs minimum maximum clip sqrt reciprocal power matmul
    gemm cumsum reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_sum_square reduce_l1 reduce_l2
    reduce_variance sum_all mean_all equal less less_equal greater greater_equal""".split()  # noqa: SIM905
)


def can_widen(node: Node, narrow: DType) -> bool:
    return narrow.is_half or node.operator.name in _ARITHMETIC or node.operator.floats == "stored"


def widening(narrow: DType) -> Rewrite:
    wide = WIDER[narrow]

    def widened(m: Match) -> Any:
        if m.dtype is None:
            return None
        inputs = [
            m.cast(m.converted(x), wide) if x is not None and x.dtype == narrow else x for x in m.inputs
        ]
        if m.node.operator is ops.cast and inputs[0] is not None and m.dtype in (narrow, wide):
            return m.cast(inputs[0], wide)
        return m.applied_to(*inputs)

    return Rewrite(f"{wide} in place of {narrow}", EVERY_NODE, widened)

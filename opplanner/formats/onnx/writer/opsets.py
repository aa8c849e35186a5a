"""Which opset a graph is written in, and which nodes can be in half precision there."""

from collections.abc import Collection, Mapping

from opplanner.formats.onnx.calls import opsets_of
from opplanner.formats.onnx.functions import schema_of
from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.writer.counterparts import rows_for, takes
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import DType

OPSET = 21
BF16_OPSET = 22  # from which nearly every operator takes bf16
_LAST_OPSET = 24  # for an operator that came later than `OPSET`; runtimes trail ONNX by some versions


def own_opset(graph: NodeGraph) -> int | None:
    """That of the model that the graph came from."""
    return opsets_of(graph.origin.model.opset_import).get("") if isinstance(graph.origin, Origin) else None


def new_opset(graph: NodeGraph) -> int:
    def first(operator: str) -> int:
        opsets, rows = range(OPSET, _LAST_OPSET + 1), rows_for(operator)
        return next(
            (x for x in opsets for name, rule in rows if x >= rule.since and schema_of(name, x)), OPSET
        )

    dtypes = (
        *(source.dtype for source in graph.inputs.values()),
        *(DType.of(constant.array) for constant in graph.constants.values()),
        *(node.attributes.get("to") for node in graph.nodes.values()),
    )
    operators = {node.operator.name for node in graph.nodes.values()}
    return max([BF16_OPSET if DType.BF16 in dtypes else OPSET, *map(first, operators)])


def has_half_form(node: Node, dtypes: Mapping[str, DType], half: DType, opset: int) -> bool:
    inputs = [half if dtypes.get(name) is DType.F32 else dtypes.get(name) for name in node.inputs]
    if rows := rows_for(node.operator.name):
        return any(takes(op_type, opset, inputs) for op_type, _ in rows)
    return node.operator.floats == "stored"  # the primitives of any other would cast to f32 and back


def opset_for_half(
    graph: NodeGraph, dtypes: Mapping[str, DType], half: DType, products: Collection[str]
) -> int:
    """A model keeps its opset unless that has no bf16 for its `products`, or none at all."""
    own, nodes = own_opset(graph), [graph.nodes[name] for name in products if name in graph.nodes]
    later = max(new_opset(graph), BF16_OPSET if half is DType.BF16 else OPSET)
    if own is None or not takes("Cast", own, [half]):
        return later
    gains = (has_half_form(x, dtypes, half, later) and not has_half_form(x, dtypes, half, own) for x in nodes)
    return later if any(gains) else own

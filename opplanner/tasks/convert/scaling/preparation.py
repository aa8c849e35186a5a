"""What is recognised in the float graph first: norms that are spelt out, and sums of a softmax."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opplanner import ops
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import Array, DType, Prim, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.planner.programs import constant_value


def exact_constant(program: Program, name: str) -> Array | None:
    """A value that is known before any run. A float must be stored, and at most moved or cast since."""
    var = program.values[name]
    return constant_value(var) if not var.dtype.is_float or _is_stored(var) else None


def _is_stored(var: Var) -> bool:
    if var.prim is Prim.CAST and not var.dtype.holds((source := var.operands[0]).dtype):
        if source.prim is not Prim.CONSTANT or source.dtype is DType.F64:
            return False
        return np.array_equal(source.array.astype(var.dtype.numpy).astype(source.array.dtype), source.array)
    if var.prim in VIEWS or var.prim in (Prim.CAST, Prim.CONCAT):
        return all(map(_is_stored, var.operands))
    return _is_stored(var.operands[0]) if var.prim is Prim.GATHER else var.prim is Prim.CONSTANT


def _axes_of(program: Program, reduction: Node) -> list[int]:
    """In order, if the node names them."""
    inputs, rank = reduction.inputs, len(program.values[reduction.inputs[0]].shape)
    given = exact_constant(program, inputs[1]) if any(inputs[1:]) else reduction.attributes["axes"]
    return [] if given is None else sorted({int(axis) % rank for axis in np.ravel(given)})


def with_norms_fused(graph: NodeGraph, program: Program) -> NodeGraph:
    """x / √(mean(x²) + epsilon) and x / max(‖x‖, epsilon) have ranges that their steps do not show."""
    producers = {
        name: graph.nodes[node] for name, node in graph.dataflow.producers.items() if node in program.nodes
    }

    def made_by(value: str, *operators: str) -> Node | None:
        while (node := producers.get(value)) and node.operator.name in ("cast", "cast_like", "identity"):
            if not program.values[value].dtype.is_float:
                return None
            value = node.inputs[0]
        return (
            node
            if node and node.operator.name in operators and program.values[value].dtype.is_float
            else None
        )

    def number(value: str) -> float | None:
        array = exact_constant(program, value)
        return float(array.item()) if array is not None and array.size == 1 and array.ndim <= 1 else None

    def base(value: str, exponent: float, operator: str) -> str | None:
        node = made_by(value, operator, "power")
        return (
            node.inputs[0]
            if node and (node.operator is not ops.power or number(node.inputs[1]) == exponent)
            else None
        )

    def under_root(node: Node) -> Iterator[tuple[str, str | None]]:
        """Each way to read the node as x / √v."""
        if node.operator is ops.divide:
            yield node.inputs[0], base(node.inputs[1], 0.5, "sqrt")
        for x, factor in (node.inputs, node.inputs[::-1]) if node.operator is ops.multiply else ():
            yield x, base(factor, -0.5, "rsqrt")
            quotient = made_by(factor, "divide")
            root = (
                quotient.inputs[1]
                if quotient and number(quotient.inputs[0]) == 1
                else base(factor, -1, "reciprocal")
            )
            yield x, root and base(root, 0.5, "sqrt")

    def first_axis(value: str, x: str) -> int | None:
        """If the value is the mean of x² from some axis on."""
        if not (node := made_by(value, "reduce_mean")) or not node.attributes["keepdims"]:
            return None
        square = made_by(node.inputs[0], "multiply")
        factors = square.inputs if square else [base(node.inputs[0], 2, "square")]
        if not all(name and program.values[name] is program.values[x] for name in factors):
            return None
        rank, axes = len(program.values[x].shape), _axes_of(program, node)
        return axes[0] if axes and axes == list(range(axes[0], rank)) else None

    def unit_length(node: Node) -> dict[str, float] | None:
        """The attributes of l2_normalize, if the node is x / max(‖x‖, epsilon)."""
        x, divisor = node.inputs
        if (spread := made_by(divisor, "expand")) and program.values[x].shape == program.values[
            divisor
        ].shape:
            divisor = spread.inputs[0]
        floored = made_by(divisor, "clip", "maximum")
        if not floored or len(given := [*filter(None, floored.inputs)]) != 2 or floored.inputs[1] != given[1]:
            return None
        norm, epsilon = made_by(given[0], "reduce_l2"), number(given[1]) or 0
        if (
            not norm
            or not norm.attributes["keepdims"]
            or program.values[norm.inputs[0]] is not program.values[x]
        ):
            return None
        axes = _axes_of(program, norm)
        return {"axis": axes[0], "epsilon": epsilon} if len(axes) == 1 and 1e-15 <= epsilon <= 1e15 else None

    fused = graph.copy()
    for node in producers.values():
        if node.operator is ops.divide and (found := unit_length(node)):
            attributes = ops.l2_normalize.check_attributes(found)
            fused.replace(
                replace(node, operator=ops.l2_normalize, inputs=node.inputs[:1], attributes=attributes)
            )
        for x, variance in under_root(node):
            padded = made_by(variance or "", "add")
            for mean, term in (padded.inputs, padded.inputs[::-1]) if padded else ():
                if (axis := first_axis(mean, x)) is not None and 0 < (epsilon := number(term) or 0) <= 1e38:
                    attributes = ops.rms_norm.check_attributes({"axis": axis, "epsilon": epsilon})
                    fused.replace(replace(node, operator=ops.rms_norm, inputs=(x,), attributes=attributes))
    return fused


def sums_to_one(graph: NodeGraph, program: Program, node: Node) -> bool:
    """Whether it sums a softmax along that one's axis, as scikit-learn's classifiers do last."""
    if node.operator not in (ops.reduce_sum, ops.reduce_l1):
        return False
    var = program.values[node.inputs[0]]
    source = graph.dataflow.producer(node.inputs[0])
    while source and source.operator in (ops.identity, ops.cast) and program.values[source.inputs[0]] is var:
        source = graph.dataflow.producer(source.inputs[0])
    if source is None or source.operator is not ops.softmax:
        return False
    axis = source.attributes["axis"] % len(var.shape)
    is_filled = program.bounds.interval(var.shape[axis])[0] > 0
    return is_filled and _axes_of(program, node) == [axis]

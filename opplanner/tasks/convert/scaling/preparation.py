"""What is recognised in the float graph first: norms that are spelt out, and leaky ReLUs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opplanner import ops
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import Array, DType, Prim, Program
from opplanner.ir.primitives import VIEWS
from opplanner.planner.programs import constant_value


def exact_constant(program: Program, name: str) -> Array | None:
    """A value that is known before any run. A float must be stored, and at most moved or cast since."""
    source = var = program.values[name]
    while var.dtype.is_float and (source.prim in VIEWS or source.prim is Prim.CAST):
        if not source.dtype.holds(source.operands[0].dtype) and source.prim is Prim.CAST:
            if source.operands[0].prim is not Prim.CONSTANT or source.operands[0].dtype is DType.F64:
                return None
            given = source.operands[0].array
            if not np.array_equal(given.astype(source.dtype.numpy).astype(given.dtype), given):
                return None
        source = source.operands[0]
    return constant_value(var) if source.prim is Prim.CONSTANT or not var.dtype.is_float else None


def with_norms_fused(graph: NodeGraph, program: Program) -> NodeGraph:
    """x / √(mean(x²) + epsilon) becomes rms_norm, since the ranges of its steps say nothing of its own."""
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
        given = exact_constant(program, node.inputs[1]) if any(node.inputs[1:]) else node.attributes["axes"]
        if given is None or not all(name and program.values[name] is program.values[x] for name in factors):
            return None
        rank = len(program.values[x].shape)
        axes = sorted({int(axis) % rank for axis in np.ravel(given)})
        return axes[0] if axes and axes == list(range(axes[0], rank)) else None

    fused = graph.copy()
    for node in producers.values():
        for x, variance in under_root(node):
            padded = made_by(variance or "", "add")
            for mean, term in (padded.inputs, padded.inputs[::-1]) if padded else ():
                if (axis := first_axis(mean, x)) is not None and 0 < (epsilon := number(term) or 0) <= 1e38:
                    attributes = ops.rms_norm.check_attributes({"axis": axis, "epsilon": epsilon})
                    fused.replace(replace(node, operator=ops.rms_norm, inputs=(x,), attributes=attributes))
    return fused


def with_leaks_summed(graph: NodeGraph, program: Program) -> NodeGraph:
    """where(x < 0, slope·x, x) becomes relu(x) + slope·min(x, 0), in which no rounding flips a choice."""
    summed = graph
    for node in graph.nodes.values():
        if (
            node.operator is ops.where
            and node.name in program.nodes
            and (leak := _leak(graph, program, node))
        ):
            x, zero, slope = leak
            above, below, leaked = names = [f"{node.name}/{part}" for part in ("above", "below", "leaked")]
            if any(name in graph.values or name in graph.nodes or name in graph.outputs for name in names):
                continue
            summed = graph.copy() if summed is graph else summed
            steps = (ops.maximum, (x, zero)), (ops.minimum, (x, zero)), (ops.multiply, (below, slope))
            for name, (operator, inputs) in zip(names, steps, strict=True):
                summed.add(Node(name, operator, inputs, (name,), place=node.place))
            summed.replace(replace(node, operator=ops.add, inputs=(above, leaked)))
    return summed


def _leak(graph: NodeGraph, program: Program, selection: Node) -> tuple[str, str, str] | None:
    """x, its 0 and the slope."""
    test, (negative, positive) = graph.dataflow.producer(selection.inputs[0]), selection.inputs[1:]
    if test is None or not test.operator.name.startswith(("less", "greater")) or not test.operator.is_shipped:
        return None
    if test.operator.name.startswith("greater"):
        negative, positive = positive, negative
    (x, zero), scaled = test.inputs, graph.dataflow.producer(negative)
    if x != positive or scaled is None or scaled.operator is not ops.multiply or x not in scaled.inputs:
        return None
    if not program.values[x].dtype.is_float or (threshold := exact_constant(program, zero)) is None:
        return None
    return None if threshold.any() else (x, zero, scaled.inputs[scaled.inputs[0] == x])

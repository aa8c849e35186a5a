"""where(x < 0, f(x), g(x)) becomes f(min(x, 0)) + g(max(x, 0)) if both are 0 at 0, as in ELU and leaky ReLU.

No rounding can then flip a choice, and neither side has to fit i64 where it is not taken.
"""

from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from opplanner import ops
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import Array, Program
from opplanner.tasks.convert.scaling.preparation import exact_constant

_AT_ZERO = {"exp": 1, "expm1": 0, "log1p": 0, "tanh": 0, "erf": 0, "sin": 0, "relu": 0, "abs": 0, "negate": 0}
_ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
_MOST_STEPS = 8


def with_kinks_summed(graph: NodeGraph, program: Program) -> NodeGraph:
    summed, names = graph, Names([*graph.values, *graph.nodes, *graph.outputs])
    for node in graph.nodes.values():
        if node.operator is not ops.where or node.name not in program.nodes:
            continue
        test = graph.dataflow.producer(node.inputs[0])
        if test is None or test.operator not in (ops.less, ops.less_equal, ops.greater, ops.greater_equal):
            continue
        x, zero = test.inputs
        if not program.values[x].dtype.is_float or (threshold := exact_constant(program, zero)) is None:
            continue
        sides = [_steps(graph, program, x, side) for side in node.inputs[1:]]
        if threshold.any() or None in sides:
            continue
        summed, results = graph.copy() if summed is graph else summed, []
        clamps = (ops.minimum, ops.maximum)[:: 1 if test.operator in (ops.less, ops.less_equal) else -1]
        for side, steps, clamp in zip(node.inputs[1:], sides, clamps, strict=True):
            renamed: dict[str, str] = {}
            for step in (Node("", clamp, (x, zero), (x,), place=node.place), *(steps or ())):
                name = names.fresh(f"{node.name}/{step.operator.name}")
                inputs = tuple(renamed.get(value, value) for value in step.inputs)
                summed.add(replace(step, name=name, inputs=inputs, outputs=(name,)))
                renamed[step.outputs[0]] = name
            results.append(renamed.get(side, side))
        summed.replace(replace(node, operator=ops.add, inputs=tuple(results)))
    return summed


def _steps(graph: NodeGraph, program: Program, x: str, result: str) -> list[Node] | None:
    """The nodes from `x` to `result`, if those are pointwise and give exactly 0 for an x of 0."""
    steps: list[Node] = []

    @cache
    def at_zero(name: str, depth: int) -> Array | None:
        if name == x:
            return np.array([Fraction(0)])
        if (constant := exact_constant(program, name)) is not None:
            is_usable = constant.size <= 2**16 and np.isfinite(constant).all()
            return (
                np.vectorize(Fraction, [object])(np.atleast_1d(constant).astype(float)) if is_usable else None
            )
        node = graph.dataflow.producer(name)
        if node is None or not depth or not node.operator.is_shipped:
            return None
        kind = node.operator.name
        if kind not in _ARITHMETIC and kind not in _AT_ZERO:
            return None
        operands = [y for value in node.inputs if (y := at_zero(value, depth - 1)) is not None]
        if len(operands) < len(node.inputs) or (kind == "divide" and not operands[1].all()):
            return None
        if node not in steps:
            steps.append(node)
        if kind in _AT_ZERO:
            return None if operands[0].any() else operands[0] + _AT_ZERO[kind]
        return np.asarray(_ARITHMETIC[kind](*operands))

    value = at_zero(result, _MOST_STEPS)
    return steps if value is not None and not value.any() else None

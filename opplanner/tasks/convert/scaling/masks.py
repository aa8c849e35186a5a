"""Huge constants that only mask the scores of a softmax, and when it changes nothing to saturate them.

Let each score be an ordinary part plus a whole multiple of one huge number. Softmax then gives all weight to
the extreme multiple, and shares it by the ordinary parts, whatever that number is.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opplanner import ops
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import Array, Program
from opplanner.tasks.convert.scaling.rules import MOVES

SATURATED = 2.0**36
_ORDINARY = SATURATED / 8
_SELECTING = MOVES | {"maximum", "minimum", "cast", "cast_like"}


class Masks:
    def __init__(self, graph: NodeGraph, program: Program) -> None:
        self._graph, self._program = graph, program
        self.saturated: list[str] = []
        self.huge: set[float] = set()
        self._ordinary: dict[str, float] = {}  # of each masked value: bounds its ordinary part

    def saturate(self, name: str, array: Array) -> Array | None:
        """None unless all that the constant does is to end up in the scores of a softmax."""
        reached = {name}
        for node in self._graph.dataflow.needed_for(self._graph.outputs.values()):
            if not reached.isdisjoint(node.inputs) and node.operator not in (ops.softmax, ops.shape_of):
                if node.operator.name not in _SELECTING | {"add", "subtract", "multiply"}:
                    return None
                reached.update(filter(None, node.outputs))
        if any(
            x in self._graph.outputs.values() or not self._program.values[x].dtype.is_float for x in reached
        ):
            return None
        is_huge = abs(array) > SATURATED
        self.saturated.append(name)
        self.huge.update(abs(array[is_huge]).tolist())
        self._ordinary[name] = float(abs(array[~is_huge]).max(initial=0))
        return np.asarray(np.clip(array, -SATURATED, SATURATED))

    def __contains__(self, value: str) -> bool:
        return value in self._ordinary

    def follow(
        self, node: Node, floats: Sequence[str], size: Callable[[str], float], is_whole: Callable[[str], bool]
    ) -> None:
        """`size` bounds the real magnitude of each of the node's `floats`."""
        if node.operator in (ops.softmax, ops.shape_of) or not any(name in self for name in floats):
            return
        parts = [self._ordinary[name] if name in self else size(name) for name in floats]
        if node.operator.name in _SELECTING:
            ordinary = max(parts)
        elif node.operator is not ops.multiply:
            ordinary = sum(parts)
        elif any(name not in self and is_whole(name) for name in floats):
            ordinary = math.prod(parts)
        else:
            ordinary = math.inf
        ordinary = ordinary if all(part <= _ORDINARY for part in parts) else math.inf
        for name in node.outputs:
            self._ordinary.setdefault(name, ordinary)

    def is_harmless(self, scores: str) -> bool:
        return len(self.huge) == 1 and self._ordinary[scores] <= _ORDINARY

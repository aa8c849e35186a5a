"""The graph that an ONNX model is being turned into."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.storage import Tensors
from opplanner.formats.tensors.snapshot import frozen
from opplanner.graph.expansion import Expansion
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.graph.operator import find_operator
from opplanner.ir import Array, Builder, Tensor
from opplanner.planner.programs import constant_value


class Assembly:
    def __init__(self, graph: NodeGraph, tensors: Tensors, values: Names, nodes: Names) -> None:
        self.graph, self.tensors, self.values, self.nodes = graph, tensors, values, nodes
        self.narrow: dict[str, int] = {}  # ONNX's element type of each value that a wider dtype holds
        # Adds the calls of a subgraph to another assembly. The reader sets it.
        self.translate: Callable[[Assembly, list[Call]], None] | None = None
        self._untyped = deque[Input | Constant | Node]()
        self._typed = Expansion(Builder(resolver=constant_value))

    def add(self, part: Input | Constant | Node) -> None:
        """Each part comes after those that it reads."""
        if isinstance(part, Constant):
            part = replace(part, array=frozen(part.array))
        self.graph.add(part)
        self._untyped.append(part)

    def node(
        self, call: Call, operator: str, inputs: Sequence[str], outputs: Sequence[str], /, **given: Any
    ) -> None:
        """The node that stands for `call`, under its name."""
        self._node(call.name, operator, inputs, outputs, given)

    def step(
        self, call: Call, operator: str, inputs: Sequence[str], outputs: Sequence[str] = (), /, **given: Any
    ) -> str:
        """A further node that `call` needs. Gives its first output."""
        name = self.nodes.fresh(f"{call.name}/{operator}")
        outputs = outputs or [self.values.fresh(name)]
        self._node(name, operator, inputs, outputs, given)
        return outputs[0]

    def constant(self, call: Call, role: str, array: Array) -> str:
        name = self.values.fresh(f"{call.name}/{role}")
        self.add(Constant(name, array))
        return name

    def typed(self, name: str) -> Tensor | None:
        """The dtype and shape of a value, unless only a run can tell. Most models never ask."""
        while self._untyped and name not in self._typed.values:
            match self._untyped.popleft():
                case Input() as source:
                    self._typed.add_input(source)
                case Constant() as constant:
                    self._typed.add_constant(constant)
                case Node() as node:
                    self._typed.add_node(node)
        return self._typed.values.get(name)

    def _node(
        self, name: str, called: str, inputs: Sequence[str], outputs: Sequence[str], given: dict[str, Any]
    ) -> None:
        operator = find_operator(called)
        self.add(Node(name, operator, tuple(inputs), tuple(outputs), operator.check_attributes(given)))

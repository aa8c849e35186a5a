"""The graph that the builder, YAML files and ONNX files all give. Users hold it through a `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opplanner.claims.spec import Spec
from opplanner.graph.dataflow import Dataflow
from opplanner.graph.expansion import Expansion
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.graph.unread import Unread
from opplanner.ir import Builder, DType, Resolver
from opplanner.support.errors import Error
from opplanner.support.file_errors import located

MAX_NODES = 2_000_000


class NodeGraph:
    """Named inputs and constants, nodes that apply operators to them, and named outputs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: dict[str, Input] = {}
        self.constants: dict[str, Constant] = {}
        self.nodes: dict[str, Node] = {}  # in any order
        self.outputs: dict[str, str] = {}  # the value behind each output
        self.values: set[str] = set()  # the names of inputs, constants and nodes' results
        self.spec = Spec()  # what `check` and `plan` start from
        self.origin: object = None  # what the reader of its file kept, so that writing can patch that file
        self.unread: tuple[Unread, ...] = ()
        self.gradient_rules = "exact"  # what `grad` takes by default
        self._typed: Expansion | None = None
        self._dataflow: Dataflow[Node] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"origin": None, "_typed": None, "_dataflow": None}

    @property
    def dataflow(self) -> Dataflow[Node]:
        """Built on first use after a change, since a node may be added before its producers."""
        if self._dataflow is None:
            self._dataflow = Dataflow(self.nodes.values(), {*self.inputs, *self.constants})
        return self._dataflow

    def add(self, part: Input | Constant | Node) -> None:
        """Nodes may come in any order: they are typed when the graph is planned."""
        names = [name for name in part.outputs if name] if isinstance(part, Node) else [part.name]
        place = None if isinstance(part, Constant) else part.place
        for name in names:
            if not isinstance(name, str) or not name:
                raise Error(
                    "bad-graph", f"A value cannot be called {name!r}.", "Name it by a string.", place=place
                )
            if name in self.values or names.count(name) > 1 or self.outputs.get(name, name) != name:
                raise Error(
                    "duplicate-name", f"The name {name!r} is taken.", "Rename one of them.", place=place
                )
        if isinstance(part, Node):
            if part.name in self.nodes:
                raise Error("duplicate-name", "Two nodes have this name.", "Rename one.", part.name, place)
            if len(self.nodes) >= MAX_NODES:
                raise Error("limit-exceeded", f"The graph has more than {MAX_NODES} nodes.", "Split it.")
            self.nodes[part.name] = part
            self._typed = None
        elif isinstance(part, Input):
            with located(place):
                part.dtype.check_scale(part.scale, part.name)
            self.inputs[part.name] = part
            if self._typed:
                self._typed.add_input(part)
        else:
            DType.of(part.array).check_scale(part.scale, part.name)
            self.constants[part.name] = part
            if self._typed:
                self._typed.add_constant(part)
        self.values.update(names)
        self._dataflow = None

    def remove(self, name: str) -> None:
        """Drop a node and its results."""
        self.values.difference_update(self.nodes.pop(name).outputs)
        self._typed = self._dataflow = None

    def replace(self, node: Node) -> None:
        """Put `node` where the node of its name stands. Both have the same outputs."""
        assert node.outputs == self.nodes[node.name].outputs
        self.nodes[node.name] = node
        self._typed = self._dataflow = None

    def copy(self) -> NodeGraph:
        copy = NodeGraph(self.name)
        copy.inputs, copy.constants, copy.nodes = dict(self.inputs), dict(self.constants), dict(self.nodes)
        copy.outputs, copy.spec, copy.values = dict(self.outputs), self.spec, set(self.values)
        copy.origin, copy.unread, copy.gradient_rules = self.origin, self.unread, self.gradient_rules
        return copy

    def require_whole(self) -> None:
        """Only `check` takes a graph with nodes that could not be read."""
        for unread in self.unread:
            fix = "--allow-unsupported is for check alone. Keep a part without this node with --only OUTPUT."
            raise Error("unsupported-operator", unread.reason, fix, unread.name)

    def expanded(
        self, builder: Builder, wanted: Iterable[str], sizes: Mapping[str, int] | None = None
    ) -> Expansion:
        """The nodes that the `wanted` values need, as primitives."""
        nodes = self.dataflow.needed_for(wanted)
        expansion = Expansion(builder)
        for source in self.inputs.values():
            expansion.add_input(source, sizes)
        for constant in self.constants.values():
            expansion.add_constant(constant)
        for node in nodes:
            expansion.add_node(node)
        return expansion

    def types(self, resolver: Resolver | None = None) -> Expansion:
        """Kept up to date by the builder, so that an ill-typed node is refused at the line that makes it.

        Only the first call's `resolver` counts, so pass one only on a fresh copy.
        """
        if self._typed is None:
            self._typed = self.expanded(Builder(resolver=resolver), self.values)
        return self._typed

    def run_time_shape(self, value: str, deferred: Mapping[str, str]) -> Error:
        """For a `value` that has no type before a run. It names the first node that waits for one."""
        node = next(node for node in self.dataflow.needed_for([value]) if node.name in deferred)
        message = f"The shape of {value} is needed, and only a run can tell {deferred[node.name]}."
        return Error(
            "run-time-shape", message, run_time_shape_fix(deferred[node.name]), node.name, node.place
        )

    def add_typed(self, node: Node) -> None:
        """Add a node whose inputs exist, unless it is ill-typed."""
        typed = self.types()
        self.add(node)
        try:
            typed.add_node(node)
        except Error:
            self.remove(node.name)
            raise
        self._typed = typed


def check_node_count(count: int) -> None:
    """For file readers, which can tell long before they have built the nodes."""
    if count > MAX_NODES:
        raise Error("limit-exceeded", f"The file makes more than {MAX_NODES:,} nodes.", "Split the graph.")


def run_time_shape_fix(purpose: str) -> str:
    return f"Settle {purpose} before the run: use constants and shapes, not the values of an input."

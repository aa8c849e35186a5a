"""An ONNX file as a node: its parts join the graph under the node's name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.graph.operator import find_operator
from opplanner.ir import Builder
from opplanner.shapes import show_shape
from opplanner.support.errors import Error, did_you_mean

Names = Sequence[str] | Mapping[str, str]


class Submodel:
    def __init__(
        self, name: str, path: Path, inputs: Names, outputs: Names | None, place: str | None
    ) -> None:
        from opplanner.formats.onnx.reader import read_onnx

        self.name, self.place, self.file = name, place, path.name
        self.model = read_onnx(path)
        self.bound = self._matched(inputs, list(self.model.inputs), "input")
        self.feeds = {key: self.bound.get(key, key) for key in self.model.inputs}
        given = self._matched(outputs or (), list(self.model.outputs), "output")
        default = name if len(self.model.outputs) == 1 else None
        self.results = {key: given.get(key, default or f"{name}/{key}") for key in self.model.outputs}

    def add_to(self, graph: NodeGraph) -> None:
        names = {"": "", **self.feeds}
        for key, value in self.model.outputs.items():
            names.setdefault(value, self.results[key])

        def renamed(value: str) -> str:
            return names.get(value, f"{self.name}/{value}")

        for constant in self.model.constants.values():
            graph.add(replace(constant, name=renamed(constant.name)))
        for node in self.model.nodes.values():
            inputs, outputs = (tuple(map(renamed, values)) for values in (node.inputs, node.outputs))
            name = f"{self.name}/{node.name}"
            graph.add(
                replace(node, name=name, inputs=inputs, outputs=outputs, place=node.place or self.place)
            )
        for key, value in self.model.outputs.items():
            if (result := self.results[key]) != renamed(value):
                graph.add(
                    Node(result, find_operator("identity"), (renamed(value),), (result,), {}, self.place)
                )

    def add_unbound_inputs(self, graph: NodeGraph) -> None:
        """An unbound input reads the value of its own name, or else becomes an input of the graph."""
        for key, source in self.model.inputs.items():
            if key not in self.bound and key not in graph.values:
                graph.add(replace(source, place=self.place))

    def check_types(self, graph: NodeGraph) -> None:
        """What feeds the model must have the dtype, rank and fixed sizes that it declares."""
        for value in self.feeds.values():
            if value not in graph.values:
                message = f"No input, constant or node gives the value {value!r}."
                raise Error("dangling-value", message, did_you_mean(value, sorted(graph.values)))
        values = graph.expanded(Builder(), self.feeds.values()).values
        for key, source in self.model.inputs.items():
            if (x := values.get(self.feeds[key])) is None:
                continue
            pairs = zip(x.shape, source.shape, strict=False)
            fits = x.rank == len(source.shape) and not any(
                isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
            )
            if x.dtype is not source.dtype or not fits:
                declared = f"{source.dtype}[{', '.join(map(str, source.shape))}]"
                message = (
                    f"{self.file} takes {key} as {declared}, "
                    f"and {self.feeds[key]} is {x.dtype}{show_shape(x.shape)}."
                )
                if fits:
                    raise Error("type-mismatch", message, f"Declare it as {source.dtype}, or cast it.")
                raise Error("shape-mismatch", message, "Give it that shape.")

    def _matched(self, given: Names, known: Sequence[str], what: str) -> dict[str, str]:
        if not isinstance(given, Mapping):
            if len(given) > len(known):
                message = f"{len(given)} {what}s are named, and {self.file} has {len(known)}."
                raise Error("bad-inputs", message, f"Name at most these, in order: {', '.join(known)}.")
            given = dict(zip(known, given, strict=False))
        for key in given:
            if key not in known:
                raise Error("unknown-name", f"{self.file} has no {what} {key!r}.", did_you_mean(key, known))
        return {key: value for key, value in given.items() if value}

"""The nodes that a branch or a loop holds. They are plain data, and so an attribute like any other."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from pydantic import Field

from opplanner.graph.dataflow import Dataflow
from opplanner.graph.nodes import Node, result_names
from opplanner.graph.operator import find_operator
from opplanner.ir import Builder, NodeTrace, Property, Tensor, builder_of, var_of
from opplanner.support.errors import Error
from opplanner.support.validation import Model


class Expansion(Protocol):
    builder: Builder
    values: dict[str, Tensor]
    traces: dict[str, NodeTrace]
    properties: list[Property]

    def expand(self, node: Node) -> None: ...


class BodyNode(Model):
    op: str
    inputs: tuple[str | None, ...] = ()
    outputs: tuple[str | None, ...] | None = None  # by default the node's name
    attributes: dict[str, Any] = Field({})


class Body(Model):
    """It reads nothing but its `inputs`, which the node that holds it passes by position."""

    inputs: tuple[str, ...]
    nodes: dict[str, BodyNode] = Field({})
    outputs: tuple[str, ...]

    def needed_nodes(self) -> list[Node]:
        """In order."""
        nodes = []
        for name, entry in self.nodes.items():
            operator = find_operator(entry.op)
            attributes = operator.check_attributes(entry.attributes)
            outputs = (
                result_names(name, operator.results(attributes)) if entry.outputs is None else entry.outputs
            )
            inputs, results = (tuple(x or "" for x in side) for side in (entry.inputs, outputs))
            nodes.append(Node(name, operator, inputs, results, attributes))
        names = [*self.inputs, *(name for node in nodes for name in node.outputs if name)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise Error("duplicate-name", f"A body has two values called {twice!r}.", "Rename one of them.")
        return Dataflow(nodes, self.inputs).needed_for(self.outputs)

    def applied(self, like: Tensor, arguments: Sequence[Tensor], suffix: str = "") -> list[Tensor]:
        """The outputs, in the program of `like`. `suffix` tells its nodes from those of an earlier use."""
        if len(arguments) != len(self.inputs):
            message = f"A body has {len(self.inputs)} inputs, and its node passes {len(arguments)}."
            raise Error("bad-inputs", message, "Give the body one input for each value that it is passed.")
        expander = builder_of(like).expander
        assert expander is not None
        results: list[Tensor] = expander(self, arguments, suffix)
        return results


def expand_body(
    expansion: Expansion, holder: Node, body: Body, arguments: Sequence[Tensor], suffix: str
) -> list[Tensor]:
    """Its nodes and values are called `HOLDER/NAME`, and answer for themselves like any others."""
    values, traces, undo = expansion.values, expansion.traces, expansion.builder.undo
    undo.append(partial(_truncate, expansion.properties, len(expansion.properties)))

    def fresh(name: str, taken: dict[str, Any]) -> str:
        name = f"{holder.name}/{name.removeprefix(f'{holder.name}/')}{suffix}"
        while name in taken:
            name += "'"
        undo.append(partial(_forget, taken, name))
        return name

    passed = {(var_of(values[name]), values[name].scale): name for name in holder.inputs if name}
    names = {"": ""}
    for formal, x in zip(body.inputs, arguments, strict=True):
        names[formal] = passed.get((var_of(x), x.scale)) or fresh(formal, values)
        values.setdefault(names[formal], x)
    for node in body.needed_nodes():
        names |= {name: fresh(name, values) for name in node.outputs if name}
        inputs, outputs = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
        name, settings = fresh(node.name, traces), (node.attributes, holder.place, holder.precision)
        expansion.expand(Node(name, node.operator, inputs, outputs, *settings))
    return [values[names[name]] for name in body.outputs]


def _forget(entries: dict[str, Any], name: str) -> None:
    entries.pop(name, None)


def _truncate(items: list[Any], length: int) -> None:
    del items[length:]

"""Finds the nodes of the original model that a graph still holds, so that they are written as they were."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TensorProto

from opplanner.formats.onnx.calls import name_of
from opplanner.formats.onnx.origin import Origin
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node


@dataclass(frozen=True, eq=False)
class Original:
    """A node of the model, and what the reader made of it."""

    place: int
    proto: NodeProto
    nodes: tuple[Node, ...]
    inner: frozenset[str]  # values and constants that the model has no name for


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from subgraphs(inner)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and every name that its subgraphs use."""
    names = list(node.input)
    for graph in subgraphs(node):
        names += [*(name for inner in graph.node for name in inner.input), *(x.name for x in graph.output)]
    return list(filter(None, names))


def tensors_in(node: NodeProto) -> Iterator[TensorProto]:
    graphs = list(subgraphs(node))
    for holder in (node, *(inner for graph in graphs for inner in graph.node)):
        for attribute in holder.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            if attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
    for graph in graphs:
        yield from graph.initializer


def value_names(graph: GraphProto) -> set[str]:
    parts = (*graph.input, *graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    return {*(part.name for part in parts), *(name for node in graph.node for name in node.output if name)}


def originals(origin: Origin) -> list[Original]:
    """A node that no output needed was never read, and has no `nodes`.

    A packed weight, which nodes unpack, stands as a node with no operator.
    """
    named, read = value_names(origin.model.graph), origin.graph
    producers = {name: node for node in read.nodes.values() for name in node.outputs if name}
    found = []
    weights = [NodeProto(output=[x.name]) for x in origin.model.graph.initializer if x.name in producers]
    for place, proto in enumerate([*origin.model.graph.node, *weights]):
        nodes: dict[Node, None] = {}
        inner: set[str] = set()
        pending = list(proto.output)
        while pending:
            if (node := producers.get(pending.pop())) and node not in nodes:
                nodes[node] = None
                unnamed = {name for name in (*node.inputs, *node.outputs) if name and name not in named}
                pending += unnamed - inner
                inner |= unnamed
        found.append(Original(place, proto, tuple(nodes), frozenset(inner)))
    return found


def with_absorbed_constants(graph: NodeGraph, origin: Origin, candidates: Collection[Original]) -> NodeGraph:
    """The reader makes attributes of some constants, such as axes. A transform then takes them for unused."""
    whole = graph.copy()
    for original in candidates:
        if any(node.name in graph.nodes for node in original.nodes):
            read = {name for node in original.nodes for name in node.inputs}
            for name in reads(original.proto):
                if name in origin.graph.constants and name not in read and name not in whole.values:
                    whole.add(origin.graph.constants[name])
    return whole


def standing(graph: NodeGraph, origin: Origin, candidates: Collection[Original]) -> dict[Original, NodeProto]:
    """Those that `graph` holds whole, if perhaps on other values, and whose inner values are private."""
    read = origin.graph
    readers: dict[str, set[str]] = {value: {""} for value in graph.outputs.values()}
    for node in graph.nodes.values():
        for name in node.inputs:
            readers.setdefault(name, set()).add(node.name)

    found = {}
    for original in candidates:
        made = [name for name in (*original.proto.output, *original.inner) if name in read.values]
        own = {node.name for node in original.nodes}
        if (
            made
            and (names := _renaming(original, graph)) is not None
            and all(graph.constants.get(name) is read.constants.get(name) for name in made)
            and all(readers.get(name, own) <= own for name in original.inner)
            and all(names.get(x, x) in graph.values for x in reads(original.proto) if x in read.values)
        ):
            found[original] = _renamed(original.proto, names) if names else original.proto
    return found


def _renaming(original: Original, graph: NodeGraph) -> dict[str, str] | None:
    """The new names of its inputs and outputs. None if its nodes differ from those of `graph` in more."""
    names = {name: name for name in ("", *original.inner)}
    for old in original.nodes:
        new = graph.nodes.get(old.name)
        if new is None or (old.operator, old.attributes) != (new.operator, new.attributes):
            return None
        for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
            if tuple(map(names.setdefault, before, after)) != after or len(before) != len(after):
                return None
    return {old: new for old, new in names.items() if old != new}


def _renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    for reader in (copy, *(inner for graph in subgraphs(copy) for inner in graph.node)):
        reader.input[:] = [names.get(name, name) for name in reader.input]
    copy.output[:] = [names.get(name, name) for name in node.output]
    if copy.output != node.output:
        copy.name = name_of(node)  # one without a name is called by its output
    return copy


def compound_nodes(graph: NodeGraph) -> list[set[str]]:
    """For each node of the model behind `graph` that the reader made several of, their names."""
    found = originals(graph.origin) if isinstance(graph.origin, Origin) else []
    return [{node.name for node in original.nodes} for original in found if original.nodes[1:]]

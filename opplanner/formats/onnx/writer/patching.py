"""Finds the nodes of the original model that a graph still holds, so that they are written as they were."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TensorProto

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


def untouched(graph: NodeGraph, origin: Origin, candidates: Collection[Original]) -> list[Original]:
    """Those whose parts all stand in `graph`, and whose inner values nothing else has come to read."""
    read = origin.graph
    readers: dict[str, set[Node | None]] = {value: {None} for value in graph.outputs.values()}
    for node in graph.nodes.values():
        for name in node.inputs:
            readers.setdefault(name, set()).add(node)

    def stands(original: Original) -> bool:
        made = [name for name in (*original.proto.output, *original.inner) if name in read.values]
        return (
            bool(made)
            and all(graph.nodes.get(node.name) is node for node in original.nodes)
            and all(graph.constants.get(name) is read.constants.get(name) for name in made)
            and all(readers.get(name, set()).issubset(original.nodes) for name in original.inner)
            and all(name in graph.values for name in original.proto.input if name in read.values)
        )

    return list(filter(stands, candidates))


def rewired(original: Original, node: Node, inner_constants_stand: bool) -> NodeProto | None:
    """The model's own node on other values, if `node` differs from what was read in nothing else."""
    if (
        len(original.nodes) != 1
        or not original.proto.op_type
        or not inner_constants_stand
        or any(subgraphs(original.proto))
    ):
        return None
    (old,) = original.nodes
    if (old.operator, old.attributes) != (node.operator, node.attributes):
        return None
    before, after = ((*x.inputs, "", *x.outputs) for x in (old, node))
    names: Mapping[str, str] = dict(zip(before, after, strict=False))
    if tuple(map(names.get, before)) != after or any(names[name] != name for name in ("", *original.inner)):
        return None
    proto = NodeProto()
    proto.CopyFrom(original.proto)
    proto.input[:], proto.output[:] = ([names.get(x, x) for x in xs] for xs in (proto.input, proto.output))
    if proto.output != original.proto.output:
        proto.name = node.name  # one without a name is called by its output
    return proto

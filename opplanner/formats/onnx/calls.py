"""ONNX nodes with their names settled, and the order in which to take them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto

from opplanner.graph.dataflow import Dataflow
from opplanner.graph.nodes import Node
from opplanner.graph.operator import find_operator
from opplanner.support.errors import Error

FunctionKey = tuple[str, str, str]  # domain, name and overload


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    op_type: str
    domain: str
    overload: str
    opsets: Mapping[str, int]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]
    within: str = ""  # the ONNX operator, in the user's file, whose definition this is a part of
    # What its subgraphs read from outside, by their own names; and the attributes that they may refer to.
    captured: Mapping[str, str] = field(default_factory=dict)
    referable: Mapping[str, AttributeProto] = field(default_factory=dict)

    @property
    def reads(self) -> tuple[str, ...]:
        return (*self.inputs, *self.captured.values())

    @property
    def opset(self) -> int:
        return self.opsets.get(self.domain, 0)

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op_type, self.overload

    @property
    def label(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def nested(self) -> Iterator[NodeProto]:
        """The nodes of its subgraphs, at any depth."""
        return nodes_within(self.attributes.values())


def nodes_within(attributes: Iterable[AttributeProto]) -> Iterator[NodeProto]:
    pending = list(attributes)
    while pending:
        if (attribute := pending.pop()).type == AttributeProto.GRAPH:
            for node in attribute.g.node:
                pending += node.attribute
                yield node


def own_names(graph: GraphProto) -> list[str]:
    """Of the values that a subgraph defines."""
    given = [
        x.name for x in (*graph.input, *graph.initializer, *(x.values for x in graph.sparse_initializer))
    ]
    return [*dict.fromkeys(given), *(name for node in graph.node for name in node.output if name)]


def _captured(attributes: Iterable[AttributeProto]) -> Iterator[str]:
    for graph in (x.g for x in attributes if x.type == AttributeProto.GRAPH):
        read = [x for node in graph.node for x in (*node.input, *_captured(node.attribute))]
        own = {"", *own_names(graph)}
        yield from (name for name in (*read, *(x.name for x in graph.output)) if name not in own)


def rebound(call: Call, names: Mapping[str, str], given: Mapping[str, AttributeProto], within: str) -> Call:
    """A call in a function or a subgraph, with that one's `names` for values and its attributes."""
    attributes = {
        name: given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for name, attribute in call.attributes.items()
        if not attribute.ref_attr_name or attribute.ref_attr_name in given
    }
    inputs, outputs = (tuple(names[name] for name in side) for side in (call.inputs, call.outputs))
    captured = {name: names[name] for name in call.captured}
    return replace(
        call,
        inputs=inputs,
        outputs=outputs,
        attributes=attributes,
        within=within,
        captured=captured,
        referable=given,
    )


def require_text(names: Iterable[object]) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for name in names:
        if not isinstance(name, str):
            raise Error("bad-onnx", f"The name {name!r} is not UTF-8.", "Export the model again.")


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def name_of(node: NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def call_of(node: NodeProto, name: str, opsets: Mapping[str, int]) -> Call:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    require_text([*node.input, *node.output, *attributes, node.op_type, node.domain])
    domain = domain_of(node.domain)
    require_text(captured := {name: name for name in _captured(attributes.values())})
    ends = tuple(node.input), tuple(node.output)
    return Call(name, node.op_type, domain, node.overload, opsets, *ends, attributes, captured=captured)


def live(calls: Sequence[Call], sources: Collection[str], wanted: Collection[str]) -> list[Call]:
    """The calls that the `wanted` values need, in order, and without the outputs that nothing reads."""
    identity = find_operator("identity")
    stand_ins = [Node(call.name, identity, call.reads, call.outputs) for call in calls]
    needed = Dataflow(stand_ins, sources).needed_for(wanted)
    read = {*wanted, *(name for node in needed for name in node.inputs)}
    by_name = {call.name: call for call in calls}
    return [_trimmed(by_name[node.name], read) for node in needed]


def _trimmed(call: Call, read: Collection[str]) -> Call:
    if all(name in read for name in call.outputs):
        return call
    return replace(call, outputs=tuple(name if name in read else "" for name in call.outputs))

"""Reads the subgraph of an If, a Loop or a Scan as a `Body`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from onnx import AttributeProto, GraphProto

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call, call_of, live, name_of, own_names, rebound, require_text
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Node
from opplanner.ir import DType, Prim, Tensor, var_of
from opplanner.shapes import Shape
from opplanner.support.errors import Error

Typing = Callable[[], tuple[DType, Shape] | None]
"""Tells the type of a subgraph's input, unless only a run can. Few operators ever ask."""


class _Inner(Assembly):
    """Its values have types only for the rules that need them, so what is ill-typed just has none."""

    def __init__(self, outer: Assembly, inputs: Mapping[str, Typing], captured: Sequence[str]) -> None:
        super().__init__(NodeGraph(outer.graph.name), outer.tensors, outer.values, outer.nodes)
        self.translate, self.narrow, self._outer = outer.translate, outer.narrow, outer
        self._undeclared = dict(inputs)
        for name in captured:
            if name in outer.graph.constants:
                self.add(outer.graph.constants[name])
            else:
                self._undeclared[name] = type_of(outer, name)

    def typed(self, name: str) -> Tensor | None:
        builder = self._typed.builder
        while self._undeclared:
            formal, typing = self._undeclared.popitem()
            if (found := typing()) is not None:
                outer = self._outer.typed(formal) if formal in self._outer.graph.values else None
                if outer is not None and var_of(outer).prim is Prim.SIZES:
                    var = builder.sizes(var_of(outer).array, outer.dtype)
                else:
                    var = builder.emit(Prim.INPUT, (), *found, name=formal)
                self._typed.values[formal] = Tensor(builder, var)
        with suppress(Error):
            return super().typed(name)
        return None


def type_of(out: Assembly, name: str, without_axis: int | None = None) -> Typing:
    def typing() -> tuple[DType, Shape] | None:
        if (x := out.typed(name)) is None:
            return None
        dropped = None if without_axis is None else x.axis(without_axis)
        return x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis != dropped)

    return typing


def subgraph(call: Call, name: str) -> GraphProto:
    if name not in call.attributes or call.attributes[name].type != AttributeProto.GRAPH:
        raise Error("bad-attribute", f"{call.op_type} needs a graph as its attribute {name}.", "Add it.")
    return call.attributes[name].g


def read_body(
    out: Assembly, call: Call, graph: GraphProto, inputs: Sequence[Typing], kept: Sequence[bool]
) -> tuple[dict[str, Any], list[str]]:
    """The body with the outputs that are `kept`, and the values of `out` that it reads besides its inputs.

    Its constants become those of `out`. It does not list what it reads among its inputs yet.
    """
    if (len(graph.input), len(graph.output)) != (len(inputs), len(kept)):
        message = (
            f"A subgraph of {call.op_type} has {len(graph.input)} inputs and {len(graph.output)} outputs, "
            f"where {len(inputs)} and {len(kept)} are needed."
        )
        raise Error("bad-inputs", message, "Export the model again.")
    require_text(own := own_names(graph))
    names = {"": "", **call.captured, **{name: out.values.fresh(f"{call.name}/{name}") for name in own}}
    formals = [names[value.name] for value in graph.input]
    outputs = [names[value.name] for value, is_kept in zip(graph.output, kept, strict=True) if is_kept]
    weights: dict[str, Any] = {names[x.name]: x for x in graph.initializer}
    weights |= {names[x.values.name]: x for x in graph.sparse_initializer}
    calls = [call_of(x, out.nodes.fresh(f"{call.name}/{name_of(x)}"), call.opsets) for x in graph.node]
    calls = [rebound(inner, names, call.referable, call.within) for inner in calls]
    calls = live(calls, {*formals, *weights, *call.captured.values()}, outputs)

    read = dict.fromkeys([*outputs, *(name for inner in calls for name in inner.reads)])
    captured = [name for name in dict.fromkeys(call.captured.values()) if name in read]
    inner = _Inner(out, dict(zip(formals, inputs, strict=True)), captured)
    for name in (name for name in weights if name in read and name not in formals):
        inner.add(Constant(name, out.tensors.array(weights[name], name)))
    assert out.translate is not None
    out.translate(inner, calls)
    constants = [x for name, x in inner.graph.constants.items() if name not in captured]
    for constant in constants:
        out.add(constant)
    nodes = {name: _entry(node) for name, node in inner.graph.nodes.items()}
    return {"inputs": formals, "nodes": nodes, "outputs": outputs}, captured + [x.name for x in constants]


def _entry(node: Node) -> dict[str, Any]:
    parameters = node.operator.signature.parameters
    return {
        "op": node.operator.name,
        "inputs": [name or None for name in node.inputs],
        "outputs": [name or None for name in node.outputs],
        "attributes": {
            key: x for key, x in node.attributes.items() if repr(x) != repr(parameters[key].default)
        },
    }

"""Writes a node as one ONNX operator, by reading the table backward.

A guess counts only if ONNX's schema takes it and our own reader makes the same node of it, so a new row of
the table is writable with no further work.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import call_of
from opplanner.formats.onnx.functions import schema_of
from opplanner.formats.onnx.rules import Rule
from opplanner.formats.onnx.storage import Tensors
from opplanner.formats.onnx.table import RULES
from opplanner.formats.onnx.writer.draft import Draft, NotInOpset, element_type, type_name
from opplanner.formats.onnx.writer.peer_gaps import fails_on_onnx_runtime
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.graph.operator import find_operator
from opplanner.ir import DType, Tensor
from opplanner.ir.builder import MAX_RANK
from opplanner.support.errors import Error

Types = Mapping[str, Tensor]


@cache
def rows_for(operator: str) -> list[tuple[str, Rule]]:
    return [(op_type, rule) for op_type, rule in RULES[""].items() if rule.operator == operator]


def counterpart(draft: Draft, node: Node, types: Types) -> NodeProto | None:
    inputs = [types[name] for name in node.inputs if name in types]
    moves_data = node.operator.floats == "stored" and node.operator.scaled != "own"
    if not moves_data and any(x.scale != 1 for x in inputs):
        return None
    if inputs and fails_on_onnx_runtime(draft, node, inputs):
        return None
    if (plain := _in_onnx_terms(draft, node, types)) is None:
        return None
    for op_type, rule in rows_for(plain.operator.name):
        if draft.opset >= rule.since and (schema := schema_of(op_type, draft.opset)):
            for attributes in _guesses(plain, rule, schema):
                try:
                    proto = draft.node(op_type, node.name, plain.inputs, node.outputs, attributes)
                    if _is_valid(draft, proto, types) and _reads_back(draft, proto, rule, plain, types):
                        return proto
                except (NotInOpset, Error, TypeError, ValueError):
                    continue
    return None


def _in_onnx_terms(draft: Draft, node: Node, types: Types) -> Node | None:
    """For the few operators that allow more than their counterparts, in ways that no schema tells."""
    x = types.get(node.inputs[0]) if node.inputs else None
    rest = [name for name in node.inputs[1:] if name]
    match node.operator.name:
        case "variable" | "stop_gradient":
            return replace(node, operator=find_operator("identity"))
        case "clip" if x is not None and any(types[name].rank for name in rest if name in types):
            return None
        case "layer_norm" | "rms_norm" if x is not None and not any(node.inputs[1:2]):
            sizes = [size for size in x.shape[node.attributes["axis"] :] if isinstance(size, int)]
            if len(sizes) < len(x.shape[node.attributes["axis"] :]):
                return None
            gain = draft.constant(np.ones(sizes), x.dtype)
            return replace(node, inputs=(node.inputs[0], gain, *node.inputs[2:]))
        case "rnn" | "gru" | "lstm" if node.inputs[2] in types:  # ONNX Runtime needs what ONNX leaves open
            size = types[node.inputs[2]].shape[-1]
            return (
                replace(node, attributes={**node.attributes, "hidden_size": size})
                if isinstance(size, int)
                else None
            )
        case "transpose" if x is not None and node.attributes["perm"]:
            return replace(node, attributes={"perm": [axis % x.rank for axis in node.attributes["perm"]]})
    return node


def _guesses(node: Node, rule: Rule, schema: Any) -> Iterator[dict[str, Any]]:
    """First with what has the schema's default left out. Attributes that ONNX lacks are left to the test."""
    if any(slot.type.name == "GRAPH" for slot in schema.attributes.values()):
        return  # a branch or a loop goes from its primitives
    theirs = {ours: name for name, ours in rule.renamed.items()}
    slots, parameters = {slot.name for slot in schema.inputs}, node.operator.signature.parameters
    spelled, unusual = {}, {}
    for key, value in node.attributes.items():
        name = theirs.get(key, key)
        if value is not None and (name in schema.attributes or name in slots):
            spelled[name] = _as_attribute(name, value, schema)
            is_required = name in schema.attributes and schema.attributes[name].required
            if is_required or value != rule.defaults.get(name, parameters[key].default):
                unusual[name] = spelled[name]
    yield unusual
    yield spelled
    for name, value in (("num_outputs", len(node.outputs)), ("storage_order", 1)):
        if name in schema.attributes:
            yield unusual | {name: value}


def _as_attribute(name: str, value: Any, schema: Any) -> Any:
    match schema.attributes[name].type.name if name in schema.attributes else "INTS":
        case "INT":
            return element_type(DType.parse(value)) if isinstance(value, str) else int(value)
        case "INTS":
            return [value] if isinstance(value, int) else list(value)
        case "STRING" if name == "auto_pad":
            return "NOTSET" if value == "none" else value.upper()
    return value


def _type_of(draft: Draft, name: str, types: Types) -> tuple[DType, tuple[int | str, ...]] | None:
    if name in types:
        return types[name].dtype, tuple(s if isinstance(s, int) else str(s) for s in types[name].shape)
    if name in draft.constants:
        return DType.of(draft.constants[name]), draft.constants[name].shape
    return None


def takes(op_type: str, opset: int, dtypes: list[DType | None]) -> bool:
    """Whether ONNX allows inputs of these dtypes, of which None stands for any."""
    if (schema := schema_of(op_type, opset)) is None or not schema.inputs:
        return schema is not None
    chosen: dict[str, DType] = {}
    for place, dtype in enumerate(dtypes):
        slot = schema.inputs[min(place, len(schema.inputs) - 1)]
        if dtype and type_name(dtype) not in slot.types:
            return False
        if dtype and slot.is_homogeneous and chosen.setdefault(slot.type_str, dtype) is not dtype:
            return False
    return True


def _is_valid(draft: Draft, proto: NodeProto, types: Types) -> bool:
    known = {name: _type_of(draft, name, types) for name in proto.input if name}
    if not takes(proto.op_type, draft.opset, [(x := known.get(name)) and x[0] for name in proto.input]):
        return False
    given = {
        name: helper.make_tensor_type_proto(element_type(x[0]), x[1]) if x else TypeProto()
        for name, x in known.items()
    }
    schema = schema_of(proto.op_type, draft.opset)
    arrays = {name: draft.constants[name] for name in known if name in draft.constants}
    small = {name: numpy_helper.from_array(x) for name, x in arrays.items() if x.size <= MAX_RANK}
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": draft.opset}
    try:
        onnx.checker.check_node(proto, context)
        if schema and all(known.values()):
            imports = [helper.make_opsetid("", draft.opset)]
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, given | {"": TypeProto()}, small, None, imports
            )
            results = [(x.tensor_type.elem_type, types[name]) for name, x in found.items() if name in types]
            return all(code in (0, element_type(x.dtype)) for code, x in results)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _reads_back(draft: Draft, proto: NodeProto, rule: Rule, node: Node, types: Types) -> bool:
    graph = NodeGraph("")
    names = [*proto.input, *proto.output]
    out = Assembly(graph, Tensors(), Names(names), Names([node.name]))
    for name in filter(None, dict.fromkeys(proto.input)):
        if name in draft.constants:
            out.add(Constant(name, draft.constants[name]))
        elif found := _type_of(draft, name, types):
            out.add(Input(name, *found))
    rule.apply(out, call_of(proto, node.name, {"": draft.opset}))
    if list(graph.nodes) != [node.name]:
        return False
    read = graph.nodes[node.name]

    def is_same(theirs: str, ours: str) -> bool:
        if theirs == ours or theirs not in graph.constants or ours not in draft.constants:
            return theirs == ours
        a, b = graph.constants[theirs].array, draft.constants[ours]
        return a.dtype == b.dtype and a.tobytes() == b.tobytes()

    count = max(len(read.inputs), len(node.inputs))
    operands = ((*x.inputs, *[""] * count)[:count] for x in (read, node))
    return (
        read.operator is node.operator
        and all(map(is_same, *operands))
        and _as_stored(read.attributes) == _as_stored(node.attributes)
    )


def _as_stored(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """One axis is a list of one, and a float is an f32 unless that would change more than its last digits."""
    stored = dict(attributes)
    for key, value in attributes.items():
        if key == "axes" and isinstance(value, int):
            stored[key] = [value]
        elif isinstance(value, float) and 2.0**-126 <= abs(value) <= DType.F32.highest:
            stored[key] = float(np.float32(value))
    return stored

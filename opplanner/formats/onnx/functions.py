"""Replaces a call by the body of a function: one of the model's own, or ONNX's definition of an operator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import (
    Call,
    FunctionKey,
    call_of,
    domain_of,
    live,
    name_of,
    nodes_within,
    opsets_of,
    rebound,
    require_text,
)
from opplanner.formats.onnx.table import NEWEST_OPSET
from opplanner.graph.node_graph import check_node_count
from opplanner.support.errors import Error

MAX_NESTING = 100
Schema = Any  # defs.OpSchema, whose stubs leave out its functions
# For the calls that are made here: the installed onnx may not know our newest opset.
_OWN_OPSETS = {"": min(NEWEST_OPSET, defs.onnx_opset_version())}

# ONNX gave these a definition only in a later version, which means the same for what the earlier ones take.
_UNCHANGED = {"DepthToSpace", "LeakyRelu", "PRelu", "SpaceToDepth"}


@cache
def schema_of(op_type: str, opset: int, domain: str = "") -> Schema | None:
    return (
        defs.get_schema(op_type, opset, domain) if opset >= 1 and defs.has(op_type, opset, domain) else None
    )


def defining_schema(op_type: str, opset: int, domain: str = "") -> Schema | None:
    """The schema whose function defines this operator, if there is one."""
    schema = schema_of(op_type, NEWEST_OPSET if op_type in _UNCHANGED else opset, domain)
    return schema if schema and (schema.has_function or schema.has_context_dependent_function) else None


def local_functions(
    functions: Iterable[FunctionProto], calls: Sequence[Call]
) -> dict[FunctionKey, FunctionProto]:
    """The model's functions, once it is sure that expanding `calls` will end, and soon."""
    found = {
        (domain_of(function.domain), function.name, function.overload): function for function in functions
    }
    callees = {
        key: [
            (domain_of(node.domain), node.op_type, node.overload)
            for outer in function.node
            for node in (outer, *nodes_within(outer.attribute))
        ]
        for key, function in found.items()
    }
    try:
        callees_first = [key for key in TopologicalSorter(callees).static_order() if key in found]
    except CycleError as cycle:
        message = f"The function {cycle.args[1][0][1]} calls itself, in a cycle."
        raise Error("cycle", message, "Export it without recursion.") from None
    sizes: dict[FunctionKey, int] = {}
    depths: dict[FunctionKey, int] = {}
    for key in callees_first:
        sizes[key] = 1 + sum(sizes.get(callee, 1) for callee in callees[key])
        depths[key] = 1 + max((depths.get(callee, 0) for callee in callees[key]), default=0)
        if depths[key] > MAX_NESTING:
            message = f"Functions nest more than {MAX_NESTING} deep."
            raise Error("limit-exceeded", message, "Inline some of them.")
    nested = [(domain_of(x.domain), x.op_type, x.overload) for call in calls for x in call.nested()]
    check_node_count(sum(sizes.get(key, 1) for key in (*(call.function_key for call in calls), *nested)))
    return found


def standard_body(out: Assembly, call: Call, schema: Schema) -> list[Call]:
    defaults = {
        name: slot.default_value for name, slot in schema.attributes.items() if slot.default_value.type
    }
    for name, slot in schema.attributes.items():
        if slot.required and name not in call.attributes:
            raise Error("bad-attribute", f"{call.op_type} needs the attribute {name}.", "Add it.")
    for name, attribute in call.attributes.items():
        if name not in schema.attributes or attribute.type != schema.attributes[name].type.value:
            raise Error(
                "bad-attribute", f"{call.op_type} has no such attribute as this {name}.", "Remove it."
            )
    if not schema.min_input <= len(call.inputs) <= schema.max_input:
        message = f"{call.op_type} cannot have {len(call.inputs)} inputs."
        raise Error("bad-inputs", message, f"Give it from {schema.min_input} to {schema.max_input}.")
    call = replace(call, within=call.within or call.op_type)
    # A version's definitions all mean the same, and the oldest uses the plainest operators.
    if schema.has_function:
        content = schema.get_function_with_opset_version(min(schema.function_opset_versions))
        first = out.typed(call.inputs[0])
        if first is not None and first.dtype.is_half:
            return _widened(out, call)
        # The definitions cast their attributes to the input's dtype, which would drop a fraction.
        if (
            first is not None
            and first.dtype.is_integer
            and schema.inputs[0].type_str == schema.outputs[0].type_str
            and any(a.f % 1 for a in {**defaults, **call.attributes}.values())
        ):
            content = b""
    else:
        types = [_type_of(out, call, name).SerializeToString() for name in call.inputs]
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                min(schema.context_dependent_function_opset_versions),
                _as_node(call).SerializeToString(),
                types,
            )
        except (InferenceError, ValidationError, RuntimeError, ValueError, IndexError):
            content = b""
    if not content:
        message = f"ONNX does not define {call.op_type} for these attributes and input types."
        raise Error("unsupported-operator", message, "Export it spelled out in other operators.")
    return body(out, call, FunctionProto.FromString(content), defaults)


def _widened(out: Assembly, call: Call) -> list[Call]:
    """A definition that ignores dtypes is computed in f32 and rounded once, like any operator of ours."""
    inputs = tuple(
        out.step(call, "cast", [name], to="f32")
        if (x := out.typed(name)) is not None and x.dtype.is_half
        else name
        for name in call.inputs
    )
    wide = out.values.fresh(f"{call.name}/f32")
    narrowing = Call(call.name, "CastLike", "", "", _OWN_OPSETS, (wide, call.inputs[0]), call.outputs, {})
    return [replace(call, inputs=inputs, outputs=(wide,)), narrowing]


def _as_node(call: Call) -> NodeProto:
    node = NodeProto(op_type=call.op_type, input=call.inputs, output=call.outputs)
    for name, attribute in call.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    return node


def _type_of(out: Assembly, call: Call, name: str) -> TypeProto:
    if not name:
        return TypeProto()
    if (x := out.typed(name)) is None:
        message = f"{call.op_type} depends on the type of {name}, whose shape only a run can tell."
        raise Error("run-time-shape", message, "Give the sizes and axes before it as constants.")
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype.numpy), shape)


def body(
    out: Assembly, call: Call, function: FunctionProto, defaults: Mapping[str, AttributeProto]
) -> list[Call]:
    """The calls that stand for `call`, named under it."""
    if any(call.inputs[len(function.input) :]) or any(call.outputs[len(function.output) :]):
        message = f"{call.label} has {len(function.input)} inputs and {len(function.output)} outputs."
        raise Error("bad-inputs", message, "Give it no more than that.")
    require_text([*function.input, *function.output])
    given = {**defaults, **call.attributes}
    opsets = {**call.opsets, **opsets_of(function.opset_import)}
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.inputs, strict=False))
    calls = []
    for formal, actual in zip(function.output, call.outputs, strict=False):
        if actual and names.setdefault(formal, actual) != actual:
            name = out.nodes.fresh(f"{call.name}/{formal}")
            calls.append(Call(name, "Identity", "", "", _OWN_OPSETS, (names[formal],), (actual,), {}))
    for node in function.node:
        inner = call_of(node, out.nodes.fresh(f"{call.name}/{name_of(node)}"), opsets)
        for formal in (*inner.reads, *inner.outputs):
            if formal not in names:
                names[formal] = out.values.fresh(f"{call.name}/{formal}")
        calls.append(rebound(inner, names, given, call.within))
    return live(calls, call.inputs, call.outputs)

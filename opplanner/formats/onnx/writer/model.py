"""A graph as a whole ONNX model: a patch of the one that it came from, or a new one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from opplanner.formats.onnx.calls import opsets_of
from opplanner.formats.onnx.metadata import names_in, write_metadata
from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.writer.draft import element_type
from opplanner.formats.onnx.writer.files import write_model
from opplanner.formats.onnx.writer.nodes import Translation
from opplanner.formats.onnx.writer.opsets import new_opset, own_opset
from opplanner.formats.onnx.writer.patching import reads, tensors_in, value_names
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, DType
from opplanner.support.errors import Error

_FLOATS = {element_type(dtype) for dtype in DType if dtype.is_float}  # no conversion changes another type
_WEIGHTS_APART = 4  # the first IR version in which a weight need not be an input


def write_onnx(graph: NodeGraph, path: Path) -> None:
    if not graph.outputs:
        raise Error("bad-graph", f"The graph {graph.name!r} has no output.", "Name at least one output.")
    origin = graph.origin if isinstance(graph.origin, Origin) else None
    opset = own_opset(graph) or new_opset(graph)
    try:
        model, weights = _model_of(Translation(graph, origin, opset))
    except Error as error:
        if error.code != "unwritable" or origin is None or opset >= new_opset(graph):
            raise
        # A new node needs a later opset, in which the model's own nodes might mean something else.
        model, weights = _model_of(Translation(graph, None, new_opset(graph)))
        model.metadata_props.extend(x for x in origin.model.metadata_props if "opplanner." not in x.key)
    write_model(model, weights, origin, path)


def _model_of(translation: Translation) -> tuple[ModelProto, dict[str, Array]]:
    """The model, and the weights that are still to be added to it."""
    graph, origin, draft = translation.graph, translation.origin, translation.draft
    old = origin.model.graph if origin else GraphProto()
    placed = translation.nodes()
    made = {name for _, node in placed for name in node.output}
    same = _same_weights(graph, origin) | translation.packed_weights if origin else set()
    placed += _unread_nodes(translation, {*graph.inputs, *same, *made})
    nodes = _in_order(placed)
    made = {name for node in nodes for name in node.output}
    used = {*graph.outputs.values(), *(name for node in nodes for name in reads(node))}
    mentioned = names_in(graph.spec)
    weights = {
        name: array
        for name, array in draft.constants.items()
        if name not in same and name not in made and (name in used or name in mentioned)
    }

    model = _envelope(origin, draft.opset, bool(weights))
    new = model.graph
    new.name = old.name or graph.name or "graph"
    new.node.extend(nodes)
    new.initializer.extend(tensor for tensor in old.initializer if tensor.name in same)
    new.sparse_initializer.extend(tensor for tensor in old.sparse_initializer if tensor.values.name in same)
    new.input.extend(_inputs(graph, origin, same))
    present = {*graph.inputs, *same, *made}
    new.value_info.extend(_retyped(translation, x) for x in old.value_info if x.name in present)
    new.output.extend(_outputs(translation, {value.name: value for value in old.output}, model))
    write_metadata(model, graph, {name: x.scale for name, x in translation.types.items() if x.scale != 1})
    return model, weights


def _envelope(origin: Origin | None, opset: int, has_new_weights: bool) -> ModelProto:
    """All of a model but for its values and nodes."""
    imports = [helper.make_opsetid("", opset)]
    if origin is None:
        version = helper.find_min_ir_version_for(imports)
        return ModelProto(ir_version=version, producer_name="opplanner", opset_import=imports)
    old = origin.model
    model = ModelProto(**{field.name: value for field, value in old.ListFields() if field.name != "graph"})
    for field, value in old.graph.ListFields():
        if field.name in ("doc_string", "metadata_props", "quantization_annotation"):
            model.graph.MergeFrom(GraphProto(**{field.name: value}))
    if "" not in opsets_of(old.opset_import):
        model.opset_import.extend(imports)
    if has_new_weights:
        model.ir_version = max(model.ir_version, _WEIGHTS_APART)
    return model


def _has_data(origin: Origin, tensor: TensorProto) -> bool:
    return tensor.data_location != TensorProto.EXTERNAL or origin.array_of(tensor) is not None


def _same_weights(graph: NodeGraph, origin: Origin) -> set[str]:
    """Those that the graph still has, and the small ones that it never read."""
    old, before = origin.model.graph, origin.graph.constants
    return {
        tensor.name
        for tensor in (*old.initializer, *(sparse.values for sparse in old.sparse_initializer))
        if graph.constants.get(tensor.name) is before.get(tensor.name)
        and (tensor.name in before or tensor.name not in graph.values)
        and _has_data(origin, tensor)
    }


def _unread_nodes(translation: Translation, present: set[str]) -> Iterator[tuple[int, NodeProto]]:
    """No output needs them. They stay for as long as their inputs are there, and no dtype has changed."""
    if (origin := translation.origin) is None:
        return
    named, types = value_names(origin.model.graph), translation.types
    is_mixed = any(x.dtype.is_half or x.scale != 1 for x in types.values())
    for original in () if is_mixed else translation.originals:
        proto = original.proto
        if (
            origin.graph.values.isdisjoint(proto.output)
            and translation.graph.values.isdisjoint(proto.output)
            and all(name in present for name in reads(proto) if name in named)
            and all(_has_data(origin, tensor) for tensor in tensors_in(proto))
        ):
            present.update(proto.output)
            yield original.place, proto


def _in_order(placed: Sequence[tuple[int | None, NodeProto]]) -> list[NodeProto]:
    """As in the original model. A node that has no place there comes just before its first reader."""
    nodes = [node for _, node in sorted(placed, key=lambda x: (x[0] is None, x[0] or 0))]
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    order: dict[int, None] = {}
    entered = set()
    pending = list(reversed(range(len(nodes))))
    while pending:
        if (index := pending[-1]) in entered:
            order.setdefault(pending.pop())
        else:
            entered.add(index)
            needed = (producers[name] for name in reversed(reads(nodes[index])) if name in producers)
            pending += [x for x in needed if x not in entered]
    return [nodes[index] for index in order]


def _inputs(graph: NodeGraph, origin: Origin | None, weights: Collection[str]) -> Iterator[ValueInfoProto]:
    def typed(source_graph: NodeGraph, name: str) -> tuple[DType, tuple[int | str, ...]] | None:
        source = source_graph.inputs.get(name)
        return (source.dtype, source.shape) if source else None

    fresh = {
        name: helper.make_tensor_value_info(name, element_type(source.dtype), source.shape)
        for name, source in graph.inputs.items()
    }
    for value in origin.model.graph.input if origin else ():
        if value.name in weights:
            yield value
        elif origin and (new := fresh.pop(value.name, None)):
            yield value if typed(graph, value.name) == typed(origin.graph, value.name) else new
    yield from fresh.values()


def _retyped(translation: Translation, value: ValueInfoProto) -> ValueInfoProto:
    if translation.is_unchanged:
        return value
    x = translation.types.get(translation.graph.outputs.get(value.name, value.name))
    copy = ValueInfoProto()
    copy.CopyFrom(value)
    if x is not None and copy.type.tensor_type.elem_type in _FLOATS:
        copy.type.tensor_type.elem_type = element_type(x.dtype)
    return copy


def _outputs(
    translation: Translation, declared: Mapping[str, ValueInfoProto], model: ModelProto
) -> list[ValueInfoProto]:
    outputs = []
    for name, value in translation.graph.outputs.items():
        x = translation.types.get(value)
        if name in declared and (x is None or declared[name].type.tensor_type.HasField("shape")):
            outputs.append(_retyped(translation, declared[name]))
        elif x is not None:
            shape = [size if isinstance(size, int) else str(size) for size in x.shape]
            outputs.append(helper.make_tensor_value_info(name, element_type(x.dtype), shape))
        else:
            outputs.append(_inferred(translation, name, model))
    return outputs


def _inferred(translation: Translation, name: str, model: ModelProto) -> ValueInfoProto:
    """ONNX needs the rank of an output, and can often tell it where only a run can tell the sizes."""
    probe = ModelProto()
    probe.CopyFrom(model)
    present = value_names(probe.graph)
    for weight, array in translation.draft.constants.items():
        if weight not in present:
            probe.graph.input.append(
                helper.make_tensor_value_info(weight, element_type(DType.of(array)), array.shape)
            )
    value: ValueInfoProto
    for value in onnx.shape_inference.infer_shapes(probe).graph.value_info:
        if value.name == name and value.type.tensor_type.HasField("shape"):
            return value
    message = f"ONNX needs the number of axes of the output {name}, and only a run can tell it."
    raise Error("unwritable", message, "Give the sizes and axes before it as constants.")

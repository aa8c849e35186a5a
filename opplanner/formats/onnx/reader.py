"""Reads an ONNX model as a `NodeGraph`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from opplanner.formats.onnx import functions, narrow
from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call, FunctionKey, call_of, live, name_of, opsets_of, require_text
from opplanner.formats.onnx.metadata import names_in, read_metadata, spec_in
from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.places import add_places
from opplanner.formats.onnx.storage import Tensors, dtype_of
from opplanner.formats.onnx.table import NEWEST_OPSET, OLDEST_OPSET, rule_for
from opplanner.formats.onnx.unread import UNSUPPORTED, StandIns
from opplanner.graph.declared_shapes import is_placeholder, name_for_axis
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph, check_node_count
from opplanner.graph.nodes import Constant, Input
from opplanner.support.compression import inner_path
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.file_errors import located


def read_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto,
    only: Sequence[str] = (),
    allow_unsupported: bool = False,
) -> NodeGraph:
    """`only` names the values to take as outputs, in place of the model's."""
    with Tensors() as tensors:
        if isinstance(source, onnx.ModelProto):
            return _graph_of(source, str(source.graph.name) or "graph", tensors, only, allow_unsupported)
        path = Path(source)
        model = tensors.open_model(path)
        with located(str(path)):
            graph = _graph_of(model, inner_path(path).stem, tensors, only, allow_unsupported)
        if not only:
            graph.origin = Origin(model, graph.copy(), tensors.external)
        return graph


def _graph_of(
    model: onnx.ModelProto, title: str, tensors: Tensors, only: Sequence[str], allow_unsupported: bool
) -> NodeGraph:
    proto = model.graph
    check_node_count(len(proto.node))
    weights: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {
        **{tensor.name: tensor for tensor in proto.initializer},
        **{tensor.values.name: tensor for tensor in proto.sparse_initializer},
    }
    inputs = [value for value in proto.input if value.name not in weights]
    sources = [*weights, *(value.name for value in inputs)]
    outputs = list(only) or [value.name for value in proto.output]
    values = [*sources, *(name for node in proto.node for name in node.output if name)]
    _refuse_bad_names(values, outputs)
    for name in sorted(set(only) - set(values)):
        fix = did_you_mean(name, [value.name for value in proto.output])
        raise Error("unknown-name", f"The graph has no value called {name!r}.", fix)
    nodes, opsets = Names(map(name_of, proto.node)), opsets_of(model.opset_import)
    # A name that the file gives goes to its own node, rather than to one that is called by its output.
    named = {place: nodes.claim(name_of(node)) for place, node in enumerate(proto.node) if node.name}
    calls = [
        call_of(node, named.get(place) or nodes.claim(name_of(node)), opsets)
        for place, node in enumerate(proto.node)
    ]
    originals = {call.name: node for call, node in zip(calls, proto.node, strict=True)}
    wanted = [*outputs, *sorted(names_in(spec_in(model)).intersection(values))]
    calls = live(calls, set(sources), wanted)

    out = Assembly(NodeGraph(title), tensors, Names(values), nodes)
    sizes = Names([*values, *(dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim)])
    stand_ins = StandIns(model, out, lambda value: _input(out, value, sizes)) if allow_unsupported else None
    translation = _Translation(out, functions.local_functions(model.functions, calls), stand_ins)
    read = {*wanted, *(name for call in calls for name in call.reads)}
    for value in inputs:
        with translation.at(value.name, is_needed=not only or value.name in read):
            out.add(_input(out, value, sizes))
    for name in filter(read.__contains__, weights):
        with translation.at(name):
            if isinstance(weight := weights[name], onnx.TensorProto) and weight.data_type in narrow.TYPES:
                narrow.add_weight(out, name, weight)
            else:
                out.add(Constant(name, out.tensors.array(weight, name)))
    translation.run(calls)
    out.graph.outputs.update({name: name for name in outputs if not stand_ins or name in out.graph.values})
    add_places(out.graph, originals)
    read_metadata(model, out.graph)
    if stand_ins:
        stand_ins.finish(outputs)
    return out.graph


def _refuse_bad_names(values: list[str], outputs: list[str]) -> None:
    for name, count in Counter(values).items():
        if count > 1:
            raise Error(
                "duplicate-name", f"The value {name!r} is given {count} times.", "Rename all but one."
            )
    require_text([*values, *outputs])
    if not all([*values, *outputs]):
        raise Error("bad-onnx", "An input, weight or output has no name.", "Export the model again.")


def _input(out: Assembly, value: onnx.ValueInfoProto, sizes: Names) -> Input:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        message = f"The input is of {(kind or 'no_type').replace('_', ' ')}, and only tensors are supported."
        raise Error("unsupported-dtype", message, "Export the model with tensors as its inputs.")
    held = narrow.TYPES.get(code := value.type.tensor_type.elem_type)
    dtype = held.holder if held else dtype_of(code)
    if not value.type.tensor_type.HasField("shape"):
        raise Error("bad-onnx", "The input has no shape.", "Declare its axes. Their sizes may stay unknown.")
    shape: list[int | str] = []
    for axis, dim in enumerate(value.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif is_placeholder(name := str(dim.dim_param).strip()):
            shape.append(name_for_axis(value.name, axis, sizes))
        else:
            shape.append(name)
    if held:
        out.narrow[value.name] = code
    return Input(value.name, dtype, tuple(shape), held.range if held else None)


class _Translation:
    """Goes on after an error, so that every unsupported operator is listed at once."""

    def __init__(
        self,
        out: Assembly,
        local: Mapping[FunctionKey, onnx.FunctionProto],
        stand_ins: StandIns | None = None,
    ) -> None:
        self._out, self._local, self._stand_ins = out, local, stand_ins
        self._top, self._unsupported = out, Counter[str]()
        self._first_error: Error | None = None
        out.translate = self._add_to

    @contextmanager
    def at(self, node: str, call: Call | None = None, is_needed: bool = True) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.node = error.node or node
            if error.code not in UNSUPPORTED or (is_needed and not self._stand_ins):
                self._first_error = self._first_error or error
            elif self._out is not self._top:
                raise  # the node that holds the subgraph is unread as a whole
            elif call and self._stand_ins:
                self._stand_ins.add(call, error.message)

    def _add_to(self, out: Assembly, calls: list[Call]) -> None:
        pending, outer, self._out = calls[::-1], self._out, out
        try:
            while pending:
                call = pending.pop()
                with self.at(call.name, call):
                    pending += reversed(self._translate(call))
        finally:
            self._out = outer

    def run(self, calls: list[Call]) -> None:
        self._add_to(self._out, calls)
        if self._unsupported:
            listed = ", ".join(f"{label} ({count})" for label, count in sorted(self._unsupported.items()))
            fix = (
                "Export the model without them. Or check the rest with --allow-unsupported, "
                "or keep what one value needs with --only OUTPUT."
            )
            raise Error("unsupported-operator", f"These operators are not supported: {listed}.", fix)
        if self._first_error:
            raise self._first_error

    def _translate(self, call: Call) -> list[Call]:
        """Adds the call to the graph, or gives the calls that stand for it."""
        if (function := self._local.get(call.function_key)) is not None:
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return functions.body(self._out, call, function, defaults)
        if self._stand_ins and (label := _unsupported(call)):
            raise Error("unsupported-operator", f"The operator {label} is not supported.", "Replace it.")
        if self._stand_ins and self._out is self._top and self._stand_ins.takes(call, None):
            return []
        if label := _unsupported(call):
            self._unsupported[f"{label} in {call.within}" if call.within else label] += 1
            inner = (call_of(node, "", call.opsets) for node in call.nested() if not call.within)
            labels = (_unsupported(other) for other in inner if other.function_key not in self._local)
            self._unsupported.update(filter(None, labels))
        elif rule := rule_for(call):
            narrow.apply(self._out, call, rule)
        elif schema := functions.defining_schema(call.op_type, call.opset, call.domain):
            return functions.standard_body(self._out, call, schema)
        return []


def _unsupported(call: Call) -> str | None:
    """What to call the operator, if it is one that cannot be read."""
    if call.domain:
        is_read = rule_for(call) or functions.defining_schema(call.op_type, call.opset, call.domain)
        return None if is_read else call.label
    if not 1 <= call.opset <= onnx.defs.onnx_opset_version():
        message = (
            f"The model's opset is {call.opset or 'missing'}, and onnx {onnx.__version__} does not know that."
        )
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        raise Error(
            "unsupported-opset", message, f"Export it for an opset from 9 to {newest}, or update onnx."
        )
    if not rule_for(call):
        return None if functions.defining_schema(call.op_type, call.opset) else call.label
    known = min(max(call.opset, OLDEST_OPSET), NEWEST_OPSET)
    if known == call.opset:  # ONNX's schemas take 7 MiB to load
        return None
    used, understood = (functions.schema_of(call.op_type, opset) for opset in (call.opset, known))
    is_unchanged = used and understood and used.since_version == understood.since_version
    return None if is_unchanged else f"{call.op_type} of opset {call.opset}"

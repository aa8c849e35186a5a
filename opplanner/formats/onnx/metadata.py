"""What ONNX has no place for travels as JSON in a model's metadata: the spec, and more about the inputs."""

from dataclasses import replace

import onnx
from pydantic import Field

from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.formats.spec_file import FORMAT, SpecFile, spec_data
from opplanner.graph.node_graph import NodeGraph
from opplanner.support.document_writing import json_text
from opplanner.support.documents import Document, parse_json
from opplanner.support.errors import Error
from opplanner.support.validation import Model

_SPEC, _VALUES = "opplanner.spec", "opplanner.values"


class _Values(Model):
    not_finite: tuple[str, ...] = ()  # inputs that may hold NaN and infinities
    scales: dict[str, int] = Field(default_factory=dict)  # for its users: the nodes know of no scales


def spec_in(model: onnx.ModelProto) -> Spec:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    if _SPEC not in entries:
        return Spec()
    document = _document(entries[_SPEC], _SPEC)
    document.check_format(FORMAT)
    return SpecFile.parse(document.data, document.code, document.locate).spec(document)


def names_in(spec: Spec) -> set[str]:
    """Those that its assumptions and claims speak of."""
    return {name for text in (*spec.assume, *spec.require) for name in parse(text).names}


def read_metadata(model: onnx.ModelProto, graph: NodeGraph) -> None:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    graph.spec = graph.spec.overridden_by(spec_in(model).for_inputs(graph.inputs))
    if _VALUES in entries:
        document = _document(entries[_VALUES], _VALUES)
        values = _Values.parse(document.data, document.code, document.locate)
        for name in graph.inputs.keys() & values.not_finite:
            graph.inputs[name] = replace(graph.inputs[name], finite=False)


def _document(text: str | bytes, key: str) -> Document:
    content = text.encode() if isinstance(text, str) else text
    return parse_json(content, f"the model's metadata {key}", "bad-spec")


def write_metadata(model: onnx.ModelProto, graph: NodeGraph, scales: dict[str, int]) -> None:
    """`scales` has each value whose scale is not 1."""
    scales = scales | {name: scales[value] for name, value in graph.outputs.items() if value in scales}
    for text in (*graph.spec.assume, *graph.spec.require):
        for name in sorted(parse(text).names & scales.keys()):
            message = f"{text} speaks of {name} at scale {scales[name]}, and ONNX has no scales."
            raise Error("unwritable", message, "Leave it out of the spec, or write a .opplan file.")
    declared = {name: source.range for name, source in graph.inputs.items() if source.range}
    spec = spec_data(graph.spec.model_copy(update={"ranges": declared | graph.spec.ranges}))
    values = _Values(
        not_finite=tuple(name for name, source in graph.inputs.items() if not source.finite),
        scales={name: scales[name] for name in (*graph.inputs, *graph.outputs) if name in scales},
    ).model_dump(exclude_defaults=True)
    others = [(x.key, x.value) for x in model.metadata_props if x.key not in (_SPEC, _VALUES)]
    ours = [(_SPEC, spec and {"format": FORMAT, **spec}), (_VALUES, values)]
    del model.metadata_props[:]
    for key, value in (*others, *((key, json_text(data)) for key, data in ours if data)):
        model.metadata_props.add(key=key, value=value)

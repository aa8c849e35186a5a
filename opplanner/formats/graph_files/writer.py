"""Writes a graph as YAML or JSON."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from opplanner.claims.spec import Spec
from opplanner.formats.file_kinds import GRAPH_SUFFIXES
from opplanner.formats.graph_files.constants import as_safetensors, digest, spelled_out
from opplanner.formats.graph_files.model import FORMAT
from opplanner.formats.graph_files.reader import typed_shapes
from opplanner.formats.spec_file import spec_data
from opplanner.formats.tensors.safetensors_layout import METADATA
from opplanner.graph.declared_shapes import read_size
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Input, Node, result_names
from opplanner.ir import Array
from opplanner.support.atomic import atomic_file
from opplanner.support.document_writing import document_content
from opplanner.support.errors import Error
from opplanner.support.places import RecordedPlace


def save_graph(graph: NodeGraph, path: str | os.PathLike[str]) -> None:
    """Constants that are not spelled out go beside the file, in one that adds `.safetensors` to its name."""
    if Path(path).suffix.lower() not in GRAPH_SUFFIXES:
        raise Error("unsupported-file", f"A graph cannot be saved as {path}.", "End it in .yaml or .json.")
    shapes = {name: source.shape for name, source in graph.inputs.items()}
    for name, shape in typed_shapes(shapes, [None] * len(shapes)).items():
        if shape != shapes[name]:
            message = f"The shape of {name} would read back as {list(shape)}."
            raise Error("bad-graph", message, "Give each size a name such as batch, or save a plan.")
    side = Path(f"{path}.safetensors")
    data, arrays = graph_data(graph, graph.spec, side.name)
    # Both are written before either takes its place, so that a failure leaves the old pair.
    with atomic_file(path) as file:
        file.write(document_content(data, path))
        file.flush()
        if arrays:
            with atomic_file(side) as weights:
                weights.writelines(as_safetensors(arrays))


def graph_data(graph: NodeGraph, spec: Spec, side_file: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """What a graph file holds, and the tensors that it expects in `side_file`."""
    constants, arrays = {}, {}
    for name, constant in graph.constants.items():
        entry = spelled_out(constant.array)
        if entry is None:
            entry = {"file": side_file, "sha256": digest(constant.array)}
            tensor = name
            while tensor == METADATA or (tensor != name and tensor in graph.constants):
                tensor = entry["tensor"] = f"{tensor}_"
            arrays[tensor] = constant.array
        constants[name] = entry | ({"scale": constant.scale} if constant.scale != 1 else {})
    renamed = any(name != value for name, value in graph.outputs.items())
    parts = {
        "inputs": {name: _input_data(source) for name, source in graph.inputs.items()},
        "constants": constants,
        "nodes": {name: _node_data(node) for name, node in graph.nodes.items()},
    }
    if not graph.outputs:
        raise Error("bad-graph", f"The graph {graph.name!r} has no output.", "Name at least one output.")
    return {
        "format": FORMAT,
        "name": graph.name,
        **{key: part for key, part in parts.items() if part},
        "outputs": graph.outputs if renamed else list(graph.outputs),
        **spec_data(spec),
    }, arrays


def _input_data(source: Input) -> dict[str, Any]:
    for size in (size for size in source.shape if read_size(size) != size):
        message = f"{source.name} has a size called {size!r}, which would read back as {read_size(size)!r}."
        raise Error("bad-graph", message, "Give the number without quotes, or a name such as batch.")
    unusual = {
        key: getattr(source, key)
        for key, usual in (("range", None), ("scale", 1), ("finite", True))
        if getattr(source, key) != usual
    }
    return {"dtype": source.dtype, "shape": source.shape, **unusual}


def _node_data(node: Node) -> dict[str, Any]:
    inputs = [name or None for name in node.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    data: dict[str, Any] = {"op": node.operator.name, "inputs": inputs}
    if node.outputs != result_names(node.name, node.operator.results(node.attributes)):
        data["outputs"] = [name or None for name in node.outputs]
    parameters = node.operator.signature.parameters
    # By repr, since -0.0 == 0 == False.
    given = {key: x for key, x in node.attributes.items() if repr(x) != repr(parameters[key].default)}
    if given:
        data["attributes"] = _plain(given, node)
    if isinstance(place := node.place, RecordedPlace):  # a fingerprint rests on its text
        data["source"] = {"place": str(place), "module": place.module, "text": place.text}
    return data


def _plain(value: Any, node: Node) -> Any:
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, node) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, node) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    fix = "Give the operator attributes that are numbers, text or lists of them."
    raise Error("bad-attribute", f"A {type(value).__name__} cannot be saved.", fix, node.name)

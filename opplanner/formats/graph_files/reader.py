"""Reads a graph from YAML or JSON."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from opplanner.formats.graph_files.constants import array_of
from opplanner.formats.graph_files.model import FORMAT, GraphFile, NodeEntry
from opplanner.formats.graph_files.submodel import Submodel
from opplanner.formats.range_files import read_range_files
from opplanner.formats.tensors.files import reading, tensor_suffix
from opplanner.formats.tensors.snapshot import Snapshot
from opplanner.formats.tensors.stored import Store
from opplanner.graph.declared_shapes import declared_shape, lacks_a_comma, missing_comma
from opplanner.graph.lowering import size_names
from opplanner.graph.names import Names
from opplanner.graph.node_graph import MAX_NODES, NodeGraph, check_node_count
from opplanner.graph.nodes import Constant, Input, Node, result_names
from opplanner.graph.operator import Operator, registry
from opplanner.ir import Array
from opplanner.support.document_writing import yaml_text
from opplanner.support.documents import Document, is_json, parse_document, read_content
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.file_errors import located
from opplanner.support.places import RecordedPlace

_OPERATOR_KEY = re.compile(rb"""op(?<=[\s{,"']op)["']?\s*:""")


def read_graph(path: str | os.PathLike[str]) -> NodeGraph:
    folder, content = Path(path).parent, read_content(path)
    refuse_too_many_nodes(content, path)
    with Store() as store, Snapshot() as snapshot:
        tensors_in = cache(store.read_tensors)

        def fetch(file: str, name: str) -> Array:
            source = folder / file
            with Store() as brief:  # a graph may name more .npy files than can be open at once
                is_single = tensor_suffix(file) == ".npy"
                found = {name: brief.read_tensor(source)} if is_single else tensors_in(source)
                if name not in found:
                    raise Error("bad-graph", f"{file} holds no tensor {name!r}.", did_you_mean(name, found))
                with reading(source):
                    return snapshot.copy(found[name])

        return graph_of(parse_document(content, str(path), "bad-graph"), fetch, folder)


def refuse_too_many_nodes(content: bytes, path: str | os.PathLike[str]) -> None:
    """Counts the keys called op, which takes a second where parsing them would take minutes."""
    with located(str(path)):
        check_node_count(sum(1 for _ in islice(_OPERATOR_KEY.finditer(content), MAX_NODES + 1)))


def graph_of(document: Document, fetch: Callable[[str, str], Array], folder: Path | None) -> NodeGraph:
    """`fetch` gives a tensor by file and name. Without a `folder`, no node may be an ONNX file."""
    document.check_format(FORMAT)
    if folder is not None:
        read_range_files(document, folder)
    file = _validated(document)
    graph = NodeGraph(file.name or Path(document.path).stem)
    shapes = {name: tuple(x.shape) for name, x in file.inputs.items()}
    if not is_json(document.path) and folder is not None:
        _refuse_missing_commas(document, shapes)
    if folder is not None:  # nobody typed a saved plan, so its sizes are called as they stand
        shapes = typed_shapes(shapes, document.places("inputs"), [*file.constants, *file.nodes])
    for (name, x), place in zip(file.inputs.items(), document.places("inputs"), strict=True):
        graph.add(Input(name, x.dtype, shapes[name], x.range, x.scale, x.finite, place))
    for (name, constant), place in zip(file.constants.items(), document.places("constants"), strict=True):
        with located(place):
            graph.add(Constant(name, array_of(name, constant, fetch), constant.scale))
    submodels = []
    for (name, entry), place in zip(file.nodes.items(), document.places("nodes"), strict=True):
        with located(place, name):
            if entry.onnx is None:
                graph.add(_node(name, entry, place, document))
            elif folder is None:
                raise Error("bad-graph", "A saved plan refers to another file.", "Save the plan again.")
            else:
                submodels.append(Submodel(name, folder / entry.onnx, entry.inputs, entry.outputs, place))
                submodels[-1].add_to(graph)
    for submodel in submodels:
        with located(submodel.place, submodel.name):
            submodel.add_unbound_inputs(graph)
    _add_outputs(graph, file.outputs, document)
    for submodel in submodels:
        with located(submodel.place, submodel.name):
            submodel.check_types(graph)
    spec = file.spec(document).for_inputs(graph.inputs)
    for key, known, what in (("dims", size_names(graph), "size"), ("ranges", graph.inputs, "input")):
        for name in getattr(spec, key).keys() - known:
            message = f"The graph has no {what} called {name!r}."
            raise Error(
                "unknown-name", message, did_you_mean(name, known), place=document.locate([key, name])
            )
    graph.spec = graph.spec.overridden_by(spec)
    return graph


def typed_shapes(
    shapes: Mapping[str, Sequence[int | str]],
    places: Iterable[str | None],
    taken: Iterable[str] = (),
) -> dict[str, tuple[int | str, ...]]:
    """What the inputs' shapes mean in a file. No unnamed size gets a name that is `taken`."""
    names = Names([*taken, *shapes, *(str(size) for shape in shapes.values() for size in shape)])
    meant = {}
    for (name, shape), place in zip(shapes.items(), places, strict=True):
        with located(place):
            meant[name] = declared_shape(name, shape, names)
    return meant


def _refuse_missing_commas(document: Document, shapes: Mapping[str, Sequence[int | str]]) -> None:
    """A file that is just as `Graph.save` wrote it has no typos, whatever its sizes are called."""
    listed = {size for shape in shapes.values() if len(shape) > 1 for size in shape}
    for (name, shape), place in zip(shapes.items(), document.places("inputs"), strict=True):
        for size in shape:
            if lacks_a_comma(size, listed):
                if yaml_text(document.data).encode() == document.content.replace(b"\r\n", b"\n"):
                    return
                with located(place):
                    raise missing_comma(name, size)


def _validated(document: Document) -> GraphFile:
    """Two slips are common enough to deserve their own advice."""
    for key in ("inputs", "constants", "nodes"):
        if isinstance(document.data.get(key), list):
            fix = "Write each entry as `name: {...}`, with no dash before it."
            raise Error("bad-graph", f"{key} is a list.", fix, place=document.locate([key]))
    try:
        return GraphFile.parse(document.data, document.code, document.locate)
    except Error as error:
        if error.message == "format is missing.":
            error.fix = f"Start the file with `format: {FORMAT}`."
        elif error.message.startswith("nodes.") and error.fix.startswith("Use one of"):
            error.fix += " An operator's own settings go under attributes."
        raise


def _node(name: str, entry: NodeEntry, place: str | None, document: Document) -> Node:
    operator = _operator(entry.op or "")
    attributes = operator.check_attributes(
        entry.attributes or {}, lambda keys: document.locate(["nodes", name, "attributes", *keys])
    )
    inputs = _in_order(operator, entry.inputs) if isinstance(entry.inputs, dict) else entry.inputs
    operator.by_name([value or None for value in inputs])
    if isinstance(entry.outputs, dict):
        raise Error("bad-graph", f"The results of {operator.name} have no names.", "Give outputs as a list.")
    outputs = result_names(name, operator.results(attributes)) if entry.outputs is None else entry.outputs
    if entry.source:
        place = RecordedPlace(entry.source.place, entry.source.module, entry.source.text)
    return Node(name, operator, tuple(inputs), tuple(outputs), attributes, place)


def _operator(name: str) -> Operator:
    if found := registry().get(name) or registry().get(name.strip().lower()):
        return found
    fix = did_you_mean(name, registry())
    if not fix.startswith("Did you mean"):
        fix = "`opplanner ops` lists the operators."
    fix += " For one of your own, pass --operators FILE.py."
    raise Error("unsupported-operator", f"There is no operator {name!r}.", fix)


def _in_order(operator: Operator, given: Mapping[str, str]) -> list[str]:
    names = [parameter.name for parameter in operator.inputs]
    for key in given:
        if key not in names:
            raise Error("bad-inputs", f"{operator.name} has no input {key!r}.", did_you_mean(key, names))
    return [given.get(name, "") for name in names]


def _add_outputs(graph: NodeGraph, outputs: Sequence[str] | Mapping[str, str], document: Document) -> None:
    pairs = outputs.items() if isinstance(outputs, Mapping) else zip(outputs, outputs, strict=True)
    for index, (name, value) in enumerate(pairs):
        if value not in graph.values:
            message = f"No input, constant or node gives the value {value!r}."
            error = Error("dangling-value", message, did_you_mean(value, sorted(graph.values)))
        elif not name or name in graph.outputs or (name != value and name in graph.values):
            error = Error("duplicate-name", f"The name {name!r} is taken.", "Give the output another name.")
        else:
            graph.outputs[name] = value
            continue
        error.place = document.locate(["outputs", name if isinstance(outputs, Mapping) else index])
        raise error

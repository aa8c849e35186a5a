"""Opens any kind of graph file."""

import os
from collections.abc import Sequence
from pathlib import Path

from opplanner.formats.file_kinds import GRAPH_SUFFIXES, PLAN_MAGIC
from opplanner.graph.node_graph import NodeGraph
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.file_errors import file_errors


def load(
    path: str | os.PathLike[str], only: Sequence[str] = (), allow_unsupported: bool = False
) -> NodeGraph:
    """The graph in an ONNX, YAML or JSON file or a saved plan, with the spec that the file carries."""
    if not isinstance(path, str | os.PathLike):
        raise Error("bad-usage", f"A {type(path).__name__} is no path.", "Give the path of a graph file.")
    with file_errors(path), open(path, "rb") as file:
        is_plan = file.seekable() and file.read(len(PLAN_MAGIC)) == PLAN_MAGIC
    match ".opplan" if is_plan else Path(path).suffix.lower():
        case suffix if suffix in GRAPH_SUFFIXES:
            from opplanner.formats.graph_files.reader import read_graph

            return _keeping(read_graph(path), only)
        case ".opplan":
            from opplanner.formats.plan_file import read_plan

            return _keeping(read_plan(path), only)
        case ".npy" | ".npz" | ".safetensors" | ".py" | ".pt" | ".pth" | ".pkl":
            fix = "Give an ONNX file, a YAML or JSON graph, or a saved plan."
            raise Error("unsupported-file", f"{path} is not a graph file.", fix)
        case _:
            from opplanner.formats.onnx.reader import read_onnx

            return read_onnx(path, only, allow_unsupported)


def _keeping(graph: NodeGraph, only: Sequence[str]) -> NodeGraph:
    for name in only:
        if name not in graph.outputs and name not in graph.values:
            fix = did_you_mean(name, graph.outputs)
            raise Error("unknown-name", f"The graph has no value called {name!r}.", fix)
    graph.outputs = {name: graph.outputs.get(name, name) for name in only} or graph.outputs
    return graph

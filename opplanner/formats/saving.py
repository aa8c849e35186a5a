"""Writes any kind of graph file."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from opplanner.formats.file_kinds import GRAPH_SUFFIXES
from opplanner.formats.loading import load
from opplanner.graph.node_graph import NodeGraph
from opplanner.support.atomic import atomic_file
from opplanner.support.errors import Error


def suffix_to_write(path: str | os.PathLike[str]) -> str:
    """Call it before long work, to refuse a bad name early."""
    if not isinstance(path, str | os.PathLike):
        raise Error("bad-usage", f"A {type(path).__name__} is no path.", "Give the path of the new file.")
    if (suffix := Path(path).suffix.lower()) not in (".onnx", ".opplan", *GRAPH_SUFFIXES):
        fix = "End it in .onnx, .yaml, .json or .opplan."
        raise Error("unsupported-file", f"A graph cannot be saved as {path}.", fix)
    return suffix


def save(graph: NodeGraph, path: str | os.PathLike[str]) -> None:
    """With its spec, in the format that the suffix gives. A graph from ONNX patches its model."""
    graph.require_whole()
    match suffix_to_write(path):
        case ".onnx":
            from opplanner.formats.onnx.writer.model import write_onnx

            write_onnx(graph, Path(path))
        case ".opplan":
            from opplanner.formats.plan_file import save_plan

            save_plan(graph, graph.spec, path)
        case _:
            from opplanner.formats.graph_files.writer import save_graph

            save_graph(graph, path)


@contextmanager
def staged(graph: NodeGraph, path: str | os.PathLike[str]) -> Iterator[tuple[NodeGraph, Callable[[], None]]]:
    """The graph as its file reads back, and a function that puts those very bytes at `path`."""
    suffix_to_write(path)
    target = Path(path)
    with tempfile.TemporaryDirectory(prefix="opplanner-") as folder:
        draft = Path(folder, target.name)
        save(graph, draft)

        def publish() -> None:
            with ExitStack() as files:  # all are written before any takes its place
                for source in sorted(Path(folder).iterdir()):
                    copy = files.enter_context(atomic_file(target.with_name(source.name)))
                    with source.open("rb") as content:
                        shutil.copyfileobj(content, copy)
                    copy.flush()

        yield load(draft), publish

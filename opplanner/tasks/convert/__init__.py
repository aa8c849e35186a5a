"""`convert`: writes a graph in another format or precision, once the very file is proved.

Each precision has a module, whose function takes the graph and the path and ends in `proof.write_proved`.
"""

import os
from pathlib import Path

from opplanner.formats.saving import suffix_to_write
from opplanner.graph.node_graph import NodeGraph
from opplanner.runtime.interpreting import ieee_mode
from opplanner.tasks.convert.half import to_half
from opplanner.tasks.convert.proof import Announce, Conversion, write_proved


def convert_graph(
    graph: NodeGraph, path: str | os.PathLike[str], announce: Announce = lambda _: None
) -> Conversion:
    """To the precision of the graph's own spec, if it has one."""
    graph.require_whole()
    graph = graph.copy()
    if suffix_to_write(path) == ".onnx" and graph.spec.runtime is None:
        graph.spec = graph.spec.model_copy(update={"runtime": "portable"})
    with ieee_mode():
        return (to_half if graph.spec.precision else write_proved)(graph, Path(path), announce)

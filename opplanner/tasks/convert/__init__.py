"""`convert`: writes a graph in another format or precision, once the very file is proved.

Each precision has a module, whose function takes the graph and the path and ends in `proof.write_proved`.
"""

import math
import os
from numbers import Real
from pathlib import Path

from opplanner.formats.saving import suffix_to_write
from opplanner.graph.node_graph import NodeGraph
from opplanner.runtime.interpreting import ieee_mode
from opplanner.support.errors import Error
from opplanner.tasks.convert.half import to_half
from opplanner.tasks.convert.integers import to_integers
from opplanner.tasks.convert.proof import Announce, Conversion, write_proved


def convert_graph(
    graph: NodeGraph,
    path: str | os.PathLike[str],
    announce: Announce = lambda _: None,
    *,
    integers: bool = False,
    error: float | None = None,
) -> Conversion:
    """To the precision of the graph's own spec, if it has one, or to `integers` that stay within `error`."""
    if error is not None and not integers:
        raise Error("bad-usage", "An error can be asked of integers alone.", "Add --precision i64.")
    if error is not None and not (isinstance(error, Real) and 0 < error < math.inf):
        raise Error("bad-usage", f"The error cannot be {error!r}.", "Give a number above 0, such as 1e-3.")
    graph.require_whole()
    graph = graph.copy()
    if suffix_to_write(path) == ".onnx" and graph.spec.runtime is None:
        graph.spec = graph.spec.model_copy(update={"runtime": "portable"})
    with ieee_mode():
        if integers:
            return to_integers(graph, Path(path), announce, error and float(error))
        return (to_half if graph.spec.precision else write_proved)(graph, Path(path), announce)

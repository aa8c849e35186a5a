"""A graph as it runs in half precision."""

from collections.abc import Collection
from dataclasses import replace

from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import DType
from opplanner.support.errors import Error, did_you_mean


def with_precision(graph: NodeGraph, dtype: DType, keep_f32: Collection[str]) -> NodeGraph:
    """Every node but those kept rounds the floats that it reads and gives to `dtype`."""
    kept = set(keep_f32)
    for name in sorted(kept - graph.nodes.keys()):
        raise Error(
            "unknown-name", f"The graph has no node called {name!r}.", did_you_mean(name, graph.nodes)
        )
    rounded = graph.copy()
    rounded.nodes = {
        name: node if name in kept else replace(node, precision=dtype) for name, node in graph.nodes.items()
    }
    return rounded

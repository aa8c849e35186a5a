"""A graph as it runs in half precision."""

from collections.abc import Collection
from dataclasses import replace

from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import DType
from opplanner.support.errors import Error, did_you_mean
from opplanner.transforms.rewriting import EVERY_NODE, Rewrite, rewrite


def with_precision(graph: NodeGraph, dtype: DType, keep_f32: Collection[str]) -> NodeGraph:
    """Every node but those kept rounds the floats that it reads and gives to `dtype`."""
    kept = set(keep_f32)
    for name in sorted(kept - graph.nodes.keys()):
        raise Error(
            "unknown-name", f"The graph has no node called {name!r}.", did_you_mean(name, graph.nodes)
        )
    rounding = Rewrite(
        "precision", EVERY_NODE, lambda m: replace(m.node, precision=dtype), lambda m: m.node.name not in kept
    )
    return rewrite(graph, [rounding])[0]

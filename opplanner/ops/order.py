"""Orders the nodes of a graph, and refuses cycles and dangling values."""

from collections.abc import Collection, Iterable, Sequence

import networkx as nx

from opplanner.errors import Error, did_you_mean
from opplanner.ops.nodes import Node


def in_order(nodes: Sequence[Node], sources: Collection[str], wanted: Iterable[str]) -> list[Node]:
    """The nodes that the `wanted` values need, each after those that it reads and otherwise as given."""
    maker = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(len(nodes)))

    def makers(names: Iterable[str], node: str | None = None, place: str | None = None) -> list[int]:
        for name in names:
            if name and name not in maker and name not in sources:
                message = f"No input, constant or node gives the value {name!r}."
                fix = did_you_mean(name, [*sources, *maker])
                raise Error("dangling-value", message, fix, node, place)
        return [maker[name] for name in names if name in maker]

    for place, node in enumerate(nodes):
        flow.add_edges_from((source, place) for source in makers(node.inputs, node.name, node.place))
    try:
        order = list(nx.lexicographical_topological_sort(flow))
    except nx.NetworkXUnfeasible:
        knot = next(part for part in nx.strongly_connected_components(flow) if _is_cyclic(flow, part))
        cycle = [nodes[edge[0]] for edge in nx.find_cycle(flow.subgraph(knot))]
        path = " -> ".join(node.name for node in [*cycle, cycle[0]])
        fix = "Make one of these nodes read another value."
        raise Error("cycle", f"The nodes form a cycle: {path}.", fix, cycle[0].name, cycle[0].place) from None
    live = set(makers(list(wanted)))
    for place in reversed(order):
        if place in live:
            live.update(flow.predecessors(place))
    return [nodes[place] for place in order if place in live]


def _is_cyclic(flow: "nx.DiGraph[int]", component: set[int]) -> bool:
    return len(component) > 1 or flow.has_edge(*component, *component)

"""Orders the nodes of a graph, and refuses cycles and dangling values."""

from collections.abc import Collection, Iterable, Sequence

from opplanner.graph.nodes import Node
from opplanner.support.errors import Error, did_you_mean


def in_order(nodes: Sequence[Node], sources: Collection[str], wanted: Iterable[str]) -> list[Node]:
    """The nodes that the `wanted` values need, each after those that it reads and otherwise as given."""
    maker = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}

    def makers(names: Iterable[str], node: str | None = None, place: str | None = None) -> list[int]:
        for name in names:
            if name and name not in maker and name not in sources:
                message = f"No input, constant or node gives the value {name!r}."
                fix = did_you_mean(name, [*sources, *maker])
                raise Error("dangling-value", message, fix, node, place)
        return [maker[name] for name in names if name in maker]

    reads = [makers(node.inputs, node.name, node.place) for node in nodes]
    is_ordered = all(source < place for place, read in enumerate(reads) for source in read)
    order = range(len(nodes)) if is_ordered else _sorted(nodes, reads)
    live = set(makers(list(wanted)))
    for place in reversed(order):
        if place in live:
            live.update(reads[place])
    return [nodes[place] for place in order if place in live]


def _sorted(nodes: Sequence[Node], reads: Sequence[Sequence[int]]) -> list[int]:
    import networkx as nx  # 15 MiB and 0.2 s, which most graphs do without

    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(len(nodes)))
    flow.add_edges_from((source, place) for place, read in enumerate(reads) for source in read)
    try:
        return list(nx.lexicographical_topological_sort(flow))
    except nx.NetworkXUnfeasible:
        parts = nx.strongly_connected_components(flow)
        knot = next(part for part in parts if len(part) > 1 or flow.has_edge(*part, *part))
        cycle = [nodes[edge[0]] for edge in nx.find_cycle(flow.subgraph(knot))]
        path = " -> ".join(node.name for node in [*cycle, cycle[0]])
        fix = "Make one of these nodes read another value."
        raise Error("cycle", f"The nodes form a cycle: {path}.", fix, cycle[0].name, cycle[0].place) from None

"""Which node feeds which, as a networkx graph: order, cycles, ancestors and dead nodes."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import chain
from typing import Generic, TypeVar

import networkx as nx

from opplanner.graph.nodes import Node
from opplanner.ir import NodeTrace
from opplanner.support.errors import Error, did_you_mean

N = TypeVar("N", Node, NodeTrace)


class Dataflow(Generic[N]):
    """`digraph` has the nodes' names, with an edge from the producer of a value to each consumer.

    Inputs and constants, the `sources`, are not in it, since a node may have the name of one.
    """

    def __init__(self, nodes: Iterable[N], sources: Collection[str]) -> None:
        self.nodes: dict[str, N] = {node.name: node for node in nodes}
        self.sources = sources
        self.producers: dict[str, str] = {
            value: name for name, node in self.nodes.items() for value in node.outputs if value
        }
        self.digraph: nx.DiGraph[str] = nx.DiGraph()
        self.digraph.add_nodes_from(self.nodes)
        self.digraph.add_edges_from(
            (producer, name)
            for name, node in self.nodes.items()
            for producer in self._producers_of(node.inputs, name, node.place)
        )

    def producer(self, value: str) -> N | None:
        return self.nodes[self.producers[value]] if value in self.producers else None

    def operands(self, node: str) -> list[N]:
        """The producer of each input of `node` that has one."""
        return [producer for value in self.nodes[node].inputs if (producer := self.producer(value))]

    def consumers(self, node: str) -> list[N]:
        return [self.nodes[name] for name in self.digraph.successors(node)]

    @cached_property
    def order(self) -> list[str]:
        """Topological, and otherwise as the nodes were given. Obligation ids depend on it."""
        position = {name: index for index, name in enumerate(self.nodes)}
        try:
            return list(nx.lexicographical_topological_sort(self.digraph, position.__getitem__))
        except nx.NetworkXUnfeasible:
            # Searching the whole graph for a cycle can take quadratic time.
            components = nx.strongly_connected_components(self.digraph)
            cyclic = next(c for c in components if len(c) > 1 or self.digraph.has_edge(*c, *c))
            start = min(cyclic, key=position.__getitem__)
            cycle: list[str] = [edge[0] for edge in nx.find_cycle(self.digraph.subgraph(cyclic), start)]
            first, path = self.nodes[cycle[0]], " -> ".join([*cycle, cycle[0]])
            fix = "Make one of these nodes read another value."
            raise Error("cycle", f"The nodes form a cycle: {path}.", fix, first.name, first.place) from None

    def needed_for(self, values: Iterable[str]) -> list[N]:
        """The producers of `values` and their ancestors, in order."""
        order, upstream = self.order, self.digraph.reverse(copy=False)
        live = set(chain.from_iterable(nx.bfs_layers(upstream, list(self._producers_of(values)))))
        return [self.nodes[name] for name in order if name in live]

    def _producers_of(
        self, values: Iterable[str], node: str | None = None, place: str | None = None
    ) -> Iterable[str]:
        for value in values:
            if value in self.producers:
                yield self.producers[value]
            elif value and value not in self.sources:
                message = f"No input, constant or node gives the value {value!r}."
                fix = did_you_mean(value, [*self.sources, *self.producers])
                raise Error("dangling-value", message, fix, node, place)

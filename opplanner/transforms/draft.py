"""Where replacements are built: a typed copy of the graph, of which only what is accepted is taken out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from opplanner import ops
from opplanner.graph.builder import GraphBuilder, Value, as_builder, contents
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Node
from opplanner.ir import Resolver, Tensor, bounds_of


class Draft:
    """Nothing is copied or typed until a rewrite asks for a value."""

    def __init__(self, graph: NodeGraph, resolver: Resolver | None) -> None:
        self.original = graph
        self.converted: dict[str, Value] = {}  # results of replacements, before they were cast back
        self.cast_from: dict[str, str] = {}
        self._resolver = resolver
        self._casts: dict[tuple[str, str], Value] = {}
        self._producers: dict[str, Node] = {}  # of drafted values
        self._names: dict[str, str] = {}  # in the new graph, of the drafted values that were taken out

    @cached_property
    def builder(self) -> GraphBuilder:
        copy = self.original.copy()
        copy.types(self._resolver)
        return as_builder(copy)

    @property
    def types(self) -> Mapping[str, Tensor]:
        """Values whose shapes only a run can tell are absent."""
        return contents(self.builder).types().values

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        if (x.name, dtype) not in self._casts:
            self._casts[x.name, dtype] = y = ops.cast(x, dtype)
            self.cast_from[y.name] = x.name
        return self._casts[x.name, dtype]

    def constant(self, value: Any, dtype: str | None, scale: int) -> Value:
        return self.builder.constant(self.builder._fresh("constant"), value, dtype, scale=scale)

    def take(self, node: Node, results: Sequence[Value]) -> list[Node | Constant] | None:
        """What computes `results` under the names of `node`. None if they cannot stand for its results."""
        pairs = [
            (name, x) for name, x in zip(node.outputs, results[: len(node.outputs)], strict=True) if name
        ]
        if not all(self._has_shape_of(x, name) for name, x in pairs):
            return None
        finals: dict[str, str] = {}
        for name, x in pairs:
            if x.dtype != self.types[name].dtype:
                self.converted[name], x = x, ops.cast(x, self.types[name].dtype)
            elif not self._is_new(x.name) or not self._producer(x.name) or x.name in finals:
                x = ops.identity(x)  # so that the consumers need not change
            finals[x.name] = name
        nodes, constants = self._behind(list(finals))
        # The node's name goes to the one that does its work, not to a cast of the result.
        named = max(reversed(nodes), key=lambda x: (x.operator is node.operator, x.operator is not ops.cast))
        self._names |= finals | {x.name: self._fresh.fresh(f"{node.name}/constant") for x in constants}
        parts: list[Node | Constant] = [replace(x, name=self._names[x.name]) for x in constants]
        for new in nodes:
            name = self._fresh.fresh(f"{node.name}/{new.operator.name}")
            for place, output in enumerate(new.outputs):
                self._names.setdefault(output, self._fresh.fresh(f"{name}:{place}") if place else name)
            inputs, outputs = (tuple(self._names.get(x, x) for x in xs) for xs in (new.inputs, new.outputs))
            name = node.name if new is named else name
            parts.append(
                replace(
                    node,
                    name=name,
                    operator=new.operator,
                    inputs=inputs,
                    outputs=outputs,
                    attributes=new.attributes,
                )
            )
        return parts

    @cached_property
    def _fresh(self) -> Names:
        return Names([*self.original.values, *self.original.nodes, *self.original.outputs])

    def _has_shape_of(self, x: Value, name: str) -> bool:
        new, old = self.types.get(x.name), self.types.get(name)
        if new is None or old is None or new.rank != old.rank:
            return False
        is_scaled_alike = old.dtype.is_float or new.scale == old.scale
        return is_scaled_alike and all(map(bounds_of(old).eq, new.shape, old.shape))

    def _is_new(self, value: str) -> bool:
        return bool(value) and value not in self.original.values and value not in self._names

    def _producer(self, value: str) -> Node | None:
        """None for a constant. The copy's own `dataflow` would be built anew after each replacement."""
        for node in reversed(contents(self.builder).nodes.values()):
            if node.name in self.original.nodes or node.outputs[0] in self._producers:
                break
            self._producers |= dict.fromkeys(node.outputs, node)
        return self._producers.get(value)

    def _behind(self, values: Sequence[str]) -> tuple[list[Node], list[Constant]]:
        """The drafted parts that `values` need and that are still to be taken out, operands first."""
        nodes: dict[Node, None] = {}
        constants: dict[Constant, None] = {}
        pending: list[tuple[Node | None, Iterator[str]]] = [(None, iter(values))]
        while pending:
            consumer, operands = pending[-1]
            if (value := next(filter(self._is_new, operands), None)) is None:
                pending.pop()
                nodes |= {consumer: None} if consumer else {}
            elif (node := self._producer(value)) is None:
                constants[contents(self.builder).constants[value]] = None
            elif node not in nodes:
                pending.append((node, iter(node.inputs)))
        return list(nodes), list(constants)

"""Gives some nodes of a graph a 16-bit dtype, with a cast wherever a value passes to or from the others."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from opplanner import ops
from opplanner.claims.syntax import parse
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Node
from opplanner.ir import DType
from opplanner.numerics import arrays

_TAKE_ANY_DTYPE = (ops.cast, ops.shape_of, ops.size_of)


def named_values(graph: NodeGraph) -> set[str]:
    """Those that an output or the spec speaks of. They keep their names and dtypes."""
    mentioned = {name for text in (*graph.spec.assume, *graph.spec.require) for name in parse(text).names}
    return {*graph.outputs.values(), *(mentioned & graph.values)}


def without_idle_casts(
    graph: NodeGraph, dtypes: Mapping[str, DType], sealed: Collection[str] = ()
) -> NodeGraph:
    """Exporters cast f32 to f32, and leave a dtype to `cast_like`. Neither suits a change of dtype."""
    named, source, nodes = named_values(graph), dict[str, str](), []
    for node in (graph.nodes[name] for name in graph.dataflow.order):
        if not source.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(source.get(name, name) for name in node.inputs))
        is_cast = node.operator in (ops.cast, ops.cast_like) and node.name not in sealed
        if is_cast and (to := dtypes.get(node.outputs[0])) is DType.F32:
            if dtypes.get(node.inputs[0]) is to and node.outputs[0] not in named:
                source[node.outputs[0]] = node.inputs[0]
                continue
            if node.operator is ops.cast_like:
                node = replace(node, operator=ops.cast, inputs=node.inputs[:1], attributes={"to": to.value})
        nodes.append(node)
    return _graph_of(graph, graph.constants.values(), nodes)


class MixedGraph:
    """`half` names the nodes to convert, and `weights` the constants that are 16 bits for every reader.

    `sealed` nodes are parts of one operator. They all take its dtype, even where that needs a cast more.
    """

    def __init__(
        self,
        graph: NodeGraph,
        dtypes: Mapping[str, DType],
        dtype: DType,
        half: Collection[str],
        weights: Collection[str],
        sealed: Collection[str],
    ) -> None:
        self._old, self._dtypes, self._dtype, self._weights = graph, dtypes, dtype, weights
        self._names = Names([*graph.values, *graph.nodes, *graph.outputs])
        self._sealed = sealed
        self._named = named_values(graph)
        self._constants = dict(graph.constants)
        self._nodes: list[Node] = []
        self._forms: dict[tuple[str, DType], str] = {}  # the new name of an f32 value, in each dtype
        self._made_in_half: set[str] = set()
        self._read_in_f32 = self._named.union(
            *(x.inputs[:1] if x.operator is ops.cast_like else () for x in graph.nodes.values()),
            *(x.inputs for x in graph.nodes.values() if x.name not in half),
        )
        self.cast_of: dict[str, str] = {}  # the value that each new node casts
        for name in graph.dataflow.order:
            self._add(graph.nodes[name], name in half)
        self.graph = _graph_of(graph, self._constants.values(), self._nodes)

    def _add(self, node: Node, is_half: bool) -> None:
        def dtype_for(name: str) -> DType:
            if node.operator is ops.cast_like and name == node.inputs[0] and name in self._old.constants:
                return DType.F32
            takes_it = node.operator in _TAKE_ANY_DTYPE and name in self._made_in_half
            return self._dtype if is_half or (takes_it and node.name not in self._sealed) else DType.F32

        inputs = tuple(
            self._form(name, dtype_for(name)) if self._is_f32(name) else name for name in node.inputs
        )
        converted = [name for name in node.outputs if is_half and self._is_f32(name)]
        for name in converted:
            self._made_in_half.add(name)
            self._forms[name, self._dtype] = self._fresh(name, self._dtype) if name in self._named else name
        outputs = tuple(
            self._forms[name, self._dtype] if name in converted else name for name in node.outputs
        )
        is_same = (inputs, outputs) == (node.inputs, node.outputs)
        self._nodes.append(node if is_same else replace(node, inputs=inputs, outputs=outputs))
        for name in filter(self._named.__contains__, converted):
            self._forms[name, DType.F32] = self._cast(name, self._forms[name, self._dtype], DType.F32, name)

    def _is_f32(self, value: str) -> bool:
        return self._dtypes.get(value) is DType.F32

    def _form(self, value: str, dtype: DType) -> str:
        if (value, dtype) not in self._forms:
            self._forms[value, dtype] = self._narrow(value) if dtype is self._dtype else self._wide(value)
        return self._forms[value, dtype]

    def _wide(self, value: str) -> str:
        if value in self._made_in_half or value in self._weights:
            return self._cast(value, self._form(value, self._dtype), DType.F32)
        return value

    def _narrow(self, value: str) -> str:
        if constant := self._old.constants.get(value):
            is_shared = value in self._read_in_f32 and value not in self._weights
            name = self._fresh(value, self._dtype) if is_shared else value
            self._constants[name] = Constant(name, arrays.cast(constant.array, self._dtype))
            return name
        source, producer = value, self._old.dataflow.producer(value)
        if producer and producer.operator is ops.cast and not self._is_f32(producer.inputs[0]):
            source = value if producer.name in self._sealed else producer.inputs[0]  # one cast, not two
        return source if self._dtypes.get(source) is self._dtype else self._cast(value, source, self._dtype)

    def _cast(self, value: str, source: str, dtype: DType, result: str | None = None) -> str:
        name = self._fresh(value, dtype)
        self._nodes.append(Node(name, ops.cast, (source,), (result or name,), {"to": dtype.value}))
        self.cast_of[name] = value
        return result or name

    def _fresh(self, value: str, dtype: DType) -> str:
        return self._names.fresh(f"{value}/{dtype}")


def _graph_of(old: NodeGraph, constants: Collection[Constant], nodes: list[Node]) -> NodeGraph:
    """Without what has lost its last reader. `nodes` are in order."""
    needed, live = named_values(old), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            live.append(node)
    new = NodeGraph(old.name)
    for source in old.inputs.values():
        new.add(source)
    for constant in constants:
        if constant.name in needed:
            new.add(constant)
    for node in reversed(live):
        new.add(node)
    new.outputs, new.spec, new.origin = dict(old.outputs), old.spec, old.origin
    return new

"""Branches and loops that hold floats become straight-line nodes, each of which then gets its own scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.graph.bodies import Body
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Node
from opplanner.graph.operator import Operator
from opplanner.ir import Program
from opplanner.planner.programs import constant_value, program_for
from opplanner.support.errors import Error

MOST_ITERATIONS = 256


def unrolled(graph: NodeGraph, program: Program) -> tuple[NodeGraph, Program]:
    """From the outside in."""
    while holders := [node for node in graph.nodes.values() if _holds_floats(node, program)]:
        graph = graph.copy()
        names = Names([*graph.values, *graph.nodes, *graph.outputs])
        inlined = [_Inlining(graph, program, names, node) for node in holders]
        program = program_for(graph, graph.spec)
        for inlining in inlined:
            if not all(_known(program, name) for name in inlining.conditions):
                raise _refusal(inlining.node)
    return graph, program


def _holds_floats(node: Node, program: Program) -> bool:
    if node.operator not in (ops.if_else, ops.loop, ops.scan) or node.name not in program.nodes:
        return False
    inner = (name for name in program.values if name.startswith(f"{node.name}/"))
    names = (*node.inputs, *node.outputs, *inner)
    return any(program.values[name].dtype.is_float for name in names if name in program.values)


def _known(program: Program, name: str) -> Any:
    value = constant_value(program.values[name]) if name in program.values else None
    return None if value is None else value.item()


def _refusal(node: Node) -> Error:
    message = (
        f"A loop that computes with floats has a form in fixed point only if it always makes the same number "
        f"of iterations, from 1 to {MOST_ITERATIONS}."
    )
    fix = "Give it a fixed count and no condition, or convert the part before it with --only VALUE."
    return Error("unsupported-operator", message, fix, node.name, node.place)


class _Inlining:
    """Replaces `node` in `graph`."""

    def __init__(self, graph: NodeGraph, program: Program, names: Names, node: Node) -> None:
        self._graph, self._program, self._names, self.node = graph, program, names, node
        self.conditions: list[str] = []  # the result is right if all of these are always true
        rules: dict[str, Callable[..., list[str]]] = {
            "if_else": self._branch,
            "loop": self._loop,
            "scan": self._scan,
        }
        results = rules[node.operator.name](*node.inputs, **node.attributes)
        graph.remove(node.name)
        for place, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
            if name:
                label = names.fresh(node.name) if place else node.name
                graph.add(Node(label, ops.identity, (result,), (name,), place=node.place))

    def _branch(self, condition: str, *captured: str, then: Body, otherwise: Body) -> list[str]:
        """Where a run decides, both are computed, and so both must be proved safe."""
        if (known := _known(self._program, condition)) is not None:
            return self._applied(then if known else otherwise, captured)
        test = self._emit(ops.reshape, condition, self._constant(np.zeros(0, np.int64)))
        pairs = zip(self._applied(then, captured), self._applied(otherwise, captured), strict=True)
        return [self._emit(ops.where, test, *pair) for pair in pairs]

    def _loop(self, count: str, condition: str = "", *operands: str, body: Body, states: int) -> list[str]:
        carried, rows, true = operands[:states], [], self._constant(True)
        self.conditions += [condition] * bool(condition)
        for index in self._indices(_known(self._program, count)):
            proceed, *given = self._applied(body, [self._constant(index), true, *carried, *operands[states:]])
            self.conditions += [proceed] * bool(condition)
            carried = tuple(given[:states])
            rows.append(given[states:])
        return [*carried, *(self._stacked(stack, 0) for stack in zip(*rows, strict=True))]

    def _scan(self, *operands: str, body: Body, states: int, scanned: int, **layout: Any) -> list[str]:
        def setting(key: str, place: int) -> Any:
            return layout[key][place] if layout[key] else 0

        sequences = [(x, setting("input_axes", n)) for n, x in enumerate(operands[states:][:scanned])]
        lengths = {self._program.values[x].shape[axis] for x, axis in sequences}
        carried, rows = operands[:states], []
        for index in self._indices(lengths.pop() if len(lengths) == 1 else None):
            items = [
                self._emit(
                    ops.gather,
                    x,
                    self._constant(~index if setting("input_reversed", n) else index),
                    axis=axis,
                )
                for n, (x, axis) in enumerate(sequences)
            ]
            given = self._applied(body, [*carried, *items, *operands[states + scanned :]])
            carried = tuple(given[:states])
            rows.append(given[states:])
        return [*carried] + [
            self._stacked(stack[::-1] if setting("output_reversed", n) else stack, setting("output_axes", n))
            for n, stack in enumerate(zip(*rows, strict=True))
        ]

    def _indices(self, count: Any) -> range:
        if not (isinstance(count, int) and 1 <= count <= MOST_ITERATIONS):
            raise _refusal(self.node)
        return range(count)

    def _stacked(self, rows: Sequence[str], axis: int) -> str:
        axes = self._constant([axis])
        return self._emit(ops.concat, *(self._emit(ops.unsqueeze, row, axes) for row in rows), axis=axis)

    def _applied(self, body: Body, arguments: Sequence[str]) -> list[str]:
        names = {"": "", **dict(zip(body.inputs, arguments, strict=True))}
        for node in body.needed_nodes():
            names |= {name: self._fresh(name) for name in node.outputs if name}
            inputs, outputs = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
            label = next(filter(None, outputs))
            self._graph.add(Node(label, node.operator, inputs, outputs, node.attributes, self.node.place))
        return [names[name] for name in body.outputs]

    def _emit(self, operator: Operator, *inputs: str, **attributes: Any) -> str:
        name = self._fresh(operator.name)
        self._graph.add(
            Node(name, operator, inputs, (name,), operator.check_attributes(attributes), self.node.place)
        )
        return name

    def _constant(self, value: Any) -> str:
        self._graph.add(Constant(name := self._fresh("constant"), np.array(value)))
        return name

    def _fresh(self, stem: str) -> str:
        return self._names.fresh(f"{self.node.name}/{stem.removeprefix(f'{self.node.name}/')}")

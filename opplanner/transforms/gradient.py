"""Turns a graph into its backward graph."""

from collections.abc import Sequence
from dataclasses import replace

from opplanner.claims.spec import Spec
from opplanner.claims.syntax import quoted
from opplanner.graph.lowering import lower, size_names
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Input, Node
from opplanner.ir import Var
from opplanner.ops.differentiation import gradient, variable
from opplanner.shapes import Size, symbol
from opplanner.shapes.size import Atom, terms_of
from opplanner.support.errors import Error, did_you_mean


def grad(graph: NodeGraph, of: str, wrt: Sequence[str] | str) -> NodeGraph:
    """`opplanner.grad` says what the result holds."""
    wrt = list(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
    if not wrt:
        raise Error("bad-usage", "wrt names nothing.", "Name at least one float input or constant.")
    result = _floats(graph, [of, *wrt])[of]
    backward = graph.copy()
    fresh = Names([*graph.values, *graph.nodes, *graph.outputs, *size_names(graph)]).fresh
    cotangent = fresh(f"grad_{of}")
    names = {symbol(name): name for name in size_names(graph)}
    shape: list[int | str] = []
    for axis, size in enumerate(result.shape):
        if not isinstance(size, int) and size not in names:
            names[size] = fresh(f"{cotangent}_{axis}")
            tie = Spec.of({"assume": f"{quoted(names[size])} == {_written(size)}"})
            backward.spec = backward.spec.overridden_by(tie)
        shape.append(size if isinstance(size, int) else names[size])
    backward.add(Input(cotangent, result.dtype, tuple(shape)))

    target, *sources = (graph.outputs.get(name, name) for name in (of, *wrt))
    marked = {name: fresh(f"{name}/variable") for name in dict.fromkeys(sources) if name not in graph.inputs}
    for name, node in graph.nodes.items():
        if not marked.keys().isdisjoint(node.inputs):
            backward.nodes[name] = replace(node, inputs=tuple(marked.get(x, x) for x in node.inputs))
    for source, name in marked.items():
        backward.add(Node(name, variable, (source,), (name,)))

    inputs = tuple(marked.get(name, name) for name in (target, cotangent, *sources))
    outputs = tuple(fresh(f"grad_{name}") for name in wrt)
    backward.add(Node(fresh("grad"), gradient, inputs, outputs, {"count": len(wrt)}))
    backward.outputs |= dict(zip(outputs, outputs, strict=True))
    return backward


def _floats(graph: NodeGraph, names: Sequence[str]) -> dict[str, Var]:
    known = [*graph.outputs, *graph.inputs, *graph.constants, *graph.values]
    typed = graph.copy()
    for name in names:
        if not isinstance(name, str):
            raise Error("bad-usage", f"{name!r} is no name.", "Give the value's name, as a string.")
        if name not in graph.outputs and name not in graph.values:
            raise Error("unknown-name", f"The graph has no value called {name!r}.", did_you_mean(name, known))
        typed.outputs.setdefault(name, name)
    program = lower(typed, graph.spec)
    values = program.values
    for name in names:
        if name not in values:
            raise graph.run_time_shape(typed.outputs[name], program.deferred)
        if not values[name].dtype.is_float:
            message = f"{name} is {values[name].dtype}, and only floats have gradients."
            raise Error("type-mismatch", message, "Name a float value.")
    return {name: values[name] for name in names}


def _written(size: Size) -> str:
    """`size` in the expression language."""

    def factor(atom: Atom) -> str:
        if atom.kind == "symbol":
            return quoted(atom.name)
        a, b = map(_written, atom.args)
        return f"(({a}) // ({b}))" if atom.kind == "floordiv" else f"{atom.kind}imum({a}, {b})"

    terms = (
        [str(c)] * (c != 1 or not atoms) + [*map(factor, atoms)] for atoms, c in reversed(terms_of(size))
    )
    return " + ".join(map("*".join, terms)) or "0"

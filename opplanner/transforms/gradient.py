"""Turns a graph into its backward graph."""

from collections.abc import Sequence
from dataclasses import replace

from opplanner.claims.spec import Spec
from opplanner.claims.syntax import MAX_LENGTH, parse, quoted
from opplanner.graph.lowering import lower, size_names
from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Input, Node
from opplanner.ir import Var
from opplanner.ops.differentiation import gradient, variable
from opplanner.shapes import Size, symbol, symbols_of
from opplanner.shapes.size import Atom, nested_atoms, terms_of
from opplanner.support.errors import Error, did_you_mean
from opplanner.transforms.rewriting import EVERY_NODE, Rewrite, rewrite


def grad(graph: NodeGraph, of: str, wrt: Sequence[str] | str, rules: str | None = None) -> NodeGraph:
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
            equation = symbols_of(size) <= {*size_names(graph)} and _equation(names[size], size)
            tie = equation or f"{quoted(names[size])} == size({quoted(of)}, axis={axis})"
            backward.spec = backward.spec.overridden_by(Spec.of({"assume": tie}))
        shape.append(size if isinstance(size, int) else names[size])
    backward.add(Input(cotangent, result.dtype, tuple(shape)))

    target, *sources = (graph.outputs.get(name, name) for name in (of, *wrt))
    marked = {name: fresh(f"{name}/variable") for name in dict.fromkeys(sources) if name not in graph.inputs}
    for source, name in marked.items():
        backward.add(Node(name, variable, (source,), (name,)))
    reading_variables = Rewrite(
        "variables",
        EVERY_NODE,
        lambda m: replace(m.node, inputs=tuple(marked.get(x, x) for x in m.node.inputs)),
        when=lambda m: m.node.name in graph.nodes and not marked.keys().isdisjoint(m.node.inputs),
    )
    backward, _ = rewrite(backward, [reading_variables])

    inputs = tuple(marked.get(name, name) for name in (target, cotangent, *sources))
    outputs = tuple(fresh(f"grad_{name}") for name in wrt)
    attributes = gradient.check_attributes({"count": len(wrt), "rules": rules or graph.gradient_rules})
    backward.add(Node(fresh("grad"), gradient, inputs, outputs, attributes))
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


def _equation(name: str, size: Size) -> str | None:
    """`name == size` in the expression language, unless that is too long or too deep for it.

    Written out, a size that uses an earlier one twice doubles with each layer.
    """
    texts: dict[Atom, str] = {}

    def written(size: Size) -> str:
        terms = (
            [str(c)] * (c != 1 or not atoms) + [texts[x] for x in atoms]
            for atoms, c in reversed(terms_of(size))
        )
        return " + ".join(map("*".join, terms)) or "0"

    for atom in nested_atoms(size):
        if atom.kind == "symbol":
            texts[atom] = quoted(atom.name)
        else:
            a, b = map(written, atom.args)
            texts[atom] = f"(({a}) // ({b}))" if atom.kind == "floordiv" else f"{atom.kind}imum({a}, {b})"
        if len(texts[atom]) > MAX_LENGTH:
            return None
    try:
        return parse(f"{quoted(name)} == {written(size)}").text
    except Error:
        return None

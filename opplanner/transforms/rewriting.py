"""Rewrites a graph of operators: a pattern, a condition and a replacement, side by side.

    Rewrite("softplus", "log(1 + exp(x))", lambda m: ops.softplus(m.x), when=lambda m: m.range(m.x)[1] > 80)

One pass matches on the graph as it was given. A replacement takes over its node's name, place and results, so
consumers stay the very same objects. What only the replaced nodes read is removed.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.graph.builder import Value
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.ir import Resolver
from opplanner.transforms.canonical import Term, canonical_form
from opplanner.transforms.draft import Draft
from opplanner.transforms.match import Facts, Match
from opplanner.transforms.patterns import Bindings, Pattern

EVERY_NODE = ()
"""In place of a pattern, leaves the choice to the condition."""

Replacement: TypeAlias = Value | Sequence[Value] | Node | None


class Rewrite:
    """`pattern` may be several, which bind the same names. `patterns.py` gives their language.

    `replacement` is builder code that gives the node's result, or all of them. A result of another dtype is
    cast back, and one of another shape leaves the node alone, as None does. It may instead give the node
    itself with a field changed, which is not typed and so costs next to nothing.
    """

    def __init__(
        self,
        name: str,
        pattern: str | Sequence[str],
        replacement: Callable[[Match], Replacement],
        when: Callable[[Match], bool] = lambda _: True,
    ) -> None:
        self.name, self.replacement, self.when = name, replacement, when
        self.patterns = [Pattern(text) for text in ([pattern] if isinstance(pattern, str) else pattern)]
        if hidden := {"node", *dir(Match)} & {name for x in self.patterns for name in x.names}:
            raise ValueError(
                f"The pattern of {name} uses {min(hidden)}, which is an attribute of every match."
            )


@dataclass
class Change:
    """One application of a rewrite."""

    rewrite: str
    node: Node  # as it was; it has the name and the place
    before: list[Node]  # that node last, after those that went with it
    after: list[Node]


def rewrite(
    graph: NodeGraph,
    rewrites: Sequence[Rewrite],
    facts: Facts | None = None,
    resolver: Resolver | None = None,
) -> tuple[NodeGraph, list[Change]]:
    """A new graph, in which each node is replaced by the first rewrite that applies to it.

    `resolver` computes the constants that decide shapes. Nodes whose shapes are unknown fit no pattern.
    """
    draft, order = Draft(graph, resolver), [graph.nodes[name] for name in graph.dataflow.order]
    terms = cache(lambda: canonical_form(graph, order, draft.types))
    constants, changes = dict(graph.constants), []
    for node in order:
        matches = (
            (rule, Match(node, bound, draft, facts))
            for rule in rewrites
            for bound in _fits(rule, node, terms)
        )
        for rule, match in matches:
            if rule.when(match) and (parts := _parts(draft, node, rule.replacement(match))):
                constants |= {x.name: x for x in parts if isinstance(x, Constant)}
                changes.append(Change(rule.name, node, [node], [x for x in parts if isinstance(x, Node)]))
                break

    replaced = {change.node: change.after for change in changes}
    nodes = {new.name: new for old in graph.nodes.values() for new in replaced.get(old, [old])}
    changes = _remove_unused(graph, nodes, constants, changes)
    result = NodeGraph(graph.name)
    contents: list[Input | Constant | Node] = [*graph.inputs.values(), *constants.values(), *nodes.values()]
    for part in contents:
        result.add(part)
    result.outputs, result.spec = dict(graph.outputs), _carried_over(graph, nodes, changes)
    result.origin, result.unread, result.gradient_rules = graph.origin, graph.unread, graph.gradient_rules
    return result, changes


def _fits(rule: Rewrite, node: Node, terms: Callable[[], Mapping[str, Term]]) -> Iterator[Bindings]:
    if not rule.patterns:
        yield {}
        return
    term = terms().get(node.outputs[0] if node.outputs else "")
    # A cast or an identity has the term of its operand, whose node has had its turn.
    if term and all(terms()[name].key != term.key for name in node.inputs if name):
        for pattern in rule.patterns:
            yield from pattern.matches(term)


def _parts(draft: Draft, node: Node, given: Replacement) -> Sequence[Node | Constant] | None:
    if given is None or given is node:
        return None
    if isinstance(given, Node):
        return [given]
    return draft.take(node, [given] if isinstance(given, Value) else given)


def _remove_unused(
    graph: NodeGraph, nodes: dict[str, Node], constants: dict[str, Constant], changes: list[Change]
) -> list[Change]:
    """Removes what has lost its last use. A change that a later one bypasses becomes part of that one."""
    uses = Counter(name for node in nodes.values() for name in node.inputs)
    if all(uses[name] for change in changes for name in change.node.inputs if name):
        return changes
    uses.update(graph.outputs.values())
    uses.update(name for text in (*graph.spec.assume, *graph.spec.require) for name in parse(text).names)
    producers = {name: node for node in nodes.values() for name in node.outputs if name}
    makers = {node: change for change in changes for node in change.after}
    position = {node: place for place, node in enumerate(graph.nodes.values())}
    for change in changes:
        pending = list(change.node.inputs)
        while pending:
            if not uses[name := pending.pop()]:
                constants.pop(name, None)
            node = producers.get(name)
            if node is None or node.name not in nodes or any(uses[x] for x in node.outputs if x):
                continue
            del nodes[node.name]
            uses.subtract(node.inputs)
            pending += node.inputs
            if maker := makers.get(node):
                maker.after.remove(node)
                if not maker.after:
                    change.before += maker.before
            else:
                change.before.append(node)
    kept = [change for change in changes if change.after]
    for change in kept:
        change.before.sort(key=lambda node: (node is change.node, position[node]))
    return kept


def _carried_over(graph: NodeGraph, nodes: Mapping[str, Node], changes: Sequence[Change]) -> Spec:
    """The spec names no node that is gone, and what replaces a node that is kept in f32 is kept too."""
    spec, gone = graph.spec, graph.nodes.keys() - nodes.keys()
    successors = {change.node.name: [x.name for x in change.after] for change in changes}
    keep_f32 = tuple(new for old in spec.keep_f32 if old not in gone for new in successors.get(old, [old]))
    waive = {key: why for key, why in spec.waive.items() if gone.isdisjoint(_nodes_in(key))}
    return spec.model_copy(update={"keep_f32": keep_f32, "waive": waive})


def _nodes_in(obligation: str) -> tuple[str, str]:
    """An id is `kind@node`, with `#2` after it for the second of its kind."""
    node = obligation.partition("@")[2]
    return node, node.rpartition("#")[0]

"""Adds to open findings the rewrites that were tried on them and clear them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import networkx as nx

from opplanner.graph.node_graph import NodeGraph
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.search.mending import Mender, Step, Version

_SMALL_BUDGET, _WHOLE_ANALYSES = 1500, 2  # in primitives analysed
_LONGEST_FORMULAS = 160


def with_advice(
    obligations: Sequence[Obligation], graph: NodeGraph, assessment: Assessment, kept: Collection[str] | None
) -> tuple[Obligation, ...]:
    """`kept` are nodes which, left in f32, were found to prove everything."""
    version = Version(graph, assessment)
    tried = _tried(version, {o.id for o in obligations if o.status == "refuted"})
    nodes = {o.id: node for node, hazards in version.hazards.items() for o in hazards}

    def advised(obligation: Obligation) -> Obligation:
        if (node := nodes.get(obligation.id)) is None:
            return obligation
        rewrite, is_equal = tried.get(node, ("", False))
        sentences = [None if is_equal else obligation.fix, rewrite]
        if kept and node in kept and node not in graph.spec.keep_f32:
            sentences.append("It is proved once the nodes that this report lists are left in f32.")
        return replace(obligation, fix=" ".join(filter(None, sentences)))

    return tuple(map(advised, obligations))


def _tried(first: Version, refuted: set[str]) -> dict[str, tuple[str, bool]]:
    """By node, what clears it and whether that is equal. Rewrites add up, as in `fix`; refuted nodes lead."""
    mender = Mender(max(_SMALL_BUDGET, _WHOLE_ANALYSES * len(first.assessment.program.vars)), unsafe=True)
    version = first
    found: dict[str, tuple[str, bool]] = {}
    mended: list[str] = []
    for node in sorted(first.hazards, key=lambda node: refuted.isdisjoint(o.id for o in first.hazards[node])):
        if mender.budget <= 0 or node not in version.hazards or not (steps := mender.clear(version, [node])):
            continue
        upstream = nx.ancestors(first.graph.dataflow.digraph, node)
        earlier = [name for name in mended if name in upstream]
        text = f"First mend {' and '.join(earlier)}. " * bool(earlier) + _sentence(steps)
        cleared = version.hazards.keys() - steps[-1].after.hazards.keys()
        found |= dict.fromkeys(cleared, (text, not any(step.differs for step in steps)))
        version = steps[-1].after
        mended.append(node)
    return found


def _sentence(steps: Sequence[Step]) -> str:
    edits = [step.edit(change) for step in steps for change in step.changes]
    what = f"Write {edits[0].after} in place of {edits[0].before}"
    if len(edits) > 1 or len(what) > _LONGEST_FORMULAS:
        nodes = list(dict.fromkeys(edit.node for edit in edits))
        where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes, from {nodes[0]} on"
        what = f"Rewrite {where} ({', '.join(dict.fromkeys(edit.rewrite for edit in edits))})"
    if differences := [edit.differs for edit in edits if edit.differs]:
        return (
            f"{what}, as `opplanner fix --unsafe` does. The result differs where {' or '.join(differences)}."
        )
    return f"{what}, as `opplanner fix` does. That is equal in real arithmetic."

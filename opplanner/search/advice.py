"""Adds to open findings the rewrites that were tried on them and clear them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from opplanner.graph.node_graph import NodeGraph
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.search.mending import Mender, Step, Version

_SMALL_BUDGET, _WHOLE_ANALYSES = 1500, 2  # in primitives analysed
_LONGEST_FORMULAS = 160


def with_advice(
    obligations: Sequence[Obligation], graph: NodeGraph, assessment: Assessment, kept: Collection[str] | None
) -> tuple[Obligation, ...]:
    """`kept` are nodes which, left in f32, were found to prove everything. Refuted findings go first."""
    version = Version(graph, assessment)
    mender = Mender(max(_SMALL_BUDGET, _WHOLE_ANALYSES * len(assessment.program.vars)), unsafe=True)
    refuted = {o.id for o in obligations if o.status == "refuted"}
    needs = {o.id: o.fix for o in obligations}
    advice = {}
    for node, hazards in sorted(
        version.hazards.items(), key=lambda x: refuted.isdisjoint(o.id for o in x[1])
    ):
        steps = mender.clear(version, [node]) if mender.budget > 0 else []
        for hazard in hazards:
            sentences = [needs[hazard.id]] if not steps or any(step.differs for step in steps) else []
            sentences += [_sentence(steps)] if steps else []
            if kept and node in kept and node not in graph.spec.keep_f32:
                sentences.append("It is proved once the nodes that this report lists are left in f32.")
            advice[hazard.id] = " ".join(filter(None, sentences))
    return tuple(replace(o, fix=advice[o.id]) if o.id in advice else o for o in obligations)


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

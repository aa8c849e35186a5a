"""Finds which of a runtime's freedoms an obligation fails under, and an input that shows it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opplanner.analysis.leeway import STRICT, leeways
from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Check, Property, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.program import needed_for
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.search.departures import Departure
from opplanner.search.witnesses.candidates import Witness
from opplanner.search.witnesses.hazards import find_witnesses
from opplanner.search.witnesses.trials import Trials

Blame = Mapping[str, tuple[Freedom, ...]]
"""By id, the obligations that are proved in our arithmetic, with freedoms that are enough to lose each."""

_MOST_SEARCHES = 3
_BUDGET_SHARE = 8
_SIDED = {Freedom.FUNCTIONS, Freedom.BODIES, Freedom.ANY_ORDER}
_MEANINGS = {
    Freedom.FUNCTIONS: "an elementary function is only within its tolerance",
    Freedom.BODIES: "a fused operator may use a formula of its own",
    Freedom.FLUSH: "a subnormal number may become 0",
    Freedom.NARROW_SUMS: "a sum may be held in f32",
    Freedom.ANY_ORDER: "terms may be added in any order",
    Freedom.RECIPROCAL: "a / b may be a · (1 / b)",
    Freedom.EXTRA_PRECISION: "a rounding may be left out",
    Freedom.FOLDING: "(x + a) + b may be x + (a + b), and so with products",
    Freedom.LOST_NAN: "a maximum, a minimum or an exponential may drop a NaN",
}


def blame(assessment: Assessment) -> Blame:
    """By proving again: with no freedom, and then with each alone."""
    program = assessment.program
    if not program.arithmetic.freedoms:
        return {}
    unknown = [o.id for o in assessment.obligations if o.status == "unknown" and o.id in assessment.findings]

    def open_under(names: Iterable[str], *freedoms: Freedom) -> list[str]:
        arithmetic = replace(program.arithmetic, freedoms=frozenset(freedoms))
        left = Assessment(
            replace(program, arithmetic=arithmetic), {}, assessment.effort_for_variants
        ).open_findings
        # A lost claim may be laid at another node, and so have another id.
        subjects = {(finding.about, finding.kind) for finding in left}
        return [x for x in names if any((f.about, f.kind) in subjects for f in assessment.findings[x])]

    anyway = set(open_under(unknown))
    pending = [name for name in unknown if name not in anyway]
    found = {name: _bearing_on(assessment, name) for name in pending}
    for freedom in Freedom:
        if any(freedom in found[name] for name in pending):
            lost = dict.fromkeys(open_under(pending, freedom), (freedom,))
            found, pending = found | lost, [name for name in pending if name not in lost]
    return found


def _bearing_on(assessment: Assessment, name: str) -> tuple[Freedom, ...]:
    roots = [
        x.condition if isinstance(x, Check) else x.var if isinstance(x, Property) else x
        for x in (finding.about for finding in assessment.findings[name])
    ]
    steps = leeways(assessment.program)
    cone = needed_for(root for root in roots if isinstance(root, Var))
    found = {freedom for var in cone for freedom in steps.get(var, STRICT).freedoms}
    return tuple(freedom for freedom in Freedom if freedom in found)


def refute_with_freedoms(
    graph: NodeGraph, spec: Spec, assessment: Assessment, blamed: Blame
) -> dict[str, Witness]:
    """Each witness was replayed with the freedoms that its obligation is blamed on, and with no others."""
    witnesses: dict[str, Witness] = {}
    for freedoms in list(dict.fromkeys(blamed.values()))[:_MOST_SEARCHES]:
        for side in (-1, 1) if _SIDED.intersection(freedoms) else (1,):
            trials = Trials(graph, spec, assessment)
            trials.adjust = Departure(assessment.program, freedoms, side)
            trials.narrow_to({name for name in blamed if blamed[name] == freedoms} - witnesses.keys())
            trials.budget //= _BUDGET_SHARE
            if trials.should_continue():
                witnesses |= find_witnesses(trials)
    return witnesses


def with_blame(obligation: Obligation, blamed: Blame, runtime: str) -> Obligation:
    if not (freedoms := blamed.get(obligation.id)):
        return obligation
    cause = (
        f"{freedoms[0]}: {_MEANINGS[freedoms[0]]}"
        if len(freedoms) == 1
        else f"{', '.join(freedoms)} together"
    )
    message = f"{obligation.message} It holds in opplanner's arithmetic, but {runtime} allows {cause}."
    return replace(obligation, message=message)

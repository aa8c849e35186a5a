"""`check`: proves what it can, searches for witnesses to the rest, and finds a way to a proof."""

from collections.abc import Callable
from dataclasses import replace

from opplanner.analysis.roundoff import error_bounds
from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Property, Role
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.planner.verdicts import Obligation, Report
from opplanner.runtime.execution import Options
from opplanner.runtime.interpreting import ieee_mode
from opplanner.runtime.specialising import Specialiser
from opplanner.search.domain import suggest_domain
from opplanner.search.keep_f32 import nodes_to_keep
from opplanner.search.witnesses.accuracy import AccuracySearch
from opplanner.search.witnesses.candidates import Candidates, Witness
from opplanner.search.witnesses.claims import refute
from opplanner.search.witnesses.hazards import find_witnesses
from opplanner.search.witnesses.sizes import SECOND
from opplanner.search.witnesses.trials import Trials
from opplanner.support.errors import Error
from opplanner.tasks import summary

_UNMET = "No input was found that meets the assumptions. If there is none, what is proved is about nothing."


def check_graph(graph: NodeGraph, announce: Callable[[str], None] = lambda _: None) -> Report:
    """Under the graph's own spec. `announce` is told of each phase as it starts."""
    declared = {name: source.range for name, source in graph.inputs.items() if source.range}
    spec = graph.spec.model_copy(update={"ranges": declared | graph.spec.ranges})
    with ieee_mode():
        return _report(graph, spec, announce)


def _report(graph: NodeGraph, spec: Spec, announce: Callable[[str], None]) -> Report:
    announce("Expanding operators")
    assessment = Assessment(program_for(graph, spec), spec.waive)
    announce("Proving")
    for assumption in assessment.ranges.contradicted:
        message = f"{assumption.message}, and no input in the domain meets that."
        raise Error("bad-spec", message, "Correct the assumption, or widen the ranges.")
    obligations, domain = assessment.obligations, None
    kept = list(spec.keep_f32) if spec.precision else None
    if not assessment.is_settled:
        announce("Searching for failing inputs")
        witnesses = _witnesses(graph, spec, assessment)
        obligations = tuple(_refuted(o, witnesses[o.id]) if o.id in witnesses else o for o in obligations)
        announce("Looking for a domain that is proved")
        domain = suggest_domain(graph, spec, assessment)
        if spec.precision:
            announce("Choosing nodes to keep in f32")
            kept = nodes_to_keep(graph, spec, assessment.program)
    obligations = tuple(_challenged(o, assessment) for o in obligations)
    announce("Bounding round-off")
    errors = error_bounds(assessment.program, assessment.ranges)
    notes = [*summary.waiver_notes(spec, assessment), *summary.precision_notes(graph, spec, assessment)]
    notes += summary.void_notes(assessment)
    notes += [
        f"The error bound of {name} assumes the contract of {error.assumes}. `opplanner conform` tests that."
        for name, error in errors.items()
        if error.assumes
    ]
    if not _assumptions_can_hold(assessment):
        notes.append(_UNMET)
    outputs, nodes = (
        summary.outputs_of(graph, assessment, errors),
        summary.nodes_of(graph, assessment, errors),
    )
    return Report(graph.name, spec, obligations, outputs, nodes, domain, kept, tuple(notes))


def _witnesses(graph: NodeGraph, spec: Spec, assessment: Assessment) -> dict[str, Witness]:
    trials = Trials(assessment, Specialiser(graph, spec, Options()))
    witnesses = find_witnesses(trials) if trials.goes_on() else {}
    for obligation in assessment.unguardable():
        finding = assessment.findings[obligation.id][0]
        if isinstance(finding.about, Property) and (witness := refute(assessment, finding)):
            witnesses[obligation.id] = witness
    return witnesses


def _challenged(obligation: Obligation, assessment: Assessment) -> Obligation:
    """What rests on a user's contract is only as true as that is, so the oracle gets to contradict it."""
    if obligation.evidence != "assumed" or obligation.id in assessment.waivers:
        return obligation
    finding = assessment.findings[obligation.id][0]
    if not isinstance(finding.about, Property):
        return obligation
    # Short, since it is spent in full on every true contract.
    if not (witness := AccuracySearch(assessment, finding.about, SECOND // 8).run()):
        return obligation
    message = f"{finding.about.text} is required, and a contract that it rests on disagrees with its oracle."
    fix = "Correct the contract or the definition. `opplanner conform` names the claim that fails."
    return _refuted(replace(obligation, evidence=None, message=message, fix=fix), witness)


def _refuted(obligation: Obligation, witness: Witness) -> Obligation:
    message = f"{obligation.message} Witness: {witness.message}"
    return replace(obligation, status="refuted", message=message, inputs=witness.inputs)


def _assumptions_can_hold(assessment: Assessment) -> bool:
    if not any(check.role is Role.ASSUMPTION for check in assessment.program.checks):
        return True
    return Candidates(assessment.program).is_inhabited()

"""`check`: proves what it can, searches for witnesses to the rest, and finds a way to a proof."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from opplanner.analysis.linear.budget import SECOND, Effort
from opplanner.analysis.roundoff import error_bounds
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Property
from opplanner.ir.program import CLAIM_CODES
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.planner.verdicts import OPEN, Obligation
from opplanner.report.model import Report
from opplanner.runtime.interpreting import ieee_mode
from opplanner.search.freedoms import Blame, blame, refute_with_freedoms, with_blame
from opplanner.search.witnesses.candidates import Witness
from opplanner.search.witnesses.claims import refute_assumed_contracts, refute_claims
from opplanner.search.witnesses.hazards import find_witnesses
from opplanner.search.witnesses.suspects import replay_suspects
from opplanner.search.witnesses.trials import Trials
from opplanner.support.errors import Error
from opplanner.tasks import summary
from opplanner.tasks.derivations import with_reasons
from opplanner.tasks.unread import with_unread

if TYPE_CHECKING:
    from opplanner.formats.vnnlib import Violation

_PROVING_SHARE = 0.95  # of a timeout
_PROPERTY_STEPS = 10 * SECOND


def check_graph(
    graph: NodeGraph,
    announce: Callable[[str], None] = lambda _: None,
    timeout: float | None = None,
    vnnlib: "Violation | None" = None,
    derive: bool = True,
) -> Report:
    """Under the graph's own spec. `announce` hears of each phase as it starts. `derive` adds derivations."""
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise Error("bad-usage", f"The timeout cannot be {timeout!r}.", "Give a number of seconds above 0.")
    stated = None
    if vnnlib:
        from opplanner.tasks.vnnlib import StatedProperty

        graph = (stated := StatedProperty(graph, vnnlib)).graph
    declared = {name: source.range for name, source in graph.inputs.items() if source.range}
    spec = graph.spec.model_copy(update={"ranges": declared | graph.spec.ranges})
    with ieee_mode():
        announce("Expanding operators")
        program, start = program_for(graph, spec), time.monotonic()
        effort = Effort(
            _PROPERTY_STEPS if stated else SECOND, timeout and start + timeout * _PROVING_SHARE, announce
        )
        assessment = Assessment(program, spec.waive, effort)

        announce("Proving")
        for assumption in assessment.ranges.contradicted:
            message = f"{assumption.message}, and no input in the domain meets that."
            raise Error("bad-spec", message, "Correct the assumption, or widen the ranges.")

        witnesses: dict[str, Witness] = {}
        blamed: Blame = {}
        domain, kept = None, list(spec.keep_f32) if spec.precision else None
        if not assessment.is_settled:
            announce("Searching for failing inputs")
            trials = Trials(graph, spec, assessment, timeout and start + timeout)
            if blamed := blame(assessment):
                trials.narrow_to({o.id for o in assessment.obligations} - blamed.keys())
            replay_suspects(trials, assessment.sharpened.suspects)
            witnesses = (
                find_witnesses(trials) if trials.should_continue() else trials.witnesses
            ) | refute_claims(assessment)
            witnesses |= refute_with_freedoms(graph, spec, assessment, blamed)
            if stated:
                witnesses = stated.confined(witnesses, trials)
            elif not effort.is_overdue:
                from opplanner.search.domain import suggest_domain

                announce("Looking for a domain that is proved")
                domain = suggest_domain(graph, spec, assessment)
            if spec.precision:
                from opplanner.search.keep_f32 import nodes_to_keep

                announce("Choosing nodes to keep in f32")
                kept = nodes_to_keep(graph, spec)
        witnesses |= refute_assumed_contracts(assessment)
        obligations = tuple(
            _refuted(o, witnesses[o.id], assessment) if o.id in witnesses else o
            for o in (with_blame(x, blamed, program.arithmetic.name) for x in assessment.obligations)
        )
        if any(o.status in OPEN and o.kind not in CLAIM_CODES.values() for o in obligations):
            from opplanner.search.advice import with_advice

            announce("Trying rewrites")
            obligations = with_advice(obligations, graph, assessment, kept)

        obligations = tuple(summary.with_source(o, graph) for o in obligations)

        announce("Bounding round-off")
        errors = error_bounds(assessment.program, assessment.ranges)
        notes = tuple(summary.notes_of(graph, spec, assessment, errors, bool(stated and stated.is_inhabited)))
        if assessment.sharpened.is_cut_short and any(o.status == "unknown" for o in obligations):
            remedy = "A larger --timeout" if timeout else "--timeout SECONDS"
            notes += (f"The search for a proof ended with branches still open. {remedy} gives it longer.",)
        outputs = summary.outputs_of(graph, assessment, errors)
        nodes = summary.nodes_of(graph, assessment, errors)
        result = stated.result(obligations, assessment, effort.is_overdue) if stated else None
        report = Report(graph.name, spec, obligations, outputs, nodes, domain, kept, notes)
    scales = {name: source.scale for name, source in graph.inputs.items() if source.scale != 1}
    report = replace(report, input_scales=scales, _input_names=tuple(graph.inputs), vnnlib_result=result)
    with ieee_mode():
        return with_reasons(with_unread(report, graph) if graph.unread else report, assessment, derive)


def _refuted(obligation: Obligation, witness: Witness, assessment: Assessment) -> Obligation:
    message, fix = obligation.message, obligation.fix
    if obligation.evidence == "assumed":
        claim = assessment.findings[obligation.id][0].about
        assert isinstance(claim, Property)
        message = f"{claim.text} is required, and a contract that it rests on disagrees with its oracle."
        fix = "Correct the contract or the definition. `opplanner conform` names the claim that fails."
    message = f"{message} Witness: {witness.message}"
    return replace(
        obligation, status="refuted", evidence=None, message=message, fix=fix, inputs=witness.inputs
    )

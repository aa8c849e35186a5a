"""Looks for an input that refutes a claim which no guard can test."""

from opplanner.analysis.findings import Finding
from opplanner.ir import Property
from opplanner.planner.obligations import Assessment
from opplanner.search.witnesses.accuracy import AccuracySearch
from opplanner.search.witnesses.candidates import Witness
from opplanner.search.witnesses.invariance import dependent_batch


def refute(assessment: Assessment, finding: Finding) -> Witness | None:
    """Seeded and bounded in steps. A witness has been replayed."""
    claim = finding.about
    assert isinstance(claim, Property)
    if claim.kind == "batch_invariant":
        return dependent_batch(assessment.program, claim)
    return AccuracySearch(assessment, claim).run()

"""Looks for inputs that refute claims which no guard can test."""

from opplanner.ir import Property
from opplanner.planner.obligations import Assessment
from opplanner.schedule.parts import has_parts
from opplanner.search.witnesses.accuracy import AccuracySearch
from opplanner.search.witnesses.candidates import Witness
from opplanner.search.witnesses.invariance import dependent_batch
from opplanner.search.witnesses.leaks import leaking_pair
from opplanner.search.witnesses.sizes import SECOND


def refute_claims(assessment: Assessment) -> dict[str, Witness]:
    """By obligation id. Seeded and bounded in steps. A witness has been replayed."""
    witnesses = {}
    for obligation in assessment.unguardable():
        claim = assessment.findings[obligation.id][0].about
        assert isinstance(claim, Property)
        if has_parts(assessment.program):  # no run is sure to end, and none has a real value to compare with
            continue
        if claim.kind == "deterministic":
            continue
        if claim.kind == "batch_invariant":
            witness = dependent_batch(assessment.program, claim)
        elif claim.source:
            witness = leaking_pair(assessment.program, claim)
        else:
            witness = AccuracySearch(assessment, claim).run()
        if witness:
            witnesses[obligation.id] = witness
    return witnesses


def refute_assumed_contracts(assessment: Assessment) -> dict[str, Witness]:
    """What rests on a user's contract is only as true as that is, so the oracle gets to contradict it."""
    witnesses = {}
    for obligation in assessment.obligations:
        if obligation.evidence == "assumed" and obligation.id not in assessment.waivers:
            claim = assessment.findings[obligation.id][0].about
            # Short, since it is spent in full on every true contract.
            if isinstance(claim, Property) and (
                found := AccuracySearch(assessment, claim, SECOND // 8).run()
            ):
                witnesses[obligation.id] = found
    return witnesses

"""Keeps each claim that a user states in the report, whatever becomes of it on the way."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from opplanner.analysis.findings import Finding
from opplanner.ir import Program, Var
from opplanner.ir.program import ACROSS_RUNS, CLAIM_CODES, DeferredClaim
from opplanner.planner.verdicts import Obligation


def deferred_obligations(program: Program, taken: Collection[str]) -> Iterator[Obligation]:
    """One for each of the program's deferred claims, in order, with ids that are not `taken`."""
    used = set(taken)
    for claim in program.deferred_claims:
        kind = CLAIM_CODES[claim.kind]
        name, count = f"{kind}@{claim.node}", 1
        while name in used:
            count += 1
            name = f"{kind}@{claim.node}#{count}"
        used.add(name)
        yield _obligation(name, kind, claim)


def require_every_claim(program: Program, findings: Iterable[Finding]) -> None:
    """A claim without an obligation would pass for proved."""
    answered = Counter(finding.about.text for finding in findings if not isinstance(finding.about, Var))
    answered.update(claim.text for claim in program.deferred_claims)
    if lost := Counter(program.stated) - answered:
        raise AssertionError(f"No obligation answers for the claim {', '.join(lost)}.")


def _obligation(name: str, kind: str, claim: DeferredClaim) -> Obligation:
    if claim.kind == "deterministic":
        message = f"{claim.text} holds: each primitive has one result, in a fixed order."
        return Obligation(name, kind, claim.node, "proved", "derived", message, place=claim.place)
    then = "No run can judge it." if claim.kind in ACROSS_RUNS else "Each run judges it."
    message = f"{claim.text} is required, but only a run can tell the shape of what it is about. {then}"
    fix = "Settle the shape before the run: use constants and shapes, not the values of an input."
    return Obligation(name, kind, claim.node, "unknown", None, message, fix, place=claim.place)

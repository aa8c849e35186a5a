"""Judges the claims that no guard can test: determinism, exactness, error bounds, invariance and masking."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

from opplanner.analysis.dependence import Mixed, dependence
from opplanner.analysis.findings import Finding
from opplanner.analysis.leeway import STRICT, leeways
from opplanner.analysis.masking import Influence
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.roundoff.bounds import analysed, contributors, proved_error
from opplanner.analysis.roundoff.forward import ErrorAnalysis
from opplanner.ir import Program, Property, Var
from opplanner.ir.freedoms import Freedom
from opplanner.ir.program import ACROSS_RUNS, CLAIM_CODES, needed_for


def judge(program: Program, ranges: Ranges) -> list[Finding]:
    """One finding for each of the program's properties. A lost claim is laid at the node that lost it."""
    findings: dict[Property, Finding] = {}
    by_dim: dict[str, list[Property]] = {}
    for claim in program.properties:
        if claim.kind in ("deterministic", *ACROSS_RUNS) and (lost := _left_to_runtime(program, claim)):
            findings[claim] = lost
        elif claim.kind == "batch_invariant":
            by_dim.setdefault(claim.dim, []).append(claim)
        elif claim.source:
            findings[claim] = _masking(program, ranges, claim, claim.source.name)
        elif claim.kind == "deterministic":
            # Any operator, a user's too, is made of primitives, and each of them has one result.
            findings[claim] = _proved(claim, "each primitive has one result, in a fixed order")
        else:
            findings[claim] = _accuracy(program, analysed(program, ranges), claim)
    for dim, claims in by_dim.items():
        findings |= _invariance(program, ranges, dim, claims)
    return [findings[claim] for claim in program.properties]


def _proved(claim: Property, reason: str) -> Finding:
    return Finding(CLAIM_CODES[claim.kind], claim.node, claim, True, f"{claim.text} holds: {reason}.")


def _lost(program: Program, claim: Property, node: str, reason: str, fix: str) -> Finding:
    needer = program.nodes.get(claim.node)
    needed = needer is not None and claim.value in needer.inputs
    subject = (
        f"{claim.node} requires {claim.text} of {claim.value}" if needed else f"{claim.text} is required"
    )
    return Finding(CLAIM_CODES[claim.kind], node, claim, False, f"{subject}, but {reason}.", fix)


def _left_to_runtime(program: Program, claim: Property) -> Finding | None:
    """A claim about bits is lost at the first step whose bits the runtime may choose."""
    if not (found := leeways(program)):
        return None
    free = [(var, leeway) for var in needed_for([claim.var]) if (leeway := found.get(var, STRICT)).freedoms]
    if not free:
        return None
    var, leeway = min(free, key=lambda step: (not step[1].varies, not step[0].operands))
    freedom = next(
        x for x in Freedom if x in leeway.freedoms and (x is not Freedom.FLUSH or not leeway.varies)
    )
    reason = f"under {freedom}, {program.arithmetic.name} may give {_named(program, var.node)} other bits"
    instead = "Check and run it" if claim.source else "Require an error bound, or run it"
    return _lost(program, claim, var.node, reason, f"{instead} with --runtime own.")


def _named(program: Program, node: str) -> str:
    return f"{node} ({program.nodes[node].operator.name})" if node in program.nodes else node


def _invariance(
    program: Program, ranges: Ranges, dim: str, claims: Sequence[Property]
) -> dict[Property, Finding]:
    findings = {}
    for claim, state in zip(claims, dependence(program, ranges, dim, [x.var for x in claims]), strict=True):
        if not isinstance(state, Mixed) or program.bounds.range_of(dim)[1] <= 1:
            findings[claim] = _proved(claim, f"no step lets one row along {dim} see another")
            continue
        reason = f"{_named(program, state.var.node)} {state.reason}"
        fix = f"Make this node work on each row by itself, or run one row at a time with --dim {dim}=1..1."
        findings[claim] = _lost(program, claim, state.var.node, reason, fix)
    return findings


def _masking(program: Program, ranges: Ranges, claim: Property, source: str) -> Finding:
    part = f"{source} where the condition holds" if claim.condition else f"{source} at later positions"
    if (leak := Influence(program, ranges, claim).leak) is None:
        return _proved(claim, f"no value of {claim.value} changes with {part}")
    cause = f"{_named(program, leak.var.node)} {leak.reason}"
    reason = f"{claim.value} may change with the elements of {part}: {cause}"
    fix = (
        "Check the mask that should reach this node. If it is right, bound the inputs so that nothing "
        "under it is NaN or infinite, and assume that each row keeps a position, as in mask[:, 0] == 1."
    )
    return _lost(program, claim, leak.var.node, reason, fix)


def _accuracy(program: Program, forward: ErrorAnalysis, claim: Property) -> Finding:
    error, node_of = proved_error(forward, claim.var), forward.semantics.node_of
    first, lost = forward.attribution.first_inexact(claim.var), forward.attribution.first_unbounded(claim.var)
    bound = error / claim.scale
    if claim.bound < 0:
        return _lost(
            program, claim, claim.node, "no error is below 0", f"Require exact({claim.value}) instead."
        )
    if resized := forward.rounded_shapes.get(claim.var):
        reason = f"the shape of {_named(program, resized)} rests on a rounded number, which leaves no bound"
        return _lost(program, claim, resized, reason, "Compute that shape in integers.")
    assumed = forward.assumes.get(claim.var)
    if not error or (claim.kind == "error" and error <= Fraction(claim.bound) * claim.scale):
        reason = f"the error is at most {_above(bound)}" if error else "nothing on the way rounds"
        if assumed is None:
            return _proved(claim, reason)
        reason += f", if the contract of {assumed.call.operator.name} at {assumed.node} is true"
        return replace(_proved(claim, reason), evidence="assumed")
    if claim.kind == "exact" and first:
        return _lost(program, claim, node_of(first), *_inexact(program, forward, first))
    if error < math.inf:
        parts = contributors(forward, claim.var)
        node = parts[0][0] if parts else claim.node
        most = ", ".join(f"{part / claim.scale:.3g} from {_named(program, name)}" for name, part in parts[:3])
        fix = f"Narrow the inputs' ranges, give {node} more precision, or require error({claim.value}) <= "
        return _lost(
            program, claim, node, f"the proved bound is {_above(bound)}: {most}", f"{fix}{_above(bound)}."
        )
    if forward.values[claim.var].tainted or lost is None:
        source = _first_tainted(forward, claim.var)
        reason = f"{_named(program, source.node)} may overflow or be undefined, which leaves no bound"
        return _lost(program, claim, source.node, reason, "Narrow the inputs' ranges until it cannot.")
    return _lost(program, claim, node_of(lost), *_unbounded(program, forward, lost))


def _inexact(program: Program, forward: ErrorAnalysis, var: Var) -> tuple[str, str]:
    node, error = forward.semantics.node_of(var), forward.values[var].rounding.absolute
    if var.dtype.is_float:
        how = "is Approximate" if var in forward.semantics.approximations else f"rounds to {var.dtype}"
        reason = f"{_named(program, node)} {how}, with an error of up to {error:.3g} (at scale 1)"
        return reason, "Require error(...) <= e instead, or compute in scaled i64."
    scale = program.scales.get(program.nodes[node].outputs[0], 1) if node in program.nodes else 1
    reason = (
        f"{_named(program, node)} is Approximate: within {error:.3g} stored units of the true value. "
        f"Divide by the scale {scale} for real values, which are within {error / scale:.3g}"
    )
    return reason, "Require error(...) <= e instead, or use an operator that is Exact."


def _unbounded(program: Program, forward: ErrorAnalysis, var: Var) -> tuple[str, str]:
    name = _named(program, forward.semantics.node_of(var))
    found = forward.semantics.approximations.get(var)
    if found and found.terms.slope is None:
        reason = f"the contract of {name} does not say how an error in its input passes through"
        return reason, "Give the contract a slope, or build this step from shipped operators."
    reason = f"no bound is left after {name}, whose operands' errors are too large for their ranges"
    return reason, "Narrow the inputs' ranges, keep divisors away from 0, or measure with opplanner compare."


def _first_tainted(forward: ErrorAnalysis, var: Var) -> Var:
    while earlier := [x for x in var.operands if forward.values[x].tainted]:
        var = earlier[0]
    return var


def _above(bound: float) -> str:
    """Three digits that are at least `bound`."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(repr(bound))):.3g}"

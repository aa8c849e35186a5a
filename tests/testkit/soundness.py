"""Holds what the range analysis says against real runs of the reference interpreter."""

import random
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from testkit.corners import corner_inputs, corner_sizes
from testkit.random_graphs import random_graph
from testkit.random_programs import random_program

from opplanner.analysis.ranges.facts.balls import Ball
from opplanner.analysis.ranges.facts.channels import Channels
from opplanner.analysis.ranges.facts.flags import NAN, NAN_TAINT, NEG_INF, POS_INF, TAINT
from opplanner.analysis.ranges.facts.size_ends import SizeEnds
from opplanner.backends import reference
from opplanner.backends.reference.interpreter import unadjusted
from opplanner.backends.reference.replay import size_failures
from opplanner.claims.runtimes import arithmetic_of
from opplanner.ir import Role, Var, faults_of
from opplanner.planner.obligations import Assessment
from opplanner.runtime.execution import Execution, Options
from opplanner.search.departures import Departure
from opplanner.shapes import evaluate
from opplanner.support.errors import GuardError


class Outcome(NamedTuple):
    violations: list[str]
    runs: int  # on inputs in the domain
    proved: int


def fuzz(seed, runs=3, native=False, runtime="own"):
    """One graph in eight is of operators, or one in two on another runtime. The others are of primitives."""
    program, dims = (random_program if seed % (8 if runtime == "own" else 2) else random_graph)(seed)
    return sampled(replace(program, arithmetic=arithmetic_of(runtime)), dims, seed, runs, native)


def sampled(program, dims, seed, runs, native=False):
    """Analyse `program`, and run it on seeded corner inputs."""
    rng, assessment, found, inside = random.Random(seed), Assessment(program, {}), [], 0
    compiled = Execution(assessment, Options(backend="native", threads=1)) if native else None
    for _ in range(runs):
        sizes = corner_sizes(rng, dims)
        inputs = corner_inputs(rng, program, sizes)
        if (wrong := violations(assessment, inputs, sizes, _some_departure(rng, program))) is not None:
            inside += 1
            wrong += _misguarded(compiled, inputs, sizes) if compiled else []
            found += [f"{text}, for {sizes} and {inputs}" for text in wrong[:1]]
    return Outcome(found, inside, sum(finding.proved for finding in assessment.ranges.findings))


def _some_departure(rng, program):
    if not program.arithmetic.freedoms:
        return unadjusted
    taken = [freedom for freedom in sorted(program.arithmetic.freedoms) if rng.random() < 0.7]
    return Departure(program, taken, rng.choice([-1, 1]))


def _misguarded(execution, inputs, sizes):
    failures = reference.replay(execution.program, inputs, sizes).failures
    try:
        execution.bind(sizes)(list(inputs.values()))
    except GuardError as error:
        return [] if failures else [f"a native run raises {error.code}, and nothing fails"]
    return [f"a native run returns, despite {failure.kind}" for failure in failures]


def violations(assessment: Assessment, inputs, sizes, adjust=unadjusted):
    """None, where the inputs are outside the domain."""
    program = assessment.program
    if failures := size_failures(program, sizes):
        return [f"{f.about.condition} was proved, and fails" for f in failures[:1] if f.about.settled] or None
    run = reference.trace(program.vars, inputs, sizes, adjust=adjust)
    checks = [check for check in program.checks if isinstance(check.condition, Var)]
    if not all(np.all(run.values.get(c.condition, False)) for c in checks if c.role is Role.ASSUMPTION):
        return None
    reached = [check for check in checks if check.condition in run.values]
    broken = [c for c in reached if not (run.values[c.condition] | run.tainted(c.condition)).all()]
    counted = [(event.var, event.hazard) for event in run.hazards_reaching(program.sinks())]
    failed = [*counted, *((check, check.code) for check in broken if check.role is not Role.FACT)]
    if fault := run.fault:
        echo = any(run.tainted(operand).any() for operand in fault.var.operands[1:])
        failed += [] if echo else [(fault.var, fault.hazard)]
    wrong = list(_unguarded(assessment, inputs, sizes)) if failed and adjust is unadjusted else []
    # After a requirement that fails, the run raises, and nothing is promised of it.
    requirements = (check for check in reached if check.role is Role.REQUIREMENT)
    if any(check in broken or run.tainted(check.condition).any() for check in requirements) or (
        fault and len(reached) < len(checks)
    ):
        return wrong
    open_findings = {(finding.about, finding.kind) for finding in assessment.open_findings}
    wrong += [
        f"{kind} of {about} was proved, and happens"
        for about, kind in failed
        if (about, kind) not in open_findings
    ]
    with np.errstate(all="ignore"):
        outside = [
            f"{var}: {text}" for var in run.values for text in _outside(assessment.ranges, var, run, sizes)
        ]
    return outside + wrong


def _unguarded(assessment, inputs, sizes):
    program, guards = assessment.program, assessment.guards()
    # Faults are always tested, and so are not among the guards.
    faults = [var for var in program.vars if faults_of(var)]
    replay = reference.replay(program, inputs, sizes, watch=guards.hazards, checks=guards.checks, also=faults)
    if not replay.failures:
        yield "the run fails, and no guard fires"


def _outside(ranges, var, run, sizes):
    value, array = ranges.value(var), run.values[var]
    clean = np.ones(array.shape, bool)
    if var in run.taints:
        clean = ~run.tainted(var)
        lasting = run.taints[var][0] is not None and run.taints[var][0].any()
        only_nan = not lasting and var.dtype.is_float and np.isnan(array[~clean]).all()
        if not clean.all() and not value.flags & (TAINT | NAN_TAINT * only_nan):
            yield "is tainted"
    if var.dtype.is_float:
        array = array.astype(np.float64)
        if not (finite := np.isfinite(array)).all():
            for flag, test in ((NAN, np.isnan), (NEG_INF, np.isneginf), (POS_INF, np.isposinf)):
                if not value.flags & flag and test(array[clean]).any():
                    yield f"{test.__name__} in {array}"
            clean &= finite
    numbers = array[clean].tolist()
    if not numbers:
        return
    least, most = min(numbers), max(numbers)
    assert value.facts.keys() <= {SizeEnds, Channels, Ball}, "a new kind of fact needs its test here"
    ends = SizeEnds.of(value) or SizeEnds()
    floor, ceiling = (evaluate(end, sizes) for end in (ends.floor, ends.ceiling))
    if not (
        value.lo <= least
        and most <= value.hi
        and (floor is None or floor <= least)
        and (ceiling is None or most <= ceiling)
    ) or any((abs(x) < value.gap or (value.whole and x % 1)) if x else not value.zero for x in set(numbers)):
        yield f"{array} is not in {value}"
    if (channels := Channels.of(value)) and (clean & ((array < channels.lo) | (array > channels.hi))).any():
        yield f"{array} is not in {channels}"
    if ball := Ball.of(value):
        beyond = np.where(clean, np.maximum(np.maximum(array - ball.hi, ball.lo - array), 0), 0)
        if ((np.where(beyond, beyond / ball.scale, 0) ** ball.p).sum(tuple(ball.axes)) > 1 + 1e-12).any():
            yield f"{array} is not in {ball}"

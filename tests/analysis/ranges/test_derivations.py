"""What a proof says that it rests on, held against the proofs that are left without it."""

import dataclasses

import pytest
from testkit.random_programs import random_program
from testkit.ranges import norm, softmax
from testkit.sketch import Sketch

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.ir import Prim, Range, Role, pointwise, where
from opplanner.planner import program_of


def analysed(formula, *assumptions):
    sketch = Sketch(n=(1, 64))
    y = formula(*(sketch.input(name, ["n", "n"], -10, 10) for name in "xz"))
    for text in assumptions:
        sketch.assume(text)
    program = sketch.program(y)
    return program, analyze(program)


def last(ranges, kind):
    return [finding for finding in ranges.findings if finding.kind == kind][-1]


@pytest.mark.parametrize(
    ("formula", "kind", "name"),
    [
        (lambda x, z: (x * x).sqrt(), "invalid-domain", "square"),
        (lambda x, z: (x.max(1) - x).sqrt(), "invalid-domain", "order"),
        (lambda x, z: softmax(x * 100), "division-by-zero", "member of each row"),
        (lambda x, z: (x / (norm(x) + 1e-6)).exp(), "float-overflow", "quotient"),
        (lambda x, z: (x - pointwise(Prim.FLOOR, x)).sqrt(), "invalid-domain", "remainder"),
        (lambda x, z: where(x > 0, x, 0).sqrt(), "invalid-domain", "branch condition"),
        (lambda x, z: where(x > 0, x.log(), 0), "invalid-domain", "discarded result"),
        (lambda x, z: (x * x - 2 * x + 1.01).sqrt(), "invalid-domain", "subdivision"),
    ],
)
def test_the_lemma_is_named_and_the_proof_goes_back_to_the_domain(formula, kind, name):
    _, ranges = analysed(formula)
    finding = last(ranges, kind)
    assert finding.proved
    derivation = ranges.derivation(finding)
    assert name in {x.name for x in derivation.justifications}
    assert derivation.inputs == {"x": Range(-10, 10)}


def test_plain_intervals_name_no_lemma_and_show_their_operands():
    _, ranges = analysed(lambda x, z: (x - z + 21).log())
    derivation = ranges.derivation(last(ranges, "invalid-domain"))
    assert {x.name for x in derivation.justifications} <= {
        *("source", "view", "interval arithmetic", "elementary function")
    }
    logarithm = derivation.inferences[-1]
    assert (logarithm.var.prim, logarithm.operands[0].hull) == (Prim.LOG, (1, 41))


@pytest.mark.parametrize(
    ("formula", "needed", "idle"),
    [
        (lambda x, z: x.log(), ["x > 0"], ["z > 0", "x <= 10"]),
        (lambda x, z: (z - x).sqrt(), ["x <= z"], []),
        (lambda x, z: x.log(), ["z >= 1", "x >= z"], []),
        (lambda x, z: x.log(), ["x > 0"], ["x <= z"]),
        (lambda x, z: x.max(1).log(), ["max(x, axis=1) >= 1"], ["max(z, axis=1) >= 1"]),
        (lambda x, z: where(z > 0, 0, x.log()), ["z >= 1"], []),
    ],
)
def test_assumptions_are_told_apart(formula, needed, idle):
    program, ranges = analysed(formula, *needed, *idle)
    finding = last(ranges, "invalid-domain")
    assert finding.proved
    assert ranges.derivation(finding).assumptions == program.checks[: len(needed)]
    assert ranges.unused_assumptions == list(program.checks[len(needed) :])


def test_no_proof_is_lost_without_the_unused_assumptions():
    dropped = 0
    for seed in range(300):
        program, _ = random_program(seed)
        if not any(check.role is Role.ASSUMPTION for check in program.checks):
            continue
        ranges = analyze(program)
        if unused := ranges.unused_assumptions:
            dropped += 1
            rest = dataclasses.replace(program, checks=tuple(x for x in program.checks if x not in unused))
            pairs = zip(ranges.findings, analyze(rest).findings, strict=True)
            assert all(after.proved for before, after in pairs if before.proved), seed
    assert dropped > 10


def test_a_contract_is_named():
    graph = op.Graph("g")
    x = graph.input("x", "f32", ["batch", 8], range=(-900, 900))
    graph.output("y", ops.log(ops.reduce_sum(ops.softmax(x, axis=1), axes=[1])))
    ranges = analyze(program := program_of(graph))
    finding = last(ranges, "invalid-domain")
    assert finding.proved
    nodes = {check.node for check in ranges.derivation(finding).contracts}
    assert {program.nodes[node].operator.name for node in nodes} == {"softmax"}


def test_a_proof_behind_an_open_hazard_is_conditional():
    _, ranges = analysed(lambda x, z: x.log() * 2)
    assert ranges.conditional_on(last(ranges, "float-overflow")) is last(ranges, "invalid-domain")
    _, ranges = analysed(lambda x, z: x.log() * 2, "x > 0")
    assert not any(map(ranges.conditional_on, ranges.findings))


@pytest.mark.parametrize("lo", [-1, 1])
def test_a_proof_behind_a_guarded_requirement_is_conditional(lo):
    sketch = Sketch()
    x, z = (sketch.input(name, [4], lo, 9) for name in "xz")
    sketch.check(Role.REQUIREMENT, "x > 0")
    ranges = analyze(sketch.program(z.exp(), x.log()))
    requirement = last(ranges, "requirement")
    assert ranges.conditional_on(last(ranges, "invalid-domain")) is (requirement if lo < 0 else None)
    assert ranges.conditional_on(last(ranges, "float-overflow")) is None

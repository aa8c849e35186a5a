"""What assumptions, requirements and contracts' facts may, and may not, be used for."""

import dataclasses
import math

import pytest
from testkit.ranges import norm, real, softmax, verdict
from testkit.sketch import Sketch

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.ir import DType, Role, where
from opplanner.planner import program_of


def spread_count(m):
    return real(m.unsqueeze([2]).broadcast([*m.shape, 3])).sum(1)


@pytest.mark.parametrize(
    ("formula", "enough", "too_little"),
    [
        (lambda x: x.log(), "x > 0", "x >= 0"),
        (lambda x: 1 / x, "abs(x) >= 0.1", "x != 0"),
        (lambda x: 1 / x, "x < -1 or x > 1", "x < 1 or x > 2"),
        (lambda x: (x + 1).log(), "2 * x > -1", "2 * x > -3"),
        (lambda x, z: (z - x).sqrt(), "x <= z", "z <= x"),
        (lambda x, z: (z - x).sqrt(), ["x <= 1", "z >= 1"], ["x <= 1", "max(z) >= 1"]),
        (lambda m: 1 / spread_count(m), "sum(m, axis=1) >= 1", "sum(m, axis=0) >= 1"),
        (lambda m: 1 / spread_count(m), "any(m, axis=1)", "sum(m) >= 1"),
        (lambda x: x / norm(x), "norm(x, axis=1) >= 0.1", "norm(x, axis=0) >= 0.1"),
        (lambda x: 1 / x.mean(1), "mean(x, axis=1) >= 0.1", "max(x, axis=1) >= 0.1"),
        (
            lambda x, m: softmax(where(m == 0, -math.inf, x)),
            "sum(m, axis=1) >= 1",
            "sum(m, axis=0) >= 1",
        ),
        (lambda x, k: x.take(k, 1), "0 <= k < size(x, 1)", "0 <= k <= size(x, 1)"),
        # These assumptions wrap: the lowest i64 is its own magnitude, and the highest plus 1 is negative.
        (lambda k: k * 2, "-9 <= k <= 9", "abs(k) <= 9"),
        (lambda k: k + 5, "k <= 9", "k + 1 <= 9"),
    ],
)
def test_assumption(formula, enough, too_little):
    assert not verdict(formula, assume=enough).unproved
    assert verdict(formula, assume=too_little).unproved


@pytest.mark.parametrize(("least", "proved"), [(1, True), (0, False)])
def test_an_assumption_on_no_elements_says_nothing(least, proved):
    sketch = Sketch(n=(least, 4))
    x = sketch.input("x", [1], -1, 9)
    sketch.input("z", ["n"], 1, 2)
    sketch.assume("x >= z")
    assert all(finding.proved for finding in analyze(sketch.program(x.log())).findings) is proved


def test_an_impossible_assumption_is_reported():
    sketch = Sketch()
    x = sketch.input("x", [2], 0, 1)
    sketch.assume("x > 0.5")
    assert not analyze(sketch.program(x)).contradicted
    sketch.assume("x < 0.25")
    assert analyze(sketch.program(x)).contradicted


def _unproved(program):
    return [(finding.kind, finding.node) for finding in analyze(program).findings if not finding.proved]


def test_a_requirement_stands_for_what_follows_it():
    sketch = Sketch()
    x = sketch.input("x", [2], -1, 1)
    sketch.node()
    before = x.log()
    sketch.node()
    sketch.check(Role.REQUIREMENT, x > 0)
    assert _unproved(sketch.program(before, x.log())) == [("invalid-domain", "n0"), ("requirement", "n1")]


def test_a_requirement_does_not_excuse_a_hazard_in_its_own_condition():
    sketch = Sketch()
    x = sketch.input("x", [2], -1, 1)
    sketch.check(Role.REQUIREMENT, x.sqrt() >= 0.5)
    assert [kind for kind, _ in _unproved(sketch.program(x))] == ["invalid-domain", "requirement"]


def test_a_claim_is_never_assumed():
    assert verdict(lambda x: x.log(), claim="x > 0").unproved == {"invalid-domain", "claim"}


def _shifted_gelu(**declared):
    graph = op.Graph()
    graph.output("y", ops.sqrt(ops.gelu(graph.input("x", "f32", [4], range=(-9, 9), **declared)) + 0.1701))
    return program_of(graph)


def test_a_fact_needs_finite_inputs_and_strong_evidence():
    program = _shifted_gelu()
    low = analyze(program).interval(program.values[next(iter(program.nodes.values())).outputs[0]])[0]
    assert -0.1701 < low < -0.17
    sampled = tuple(dataclasses.replace(check, evidence="tested") for check in program.checks)
    for weaker in (dataclasses.replace(program, checks=sampled), _shifted_gelu(finite=False)):
        assert analyze(weaker).interval(weaker.values[next(iter(weaker.nodes.values())).outputs[0]])[0] < -1


def test_pooling_reports_its_requirement_and_no_echo():
    graph = op.Graph()
    hidden = graph.input("hidden", "f32", ["batch", "seq", 8], range=(-50, 50))
    mask = graph.input("mask", DType.I64, ["batch", "seq"], range=(0, 1))
    graph.output("y", ops.l2_normalize(ops.masked_mean_pool(hidden, mask)))
    assert [kind for kind, _ in _unproved(program_of(graph))] == ["all-padding-row"]
    assert not _unproved(program_of(graph, assume=["sum(mask, axis=1) >= 1"]))

"""An unproved finding names the operand, its range, its origin and what a proof needs."""

import pytest

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.planner import program_of


def _first_finding(build, **keys):
    graph = op.Graph()
    x = graph.input("x", "f32", [2, "n"], range=(-100, 100))
    graph.output("y", build(graph, x))
    return next(finding for finding in analyze(program_of(graph, **keys)).findings if not finding.proved)


def _count(graph, x):
    mask = graph.input("the mask", "i64", [2, "n"], range=(0, 1))
    return 1 / ops.reduce_sum(ops.cast(mask, to="f32"), axes=[1])


def _clipped(graph, x):
    return ops.log(1 - ops.minimum(ops.sigmoid(x), 1 - graph.constant("eps", 1e-10)))


def _floored(graph, x):
    return x / ops.maximum(ops.abs(x), graph.constant("tiny", 1e-9))


def _looked_up(graph, x):
    return ops.gather(graph.constant("table", [0.5] * 70), graph.input("ids", "i64", [3]))


@pytest.mark.parametrize(
    ("build", "keys", "message", "fix"),
    [
        (lambda g, x: ops.log(ops.softmax(x)), {}, "[0, 1], from x in [-100, 100]", "to stay above 0"),
        (lambda g, x: ops.exp(x), {}, "x lies in [-100, 100]", "at most 88.72283"),
        (lambda g, x: 1 / x, {}, "The divisor may be 0", "x to stay away from 0"),
        (lambda g, x: g.input("big", "f32", [1]) * 2, {}, "may overflow f32", "--range big=LO..HI"),
        (lambda g, x: x * x * x, {"precision": "f16"}, "f16, which ends at 65504", "within the range of f16"),
        (_count, {}, "from the mask in [0, 1]", "--assume 'sum(`the mask`, axis=1) >= 1'"),
        (_clipped, {}, "must be above 0", "eps is 1e-10, which is lost"),
        (_floored, {"precision": "f16"}, "The divisor may be 0", "tiny is 1e-09, which f16 rounds to 0"),
        (_looked_up, {}, "table that has size 70", "--range ids=0..69"),
        (lambda g, x: ops.reduce_mean(x), {"dims": {"n": (0, 8)}}, "n in [0, 8]", "not empty"),
        (lambda g, x: ops.relu(x), {"require": ["y <= 1"]}, "lies in [0, 100]", "weaken the claim"),
    ],
)
def test_message_and_fix(build, keys, message, fix):
    finding = _first_finding(build, **keys)
    assert message in finding.message
    assert fix in finding.fix


def _behind_a_logarithm(ends):
    graph = op.Graph()
    graph.output("y", ops.exp(ops.log(graph.input("x", "f32", [2], range=ends), name="l"), name="e"))
    report = op.check(graph, require=["y <= 2"])
    return {o.id: o for o in report.obligations}, report.notes


def test_a_proof_behind_an_open_hazard_says_so():
    found, notes = _behind_a_logarithm((-1, 1))
    for name in ("float-overflow@e", "value-claim@e"):
        assert found[name].status == "proved"
        assert "wrong at l" in found[name].message
    assert not notes
    assert not any("wrong" in o.message for o in _behind_a_logarithm((0.5, 1))[0].values())


def test_a_claim_about_no_untainted_element_is_not_proved():
    found, (note,) = _behind_a_logarithm((-2, -1))
    assert found["value-claim@e"].status == "unknown"
    assert "Every element goes wrong at l" in note


@pytest.mark.parametrize(("claim", "seen"), [("y <= 1", "found 2.0 at position [0]."), ("n <= 3", "n = 4.")])
def test_a_witness_does_not_repeat_the_claim(claim, seen):
    graph = op.Graph()
    graph.output("y", ops.relu(graph.input("x", "f32", ["n"], range=(0, 2))))
    (refuted,) = (o for o in op.check(graph, require=[claim]).obligations if o.status == "refuted")
    assert refuted.message.count("is required") == 1
    assert refuted.message.endswith(seen)

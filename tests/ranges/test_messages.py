"""An unproved finding names the operand, its range, its origin and a fix."""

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
        (lambda g, x: ops.log(ops.softmax(x)), {}, "[0, 1], from x in [-100, 100]", "log_softmax"),
        (lambda g, x: ops.exp(x), {}, "x lies in [-100, 100]", "at most 88.72283"),
        (lambda g, x: 1 / x, {}, "The divisor may be 0", "--assume 'abs(x) >= 1e-12'"),
        (lambda g, x: g.input("big", "f32", [1]) * 2, {}, "may overflow f32", "--range big=LO..HI"),
        (lambda g, x: x * x * x, {"precision": "f16"}, "f16, which ends at 65504", "--keep-f32"),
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

"""A waiver by fingerprint stays with its finding, and passes to no other."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops


def built(formula):
    graph = op.Graph()
    a, b = (graph.input(name, "f32", ["n"], range=(0, 2)) for name in "ab")
    results = formula(a, b)
    for name, value in zip("yzw", results if isinstance(results, tuple) else [results], strict=False):
        graph.output(name, value)
    return graph


def still_open(graph, **keys):
    return [o for o in op.plan(graph, backend="reference", **keys).obligations if o.status == "unknown"]


def pins(graph, **keys):
    return {o.fingerprint: "accepted" for o in still_open(graph, **keys)}


def deep(x):
    return abs(-abs(-x))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda a, b: ops.log(a), lambda a, b: ops.log(b)),
        (lambda a, b: ops.log(deep(a)), lambda a, b: ops.log(deep(b))),
        (lambda a, b: ops.log(abs(a)), lambda a, b: ops.log(ops.relu(a))),
        (lambda a, b: ops.log(a - 1.0), lambda a, b: ops.log(a - 1.5)),
        (lambda a, b: ops.log(a - b), lambda a, b: ops.log(b - a)),
    ],
)
def test_a_pinned_waiver_does_not_pass_to_the_heir_of_its_name(old, new):
    (finding,) = still_open(built(old))
    assert not still_open(built(old), waive=pins(built(old)))
    assert not still_open(built(new), waive={finding.id: "by name"})
    report = op.check(built(new), waive=pins(built(old)))
    assert report.verdict == "refuted"
    assert any("has changed or is gone" in note for note in report.notes)


def test_a_pinned_waiver_follows_a_renamed_node_and_keeps_the_guard():
    old, new = built(lambda a, b: ops.log(a)), built(lambda a, b: (ops.tanh(b) * 2.0, ops.log(a)))
    assert still_open(old)[0].id != still_open(new)[0].id
    report = op.check(new, waive=pins(old))
    assert (report.verdict, report.notes) == ("waived", ())
    with pytest.raises(op.GuardError):
        op.plan(new, backend="reference", waive=pins(old)).run({x: np.zeros(1, "f4") for x in "ab"})


def test_an_edit_far_above_a_finding_leaves_it_what_it_was():
    old, new = built(lambda a, b: ops.log(deep(a))), built(lambda a, b: ops.log(deep(ops.tanh(a))))
    assert pins(old) == pins(new) != {}


def test_a_claim_is_known_by_its_text():
    graph = built(lambda a, b: abs(a))
    waive = pins(graph, require=["y <= 1.5"])
    assert op.check(graph, require=["y<=1.5"], waive=waive).verdict == "waived"
    assert op.check(graph, require=["y >= 100"], waive=waive).verdict == "refuted"
    (left,) = still_open(graph, require=["y >= 100", "y <= 1.5"], waive=waive)
    assert "y >= 100" in left.message


def test_a_claim_that_no_guard_can_test_is_known_by_its_text():
    graph = built(lambda a, b: ops.exp(a))
    report = op.check(graph, require=["error(y) <= 1e-12"])
    waive = {o.fingerprint: "accepted" for o in report.obligations if o.status != "proved"}
    assert op.check(graph, require=["error(y) <= 1e-12"], waive=waive).verdict == "waived"
    assert op.check(graph, require=["error(y) <= 1e-15"], waive=waive).verdict != "waived"


def test_look_alikes_are_waived_one_at_a_time():
    def logs(*functions):
        return built(lambda a, b: tuple(ops.log(deep(function(a))) for function in functions))

    three = logs(ops.tanh, ops.relu, ops.erf)
    first, *others = still_open(three)
    waive = {first.fingerprint: "accepted"}
    assert still_open(three, waive=waive) == others != []
    assert len(still_open(logs(ops.relu, ops.erf), waive=waive)) == 2


def test_fingerprints_do_not_change_with_the_domain_the_weights_or_the_release():
    def weighted(value):
        return built(lambda a, b: ops.log(a[:, None] * a.graph.constant("w", np.full(3, value, "f4"))))

    assert pins(weighted(0.5)) == pins(weighted(0.25), ranges={"a": (0, 1)}) != {}
    assert list(pins(built(lambda a, b: ops.log(a)))) == ["invalid-domain/f37dbe036923"]

"""`allow_unsupported` and `only`."""

import numpy as np
import onnx
import pytest
from testkit.command import LOG, opplanner
from testkit.onnx_models import model_of
from testkit.refusals import refused

import opplanner as op

MYSTERY = "<float[4] m> { m = local.Mystery(x)  y = Sqrt(m)  z = Log(x) }"


@pytest.fixture
def saved(tmp_path):
    def save(body, signature="(float[4] x) => (float[4] y, float[4] z)"):
        onnx.save(model_of(f"{signature} {body}"), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def statuses(path, **keys):
    return {o.id: o.status for o in op.check(op.load(path, allow_unsupported=True), **keys).obligations}


def test_the_refusal_names_both_ways_on(saved):
    fix = refused(op.load, saved(MYSTERY)).fix
    assert "--allow-unsupported" in fix
    assert "--only" in fix


def test_only_what_reads_the_operator_is_lost(saved):
    report = op.check(op.load(saved(MYSTERY), allow_unsupported=True), ranges={"x": (0, 1)})
    found = {o.id: o.status for o in report.obligations}
    assert found == {
        "unsupported-operator@m": "unknown",
        "invalid-domain@y": "unknown",
        "invalid-domain@z": "refuted",
    }
    assert [list(o.inputs) for o in report.obligations if o.inputs] == [["x"]]
    assert list(report.outputs) == ["y", "z"]
    assert report.suggested_domain is None


def test_what_holds_for_any_result_is_proved(saved):
    path = saved("<float[4] m> { m = local.Mystery(x)  t = Tanh(m)  y = Exp(t)  z = Exp(m) }")
    found = statuses(path)
    assert (found["float-overflow@y"], found["float-overflow@z"]) == ("proved", "unknown")


def test_a_hazard_that_only_the_operator_reads_counts(saved):
    path = saved("{ a = Log(x)  y = local.Mystery(a)  z = Neg(x) }")
    assert statuses(path, ranges={"x": (0, 1)})["invalid-domain@a"] == "refuted"
    assert statuses(path, ranges={"x": (1, 2)})["invalid-domain@a"] == "proved"


@pytest.mark.parametrize(
    "claim", ["deterministic(y)", "exact(y)", "error(y) <= 1", "batch_invariant(y, n)", "y <= 1"]
)
@pytest.mark.parametrize("body", ["y = local.Mystery(x)", "m = local.Mystery(x)  y = Neg(m)"])
def test_no_claim_about_its_results_is_settled(saved, claim, body):
    path = saved(f"<float[n] m> {{ {body} }}", "(float[n] x) => (float[n] y)")
    assert list(statuses(path, require=[claim]).values()) == ["unknown", "unknown"]


def test_readers_of_a_result_without_a_type_are_unknown(saved):
    found = statuses(saved("{ m = local.Mystery(x)  y = Sqrt(m)  z = Neg(x) }"))
    assert found == {"unsupported-operator@m": "unknown", "unsupported-operator@y": "unknown"}


@pytest.mark.parametrize("inner", ["local.Mystery(x)", "Abs(m)"])
def test_a_branch_that_cannot_be_read_costs_its_node(saved, inner):
    branches = f"then_branch = t () => (float[4] a) {{ n = Neg(x)  i = {inner}  a = Max(n, i) }}"
    branches += ", else_branch = e () => (float[4] b) { b = Neg(x) }"
    path = saved(
        f"{{ m = local.Mystery(x)  z = Identity(m)  y = If<{branches}>(c) }}",
        "(float[4] x, bool c) => (float[4] y, float[4] z)",
    )
    assert {name.removeprefix("unsupported-operator@") for name in statuses(path)} == {"m", "y", "z"}


def test_a_size_that_only_the_result_has_may_be_zero(saved):
    path = saved("<float[k] m> { m = local.Mystery(x)  y = ArgMax(m)  z = Neg(x) }")
    assert statuses(path)["empty-reduction@y"] == "unknown"


def test_the_operator_can_be_waived(saved):
    graph = op.load(saved("{ y = local.Mystery(x)  z = Neg(x) }"), allow_unsupported=True)
    report = op.check(graph, waive={"unsupported-operator@y": "tested elsewhere"})
    assert (report.verdict, report.notes) == ("waived", ())


def test_such_a_graph_is_only_checked(saved, tmp_path):
    graph = op.load(saved(MYSTERY), allow_unsupported=True)
    uses = [
        op.plan,
        lambda g: g.save(tmp_path / "g.yaml"),
        lambda g: op.export(g, tmp_path),
        lambda g: op.convert(g, tmp_path / "g.onnx"),
    ]
    assert {refused(use, graph).code for use in uses} == {"unsupported-operator"}


def test_only_keeps_an_output_or_an_inner_value(saved):
    path = saved(
        "{ a = Abs(x)  y = local.Mystery(a, s)  z = Neg(x) }",
        "(float[4] x, string[1] s) => (float[4] y, float[4] z)",
    )
    got = op.plan(op.load(path, only=["z", "a"]), backend="reference").run({"x": np.float32([1, -2, 3, 4])})
    assert {name: y[1] for name, y in got.items()} == {"z": 2, "a": 2}
    assert refused(op.load, path, only="y").code == "unsupported-operator"


def test_only_refuses_a_name_that_is_not_there(saved, tmp_path):
    (tmp_path / "g.yaml").write_text(LOG)
    assert {refused(op.load, path, only="w").code for path in (saved(MYSTERY), tmp_path / "g.yaml")} == {
        "unknown-name"
    }


@pytest.mark.parametrize(("flags", "code"), [("", 2), ("--allow-unsupported", 3), ("--only z", 0)])
def test_the_flags(saved, flags, code):
    assert opplanner(f"check {saved(MYSTERY)} --range x=1..2 {flags}").returncode == code

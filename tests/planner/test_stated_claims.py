"""No claim leaves the report, and a broken assumption is reported as one."""

from dataclasses import replace

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_of

INPUTS = {"x": np.float32([[1, 2], [3, 4]]), "s": np.array([-1, 2])}
WAIVER = {"run-time-shape@r": "s is [-1, 2]"}


def reshaped():
    g = op.Graph()
    x = g.input("x", "f32", ["batch", 2], range=(1, 9))
    z = ops.reshape(x, g.input("s", "i64", [2], range=(-1, 2)), name="r")
    g.output("y", ops.divide(z, ops.reduce_max(z), name="d"))
    return g


def test_claims_behind_a_run_time_shape_are_reported():
    claims = [
        "y >= 0",
        "y <= 2",
        "exact(y)",
        "error(y) <= 1",
        "batch_invariant(y, batch)",
        "deterministic(y)",
    ]
    report = op.check(reshaped(), require=claims, waive=WAIVER)
    assert {o.id: o.status for o in report.obligations if o.node == "d"} == {
        **dict.fromkeys(["value-claim@d", "value-claim@d#2", "not-exact@d", "error-bound@d"], "unknown"),
        "batch-dependence@d": "unknown",
        "not-deterministic@d": "proved",
    }


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(
    ("claim", "code"), [("batch_invariant(y, batch)", "batch-dependence"), ("exact(y)", "not-exact")]
)
def test_no_run_goes_ahead_under_a_false_claim_unless_it_is_waived(claim, code, checked):
    keys = {"require": [claim], "backend": "reference", "checked": checked}
    with pytest.raises(op.Error, match=code):
        op.plan(reshaped(), **keys, waive=WAIVER).run(INPUTS)
    assert op.plan(reshaped(), **keys, waive={f"{code}@d": "known"}).run(INPUTS)["y"][1, 1] == 1


def test_a_claim_without_an_obligation_is_noticed():
    program = program_of(reshaped(), require=["y >= 0"])
    with pytest.raises(AssertionError, match="y >= 0"):
        _ = Assessment(replace(program, deferred_claims=()), {}).obligations


@pytest.mark.parametrize(
    ("claim", "holds"), [("< 0", False), ("< 0.0", False), ("<= 0", True), ("< 5e-324", True)]
)
def test_an_exact_value_has_no_error_below_zero(claim, holds):
    g = op.Graph()
    g.output("y", -g.input("x", "f32", [1], range=(0, 1)))
    assert (op.check(g, require=[f"error(y) {claim}"]).verdict == "proved") == holds


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    ("assume", "code"),
    [
        (["0 <= i <= 3"], "outside-domain"),
        (["y >= 0", "0 <= i <= 3"], "outside-domain"),
        (["0 <= i <= 3 and y >= 0"], "outside-domain"),
        (["(0 <= i <= 3 and y >= 2) or (0 <= i <= 2 and y < 2)"], "outside-domain"),
        (["i >= 0 and y >= 0"], "index-out-of-range"),
    ],
)
def test_a_broken_assumption_comes_before_a_bad_index(backend, assume, code):
    g = op.Graph()
    g.output("y", ops.gather(g.constant("t", np.float32([1, 2, 3, 4])), g.input("i", "i64", [2])))
    with pytest.raises(op.Error) as caught:
        op.plan(g, assume=assume, backend=backend).run({"i": np.array([1, 9])})
    assert caught.value.code == code


def test_a_broken_assumption_decides_no_shape():
    plan = op.plan(reshaped(), assume=["s != 1"], backend="reference")
    with pytest.raises(op.Error, match="outside-domain"):
        plan.run(INPUTS | {"s": np.array([1, 1])})

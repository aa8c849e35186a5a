"""The recorded sweeps are fresh and bear out the claims, and a sweep does catch what is wrong."""

import dataclasses
import math

import numpy as np
import pytest

from opplanner.graph.operator import registry
from opplanner.ir import DType, Prim
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.elementary import single
from opplanner.tasks.conform import sweep
from opplanner.tasks.conform.sweep_cases import BLOCK, SWEPT

SOME_BLOCKS = range(0, 2**31, 383 * BLOCK)


def test_the_record_is_of_the_present_definitions():
    assert sweep.stale() == []


@pytest.mark.parametrize("label", SWEPT)
def test_the_claims_follow_from_the_record(label):
    assert sweep.recorded()[label].violations() == []


def test_whatever_claims_exhaustive_evidence_is_swept():
    claiming = {
        name
        for name, operator in registry().items()
        if operator.is_shipped and "exhaustive" in operator.contract.model_dump_json()
    }
    assert claiming == {case.operator for case in SWEPT.values()}
    primitives = {key for key, accuracy in ACCURACY.items() if accuracy.evidence == "exhaustive"}
    assert primitives == {(case.prim, DType.F32) for case in SWEPT.values() if case.prim}


@pytest.mark.parametrize("label", SWEPT)
def test_the_worst_recorded_error_is_found_again(label):
    whole = sweep.recorded()[label]
    start = int(np.float32(abs(whole.worst_input)).view(np.uint32)) // BLOCK * BLOCK
    assert sweep.sweep(label, starts=range(start, start + 1)).ulp == pytest.approx(whole.ulp, abs=1e-5)


@pytest.mark.parametrize("label", ["erf", "gelu-erf"])
def test_a_quick_oracle_agrees_with_the_operators_own(label):
    x = np.concatenate([np.geomspace(1e-45, 1e38, 2000), np.linspace(0, 9, 2000)])
    own = dataclasses.replace(SWEPT[label], quick_oracle=None).oracle()
    for signed in (x, -x):
        slack = 1e-15 if label == "gelu-erf" else 0
        assert np.allclose(SWEPT[label].oracle()(signed), own(signed), rtol=1e-14, atol=slack)


def test_a_changed_coefficient_makes_the_record_stale(monkeypatch):
    monkeypatch.setattr(single, "_EXP", (*single._EXP[:-1], 0.0083))
    assert sweep.stale() == ["exp", "sigmoid", "gelu", "softplus"]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: np.tanh(x) * (1 + 1e-6),
        lambda x: np.where(abs(x) > 1e30, math.nan, np.tanh(x)),
        lambda x: np.where(abs(x) > 1e30, math.inf, np.tanh(x)),
    ],
)
def test_a_disagreement_with_the_oracle_is_caught(monkeypatch, wrong):
    assert sweep.sweep("tanh", starts=SOME_BLOCKS).violations() == []
    monkeypatch.setitem(SWEPT, "tanh", dataclasses.replace(SWEPT["tanh"], quick_oracle=wrong))
    assert "ULP" in sweep.sweep("tanh", starts=SOME_BLOCKS).violations()[0]


@pytest.mark.parametrize(
    ("change", "word"), [({"ulp": 1.0}, "1.0 ULP"), ({"monotone": True}, "monotone"), ({"hi": 0.99}, "range")]
)
def test_a_claim_that_is_too_strong_is_caught(monkeypatch, change, word):
    key = Prim.TANH, DType.F32
    monkeypatch.setitem(ACCURACY, key, dataclasses.replace(ACCURACY[key], **change))
    (violation,) = sweep.recorded()["tanh"].violations()
    assert word in violation

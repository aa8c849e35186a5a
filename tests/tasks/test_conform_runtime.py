"""`conform --against` holds a runtime's contract against the real thing."""

import pytest

from opplanner.tasks.conform.outcome import Outcome
from opplanner.tasks.conform.runtimes import RuntimeTest

pytest.importorskip("onnxruntime")


def outcome_of(runtime, subject):
    (test, *_) = (test for name, _, test in RuntimeTest(runtime, "onnxruntime").claims() if name == subject)
    test(outcome := Outcome(subject))
    return outcome


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("subject", ["sigmoid", "mean past overflow"])
def test_onnx_runtime_keeps_to_portable_and_not_to_our_own_arithmetic(subject):
    kept = outcome_of("portable", subject)
    assert kept.trials
    assert kept.failure is None
    assert "outside" in outcome_of("own", subject).failure

"""ONNX's standard backend interface."""

import numpy as np
import pytest
from onnx import helper
from testkit.onnx_models import model_of

import opplanner as op
from opplanner import onnx_backend

MODEL = model_of("(float[1] w = {2}, float[2] x) => (float[2] q, float[2] x, float[2] q) { q = Div(w, x) }")
X = np.float32([0, 4])


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_it_runs_unchecked_and_gives_outputs_by_position_and_name(inputs):
    results = onnx_backend.run_model(MODEL, inputs)
    assert [y.tolist() for y in results] == [[np.inf, 0.5], [0, 4], [np.inf, 0.5]]
    assert results["x"].tolist() == [0, 4]


def test_a_weight_cannot_be_overridden():
    with pytest.raises(op.Error, match="unknown-input"):
        onnx_backend.prepare(MODEL).run([X[:1], X])


def test_only_the_cpu():
    assert (onnx_backend.supports_device("CPU"), onnx_backend.supports_device("CUDA")) == (True, False)
    assert onnx_backend.is_compatible(MODEL)
    assert not onnx_backend.is_compatible(MODEL, "CUDA")


def test_one_node():
    (y,) = onnx_backend.run_node(helper.make_node("Clip", ["x", "", "hi"], ["y"]), [X, np.float32(1)])
    assert y.tolist() == [0, 1]

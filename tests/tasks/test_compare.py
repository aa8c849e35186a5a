"""`opplanner compare` measures, and finds the first node to go wrong."""

import json

import numpy as np
import onnx.parser
import pytest
from typer.testing import CliRunner

import opplanner as op
from opplanner import ops
from opplanner.cli.app import app
from opplanner.graph.builder import contents
from opplanner.ir import DType
from opplanner.tasks.compare import compare, distance

NORM = """<ir_version: 10, opset_import: ["": 18]> norm (float[n] x) => (float[n] y) {
    squares = Mul(x, x)  variance = ReduceMean(squares)
    deviation = Sqrt(variance)  y = Div(x, deviation) }"""


def graph_of(build, dtype="f32", scale=1):
    g = op.Graph("g")
    g.output("y", build(g.input("x", dtype, ["n"], scale=scale)))
    return g


def command(tmp_path, x, *flags):
    onnx.save(onnx.parser.parse_model(NORM), tmp_path / "norm.onnx")
    np.savez(tmp_path / "in.npz", x=np.float32(x))
    words = ["compare", str(tmp_path / "norm.onnx"), "--inputs", str(tmp_path / "in.npz"), *flags]
    return CliRunner().invoke(app, words)


def test_errors_are_those_of_numpy_against_f64():
    x = np.random.default_rng(0).uniform(1, 1.3, 50).astype(np.float32)
    found = compare(contents(graph_of(lambda x: x * x)), {"x": x})
    error = abs(x * x - x.astype(float) ** 2).max()
    assert found.first_wrong is None
    assert found.outputs["y"].range == ((x * x).min(), (x * x).max())
    assert (found.outputs["y"].error.absolute, found.outputs["y"].error.ulp) == (error, error * 2**23)


def test_cancellation_is_the_first_to_go_wrong_and_the_worst():
    graph = graph_of(lambda x: ops.subtract(x + 1e6, 1e6, name="back") + 100)
    found = compare(contents(graph), {"x": np.float32([0.3, 0.7])})
    assert found.first_wrong.node == found.nodes[0].node == "back"
    assert compare(contents(graph), {"x": np.float32([0.3, 0.7])}, tolerance=0.5).first_wrong is None


def test_fixed_point_is_measured_against_the_true_function_in_real_units():
    x = np.arange(-3000, 3000)
    graph = graph_of(ops.tanh, "i64", 1000)
    seen = abs(op.plan(graph, backend="reference").run({"x": x})["y"] / 1e6 - np.tanh(x / 1000)).max()
    assert compare(contents(graph), {"x": x}).outputs["y"].error.absolute == pytest.approx(seen)


def test_a_wrap_is_measured_against_the_true_integer():
    found = compare(contents(graph_of(lambda x: x * x, "i64")), {"x": np.array([2**32])})
    assert (found.first_wrong.kind, found.outputs["y"].error.absolute) == ("integer-overflow", 2**64)


def test_an_overflow_shows_though_the_output_is_finite(tmp_path):
    done = command(tmp_path, [300, -300], "--precision", "f16", "--format", "json")
    report = json.loads(done.stdout)
    assert (report["first_wrong"]["node"], report["first_wrong"]["kind"]) == ("squares", "float-overflow")
    assert (report["outputs"]["y"]["range"], report["outputs"]["y"]["error"]["absolute"]) == ([0, 0], 1)
    assert "No node goes wrong" in command(tmp_path, [300, -300]).stdout


def test_beside_onnxruntime(tmp_path):
    done = command(tmp_path, [1, 2, 3], "--against", "onnxruntime", "--precision", "bf16", "--format", "json")
    peer = json.loads(done.stdout)["peer"]["y"]
    assert peer["theirs"]["absolute"] < 1e-6 < 1e-4 < peer["ours"]["absolute"]
    assert peer["between"]["absolute"] == pytest.approx(peer["ours"]["absolute"], abs=1e-6)


def test_onnxruntime_takes_only_onnx(tmp_path):
    graph = graph_of(ops.relu)
    graph.save(tmp_path / "g.yaml")
    with pytest.raises(op.Error, match="ONNX Runtime cannot run"):
        compare(contents(graph), {"x": np.float32([1])}, onnx_file=tmp_path / "g.yaml")


def test_bad_inputs_are_refused(tmp_path):
    done = command(tmp_path, [[1, 2]])
    assert done.exit_code in (1, 2)
    assert "shape-mismatch" in done.stderr


def test_disagreement_past_the_tolerance_exits_with_1(tmp_path):
    flags = ("--against", "onnxruntime", "--precision", "f16")
    assert command(tmp_path, [1, 2, 3], *flags).exit_code == 0
    assert command(tmp_path, [1, 2, 3], *flags, "--tolerance", "1e-7").exit_code == 1
    done = command(tmp_path, [300, -300], *flags)
    assert (done.exit_code, "ONNX Runtime disagrees: y" in done.stdout) == (1, True)


def test_a_peer_that_is_infinite_disagrees(tmp_path, monkeypatch):
    monkeypatch.setattr("opplanner.tasks.compare._run_onnxruntime", lambda *_: {"y": np.float32([-np.inf])})
    done = command(tmp_path, [1], "--against", "onnxruntime")
    assert (done.exit_code, "No node goes wrong" in done.stdout) == (1, False)


def test_integers_are_compared_to_their_last_digit():
    a = np.int64([2**62, -(2**63)])
    assert distance(a, a + 1, DType.I64).absolute == 1
    assert distance(a, ~a, DType.I64).absolute == 2.0**64

"""The builder takes what NumPy users type, and each finding has its line."""

import inspect

import numpy as np
import onnx
import pytest
from testkit.onnx_models import model_of

import opplanner as op
from opplanner import ops

X = np.float32([[1, 2, 4], [3, 5, 9]])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.T @ x,
        lambda x: x.sum(axis=1) + x.max() - x.min(axis=(0, 1)),
        lambda x: x.mean(0, keepdims=True) * x.prod(-1)[:, None] + x.var(axis=0),
        lambda x: x.reshape(-1) / x.shape[0],
        lambda x: x.reshape(x.shape[1], x.shape[0], 1) * x.ndim,
        lambda x: x.reshape([x.shape[0], -1]).astype(np.float64) * np.float32(2) + np.int64(1),
        lambda x: 0.9 ** x.astype("int64"),
        lambda x: (y := x.reshape(-1)) / y.shape[0],
    ],
)
def test_as_in_numpy(formula):
    g = op.Graph()
    g.output("y", formula(g.input("x", "f32", ["n", 3], range=(1, 9))))
    y = op.plan(g, backend="reference").run({"x": X})["y"]
    np.testing.assert_allclose(y, wanted := formula(X.astype(np.float64)), rtol=1e-6)
    assert y.shape == wanted.shape


def test_what_has_no_reading_is_still_refused():
    x = op.Graph().input("x", "i64", ["n"])
    with pytest.raises(op.Error, match="no size called 'm'"):
        x / "m"
    with pytest.raises(op.Error) as refusal:
        x * 0.5
    assert refusal.value.code == "type-mismatch"


def test_a_finding_shows_the_line_that_built_it():
    g = op.Graph()
    _, line = g.output("y", ops.log(g.input("x", "f32", [1], range=(0, 1)))), inspect.currentframe().f_lineno
    report = op.check(g)
    assert f"test_numpy_forms.py:{line}\n  > _, line = " in str(report)


def exported(path, text, line):
    model = model_of("(float[1] x) => (float[1] y) { y = Log(x) }")
    trace = (
        f'  File "/src/net.py", line 3, in forward\n    return self.head(x)\n'
        f'  File "/src/head.py", line {line}, in forward\n    {text}\n'
        '  File "/lib/torch/nn/functional.py", line 99, in log\n    return torch.log(x)\n'
    )
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'net.head', 'log']")
    onnx.save(model, path)
    return op.load(path)


def finding(graph):
    return next(o for o in op.check(graph, ranges={"x": (0, 1)}).obligations if o.status == "refuted")


def test_a_recorded_line_names_a_finding_and_is_saved(tmp_path):
    first = finding(graph := exported(tmp_path / "a.onnx", "p = x.log()", 8))
    assert (first.place, first.module, first.source) == ("/src/head.py:8", "net.head", "p = x.log()")
    assert finding(exported(tmp_path / "b.onnx", "p=x.log()  # moved", 20)).fingerprint == first.fingerprint
    assert finding(exported(tmp_path / "c.onnx", "q = x.log()", 8)).fingerprint != first.fingerprint
    for name in ("g.yaml", "g.opplan"):
        graph.save(tmp_path / name)
        assert finding(op.load(tmp_path / name)) == first

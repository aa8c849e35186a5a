"""Whole graphs as ONNX: what travels with them, what a patch leaves alone, and what is refused."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from testkit.onnx_models import function, model_of
from testkit.peer import on_onnx_runtime
from testkit.refusals import refused

import opplanner as op
from opplanner import ops
from opplanner.api import as_graph
from opplanner.formats.onnx import storage
from opplanner.graph.builder import contents
from opplanner.transforms.rewriting import Rewrite, rewrite

RNG = np.random.default_rng(0)


def saved(graph, path):
    graph.save(path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def loaded(model, folder, **options):
    onnx.save(model, folder / "old.onnx", **options)
    return op.load(folder / "old.onnx")


def rewritten(graph, pattern, replacement):
    new, changes = rewrite(contents(graph), [Rewrite("test", pattern, replacement)])
    assert changes
    return as_graph(new)


def own_results(graph, inputs):
    return list(op.plan(graph, backend="reference").run(inputs).values())


def test_the_domain_travels(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "f32", ["n"], range=(1, 2))
    graph.output("y", ops.log(x) + graph.input("mask", "f32", ["n"], finite=False))
    op.plan(graph, backend="reference", dims={"n": (2, 9)}, assume=["n >= 3"]).save(tmp_path / "g.opplan")
    saved(op.load(tmp_path / "g.opplan"), tmp_path / "g.onnx")
    read = contents(op.load(tmp_path / "g.onnx"))
    assert (read.spec.ranges, read.spec.dims, read.spec.assume) == ({"x": (1, 2)}, {"n": (2, 9)}, ("n >= 3",))
    assert [source.finite for source in read.inputs.values()] == [True, False]


@pytest.mark.parametrize("text", ["", "[1]", "{", '{"ranges": 3}', '{"format": 99}', '{"assume": ["x >"]}'])
def test_a_broken_spec_is_refused(text, tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.metadata_props.add(key="opplanner.spec", value=text)
    assert "opplanner.spec" in str(refused(loaded, model, tmp_path))


def test_a_formula_of_sizes_holds_outside_the_domain(tmp_path):
    graph = op.Graph("g")
    graph.output("y", ops.mean_all(graph.input("x", "f32", ["n"])[:4]))
    op.plan(graph, backend="reference", dims={"n": (1, 3)}).save(tmp_path / "g.opplan")
    saved(op.load(tmp_path / "g.opplan"), tmp_path / "g.onnx")
    assert on_onnx_runtime(tmp_path / "g.onnx", {"x": np.arange(9, dtype=np.float32)})[0] == 1.5


def test_a_gradient(tmp_path):
    graph = op.Graph("g")
    x, ids = graph.input("x", "f32", ["n", 2, 6]), graph.input("ids", "i64", [4], range=(0, 1))
    features = ops.conv(x, graph.constant("w", RNG.standard_normal((3, 2, 2), np.float32)), strides=[2])
    graph.output("y", ops.gather(ops.softmax(ops.layer_norm(ops.gelu(features))), ids, axis=1))
    backward = op.grad(graph, of="y", wrt=["x", "w"])
    inputs = {
        "x": RNG.standard_normal((5, 2, 6), np.float32),
        "ids": np.array([1, 0, 1, 1]),
        "grad_y": RNG.standard_normal((5, 4, 3), np.float32),
    }
    saved(backward, tmp_path / "g.onnx")
    want = own_results(backward, inputs)
    for got in (
        on_onnx_runtime(tmp_path / "g.onnx", inputs),
        own_results(op.load(tmp_path / "g.onnx"), inputs),
    ):
        assert all(np.allclose(a, b, atol=1e-4) for a, b in zip(got, want, strict=True))


def test_fixed_point_keeps_every_digit(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "i64", [3, 8], range=(-(2**57), 2**57), scale=2**55)
    graph.output("y", ops.reduce_sum(x, axes=[1]))
    graph.output("z", ops.relu(ops.rescale(x, 1000)))
    model, inputs = saved(graph, tmp_path / "g.onnx"), {"x": RNG.integers(-(2**57), 2**57, (3, 8))}
    y, z = on_onnx_runtime(tmp_path / "g.onnx", inputs)
    assert y.ravel().tolist() == [sum(row) for row in inputs["x"].tolist()]
    assert np.array_equal(z, own_results(graph, inputs)[1])
    values = json.loads({x.key: x.value for x in model.metadata_props}["opplanner.values"])
    assert values["scales"] == {"x": 2**55, "y": 2**55, "z": 1000}


def test_a_claim_about_a_scaled_value_is_refused(tmp_path):
    graph = op.Graph("g")
    graph.output("y", ops.relu(graph.input("x", "i64", [3], scale=100)))
    assert refused(op.convert, graph, tmp_path / "g.onnx", assume=["x <= 1"]).code == "unwritable"
    assert not list(tmp_path.iterdir())


def test_an_operator_that_cannot_be_written_is_named(tmp_path):
    graph = op.Graph("g")
    graph.output(
        "y",
        ops.sum_all(ops.reshape(graph.input("x", "f32", [6]), graph.input("s", "i64", [2])), name="total"),
    )
    error = refused(graph.save, tmp_path / "g.onnx")
    assert (error.code, error.node) == ("unwritable", "total")
    assert "sum_all" in error.message
    assert not list(tmp_path.iterdir())


def test_outputs_that_are_inputs_constants_or_twins(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "f32", [2])
    y = -x
    for name, value in {"x": x, "copy": x, "c": graph.constant("c", [3.0]), "a": y, "b": y}.items():
        graph.output(name, value)
    saved(graph, tmp_path / "g.onnx")
    got = on_onnx_runtime(tmp_path / "g.onnx", {"x": np.ones(2, np.float32)})
    assert [x.tolist() for x in got] == [[1, 1], [1, 1], [3], [-1, -1], [-1, -1]]


ODD = """(float[n, ?] x) => (float[n, ?] y) <float[1] spare = {7}, float[n, ?] s> {
    two = Constant<value_float = 2.0>()
    [gate] s = HardSwish(x)
    unused = Hardmax(s)
    t = local.Twice(s)
    axes = Constant<value_ints = [1]>()
    m = ReduceMax(t, axes)
    p = Sigmoid(t)
    [last] l = Log(p)
    y = Sum(l, two, m)
}"""


def odd_model():
    model = model_of(ODD, functions=function("Twice (a) => (b) { b = Add(a, a) }"))
    model.metadata_props.add(key="owner", value="kept")
    model.doc_string, model.graph.doc_string, model.graph.node[1].doc_string = "model", "graph", "node"
    return model


def test_an_unchanged_model_is_written_as_it_was(tmp_path):
    assert saved(loaded(odd_model(), tmp_path), tmp_path / "new.onnx") == odd_model()


def test_a_patch_leaves_the_rest_alone(tmp_path):
    old = odd_model()
    graph = rewritten(loaded(old, tmp_path), "log(sigmoid(x))", lambda m: -ops.softplus(-m.x))
    new = saved(graph, tmp_path / "new.onnx")
    assert [x for x in new.graph.node if x in old.graph.node] == [
        x for x in old.graph.node if x.op_type not in ("Sigmoid", "Log")
    ]
    assert [x.op_type for x in new.graph.node if x not in old.graph.node] == ["Neg", "Softplus", "Neg"]
    assert "last" in [x.name for x in new.graph.node]
    for model in (old, new):
        model.graph.ClearField("node")
    assert new == old
    inputs = {"x": RNG.standard_normal((2, 3), np.float32)}
    assert np.allclose(*(on_onnx_runtime(tmp_path / name, inputs)[0] for name in ("old.onnx", "new.onnx")))


@pytest.mark.parametrize(("opset", "stays"), [(9, True), (11, True), (13, True), (18, True), (7, False)])
def test_new_nodes_suit_an_old_opset(opset, stays, tmp_path):
    """Opset 7 has no Where."""
    old = model_of("(float[2, 3] x) => (float[2, 3] y) { y = Exp(x) }", opset)
    old.metadata_props.add(key="owner", value="kept")

    def replacement(m):
        return ops.where(
            m.x < 0, ops.clip(m.x, -0.5, 0.5), ops.softmax(m.x, axis=0) + ops.reduce_sum(m.x, axes=[1])
        )

    graph = rewritten(loaded(old, tmp_path), "exp(x)", replacement)
    new, inputs = saved(graph, tmp_path / "new.onnx"), {"x": RNG.standard_normal((2, 3), np.float32)}
    assert (new.opset_import[0].version == opset) == stays
    assert new.metadata_props == old.metadata_props
    assert np.allclose(
        on_onnx_runtime(tmp_path / "new.onnx", inputs)[0], own_results(graph, inputs)[0], atol=1e-6
    )


def weighty_model():
    model = model_of("(float[1, 200] x) => (float[1, 200] y) { h = MatMul(x, w)  y = MatMul(h, v) }")
    w, v = (numpy_helper.from_array(RNG.standard_normal((200, 200), np.float32), name) for name in "wv")
    model.graph.initializer.append(w)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["v"], value=v))
    return model


@pytest.mark.parametrize("side_file", [False, True])
def test_large_weights_need_no_original_file(side_file, tmp_path):
    old, copy = weighty_model(), onnx.ModelProto()
    copy.CopyFrom(old)
    graph = loaded(copy, tmp_path, save_as_external_data=side_file, convert_attribute=True)
    for file in tmp_path.iterdir():
        file.unlink()
    assert saved(graph, tmp_path / "new.onnx") == old


def test_weights_go_to_a_side_file_past_the_limit(tmp_path, monkeypatch):
    graph, inputs = loaded(weighty_model(), tmp_path), {"x": np.ones((1, 200), np.float32)}
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 100_000)
    op.convert(graph, tmp_path / "new.onnx", ranges={"x": (-1, 1)})
    onnx.checker.check_model(tmp_path / "new.onnx", full_check=True)
    assert (tmp_path / "new.onnx").stat().st_size < 1000 < (tmp_path / "new.onnx.data").stat().st_size
    assert np.array_equal(*(on_onnx_runtime(tmp_path / name, inputs)[0] for name in ("old.onnx", "new.onnx")))

"""`convert` writes only what is proved, and chooses half precision from proved ranges."""

import numpy as np
import onnx
import pytest
from testkit.command import LOG, opplanner
from testkit.files import EXAMPLES
from testkit.onnx_models import model_of
from testkit.peer import on_onnx_runtime
from testkit.refusals import refused

import opplanner as op
from opplanner import ops

RNG = np.random.default_rng(0)


def layer(graph, x, name, gain=1.0, width=40):
    weights = RNG.standard_normal((x.shape[-1], width), np.float32) * np.float32(gain / width)
    return ops.matmul(x, graph.constant(f"{name}_weights", weights), name=name)


def converted(graph, path, precision="f16", **keys):
    """The conversion, once its file is valid, proved and free of needless casts."""
    conversion = op.convert(graph, path, precision=precision, **keys)
    onnx.checker.check_model(path, full_check=True)
    assert op.check(op.load(path), runtime="portable").verdict == "proved"
    casts = [node for node in onnx.load(path).graph.node if node.op_type == "Cast"]
    assert {x.input[0] for x in casts}.isdisjoint(x.output[0] for x in casts)
    assert len({(x.input[0], x.attribute[-1].i) for x in casts}) == len(casts)
    return conversion


def assert_close(graph, path, inputs, tolerance=5e-3):
    """In our arithmetic, which rounds to f16 where ONNX Runtime may not."""
    want, got = (op.plan(x, backend="reference").run(inputs) for x in (graph, op.load(path)))
    for name, peer in zip(want, on_onnx_runtime(path, inputs), strict=True):
        assert got[name].dtype == peer.dtype == want[name].dtype
        assert np.allclose(got[name], want[name], tolerance, tolerance)
        assert np.allclose(peer, want[name], tolerance, tolerance)


def test_a_spelled_out_norm_stays_in_f32(tmp_path):
    graph = op.load(EXAMPLES / "norm.yaml")
    conversion = converted(graph, tmp_path / "half.onnx")
    assert conversion.half_share == 1
    assert {"squares", "padded"} <= conversion.kept.keys()
    assert_close(graph, tmp_path / "half.onnx", {"x": np.float32([[100, -100, -100, 100], [0, 0, 0, 0]])})


def test_a_product_that_overflows_is_held_back_and_its_weights_still_shrink(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "f32", ["n", 40], range=(-100, 100))
    graph.output("y", ops.tanh(layer(graph, ops.relu(layer(graph, x, "first")), "second", gain=1e4)))
    conversion = converted(graph, tmp_path / "half.onnx")
    assert conversion.half_share == 0.5
    assert "first" not in conversion.kept
    assert "50% of the flops, as a value may be too large: second" in str(conversion)
    weights = onnx.load(tmp_path / "half.onnx").graph.initializer
    assert {x.data_type for x in weights} == {onnx.TensorProto.FLOAT16}
    assert converted(graph, tmp_path / "brain.onnx", "bf16").half_share == 1


def test_a_node_that_is_asked_for_rounds_nothing(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "f32", [2, 40], range=(-1, 1))
    graph.output("y", layer(graph, x, "exact"))
    graph.output("z", layer(graph, x, "rough"))
    converted(graph, tmp_path / "half.onnx", keep_f32=["exact"])
    inputs = {"x": RNG.uniform(-1, 1, (2, 40)).astype(np.float32)}
    want, got = (
        op.plan(x, backend="reference").run(inputs) for x in (graph, op.load(tmp_path / "half.onnx"))
    )
    assert np.array_equal(want["y"], got["y"])
    assert not np.array_equal(want["z"], got["z"])
    assert (
        refused(op.convert, graph, tmp_path / "no.onnx", precision="f16", keep_f32=["exac"]).code
        == "unknown-name"
    )


def test_positions_and_angles_keep_their_digits(tmp_path):
    graph = op.Graph("g")
    position, time = (
        graph.input("position", "i64", [2, 1], range=(0, 9000)),
        graph.input("time", "f32", [2, 1], range=(0, 999)),
    )
    rates = graph.constant("rates", np.float32([np.linspace(0.1, 1, 40)]))
    waves = ops.cos(ops.cast(position, "f32") @ rates) + ops.sin(time * rates)
    graph.output("y", layer(graph, waves, "mix"))
    assert "mix" not in converted(graph, tmp_path / "half.onnx").kept
    assert_close(
        graph,
        tmp_path / "half.onnx",
        {"position": np.array([[4099], [8191]]), "time": np.float32([[998.7], [512.2]])},
    )


def test_the_choice_grows_where_ranges_alone_mislead(tmp_path):
    """1 - 0.9999 is neither large nor tiny, and it is 0 once 0.9999 is rounded."""
    graph = op.Graph("g")
    x = graph.input("x", "f32", [2, 40], range=(-1, 1))
    p = ops.clip(layer(graph, x, "scores", gain=9), -0.5, 0.9999, name="clipped")
    graph.output("y", layer(graph, ops.log(1 - p), "mix"))
    conversion = converted(graph, tmp_path / "half.onnx")
    assert conversion.kept["clipped"] == "the proof needs them"
    assert "mix" not in conversion.kept
    kept = op.check(graph, precision="f16").keep_f32
    assert "mix" not in kept
    assert op.check(graph, precision="f16", keep_f32=kept).verdict == "proved"


EXPORTED = """(float[n, 2] x, int64[n, 2] mask) => (float[n, 1] y, float[n, 2] h)
<float[2, 2] w = {1, 2, 3, 4}> {
    same = Cast<to = 1>(x)
    [product] h = MatMul(same, w)
    flags = Cast<to = 1>(mask)
    g = Mul(h, flags)
    y = ReduceSum<axes = [1]>(g)
}"""


@pytest.mark.parametrize(("precision", "opset"), [("f16", 11), ("bf16", 22)])
def test_a_model_keeps_its_ends_and_its_opset_if_that_has_the_dtype(precision, opset, tmp_path):
    old = model_of(EXPORTED, 11)
    onnx.save(old, tmp_path / "old.onnx")
    converted(
        op.load(tmp_path / "old.onnx"),
        tmp_path / "new.onnx",
        precision,
        dims={"n": (1, 4)},
        ranges={"x": (-1, 1), "mask": (0, 1)},
    )
    new = onnx.load(tmp_path / "new.onnx")
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    assert new.opset_import[0].version == opset
    assert "product" in [node.name for node in new.graph.node]


@pytest.mark.parametrize(
    ("keys", "middle"), [({}, ["HardSwish"]), ({"keep_f32": ["a/Y"]}, ["Cast", "HardSwish", "Cast"])]
)
def test_an_operator_that_is_read_in_parts_stays_one(keys, middle, tmp_path):
    text = """(float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
        { h = MatMul(x, w)  a = HardSwish(h)  b = MatMul(a, w)  y = Relu(b) }"""
    onnx.save(model_of(text), tmp_path / "old.onnx")
    graph = op.load(tmp_path / "old.onnx")
    converted(graph, tmp_path / "new.onnx", ranges={"x": (-1, 1)}, **keys)
    written = [node.op_type for node in onnx.load(tmp_path / "new.onnx").graph.node]
    assert written == ["Cast", "MatMul", *middle, "MatMul", "Relu", "Cast"]
    assert_close(graph, tmp_path / "new.onnx", {"x": np.float32([[0.3, -0.7]])})


def test_claims_are_proved_of_the_new_file(tmp_path):
    graph = op.Graph("g")
    x = graph.input("x", "f32", [2, 40], range=(-1, 1))
    graph.output("y", layer(graph, ops.relu(layer(graph, x, "first"), name="hidden"), "second"))
    assert converted(graph, tmp_path / "half.onnx", require=["hidden >= 0"]).half_share == 1
    assert converted(graph, tmp_path / "half.onnx", require=["error(y) <= 1e-4"]).half_share == 0


@pytest.mark.parametrize("suffix", ["onnx", "yaml", "opplan"])
def test_only_a_proved_file_is_written(suffix, tmp_path):
    (source := tmp_path / "log.yaml").write_text(LOG)
    (target := tmp_path / f"new.{suffix}").write_text("before")
    done = opplanner(f"convert {source} -o {target} --range x=0..1")
    assert (done.returncode, target.read_text()) == (1, "before")
    assert "invalid-domain@y" in done.stderr
    assert opplanner(f"convert {source} -o {target} --range x=0..1 --precision f16").returncode == 1
    assert opplanner(f"convert {source} -o {target} --range x=1..2 --precision f16").returncode == 0
    assert opplanner(f"check {target}").returncode == 0


def test_onnx_is_proved_for_other_runtimes_unless_told_otherwise(tmp_path):
    graph = op.Graph("g")
    graph.output("y", ops.log(ops.sigmoid(graph.input("x", "f32", [2], range=(-30, 30)))))
    assert refused(op.convert, graph, tmp_path / "g.onnx").code == "not-proved"
    assert "opplanner's arithmetic" in str(op.convert(graph, tmp_path / "g.onnx", runtime="own"))


def test_bad_targets(tmp_path):
    (source := tmp_path / "log.yaml").write_text(LOG)
    for target in (source, tmp_path / "new.txt", tmp_path / "missing" / "new.onnx"):
        done = opplanner(f"convert {source} -o {target} --range x=1..2")
        assert done.returncode == 2
        assert "internal-error" not in done.stderr
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_text() == LOG

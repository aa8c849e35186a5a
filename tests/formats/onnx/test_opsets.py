"""What operators meant in older opsets, and what the node suite leaves out."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from testkit.onnx_models import graph_from, model_of, outputs, refusal

import opplanner as op
from opplanner.graph.builder import contents

X = np.random.default_rng(0).uniform(-2, 2, (2, 4, 3, 2)).astype(np.float32)
WIDE = X.astype(float)
NEWEST = min(29, onnx.defs.onnx_opset_version())
GAINS = "float[4] g = {1, 2, 3, 4}, float[4] b = {0, 1, 0, 1}"
G, B = np.reshape([1, 2, 3, 4], (4, 1, 1)), np.reshape([0, 1, 0, 1], (4, 1, 1))


def softmax(axes):
    return np.exp(WIDE) / np.exp(WIDE).sum(axes, keepdims=True)


def scores(groups):
    rows = WIDE.reshape(2, groups, -1)
    return ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)).reshape(
        X.shape
    )


CASES = [
    (11, "", "y = Softmax(x)", softmax((1, 2, 3))),
    (12, "", "y = Softmax<axis=-2>(x)", softmax((2, 3))),
    (9, "", "y = Softmax<axis=3>(x)", softmax(3)),
    (13, "", "y = Softmax<axis=1>(x)", softmax(1)),
    (11, "", "y = LogSoftmax<axis=2>(x)", np.log(softmax((2, 3)))),
    (9, "", "y = Slice<starts=[1, -2], ends=[9, 3], axes=[1, 2]>(x)", X[:, 1:, 1:]),
    (9, "", "y = Slice<starts=[1], ends=[2]>(x)", X[1:]),
    (10, "", "y = Clip<min=-1.0>(x)", X.clip(-1)),
    (10, "", "y = Clip<max=0.5>(x)", X.clip(None, 0.5)),
    (10, "", "y = Pad<pads=[0,0,0,1,0,0,0,0], value=7.0>(x)", np.insert(X, 0, 7, 3)),
    (9, "", 'y = Pad<pads=[0,0,0,0,0,0,0,1], mode="edge">(x)', X[..., [0, 1, 1]]),
    (12, "", "t = Unsqueeze<axes=[0, -1]>(x)  y = Squeeze<axes=[0]>(t)", X[..., None]),
    (11, "", "t = ReduceMax<axes=[0]>(x)  y = Squeeze<axes: ints = []>(t)", X.max(0)),
    (13, "int64[0] a = {}", "t = ReduceMax<axes=[0]>(x)  y = Squeeze(t, a)", X.max(0, keepdims=True)),
    (11, "", "t, y = Split<axis=1, split=[1, 3]>(x)", X[:, 1:]),
    (13, "", "t, y = Split<axis=1>(x)", X[:, 2:]),
    (12, "", "y = ReduceSum<axes=[1], keepdims=0>(x)", WIDE.sum(1)),
    (17, "", "y = ReduceL2<axes=[-1, 0]>(x)", np.sqrt((WIDE**2).sum((0, 3), keepdims=True))),
    (18, "int64[0] a = {}", "y = ReduceMax(x, a)", X.max(keepdims=True)),
    (9, "", "t, y = Dropout<ratio=0.9>(x)", np.ones_like(X)),
    (9, "", "y = Sum(x, x, x, x)", 4 * WIDE),
    (9, "", "t = Neg(x)  y = Mean(x, t, x)", WIDE / 3),
    (9, GAINS, "y = BatchNormalization(x, g, b, b, g)", (WIDE - B) / np.sqrt(G + 1e-5) * G + B),
    (9, GAINS, "y = InstanceNormalization(x, g, b)", scores(4) * G + B),
    (21, GAINS, "y = GroupNormalization<num_groups=2>(x, g, b)", scores(2) * G + B),
    (18, "float[2] g = {1, 3}", "y = GroupNormalization<num_groups=2>(x, g, g)", (scores(2) + 1) * (G - B)),
    (9, "", "y = LeakyRelu<alpha=0.25>(x)", np.maximum(WIDE, WIDE / 4)),
    (9, "float s = {0.25}", "y = PRelu(x, s)", np.maximum(WIDE, WIDE / 4)),
    (9, "", "y = HardSigmoid(x)", (0.2 * WIDE + 0.5).clip(0, 1)),
    (NEWEST, "", "y = Elu(x)", np.where(X < 0, np.expm1(WIDE), X)),
    (NEWEST, "", "y = Mish(x)", WIDE * np.tanh(np.logaddexp(WIDE, 0))),
    (
        9,
        "",
        "y = DepthToSpace<blocksize=2>(x)",
        X.reshape(2, 2, 2, 3, 2).transpose(0, 3, 1, 4, 2).reshape(2, 1, 6, 4),
    ),
    (9, "", "t = DepthToSpace<blocksize=2>(x)  y = SpaceToDepth<blocksize=2>(t)", X),
    (7, "", "y = Add(x, x)", 2 * WIDE),
]


@pytest.mark.parametrize(
    ("opset", "constants", "nodes", "wanted"), CASES, ids=[f"{c[0]}-{c[2]}" for c in CASES]
)
def test_meaning(opset, constants, nodes, wanted):
    model = model_of(f"(float[n,4,3,2] x) => (float y) {constants and f'<{constants}>'} {{ {nodes} }}", opset)
    y = outputs(model, x=X)["y"]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, wanted.astype(np.float32), 2e-6, 2e-6, strict=True)


def test_old_softmax_over_the_last_axis_is_one_node():
    assert list(
        contents(graph_from(model_of("(float[n,3] x) => (float y) { y = Softmax(x) }", 11))).nodes
    ) == ["y"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_function_of_a_half_type_rounds_once(dtype):
    x = np.linspace(-3, 0, 50).astype(dtype)
    y = outputs(f"({np.dtype(dtype).name}[n] x) => (float y) {{ y = Elu(x) }}", x=x)["y"]
    np.testing.assert_array_equal(y, np.expm1(x.astype(float)).astype(dtype), strict=True)


def test_an_old_attribute_takes_the_dtype_of_the_data():
    model = model_of(
        "(float16[2] x) => (float16 y) { t = Clip<min=0.0>(x)  y = Pad<pads=[1,0], value=2.0>(t) }", 9
    )
    np.testing.assert_array_equal(
        outputs(model, x=np.float16([-1, 1]))["y"], np.float16([2, 0, 1]), strict=True
    )


def test_rms_normalization_has_the_dtype_of_its_gain():
    model = model_of("(float16[2] x) => (float y) <float[2] g = {1, 3}> { y = RMSNormalization(x, g) }", 23)
    np.testing.assert_array_equal(outputs(model, x=np.float16([5, 5]))["y"], np.float32([1, 3]), strict=True)


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_every_integer_dtype(name):
    top = int(np.iinfo(name).max)
    text = f"""({name}[2] x, {name}[2] d) => ({name} y) {{
        q = Div(x, d)  r = Mod(x, d)  p = Mul(q, d)  s = Add(p, r)
        m = Max(s, d)  g = Sign(m)  y = Pow(m, g) }}"""
    y = outputs(text, x=np.array([top, 3], name), d=np.array([7, 5], name))["y"]
    assert (y.dtype, y.tolist()) == (name, [top, 5])


def test_integer_powers_are_exact_and_wrap_unchecked():
    graph = graph_from("(int64[n] x, int64[n] p) => (int64 y) { y = Pow(x, p) }")
    x, p = [3, -2, 3, -1, 5, 0], [39, 63, 2**40 + 1, -(2**63), -1, 0]
    y = op.plan(graph, backend="reference", checked=False).run({"x": x, "p": p})["y"]
    wrapped = (pow(3, 2**40 + 1, 2**64) + 2**63) % 2**64 - 2**63
    assert y.tolist() == [3**39, -(2**63), wrapped, 1, 0, 1]


def test_a_half_power_keeps_the_special_cases_of_pow():
    graph = graph_from("(float[2] x) => (float y) <float p = {0.5}> { y = Pow(x, p) }")
    y = op.plan(graph, backend="reference", checked=False).run({"x": np.float32([-0.0, -np.inf])})["y"]
    assert y.tobytes() == np.float32([0.0, np.inf]).tobytes()


@pytest.mark.parametrize(
    ("opset", "code"), [(6, "unsupported-operator"), (0, "unsupported-opset"), (99, "unsupported-opset")]
)
def test_an_opset_with_another_meaning_is_refused(opset, code):
    assert refusal(model_of("(float[2] x) => (float y) { y = Add(x, x) }", opset)).code == code

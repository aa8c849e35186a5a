"""What cannot be read is refused with an `Error`, never answered wrongly."""

import contextlib

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from testkit.onnx_models import function, graph_from, model_of, refusal

import opplanner as op


def test_every_unsupported_operator_is_listed_with_its_count():
    error = refusal("""(float[2] x) => (float y) {
        a = Frobnicate(x)  b = Frobnicate(a)  d = com.acme.Fused(b)  hidden = Wobble(x)
        y = com.acme.Repeat(d) <body = t () => (float u) { u = Twiddle(hidden) }> }""")
    assert error.code == "unsupported-operator"
    assert error.message.partition(": ")[2].rstrip(".").split(", ") == [
        "Frobnicate (2)",
        "Twiddle (1)",
        "Wobble (1)",
        "com.acme.Fused (1)",
        "com.acme.Repeat (1)",
    ]


@pytest.mark.parametrize(
    ("code", "nodes"),
    [
        ("cycle", "y = Add(x, t)  t = Neg(y)"),
        ("dangling-value", "y = Add(x, nowhere)"),
        ("dangling-value", "z = Neg(x)"),
        ("duplicate-name", "y = Neg(x)  y = Abs(x)"),
        ("bad-attribute", "y = Relu<alpha=0.5>(x)"),
        ("bad-attribute", "y = LeakyRelu<slope=0.5>(x)"),
        ("bad-attribute", "y = Concat(x, x)"),
        ("bad-attribute", "y = Conv<kernel_shape=[2]>(x, w)"),
        ("bad-attribute", 'y = MaxPool<kernel_shape=[2], auto_pad="SAME_UPPER", pads=[1, 1]>(x)'),
        ("bad-attribute", "y = Split<num_outputs=2>(x)"),
        ("unsupported-dtype", 'y = Constant<value_string="text">()'),
        ("bad-inputs", "y = Add(x)"),
        ("bad-inputs", "y = Neg(x, x)"),
        ("bad-inputs", "z, y = Neg(x)"),
        ("unsupported-dtype", "y = Cast<to=8>(x)"),
        ("unsupported-operator", "y = BatchNormalization<training_mode=1>(x, w, w, w)"),
        ("unsupported-operator", "y = Dropout(x, w, yes)"),
        ("unsupported-operator", "i = Cast<to=7>(x)  y = Shrink<bias=1.5>(i)"),
        ("type-mismatch", "y = Add(x, yes)"),
        ("type-mismatch", "i = Cast<to=7>(x)  y = Pow(i, w)"),
        ("shape-mismatch", "y, z = Split<axis=2>(x)"),
        (
            "shape-mismatch",
            "y = AveragePool<kernel_shape=[3], strides=[3], pads=[1,0], ceil_mode=1, count_include_pad=1>(x)",
        ),
    ],
)
def test_refusal(code, nodes):
    text = f"(float[1,1,3] x) => (float y) <float[1,1,1] w = {{0.5}}, bool yes = {{1}}> {{ {nodes} }}"
    assert refusal(text, x=np.ones((1, 1, 3), np.float32)).code == code


@pytest.mark.parametrize(
    ("code", "declared"),
    [("unsupported-dtype", "seq(float[2])"), ("unsupported-dtype", "string[2]"), ("bad-onnx", "float[]")],
)
def test_an_input_that_is_no_plain_tensor_is_named(code, declared):
    error = refusal(f"({declared} x) => (float y) {{ y = Identity(x) }}")
    assert (error.code, error.node) == (code, "x")


def test_damaged_bytes_never_give_another_exception():
    content = model_of(
        """(float[n,2,4] x) => (float y) <float[2,2,1] w = {1,2,3,4}, int64[2] s = {0,-1}, int64[1] a = {1}> {
            c = Conv<pads=[1,0]>(x, w)  p = MaxPool<kernel_shape=[2]>(c)  r = Reshape(p, s)  e = LeakyRelu(r)
            k = Constant<value=int64[1] {3}>()  l = Slice(e, a, k, a)  f = local.F<i=1>(l)
            y = ReduceSum(f, a) }""",
        functions=function("F <i> (a) => (b) { b = Concat<axis: int = @i>(a, a) }"),
    ).SerializeToString()
    rng, planned = np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.choice([0, 1, 2, 7, 127, 255, rng.integers(256)])
        with contextlib.suppress(op.Error, DecodeError):
            op.plan(graph_from(onnx.ModelProto.FromString(bytes(damaged))), backend="reference")
            planned += 1
    assert 0 < planned < 500

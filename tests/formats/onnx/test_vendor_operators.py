"""`com.microsoft` has no definition but ONNX Runtime's, so each operator is compared with it."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from testkit.onnx_models import graph_from, model_of, outputs, refusal

import opplanner as op

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)


def real(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def whole(*shape, hi=255, dtype=np.uint8):
    return RNG.integers(0, hi, shape, endpoint=True).astype(dtype)


def i32(values):
    return np.array(values, np.int32)


def quantized(*shape, step=0.02, zero=120):
    return whole(*shape), np.float32(step), np.uint8(zero)


def single(operator, *arrays, results=1, domain="com.microsoft", **attributes):
    """The first array is the input x. The others are weights, or None."""
    names = ["x", *("" if x is None else f"w{place}" for place, x in enumerate(arrays[1:]))]
    made = [f"y{place}" for place in range(results)] if isinstance(results, int) else results
    graph = helper.make_graph(
        [helper.make_node(operator, names, made, "node", domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(
                "x", helper.np_dtype_to_tensor_dtype(arrays[0].dtype), arrays[0].shape
            )
        ],
        [helper.make_empty_tensor_value_info(name) for name in made if name],
        [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names[1:], arrays[1:], strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid(*pair) for pair in (("", 21), ("com.microsoft", 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays[0]


X, ROW, QKV = real(2, 3, 32), real(32), (real(32, 96) / 4, real(96))
KV, CACHE, ANGLES = (
    (real(2, 3, 16), real(2, 3, 16)),
    (real(2, 1, 4, 16), real(2, 1, 4, 16)),
    (real(9, 8), real(9, 8)),
)
MASK, IDS = i32([[1, 1, 0], [0, 1, 1]]), i32([[4, 0, 2], [1, 1, 3]])
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 2, "kv_num_heads": 1, "results": 3}
OUT, IMAGE = (np.float32(0.05), np.uint8(100)), quantized(1, 4, 5, 5)
PACKED, BLOCKS = (whole(5, 2, 8), real(10)), {"K": 32, "N": 5, "block_size": 16}
SIGNED = whole(32, 96, hi=60, dtype=np.int8) - np.int8(30)
SUM = ["y", "", "", "sum"]

CASES = [
    single("Attention", X, *QKV, **HEADS),
    single("Attention", X, *QKV, MASK, None, real(1, 2, 3, 3), scale=0.3, **HEADS),
    single("Attention", X, *QKV, i32([2, 3]), mask_filter_value=-2.0, **HEADS),
    single("Attention", X, *QKV, i32([2, 3, 0, 1]), **HEADS),
    single("Attention", X, *QKV, whole(2, 3, 3, hi=1, dtype=np.int32) | np.eye(3, dtype=np.int32), **HEADS),
    single("Attention", X, *QKV, None, real(2, 2, 2, 4, 16), unidirectional=1, results=2, **HEADS),
    single("Attention", X, *QKV, qkv_hidden_sizes=[16, 16, 64], **HEADS),
    single("QAttention", whole(2, 3, 32), SIGNED, real(96), OUT[0] / 9, OUT[0] / 9, MASK, OUT[1], **HEADS),
    single("MultiHeadAttention", X, real(2, 3, 32), real(2, 3, 16), real(80), MASK, **HEADS),
    single("MultiHeadAttention", X, real(2, 2, 5, 16), real(2, 2, 5, 16), **HEADS),
    single(
        "MultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        None,
        *real(2, 2, 2, 4, 16),
        unidirectional=1,
        results=3,
        **HEADS,
    ),
    single("GroupQueryAttention", X, *KV, None, None, i32([2, 2]), i32(3), **GROUPS),
    single(
        "GroupQueryAttention",
        real(2, 3, 64),
        None,
        None,
        None,
        None,
        i32([2, 2]),
        i32(3),
        *ANGLES,
        do_rotary=1,
        softcap=2.0,
        **GROUPS,
    ),
    single(
        "GroupQueryAttention",
        X[:, :1],
        *(x[:, :1] for x in KV),
        *CACHE,
        i32([4, 2]),
        i32(5),
        *ANGLES,
        do_rotary=1,
        rotary_interleaved=1,
        **GROUPS,
    ),
    single(
        "GroupQueryAttention",
        X[:1],
        *(x[:1] for x in KV + CACHE),
        i32([6]),
        i32(7),
        local_window_size=3,
        **GROUPS,
    ),
    single("GroupQueryAttention", X, *KV, None, None, i32([2, 2]), i32(3), *[None] * 4, real(2), **GROUPS),
    single("GroupQueryAttention", X, *KV, None, None, i32([2, 2]), i32(3), smooth_softmax=1, **GROUPS),
    single("RotaryEmbedding", X, IDS.astype(np.int64), *ANGLES),
    single("RotaryEmbedding", real(2, 2, 3, 16), np.array([4]), *ANGLES, interleaved=1),
    single("RotaryEmbedding", X, np.array([0]), real(9, 4), real(9, 4), rotary_embedding_dim=8, **HEADS),
    single("SkipLayerNormalization", X, real(3, 32), ROW, real(32), real(32), results=SUM),
    single("SkipSimplifiedLayerNormalization", X, X, ROW, real(32), epsilon=0.1, results=SUM),
    single("SimplifiedLayerNormalization", X, ROW, domain=""),
    single(
        "EmbedLayerNormalization", IDS, MASK, real(5, 32), real(4, 32), real(2, 32), ROW, ROW, MASK, results=3
    ),
    single(
        "EmbedLayerNormalization", IDS, None, real(5, 32), real(5, 32), None, ROW, ROW, None, IDS, results=2
    ),
    single(
        "QEmbedLayerNormalization",
        IDS,
        MASK,
        *whole(3, 5, 32),
        *whole(2, 32),
        MASK,
        *[OUT[0] / 5] * 5,
        *whole(5),
        epsilon=1e-5,
        results=2,
    ),
    single("Gelu", X),
    single("BiasGelu", X, ROW),
    single("FastGelu", X, ROW),
    single("QuickGelu", X, alpha=1.2),
    single("FusedMatMul", X, real(2, 5, 32), transB=1, alpha=0.5),
    single("FusedMatMul", X, real(3, 2, 4), transBatchA=1, transA=1),
    single("FusedGemm", X[0], *QKV, activation="LeakyRelu", activation_alpha=0.1),
    single(
        "FusedConv",
        real(1, 2, 5, 5),
        real(3, 2, 3, 3),
        real(3),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    single("MatMulNBits", X, *PACKED, **BLOCKS),
    single("MatMulNBits", X, *PACKED, whole(5), None, real(5), **BLOCKS),
    single("MatMulNBits", X, *PACKED, real(10), **BLOCKS),
    single("MatMulNBits", X, *PACKED, None, i32(RNG.permutation(32) // 16), **BLOCKS),
    single("MatMulNBits", real(2, 40), whole(5, 3, 8), real(15), whole(10), K=40, N=5, block_size=16),
    single("MatMulNBits", X, whole(5, 2, 16), real(10), bits=8, **BLOCKS),
    single("GatherBlockQuantized", whole(5, 16), IDS, real(5, 2), block_size=16),
    single("GatherBlockQuantized", whole(5, 16), IDS, real(5, 2), whole(5, 1), block_size=16),
    single("DynamicQuantizeMatMul", X, SIGNED, abs(real(96)) / 50, None, real(96)),
    single("MatMulIntegerToFloat", whole(3, 32), SIGNED, OUT[0], OUT[0], OUT[1]),
    single("QGemm", *quantized(3, 32), SIGNED.T, OUT[0] / 9, np.int8(0), i32(range(96)), *OUT, transB=1),
    single("QGemm", *quantized(3, 32), SIGNED, OUT[0], np.int8(2), alpha=0.5),
    single("QLinearMatMul", *quantized(3, 8), *quantized(8, 4), *OUT, domain=""),
    single(
        "QLinearConv",
        *IMAGE,
        whole(6, 2, 3, 3),
        abs(real(6)) / 200,
        np.uint8(128),
        *OUT,
        i32(range(6)),
        group=2,
        pads=[1] * 4,
        domain="",
    ),
    single("QLinearAdd", *IMAGE, *quantized(5), *OUT),
    single("QLinearMul", *IMAGE, *quantized(5), *OUT),
    single("QLinearSigmoid", *IMAGE, np.float32(1 / 256), np.uint8(0)),
    single("QLinearSoftmax", *IMAGE, np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    single("QLinearLeakyRelu", *IMAGE, *OUT, alpha=0.3),
    single("QLinearAveragePool", *IMAGE, *OUT, kernel_shape=[2, 2], strides=[2, 1]),
    single("QLinearGlobalAveragePool", *IMAGE, *OUT, channels_last=1),
    single("QLinearConcat", np.array(OUT[0]), OUT[1], *IMAGE, *quantized(1, 2, 5, 5, zero=3), axis=1),
    single("QLinearWhere", MASK > 0, *quantized(2, 3), *quantized(2, 3, step=0.1), *OUT),
]


@pytest.mark.parametrize(("model", "x"), CASES, ids=[model.graph.node[0].op_type for model, _ in CASES])
def test_it_agrees_with_onnx_runtime(model, x):
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for got, want in zip(outputs(model, x=x).values(), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        # A quotient that is near a tie may be quantized to either side.
        assert np.abs(got - want.astype(float)).max() <= (1 if want.dtype == np.uint8 else 2e-4)


@pytest.mark.parametrize(("mask", "verdict"), [((1, 1), "proved"), ((0, 1), "unknown")])
def test_a_decoder_s_cache_is_proved_if_the_mask_counts_every_token(mask, verdict):
    model = model_of("""(float[b, seq, 64] x, int32[b, total] mask, float[b, 1, past, 16] k) => (float[] y)
        <int64[1] axes = {1}, int32 one = {1}> {
        count = ReduceSum(mask, axes)  last = Sub(count, one)
        size = Shape<start=1>(mask)  n = Cast<to=6>(size)
        y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, "", "", k, k, last, n) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    domain = {"ranges": {"x": (-9, 9), "k": (-9, 9), "mask": mask}, "assume": ["total == past + seq"]}
    dims = {"seq": (1, 512), "past": (0, 512), "total": (1, 1024)}
    planned = op.plan(graph_from(model), dims=dims, **domain, backend="reference")
    assert {o.status for o in planned.obligations} == {"proved", verdict}


def test_half_floats_are_rounded_once():
    x, ones = np.float16([[[6e4, -6e4]]]), np.ones(2, np.float16)
    y = outputs(single("SkipLayerNormalization", x, x, ones)[0], x=x)["y0"]
    assert y.dtype == np.float16
    assert y.tolist() == [[[1, -1]]]


@pytest.mark.parametrize(("ids", "verdict"), [((0, 4), "proved"), ((0, 5), "refuted"), ((-1, 4), "refuted")])
def test_an_id_must_lie_in_its_table(ids, verdict):
    model, _ = single("EmbedLayerNormalization", IDS, None, real(5, 32), real(3, 32), None, ROW, ROW)
    assert op.check(graph_from(model), ranges={"x": ids}).verdict == verdict


@pytest.mark.parametrize(("reach", "verdict"), [(1e3, "proved"), (1e20, "refuted")])
def test_scores_that_overflow_are_found(reach, verdict):
    model, _ = single("Attention", X, *QKV, MASK, **HEADS)
    assert op.check(graph_from(model), ranges={"x": (-reach, reach)}).verdict == verdict


@pytest.mark.parametrize("zeros", [None, np.full(5, 0x88, np.uint8)])
def test_weights_in_4_bits_stay_packed_and_bound_the_product(zeros):
    model, _ = single("MatMulNBits", X, *PACKED, zeros, **BLOCKS)
    graph = graph_from(model)
    assert max(constant.array.nbytes for constant in graph._contents.constants.values()) == PACKED[0].nbytes
    codes = np.stack([PACKED[0] & 15, PACKED[0] >> 4], -1).reshape(5, 2, 16)
    reach = np.abs((codes - 8.0) * PACKED[1].reshape(5, 2, 1)).sum((1, 2)).max()
    assert reach <= op.check(graph, ranges={"x": (-1, 1)}).outputs["y0"].range[1] <= 1.001 * reach


@pytest.mark.parametrize(
    ("case", "code"),
    [
        (single("Attention", X, *QKV), "bad-attribute"),
        (single("Attention", X, *QKV, novelty=1, **HEADS), "bad-attribute"),
        (single("Attention", X, *QKV, do_rotary=1, **HEADS), "unsupported-operator"),
        (single("Attention", X[0], *QKV, **HEADS), "shape-mismatch"),
        (single("BiasGelu", X), "bad-inputs"),
        (single("SkipLayerNormalization", X, X, ROW, results=2), "unsupported-operator"),
        (single("MatMulNBits", X, *PACKED, bits=3, **BLOCKS), "bad-attribute"),
        (single("GroupQueryAttention", X, *KV, *CACHE, i32([0, 6]), i32(7), **GROUPS), "index-out-of-range"),
    ],
)
def test_what_is_not_understood_is_refused(case, code):
    error = refusal(case[0], x=case[1])
    assert error.code == code
    assert error.node.startswith("node")


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_a_quantised_lstm_rounds_each_state_as_onnx_runtime_does(direction):
    rng, ways = np.random.default_rng(0), 1 + (direction == "bidirectional")
    x, bias, h, c, peepholes = (
        rng.standard_normal(shape, np.float32)
        for shape in ((5, 2, 3), (ways, 32), (ways, 2, 4), (ways, 2, 4), (ways, 12))
    )
    w, r = (rng.integers(-60, 60, (ways, rows, 16), np.int8) for rows in (3, 4))
    by_column = np.float32(rng.uniform(0.01, 0.03, (ways, 16))), np.zeros((ways, 16), np.int8)
    by_direction = np.full(ways, 0.02, np.float32), np.full(ways, 3, np.int8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # With rows of unequal length or several threads, ONNX Runtime takes a range over other rows than we do.
    for optional, tolerance in (
        ([None] * 5, 1e-5),
        ([bias, i32([5, 5]), h, c, peepholes], 1e-5),
        ([bias, i32([2, 5]), None, None, None], 2e-2),
    ):
        operands = x, w, r, *optional, *by_column, *by_direction
        model, _ = single("DynamicQuantizeLSTM", *operands, results=3, hidden_size=4, direction=direction)
        wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
        for got, want in zip(outputs(model, x=x).values(), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=tolerance, strict=True)
    assert op.check(graph_from(model), ranges={"x": (-9, 9)}).verdict == "proved"
    operands = x, w, r, None, i32([2, 6]), None, None, None, *by_column, *by_direction
    model, _ = single("DynamicQuantizeLSTM", *operands, hidden_size=4, direction=direction)
    assert refusal(model, x=x).code == "index-out-of-range"

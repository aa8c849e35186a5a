"""The norms, activations and products that ONNX Runtime's optimiser fuses."""

from typing import Any

import numpy as np

from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.formats.onnx.rules import Rule
from opplanner.ir import DType

_EPSILON = float(np.float32(1e-12))


def skip_layer_norm(
    s: Steps,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value | None]:
    total = (x + skip).plus(bias)
    return [s("layer_norm", total, gamma, beta, epsilon=epsilon), None, None, total]


def skip_rms_norm(
    s: Steps, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = _EPSILON
) -> list[Value | None]:
    total = (x + skip).plus(bias)
    return [s("rms_norm", total, gamma, epsilon=epsilon), None, None, total]


def rms_norm(
    s: Steps, x: Value, gamma: Value, *, axis: int = -1, epsilon: float = float(np.float32(1e-5))
) -> Value:
    return s("rms_norm", x, gamma, axis=axis, epsilon=epsilon)


def embed_layer_norm(
    s: Steps,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value | None]:
    places = ids.of_rank(2).positions(1) if position_ids is None else position_ids
    total = s("lookup", words, ids).widened() + s("lookup", positions, places).widened()
    if segment_ids is not None:
        total += s("lookup", segments, segment_ids).widened()
    kept = s("equal", ids * s.constant(0, ids.dtype) if mask is None else mask, s.constant(1, ids.dtype))
    lengths = s("reduce_sum", kept.cast(DType.I32), axes=[1], keepdims=False)
    return [s("layer_norm", total, gamma, beta, epsilon=epsilon), lengths, total]


def bias_gelu(s: Steps, x: Value, bias: Value) -> Value:
    return s("gelu", x + bias, approximate="none")


def fast_gelu(s: Steps, x: Value, bias: Value | None) -> Value:
    return s("gelu", x.plus(bias), approximate="tanh")


def quick_gelu(s: Steps, x: Value, *, alpha: float = 1.702) -> Value:
    return x * s("sigmoid", x.times(alpha))


def bias_split_gelu(s: Steps, x: Value, bias: Value) -> Value:
    total, half = x + bias, bias.width() // 2
    return total.cut(0, half) * s("gelu", total.cut(half), approximate="none")


def _turned(x: Value, transposed: bool, batch_transposed: bool) -> Value:
    """With `batch_transposed`, the rows are on the first axis."""
    if x.rank < 2 or not (transposed or batch_transposed):
        return x
    *batch, rows, columns = [*range(1, x.rank - 1), 0, x.rank - 1] if batch_transposed else range(x.rank)
    return x.transpose(*batch, *((columns, rows) if transposed else (rows, columns)))


def fused_matmul(
    s: Steps,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = _turned(a, bool(transA), bool(transBatchA)) @ _turned(b, bool(transB), bool(transBatchB))
    return product if alpha == 1 else product * s.constant(alpha, product.dtype)


def activated(s: Steps, x: Value, activation: str, parameters: list[float]) -> Value:
    match activation, parameters:
        case "", _:
            return x
        case "Relu" | "Sigmoid" | "Tanh" | "Softplus", _:
            return s(activation.lower(), x)
        case "LeakyRelu", [slope, *_]:
            return s("where", x < 0.0, x * slope, x)
        case "Clip", [lo, hi]:
            return s("clip", x, lo, hi)
        case "HardSigmoid", [slope, offset]:
            return s("clip", x * slope + offset, 0.0, 1.0)
    raise s.unsupported(f"the activation {activation}")


def fused_gemm(
    s: Steps,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Value:
    y = s("gemm", a, b, c, alpha=alpha, beta=beta, transpose_a=transA, transpose_b=transB)
    return activated(s, y, activation, [x for x in (activation_alpha, activation_beta) if x is not None])


def window_attributes(given: dict[str, Any]) -> dict[str, Any]:
    """Those of a convolution or a pool, as our operators call them."""
    names = {"group": "groups", "kernel_shape": "kernel", "count_include_pad": "count_pads"}
    padding = str(given.get("auto_pad", "")).lower().replace("notset", "") or "none"
    return {names.get(name, name): value for name, value in given.items()} | {"auto_pad": padding}


def fused_conv(
    s: Steps,
    x: Value,
    weight: Value,
    bias: Value | None,
    addend: Value | None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    **window: Any,
) -> Value:
    y = s("conv", x, weight, bias, **window_attributes(window)).plus(addend)
    return activated(s, y, activation, activation_params or [])


RULES = {
    "com.microsoft": {
        "BiasGelu": composed("add", bias_gelu),
        "BiasSplitGelu": composed("multiply", bias_split_gelu),
        "EmbedLayerNormalization": composed(
            "layer_norm",
            embed_layer_norm,
            stored=("words", "positions", "segments"),
            ignored=("mask_index_type",),
        ),
        "FastGelu": composed("gelu", fast_gelu),
        "FusedConv": composed("conv", fused_conv, ignored=("kernel_shape",)),
        "FusedGemm": composed("gemm", fused_gemm),
        "FusedMatMul": composed("matmul", fused_matmul),
        "Gelu": Rule("gelu", defaults={"approximate": "none"}),
        "QuickGelu": composed("multiply", quick_gelu),
        "SkipLayerNormalization": composed("layer_norm", skip_layer_norm),
        "SkipSimplifiedLayerNormalization": composed("rms_norm", skip_rms_norm),
    },
    # ONNX Runtime writes this one in ONNX's own domain, where it is not defined.
    "": {"SimplifiedLayerNormalization": composed("rms_norm", rms_norm, ignored=("stash_type",))},
}

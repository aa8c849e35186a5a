"""Operators on quantized tensors, of ONNX and of ONNX Runtime's quantiser. A scale is called a step here."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import PositiveInt

from opplanner.formats.onnx.composing import Formula, Steps, Value, composed
from opplanner.formats.onnx.families.fused_layers import activated, embed_layer_norm, window_attributes
from opplanner.formats.onnx.rules import Rule
from opplanner.ir import DType
from opplanner.support.errors import Error


def _real(s: Steps, x: Value, step: Value, zero: Value | None) -> Value:
    return s("dequantize", x, step, zero)


def _stored(s: Steps, x: Value, step: Value | float, zero: Value | None, like: Value) -> Value:
    return s("quantize", x, step, zero, to=None if zero else like.dtype.value)


def _by_rows(step: Value, x: Value) -> Value:
    return step.unsqueeze(1) if step.rank == 1 < x.rank else step


def matmul(
    s: Steps,
    a: Value,
    a_step: Value,
    a_zero: Value,
    b: Value,
    b_step: Value,
    b_zero: Value,
    step: Value,
    zero: Value,
) -> Value:
    total = s("quantized_matmul", a, b, a_zero, b_zero).cast(DType.F32)
    return _stored(s, total * (_by_rows(a_step, a) * b_step / step), 1.0, zero, a)


def gemm(
    s: Steps,
    a: Value,
    a_step: Value,
    a_zero: Value,
    b: Value,
    b_step: Value,
    b_zero: Value,
    bias: Value | None,
    step: Value | None,
    zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (x.transpose(1, 0) if turned else x for x, turned in ((a, transA), (b, transB)))
    total = s("quantized_matmul", a, b, a_zero, b_zero).plus(bias).cast(DType.F32)
    factor = a_step.times(alpha) * b_step
    return total * factor if step is None else _stored(s, total * (factor / step), 1.0, zero, a)


def matmul_to_float(
    s: Steps,
    a: Value,
    b: Value,
    a_step: Value,
    b_step: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    return (s("quantized_matmul", a, b, a_zero, b_zero).cast(DType.F32) * (a_step * b_step)).plus(bias)


def dynamic_matmul(
    s: Steps, a: Value, b: Value, b_step: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    names = [s.out.values.fresh(f"{s.call.name}/{role}") for role in ("bytes", "step", "zero")]
    s.out.step(s.call, "quantize_by_range", [a.name], names)
    stored, step, zero = (Value(s, name) for name in names)
    return matmul_to_float(s, stored, b, step, b_step, zero, b_zero, bias)


def _channels_first(x: Value, is_last: int, apply: Callable[[Value], Value]) -> Value:
    if not is_last:
        return apply(x)
    return apply(x.transpose(0, x.rank - 1, *range(1, x.rank - 1))).transpose(0, *range(2, x.rank), 1)


def conv_integer(
    s: Steps, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, **window: Any
) -> Value:
    return s("quantized_conv", x, w, x_zero, w_zero, **window_attributes(window))


def conv(
    s: Steps,
    x: Value,
    x_step: Value,
    x_zero: Value,
    w: Value,
    w_step: Value,
    w_zero: Value,
    step: Value,
    zero: Value,
    bias: Value | None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    def convolved(x: Value) -> Value:
        by_channel = [-1] + [1] * (w.rank - 2)
        total = conv_integer(s, x, w, x_zero, w_zero, **window).plus(bias and bias.reshape(*by_channel))
        return _stored(s, total.cast(DType.F32) * (x_step * w_step / step).reshape(*by_channel), 1.0, zero, x)

    return _channels_first(x, channels_last, convolved)


def _binary(operator: str) -> Formula:
    def formula(
        s: Steps,
        a: Value,
        a_step: Value,
        a_zero: Value | None,
        b: Value,
        b_step: Value,
        b_zero: Value | None,
        step: Value,
        zero: Value | None,
    ) -> Value:
        return _stored(
            s, s(operator, _real(s, a, a_step, a_zero), _real(s, b, b_step, b_zero)), step, zero, a
        )

    return formula


def _unary(function: Callable[..., Value], **options: Any) -> Rule:
    """`function` takes the real values, and the node's attributes."""

    def formula(
        s: Steps, x: Value, x_step: Value, x_zero: Value | None, step: Value, zero: Value | None, **given: Any
    ) -> Value:
        return _stored(s, function(s, _real(s, x, x_step, x_zero), given), step, zero, x)

    return composed("quantize", formula, **options)


def _softmax(s: Steps, x: Value, given: dict[str, Any]) -> Value:
    """Before opset 13 it works on all the axes from `axis` on, taken as one."""
    if given.get("opset", 13) >= 13:
        return s("softmax", x, axis=given.get("axis", -1))
    return s("reshape", s("softmax", s("flatten", x, axis=given.get("axis", -1))), s("shape_of", x))


def _pool(operator: str) -> Callable[[Steps, Value, dict[str, Any]], Value]:
    def pooled(s: Steps, x: Value, given: dict[str, Any]) -> Value:
        is_last = given.pop("channels_last", 0)
        window = window_attributes(given) if given else {}
        return _channels_first(x, is_last, lambda x: s(operator, x, **window))

    return pooled


def concat(s: Steps, step: Value, zero: Value, *triples: Value, axis: int) -> Value:
    if len(triples) % 3:
        raise s.invalid("each tensor must come with its scale and zero point")
    parts = [_real(s, *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _stored(s, s("concat", *parts, axis=axis), step, zero, zero)


def where(
    s: Steps,
    condition: Value,
    a: Value,
    a_step: Value,
    a_zero: Value,
    b: Value,
    b_step: Value,
    b_zero: Value,
    step: Value,
    zero: Value,
) -> Value:
    return _stored(
        s, s("where", condition, _real(s, a, a_step, a_zero), _real(s, b, b_step, b_zero)), step, zero, a
    )


def embed(
    s: Steps, ids: Value, segment_ids: Value | None, *others: Value | None, epsilon: float = 1e-12
) -> list[Value | None]:
    """Three tables, gamma, beta and the mask; then the steps of those five; then their zero points."""
    if len(others) < 15 or not all(others[place] for place in (0, 1, 3, 4)):
        raise Error("bad-inputs", f"{s.call.label} lacks an input.", "Export the model again.")
    triples = zip(others[:5], others[6:11], (*others[11:], None), strict=False)
    real: list[Any] = [x and s("dequantize", x, step, zero) for x, step, zero in triples]
    words, positions, segments, gamma, beta = real
    return embed_layer_norm(
        s, ids, segment_ids, words, positions, segments, gamma, beta, others[5], None, epsilon=epsilon
    )


def _unpacked(s: Steps, x: Value, bits: int, count: int) -> Value:
    """The first `count` numbers along the last axis."""
    return (x if bits == 8 else s("unpack", x, bits=bits)).cut(0, count)


def matmul_n_bits(
    s: Steps,
    x: Value,
    packed: Value,
    steps: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    K: PositiveInt,
    N: PositiveInt,
    block_size: PositiveInt,
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: int = 0,
) -> Value:
    """A weight is pointwise in its byte, step and zero point, so a kernel can form it as it reads it."""
    s.refuse(weight_prepacked=weight_prepacked)
    if groups and zeros and not zeros.dtype.is_float:  # ONNX Runtime departs from its own description here
        raise s.unsupported("both g_idx and packed zero points")
    blocks = -(-K // block_size)
    codes = _unpacked(s, packed.reshape(N, blocks, -1), bits, block_size).cast(DType.F32)
    steps = steps.reshape(N, blocks, 1)
    if zeros is None:
        zeros = s.constant(2.0 ** (bits - 1))
    elif zeros.dtype.is_float:
        zeros = zeros.reshape(N, blocks, 1)
    else:
        zeros = _unpacked(s, zeros.reshape(N, -1), bits, blocks).cast(DType.F32).unsqueeze(2)
    if groups is not None:  # each column names its block
        steps, zeros = (s("lookup", y, groups.cut(0, K), axis=1) if y.rank else y for y in (steps, zeros))
        codes = codes.reshape(N, -1, 1).cut(0, K, axis=1)
    weights = ((codes - zeros) * steps).reshape(N, -1).cut(0, K)
    return (x @ weights.transpose(1, 0)).plus(bias)


def gather_blocks(
    s: Steps,
    table: Value,
    indices: Value,
    steps: Value,
    zeros: Value | None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: PositiveInt = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are asked for are dequantized."""
    along, blocked = table.typed.axis(gather_axis), table.typed.axis(quantize_axis)
    if along == blocked:
        raise s.unsupported("blocks along the axis of the gather")
    if blocked > along:
        blocked += indices.rank - 1
    codes, steps = s("gather", table, indices, axis=along), s("gather", steps, indices, axis=along).widened()
    zeros = zeros and s("gather", zeros, indices, axis=along)
    if table.name not in s.out.narrow:  # bytes that hold several numbers
        codes = _unpacked(s, codes, bits, codes.width() * 8 // bits)
        if zeros is None:
            codes = codes.cast(DType.I16) - s.constant(2 ** (bits - 1), DType.I16)
        else:
            zeros = _unpacked(s, zeros, bits, steps.width())
    return s("dequantize", codes, steps, zeros, axis=blocked, block_size=block_size)


_CONV = composed("quantized_conv", conv, ignored=("kernel_shape",))

RULES = {
    "": {
        "ConvInteger": composed("quantized_conv", conv_integer, ignored=("kernel_shape",)),
        "QLinearConv": _CONV,
        "QLinearMatMul": composed("quantized_matmul", matmul),
    },
    "com.microsoft": {
        "DynamicQuantizeMatMul": composed("quantized_matmul", dynamic_matmul),
        "GatherBlockQuantized": composed("gather", gather_blocks, stored=("steps",)),
        "MatMulIntegerToFloat": composed("quantized_matmul", matmul_to_float),
        # `accuracy_level` allows a runtime less precision than the input has, and asks for none.
        "MatMulNBits": composed("matmul", matmul_n_bits, ignored=("accuracy_level",)),
        "QEmbedLayerNormalization": composed("layer_norm", embed),
        "QGemm": composed("quantized_matmul", gemm),
        "QLinearAdd": composed("quantize", _binary("add")),
        "QLinearAveragePool": _unary(_pool("average_pool")),
        "QLinearConcat": composed("quantize", concat),
        "QLinearConv": _CONV,
        "QLinearGlobalAveragePool": _unary(_pool("global_average_pool")),
        "QLinearLeakyRelu": _unary(
            lambda s, x, given: activated(s, x, "LeakyRelu", [given.get("alpha", 0.01)])
        ),
        "QLinearMul": composed("quantize", _binary("multiply")),
        "QLinearReduceMean": _unary(lambda s, x, given: s("reduce_mean", x, **given)),
        "QLinearSigmoid": _unary(lambda s, x, _: s("sigmoid", x)),
        "QLinearSoftmax": _unary(_softmax),
        "QLinearWhere": composed("quantize", where),
        "DequantizeLinear": Rule("dequantize"),
        "QuantizeLinear": Rule("quantize"),
    },
}

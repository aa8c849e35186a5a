"""ONNX Runtime's attention operators. Here heads are laid out [batch, heads, sequence, width]."""

import math
from itertools import accumulate

from pydantic import NonNegativeInt, PositiveInt

from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.ir import DType

_LOWEST = float(DType.F32.lowest)
_MASKED = -10000.0  # what a mask adds to a score, unless the node says otherwise


def _heads(x: Value, count: int) -> Value:
    return x.of_rank(3).reshape(0, 0, count, x.width() // count).transpose(0, 2, 1, 3)


def _merged(x: Value) -> Value:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, x.width(1) * x.width())


def _parts(x: Value, widths: list[int], axis: int = -1) -> list[Value]:
    ends = list(accumulate(widths))
    if ends[-1] != x.width(axis):
        raise x.steps.invalid(f"{x.width(axis)} channels cannot be split into {widths}")
    return [x.cut(end - width, end, axis) for width, end in zip(widths, ends, strict=True)]


def _scores(q: Value, k: Value, scale: float) -> Value:
    return (q @ k.transpose(0, 1, 3, 2)).times(scale or 1 / math.sqrt(max(q.width(), 1)))


def _kept(s: Steps, mask: Value, scores: Value) -> Value:
    """From a mask of 0 and 1, or from each row's length, which the rows' starts may follow."""
    if mask.of_rank(1, 2, 3).rank > 1:
        return (mask > s.constant(0, mask.dtype)).unsqueeze(*((1, 2) if mask.rank == 2 else (1,)))
    keys, ends = scores.positions(3), mask.cast(DType.I64)
    if mask.shape[0] != 2 * scores.shape[0]:
        return keys < ends.reshape(scores.size(0), 1, 1, 1)
    ends = ends.reshape(2, -1, 1, 1, 1)
    return (keys < s("gather", ends, 0)) & ~(keys < s("gather", ends, 1))


def _weights(
    s: Steps, scores: Value, bias: Value | None, mask: Value | None, masked: float, past: Value | int | None
) -> Value:
    """With `past`, a query sees only that many keys and then those up to its own."""
    penalty = None if mask is None else s("where", _kept(s, mask, scores), 0.0, masked)
    if past is not None:
        is_later = scores.positions(3) > (scores.positions(2) + past).unsqueeze(1)
        penalty = s("where", is_later, _LOWEST, 0.0 if penalty is None else penalty)
    return s("softmax", scores.plus(bias).plus(penalty))


def _self_attention(
    s: Steps,
    projected: list[Value],
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    heads: int,
    is_causal: bool,
    scale: float,
    masked: float,
) -> list[Value | None]:
    q, k, v = (_heads(x, heads) for x in projected)
    before = 0 if past is None else past.of_rank(5).size(3)
    if past is not None:
        k, v = (s("concat", s("gather", past, place), new, axis=2) for place, new in enumerate((k, v)))
    weights = _weights(s, _scores(q, k, scale), score_bias, mask, masked, before if is_causal else None)
    return [_merged(weights @ v), s("concat", k.unsqueeze(0), v.unsqueeze(0)) if s.wants(1) else None]


def attention(
    s: Steps,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    num_heads: PositiveInt,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    qkv_hidden_sizes: list[PositiveInt] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value | None]:
    s.refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    widths = qkv_hidden_sizes or [weights.width() // 3] * 3
    if len(widths) != 3:
        raise s.invalid("qkv_hidden_sizes must have three numbers")
    # Three products, so that the bounds on each part come from its own weights.
    biases = [None] * 3 if bias is None else _parts(bias, widths)
    projected = [(x @ w).plus(b) for w, b in zip(_parts(weights, widths), biases, strict=True)]
    is_causal = bool(unidirectional)
    return _self_attention(
        s, projected, mask, past, score_bias, num_heads, is_causal, scale, mask_filter_value
    )


def quantized_attention(
    s: Steps,
    x: Value,
    weights: Value,
    bias: Value,
    x_step: Value,
    weight_step: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    num_heads: PositiveInt,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value | None]:
    s.refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    product = s("quantized_matmul", x, weights, x_zero, weight_zero).cast(DType.F32)
    projected = _parts(product * (x_step * weight_step) + bias, [weights.width() // 3] * 3)
    is_causal = bool(unidirectional)
    return _self_attention(s, projected, mask, past, None, num_heads, is_causal, scale, mask_filter_value)


def _unpacked(s: Steps, x: Value, count: int) -> list[Value]:
    """From [batch, sequence, heads, count, width]."""
    return [s("squeeze", part, [3]).reshape(0, 0, -1) for part in _parts(x.of_rank(5), [1] * count, 3)]


def multi_head_attention(
    s: Steps,
    q: Value,
    k: Value | None,
    v: Value | None,
    bias: Value | None,
    mask: Value | None,
    score_bias: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    *,
    num_heads: PositiveInt,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> list[Value | None]:
    if k is None:
        q, k, v = _unpacked(s, q, 3)
    elif v is None:
        k, v = _unpacked(s, k, 2)
    width = q.width()
    biases = [None] * 3 if bias is None else _parts(bias, [width, width, bias.width() - 2 * width])
    # Keys and values that come as heads are a cache, and hold their bias already.
    q, k, v = (
        x if x.rank == 4 else _heads(x.plus(b), num_heads) for x, b in zip((q, k, v), biases, strict=True)
    )
    if unidirectional and q.shape[2] != k.shape[2] and q.shape[2] == 1:
        unidirectional = 0
    before = 0 if past_k is None else past_k.size(2)
    if past_k is not None:
        k, v = s("concat", past_k, k, axis=2), s("concat", past_v, v, axis=2)
    scores = _scores(q, k, scale)
    weights = _weights(s, scores, score_bias, mask, mask_filter_value, before if unidirectional else None)
    return [_merged(weights @ v), k, v]


def _rotated(
    s: Steps, x: Value, positions: Value, cosines: Value, sines: Value, is_interleaved: bool
) -> Value:
    """Turns as many channels as the tables have angles for. `positions` is [batch, sequence]."""
    cos, sin = (s("lookup", table, positions).widened().unsqueeze(1) for table in (cosines, sines))
    turned = 2 * cosines.width()
    if is_interleaved:
        a, b = x.cut(0, turned, step=2), x.cut(1, turned, step=2)
    else:
        a, b = x.cut(0, turned // 2), x.cut(turned // 2, turned)
    pair = [a * cos - b * sin, b * cos + a * sin]
    if is_interleaved:
        pair = [s("concat", *(part.unsqueeze(4) for part in pair), axis=4).reshape(0, 0, 0, turned)]
    return s("concat", *pair, x.cut(turned), axis=3)


def rotary_embedding(
    s: Steps,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: NonNegativeInt = 0,
    rotary_embedding_dim: NonNegativeInt = 0,
    is_packed_batching: int = 0,
) -> Value:
    s.refuse(is_packed_batching=is_packed_batching)
    if rotary_embedding_dim:
        cosines, sines = (table.cut(0, rotary_embedding_dim // 2) for table in (cosines, sines))
    count = num_heads or x.width() // max(2 * cosines.width(), 1)
    heads = x if x.of_rank(3, 4).rank == 4 else _heads(x, max(count, 1))
    if positions.rank < 2:  # the first position
        positions = (positions.reshape() + heads.positions(2)).unsqueeze(0)
    y = _rotated(s, heads, positions, cosines, sines, bool(interleaved))
    return y if x.rank == 4 else _merged(y)


def _repeated(s: Steps, x: Value, times: int) -> Value:
    """Each head, for the queries that share it."""
    copies = s("expand", x.unsqueeze(2), [1, 1, times, 1, 1])
    return copies.reshape(0, x.width(1) * times, x.size(2), x.width())


def group_query_attention(
    s: Steps,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    last: Value,
    total: Value,
    cosines: Value | None,
    sines: Value | None,
    position_ids: Value | None,
    score_bias: Value | None,
    sink: Value | None,
    *,
    num_heads: PositiveInt,
    kv_num_heads: PositiveInt,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> list[Value | None]:
    """`last` is each row's last position in the cache, and `total` the length of the longest row."""
    s.refuse(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    if not causal or {k_quant_type, v_quant_type} != {"NONE"}:
        raise s.unsupported("a quantized cache" if causal else "causal=0")
    if k is None or v is None:
        width = q.width() // (num_heads + 2 * kv_num_heads)
        q, k, v = _parts(q, [num_heads * width, kv_num_heads * width, kv_num_heads * width])
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    new, total = q.size(2), total.cast(DType.I64).reshape(1)
    ends = last.cast(DType.I64).reshape(q.size(0)) + 1
    # A first prompt starts at 0 in every row, and may be padded on the right.
    starts = s("where", s("equal", total, new), 0, ends - new)
    places = starts.unsqueeze(1) + q.positions(2)
    if do_rotary:
        if cosines is None or sines is None:
            raise s.invalid("do_rotary needs cos_cache and sin_cache")
        at = places if position_ids is None else position_ids.of_rank(2)
        q, k = (_rotated(s, x, at, cosines, sines, bool(rotary_interleaved)) for x in (q, k))
    k, v = (
        s("append_to_cache", x.cut(0, 0, axis=2) if past is None else past, x, starts, total)
        for past, x in ((past_k, k), (past_v, v))
    )
    scores = _scores(q, _repeated(s, k, num_heads // kv_num_heads), scale)
    if softcap > 0:
        scores = s("tanh", scores / softcap) * softcap
    keys, own = scores.positions(3), places.unsqueeze(1, 3)
    seen = ~(keys > own) & (keys < ends.unsqueeze(1, 2, 3))
    if local_window_size > 0:
        seen &= keys > own - local_window_size
    scores = s("where", seen, scores.plus(score_bias), _LOWEST)
    if sink is None and smooth_softmax != 1:
        weights = s("softmax", scores)
    else:  # one more score, which takes weight and has no value
        column = s("concat", s("shape_of", scores, end=3), [1])
        extra = s("expand", 0.0 if sink is None else sink.reshape(-1, 1, 1), column)
        weights = s("softmax", s("concat", extra, scores, axis=3)).cut(1)
    return [_merged(weights @ _repeated(s, v, num_heads // kv_num_heads)), k, v]


_TABLES = ("cosines", "sines")
_WITHOUT_EFFECT = (
    "kv_cache_bit_width",
    "qk_norm_epsilon",
    "q_norm_epsilon",
    "k_norm_epsilon",
)  # with inputs that we refuse

RULES = {
    "com.microsoft": {
        "Attention": composed("softmax", attention),
        "GroupQueryAttention": composed(
            "softmax", group_query_attention, stored=_TABLES, ignored=_WITHOUT_EFFECT
        ),
        "MultiHeadAttention": composed("softmax", multi_head_attention),
        "QAttention": composed("softmax", quantized_attention),
        # ONNX Runtime reads `scale` and does not use it.
        "RotaryEmbedding": composed("lookup", rotary_embedding, stored=_TABLES, ignored=("scale",)),
    }
}

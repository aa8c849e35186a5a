"""DynamicQuantizeLSTM, which ONNX Runtime's quantiser puts in the place of an LSTM."""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.ir import DType


def _results(s: Steps, operator: str, inputs: list[Value], *roles: str, **attributes: Any) -> list[Value]:
    names = [s.out.values.fresh(f"{s.call.name}/{role}") for role in roles]
    s.out.step(s.call, operator, [x.name for x in inputs], names, **attributes)
    return [Value(s, name) for name in names]


def _real_weights(stored: Value, step: Value, zero: Value) -> Value:
    """In the layout of ONNX's LSTM. There is a step for each direction, or for each of its columns."""
    step, zero = (x.cast(DType.F32).reshape(stored.of_rank(3).width(0), 1, -1) for x in (step, zero))
    return ((stored.cast(DType.F32) - zero) * step).transpose(0, 2, 1)


def _body(weights: dict[str, Value], attributes: dict[str, Any]) -> dict[str, Any]:
    """One step of a plain LSTM, from an output that was rounded to 8 bits by its own range."""
    bias, peepholes = (name if name in weights else "" for name in ("bias", "peepholes"))
    nodes = {
        "quantize": {"op": "quantize_by_range", "inputs": ["h"], "outputs": ["bytes", "step", "zero"]},
        "rounded": {"op": "dequantize", "inputs": ["bytes", "step", "zero"]},
        "cell": {
            "op": "lstm",
            "inputs": ["x", "w", "r", bias, "", "rounded", "c", peepholes],
            "outputs": ["all", "new_h", "new_c"],
            "attributes": attributes,
        },
        "next_h": {"op": "where", "inputs": ["is_inside", "new_h", "h"]},
        "next_c": {"op": "where", "inputs": ["is_inside", "new_c", "c"]},
    }
    inputs = ["h", "c", "x", "is_inside", *weights]
    return {"inputs": inputs, "nodes": nodes, "outputs": ["next_h", "next_c", "next_h"]}


def dynamic_lstm(
    s: Steps,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_step: Value,
    w_zero: Value,
    r_step: Value,
    r_zero: Value,
    *,
    hidden_size: PositiveInt,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Value | None]:
    s.refuse(activation_alpha=activation_alpha, activation_beta=activation_beta)
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    rows = s("dequantize", *_results(s, "quantize_by_range", [x.of_rank(3)], "bytes", "step", "zero"))
    # The lookup refuses a length that the sequence cannot hold.
    ends = x.size(0) if lengths is None else s("lookup", s("arange", 0, x.size(0) + 1, 1), lengths)
    is_inside = x.positions(0).unsqueeze(1, 2, 3) < ends.unsqueeze(1)
    zeros = s("expand", np.zeros((len(reversals), 1, hidden_size), np.float32), s("concat", x.size(1), [1]))
    weights = {"w": _real_weights(w, w_step, w_zero), "r": _real_weights(r, r_step, r_zero)}
    weights |= {name: x for name, x in (("bias", bias), ("peepholes", peepholes)) if x}
    passes = []
    for way, is_reversed in enumerate(reversals):
        own = [x.cut(way, way + 1, axis=0) for x in (h or zeros, c or zeros, *weights.values())]
        functions = [name.lower() for name in activations[3 * way : 3 * way + 3]]
        cell = {"activations": functions, "clip": clip, "input_forget": bool(input_forget)}
        last_h, last_c, y = _results(
            s,
            "scan",
            [*own[:2], rows.unsqueeze(1), is_inside, *own[2:]],
            *("h", "c", "y"),
            body=_body(weights, cell),
            states=2,
            scanned=2,
            input_reversed=[is_reversed] * 2,
            output_reversed=[is_reversed],
        )
        passes.append((s("where", is_inside, y, 0.0), last_h, last_c))
    joined = zip(zip(*passes, strict=True), (1, 0, 0), strict=True)
    return [s("concat", *ways, axis=axis) for ways, axis in joined]


RULES = {"com.microsoft": {"DynamicQuantizeLSTM": composed("scan", dynamic_lstm)}}

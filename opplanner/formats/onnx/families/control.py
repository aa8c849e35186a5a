"""If, Loop and Scan, and the recurrent operators."""

from collections.abc import Sequence
from typing import Any

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Attributes, Rule, bad_attribute, single
from opplanner.formats.onnx.subgraphs import Typing, read_body, subgraph, type_of
from opplanner.ir import DType
from opplanner.support.errors import Error


def _reading(body: dict[str, Any], captured: Sequence[str]) -> dict[str, Any]:
    return body | {"inputs": [*body["inputs"], *captured]}


def _require_inputs(call: Call, inputs: Sequence[str], least: int) -> None:
    if len(inputs) < least or not all(inputs):
        raise Error("bad-inputs", f"{call.op_type} lacks an input.", "Export the model again.")


def _if(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    _require_inputs(call, inputs, 1)
    kept = list(map(bool, call.outputs))
    (then, first), (otherwise, second) = (
        read_body(out, call, subgraph(call, name), [], kept) for name in ("then_branch", "else_branch")
    )
    captured = list(dict.fromkeys(first + second))
    bodies = {"then": _reading(then, captured), "otherwise": _reading(otherwise, captured)}
    out.node(call, operator, [*inputs, *captured], list(filter(None, call.outputs)), **bodies, **attributes)


def _kept(call: Call, states: int, given: int) -> tuple[list[bool], list[str]]:
    """Which of the `given` results are states or rows that are read, and their names."""
    names = [*call.outputs, *[""] * (max(given, states) - len(call.outputs))]
    kept = [place < states or bool(name) for place, name in enumerate(names)]
    return kept, [name for name, is_kept in zip(names, kept, strict=True) if is_kept]


def _loop(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    inputs += [""] * (2 - len(inputs))
    graph, states = subgraph(call, "body"), inputs[2:]
    _require_inputs(call, states, 0)
    types: list[Typing] = [
        lambda: (DType.I64, ()),
        lambda: (DType.BOOL, ()),
        *(type_of(out, x) for x in states),
    ]
    kept, outputs = _kept(call, len(states), len(graph.output) - 1)
    body, captured = read_body(out, call, graph, types, [True, *kept])
    attributes |= {"body": _reading(body, captured), "states": len(states)}
    out.node(call, operator, [*inputs, *captured], outputs, **attributes)


def _scan(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    is_batched = call.opset < 9
    if is_batched and inputs and inputs.pop(0):
        message = "Scan of opset 8 is not supported with sequence lengths."
        raise Error("unsupported-operator", message, "Export the model for opset 9 or later.")
    if not isinstance(scanned := attributes.get("scanned"), int) or scanned < 1:
        raise bad_attribute(call, "num_scan_inputs")
    _require_inputs(call, inputs, scanned)
    graph, states = subgraph(call, "body"), len(inputs) - scanned
    axes = attributes.get("input_axes") or [0] * scanned
    if not isinstance(axes, list) or len(axes) != scanned:
        raise bad_attribute(call, "scan_input_axes")
    types = [type_of(out, x, axis) for x, axis in zip(inputs, [None] * states + axes, strict=True)]
    kept, outputs = _kept(call, states, len(graph.output))
    body, captured = read_body(out, call, graph, [lambda: None] * len(types) if is_batched else types, kept)
    for key in ("output_axes", "output_reversed"):
        if isinstance(listed := attributes.get(key), list) and len(listed) == len(kept) - states:
            attributes[key] = [x for x, is_kept in zip(listed, kept[states:], strict=True) if is_kept]
    attributes |= {"body": _reading(body, captured), "states": states}
    if is_batched:
        formals, results = (
            [f"{stem}{n}" for n in range(len(x))] for stem, x in (("x", inputs), ("y", outputs))
        )
        row = {"op": operator, "inputs": [*formals, *captured], "outputs": results, "attributes": attributes}
        body = {"inputs": row["inputs"], "nodes": {"row": row}, "outputs": results}
        attributes = {"body": body, "states": 0, "scanned": len(inputs)}
    out.node(call, operator, [*inputs, *captured], outputs, **attributes)


def _recurrent(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if "activations" in call.attributes:
        names = call.attributes["activations"].strings
        attributes["activations"] = [name.decode(errors="replace").lower() for name in names]
    single(out, call, operator, inputs, attributes)


_SCAN = {
    "num_scan_inputs": "scanned",
    "directions": "input_reversed",
    "scan_input_axes": "input_axes",
    "scan_input_directions": "input_reversed",
    "scan_output_axes": "output_axes",
    "scan_output_directions": "output_reversed",
}
_RECURRENT = {"activation_alpha": "alphas", "activation_beta": "betas", "layout": "batch_first"}

RULES = {
    "": {
        "If": Rule("if_else", ignored=("then_branch", "else_branch"), build=_if),
        "Loop": Rule("loop", ignored=("body",), build=_loop),
        "Scan": Rule("scan", _SCAN, ignored=("body",), build=_scan),
        **{
            name: Rule(name.lower(), _RECURRENT, ignored=("activations",), build=_recurrent)
            for name in ("GRU", "LSTM", "RNN")
        },
    }
}

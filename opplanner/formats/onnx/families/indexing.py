"""Scatters, rankings and marks."""

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Attributes, Rule, bad_attribute, single, softmax
from opplanner.formats.onnx.storage import dtype_of


def _one_hot(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 11 a negative index marks nothing."""
    single(out, call, operator, inputs, attributes | {"from_end": call.opset >= 11})


def _eye(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if "dtype" in attributes:
        attributes["to"] = dtype_of(attributes.pop("dtype")).value
    single(out, call, operator, inputs, attributes)


def _cache(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if (mode := attributes.pop("mode", "linear")) not in ("linear", "circular"):
        raise bad_attribute(call, "mode")
    single(out, call, operator, inputs, attributes | {"circular": mode == "circular"})


RULES = {
    "": {
        "EyeLike": Rule("eye_like", {"k": "offset"}, build=_eye),
        "Hardmax": Rule("hardmax", build=softmax),
        "OneHot": Rule("one_hot", build=_one_hot),
        "ReverseSequence": Rule("reverse_sequence"),
        "ScatterElements": Rule("scatter_elements"),
        "Scatter": Rule("scatter_elements"),
        "ScatterND": Rule("scatter_nd"),
        "TensorScatter": Rule("update_cache", build=_cache),
        "TopK": Rule("top_k", as_inputs={"k": 1}, ignored=("sorted",)),
    }
}

"""Elementary functions, bit operations and contractions."""

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Attributes, Rule, bad_attribute, single

_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Log1p Sinh Tan CumProd"


def _shift(out: Assembly, call: Call, _: str, inputs: list[str], attributes: Attributes) -> None:
    if (direction := attributes.pop("direction", None)) not in ("left", "right"):
        raise bad_attribute(call, "direction")
    single(out, call, f"shift_{direction}", inputs, attributes)


def _einsum(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Unlike other text, an equation tells upper case from lower."""
    if "equation" in call.attributes:
        attributes["equation"] = call.attributes["equation"].s.decode(errors="replace")
    single(out, call, operator, inputs, attributes)


RULES = {
    "": {
        **{name: Rule(name.lower()) for name in _SAME_NAME.split()},
        **{f"Bitwise{name}": Rule(f"bitwise_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
        "BitCast": Rule("bit_cast"),
        "BitShift": Rule("shift_left", build=_shift),
        "Det": Rule("determinant"),
        "Einsum": Rule("einsum", build=_einsum),
    }
}

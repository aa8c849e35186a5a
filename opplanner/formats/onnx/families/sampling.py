"""The random operators, and those that keep as many elements as the data says."""

import hashlib
import struct

import numpy as np

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Attributes, Rule, bad_attribute, single
from opplanner.formats.onnx.storage import dtype_of


def _random(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """ONNX's seed is a float. Without one, a node's name keeps its numbers apart from those of others."""
    given = attributes.get("seed")
    source = struct.pack("<d", given) if isinstance(given, float) else call.name.encode()
    attributes["seed"] = int.from_bytes(hashlib.sha256(source).digest()[:6], "little")
    if not isinstance(dtype := attributes.pop("dtype", 0), int):
        raise bad_attribute(call, "dtype")
    if dtype:
        attributes["to"] = dtype_of(dtype).value
    if call.op_type in ("RandomNormal", "RandomUniform"):
        if not isinstance(shape := attributes.pop("shape", None), list):
            raise bad_attribute(call, "shape")
        sizes, zero = out.constant(call, "shape", np.array(shape, np.int64)), np.zeros((), np.float32)
        inputs = [out.step(call, "fill", [sizes, out.constant(call, "zero", zero)])]
    single(out, call, operator, inputs, attributes)


_NORMAL = Rule("random_normal", {"scale": "deviation"}, build=_random)
_UNIFORM = Rule("random_uniform", build=_random)

RULES = {
    "": {
        "Bernoulli": Rule("bernoulli", build=_random),
        "Multinomial": Rule("multinomial", {"sample_size": "count"}, build=_random),
        "RandomNormal": _NORMAL,
        "RandomNormalLike": _NORMAL,
        "RandomUniform": _UNIFORM,
        "RandomUniformLike": _UNIFORM,
        "Compress": Rule("compress"),
        "NonMaxSuppression": Rule("non_max_suppression", {"center_point_box": "centered"}),
        "NonZero": Rule("nonzero"),
        "Unique": Rule("unique"),
    }
}

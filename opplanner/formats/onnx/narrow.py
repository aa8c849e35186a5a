"""ONNX's types of 8 bits or fewer that are no dtype of ours. Their values are held in i8, u8 or f32."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.formats.onnx.rules import Rule
from opplanner.formats.onnx.storage import dtype_of
from opplanner.graph.nodes import Constant
from opplanner.ir import Array, DType
from opplanner.ir.folding import MAX_FOLDED
from opplanner.support.errors import Error

_NAMES = re.compile("FLOAT8E4M3FN(UZ)?|FLOAT8E5M2(FNUZ)?|FLOAT(8E8M0|6E2M3|6E3M2|4E2M1)|U?INT[24]")
_MOVING = {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_INSPECTING = {"DequantizeLinear", "GatherBlockQuantized", "IsInf", "IsNaN", "Shape", "Size"}


@dataclass(frozen=True)
class Narrow:
    numpy: np.dtype[Any]

    @property
    def is_float(self) -> bool:
        return self.numpy.name.startswith("float")

    @property
    def is_power_of_two(self) -> bool:
        return "e8m0" in self.numpy.name

    @property
    def limits(self) -> Any:
        return ml_dtypes.finfo(self.numpy) if self.is_float else ml_dtypes.iinfo(self.numpy)

    @property
    def holder(self) -> DType:
        return DType.F32 if self.is_float else DType.I8 if self.limits.min else DType.U8

    @property
    def range(self) -> tuple[float, float]:
        number = float if self.is_float else int
        return number(self.limits.min), number(self.limits.max)


# An older onnx lacks the newer types.
TYPES = {
    code: Narrow(np.dtype(helper.tensor_dtype_to_np_dtype(code)))
    for name, code in TensorProto.DataType.items()
    if _NAMES.fullmatch(name)
}


def add_weight(out: Assembly, name: str, tensor: TensorProto) -> None:
    """A large one stays as the file packs it, and nodes unpack it."""
    kind, count = TYPES[tensor.data_type], math.prod(tensor.dims)
    bits, out.narrow[name] = int(kind.limits.bits), tensor.data_type
    packed = _bytes_of(out, name, tensor, -(-count * bits // 8))
    if count <= MAX_FOLDED or 8 % bits:
        whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed.tobytes())
        return out.add(Constant(name, numpy_helper.to_array(whole).astype(kind.holder.numpy)))
    s = Steps(out, Call(out.nodes.fresh(name), "Constant", "", "", {}, (), (name,), {}))
    x = s.constant(packed)
    if bits < 8:
        x = s("unpack", x, bits=bits, signed=kind.holder is DType.I8).cut(0, count)
    if kind.is_float:
        # The table's other entries would widen the range, and some are NaN.
        is_used = np.zeros(256, bool)
        is_used[packed] = True
        codes = np.unique((np.flatnonzero(is_used)[:, None] >> np.arange(0, 8, bits)) % 2**bits)
        values = codes.astype(np.uint8).view(kind.numpy).astype(np.float32)
        x = s("gather", values[np.searchsorted(codes, np.arange(codes[-1] + 1))], x)
    return s.finish([x.reshape(*tensor.dims)])


def _bytes_of(out: Assembly, name: str, tensor: TensorProto, count: int) -> Array:
    flat = TensorProto(dims=[count], data_type=TensorProto.UINT8)
    if tensor.data_location == TensorProto.EXTERNAL:
        flat.data_location = TensorProto.EXTERNAL
        flat.external_data.extend(tensor.external_data)
    elif tensor.HasField("raw_data"):
        flat.raw_data = tensor.raw_data
    else:
        try:
            flat.raw_data = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
        except ValueError:
            flat.ClearField("raw_data")  # which is refused below, like any data that do not fit
    return out.tensors.array(flat, name)


def apply(out: Assembly, call: Call, rule: Rule) -> None:
    """`rule`, unless the call reads or makes a narrow type."""
    stored = call.attributes.get("value") if call.label == "Constant" else None
    if stored is not None and stored.t.data_type in TYPES and len(call.outputs) == 1:
        return add_weight(out, call.outputs[0], stored.t)
    target = _target_of(out, call)
    read = [out.narrow[name] for name in call.inputs if name in out.narrow]
    if target not in TYPES and not read:
        return rule.apply(out, call)
    call = replace(call, inputs=tuple(_rounded_input(out, call, name) for name in call.inputs))
    if target in TYPES:
        _narrowing(call, TYPES[target]).apply(out, call)
        out.narrow.update(dict.fromkeys(filter(None, call.outputs), target))
    elif call.op_type == "DequantizeLinear" and _is_float(out, call.inputs[0]):
        composed("multiply", _dequantized, stored=("step",), rounds=False).apply(out, call)
    elif call.op_type in ("Cast", "CastLike", "QuantizeLinear", *_INSPECTING, *_MOVING):
        rule.apply(out, call)
        if call.op_type in _MOVING:
            out.narrow.update(dict.fromkeys(filter(None, call.outputs), read[0]))
    else:
        message = f"{call.label} is not supported on {TYPES[read[0]].numpy.name}."
        raise Error("unsupported-dtype", message, "Cast or dequantize the value first.")
    return None


def _is_float(out: Assembly, name: str) -> bool:
    return name in out.narrow and TYPES[out.narrow[name]].is_float


def _target_of(out: Assembly, call: Call) -> int:
    """The element type that a conversion gives, or 0 where it is surely no narrow one."""
    place = {"CastLike": 1, "QuantizeLinear": 2}.get(call.op_type)
    if place and any(like := call.inputs[place : place + 1]):
        return out.narrow.get(like[0], 0)
    named = call.attributes.get({"Cast": "to", "QuantizeLinear": "output_dtype"}.get(call.op_type, ""))
    return 0 if named is None else int(named.i)


def _rounded_input(out: Assembly, call: Call, name: str) -> str:
    """An f32 input may hold numbers that its declared type lacks. Each counts as the nearest that it has."""
    if name not in out.graph.inputs or not _is_float(out, name):
        return name
    s = Steps(out, call)
    rounded = _as_float(s, Value(s, name), TYPES[out.narrow[name]], False, "nearest").name
    out.narrow[rounded] = out.narrow[name]
    return rounded


def _as_float(s: Steps, x: Value, kind: Narrow, saturate: bool, rounding: str) -> Value:
    x = x if x.dtype.is_float else x.cast(DType.F64)
    if kind.is_power_of_two:
        return s("power_of_two", x, rounding=rounding, saturate=saturate)
    return s("narrow_float", x, format=kind.numpy.name, saturate=saturate)


def _narrowing(call: Call, kind: Narrow) -> Rule:
    def cast(s: Steps, x: Value, like: Value | None, *, saturate: int = 1, round_mode: str = "up") -> Value:
        if not kind.is_float:
            return s(
                "narrow_integer",
                x.cast(DType.I64),
                bits=int(kind.limits.bits),
                signed=kind.holder is DType.I8,
            )
        y = _as_float(s, x, kind, bool(saturate), round_mode)
        if saturate and kind.numpy.name.endswith("uz") and call.opset < 24 and x.dtype.is_float:
            return s("where", s("is_inf", x), (x * s.constant(0, x.dtype)).cast(DType.F32), y)
        return y

    def quantize(
        s: Steps,
        x: Value,
        step: Value,
        zero: Value | None,
        *,
        axis: int = 1,
        block_size: int = 0,
        saturate: int = 1,
        precision: int = 0,
    ) -> Value:
        dtype = dtype_of(precision) if precision else step.dtype
        given = {"axis": axis, "block_size": block_size, "precision": dtype.value if dtype.is_half else None}
        if kind.is_float:
            return s("quantize_float", x, step, zero, format=kind.numpy.name, saturate=saturate, **given)
        ends = (s.constant(end, kind.holder) for end in kind.range)
        return s("clip", s("quantize", x, step, zero, to=None if zero else kind.holder.value, **given), *ends)

    if call.op_type == "QuantizeLinear":
        main = "quantize_float" if kind.is_float else "quantize"
        return composed(main, quantize, stored=("step",), ignored=("output_dtype",), rounds=False)
    main = "power_of_two" if kind.is_power_of_two else "narrow_float" if kind.is_float else "narrow_integer"
    return composed(main, cast, ignored=("to",), rounds=False)


def _dequantized(
    s: Steps,
    x: Value,
    step: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    ones = s("expand", np.ones((), np.int8), s("shape_of", x))
    steps, zeros = (
        y and s("dequantize", ones, y, axis=axis, block_size=block_size, to="f32") for y in (step, zero)
    )
    y = (x if zeros is None else x - zeros) * steps
    return y.cast(dtype_of(output_dtype) if output_dtype else step.dtype)

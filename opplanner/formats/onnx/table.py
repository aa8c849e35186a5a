"""Which of our operators each ONNX operator is, in every opset up to `NEWEST_OPSET`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opplanner.errors import Error
from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.storage import dtype_of
from opplanner.ir import DType
from opplanner.ops.nodes import Constant

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later version of an operator may mean something else

Attributes = dict[str, Any]


def _single(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    out.node(call, operator, inputs, call.outputs, **attributes)


@dataclass(frozen=True)
class Rule:
    """Attributes keep their names unless `renamed`. One that the operator lacks is refused, not dropped."""

    operator: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where ONNX's differ from ours
    as_inputs: Mapping[str, int] = field(default_factory=dict)  # what older opsets give as attributes
    ignored: tuple[str, ...] = ()
    build: Callable[[Assembly, Call, str, list[str], Attributes], None] = _single

    def apply(self, out: Assembly, call: Call) -> None:
        inputs, attributes = list(call.inputs), dict(self.defaults)
        for name, attribute in call.attributes.items():
            value = _value(out, call, name, attribute)
            if name in self.as_inputs:
                place = self.as_inputs[name]
                inputs += [""] * (place + 1 - len(inputs))
                inputs[place] = inputs[place] or out.constant(call, name, _array(attribute, value))
            elif name not in self.ignored:
                attributes[self.renamed.get(name, name)] = value
        self.build(out, call, self.operator, inputs, attributes)


def _value(out: Assembly, call: Call, name: str, attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT if name in ("to", "output_dtype", "precision"):
            return dtype_of(attribute.i).value if attribute.i else None
        case AttributeProto.STRING:
            text = attribute.s.decode(errors="replace").lower()
            return "none" if text in ("notset", "") else text
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return out.tensors.array(helper.get_attribute_value(attribute), call.name)
        case AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOAT | AttributeProto.FLOATS if (
            not attribute.ref_attr_name
        ):
            return helper.get_attribute_value(attribute)
    raise _bad_attribute(call, name)


def _array(attribute: AttributeProto, value: Any) -> Any:
    kinds = {
        AttributeProto.INTS: np.int64,
        AttributeProto.FLOAT: np.float32,
        AttributeProto.FLOATS: np.float32,
    }
    return np.asarray(value, kinds.get(attribute.type))


def _bad_attribute(call: Call, name: str) -> Error:
    message = f"{call.op_type} cannot have this value for its attribute {name}."
    return Error("bad-attribute", message, "Give it a value that ONNX allows and that is numeric.")


def _constant(out: Assembly, call: Call, _: str, inputs: list[str], attributes: Attributes) -> None:
    if len(attributes) != 1 or len(call.outputs) != 1:
        raise Error("bad-attribute", "A Constant has one value and one output.", "Export the model again.")
    ((name, value),) = attributes.items()
    out.add(Constant(call.outputs[0], _array(call.attributes[name], value)))


def _fill(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if len(inputs) == 1:
        inputs.append(out.constant(call, "value", np.zeros((), np.float32)))
    _single(out, call, operator, inputs, attributes)


def _total(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Sum, from the left, or Mean."""
    if operator == "divide" and inputs:
        count = out.constant(call, "count", np.array(len(inputs)))
        total = reduce(lambda a, b: out.step(call, "add", [a, b]), inputs)
        inputs = [total, out.step(call, "cast_like", [count, inputs[0]])]
    elif len(inputs) > 2:
        inputs = [reduce(lambda a, b: out.step(call, "add", [a, b]), inputs[:-1]), inputs[-1]]
    _single(out, call, operator if len(inputs) > 1 else "identity", inputs, attributes)


def _softmax(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 13 it works on all the axes from `axis` on, taken as one."""
    if call.opset >= 13 or len(inputs) != 1:
        return _single(out, call, operator, inputs, attributes)
    attributes = {"axis": 1} | attributes
    if attributes["axis"] == -1 or (
        (x := out.typed(inputs[0])) is not None and attributes["axis"] == x.rank - 1
    ):
        return _single(out, call, operator, inputs, attributes)
    rows = out.values.fresh(f"{call.name}/rows")
    out.node(call, operator, [out.step(call, "flatten", inputs, **attributes)], [rows])
    out.step(call, "reshape", [rows, out.step(call, "shape_of", inputs)], call.outputs, allow_zero=True)
    return None


def _reduction(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Constant axes become the attribute, which claims about the axes can read."""
    axes = out.graph.constants.get(inputs[1]) if len(inputs) == 2 else None
    if axes is not None and axes.array.dtype.kind == "i":
        inputs, attributes = inputs[:1], attributes | {"axes": axes.array.ravel().tolist()}
    _single(out, call, operator, inputs, attributes)


def _split(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    parts = attributes.pop("num_outputs", None)
    if parts not in (None, len(call.outputs)):
        raise _bad_attribute(call, "num_outputs")
    _single(
        out, call, operator, inputs, attributes | {"parts": len(call.outputs), "uneven": parts is not None}
    )


def _conv(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    kernel = attributes.pop("kernel_shape", None)
    weight = out.graph.constants.get(inputs[1]) if len(inputs) > 1 else None
    if kernel and weight is not None and kernel != list(weight.array.shape[2:]):
        raise _bad_attribute(call, "kernel_shape")
    _single(out, call, operator, inputs, attributes)


def _max_pool(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    order = "column_major" if attributes.pop("storage_order", 0) else "row_major"
    _single(out, call, operator, inputs, attributes | {"indices": order if any(call.outputs[1:]) else None})


def _layer_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    stash = dtype_of(attributes.pop("stash_type", TensorProto.FLOAT))
    out.node(call, operator, inputs, call.outputs[:1], **attributes)
    if any(wanted := call.outputs[1:]):
        names = (
            wanted if stash is DType.F32 else [name and out.values.fresh(f"{name}/f32") for name in wanted]
        )
        out.step(call, "layer_statistics", inputs[:1], names, **attributes)
        for name, output in zip(names, wanted, strict=True):
            if name != output:
                out.step(call, "cast", [name], [output], to=stash.value)


def _rms_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """The result has the dtype of the gain, which need not be that of x."""
    if len({x.dtype for name in inputs if (x := out.typed(name)) is not None}) < 2:
        return _single(out, call, operator, inputs, attributes)
    unit = out.values.fresh(f"{call.name}/normalized")
    out.node(call, operator, inputs[:1], [unit], **attributes)
    out.step(call, "multiply", [out.step(call, "cast_like", [unit, inputs[1]]), *inputs[1:]], call.outputs)
    return None


def _batch_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if attributes.pop("spatial", 1) != 1:
        raise _bad_attribute(call, "spatial")
    if attributes.pop("training_mode", 0) or len(call.outputs) > 1:
        message = "BatchNormalization in training mode is not supported."
        raise Error("unsupported-operator", message, "Export the model for inference.")
    _single(out, call, operator, inputs, attributes)


def _dropout(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 10 the mask has the dtype of the data."""
    if call.opset >= 10 or not any(call.outputs[1:]):
        return _single(out, call, operator, inputs, attributes)
    mask = out.values.fresh(f"{call.name}/mask")
    out.node(call, operator, inputs, [call.outputs[0], mask], **attributes)
    out.step(call, "cast_like", [mask, *inputs], call.outputs[1:])
    return None


_PLAIN = {
    "Abs": "abs", "Add": "add", "And": "logical_and", "ArgMax": "arg_max", "ArgMin": "arg_min", "Ceil": "ceil",
    "Concat": "concat", "Cos": "cos", "CumSum": "cumsum", "Div": "divide",
    "DynamicQuantizeLinear": "quantize_by_range", "Equal": "equal", "Erf": "erf", "Exp": "exp", "Expand": "expand",
    "Flatten": "flatten", "Floor": "floor", "Gather": "gather", "GatherElements": "gather_elements",
    "GatherND": "gather_nd", "GlobalAveragePool": "global_average_pool", "Greater": "greater",
    "GreaterOrEqual": "greater_equal", "Identity": "identity", "IsNaN": "is_nan", "Less": "less",
    "LessOrEqual": "less_equal", "Log": "log", "MatMul": "matmul", "MatMulInteger": "quantized_matmul",
    "Max": "maximum", "Min": "minimum", "Mul": "multiply", "Neg": "negate", "Not": "logical_not",
    "Or": "logical_or", "Pow": "power", "Reciprocal": "reciprocal", "Relu": "relu", "Round": "round",
    "Shape": "shape_of", "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Size": "size_of",
    "Softplus": "softplus", "Sqrt": "sqrt", "Sub": "subtract", "Tanh": "tanh", "Tile": "tile",
    "Transpose": "transpose", "Trilu": "triangle", "Where": "where", "Xor": "logical_xor",
}  # fmt: skip
_REDUCTIONS = {
    "L1": "l1", "L2": "l2", "LogSum": "log_sum", "LogSumExp": "log_sum_exp", "Max": "max", "Mean": "mean",
    "Min": "min", "Prod": "prod", "Sum": "sum", "SumSquare": "sum_square",
}  # fmt: skip
_FLOAT8_ONLY = ("saturate", "round_mode")
_EPSILON = {"epsilon": float(np.float32(1e-5))}
_POOL = {"kernel_shape": "kernel", "count_include_pad": "count_pads"}

RULES: dict[str, Rule] = {
    **{theirs: Rule(ours) for theirs, ours in _PLAIN.items()},
    **{f"Reduce{theirs}": Rule(f"reduce_{ours}", build=_reduction) for theirs, ours in _REDUCTIONS.items()},
    "AveragePool": Rule("average_pool", _POOL),
    "BatchNormalization": Rule("batch_norm", defaults=_EPSILON, ignored=("momentum",), build=_batch_norm),
    "Cast": Rule("cast", ignored=_FLOAT8_ONLY),
    "CastLike": Rule("cast_like", ignored=_FLOAT8_ONLY),
    "Clip": Rule("clip", as_inputs={"min": 1, "max": 2}),
    "Constant": Rule("", build=_constant),
    "ConstantOfShape": Rule("fill", as_inputs={"value": 1}, build=_fill),
    "Conv": Rule("conv", {"group": "groups"}, build=_conv),
    "DequantizeLinear": Rule("dequantize", {"output_dtype": "to"}),
    "Dropout": Rule("dropout", ignored=("ratio", "seed"), build=_dropout),
    "Gelu": Rule("gelu", defaults={"approximate": "none"}),
    "Gemm": Rule("gemm", {"transA": "transpose_a", "transB": "transpose_b"}),
    "GroupNormalization": Rule("group_norm", {"num_groups": "groups"}, _EPSILON, ignored=("stash_type",)),
    "InstanceNormalization": Rule("group_norm", defaults=_EPSILON),
    "IsInf": Rule("is_inf", {"detect_positive": "positive", "detect_negative": "negative"}),
    "LayerNormalization": Rule("layer_norm", defaults=_EPSILON, build=_layer_norm),
    "LogSoftmax": Rule("log_softmax", build=_softmax),
    "MaxPool": Rule("max_pool", _POOL, build=_max_pool),
    "Mean": Rule("divide", build=_total),
    "Mod": Rule("remainder", {"fmod": "truncate"}),
    "Pad": Rule("pad", as_inputs={"pads": 1, "value": 2}),
    "QuantizeLinear": Rule("quantize", {"output_dtype": "to"}, ignored=_FLOAT8_ONLY),
    "RMSNormalization": Rule("rms_norm", defaults=_EPSILON, ignored=("stash_type",), build=_rms_norm),
    "Range": Rule("arange", ignored=("stash_type",)),
    "Reshape": Rule("reshape", {"allowzero": "allow_zero"}),
    "Slice": Rule("slice", as_inputs={"starts": 1, "ends": 2, "axes": 3}),
    "Softmax": Rule("softmax", build=_softmax),
    "Split": Rule("split", as_inputs={"split": 1}, build=_split),
    "Squeeze": Rule("squeeze", as_inputs={"axes": 1}),
    "Sum": Rule("add", build=_total),
    "Unsqueeze": Rule("unsqueeze", as_inputs={"axes": 1}),
}

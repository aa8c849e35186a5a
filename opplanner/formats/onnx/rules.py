"""How an ONNX node becomes nodes of ours, and the operators for which that takes more than renaming."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.storage import dtype_of
from opplanner.graph.nodes import Constant
from opplanner.ir import DType
from opplanner.support.errors import Error

Attributes = dict[str, Any]


def single(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    out.node(call, operator, inputs, call.outputs, **attributes)


@dataclass(frozen=True)
class Rule:
    """Attributes keep their names unless `renamed`. One that the operator lacks is refused, not dropped."""

    operator: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where ONNX's differ from ours
    as_inputs: Mapping[str, int] = field(default_factory=dict)  # what older opsets give as attributes
    ignored: tuple[str, ...] = ()
    since: int = 1  # before this opset, ONNX's own definition is expanded
    build: Callable[[Assembly, Call, str, list[str], Attributes], None] = single

    def apply(self, out: Assembly, call: Call) -> None:
        inputs, attributes = list(call.inputs), dict(self.defaults)
        for name, attribute in call.attributes.items():
            if name in self.ignored:
                continue
            value = _value(out, call, name, attribute)
            if name in self.as_inputs:
                place = self.as_inputs[name]
                inputs += [""] * (place + 1 - len(inputs))
                inputs[place] = inputs[place] or out.constant(call, name, _array(attribute, value))
            else:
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
    raise bad_attribute(call, name)


def _array(attribute: AttributeProto, value: Any) -> Any:
    kinds = {
        AttributeProto.INT: np.int64,
        AttributeProto.INTS: np.int64,
        AttributeProto.FLOAT: np.float32,
        AttributeProto.FLOATS: np.float32,
    }
    return np.asarray(value, kinds.get(attribute.type))


def bad_attribute(call: Call, name: str) -> Error:
    message = f"{call.op_type} cannot have this value for its attribute {name}."
    return Error("bad-attribute", message, "Give it a value that ONNX allows and that is numeric.")


def constant(out: Assembly, call: Call, _: str, inputs: list[str], attributes: Attributes) -> None:
    if len(attributes) != 1 or len(call.outputs) != 1:
        raise Error("bad-attribute", "A Constant has one value and one output.", "Export the model again.")
    ((name, value),) = attributes.items()
    out.add(Constant(call.outputs[0], _array(call.attributes[name], value)))


def fill(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if len(inputs) == 1:
        inputs.append(out.constant(call, "value", np.zeros((), np.float32)))
    single(out, call, operator, inputs, attributes)


def total(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Sum, from the left, or Mean."""
    if operator == "divide" and inputs:
        count = out.constant(call, "count", np.array(len(inputs)))
        total = reduce(lambda a, b: out.step(call, "add", [a, b]), inputs)
        inputs = [total, out.step(call, "cast_like", [count, inputs[0]])]
    elif len(inputs) > 2:
        inputs = [reduce(lambda a, b: out.step(call, "add", [a, b]), inputs[:-1]), inputs[-1]]
    single(out, call, operator if len(inputs) > 1 else "identity", inputs, attributes)


def softmax(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 13 it works on all the axes from `axis` on, taken as one."""
    if call.opset >= 13 or len(inputs) != 1:
        return single(out, call, operator, inputs, attributes)
    attributes = {"axis": 1} | attributes
    if attributes["axis"] == -1 or (
        (x := out.typed(inputs[0])) is not None and attributes["axis"] == x.rank - 1
    ):
        return single(out, call, operator, inputs, attributes)
    rows = out.values.fresh(f"{call.name}/rows")
    out.node(call, operator, [out.step(call, "flatten", inputs, **attributes)], [rows])
    out.step(call, "reshape", [rows, out.step(call, "shape_of", inputs)], call.outputs, allow_zero=True)
    return None


def reduction(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Constant axes become the attribute, which claims about the axes can read."""
    axes = out.graph.constants.get(inputs[1]) if len(inputs) == 2 else None
    if axes is not None and axes.array.dtype.kind == "i":
        inputs, attributes = inputs[:1], attributes | {"axes": axes.array.ravel().tolist()}
    single(out, call, operator, inputs, attributes)


def squeeze(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """An empty attribute removes every axis of size 1. An empty input removes none."""
    is_empty = "axes" in call.attributes and not call.attributes["axes"].ints
    single(out, call, operator, inputs[:1] if is_empty else inputs, attributes)


def split(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    parts = attributes.pop("num_outputs", None)
    if parts not in (None, len(call.outputs)):
        raise bad_attribute(call, "num_outputs")
    single(
        out, call, operator, inputs, attributes | {"parts": len(call.outputs), "uneven": parts is not None}
    )


def conv(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    kernel = attributes.pop("kernel_shape", None)
    weight = out.graph.constants.get(inputs[1]) if len(inputs) > 1 else None
    if kernel and weight is not None and kernel != list(weight.array.shape[2:]):
        raise bad_attribute(call, "kernel_shape")
    single(out, call, operator, inputs, attributes)


def max_pool(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    order = "column_major" if attributes.pop("storage_order", 0) else "row_major"
    single(out, call, operator, inputs, attributes | {"indices": order if any(call.outputs[1:]) else None})


def layer_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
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


def rms_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """The result has the dtype of the gain, which need not be that of x."""
    if len({x.dtype for name in inputs if (x := out.typed(name)) is not None}) < 2:
        return single(out, call, operator, inputs, attributes)
    unit = out.values.fresh(f"{call.name}/normalized")
    out.node(call, operator, inputs[:1], [unit], **attributes)
    out.step(call, "multiply", [out.step(call, "cast_like", [unit, inputs[1]]), *inputs[1:]], call.outputs)
    return None


def batch_norm(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if attributes.pop("spatial", 1) != 1:
        raise bad_attribute(call, "spatial")
    momentum = np.float32(attributes.pop("momentum", 0.9))
    is_training = attributes.pop("training_mode", 0)
    if not is_training and len(call.outputs) < 2:
        return single(out, call, operator, inputs, attributes)
    if not is_training or len(inputs) != 5 or (x := out.typed(inputs[0])) is None:
        message = "BatchNormalization in training mode needs opset 14, and an input whose rank is known."
        raise Error("unsupported-operator", message, "Export the model for inference.")
    over = {"axes": [axis for axis in range(x.rank) if axis != 1], "keepdims": False}
    wide = out.step(call, "cast", inputs[:1], to="f32") if x.dtype.is_half else inputs[0]
    statistics = [out.step(call, name, [wide], **over) for name in ("reduce_mean", "reduce_variance")]
    out.node(call, operator, [*inputs[:3], *statistics], call.outputs[:1], **attributes)
    for old, new, output in zip(inputs[3:], statistics, call.outputs[1:], strict=False):
        if output:
            kept, taken = (
                out.step(call, "cast_like", [out.constant(call, "share", np.array(share)), new])
                for share in (momentum, 1 - momentum)
            )
            pairs = [out.step(call, "cast_like", [old, new]), kept], [new, taken]
            running = out.step(call, "add", [out.step(call, "multiply", pair) for pair in pairs])
            out.step(call, "cast_like", [running, old], [output])
    return None


def quantize(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """The division has the precision of the step, unless another is asked for."""
    step = out.typed(inputs[1]) if len(inputs) > 1 else None
    precision = attributes.get("precision") or (step.dtype.value if step is not None else None)
    single(out, call, operator, inputs, attributes | {"precision": None if precision == "f32" else precision})


def dropout(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 10 the mask has the dtype of the data."""
    if call.opset >= 10 or not any(call.outputs[1:]):
        return single(out, call, operator, inputs, attributes)
    mask = out.values.fresh(f"{call.name}/mask")
    out.node(call, operator, inputs, [call.outputs[0], mask], **attributes)
    out.step(call, "cast_like", [mask, *inputs], call.outputs[1:])
    return None

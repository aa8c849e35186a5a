"""The nodes and weights of the ONNX graph that is being written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from opplanner.formats.onnx.functions import schema_of
from opplanner.formats.onnx.table import RULES
from opplanner.graph.names import Names
from opplanner.ir import Array, DType


class NotInOpset(Exception):
    """The opset lacks an operator, or the form of it that is needed. The argument names it."""


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def type_name(dtype: DType) -> str:
    """As ONNX's schemas spell it."""
    names = {DType.F32: "float", DType.F64: "double"}
    return f"tensor({names.get(dtype, dtype.numpy.name)})"


class Draft:
    def __init__(self, opset: int, names: Names) -> None:
        self.opset, self.names = opset, names
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.stem = ""  # new parts are named under the node in hand
        self._made: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def constant(self, value: Any, dtype: DType | None = DType.I64) -> str:
        array = np.asarray(value, dtype and dtype.numpy)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self.names.fresh(f"{self.stem}/constant")
            self.constants[self._made[key]] = array
        return self._made[key]

    def step(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and gives its result."""
        name = self.names.fresh(f"{self.stem}/{op_type}")
        self.nodes.append(self.node(op_type, name, inputs, [name], attributes))
        return name

    def cast(self, x: str, dtype: DType) -> str:
        return self.step("Cast", x, to=element_type(dtype))

    def node(
        self, op_type: str, name: str, inputs: Sequence[str], outputs: Sequence[str], given: dict[str, Any]
    ) -> NodeProto:
        """Axes and the like go as an attribute or as an input, whichever the opset has."""
        if (schema := schema_of(op_type, self.opset)) is None:
            raise NotInOpset(op_type)
        operands, attributes = list(inputs), dict(given)
        slots = [slot.name for slot in schema.inputs]
        for key in attributes.keys() - schema.attributes.keys():
            if key not in slots:
                raise NotInOpset(f"{op_type} with {key}")
            operands += [""] * (slots.index(key) + 1 - len(operands))
            operands[slots.index(key)] = self.constant(attributes.pop(key))
        rule = RULES[""].get(op_type)
        for key, place in rule.as_inputs.items() if rule else ():
            if key in schema.attributes and place < len(operands) and operands[place] in self.constants:
                array, operands[place] = self.constants[operands[place]], ""
                is_tensor = schema.attributes[key].type.name == "TENSOR"
                attributes[key] = _tensor(array.reshape(-1)) if is_tensor else array.tolist()
        while operands and not operands[-1]:
            operands.pop()
        if len(operands) > schema.max_input:
            raise NotInOpset(f"{op_type} with {len(operands)} inputs")
        node = helper.make_node(op_type, operands, outputs, name)
        for key, value in sorted(attributes.items()):
            kind = schema.attributes[key].type
            value = float(value) if kind.name == "FLOAT" else value
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind.value))
        return node


def _tensor(array: Array) -> Any:
    return helper.make_tensor("", element_type(DType.of(array)), array.shape, array.tobytes(), raw=True)

"""Writes another party's operator as a formula over ours, each step of which becomes a node."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pydantic
from onnx import AttributeProto, helper

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Rule, bad_attribute
from opplanner.ir import DType, Tensor
from opplanner.shapes import Shape, show_shape
from opplanner.support.errors import Error
from opplanner.support.validation import Model

END = 2**62  # of a slice that runs to the end


@dataclass(frozen=True, eq=False)
class Value:
    steps: Steps
    name: str

    @property
    def typed(self) -> Tensor:
        if (x := self.steps.out.typed(self.name)) is None:
            message = f"{self.steps.call.op_type} needs the shape of {self.name}, which only a run can tell."
            raise Error("run-time-shape", message, "Give the sizes and axes before it as constants.")
        return x

    @property
    def dtype(self) -> DType:
        return self.typed.dtype

    @property
    def shape(self) -> Shape:
        return self.typed.shape

    @property
    def rank(self) -> int:
        return self.typed.rank

    def of_rank(self, *ranks: int) -> Value:
        if self.rank not in ranks:
            message = f"{self.steps.call.op_type} cannot take {self.name} of shape {show_shape(self.shape)}."
            raise Error("shape-mismatch", message, f"Give it {' or '.join(map(str, ranks))} axes.")
        return self

    def width(self, axis: int = -1) -> int:
        """A size that must be the same in every run."""
        if not isinstance(size := self.shape[self.typed.axis(axis)], int):
            raise self.steps.unsupported(f"a size that varies, {size}, on axis {axis} of {self.name}")
        return size

    def size(self, axis: int) -> Value:
        """As an i64 tensor of one element."""
        return self.steps("shape_of", self, start=axis, end=axis + 1 or None)

    def positions(self, axis: int) -> Value:
        return self.steps("arange", 0, self.size(axis), 1)

    def cast(self, dtype: DType) -> Value:
        return self if self.dtype is dtype else self.steps("cast", self, to=dtype.value)

    def widened(self) -> Value:
        x = self.steps.out.typed(self.name)
        return self.cast(DType.F32) if x is not None and x.dtype.is_half else self

    def reshape(self, *sizes: int | Value) -> Value:
        """As in ONNX, 0 keeps a size and -1 takes what is left."""
        if all(isinstance(size, int) for size in sizes):
            return self.steps("reshape", self, sizes)
        parts = [[size] if isinstance(size, int) else size for size in sizes]
        return self.steps("reshape", self, self.steps("concat", *parts))

    def transpose(self, *perm: int) -> Value:
        return self.steps("transpose", self, perm=list(perm))

    def unsqueeze(self, *axes: int) -> Value:
        return self.steps("unsqueeze", self, axes)

    def cut(self, start: int, end: int = END, axis: int = -1, step: int = 1) -> Value:
        return self.steps("slice", self, [start], [end], [axis], [step])

    def plus(self, other: Value | None) -> Value:
        return self if other is None else self + other

    def times(self, factor: float) -> Value:
        return self if factor == 1 else self * float(factor)

    def __add__(self, other: Any) -> Value:
        return self.steps("add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self.steps("subtract", self, other)

    def __mul__(self, other: Any) -> Value:
        return self.steps("multiply", self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.steps("divide", self, other)

    def __matmul__(self, other: Any) -> Value:
        return self.steps("matmul", self, other)

    def __lt__(self, other: Any) -> Value:
        return self.steps("less", self, other)

    def __gt__(self, other: Any) -> Value:
        return self.steps("greater", self, other)

    def __and__(self, other: Value) -> Value:
        return self.steps("logical_and", self, other)

    def __invert__(self) -> Value:
        return self.steps("logical_not", self)


class Steps:
    """Call it with an operator's name. Among the inputs, whole numbers are i64 and other numbers f32."""

    def __init__(self, out: Assembly, call: Call, main: str = "") -> None:
        self.out, self.call, self._main = out, call, main
        self._is_named = False

    def __call__(self, operator: str, /, *inputs: Any, **attributes: Any) -> Value:
        result = self.out.values.fresh(f"{self.call.name}/{operator}")
        self._add(operator, list(map(self._name_of, inputs)), result, attributes, operator == self._main)
        return Value(self, result)

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(value, dtype and dtype.numpy)
        if dtype is None and not isinstance(value, np.ndarray) and array.dtype.kind == "f":
            array = array.astype(np.float32 if array.size else np.int64)
        return Value(self, self.out.constant(self.call, "constant", array))

    def wants(self, place: int) -> bool:
        return any(self.call.outputs[place : place + 1])

    def unsupported(self, what: str, fix: str = "Export the model without that.") -> Error:
        return Error("unsupported-operator", f"{self.call.label} is not supported with {what}.", fix)

    def refuse(self, **options: Any) -> None:
        """Inputs and attributes that are not supported, should any be given."""
        for name, value in options.items():
            if value:
                raise self.unsupported(name)

    def invalid(self, problem: str) -> Error:
        return Error("bad-attribute", f"In {self.call.op_type}, {problem}.", "Export the model again.")

    def finish(self, results: Sequence[Value | None], half: DType | None = None) -> None:
        """Give the results the names of the call's outputs, and round those in f32 to `half`."""
        for place, name in enumerate(self.call.outputs):
            if not name:
                continue
            if place >= len(results) or (result := results[place]) is None:
                raise self.unsupported(f"its output {name}")
            if half and result.dtype is DType.F32:
                self._add("cast", [result.name], name, {"to": half.value}, is_main=True)
            else:
                self._add("identity", [result.name], name, {}, is_main=True)

    def _add(
        self, operator: str, inputs: list[str], result: str, attributes: dict[str, Any], is_main: bool
    ) -> None:
        if is_main and not self._is_named:
            self._is_named = True
            self.out.node(self.call, operator, inputs, [result], **attributes)
        else:
            self.out.step(self.call, operator, inputs, [result], **attributes)

    def _name_of(self, x: Any) -> str:
        return "" if x is None else x.name if isinstance(x, Value) else self.constant(x).name


Formula = Callable[..., Value | Sequence[Value | None]]


@dataclass(frozen=True)
class Composed(Rule):
    """After the `Steps`, a formula takes the node's inputs, and then its attributes by keyword.

    Half floats are computed in f32 and rounded once, except that the inputs called `stored` come as they are.
    The first step of the kind `operator` gets the node's name, and other steps are named under it.
    """

    formula: Formula = field(kw_only=True)
    stored: tuple[str, ...] = ()
    rounds: bool = True  # False where the results do not have the inputs' dtype

    def apply(self, out: Assembly, call: Call) -> None:
        steps = Steps(out, call, self.operator)
        parameters, attributes, takes_others = _signature_of(self.formula)
        given = {
            name: _decoded(out, call, name, attribute)
            for name, attribute in call.attributes.items()
            if name not in self.ignored
        }
        others = {
            name: given.pop(name) for name in [*given] if takes_others and name not in attributes.model_fields
        }
        known = dict(attributes.parse(given, "bad-attribute"))
        inputs = [
            (Value(steps, name) if parameter in self.stored else Value(steps, name).widened())
            if name
            else None
            for parameter, name in _matched(call, parameters)
        ]
        results = self.formula(steps, *inputs, **known, **others)
        typed = (out.typed(name) for name in call.inputs if name)
        first = next((x.dtype for x in typed if x is not None and x.dtype.is_float), DType.F32)
        steps.finish(
            [results] if isinstance(results, Value) else results,
            first if first.is_half and self.rounds else None,
        )


def composed(main: str, formula: Formula, **options: Any) -> Rule:
    return Composed(main, formula=formula, **options)


@lru_cache(256)
def _signature_of(formula: Formula) -> tuple[list[inspect.Parameter], type[Model], bool]:
    _, *parameters = inspect.signature(formula, eval_str=True).parameters.values()
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind is p.KEYWORD_ONLY
    }
    inputs = [p for p in parameters if Value in (p.annotation, *typing.get_args(p.annotation))]
    takes_others = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return inputs, pydantic.create_model(formula.__name__, __base__=Model, **fields), takes_others


def _matched(call: Call, parameters: list[inspect.Parameter]) -> list[tuple[str, str]]:
    """Each parameter with the name of its value, which is empty for an optional one that is absent."""
    rest, pairs = list(call.inputs), []
    for parameter in parameters:
        count = max(len(rest), 1) if parameter.kind is parameter.VAR_POSITIONAL else 1
        for _ in range(count):
            name = rest.pop(0) if rest else ""
            if not name and parameter.annotation is Value:
                raise Error("bad-inputs", f"{call.label} needs the input {parameter.name}.", "Add it.")
            pairs.append((parameter.name, name))
    if any(rest):
        message = f"{call.label} is supported with at most {len(parameters)} inputs."
        raise Error("unsupported-operator", message, "Export the model without the others.")
    return pairs


def _decoded(out: Assembly, call: Call, name: str, attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR:
            return out.tensors.array(attribute.t, call.name)
        case AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOAT | AttributeProto.FLOATS if (
            not attribute.ref_attr_name
        ):
            return helper.get_attribute_value(attribute)
    raise bad_attribute(call, name)

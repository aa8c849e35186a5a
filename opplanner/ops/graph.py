"""The graph that the builder, YAML files and ONNX files all give."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from opplanner.claims.spec import Spec
from opplanner.errors import Error
from opplanner.ir import Builder, DType, Tensor
from opplanner.ops.expansion import Expansion
from opplanner.ops.nodes import Constant, Input, Node
from opplanner.ops.operator import Operator, find_operator
from opplanner.ops.order import in_order

MAX_NODES = 2_000_000


class Graph:
    """Named inputs and constants, nodes that apply operators to them, and named outputs."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: dict[str, Input] = {}
        self.constants: dict[str, Constant] = {}
        self.nodes: dict[str, Node] = {}  # in any order
        self.outputs: dict[str, str] = {}  # the value behind each output
        self.spec = Spec()  # what `check` and `plan` start from
        self._values: set[str] = set()
        self._typed: Expansion | None = None

    def input(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int | str],
        *,
        range: tuple[float, float] | None = None,
        scale: int = 1,
        finite: bool = True,
    ) -> Value:
        """Declare an input. A string in `shape` names a size, and `range` is in stored units."""
        if isinstance(shape, str) or not isinstance(shape, Iterable) or not all(map(_is_size, shape)):
            message = f"The shape of {name} cannot be {shape!r}."
            raise Error("bad-graph", message, "Give a list of sizes from 0 and names, as in ['batch', 384].")
        sizes = tuple(size if isinstance(size, str) else int(size) for size in shape)
        ends = None if range is None else Spec.of({"ranges": {name: range}}).ranges[name]
        self._add(Input(name, DType.parse(dtype), sizes, ends, scale, finite))
        return Value(self, name)

    def constant(self, name: str, value: Any, dtype: str | None = None, *, scale: int = 1) -> Value:
        """Add a copy of `value`, in stored units. Python floats become f32 unless `dtype` says otherwise."""
        try:
            array = np.array(value)
            plain = array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic)
            stored = DType.parse(dtype) if dtype else DType.F32 if plain else DType.of(array)
            with np.errstate(over="raise", invalid="raise"):
                converted = array.astype(stored.numpy)
            if not stored.is_float and not np.array_equal(converted, array):
                raise ValueError
        except (ValueError, TypeError, ArithmeticError):
            message = f"The constant {name} is no rectangular array of {dtype or 'numeric'} values."
            raise Error("type-mismatch", message, "Give numbers that its dtype can hold.") from None
        converted.flags.writeable = False  # what is proved rests on it
        self._add(Constant(name, converted, scale))
        return Value(self, name)

    def output(self, name: str, value: Value) -> None:
        if name in self.outputs or (name in self._values and name != self._own(value)):
            raise Error("duplicate-name", f"The name {name!r} is taken.", "Give the output another name.")
        self.outputs[name] = self._own(value)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as YAML or JSON, by the suffix of `path`, for `load` to open."""
        from opplanner.formats.graph_file import save_graph

        save_graph(self, path)

    def _repr_html_(self) -> str:
        from opplanner.report.notebook import graph_html

        return graph_html(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes, {list(self.inputs)} -> {list(self.outputs)}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_typed": None}

    # The rest serves readers and transforms inside the package.

    def _add(self, part: Input | Constant | Node) -> None:
        """Nodes may come in any order: they are typed when the graph is planned."""
        names = [name for name in part.outputs if name] if isinstance(part, Node) else [part.name]
        place = None if isinstance(part, Constant) else part.place
        for name in names:
            if not isinstance(name, str) or not name:
                raise Error(
                    "bad-graph", f"A value cannot be called {name!r}.", "Name it by a string.", place=place
                )
            if name in self._values or names.count(name) > 1 or self.outputs.get(name, name) != name:
                raise Error(
                    "duplicate-name", f"The name {name!r} is taken.", "Rename one of them.", place=place
                )
        if isinstance(part, Node):
            if part.name in self.nodes:
                raise Error("duplicate-name", "Two nodes have this name.", "Rename one.", part.name, place)
            if len(self.nodes) >= MAX_NODES:
                raise Error("limit-exceeded", f"The graph has more than {MAX_NODES} nodes.", "Split it.")
            self.nodes[part.name] = part
            self._typed = None
        elif isinstance(part, Input):
            _check_scale(part.name, part.scale, part.dtype, place)
            self.inputs[part.name] = part
            if self._typed:
                self._typed.add_input(part)
        else:
            _check_scale(part.name, part.scale, DType.of(part.array), place)
            self.constants[part.name] = part
            if self._typed:
                self._typed.add_constant(part)
        self._values.update(names)

    def _copy(self) -> Graph:
        copy = Graph(self.name)
        copy.inputs, copy.constants, copy.nodes = dict(self.inputs), dict(self.constants), dict(self.nodes)
        copy.outputs, copy.spec, copy._values = dict(self.outputs), self.spec, set(self._values)
        return copy

    def _expanded(
        self, builder: Builder, wanted: Iterable[str], sizes: Mapping[str, int] | None = None
    ) -> Expansion:
        """The nodes that the `wanted` values need, as primitives."""
        nodes = in_order(list(self.nodes.values()), {*self.inputs, *self.constants}, wanted)
        expansion = Expansion(builder)
        for source in self.inputs.values():
            expansion.add_input(source, sizes)
        for constant in self.constants.values():
            expansion.add_constant(constant)
        for node in nodes:
            expansion.add_node(node)
        return expansion

    def _types(self) -> Expansion:
        """Kept up to date by the builder, so that an ill-typed node is refused at the line that makes it."""
        if self._typed is None:
            self._typed = self._expanded(Builder(), self._values)
        return self._typed

    def _apply(
        self, operator: Operator, operands: Sequence[Any], attributes: Mapping[str, Any], name: str | None
    ) -> Value | tuple[Value, ...]:
        typed = self._types()
        last = len(operator.inputs) - 1
        parameters = [operator.inputs[min(place, last)].name for place in range(len(operands))]
        data = operator.scaled if operator.scaled and operator.scaled != "own" else parameters
        peers = (x for x, p in zip(operands, parameters, strict=True) if p in data and isinstance(x, Value))
        like = next((typed.values.get(x.name) for x in peers), None)
        inputs = tuple(
            "" if x is None else self._operand(x, like if p in data else None, operator.scaled != "own")
            for x, p in zip(operands, parameters, strict=True)
        )
        name = name or self._fresh(operator.name)
        count = operator.results(attributes)
        outputs = (name,) if count == 1 else tuple(f"{name}:{place}" for place in range(count))
        node = Node(name, operator, inputs, outputs, attributes)
        self._add(node)
        try:
            typed.add_node(node)
        except Error:
            del self.nodes[name]
            self._values -= set(outputs)
            raise
        self._typed = typed
        return Value(self, name) if count == 1 else tuple(Value(self, output) for output in outputs)

    def _operand(self, operand: Any, like: Tensor | None, shares_scale: bool) -> str:
        """A plain number is a real value of the dtype of `like`; an array or a list keeps its own dtype."""
        if isinstance(operand, Value):
            return self._own(operand)
        name = self._fresh("constant")
        if like is None or not isinstance(operand, int | float) or like.dtype is DType.BOOL:
            return self.constant(
                name, operand, "i64" if isinstance(operand, list) and not operand else None
            ).name
        if like.scale == 1 or not abs(operand) < math.inf:
            return self.constant(name, operand, like.dtype).name
        real = Fraction(str(operand))
        scale = like.scale if shares_scale or (real * like.scale).denominator == 1 != real.denominator else 1
        if (real * scale).denominator != 1:
            message = f"{operand} is no multiple of 1/{like.scale}."
            raise Error(
                "scale-mismatch", message, "Rescale the value, or make the number with Graph.constant."
            )
        return self.constant(name, int(real * scale), like.dtype, scale=scale).name

    def _fresh(self, stem: str) -> str:
        number = len(self._values)
        while (name := f"{stem}_{number}") in self._values or name in self.nodes or name in self.outputs:
            number += 1
        return name

    def _own(self, value: Value) -> str:
        if not isinstance(value, Value) or value.graph is not self:
            message = f"{value!r} is not a value of the graph {self.name!r}."
            raise Error(
                "dangling-value", message, "Use what this graph's input, constant or an operator gave."
            )
        return value.name


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph that is being built."""

    graph: Graph
    name: str

    __array_ufunc__ = None

    @property
    def dtype(self) -> str:
        return self._tensor().dtype.value

    @property
    def shape(self) -> tuple[int | str, ...]:
        return tuple(size if isinstance(size, int) else str(size) for size in self._tensor().shape)

    @property
    def scale(self) -> int:
        return self._tensor().scale

    def __add__(self, other: Any) -> Value:
        return _call("add", self, other)

    def __radd__(self, other: Any) -> Value:
        return _call("add", other, self)

    def __sub__(self, other: Any) -> Value:
        return _call("subtract", self, other)

    def __rsub__(self, other: Any) -> Value:
        return _call("subtract", other, self)

    def __mul__(self, other: Any) -> Value:
        return _call("multiply", self, other)

    def __rmul__(self, other: Any) -> Value:
        return _call("multiply", other, self)

    def __truediv__(self, other: Any) -> Value:
        return _call("divide", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return _call("divide", other, self)

    def __matmul__(self, other: Any) -> Value:
        return _call("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Value:
        return _call("matmul", other, self)

    def __neg__(self) -> Value:
        return _call("negate", self)

    def __repr__(self) -> str:
        return f"<Value {self.name!r}>"

    def _tensor(self) -> Tensor:
        values = self.graph._types().values
        if self.name not in values:
            message = f"Only a run can tell the shape of {self.name}."
            raise Error("run-time-shape", message, "Give sizes and axes as constants.")
        return values[self.name]


def _call(operator: str, *operands: Any) -> Value:
    result: Value = find_operator(operator)(*operands)
    return result


def _is_size(size: Any) -> bool:
    return bool(size) if isinstance(size, str) else isinstance(size, int | np.integer) and int(size) >= 0


def _check_scale(name: str, scale: Any, dtype: DType, place: str | None) -> None:
    if (
        not isinstance(scale, int)
        or not 1 <= scale <= DType.I64.highest
        or (scale != 1 and dtype is not DType.I64)
    ):
        message = f"{name} is {dtype} and cannot have the scale {scale!r}."
        raise Error("scale-mismatch", message, "Only i64 takes a scale: a whole number from 1.", place=place)

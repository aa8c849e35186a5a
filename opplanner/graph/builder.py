"""Builds a graph from Python, one `Value` at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from opplanner.claims.spec import Spec
from opplanner.graph.declared_shapes import shape_from_python
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node, result_names
from opplanner.graph.numpy_forms import has_named_size, other_readings
from opplanner.graph.operator import Operator, find_operator
from opplanner.ir import Array, DType, Tensor
from opplanner.ir.conversion import as_array, converted, dtype_for, overflowed
from opplanner.ir.subscripts import subscripts
from opplanner.support.errors import Error, did_you_mean
from opplanner.support.places import caller


class GraphBuilder:
    """All of the public `Graph` but saving and display, which lie in higher layers."""

    def __init__(self, name: str = "graph") -> None:
        self._contents = NodeGraph(name)

    @classmethod
    def _wrapping(cls, graph: NodeGraph) -> Self:
        builder = cls()
        builder._contents = graph
        return builder

    @property
    def name(self) -> str:
        return self._contents.name

    @property
    def inputs(self) -> dict[str, Value]:
        return {name: Value(self, name) for name in self._contents.inputs}

    @property
    def outputs(self) -> dict[str, Value]:
        return {name: Value(self, source) for name, source in self._contents.outputs.items()}

    @property
    def constants(self) -> dict[str, Array]:
        """Read-only, in stored units."""
        return {name: np.broadcast_to(x.array, x.array.shape) for name, x in self._contents.constants.items()}

    def input(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int | str | None],
        *,
        range: tuple[Any, Any] | None = None,
        scale: int = 1,
        finite: bool = True,
    ) -> Value:
        """Declare an input. A string or None in `shape` is a size that varies. `range` is in stored units."""
        sizes = shape_from_python(name, shape, self._contents.inputs)
        ends = None if range is None else Spec.of({"ranges": {name: range}}).ranges[name]
        self._contents.add(Input(name, DType.parse(dtype), sizes, ends, scale, finite, caller()))
        return Value(self, name)

    def constant(self, name: str, value: Any, dtype: str | None = None, *, scale: int = 1) -> Value:
        """Add a copy of `value`, in stored units. Python floats become f32 unless `dtype` says otherwise."""
        try:
            array = as_array(value)
            stored = converted(array, DType.parse(dtype) if dtype else dtype_for(value))
            if overflowed(array, stored):
                raise ValueError
        except (ValueError, TypeError, ArithmeticError):
            message = f"The constant {name} is no rectangular array of {dtype or 'numeric'} values."
            raise Error("type-mismatch", message, "Give numbers that its dtype can hold.") from None
        stored.flags.writeable = False  # what is proved rests on it
        self._contents.add(Constant(name, stored, scale))
        return Value(self, name)

    def output(self, name: str, value: Value) -> None:
        if not isinstance(name, str) or not name:
            raise Error("bad-graph", f"An output cannot be called {name!r}.", "Call output(name, value).")
        if name in self._contents.outputs or (name in self._contents.values and name != self._own(value)):
            raise Error("duplicate-name", f"The name {name!r} is taken.", "Give the output another name.")
        self._contents.outputs[name] = self._own(value)

    def __repr__(self) -> str:
        count = len(self._contents.nodes)
        return f"<Graph {self.name!r}: {count} nodes, {list(self.inputs)} -> {list(self.outputs)}>"

    def _apply(
        self, operator: Operator, operands: Sequence[Any], attributes: Mapping[str, Any], name: str | None
    ) -> Value | tuple[Value, ...]:
        typed = self._contents.types()
        data = operator.data_among(operands)
        values = (x for x, is_data in zip(operands, data, strict=True) if is_data and isinstance(x, Value))
        like = next((typed.values.get(x.name) for x in values), None)
        operands = [
            self._sizes(x, operands, like if is_data else None) if has_named_size(x) else x
            for x, is_data in zip(operands, data, strict=True)
        ]
        try:
            return self._add_node(operator, list(zip(operands, data, strict=True)), like, attributes, name)
        except Error as error:
            again = other_readings(operands, like is not None and like.dtype.is_integer)
            if error.code != "type-mismatch" or again is None:
                raise
            with suppress(Error):
                return self._add_node(operator, list(zip(again, data, strict=True)), like, attributes, name)
            raise

    def _add_node(
        self,
        operator: Operator,
        roles: Sequence[tuple[Any, bool]],
        like: Tensor | None,
        attributes: Mapping[str, Any],
        name: str | None,
    ) -> Value | tuple[Value, ...]:
        inputs = tuple(
            "" if x is None else self._operand(x, like if is_data else None, operator.scaled != "own")
            for x, is_data in roles
        )
        name = name or self._fresh(operator.name)
        outputs = result_names(name, operator.results(attributes))
        self._contents.add_typed(Node(name, operator, inputs, outputs, attributes, caller()))
        return Value(self, name) if len(outputs) == 1 else tuple(Value(self, output) for output in outputs)

    def _sizes(self, given: Any, others: Sequence[Any], like: Tensor | None) -> Value:
        """A named size in the dtype of `like`, or a list of sizes as i64. `Value.shape` gives such names."""
        if isinstance(given, list | tuple):
            parts = (self._sizes(x, others, None)[None] if isinstance(x, str) else [x] for x in given)
            return _call("concat", *parts, axis=0)
        holders = [*(x for x in others if isinstance(x, Value)), *self.inputs.values()]
        for holder in (x for x in holders if given in x.shape):
            size = _call("shape_of", holder)[holder.shape.index(given)]
            return size.astype(like.dtype) if like is not None and like.dtype.is_float else size
        known = [size for x in holders for size in x.shape if isinstance(size, str)]
        raise Error("unknown-name", f"The graph has no size called {given!r}.", did_you_mean(given, known))

    def _operand(self, operand: Any, like: Tensor | None, shares_scale: bool) -> str:
        """A plain number is a real value of the dtype of `like`; an array or a list keeps its own dtype."""
        if isinstance(operand, Value):
            return self._own(operand)
        name = self._fresh("constant")
        if like is None or not isinstance(operand, int | float) or like.dtype is DType.BOOL:
            return self.constant(name, operand).name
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
        number = len(self._contents.values)
        while (
            (name := f"{stem}_{number}") in self._contents.values
            or name in self._contents.nodes
            or name in self._contents.outputs
        ):
            number += 1
        return name

    def _own(self, value: Value) -> str:
        if not isinstance(value, Value) or value.graph is not self:
            message = f"{value!r} is not a value of the graph {self.name!r}."
            raise Error(
                "dangling-value", message, "Use what this graph's input, constant or an operator gave."
            )
        return value.name


def _binary(operator: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda x, other: _call(operator, other, x) if reflected else _call(operator, x, other)


def _reduction(operator: str) -> Callable[..., Value]:
    def method(x: Value, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return _call(operator, x, axes=axis, keepdims=keepdims)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph that is being built."""

    graph: GraphBuilder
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

    @property
    def ndim(self) -> int:
        return self._tensor().rank

    @property
    def T(self) -> Value:
        return _call("transpose", self)

    def reshape(self, *shape: Any) -> Value:
        """Takes sizes, or one list of them. A size may be named, and one may be -1."""
        is_one_list = len(shape) == 1 and isinstance(shape[0], list | tuple | np.ndarray | Value)
        return _call("reshape", self, shape[0] if is_one_list else list(shape))

    def astype(self, dtype: Any) -> Value:
        return _call("cast", self, to=DType.parse(dtype if isinstance(dtype, str) else np.dtype(dtype).name))

    sum = _reduction("reduce_sum")
    mean = _reduction("reduce_mean")
    max = _reduction("reduce_max")
    min = _reduction("reduce_min")
    prod = _reduction("reduce_prod")
    var = _reduction("reduce_variance")

    __add__ = _binary("add")
    __radd__ = _binary("add", reflected=True)
    __sub__ = _binary("subtract")
    __rsub__ = _binary("subtract", reflected=True)
    __mul__ = _binary("multiply")
    __rmul__ = _binary("multiply", reflected=True)
    __truediv__ = _binary("divide")
    __rtruediv__ = _binary("divide", reflected=True)
    __matmul__ = _binary("matmul")
    __rmatmul__ = _binary("matmul", reflected=True)

    def __neg__(self) -> Value:
        return _call("negate", self)

    def __abs__(self) -> Value:
        return _call("abs", self)

    __pow__ = _binary("power")
    __rpow__ = _binary("power", reflected=True)
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return _call("equal", self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return ~_call("equal", self, other)

    __hash__ = object.__hash__

    __and__ = _binary("logical_and")
    __or__ = _binary("logical_or")
    __xor__ = _binary("logical_xor")

    def __invert__(self) -> Value:
        return _call("logical_not", self)

    def __bool__(self) -> bool:
        message = f"{self.name} has no truth value while the graph is being built."
        raise Error(
            "bad-usage", message, "Use ops.where(condition, a, b) for if, and & | ~ for and, or, not."
        )

    def __getitem__(self, key: Any) -> Value:
        y = self
        for axis, cut in subscripts(key, self._tensor().rank):
            if cut is None:
                y = _call("unsqueeze", y, [axis])
            elif isinstance(cut, tuple):
                start, end, step = cut
                y = _call("slice", y, [start], [end], [axis], [step])
            else:
                y = _call("gather", y, cut, axis)
        return y

    __iter__ = None  # or Python would index for ever

    def __repr__(self) -> str:
        return f"<Value {self.name!r}>"

    def _tensor(self) -> Tensor:
        typed = self.graph._contents.types()
        if self.name not in typed.values:
            raise self.graph._contents.run_time_shape(self.name, typed.deferred)
        return typed.values[self.name]


def contents(graph: GraphBuilder) -> NodeGraph:
    if not isinstance(graph, GraphBuilder):
        message = f"A Graph is expected, not a {type(graph).__name__}."
        raise Error("bad-usage", message, "Open a file with opplanner.load(path) first.")
    return graph._contents


def as_builder(graph: NodeGraph) -> GraphBuilder:
    return GraphBuilder._wrapping(graph)


def _call(operator: str, *operands: Any, **attributes: Any) -> Value:
    result: Value = find_operator(operator)(*operands, **attributes)
    return result

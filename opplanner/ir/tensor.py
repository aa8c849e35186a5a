"""The value that operator definitions compute with. Each method emits primitives and infers their types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opplanner.ir import layout, reductions
from opplanner.ir.broadcasting import common_shape
from opplanner.ir.builder import Builder
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.emission import beside, emit, require_one_dtype
from opplanner.ir.primitives import Prim, ResultKind, Var
from opplanner.ir.reductions import accumulator, reduce_along
from opplanner.ir.subscripts import subscripted
from opplanner.shapes import Shape, Size, Sym, element_count, show_shape
from opplanner.support.errors import Error

Operand: TypeAlias = "Tensor | float | Sym"
"""A number or a size takes the dtype of the tensor beside it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its members are public. What only this package may do with a tensor is a function beside it."""

    _builder: Builder
    _var: Var
    _scale: int | None = None  # set on an operator's inputs, and by `with_scale` on its results

    __array_ufunc__ = None

    @property
    def dtype(self) -> DType:
        return self._var.dtype

    @property
    def shape(self) -> Shape:
        return self._var.shape

    @property
    def rank(self) -> int:
        return len(self._var.shape)

    @property
    def scale(self) -> int:
        """Real value = stored / scale."""
        return self._scale or 1

    def with_scale(self, scale: int) -> Tensor:
        self.dtype.check_scale(scale, "The tensor")
        return replace(self, _scale=scale)

    def __bool__(self) -> bool:
        message = "A tensor has no truth value while an operator is being defined."
        raise Error("bad-operator", message, "Use ops.where(condition, a, b) in place of an if.")

    # New tensors in the same program.

    def constant(self, value: Any, dtype: str | None = None) -> Tensor:
        """A number, size or array as a tensor of `dtype`, by default this tensor's."""
        wanted = DType.parse(dtype or self.dtype)
        if isinstance(value, Sym):
            return beside(self, self._builder.sizes(np.array(value, object))).cast(wanted)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                array = np.array(value, wanted.numpy)
            is_number = value is not None and not isinstance(value, str)  # NumPy makes floats of both
            if not is_number or not (wanted.is_float or np.array_equal(array, value)):
                raise ValueError
        except (ValueError, TypeError, OverflowError):
            message = f"{repr(value)[:80]} is not a value of {wanted}."
            raise Error("type-mismatch", message, "Use a wider dtype or a float.") from None
        if wanted.is_float and (exact := _before_loss(value, array)) is not None:
            return beside(self, self._builder.constant(exact)).cast(DType.F64).cast(wanted)
        return beside(self, self._builder.constant(array))

    def iota(self, shape: Sequence[Size], axis: int = 0) -> Tensor:
        """An i64 tensor of `shape` that holds each element's index along `axis`."""
        line = beside(self, self._builder.emit(Prim.IOTA, (), DType.I64, (shape[axis],)))
        upright = [size if place == axis % len(shape) else 1 for place, size in enumerate(shape)]
        return line.reshape(upright).broadcast(shape)

    # Pointwise.

    def cast(self, dtype: str) -> Tensor:
        var, dtype = self._var, DType.parse(dtype)
        if dtype is var.dtype:
            return beside(self, var)
        if var.prim is Prim.CAST and dtype is var.operands[0].dtype and var.dtype.holds(dtype):
            return beside(self, var.operands[0])
        if (dtype.is_half or var.dtype.is_half) and DType.F32 not in (dtype, var.dtype):
            return self.cast(DType.F32).cast(dtype)
        return emit(self, Prim.CAST, self.shape, dtype=dtype)

    def __add__(self, other: Operand) -> Tensor:
        return pointwise(Prim.ADD, self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return pointwise(Prim.SUB, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return pointwise(Prim.MUL, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers truncate."""
        return pointwise(Prim.DIV, self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return pointwise(Prim.FLOOR_DIV, self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return pointwise(Prim.FLOOR_MOD, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Tensor:
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> Tensor:
        return self.constant(other) / self

    def __neg__(self) -> Tensor:
        return pointwise(Prim.NEG, self)

    def __abs__(self) -> Tensor:
        return pointwise(Prim.ABS, self)

    def __and__(self, other: Operand) -> Tensor:
        return pointwise(Prim.AND, self, other)

    def __or__(self, other: Operand) -> Tensor:
        return pointwise(Prim.OR, self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return pointwise(Prim.XOR, self, other)

    def __invert__(self) -> Tensor:
        return pointwise(Prim.NOT, self)

    def __lshift__(self, other: Operand) -> Tensor:
        return pointwise(Prim.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return pointwise(Prim.SHIFT_RIGHT, self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return pointwise(Prim.LT, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return pointwise(Prim.LE, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self._operand(other) < self

    def __ge__(self, other: Operand) -> Tensor:
        return self._operand(other) <= self

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return pointwise(Prim.EQ, self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~pointwise(Prim.EQ, self, other)

    __hash__ = object.__hash__

    def minimum(self, other: Operand) -> Tensor:
        return pointwise(Prim.MIN, self, other)

    def maximum(self, other: Operand) -> Tensor:
        return pointwise(Prim.MAX, self, other)

    def is_nan(self) -> Tensor:
        return pointwise(Prim.IS_NAN, self)

    def sqrt(self) -> Tensor:
        return pointwise(Prim.SQRT, self)

    def exp(self) -> Tensor:
        return pointwise(Prim.EXP, self)

    def log(self) -> Tensor:
        return pointwise(Prim.LOG, self)

    def tanh(self) -> Tensor:
        return pointwise(Prim.TANH, self)

    def erf(self) -> Tensor:
        return pointwise(Prim.ERF, self)

    def sigmoid(self) -> Tensor:
        return pointwise(Prim.SIGMOID, self)

    # Along axes. None means all axes, and reduced axes stay with size 1.

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            fix = f"Use an axis from {-self.rank} to {self.rank - 1}." if self.rank else "Give it one."
            raise Error("axis-out-of-range", f"Shape {show_shape(self.shape)} has no axis {axis}.", fix)
        return axis % self.rank

    def axes(self, axes: int | Iterable[int] | None) -> list[int]:
        """The distinct axes, counted from the front and sorted."""
        if axes is None:
            return list(range(self.rank))
        return sorted({self.axis(axis) for axis in ([axes] if isinstance(axes, int) else axes)})

    def count(self, axes: int | Iterable[int] | None = None) -> Size:
        """How many elements a reduction along `axes` takes in."""
        return element_count(self.shape[axis] for axis in self.axes(axes))

    def sum(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return reduce_along(Prim.REDUCE_SUM, accumulator(self), axes).cast(self.dtype)

    def mean(self, axes: int | Iterable[int] | None = None) -> Tensor:
        """Floats are divided in f64 and rounded once; integers truncate. The mean of nothing is 0."""
        axes = self.axes(axes)
        total = reduce_along(Prim.REDUCE_SUM, accumulator(self), axes)
        return (total / self._builder.bounds.maximum(self.count(axes), 1)).cast(self.dtype)

    def max(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return reduce_along(Prim.REDUCE_MAX, self, axes)

    def min(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return reduce_along(Prim.REDUCE_MIN, self, axes)

    def cumsum(self, axis: int) -> Tensor:
        return emit(accumulator(self), Prim.CUMSUM, self.shape, axis=self.axis(axis)).cast(self.dtype)

    __matmul__ = reductions.matmul

    # Moving data.

    reshape = layout.reshape
    unsqueeze = layout.unsqueeze
    squeeze = layout.squeeze
    transpose = layout.transpose
    move_axis = layout.move_axis
    broadcast = layout.broadcast
    take = layout.take
    __getitem__ = subscripted
    __iter__ = None  # or Python would index until it failed

    def _operand(self, other: Operand) -> Tensor:
        return other if isinstance(other, Tensor) else self.constant(other)


def _before_loss(value: Any, stored: Array) -> Array | None:
    """`value`, if `stored` overflows, underflows or rounds an integer. Analyses must see that as a cast."""
    given = np.asarray(value)
    if given.dtype.kind in "iu":
        return given if stored.astype(np.float64).tolist() != given.tolist() else None
    given, size = given.astype(np.float64), abs(stored.astype(np.float64))
    dtype = DType.of(stored)
    is_extreme = (size > dtype.highest) | (size < dtype.smallest_subnormal * 2 ** (dtype.precision - 1))
    return given if (is_extreme & (size != abs(given))).any() else None


def pointwise(prim: Prim, x: Tensor, *others: Operand) -> Tensor:
    """Any pointwise primitive but CAST and SELECT, with broadcasting."""
    first, *rest = aligned(x, *others)
    dtype = DType.BOOL if prim.result is ResultKind.BOOL else x.dtype
    return emit(first, prim, first.shape, *rest, dtype=dtype)


def aligned(first: Tensor, *others: Operand) -> list[Tensor]:
    """Operands of one dtype, broadcast to one shape."""
    tensors = [first, *map(first._operand, others)]
    require_one_dtype(tensors)
    shape = common_shape(first._builder, [x.shape for x in tensors])
    return [x.broadcast(shape) for x in tensors]


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. One of the two must be a tensor, to give the dtype."""
    like = a if isinstance(a, Tensor) else b
    if condition.dtype is not DType.BOOL or not isinstance(like, Tensor):
        message = "A selection takes a bool condition and at least one tensor."
        raise Error("type-mismatch", message, "Make the condition by a comparison, or cast it to bool.")
    tensors = [condition, like._operand(a), like._operand(b)]
    require_one_dtype(tensors[1:])
    shape = common_shape(like._builder, [x.shape for x in tensors])
    chooser, *branches = (x.broadcast(shape) for x in tensors)
    return emit(chooser, Prim.SELECT, shape, *branches, dtype=like.dtype)

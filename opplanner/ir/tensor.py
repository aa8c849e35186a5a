"""The value that operator definitions compute with. Each method emits primitives and infers their types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opplanner.errors import Error
from opplanner.ir.broadcasting import common_shape, require_stretch
from opplanner.ir.builder import Builder
from opplanner.ir.dtypes import DType
from opplanner.ir.primitives import COMPARISONS, Prim, Var
from opplanner.shapes import Shape, Size, Sym, element_count, show_shape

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
        return replace(self, _scale=scale)

    def __bool__(self) -> bool:
        message = "A tensor has no truth value while an operator is being defined."
        raise Error("bad-operator", message, "Use where(condition, a, b) in place of an if.")

    # New tensors in the same program.

    def constant(self, value: Any, dtype: DType | None = None) -> Tensor:
        """A number, size or array as a tensor of `dtype`, by default this tensor's."""
        dtype = dtype or self.dtype
        if isinstance(value, Sym):
            return Tensor(self._builder, self._builder.sizes(np.array(value, object))).cast(dtype)
        if (
            not dtype.is_float
            and isinstance(value, int | float)
            and not (dtype.lowest <= value <= dtype.highest and value == int(value))
        ):
            raise Error(
                "type-mismatch", f"{value} is not a value of {dtype}.", "Use a wider dtype or a float."
            )
        with np.errstate(over="ignore"):
            return Tensor(self._builder, self._builder.constant(np.asarray(value, dtype.numpy)))

    def iota(self, shape: Shape, axis: int = 0) -> Tensor:
        """An i64 tensor of `shape` that holds each element's index along `axis`."""
        line = Tensor(self._builder, self._builder.emit(Prim.IOTA, (), DType.I64, (shape[axis],)))
        return line.reshape(
            [size if i == axis % len(shape) else 1 for i, size in enumerate(shape)]
        ).broadcast(shape)

    # Pointwise.

    def cast(self, dtype: DType) -> Tensor:
        var = self._var
        if dtype is var.dtype:
            return Tensor(self._builder, var)
        if var.prim is Prim.CAST and dtype is var.operands[0].dtype and var.dtype.holds(dtype):
            return Tensor(self._builder, var.operands[0])
        if (dtype.is_half or var.dtype.is_half) and DType.F32 not in (dtype, var.dtype):
            return self.cast(DType.F32).cast(dtype)
        return self._emit(Prim.CAST, self.shape, dtype=dtype)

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
        return self._beside(other) < self

    def __ge__(self, other: Operand) -> Tensor:
        return self._beside(other) <= self

    def equals(self, other: Operand) -> Tensor:
        return pointwise(Prim.EQ, self, other)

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
            fix = (
                f"Use an axis from {-self.rank} to {self.rank - 1}."
                if self.rank
                else "Give it an axis first."
            )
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
        return accumulator(self)._emit(Prim.CUMSUM, self.shape, axis=self.axis(axis)).cast(self.dtype)

    def __matmul__(self, other: Tensor) -> Tensor:
        """As `numpy.matmul`."""
        _require_one_dtype([self, other])
        message = (
            f"Shapes {show_shape(self.shape)} and {show_shape(other.shape)} must agree on the inner size"
        )
        fix = "Give the left operand as many columns as the right one has rows."
        if not self.rank or not other.rank:
            raise Error(
                "shape-mismatch", "A matrix product does not take a scalar.", "Multiply with * instead."
            )
        if other.rank == 1:
            return (self @ other.unsqueeze([1])).squeeze([-1])
        if self.rank == 1:
            return (self.unsqueeze([0]) @ other).squeeze([-2])
        self._builder.require_equal(self.shape[-1], other.shape[-2], message, fix)
        left, right = self, sliced(other, -2, 0, self.shape[-1])
        if right.rank > 2:
            batch = common_shape(self._builder, [left.shape[:-2], right.shape[:-2]])
            left, right = (x.broadcast(batch + x.shape[-2:]) for x in (left, right))
        return left._emit(Prim.MATMUL, (*left.shape[:-1], right.shape[-1]), right)

    # Moving data.

    def reshape(self, shape: Iterable[Size]) -> Tensor:
        shape = tuple(shape)
        if (before := element_count(self.shape)) != (after := element_count(shape)):
            message = f"Shapes {show_shape(self.shape)} and {show_shape(shape)} must hold as many elements"
            self._builder.require_equal(before, after, message, "Correct the new shape, or narrow the sizes.")
        source = self._before(Prim.RESHAPE)
        return source if shape == source.shape else source._emit(Prim.RESHAPE, shape)

    def unsqueeze(self, axes: Sequence[int]) -> Tensor:
        """Add axes of size 1, at these places in the result."""
        rank = self.rank + len(axes)
        places = {axis % rank for axis in axes if -rank <= axis < rank}
        if len(places) < len(axes):
            fix = f"Use distinct axes from {-rank} to {rank - 1}."
            raise Error("axis-out-of-range", f"Axes {list(axes)} do not fit a result of rank {rank}.", fix)
        sizes = iter(self.shape)
        return self.reshape(1 if axis in places else next(sizes) for axis in range(rank))

    def squeeze(self, axes: int | Iterable[int] | None) -> Tensor:
        """Drop these axes, which must have size 1."""
        dropped = self.axes(axes)
        for axis in dropped:
            message = f"Axis {axis} of {show_shape(self.shape)} must have size 1"
            self._builder.require_equal(self.shape[axis], 1, message, "Drop only axes of size 1.")
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def transpose(self, perm: Iterable[int]) -> Tensor:
        perm = tuple(map(self.axis, perm))
        if sorted(perm) != list(range(self.rank)):
            message = f"{list(perm)} does not order the axes of {show_shape(self.shape)}."
            raise Error("axis-out-of-range", message, "Name each axis once.")
        if self._var.prim is Prim.TRANSPOSE:
            perm = tuple(self._var.perm[axis] for axis in perm)
        source = self._before(Prim.TRANSPOSE)
        if perm == tuple(range(self.rank)):
            return source
        return source._emit(Prim.TRANSPOSE, tuple(source.shape[axis] for axis in perm), perm=perm)

    def move_axis(self, source: int, target: int) -> Tensor:
        perm = [axis for axis in range(self.rank) if axis != self.axis(source)]
        perm.insert(self.axis(target), self.axis(source))
        return self.transpose(perm)

    def broadcast(self, shape: Iterable[Size]) -> Tensor:
        shape = tuple(shape)
        if shape == self.shape:
            return Tensor(self._builder, self._var)
        if len(shape) < self.rank:
            message = f"Shape {show_shape(self.shape)} does not broadcast to {show_shape(shape)}."
            raise Error("shape-mismatch", message, "Drop its leading axes.")
        x = self.reshape((1,) * (len(shape) - self.rank) + self.shape)
        for axis, target in enumerate(shape):
            if (size := x.shape[axis]) in (1, target):
                continue
            if require_stretch(self._builder, size, target, [self.shape, shape]):
                x = x.take(x.iota((target,)).minimum(size - 1), axis)
            else:
                x = sliced(x, axis, 0, target)
        return x if x.shape == shape else x._before(Prim.BROADCAST)._emit(Prim.BROADCAST, shape)

    def take(self, index: Tensor, axis: int) -> Tensor:
        """As `numpy.take`."""
        axis = self.axis(axis)
        taken = gathered(self.move_axis(axis, 0), index)
        middle = index.rank + axis
        return taken.transpose([*range(index.rank, middle), *range(index.rank), *range(middle, taken.rank)])

    def _emit(
        self, prim: Prim, shape: Shape, *others: Tensor, dtype: DType | None = None, **fields: Any
    ) -> Tensor:
        operands = (self._var, *(other._var for other in others))
        return Tensor(self._builder, self._builder.emit(prim, operands, dtype or self.dtype, shape, **fields))

    def _beside(self, other: Operand) -> Tensor:
        return other if isinstance(other, Tensor) else self.constant(other)

    def _before(self, view: Prim) -> Tensor:
        """Two views of one kind in a row become one."""
        return Tensor(self._builder, self._var.operands[0] if self._var.prim is view else self._var)

    def _resized(self, axis: int, size: Size) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


def var_of(x: Tensor) -> Var:
    return x._var


def builder_of(x: Tensor) -> Builder:
    return x._builder


def declared_scale(x: Tensor) -> int | None:
    return x._scale


def pointwise(prim: Prim, x: Tensor, *others: Operand) -> Tensor:
    """Any pointwise primitive but CAST and SELECT, with broadcasting."""
    first, *rest = aligned(x, *others)
    dtype = DType.BOOL if prim in COMPARISONS or prim is Prim.IS_NAN else x.dtype
    return first._emit(prim, first.shape, *rest, dtype=dtype)


def reduce_along(prim: Prim, x: Tensor, axes: int | Iterable[int] | None = None) -> Tensor:
    """Several axes are reduced as one, in row-major order."""
    reduced = x.axes(axes)
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    if len(reduced) == 1:
        return x._emit(prim, shape, axis=reduced[0])
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    before = [axis for axis in kept if not reduced or axis < reduced[-1]]
    after = kept[len(before) :]
    merged = [*(x.shape[a] for a in before), x.count(reduced), *(x.shape[a] for a in after)]
    rows = x.transpose([*before, *reduced, *after]).reshape(merged)
    return reduce_along(prim, rows, len(before)).reshape(shape)


def accumulator(x: Tensor) -> Tensor:
    """Floats as f64, in which they are summed."""
    return x.cast(DType.F64) if x.dtype.is_float else x


def sliced(x: Tensor, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
    """`size` elements from `start`. The caller must have made sure that they exist."""
    axis = x.axis(axis)
    if (start, size, step) == (0, x.shape[axis], 1):
        return Tensor(x._builder, x._var)
    return x._emit(Prim.SLICE, x._resized(axis, size), axis=axis, start=start, step=step)


def windowed(x: Tensor, axis: int, count: Size, width: int, step: int = 1, dilation: int = 1) -> Tensor:
    """`count` sliding windows, on a new last axis. The caller must have made sure that they fit."""
    axis = x.axis(axis)
    return x._emit(Prim.WINDOW, (*x._resized(axis, count), width), axis=axis, step=step, dilation=dilation)


def gathered(x: Tensor, *indices: Tensor) -> Tensor:
    """`x[*indices]`, as NumPy has it."""
    if len(indices) > x.rank or not all(index.dtype.is_integer for index in indices):
        message = f"Shape {show_shape(x.shape)} takes at most {x.rank} indices, all integers."
        raise Error("type-mismatch", message, "Cast the indices to i64, and give one for each axis.")
    positions = aligned(*(index.cast(DType.I64) for index in indices))
    return x._emit(Prim.GATHER, positions[0].shape + x.shape[len(indices) :], *positions)


def aligned(first: Tensor, *others: Operand) -> list[Tensor]:
    """Operands of one dtype, broadcast to one shape."""
    tensors = [first, *map(first._beside, others)]
    _require_one_dtype(tensors)
    shape = common_shape(first._builder, [x.shape for x in tensors])
    return [x.broadcast(shape) for x in tensors]


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. One of the two must be a tensor, to give the dtype."""
    like = a if isinstance(a, Tensor) else b
    if condition.dtype is not DType.BOOL or not isinstance(like, Tensor):
        message = "A selection takes a bool condition and at least one tensor."
        raise Error("type-mismatch", message, "Make the condition by a comparison, or cast it to bool.")
    tensors = [condition, like._beside(a), like._beside(b)]
    _require_one_dtype(tensors[1:])
    shape = common_shape(like._builder, [x.shape for x in tensors])
    chooser, *branches = (x.broadcast(shape) for x in tensors)
    return chooser._emit(Prim.SELECT, shape, *branches, dtype=like.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    _require_one_dtype(parts)
    first, axis = parts[0], parts[0].axis(axis)
    shapes = " and ".join(dict.fromkeys(show_shape(part.shape) for part in parts))
    message, fix = (
        f"Shapes {shapes} must agree off axis {axis}",
        "Join only tensors that differ along that axis.",
    )
    fitted = []
    for part in parts:
        first._builder.require_equal(part.rank, first.rank, message, fix)
        for other, size in enumerate(first.shape):
            if other != axis:
                first._builder.require_equal(part.shape[other], size, message, fix)
                part = sliced(part, other, 0, size)
        fitted.append(part)
    head, *tail = [part for part in fitted if part.shape[axis] != 0] or fitted[:1]
    total = sum((part.shape[axis] for part in tail), head.shape[axis])
    return (
        head._emit(Prim.CONCAT, head._resized(axis, total), *tail, axis=axis)
        if tail
        else Tensor(head._builder, head._var)
    )


def _require_one_dtype(tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if x.dtype is not tensors[0].dtype:
            message = f"The operands are {tensors[0].dtype} and {x.dtype}, and must have one dtype."
            raise Error("type-mismatch", message, "Cast one of them.")

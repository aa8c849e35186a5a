"""The value that operator definitions compute with. Each method emits primitives and infers their types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opplanner.errors import Error
from opplanner.ir.broadcasting import common_shape, require_stretch
from opplanner.ir.builder import Builder, NeedsValue
from opplanner.ir.dtypes import Array, DType
from opplanner.ir.primitives import COMPARISONS, Prim, Var
from opplanner.ir.program import Check, Role
from opplanner.shapes import Shape, Size, Sym, element_count, show_shape

Operand: TypeAlias = "Tensor | float | Sym"
"""A number or a size takes the dtype of the tensor beside it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: Builder
    var: Var
    declared_scale: int | None = None  # set on an operator's inputs, and by `with_scale` on its results

    __array_ufunc__ = None

    @property
    def dtype(self) -> DType:
        return self.var.dtype

    @property
    def shape(self) -> Shape:
        return self.var.shape

    @property
    def rank(self) -> int:
        return len(self.var.shape)

    @property
    def scale(self) -> int:
        """Real value = stored / scale."""
        return self.declared_scale or 1

    def with_scale(self, scale: int) -> Tensor:
        return replace(self, declared_scale=scale)

    def __bool__(self) -> bool:
        message = "A tensor has no truth value while an operator is being defined."
        raise Error("bad-operator", message, "Use where(condition, a, b) in place of an if.")

    # New tensors in the same program.

    def constant(self, value: Any, dtype: DType | None = None) -> Tensor:
        """A number, size or array as a tensor of `dtype`, by default this tensor's."""
        dtype = dtype or self.dtype
        if isinstance(value, Sym):
            return Tensor(self.builder, self.builder.sizes(np.array(value, object))).cast(dtype)
        if (
            not dtype.is_float
            and isinstance(value, int | float)
            and not (dtype.lowest <= value <= dtype.highest and value == int(value))
        ):
            raise Error(
                "type-mismatch", f"{value} is not a value of {dtype}.", "Use a wider dtype or a float."
            )
        with np.errstate(over="ignore"):
            return Tensor(self.builder, self.builder.constant(np.asarray(value, dtype.numpy)))

    def sizes(self, sizes: Iterable[Size]) -> Tensor:
        """A 1-D i64 tensor of sizes."""
        return Tensor(self.builder, self.builder.sizes(np.array([*sizes], object)))

    def iota(self, shape: Shape, axis: int = 0) -> Tensor:
        """An i64 tensor of `shape` that holds each element's index along `axis`."""
        line = Tensor(self.builder, self.builder.emit(Prim.IOTA, (), DType.I64, (shape[axis],)))
        return line.reshape(
            [size if i == axis % len(shape) else 1 for i, size in enumerate(shape)]
        ).broadcast(shape)

    # What is known before the run.

    def known(self) -> Array | None:
        """The value, where it is the same in every run."""
        return self.builder.known(self.var)

    def as_sizes(self, purpose: str) -> list[Size]:
        """The elements, as sizes that decide a shape. Where only a run can tell, the node waits for it."""
        if not self.dtype.is_integer:
            raise Error(
                "type-mismatch", f"{purpose} must be integers, not {self.dtype}.", "Cast them to i64."
            )
        return list(self.builder.needed(self.var, purpose).flat)

    def as_ints(self, purpose: str) -> list[int]:
        """Like `as_sizes`, for what cannot be symbolic, such as axes."""
        sizes = self.as_sizes(purpose)
        if any(isinstance(size, Sym) for size in sizes):
            raise NeedsValue(purpose)
        return [size for size in sizes if isinstance(size, int)]

    def require(self, code: str, message: str, fix: str, subject: Tensor | None = None) -> None:
        """Make this bool tensor a requirement of the current node."""
        check = Check(
            Role.REQUIREMENT,
            code,
            self.builder.node,
            self.var,
            message,
            fix,
            None if subject is None else subject.var,
        )
        self.builder.checks.append(check)

    # Pointwise.

    def apply(self, prim: Prim, *others: Operand) -> Tensor:
        """Any pointwise primitive but CAST and SELECT, with broadcasting."""
        operands = aligned(self, *others)
        dtype = DType.BOOL if prim in COMPARISONS or prim is Prim.IS_NAN else self.dtype
        return operands[0]._emit(prim, operands[0].shape, *operands[1:], dtype=dtype)

    def cast(self, dtype: DType) -> Tensor:
        var = self.var
        if dtype is var.dtype:
            return Tensor(self.builder, var)
        if var.prim is Prim.CAST and dtype is var.operands[0].dtype and var.dtype.holds(dtype):
            return Tensor(self.builder, var.operands[0])
        if (dtype.is_half or var.dtype.is_half) and DType.F32 not in (dtype, var.dtype):
            return self.cast(DType.F32).cast(dtype)
        return self._emit(Prim.CAST, self.shape, dtype=dtype)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply(Prim.ADD, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply(Prim.SUB, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply(Prim.MUL, other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers truncate."""
        return self.apply(Prim.DIV, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return self.apply(Prim.FLOOR_DIV, other)

    def __mod__(self, other: Operand) -> Tensor:
        return self.apply(Prim.FLOOR_MOD, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Tensor:
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> Tensor:
        return self.constant(other) / self

    def __neg__(self) -> Tensor:
        return self.apply(Prim.NEG)

    def __abs__(self) -> Tensor:
        return self.apply(Prim.ABS)

    def __and__(self, other: Operand) -> Tensor:
        return self.apply(Prim.AND, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.apply(Prim.OR, other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.apply(Prim.XOR, other)

    def __invert__(self) -> Tensor:
        return self.apply(Prim.NOT)

    def __lshift__(self, other: Operand) -> Tensor:
        return self.apply(Prim.SHIFT_LEFT, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return self.apply(Prim.SHIFT_RIGHT, other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply(Prim.LT, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.apply(Prim.LE, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self._beside(other) < self

    def __ge__(self, other: Operand) -> Tensor:
        return self._beside(other) <= self

    def equals(self, other: Operand) -> Tensor:
        return self.apply(Prim.EQ, other)

    def minimum(self, other: Operand) -> Tensor:
        return self.apply(Prim.MIN, other)

    def maximum(self, other: Operand) -> Tensor:
        return self.apply(Prim.MAX, other)

    def is_nan(self) -> Tensor:
        return self.apply(Prim.IS_NAN)

    def sqrt(self) -> Tensor:
        return self.apply(Prim.SQRT)

    def exp(self) -> Tensor:
        return self.apply(Prim.EXP)

    def log(self) -> Tensor:
        return self.apply(Prim.LOG)

    def tanh(self) -> Tensor:
        return self.apply(Prim.TANH)

    def erf(self) -> Tensor:
        return self.apply(Prim.ERF)

    def sigmoid(self) -> Tensor:
        return self.apply(Prim.SIGMOID)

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

    def reduce(self, prim: Prim, axes: int | Iterable[int] | None = None) -> Tensor:
        """Several axes are reduced as one, in row-major order."""
        reduced = self.axes(axes)
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(self.shape))
        if len(reduced) == 1:
            return self._emit(prim, shape, axis=reduced[0])
        kept = [axis for axis in range(self.rank) if axis not in reduced]
        before = [axis for axis in kept if not reduced or axis < reduced[-1]]
        after = kept[len(before) :]
        merged = [*(self.shape[a] for a in before), self.count(reduced), *(self.shape[a] for a in after)]
        return (
            self.transpose([*before, *reduced, *after])
            .reshape(merged)
            .reduce(prim, len(before))
            .reshape(shape)
        )

    def accumulator(self) -> Tensor:
        """Floats as f64, in which they are summed."""
        return self.cast(DType.F64) if self.dtype.is_float else self

    def sum(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return self.accumulator().reduce(Prim.REDUCE_SUM, axes).cast(self.dtype)

    def mean(self, axes: int | Iterable[int] | None = None) -> Tensor:
        """Floats are divided in f64 and rounded once; integers truncate. The mean of nothing is 0."""
        axes = self.axes(axes)
        total = self.accumulator().reduce(Prim.REDUCE_SUM, axes)
        return (total / self.builder.bounds.maximum(self.count(axes), 1)).cast(self.dtype)

    def max(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return self.reduce(Prim.REDUCE_MAX, axes)

    def min(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return self.reduce(Prim.REDUCE_MIN, axes)

    def cumsum(self, axis: int) -> Tensor:
        return self.accumulator()._emit(Prim.CUMSUM, self.shape, axis=self.axis(axis)).cast(self.dtype)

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
        self.builder.require_equal(self.shape[-1], other.shape[-2], message, fix)
        left, right = self, other.slice(-2, 0, self.shape[-1])
        if right.rank > 2:
            batch = common_shape(self.builder, [left.shape[:-2], right.shape[:-2]])
            left, right = (x.broadcast(batch + x.shape[-2:]) for x in (left, right))
        return left._emit(Prim.MATMUL, (*left.shape[:-1], right.shape[-1]), right)

    # Moving data.

    def reshape(self, shape: Iterable[Size]) -> Tensor:
        shape = tuple(shape)
        if (before := element_count(self.shape)) != (after := element_count(shape)):
            message = f"Shapes {show_shape(self.shape)} and {show_shape(shape)} must hold as many elements"
            self.builder.require_equal(before, after, message, "Correct the new shape, or narrow the sizes.")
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
            self.builder.require_equal(self.shape[axis], 1, message, "Drop only axes of size 1.")
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def transpose(self, perm: Iterable[int]) -> Tensor:
        perm = tuple(map(self.axis, perm))
        if sorted(perm) != list(range(self.rank)):
            message = f"{list(perm)} does not order the axes of {show_shape(self.shape)}."
            raise Error("axis-out-of-range", message, "Name each axis once.")
        if self.var.prim is Prim.TRANSPOSE:
            perm = tuple(self.var.perm[axis] for axis in perm)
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
            return Tensor(self.builder, self.var)
        if len(shape) < self.rank:
            message = f"Shape {show_shape(self.shape)} does not broadcast to {show_shape(shape)}."
            raise Error("shape-mismatch", message, "Drop its leading axes.")
        x = self.reshape((1,) * (len(shape) - self.rank) + self.shape)
        for axis, target in enumerate(shape):
            if (size := x.shape[axis]) in (1, target):
                continue
            if require_stretch(self.builder, size, target, [self.shape, shape]):
                x = x.take(x.iota((target,)).minimum(size - 1), axis)
            else:
                x = x.slice(axis, 0, target)
        return x if x.shape == shape else x._before(Prim.BROADCAST)._emit(Prim.BROADCAST, shape)

    def slice(self, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
        """`size` elements from `start`. The caller must have made sure that they exist."""
        axis = self.axis(axis)
        if (start, size, step) == (0, self.shape[axis], 1):
            return Tensor(self.builder, self.var)
        return self._emit(Prim.SLICE, self._resized(axis, size), axis=axis, start=start, step=step)

    def window(self, axis: int, count: Size, width: int, step: int = 1, dilation: int = 1) -> Tensor:
        """`count` sliding windows, on a new last axis. The caller must have made sure that they fit."""
        axis = self.axis(axis)
        return self._emit(
            Prim.WINDOW, (*self._resized(axis, count), width), axis=axis, step=step, dilation=dilation
        )

    def gather(self, *indices: Tensor) -> Tensor:
        """`self[*indices]`, as NumPy has it."""
        if len(indices) > self.rank or not all(index.dtype.is_integer for index in indices):
            message = f"Shape {show_shape(self.shape)} takes at most {self.rank} indices, all integers."
            raise Error("type-mismatch", message, "Cast the indices to i64, and give one for each axis.")
        positions = aligned(*(index.cast(DType.I64) for index in indices))
        return self._emit(Prim.GATHER, positions[0].shape + self.shape[len(indices) :], *positions)

    def take(self, index: Tensor, axis: int) -> Tensor:
        """As `numpy.take`."""
        axis = self.axis(axis)
        taken = self.move_axis(axis, 0).gather(index)
        middle = index.rank + axis
        return taken.transpose([*range(index.rank, middle), *range(index.rank), *range(middle, taken.rank)])

    def _emit(
        self, prim: Prim, shape: Shape, *others: Tensor, dtype: DType | None = None, **fields: Any
    ) -> Tensor:
        operands = (self.var, *(other.var for other in others))
        return Tensor(self.builder, self.builder.emit(prim, operands, dtype or self.dtype, shape, **fields))

    def _beside(self, other: Operand) -> Tensor:
        return other if isinstance(other, Tensor) else self.constant(other)

    def _before(self, view: Prim) -> Tensor:
        """Two views of one kind in a row become one."""
        return Tensor(self.builder, self.var.operands[0] if self.var.prim is view else self.var)

    def _resized(self, axis: int, size: Size) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


def aligned(first: Tensor, *others: Operand) -> list[Tensor]:
    """Operands of one dtype, broadcast to one shape."""
    tensors = [first, *map(first._beside, others)]
    _require_one_dtype(tensors)
    shape = common_shape(first.builder, [x.shape for x in tensors])
    return [x.broadcast(shape) for x in tensors]


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. One of the two must be a tensor, to give the dtype."""
    like = a if isinstance(a, Tensor) else b
    if condition.dtype is not DType.BOOL or not isinstance(like, Tensor):
        message = "A selection takes a bool condition and at least one tensor."
        raise Error("type-mismatch", message, "Make the condition by a comparison, or cast it to bool.")
    tensors = [condition, like._beside(a), like._beside(b)]
    _require_one_dtype(tensors[1:])
    shape = common_shape(like.builder, [x.shape for x in tensors])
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
        first.builder.require_equal(part.rank, first.rank, message, fix)
        for other, size in enumerate(first.shape):
            if other != axis:
                first.builder.require_equal(part.shape[other], size, message, fix)
                part = part.slice(other, 0, size)
        fitted.append(part)
    head, *tail = [part for part in fitted if part.shape[axis] != 0] or fitted[:1]
    total = sum((part.shape[axis] for part in tail), head.shape[axis])
    return (
        head._emit(Prim.CONCAT, head._resized(axis, total), *tail, axis=axis)
        if tail
        else Tensor(head.builder, head.var)
    )


def _require_one_dtype(tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if x.dtype is not tensors[0].dtype:
            message = f"The operands are {tensors[0].dtype} and {x.dtype}, and must have one dtype."
            raise Error("type-mismatch", message, "Cast one of them.")

"""The steps that only move data, and the shapes that they give."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from opplanner.ir.broadcasting import common_shape, require_stretch
from opplanner.ir.dtypes import DType
from opplanner.ir.emission import beside, builder_of, emit, require_one_dtype, var_of
from opplanner.ir.primitives import Prim
from opplanner.shapes import Shape, Size, element_count, show_shape
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.ir.tensor import Tensor


def reshape(x: Tensor, shape: Iterable[Size]) -> Tensor:
    shape = tuple(shape)
    if (before := element_count(x.shape)) != (after := element_count(shape)):
        message = f"Shapes {show_shape(x.shape)} and {show_shape(shape)} must hold as many elements"
        builder_of(x).require_equal(before, after, message, "Correct the new shape, or narrow the sizes.")
    source = _before(x, Prim.RESHAPE)
    return source if shape == source.shape else emit(source, Prim.RESHAPE, shape)


def unsqueeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Add axes of size 1, at these places in the result."""
    axes = [axes] if isinstance(axes, int) else axes
    rank = x.rank + len(axes)
    places = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(places) < len(axes):
        fix = f"Use distinct axes from {-rank} to {rank - 1}."
        raise Error("axis-out-of-range", f"Axes {list(axes)} do not fit a result of rank {rank}.", fix)
    sizes = iter(x.shape)
    return x.reshape(1 if axis in places else next(sizes) for axis in range(rank))


def squeeze(x: Tensor, axes: int | Iterable[int] | None) -> Tensor:
    """Drop these axes, which must have size 1."""
    dropped = x.axes(axes)
    for axis in dropped:
        message = f"Axis {axis} of {show_shape(x.shape)} must have size 1"
        builder_of(x).require_equal(x.shape[axis], 1, message, "Drop only axes of size 1.")
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


def transpose(x: Tensor, perm: Iterable[int]) -> Tensor:
    perm = tuple(map(x.axis, perm))
    if sorted(perm) != list(range(x.rank)):
        message = f"{list(perm)} does not order the axes of {show_shape(x.shape)}."
        raise Error("axis-out-of-range", message, "Name each axis once.")
    if var_of(x).prim is Prim.TRANSPOSE:
        perm = tuple(var_of(x).perm[axis] for axis in perm)
    source = _before(x, Prim.TRANSPOSE)
    if perm == tuple(range(x.rank)):
        return source
    return emit(source, Prim.TRANSPOSE, tuple(source.shape[axis] for axis in perm), perm=perm)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    perm = [axis for axis in range(x.rank) if axis != x.axis(source)]
    perm.insert(x.axis(target), x.axis(source))
    return x.transpose(perm)


def broadcast(x: Tensor, shape: Iterable[Size]) -> Tensor:
    given, shape = x.shape, tuple(shape)
    if shape == given:
        return beside(x, var_of(x))
    if len(shape) < x.rank:
        message = f"Shape {show_shape(x.shape)} does not broadcast to {show_shape(shape)}."
        raise Error("shape-mismatch", message, "Drop its leading axes.")
    x = x.reshape((1,) * (len(shape) - x.rank) + x.shape)
    for axis, target in enumerate(shape):
        if (size := x.shape[axis]) in (1, target):
            continue
        if require_stretch(builder_of(x), size, target, [given, shape]):
            x = x.take(x.iota((target,)).minimum(size - 1), axis)
        else:
            x = sliced(x, axis, 0, target)
    return x if x.shape == shape else emit(_before(x, Prim.BROADCAST), Prim.BROADCAST, shape)


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """As `numpy.take`."""
    axis = x.axis(axis)
    taken = gathered(x.move_axis(axis, 0), index)
    middle = index.rank + axis
    return taken.transpose([*range(index.rank, middle), *range(index.rank), *range(middle, taken.rank)])


def sliced(x: Tensor, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
    """`size` elements from `start`. The caller must have made sure that they exist."""
    axis = x.axis(axis)
    if (start, size, step) == (0, x.shape[axis], 1):
        return beside(x, var_of(x))
    return emit(x, Prim.SLICE, resized(x, axis, size), axis=axis, start=start, step=step)


def flipped(x: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    return sliced(x, axis, size - 1, size, -1)


def windowed(x: Tensor, axis: int, count: Size, width: int, step: int = 1, dilation: int = 1) -> Tensor:
    """`count` sliding windows, on a new last axis. The caller must have made sure that they fit."""
    axis = x.axis(axis)
    return emit(x, Prim.WINDOW, (*resized(x, axis, count), width), axis=axis, step=step, dilation=dilation)


def gathered(x: Tensor, *indices: Tensor, name: str = "") -> Tensor:
    """`x[*indices]`, as NumPy has it."""
    if len(indices) > x.rank or not all(index.dtype.is_integer for index in indices):
        message = f"Shape {show_shape(x.shape)} takes at most {x.rank} indices, all integers."
        raise Error("type-mismatch", message, "Cast the indices to i64, and give one for each axis.")
    wide = [index.cast(DType.I64) for index in indices]
    shape = common_shape(builder_of(x), [index.shape for index in wide])
    spread = (index.broadcast(shape) for index in wide)
    return emit(x, Prim.GATHER, shape + x.shape[len(indices) :], *spread, name=name)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    require_one_dtype(parts)
    first, axis = parts[0], parts[0].axis(axis)
    shapes = " and ".join(dict.fromkeys(show_shape(part.shape) for part in parts))
    message, fix = (
        f"Shapes {shapes} must agree off axis {axis}",
        "Join only tensors that differ along that axis.",
    )
    fitted = []
    for part in parts:
        builder_of(first).require_equal(part.rank, first.rank, message, fix)
        for other, size in enumerate(first.shape):
            if other != axis:
                builder_of(first).require_equal(part.shape[other], size, message, fix)
                part = sliced(part, other, 0, size)
        fitted.append(part)
    head, *tail = [part for part in fitted if part.shape[axis] != 0] or fitted[:1]
    total = sum((part.shape[axis] for part in tail), head.shape[axis])
    return (
        emit(head, Prim.CONCAT, resized(head, axis, total), *tail, axis=axis)
        if tail
        else beside(head, var_of(head))
    )


def resized(x: Tensor, axis: int, size: Size) -> Shape:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _before(x: Tensor, view: Prim) -> Tensor:
    """Two views of one kind in a row become one."""
    var = var_of(x)
    return beside(x, var.operands[0] if var.prim is view else var)

"""Where a tensor's elements lie: strides over the row-major elements of a var that holds its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from opplanner.ir import DType, Prim, Var
from opplanner.shapes import Shape, Size, element_count, exact_quotient

STRIDED = frozenset({Prim.RESHAPE, Prim.TRANSPOSE, Prim.BROADCAST, Prim.SLICE, Prim.WINDOW})
"""The primitives that `View.through` turns into strides."""


@dataclass(frozen=True)
class View:
    """Element i is element `offset + Σ i·strides` of `base`. Strides may be zero, negative or symbolic."""

    base: Var
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def of(cls, var: Var) -> View:
        return cls(var, var.shape, dense_strides(var.shape))

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    def runs(self) -> tuple[tuple[Size, Size], ...]:
        """(size, stride) of as few axes as visit the same elements in the same order."""
        return _runs(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return all(stride == 1 for _, stride in self.runs()) and len(self.runs()) <= 1

    @property
    def is_broadcast(self) -> bool:
        """Whether it repeats elements along some axis, or has but one."""
        strides = [stride for _, stride in self.runs()]
        return not strides or 0 in strides

    @property
    def is_uniform(self) -> bool:
        """Whether it has one element, however often."""
        return all(stride == 0 for _, stride in self.runs())

    @property
    def innermost_axis(self) -> int | None:
        """The one along which elements adjoin."""
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return next((axis for axis, (size, stride) in axes if size != 1 and stride == 1), None)

    @cached_property
    def is_whole(self) -> bool:
        """Whether this is all of `base`, in its own order."""
        return self.is_dense and self.offset == 0 and count_of(self.shape) == count_of(self.base.shape)

    def stays_in_rows(self, rows: Size, length: Size) -> bool:
        """Whether this is all of `base`, or has one element of it for each row, repeated along that row."""
        spread = (0, _runs((rows, length), (1, 0)))
        return self.is_whole or (count_of(self.base.shape) == rows and (self.offset, self.runs()) == spread)

    def reshape(self, shape: Shape) -> View | None:
        """None where no strides can express it. The caller knows that the element counts agree."""
        strides = dense_strides(shape) if self.is_dense else _split(self.runs(), shape)
        return None if strides is None else replace(self, shape=shape, strides=strides)

    def with_axis(self) -> View:
        """With one more axis, of size 1, at the end."""
        return replace(self, shape=(*self.shape, 1), strides=(*self.strides, 0))

    def transpose(self, perm: tuple[int, ...]) -> View:
        shape, strides = (tuple(sizes[axis] for axis in perm) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def through(self, var: Var) -> View | None:
        """The view `var` of this one, which is its operand."""
        if var.prim is Prim.RESHAPE:
            return self.reshape(var.shape)
        if var.prim is Prim.TRANSPOSE:
            return self.transpose(var.perm)
        strides, offset = list(self.strides), self.offset
        if var.prim is Prim.BROADCAST:
            strides = [0 if size == 1 else stride for size, stride in zip(self.shape, strides, strict=True)]
        else:
            assert var.prim in STRIDED, var
            stride = strides[var.axis]
            strides[var.axis], offset = stride * var.step, offset + stride * var.start
            strides += [stride * var.dilation] * (var.prim is Prim.WINDOW)
        return View(self.base, var.shape, tuple(strides), offset)


count_of = lru_cache(maxsize=4096)(element_count)
quotient_of = lru_cache(maxsize=4096)(exact_quotient)


def stored_in_order(var: Var, order: tuple[int, ...]) -> View:
    """`var`, if its memory has the axes in that order. No order is the plain one."""
    if not order:
        return View.of(var)
    strides = dict(zip(order, dense_strides(tuple(var.shape[axis] for axis in order)), strict=True))
    return View(var, var.shape, tuple(strides[axis] for axis in range(len(order))))


def around_axis(shape: Shape, axis: int) -> Shape:
    """[outer, along, inner]."""
    return count_of(shape[:axis]), shape[axis], count_of(shape[axis + 1 :])


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    return tuple(count_of(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def _runs(shape: Shape, strides: Shape) -> tuple[tuple[Size, Size], ...]:
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            joins = runs and runs[-1][1] == stride * size
            runs.append((runs.pop()[0] * size if joins else size, stride))
    return tuple(runs)


@lru_cache(maxsize=4096)
def _split(runs: tuple[tuple[Size, Size], ...], shape: Shape) -> Shape | None:
    """Strides for `shape`, each of whose axes must lie within one run."""
    left = list(runs)
    strides: list[Size] = []
    for size in reversed(shape):
        if size == 1:
            strides.append(0)
            continue
        if not left or (rest := quotient_of(left[-1][0], size)) is None:
            return None
        stride = left.pop()[1]
        strides.append(stride)
        left += [(rest, stride * size)] * (rest != 1)
    return None if left else tuple(reversed(strides))

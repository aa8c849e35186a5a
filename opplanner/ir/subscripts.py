"""Indexing as in `x[:, 0]`, and slices whose ends are clamped to the axis."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from opplanner.errors import Error
from opplanner.ir.emission import bounds_of, builder_of
from opplanner.ir.layout import sliced
from opplanner.shapes import MAX_ELEMENTS, AllOf, Bounds, Compare, Size, Sym, show_shape

if TYPE_CHECKING:
    from opplanner.ir.tensor import Tensor


def subscripts(key: Any, rank: int) -> list[tuple[int, Size | tuple[Size, Size, int]]]:
    """Each axis that `key` cuts, last first, with its index or its start, end and step."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [place for place, part in enumerate(parts) if part is ...]
    if (count := len(parts) - len(gaps[:1])) > rank:
        raise Error("axis-out-of-range", f"{count} indices are given for {rank} axes.", "Give fewer.")
    for place in gaps[:1]:
        parts[place : place + 1] = [slice(None)] * (rank - count)
    try:
        cuts = [(axis, _cut(part)) for axis, part in enumerate(parts)]
    except TypeError:
        message = "An index must be a whole number, a slice with a positive step, or one `...`."
        raise Error(
            "bad-inputs", message, "Use the operators gather, slice and unsqueeze for more."
        ) from None
    return [(axis, cut) for axis, cut in reversed(cuts) if cut != (0, MAX_ELEMENTS, 1)]


def _cut(part: Any) -> Size | tuple[Size, Size, int]:
    def size(given: Any, default: int | None = None) -> Size:
        given = default if given is None else given
        return given if isinstance(given, Sym) else operator.index(given)

    if isinstance(part, bool):  # NumPy would take it for a mask
        raise TypeError
    if not isinstance(part, slice):
        return size(part)
    if (step := operator.index(1 if part.step is None else part.step)) < 1:
        raise TypeError
    return size(part.start, 0), size(part.stop, MAX_ELEMENTS), step


def subscripted(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for whole numbers, sizes, slices and `...`."""
    y = x
    for axis, cut in subscripts(key, x.rank):
        if isinstance(cut, tuple):
            y = clamped_slice(y, axis, *cut)
            continue
        size = x.shape[axis]
        inside = AllOf((Compare(-size, "<=", cut), Compare(cut + 1, "<=", size)))
        message = f"The index {cut} must lie on axis {axis} of {show_shape(x.shape)}"
        builder_of(x).require(
            inside, "index-out-of-range", message, "Use another index, or narrow the sizes."
        )
        y = sliced(y, axis, _position(bounds_of(x), cut, size, 0), 1).squeeze(axis)
    return y


def clamped_slice(x: Tensor, axis: int, first: Size, last: Size, step: int) -> Tensor:
    """As ONNX's Slice: a negative end counts from the back."""
    bounds, size = bounds_of(x), x.shape[axis]
    top = size if step > 0 else size - 1
    start = bounds.minimum(_position(bounds, first, size, 0), top)
    end = bounds.minimum(_position(bounds, last, size, 0 if step > 0 else -1), top)
    stride = min(abs(step), MAX_ELEMENTS)
    count = (bounds.maximum(end - start if step > 0 else start - end, 0) + stride - 1) // stride
    signed = 1 if count in (0, 1) else stride if step > 0 else -stride
    return sliced(x, axis, start if count != 0 else 0, count, signed)


def _position(bounds: Bounds, index: Size, size: Size, least: int) -> Size:
    """`index` counted from the front, and at least `least`."""
    is_negative = bounds.minimum(1, bounds.maximum(0, -index))
    return bounds.maximum(index + is_negative * size, least)

"""Indexing as in `x[:, 0]`, and slices whose ends are clamped to the axis."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, TypeAlias

from opplanner.ir.emission import bounds_of, builder_of
from opplanner.ir.layout import sliced
from opplanner.shapes import MAX_ELEMENTS, AllOf, Bounds, Compare, Size, Sym, show_shape
from opplanner.shapes.extremes import is_clamped
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.ir.tensor import Tensor

Cut: TypeAlias = Size | tuple[Size, Size, int] | None
"""An index, the start, end and step of a `clamped_slice`, or None for a new axis."""

_FAR = MAX_ELEMENTS + 1  # beyond either end of any axis
_WHOLE, _FLIP = (0, _FAR, 1), (-1, -_FAR, -1)


def subscripts(key: Any, rank: int) -> list[tuple[int, Cut]]:
    """What `key` does, axis by axis. The last comes first, so that no step renumbers the axis of the next."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if (count := sum(part is not None and part is not ... for part in parts)) > rank:
        raise Error("axis-out-of-range", f"{count} indices are given for {rank} axes.", "Give fewer.")
    if (gap := next((place for place, part in enumerate(parts) if part is ...), None)) is not None:
        parts[gap : gap + 1] = [slice(None)] * (rank - count)
    steps: list[tuple[int, Cut]] = []
    axis = 0
    for part in parts:
        try:
            steps[:0] = [(axis, cut) for cut in _cuts(part) if cut != _WHOLE]
        except TypeError:
            message = "An index must be a whole number, a slice whose step is not 0, None, or one `...`."
            raise Error("bad-inputs", message, "To index by a tensor, use the operator gather.") from None
        axis += part is not None
    return steps


def _cuts(part: Any) -> list[Cut]:
    if not isinstance(part, slice):
        return [None if part is None else _size(part)]
    if not (step := operator.index(1 if part.step is None else part.step)):
        raise TypeError

    def end(given: Any, default: int) -> Size:
        if given is None:
            return default
        size = _size(given) if step > 0 else -1 - _size(given)
        return size if isinstance(size, Sym) else max(-_FAR, min(size, _FAR))

    # Backward, ONNX clamps a start before the front to 0, where NumPy takes nothing. Forward they agree.
    forward = end(part.start, 0), end(part.stop, _FAR), min(abs(step), _FAR)
    return [forward] if step > 0 else [_FLIP, forward]


def _size(given: Any) -> Size:
    if isinstance(given, bool):  # NumPy would take it for a mask
        raise TypeError
    return given if isinstance(given, Sym) else operator.index(given)


def subscripted(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, as NumPy has it for whole numbers, slices, None and `...`. A number may be a size."""
    y = x
    for axis, cut in subscripts(key, x.rank):
        if cut is None:
            y = y.unsqueeze(axis)
        elif isinstance(cut, tuple):
            y = clamped_slice(y, axis, *cut)
        else:
            size = x.shape[axis]
            inside = AllOf((Compare(-size, "<=", cut), Compare(cut + 1, "<=", size)))
            message = f"The index {cut} must lie on axis {axis} of {show_shape(x.shape)}"
            fix = "Use another index, or narrow the sizes."
            builder_of(x).require(inside, "index-out-of-range", message, fix)
            y = sliced(y, axis, _position(bounds_of(x), cut, size, 0), 1).squeeze(axis)
    return y


def clamped_slice(x: Tensor, axis: int, first: Size, last: Size, step: int) -> Tensor:
    """As ONNX's Slice: a negative end counts from the back."""
    bounds, size = bounds_of(x), x.shape[axis]
    top = size if step > 0 else size - 1
    start = bounds.minimum(_position(bounds, first, size, 0), top)
    end = bounds.minimum(_position(bounds, last, size, 0 if step > 0 else -1), top)
    length = end - start if step > 0 else start - end
    if step > 0 and (is_clamped(size) or not bounds.le(0, length)):
        # Ends that cross leave nothing, so one clamp of each is enough, and a chain of crops stays short.
        length = bounds.minimum(_from_front(bounds, last, size), size) - _position(bounds, first, size, 0)
    stride = min(abs(step), MAX_ELEMENTS)
    count = bounds.maximum((length + stride - 1) // stride, 0)
    signed = 1 if count in (0, 1) else stride if step > 0 else -stride
    return sliced(x, axis, start if count != 0 else 0, count, signed)


def _position(bounds: Bounds, index: Size, size: Size, least: int) -> Size:
    """`index` counted from the front, and at least `least`."""
    return bounds.maximum(_from_front(bounds, index, size), least)


def _from_front(bounds: Bounds, index: Size, size: Size) -> Size:
    is_negative = bounds.minimum(1, bounds.maximum(0, -index))
    return index + is_negative * size

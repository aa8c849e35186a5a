"""Rules for the primitives that only move data."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from opplanner.analysis.ranges.axes import reshape_groups, shared_axes
from opplanner.analysis.ranges.step import Result, Transfer
from opplanner.analysis.ranges.symbolic import ends_of, with_hull
from opplanner.analysis.ranges.value import (
    MAX_CHANNELS,
    NOTHING,
    Ball,
    Ends,
    ValueSet,
    by_channel,
    fit_together,
    join,
    meet,
)
from opplanner.ir import Array, Hazard, Prim, Var
from opplanner.shapes import Bounds, Size


def view(step: Transfer, a: ValueSet) -> Result:
    return Result(_moved(step.var, a), {})


def gather(step: Transfer, data: ValueSet, *indices: ValueSet) -> Result:
    sizes = step.var.operands[0].shape
    if not all(index_fits(index, size, step.bounds) for index, size in zip(indices, sizes, strict=False)):
        step.fault(Hazard.INDEX_OUT_OF_RANGE)
    # An index is a sink, and passes on no taint: what a tainted one picks is clean, and can be any row.
    trusted = () if any(index.flags for index in indices) else indices
    return Result(_moved(step.var, data, trusted), step.hazards)


def index_fits(index: ValueSet, size: Size, bounds: Bounds) -> bool:
    if not index.has_finite:
        return True
    floor, ceiling = ends_of(index)
    from_front = bounds.lt(index.hi, size) or bounds.lt(ceiling, size)
    return bool(from_front and (bounds.le(-size, index.lo) or bounds.le(-size, floor)))


def concat(step: Transfer, *parts: ValueSet) -> Result:
    var, axis = step.var, step.var.axis
    if not var.dtype.is_float:
        return Result(joined(parts, step.bounds), {})
    hull = reduce(join, (part.plain() for part in parts))
    if not all(part.has_finite for part in parts):
        return Result(hull, {})
    varying = [part.channels[0].shape[axis] > 1 for part in parts if part.channels]
    lengths = [size for operand in var.operands if isinstance(size := operand.shape[axis], int)]
    # Padding does not turn an axis into one of channels.
    if len(lengths) == len(parts) and (any(varying) or not varying):
        shape = list(
            np.broadcast_shapes(
                (1,) * len(var.shape), *(_collapsed(p.ends[0], np.min, axis).shape for p in parts)
            )
        )
        if math.prod(shape) * sum(lengths) <= MAX_CHANNELS:
            shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
            sides = zip(*(part.ends for part in parts), strict=True)
            lo, hi = (np.concatenate(list(map(np.broadcast_to, side, shapes)), axis) for side in sides)
            return Result(_with_channels(hull, lo, hi), {})
    los, his = zip(*(collapsed_ends(part, axis) for part in parts), strict=True)
    if not fit_together(*los):
        return Result(hull, {})
    return Result(_with_channels(hull, reduce(np.minimum, los), reduce(np.maximum, his)), {})


def joined(parts: Sequence[ValueSet], bounds: Bounds) -> ValueSet:
    return with_hull(reduce(join, parts, NOTHING), parts, bounds)


def extent(var: Var, bounds: Bounds) -> tuple[int, int]:
    """The least and the greatest index that a SLICE can read."""
    ends = (*bounds.interval(var.start), *bounds.interval(var.start + (var.shape[var.axis] - 1) * var.step))
    return max(min(ends), 0), max(ends)


def parts_within(var: Var, first: int, last: int, bounds: Bounds) -> Iterator[Var]:
    """The operands of a CONCAT that can have elements at the indices from `first` to `last`."""
    start: Size = 0
    for part in var.operands:
        end = start + part.shape[var.axis]
        if not (bounds.le(end, first) or bounds.lt(last, start)):
            yield part
        start = end


def collapsed_ends(a: ValueSet, axis: int) -> tuple[Ends, Ends]:
    """Ends that no longer vary along `axis`."""
    return _collapsed(a.ends[0], np.min, axis), _collapsed(a.ends[1], np.max, axis)


def _collapsed(ends: Ends, pick: Callable[..., Array], axis: int) -> Array:
    return pick(ends, axis, keepdims=True) if np.ndim(ends) else np.asarray(ends)


def _with_channels(a: ValueSet, lo: Ends, hi: Ends) -> ValueSet:
    return meet(a._replace(channels=None), by_channel(lo, hi)._replace(flags=a.flags))


def _moved(var: Var, a: ValueSet, indices: Sequence[ValueSet] = ()) -> ValueSet:
    if a.ball:
        a = a._replace(ball=_moved_ball(var, a.ball))
    if not a.channels:
        return a
    lo, hi = a.channels
    return _with_channels(a, _moved_ends(var, lo, np.min, indices), _moved_ends(var, hi, np.max, indices))


def _moved_ball(var: Var, ball: Ball) -> Ball | None:
    """Part of a row is in the row's ball, so it is enough that no element of a new row is taken twice."""
    axes = {new for new, old in shared_axes(var).items() if old in ball.axes}
    if var.prim is Prim.RESHAPE:
        groups = reshape_groups(var.operands[0].shape, var.shape)
        axes |= {axis for old, new in groups if old and ball.axes.issuperset(old) for axis in new}
    elif var.prim is Prim.SLICE:
        axes = set(ball.axes)
    if not axes:
        return None
    parts = zip(ball[2:], (np.max, np.min, np.max), strict=True)
    return Ball(ball.p, frozenset(axes), *(_moved_ends(var, ends, pick) for ends, pick in parts))


def _moved_ends(var: Var, ends: Ends, pick: Callable[..., Array], indices: Sequence[ValueSet] = ()) -> Ends:
    if np.ndim(ends) == 0 or var.prim is Prim.BROADCAST:
        return ends
    axis = var.axis
    match var.prim:
        case Prim.TRANSPOSE:
            return ends.transpose(var.perm)
        case Prim.RESHAPE:
            return _reshaped(var, ends, pick)
        case Prim.WINDOW:
            return pick(ends, axis, keepdims=True)[..., None]
        case Prim.SLICE:
            length = var.shape[axis]
            if ends.shape[axis] == 1 or not (isinstance(var.start, int) and isinstance(length, int)):
                return pick(ends, axis, keepdims=True)
            return ends.take(var.start + var.step * np.arange(length), axis, mode="clip")
        case _:
            for indexed, index in enumerate(indices):
                if 0 <= index.lo <= index.hi < ends.shape[indexed] > 1:
                    ends = ends[(slice(None),) * indexed + (slice(index.lo, index.hi + 1),)]
            rows = pick(ends, tuple(range(len(var.operands) - 1)))
            return rows.reshape((1,) * len(var.operands[1].shape) + rows.shape)


def _reshaped(var: Var, ends: Array, pick: Callable[..., Array]) -> Array:
    before, shape = var.operands[0].shape, [1] * len(var.shape)
    for old, new in reshape_groups(before, var.shape):
        if all(ends.shape[axis] == 1 for axis in old):
            continue
        spread = [before[axis] if axis in old else size for axis, size in enumerate(ends.shape)]
        known = [size for size in spread if isinstance(size, int)]
        sizes = [size for axis in new if isinstance(size := var.shape[axis], int)]
        if len(known) < len(spread) or len(sizes) < len(new) or math.prod(known) > MAX_CHANNELS:
            ends = pick(ends, old, keepdims=True)
            continue
        ends = np.broadcast_to(ends, known)
        for axis, size in zip(new, sizes, strict=True):
            shape[axis] = size
    return ends.reshape(shape)

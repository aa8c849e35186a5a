"""Rules for the primitives that only move data."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from opplanner.analysis.ranges.facts.channels import (
    MAX_CHANNELS,
    Channels,
    box_of,
    collapsed,
    collapsed_ends,
    fit_together,
    with_channels,
)
from opplanner.analysis.ranges.facts.size_ends import ends_of, with_hull
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, join
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Hazard, Var
from opplanner.shapes import Bounds, Size


def view(transfer: Transfer, a: ValueSet) -> Result:
    return Result(_moved(transfer.var, a), {})


def gather(transfer: Transfer, data: ValueSet, *indices: ValueSet) -> Result:
    sizes = transfer.var.operands[0].shape
    if not all(index_fits(index, size, transfer.bounds) for index, size in zip(indices, sizes, strict=False)):
        transfer.fault(Hazard.INDEX_OUT_OF_RANGE)
    # An index is a sink, and passes on no taint: what a tainted one picks is clean, and can be any row.
    trusted = () if any(index.flags for index in indices) else indices
    return Result(_moved(transfer.var, data, trusted), transfer.hazards)


def index_fits(index: ValueSet, size: Size, bounds: Bounds) -> bool:
    if not index.has_finite:
        return True
    floor, ceiling = ends_of(index)
    from_front = bounds.lt(index.hi, size) or bounds.lt(ceiling, size)
    return bool(from_front and (bounds.le(-size, index.lo) or bounds.le(-size, floor)))


def concat(transfer: Transfer, *parts: ValueSet) -> Result:
    var, axis = transfer.var, transfer.var.axis
    if not var.dtype.is_float:
        return Result(joined(parts, transfer.bounds), {})
    hull = reduce(join, (part.plain() for part in parts))
    if not all(part.has_finite for part in parts):
        return Result(hull, {})
    varying = [channels.lo.shape[axis] > 1 for channels in map(Channels.of, parts) if channels]
    lengths = [size for operand in var.operands if isinstance(size := operand.shape[axis], int)]
    # Padding does not turn an axis into one of channels.
    if len(lengths) == len(parts) and (any(varying) or not varying):
        shape = list(
            np.broadcast_shapes(
                (1,) * len(var.shape), *(collapsed(box_of(p)[0], np.min, axis).shape for p in parts)
            )
        )
        if math.prod(shape) * sum(lengths) <= MAX_CHANNELS:
            shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
            sides = zip(*(box_of(part) for part in parts), strict=True)
            lo, hi = (np.concatenate(list(map(np.broadcast_to, side, shapes)), axis) for side in sides)
            return Result(with_channels(hull, lo, hi), {})
    los, his = zip(*(collapsed_ends(part, axis) for part in parts), strict=True)
    if not fit_together(*los):
        return Result(hull, {})
    return Result(with_channels(hull, reduce(np.minimum, los), reduce(np.maximum, his)), {})


def joined(parts: Sequence[ValueSet], bounds: Bounds) -> ValueSet:
    return with_hull(reduce(join, map(ValueSet.plain, parts), NOTHING), parts, bounds)


def _moved(var: Var, a: ValueSet, indices: Sequence[ValueSet] = ()) -> ValueSet:
    result = a.interval(a.flags) if a.facts else a
    for fact in a.facts.values():
        result = fact.moved(result, var, indices)
    return result

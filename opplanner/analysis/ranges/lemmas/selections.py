"""A part of a table, or of tensors that were joined, can be narrower than the whole."""

from collections.abc import Iterator, Sequence

import numpy as np

from opplanner.analysis.ranges.facts.axes import shared_axes
from opplanner.analysis.ranges.facts.flags import NAN_TAINT
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules.constants import Weights, of_array
from opplanner.analysis.ranges.rules.data_movement import joined
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Prim, Var
from opplanner.ir.hazards import holds_nan
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import Bounds, Size


def narrow_slice(state: AbstractState, transfer: Transfer) -> bool:
    """Of a table of indices, or of coordinates that were joined."""
    var, source = transfer.var, transfer.var.operands[0]
    if var.dtype.is_float:
        return False
    first, last = _extent(var, state.bounds)
    if joint := _joined_along(source, var.axis):
        parts = _parts_within(joint, first, last, state.bounds)
        return transfer.narrow_operand(joined([state.value(part) for part in parts], state.bounds))
    if source.prim is Prim.CONSTANT:
        rows = source.array[(slice(None),) * var.axis + (slice(first, last + 1),)]
        return transfer.narrow_operand(of_array(rows, is_float=False))
    return False


def narrow_gather(state: AbstractState, transfer: Transfer) -> bool:
    """Of coordinates that were joined, where the index picks some of them."""
    index = transfer.operands[1]
    if transfer.var.dtype.is_float or index.flags or not index.has_finite or index.lo < 0:
        return False
    if not (joint := _joined_along(transfer.var.operands[0], 0)):
        return False
    parts = [state.value(part) for part in _parts_within(joint, index.lo, index.hi, state.bounds)]
    return bool(parts) and transfer.narrow_operand(joined(parts, state.bounds))


def drop_stored_nan(state: AbstractState, transfer: Transfer) -> bool:
    value, hazards = transfer.result
    if not (value.flags & NAN_TAINT and _leaves_nan_behind(transfer.var, transfer.operands)):
        return False
    transfer.result = Result(value._replace(flags=value.flags & ~NAN_TAINT), hazards)
    return True


def _extent(var: Var, bounds: Bounds) -> tuple[int, int]:
    """The least and the greatest index that a SLICE can read."""
    ends = (*bounds.interval(var.start), *bounds.interval(var.start + (var.shape[var.axis] - 1) * var.step))
    return max(min(ends), 0), max(ends)


def _joined_along(var: Var, axis: int) -> Var | None:
    """The CONCAT that made this axis, behind views that keep its indices, such as a transpose."""
    while var.prim in VIEWS and axis in (kept := shared_axes(var)):
        var, axis = var.operands[0], kept[axis]
    return var if var.prim is Prim.CONCAT and var.axis == axis else None


def _parts_within(var: Var, first: int, last: int, bounds: Bounds) -> Iterator[Var]:
    """The operands of a CONCAT that can have elements at the indices from `first` to `last`."""
    start: Size = 0
    for part in var.operands:
        end = start + part.shape[var.axis]
        if not (bounds.le(end, first) or bounds.lt(last, start)):
            yield part
        start = end


def _leaves_nan_behind(var: Var, operands: Sequence[ValueSet]) -> bool:
    """Whether `var` picks from weights, and none of what it can pick is NaN."""
    if var.prim is not Prim.GATHER:
        weights = Weights.of(var)
        return weights is not None and not weights.derive("holds NaN", holds_nan)
    if (weights := Weights.of(var.operands[0])) is None or any(index.flags for index in operands[1:]):
        return False
    table = weights.array()
    for axis, (index, size) in enumerate(zip(var.operands[1:], table.shape, strict=False)):
        lo, hi = operands[axis + 1].hull
        if not -size <= lo <= hi < size:
            return False
        stored = Weights.of(index)
        rows = np.unique(stored.array() if stored else np.arange(lo, hi + 1))
        table = table.take(rows, axis)
    return not holds_nan(table)

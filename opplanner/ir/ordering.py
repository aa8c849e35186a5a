"""The steps that send elements to other places along an axis: sorts and scatters."""

from opplanner.ir.dtypes import DType
from opplanner.ir.emission import emit
from opplanner.ir.layout import concat, flipped, gathered, resized
from opplanner.ir.primitives import Prim
from opplanner.ir.tensor import Tensor
from opplanner.shapes import Size

SCATTERS_BACK = "(gradient by scatter)"
"""Names a gather whose gradient is a scatter, in linear time. That of a plain one rounds in another order."""


def sorting_order(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    """The i64 indices that sort `x`. Equal elements keep their order, and NaN counts as the greatest."""
    axis = x.axis(axis)
    if descending:
        return flipped(-sorting_order(flipped(x, axis), axis) + (x.shape[axis] - 1), axis)
    keys = x.cast(DType.F32 if x.dtype.is_half else DType.U8 if x.dtype is DType.BOOL else x.dtype)
    return emit(keys, Prim.ARGSORT, x.shape, dtype=DType.I64, axis=axis)


def taken_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take_along_axis`, for indices whose other axes are no longer than those of `x`."""
    places = [x.iota(indices.shape, other) for other in range(x.rank)]
    places[x.axis(axis)] = indices
    return gathered(x, *places, name=SCATTERS_BACK)


def checked_positions(indices: Tensor, size: Size) -> Tensor:
    """Indices into an axis of `size`, counted from the front. One that is out of range is a fault."""
    return gathered(indices.iota((size,)), indices)


def scattered(prim: Prim, x: Tensor, positions: Tensor, axis: int, size: Size) -> Tensor:
    """One of `SCATTERS`. The positions broadcast to `x`, and those outside 0..size-1 are dropped."""
    axis = x.axis(axis)
    return emit(x, prim, resized(x, axis, size), positions.cast(DType.I64).broadcast(x.shape), axis=axis)


def overwritten(x: Tensor, updates: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`x` with the updates at their positions along `axis`. Of several at one position, the last stays.

    The positions have the rank of the updates, and broadcast to them. Those outside the axis are dropped.
    """
    axis = x.axis(axis)
    size, count = x.shape[axis], updates.shape[axis]
    positions = positions.broadcast(resized(positions, axis, count))
    last = scattered(Prim.SCATTER_MAX, x.iota(positions.shape, axis) + size, positions, axis, size)
    winners, both = last.maximum(x.iota(last.shape, axis)), concat([x, updates], axis)
    if winners.count() == size:  # whole slices move together
        return gathered(both.move_axis(axis, 0), winners.reshape([size]), name=SCATTERS_BACK).move_axis(
            0, axis
        )
    return taken_along(both, winners.broadcast(x.shape), axis)

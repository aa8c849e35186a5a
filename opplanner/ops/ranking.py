"""Operators that rank the elements along an axis, or mark some of them."""

import math

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Tensor, builder_of, needed_value, sliced, var_of, where
from opplanner.ir.data_sizes import size_up_to
from opplanner.ir.ordering import sorting_order, taken_along
from opplanner.ops.casts import DTypeName
from opplanner.ops.reductions import arg_max
from opplanner.ops.scatter import with_shape
from opplanner.ops.slicing import surrounded
from opplanner.shapes import show_shape
from opplanner.support.errors import Error

_FEW = 64  # k is few if the row is this many times as long
_BOX = reals(3, 9, 4)


def _top(x: Array, k: Array, axis: int, largest: bool) -> tuple[Array, Array]:
    def ranked(row: Array) -> Array:
        return np.array(sorted(range(len(row)), key=row.__getitem__, reverse=largest)[: k.item()], np.int64)

    indices = np.apply_along_axis(ranked, axis, x)
    return np.take_along_axis(x, indices, axis), indices


@operator(
    oracle=_top,
    samples=cases(
        good(_BOX, [3], axis=1),
        good(integers(2, 37, lo=-3, hi=3, dtype=np.int32), 37, largest=False),
        good(reals(2, 263), 4),
        bad("shape-mismatch", _BOX, 5),
    ),
    scaled=("x",),
    floats="stored",
    results=2,
)
def top_k(x: Tensor, k: Tensor, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    axis, message = x.axis(axis), f"k must be from 0 to the size of axis {axis} of {show_shape(x.shape)}"
    fix = "Take the minimum of k and that size, or narrow the sizes with --dim."
    count = size_up_to(k, x.shape[axis], "k", message, fix)
    size = x.shape[axis]
    if largest and isinstance(size, int) and isinstance(count, int) and 0 < count * _FEW <= size:
        indices = _largest_by_blocks(x.move_axis(axis, -1), size, count).move_axis(-1, axis)
    else:
        indices = sliced(sorting_order(x, axis, descending=largest), axis, 0, count)
    return taken_along(x, indices, axis), indices.with_scale(1)


def _largest_by_blocks(rows: Tensor, size: int, count: int) -> Tensor:
    """The k largest lie in the k blocks with the largest maxima, so two short sorts stand for a long one."""
    rows, last = rows.cast(DType.F32) if rows.dtype.is_half else rows, rows.rank - 1
    outer, width = rows.shape[:-1], math.isqrt(size // count)
    lowest = rows.constant(-math.inf if rows.dtype.is_float else rows.dtype.lowest)
    padded = surrounded(rows, last, [(0, lowest), (-size % width, lowest)])
    maxima = padded.reshape([*outer, -(-size // width), width]).max(-1).squeeze(-1)
    blocks = sorting_order(maxima, last, descending=True)[..., :count]
    blocks = taken_along(blocks, sorting_order(blocks, last), last)  # in place order, which settles ties
    places = (blocks.unsqueeze(-1) * width + rows.iota((width,))).reshape([*outer, count * width])
    order = sorting_order(taken_along(padded, places, last), last, descending=True)
    return taken_along(places, order[..., :count], last).minimum(size - 1)


def _first_maximum(x: Array, axis: int) -> Array:
    return np.asarray(np.indices(x.shape)[axis] == x.argmax(axis, keepdims=True), float)


@operator(oracle=_first_maximum, samples=cases(good(_BOX), good(_BOX, axis=0), bad("type-mismatch", [1])))
def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    winner: Tensor = arg_max(x, axis)
    return (x.iota(x.shape, x.axis(axis)) == winner).cast(x.dtype)


def _one_hot(indices: Array, depth: Array, values: Array, axis: int, from_end: bool) -> Array:
    classes, whole = np.arange(int(depth.item())), np.trunc(indices)[..., None]
    hot = (whole == classes) | ((whole == classes - len(classes)) & from_end)
    return np.asarray(np.moveaxis(values[hot.astype(int)], -1, axis))


@operator(
    oracle=_one_hot,
    samples=cases(
        good(integers(3, 4, lo=-7, hi=7), 5, [0.0, 1.0]),
        good([0.0, 2.9, -1.0], [3.0], [5, 7], axis=0, from_end=False),
        bad("shape-mismatch", [1], 3, [1.0]),
    ),
    floats="stored",
)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1, from_end: bool = True) -> Tensor:
    count = needed_value(depth.reshape(()), "the depth").item()
    if depth.dtype.is_float:
        if not abs(float(count)) < 2**62:
            raise Error("shape-mismatch", f"The depth cannot be {count}.", "Give the number of classes.")
        builder_of(depth).note_shape_operand(var_of(depth))
        count = int(count)
    wanted = indices.cast(DType.I64).unsqueeze(axis)
    place = wanted.axis(axis)
    classes = wanted.iota([count if other == place else 1 for other in range(wanted.rank)], place)
    hot = (wanted == classes) | (wanted == classes - count) if from_end else wanted == classes
    pair = values.reshape([2])
    return where(hot, pair[1], pair[0])


@operator(
    oracle=lambda x, offset, to: np.eye(x.shape[0], x.shape[1], offset),
    samples=cases(good(reals(3, 5)), good(integers(4, 3), offset=-1, to="f32"), bad("shape-mismatch", _BOX)),
    floats="stored",
)
def eye_like(x: Tensor, offset: int = 0, to: DTypeName | None = None) -> Tensor:
    builder_of(x).require_equal(
        x.rank, 2, f"Shape {show_shape(x.shape)} must have two axes", "Give a matrix."
    )
    return (x.iota(x.shape, 1) - x.iota(x.shape, 0) == offset).cast(to or x.dtype)


def _reversed_prefixes(x: Array, lengths: Array, time_axis: int, batch_axis: int) -> Array:
    y = x.copy()
    for row, length in zip(np.moveaxis(y, (batch_axis, time_axis), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return y


@operator(
    oracle=_reversed_prefixes,
    samples=cases(
        good(_BOX, integers(9, lo=0, hi=3)),
        good(_BOX, [9, 0, 4], time_axis=1, batch_axis=0),
        bad("index-out-of-range", _BOX, [10, 0, 4], time_axis=1, batch_axis=0),
    ),
    scaled=("x",),
    floats="stored",
)
def reverse_sequence(x: Tensor, lengths: Tensor, time_axis: int = 0, batch_axis: int = 1) -> Tensor:
    time, batch = x.axis(time_axis), x.axis(batch_axis)
    if time == batch:
        raise Error("axis-out-of-range", "Time and the batch are on one axis.", "Give two different axes.")
    message = f"There must be one length for each row along axis {batch} of {show_shape(x.shape)}"
    ends = with_shape(lengths, (x.shape[batch],), message, "Give as many lengths as rows.").cast(DType.I64)
    ends = ends.unsqueeze([axis for axis in range(x.rank) if axis != batch]).maximum(0).minimum(x.shape[time])
    steps = x.iota(x.shape, time)
    return taken_along(x, where(steps < ends, ends - 1 - steps, steps), time)

"""Operators that pick elements by position."""

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Array, DType, NeedsValue, Tensor, builder_of, gathered, where
from opplanner.shapes import Compare, show_shape
from opplanner.support.errors import Error

_BOX = reals(3, 4, 5)


@operator(
    oracle=np.take,
    samples=cases(
        good(_BOX, integers(2, 6, lo=-3, hi=2)),
        good(_BOX, integers(7, lo=0, hi=3, dtype=np.int32), axis=1),
        good(integers(4), -1, scales=[10]),
        bad("index-out-of-range", _BOX, [3]),
        bad("type-mismatch", _BOX, [0.0]),
    ),
    scaled=("x",),
    floats="stored",
)
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.take(indices, axis)


def _gathered_elements(x: Array, indices: Array, axis: int) -> Array:
    places = np.indices(indices.shape)
    places[axis] = indices
    return np.asarray(x[tuple(places)])


@operator(
    oracle=_gathered_elements,
    samples=cases(
        good(_BOX, integers(6, 4, 5, lo=-3, hi=2)),
        good(_BOX, integers(2, 3, 9, lo=0, hi=4), axis=-1),
        bad("index-out-of-range", reals(3), [-4]),
        bad("shape-mismatch", _BOX, [0]),
    ),
    scaled=("x",),
    floats="stored",
)
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    message = f"Indices of shape {show_shape(indices.shape)} must fit {show_shape(x.shape)} off axis {axis}"
    fix = "Give indices of the same rank, and no longer than the data along the other axes."
    builder_of(x).require_equal(indices.rank, x.rank, message, fix)
    for other in sorted(set(range(x.rank)) - {x.axis(axis)}):
        builder_of(x).require(
            Compare(indices.shape[other], "<=", x.shape[other]), "shape-mismatch", message, fix
        )
    return gathered(
        x, *(indices if other == x.axis(axis) else x.iota(indices.shape, other) for other in range(x.rank))
    )


def _gathered_tuples(x: Array, indices: Array, batch_dims: int) -> Array:
    picks = [x[(*place[:batch_dims], *indices[place])] for place in np.ndindex(indices.shape[:-1])]
    return np.reshape(picks, indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@operator(
    oracle=_gathered_tuples,
    samples=cases(
        good(_BOX, integers(6, 2, lo=-3, hi=2)),
        good(_BOX, integers(3, 7, 1, lo=0, hi=3), batch_dims=1),
        bad("index-out-of-range", _BOX, [0, 4]),
        bad("shape-mismatch", _BOX, [0, 0, 0, 0]),
    ),
    scaled=("x",),
    floats="stored",
)
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    message = f"Indices of shape {show_shape(indices.shape)} must address {show_shape(x.shape)}"
    fix = "Give both the same batch axes, and put the coordinates on the last axis of the indices."
    depth = indices.shape[-1] if indices.rank else 0
    if not isinstance(depth, int):
        raise NeedsValue("the length of an index")
    if not 0 <= batch_dims < indices.rank or not 1 <= depth <= x.rank - batch_dims:
        raise Error("shape-mismatch", f"{message}.", fix)
    for axis in range(batch_dims):
        builder_of(x).require_equal(indices.shape[axis], x.shape[axis], message, fix)
    batch = [x.iota(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return gathered(x, *batch, *(indices[..., place] for place in range(depth)))


@operator(
    oracle=lambda x, offset, upper: (np.triu if upper else np.tril)(x, 0 if offset is None else int(offset)),
    samples=cases(good(_BOX), good(flags(4, 5), -1, upper=False), bad("axis-out-of-range", reals(3))),
    scaled=("x",),
    floats="stored",
)
def triangle(x: Tensor, offset: Tensor | None = None, upper: bool = True) -> Tensor:
    plane = x.shape[x.axis(-2) :]
    diagonal = x.iota(plane, 1) - x.iota(plane, 0)
    first = x.constant(0, DType.I64) if offset is None else offset.reshape(())
    return where(diagonal >= first if upper else diagonal <= first, x, 0)

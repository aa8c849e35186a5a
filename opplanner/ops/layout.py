"""Operators that give the same elements another shape."""

import math

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import (
    Array,
    DType,
    NeedsValue,
    Tensor,
    as_ints,
    as_sizes,
    bounds_of,
    builder_of,
    needed_value,
    size_tensor,
)
from opplanner.ir.broadcasting import common_shape
from opplanner.ir.data_sizes import sizes_or_count
from opplanner.shapes import Compare, element_count, show_shape
from opplanner.support.errors import Error

_CUBE = reals(2, 3, 4)


@operator(
    oracle=lambda x: x,
    samples=cases(good(_CUBE), good(flags(5)), good(integers(5), scales=[10]), bad("bad-inputs", None)),
    scaled=("x",),
    floats="stored",
)
def identity(x: Tensor) -> Tensor:
    return x


def _reshaped(x: Array, shape: Array, allow_zero: bool) -> Array:
    return x.reshape([size if size or allow_zero else x.shape[axis] for axis, size in enumerate(shape)])


@operator(
    oracle=_reshaped,
    samples=cases(
        good(_CUBE, [4, 6]),
        good(_CUBE, [0, -1, 2]),
        good(integers(6), [-1, 2], scales=[10]),
        good(reals(3, 0), [0, 5], allow_zero=True),
        bad("shape-mismatch", _CUBE, [5, -1]),
        bad("shape-mismatch", _CUBE, [-1, -1]),
    ),
    scaled=("x",),
    floats="stored",
)
def reshape(x: Tensor, shape: Tensor, allow_zero: bool = False) -> Tensor:
    bounds, sizes = bounds_of(x), as_sizes(shape, "the new shape")
    message = f"Shape {show_shape(x.shape)} must fit {show_shape(sizes)}"
    fix = "Give sizes that hold as many elements, with at most one -1."
    for axis, size in enumerate(sizes):
        if not isinstance(size, int) and not bounds.le(0, size):
            raise NeedsValue("the new shape")
        if allow_zero or bounds.eq(size, 0) is False:
            continue
        if axis >= x.rank:
            builder_of(x).require(Compare(size, "!=", 0), "shape-mismatch", message, fix)
        elif size != x.shape[axis]:
            sizes[axis] = size + (1 - bounds.minimum(size, 1)) * x.shape[axis]
    if sizes.count(-1) > 1:
        raise Error("shape-mismatch", f"{message}.", fix)
    if -1 in sizes:
        others = element_count(size for size in sizes if size != -1)
        builder_of(x).require(Compare(1, "<=", others), "shape-mismatch", message, fix)
        sizes[sizes.index(-1)] = x.count() // others
    builder_of(x).require_equal(x.count(), element_count(sizes), message, fix)
    return x.reshape(sizes)


@operator(
    oracle=lambda x, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    samples=cases(
        *(good(_CUBE, axis=axis) for axis in (0, 1, 3, -1)), bad("axis-out-of-range", _CUBE, axis=4)
    ),
    scaled=("x",),
    floats="stored",
)
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape([element_count(x.shape[:cut]), element_count(x.shape[cut:])])


@operator(
    oracle=lambda x, axes: np.squeeze(x, None if axes is None else tuple(axes.flat)),
    samples=cases(good(reals(1, 3, 1)), good(reals(1, 3, 1), [-1]), bad("shape-mismatch", _CUBE, [0])),
    scaled=("x",),
    floats="stored",
)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is not None:
        return x.squeeze(as_ints(axes, "the axes"))
    ones = [bounds_of(x).eq(size, 1) for size in x.shape]
    if None in ones:
        raise NeedsValue("which sizes are 1")
    return x.squeeze([axis for axis, is_one in enumerate(ones) if is_one])


@operator(
    oracle=lambda x, axes: np.expand_dims(x, tuple(axes.flat)),
    samples=cases(good(_CUBE, [1]), good(_CUBE, [-1, 0]), bad("axis-out-of-range", _CUBE, [4])),
    scaled=("x",),
    floats="stored",
)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.unsqueeze(as_ints(axes, "the axes"))


@operator(
    oracle=np.transpose,
    samples=cases(good(_CUBE), good(_CUBE, perm=[1, 2, 0]), bad("axis-out-of-range", _CUBE, perm=[0, 0, 1])),
    scaled=("x",),
    floats="stored",
)
def transpose(x: Tensor, perm: list[int] | None = None) -> Tensor:
    return x.transpose(reversed(range(x.rank)) if perm is None else perm)


@operator(
    oracle=lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    samples=cases(good(reals(3, 1), [2, 1, 4]), good(flags(2, 3), [1]), bad("shape-mismatch", _CUBE, [5])),
    scaled=("x",),
    floats="stored",
)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(common_shape(builder_of(x), [x.shape, tuple(sizes_or_count(shape, "the new shape"))]))


@operator(
    oracle=np.tile,
    samples=cases(good(_CUBE, [2, 1, 3]), good(integers(3), [0]), bad("shape-mismatch", _CUBE, [2])),
    scaled=("x",),
    floats="stored",
)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = as_sizes(repeats, "the repeats")
    message = f"Shape {show_shape(x.shape)} needs {x.rank} repeats, not {len(counts)}"
    builder_of(x).require_equal(len(counts), x.rank, message, "Give one for each axis.")
    for axis, count in enumerate(counts):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = (
            x.unsqueeze([axis])
            .broadcast([*before, count, size, *after])
            .reshape([*before, count * size, *after])
        )
    return x


@operator(
    oracle=lambda x, start, end: np.array(x.shape[start:end], np.int64),
    samples=cases(good(_CUBE), good(_CUBE, start=-2, end=9), bad("bad-attribute", _CUBE, start="first")),
    scaled="own",
    floats="stored",
)
def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return size_tensor(x, x.shape[start:end])


@operator(
    oracle=lambda x: np.array(x.size),
    samples=cases(good(_CUBE), good(1.0), bad("bad-inputs", None)),
    scaled="own",
    floats="stored",
)
def size_of(x: Tensor) -> Tensor:
    return x.constant(x.count(), DType.I64)


def _is_training(ratio: Tensor | None, training: Tensor | None) -> bool:
    if training is None or not needed_value(training, "the training mode").any():
        return False
    return ratio is None or bool(needed_value(ratio, "the dropout ratio").any())


@operator(
    oracle=lambda x, ratio, training: (x, np.ones(x.shape, bool)),
    samples=cases(good(_CUBE), good(_CUBE, 0.0, True), bad("unsupported-operator", _CUBE, 0.5, True)),
    floats="stored",
    results=2,
)
def dropout(x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> tuple[Tensor, Tensor]:
    if _is_training(ratio, training):
        message = "Dropout in training mode is random, and is not supported."
        raise Error("unsupported-operator", message, "Export the model for inference.")
    return x, x.constant(True, DType.BOOL).broadcast(x.shape)

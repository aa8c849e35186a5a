"""Operators that write updates into a tensor by position. Of several at one place, the last one stays."""

import operator as python
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Array, DType, NeedsValue, Prim, Tensor, accumulator, builder_of, concat, sliced
from opplanner.ir.emission import require_one_dtype
from opplanner.ir.layout import resized
from opplanner.ir.ordering import checked_positions, overwritten, scattered
from opplanner.shapes import Compare, Shape, element_count, show_shape
from opplanner.support.errors import Error

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]

_BOX = reals(3, 4, 5)
_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda _, new: new,
    "add": python.add,
    "mul": python.mul,
    "max": max,
    "min": min,
}


def with_shape(x: Tensor, shape: Shape, message: str, fix: str) -> Tensor:
    """Requires that `x` has this shape, and spells its sizes that way."""
    for given, wanted in zip((x.rank, *x.shape), (len(shape), *shape), strict=False):
        builder_of(x).require_equal(given, wanted, message, fix)
    for axis, size in enumerate(shape):
        x = sliced(x, axis, 0, size)
    return x


def _must_fit(x: Tensor, indices: Tensor, updates: Tensor) -> str:
    return "Indices {} and updates {} must fit {}".format(
        *(show_shape(y.shape) for y in (indices, updates, x))
    )


def _combined(x: Tensor, updates: Tensor, positions: Tensor, axis: int, reduction: Reduction) -> Tensor:
    require_one_dtype([x, updates])

    def reduced(prim: Prim, values: Tensor) -> Tensor:
        return scattered(prim, values, positions, axis, x.shape[axis])

    def plus_updates(start: Tensor) -> Tensor:
        terms = updates.cast(start.dtype)
        if start.dtype.is_float:  # taking +0 away keeps the −0 of an element that gets no update
            return start - reduced(Prim.SCATTER_SUM, -terms)
        return start + reduced(Prim.SCATTER_SUM, terms)

    if reduction == "none":
        return overwritten(x, updates, positions, axis)
    if x.dtype is DType.BOOL:
        if reduction == "mean":
            raise Error("type-mismatch", "There is no mean of bools.", "Cast them to a number.")
        extreme: Reduction = "max" if reduction in ("add", "max") else "min"
        return _combined(x.cast(DType.U8), updates.cast(DType.U8), positions, axis, extreme).cast(x.dtype)
    match reduction:
        case "add":
            return plus_updates(accumulator(x)).cast(x.dtype)
        case "mul":
            return (accumulator(x) * reduced(Prim.SCATTER_PROD, accumulator(updates))).cast(x.dtype)
        case "max":
            return x.maximum(reduced(Prim.SCATTER_MAX, updates))
        case "min" if x.dtype.is_float:
            return x.minimum(-reduced(Prim.SCATTER_MAX, -updates))
        case "min":  # unlike a negation, the complement cannot overflow
            return x.minimum(~reduced(Prim.SCATTER_MAX, ~updates))
    total = plus_updates(accumulator(x) if x.dtype.is_float or x.dtype.bits == 64 else x.cast(DType.I64))
    count = reduced(Prim.SCATTER_SUM, total.constant(1).broadcast(updates.shape)) + 1
    return (total / count if x.dtype.is_float else total // count).cast(x.dtype)


def _written(x: Array, targets: Array, updates: Array, reduction: str) -> Array:
    """For the oracles: each update goes to the flat index in `targets`."""
    values, counts = x.ravel().tolist(), np.ones(x.size, int)
    for target, update in zip(targets.flat, updates.ravel().tolist(), strict=True):
        values[target] = _STEPS.get(reduction, python.add)(values[target], update)
        counts[target] += 1
    y = np.array(values, object if x.dtype.kind in "iu" else x.dtype)
    if reduction == "mean":
        y = y / counts if x.dtype.kind == "f" else y // counts
    return y.reshape(x.shape)


def _scattered_elements(x: Array, indices: Array, updates: Array, axis: int, reduction: str) -> Array:
    places = np.indices(indices.shape)
    places[axis] = indices
    return _written(x, np.arange(x.size).reshape(x.shape)[tuple(places)], updates, reduction)


@operator(
    oracle=_scattered_elements,
    samples=cases(
        good(_BOX, integers(6, 4, 5, lo=-3, hi=2), reals(6, 4, 5)),
        *(
            good(_BOX, integers(2, 4, 7, lo=0, hi=4), reals(2, 4, 7), axis=-1, reduction=reduction)
            for reduction in ("add", "mul", "max", "min", "mean")
        ),
        good(integers(4), integers(9, lo=0, hi=2), integers(9), reduction="min"),
        good(integers(4), integers(9, lo=0, hi=2), integers(9), reduction="mean"),
        good(flags(4), integers(5, lo=0, hi=3), flags(5), reduction="add"),
        bad("index-out-of-range", reals(3), [3], [1.0]),
        bad("shape-mismatch", reals(3), [0, 1], [1.0]),
        bad("integer-overflow", [0], [0, 0], [2**62, 2**62], reduction="add"),
    ),
)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    axis = x.axis(axis)
    message = _must_fit(x, indices, updates)
    fix = "Give both one shape, of the data's rank and no longer than the data along the other axes."
    builder_of(x).require_equal(indices.rank, x.rank, message, fix)
    updates = with_shape(updates, indices.shape, message, fix)
    untouched = []
    for other, size in enumerate(indices.shape):
        if other != axis:
            builder_of(x).require(Compare(size, "<=", x.shape[other]), "shape-mismatch", message, fix)
            untouched.append((other, sliced(x, other, size, x.shape[other] - size)))
            x = sliced(x, other, 0, size)
    y = _combined(x, updates, checked_positions(indices, x.shape[axis]), axis, reduction)
    for other, rest in reversed(untouched):
        y = concat([y, rest], other)
    return y


def _scattered_slices(x: Array, indices: Array, updates: Array, reduction: str) -> Array:
    numbers = np.arange(x.size).reshape(x.shape)
    targets = np.array([numbers[tuple(indices[place])] for place in np.ndindex(indices.shape[:-1])])
    return _written(x, targets, updates, reduction)


@operator(
    oracle=_scattered_slices,
    samples=cases(
        good(_BOX, integers(9, 2, lo=-3, hi=2), reals(9, 5)),
        good(_BOX, integers(2, 3, 1, lo=0, hi=2), reals(2, 3, 4, 5), reduction="add"),
        good(integers(2, 2), integers(7, 2, lo=0, hi=1), integers(7), reduction="max"),
        good(reals(3), np.zeros((2, 0), np.int64), reals(2, 3), reduction="mul"),
        bad("index-out-of-range", reals(2, 2), [0, 2], 1.0),
        bad("shape-mismatch", _BOX, [[0, 0]], reals(1, 4)),
    ),
)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "none") -> Tensor:
    message = _must_fit(x, indices, updates)
    fix = "Put the coordinates on the last axis of the indices, and give one slice of the data for each."
    depth = indices.shape[-1] if indices.rank else x.rank + 1
    if not isinstance(depth, int):
        raise NeedsValue("the length of an index")
    if depth > x.rank:
        raise Error("shape-mismatch", f"{message}.", fix)
    places, rest = indices.shape[:-1], x.shape[depth:]
    updates = with_shape(updates, places + rest, message, fix).reshape([element_count(places), *rest])
    flat = x.constant(0, DType.I64).broadcast(places)
    for axis, size in enumerate(x.shape[:depth]):
        flat = flat * size + checked_positions(indices[..., axis], size)
    positions = flat.reshape([element_count(places), *[1] * len(rest)])
    rows = x.reshape([element_count(x.shape[:depth]), *rest])
    return _combined(rows, updates, positions, 0, reduction).reshape(x.shape)


def _updated_cache(cache: Array, update: Array, starts: Array | None, axis: int, circular: bool) -> Array:
    y = cache.copy()
    for row, (target, source) in enumerate(zip(*(np.moveaxis(x, axis, 1) for x in (y, update)), strict=True)):
        for step, values in enumerate(source, 0 if starts is None else int(starts[row])):
            target[step % len(target)] = values
    return y


@operator(
    oracle=_updated_cache,
    samples=cases(
        good(_BOX, reals(3, 2, 5), [0, 2, 1]),
        good(_BOX, reals(3, 4, 3), [4, 13, 0], axis=-1, circular=True),
        good(_BOX, reals(3, 2, 5)),
        bad("index-out-of-range", _BOX, reals(3, 2, 5), [0, 3, 1]),
        bad("shape-mismatch", _BOX, reals(3, 5, 5)),
    ),
    floats="stored",
)
def update_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, axis: int = -2, circular: bool = False
) -> Tensor:
    if not (axis := cache.axis(axis)):
        raise Error("axis-out-of-range", "Axis 0 of a cache is the batch.", "Give the axis of the sequence.")
    message = f"An update of shape {show_shape(update.shape)} must fit a cache of {show_shape(cache.shape)}"
    fix = f"Give it the cache's shape, no longer along axis {axis}, and one start for each row of the batch."
    count, size = update.shape[update.axis(axis)], cache.shape[axis]
    update = with_shape(update, resized(cache, axis, count), message, fix)
    builder_of(cache).require(Compare(count, "<=", size), "shape-mismatch", message, fix)
    positions = cache.iota([count if other == axis else 1 for other in range(cache.rank)], axis)
    if starts is not None:
        first = (
            with_shape(starts, cache.shape[:1], message, fix).cast(DType.I64).unsqueeze(range(1, cache.rank))
        )
        period = first.constant(size).maximum(1)
        positions = (first % period + positions) % period if circular else first.minimum(size) + positions
    return overwritten(cache, update, positions, axis)

"""Reads and writes at positions that count only from the front: tables, caches and decision trees."""

import numpy as np
from pydantic import NonNegativeInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Tensor, as_sizes, bounds_of, concat, gathered, where


@operator(
    oracle=lambda table, indices, axis: np.take(table, indices, axis),
    samples=cases(
        good(reals(5, 3), integers(2, 4, lo=0, hi=4)),
        good(integers(3, 5), [4, 0], axis=-1),
        bad("index-out-of-range", reals(5), [-1]),
        bad("index-out-of-range", reals(5), [5]),
    ),
    scaled=("table",),
    floats="stored",
)
def lookup(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return table.take(indices, axis)


def _appended(past: Array, new: Array, starts: Array, length: Array) -> Array:
    batch, heads, capacity, width = past.shape
    cache = np.zeros((batch, heads, max(capacity, length.item()), width), past.dtype)
    for row, start in enumerate(starts):
        cache[row, :, :start] = past[row, :, :start]
        cache[row, :, start : start + new.shape[2]] = new[row]
    return cache


_PAST, _NEW = reals(2, 3, 4, 5), reals(2, 3, 2, 5)


@operator(
    oracle=_appended,
    samples=cases(
        good(_PAST, _NEW, [4, 1], [6]),
        good(_PAST, _NEW, [0, 1], [3]),
        good(reals(2, 3, 0, 5), _NEW, [0, 0], [2]),
        bad("index-out-of-range", _PAST, _NEW, [-1, 1], [6]),
        bad("index-out-of-range", _PAST, _NEW, [5, 1], [9]),
        bad("index-out-of-range", _PAST, _NEW, [4, 1], [5]),
        bad("shape-mismatch", reals(2, 4), reals(2, 2), [4, 1], [6]),
    ),
    floats="stored",
)
def append_to_cache(past: Tensor, new: Tensor, starts: Tensor, length: Tensor) -> Tensor:
    batch, heads, capacity, width = past.shape
    count = new.shape[2]
    shape = (batch, bounds_of(past).maximum(capacity, as_sizes(length.reshape(()), "the cache's length")[0]))
    rows = concat([past, new, past.constant(0).broadcast((batch, heads, 1, width))], 2).move_axis(2, 1)
    place, start = (
        past.iota(shape, 1),
        starts.cast(DType.I64).reshape((batch, 1)).maximum(0).minimum(capacity),
    )
    source = where(place < start, place, place - start + capacity).maximum(0).minimum(capacity + count)
    return gathered(rows, past.iota(shape, 0), source).move_axis(1, 2)


def _reached(
    x: Array, roots: Array, features: Array, children: Array, upper: Array, lower: Array | None, depth: int
) -> Array:
    def walk(row: Array, node: int) -> int:
        for _ in range(depth):
            value = row[features[node]]
            is_inside = value <= upper[node] and (lower is None or lower[node] <= value)
            node = children[node, -1 if np.isnan(value) else 0 if is_inside else 1]
        return node

    return np.array([[walk(row, root) for root in roots] for row in x], np.int64).reshape(len(x), len(roots))


_TREES = ([0, 3], integers(7, lo=0, hi=2), integers(7, 2, lo=0, hi=6), reals(7))


@operator(
    oracle=_reached,
    samples=cases(
        good(reals(19, 3), *_TREES, depth=3),
        good(reals(19, 3), *_TREES[:2], integers(7, 3, lo=0, hi=6), reals(7, lo=0), reals(7, hi=0), depth=2),
        bad("index-out-of-range", reals(4, 3), [0], [3], [[0, 0]], [0.0], depth=1),
        bad("shape-mismatch", reals(3), *_TREES, depth=1),
        good(integers(19, 3), *_TREES[:3], integers(7), scales=[10, 1, 1, 1, 10], depth=3),
    ),
    scaled=("x", "upper", "lower"),
)
def walk_trees(
    x: Tensor,
    roots: Tensor,
    features: Tensor,
    children: Tensor,
    upper: Tensor,
    lower: Tensor | None = None,
    *,
    depth: NonNegativeInt,
) -> Tensor:
    shape = (x.shape[0], roots.shape[0])
    node, row = roots.cast(DType.I64).broadcast(shape), x.iota(shape, 0)
    for _ in range(depth):
        value = gathered(x, row, gathered(features, node))
        is_inside = value <= gathered(upper, node)
        if lower is not None:
            is_inside &= gathered(lower, node) <= value
        branch = (~is_inside).cast(DType.I64)
        if children.shape[1] != 2 and x.dtype.is_float:
            branch = where(value.is_nan(), children.shape[1] - 1, branch)
        node = gathered(children, node, branch).cast(DType.I64)
    return node.with_scale(1)

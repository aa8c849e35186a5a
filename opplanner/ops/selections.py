"""Operators that keep some elements, so that the size of a result depends on the data."""

from typing import Any

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Array, DType, Prim, Tensor, builder_of, concat, gathered, sliced, where
from opplanner.ir.data_sizes import size_from
from opplanner.ir.ordering import scattered, sorting_order, taken_along
from opplanner.ir.regions import Iteration, repeat, scan_rows
from opplanner.shapes import Size, element_count, show_shape
from opplanner.support.errors import Error


def _below(index: Tensor, size: Size) -> Tensor:
    """An index that is in range anyway, in a form that shows it."""
    return index.maximum(0).minimum(size - 1)


def _coordinates(mask: Tensor) -> list[Tensor]:
    """Of the true elements in row-major order: a vector for each axis."""
    total = mask.count()
    ones = mask.reshape([total]).cast(DType.I64)
    count = size_from(ones.sum(), "how many elements are kept", total)
    places = where(mask.reshape([total]), ones.cumsum(0) - 1, -1)
    return [
        _below(
            scattered(Prim.SCATTER_MAX, mask.iota(mask.shape, axis).reshape([total]), places, 0, count), size
        )
        for axis, size in enumerate(mask.shape)
    ]


@operator(
    oracle=lambda x: np.array(np.nonzero(np.atleast_1d(x)))[: x.ndim],
    samples=cases(good(integers(3, 4, 5, lo=-1, hi=1)), good(flags(40)), good([0.0, -0.0]), good(2.0)),
    floats="stored",
)
def nonzero(x: Tensor) -> Tensor:
    mask = x.cast(DType.BOOL).reshape(x.shape or [1])
    return sliced(concat([row.unsqueeze(0) for row in _coordinates(mask)], 0), 0, 0, x.rank)


@operator(
    oracle=lambda x, condition, axis: np.compress(condition, x, axis),
    samples=cases(
        good(reals(3, 4), flags(12)),
        good(integers(3, 5), flags(4), axis=-1, scales=[10]),
        bad("index-out-of-range", reals(1), [False, True]),
        bad("type-mismatch", reals(2), [0, 1]),
    ),
    scaled=("x",),
    floats="stored",
)
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    if condition.dtype is not DType.BOOL or condition.rank != 1:
        message = (
            f"The condition is {condition.dtype}{show_shape(condition.shape)}, and must be a bool vector."
        )
        raise Error("type-mismatch", message, "Cast it to bool, and flatten it.")
    (kept,) = _coordinates(condition)
    return x.reshape([x.count()]).take(kept, 0) if axis is None else x.take(kept, axis)


def _distinct(x: Array, axis: int | None, sorted: bool) -> list[Array]:
    _, first, inverse, counts = np.unique(x, True, True, True, axis, equal_nan=False)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    return [np.take(x, first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]]


def _rising_rows(rows: Tensor) -> Tensor:
    """The stable order of a matrix's rows as words: one sort for each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return sorting_order(rows.reshape([count]), 0)

    def by_column(index: Tensor, states: list[Tensor]) -> Iteration:
        order = _below(states[0], count)
        keys = rows.take(_below(-index + (width - 1), width), 1).take(order, 0)
        return Iteration([order.take(sorting_order(keys, 0), 0)])

    return _below(scan_rows(rows, width, [rows.iota([count])], by_column)[0], count)


@operator(
    oracle=_distinct,
    samples=cases(
        good(integers(3, 9, lo=0, hi=6)),
        good([2.0, 1.0, 1.0, 3.0, 2.0], sorted=False),
        good(integers(2, 11, lo=0, hi=1), axis=1, sorted=False),
        bad("axis-out-of-range", reals(3), axis=1),
    ),
    scaled=("x",),
    floats="stored",
    results=4,
)
def unique(x: Tensor, axis: int | None = None, sorted: bool = True) -> list[Tensor]:
    x, axis = (x.reshape([x.count()]), 0) if axis is None else (x, x.axis(axis))
    total, front = x.shape[axis], x.move_axis(axis, 0)
    rows = front.reshape([total, element_count(front.shape[1:])])
    rows = rows.cast(DType.F32) if rows.dtype.is_half else rows
    order, place = _rising_rows(rows), x.iota([total])
    ranked = rows.take(order, 0)
    differences = (ranked != ranked.take(_below(place - 1, total), 0)).cast(DType.I64).sum(1)
    is_new = (differences.reshape([total]) > 0) | (place == 0)
    count = size_from(is_new.cast(DType.I64).sum(), "how many elements are distinct", total)

    # By group, with room for as many groups as there are rows.
    group = _below(is_new.cast(DType.I64).cumsum(0) - 1, total)
    first = scattered(Prim.SCATTER_MAX, order, where(is_new, group, -1), 0, total)
    counts = scattered(Prim.SCATTER_SUM, place.constant(1).broadcast([total]), group, 0, total)
    if not sorted:
        by_appearance = sorting_order(where(first < 0, total, first), 0)
        first, counts = first.take(by_appearance, 0), counts.take(by_appearance, 0)
        group = sorting_order(by_appearance, 0).take(group, 0)
    inverse = _below(scattered(Prim.SCATTER_MAX, group, order, 0, total), count)
    first, counts = _below(sliced(first, 0, 0, count), total), sliced(counts, 0, 0, count).maximum(1)
    return [x.take(first, axis), *(y.with_scale(1) for y in (first, inverse, counts))]


def _survivors(boxes: Array, scores: Array, most: Any, overlap: Any, least: Any, centered: bool) -> Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    lo, hi = (a - b / 2, a + b / 2) if centered else (np.minimum(a, b), np.maximum(a, b))

    def iou(image: int, i: int, j: int) -> float:
        shared = np.prod(np.maximum(np.minimum(*hi[image, [i, j]]) - np.maximum(*lo[image, [i, j]]), 0))
        return float(shared and shared / ((hi - lo)[image, [i, j]].prod(1).sum() - shared))

    found = []
    for image, kind in np.ndindex(scores.shape[:2]):
        kept: list[int] = []
        for i in np.argsort(-scores[image, kind], kind="stable"):
            is_wanted = (
                most is not None and len(kept) < most and (least is None or scores[image, kind, i] > least)
            )
            if is_wanted and all(iou(image, i, j) <= (overlap or 0) for j in kept):
                kept.append(i)
        found += [(image, kind, i) for i in kept]
    return np.array(found, np.int64).reshape(-1, 3)


_BOXES, _SCORES = reals(2, 9, 4, lo=0, hi=4), reals(2, 3, 9)


@operator(
    oracle=_survivors,
    samples=cases(
        good(_BOXES, _SCORES, 4, 0.25),
        good(_BOXES, _SCORES, [99], [0.125], [0.0], centered=True),
        good(_BOXES, _SCORES),
        bad("shape-mismatch", _BOXES, reals(2, 3, 8), 4),
    ),
)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    centered: bool = False,
) -> Tensor:
    message = f"Boxes {show_shape(boxes.shape)} and scores {show_shape(scores.shape)} must agree"
    fix, builder = "Give boxes as [batch, boxes, 4] and scores as [batch, classes, boxes].", builder_of(boxes)
    for rank in (boxes.rank, scores.rank):
        builder.require_equal(rank, 3, message, fix)
    batch, _, count = scores.shape
    for axis, size in enumerate((batch, count, 4)):
        builder.require_equal(boxes.shape[axis], size, message, fix)
        boxes = sliced(boxes, axis, 0, size)
    order = _below(sorting_order(scores, 2, descending=True), count)
    ranked = gathered(boxes, scores.iota(scores.shape, 0), order)
    a, b = ranked[..., :2], ranked[..., 2:]
    lo, hi = (a - b * 0.5, a + b * 0.5) if centered else (a.minimum(b), a.maximum(b))
    corners = [lo[..., 0], lo[..., 1], hi[..., 0], hi[..., 1]]
    area = (corners[2] - corners[0]) * (corners[3] - corners[1])
    limit = boxes.constant(0) if overlap is None else overlap.reshape(())
    place, nothing = scores.iota(scores.shape, 2), scores.constant(False, DType.BOOL).broadcast(scores.shape)

    def pick(_: Tensor, states: list[Tensor]) -> Iteration:
        """Takes the best box that is left of each class, and drops those that overlap it."""
        left, kept = states
        best = where(left, place, count).min(2)
        *own, own_area = (taken_along(x, _below(best, count), 2) for x in (*corners, area))
        height, width = (
            (corners[k + 2].minimum(own[k + 2]) - corners[k].maximum(own[k])).maximum(0) for k in (0, 1)
        )
        shared = height * width
        union = (area + own_area - shared).maximum(shared)
        left &= (place != best) & ~(shared / where(union > 0, union, 1) > limit)
        return Iteration([left, kept | (place == best)], (), left.cast(DType.I64).sum().reshape(()) > 0)

    left = ~nothing if least is None else taken_along(scores, order, 2) > least.reshape(())
    picks = order.constant(0) if most is None else most.reshape(()).cast(DType.I64).minimum(count)
    kept = repeat(picks, scores.constant(True, DType.BOOL), [left, nothing], pick)[1]
    image, kind, rank_of = _coordinates(kept)
    return concat([x.unsqueeze(1) for x in (image, kind, gathered(order, image, kind, rank_of))], 1)

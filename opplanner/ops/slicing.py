"""Operators that cut, join and pad along axes."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opplanner import ir
from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Array, Tensor, as_ints, as_sizes, bounds_of, builder_of, sliced
from opplanner.ir.layout import resized
from opplanner.ir.subscripts import clamped_slice
from opplanner.ops.elementwise import scalar
from opplanner.shapes import AnyOf, Compare, Size, show_shape
from opplanner.support.errors import Error

MAX_PARTS = 100_000
PadMode = Literal["constant", "edge", "reflect", "wrap"]
_BOX = reals(4, 5, 6)


def _distinct_axes(x: Tensor, axes: Tensor | None, default: int) -> list[int]:
    chosen = [x.axis(axis) for axis in (range(default) if axes is None else as_ints(axes, "the axes"))]
    if len(set(chosen)) < len(chosen):
        raise Error("axis-out-of-range", f"The axes {chosen} repeat.", "Name each axis once.")
    return chosen


def _sliced(x: Array, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Array:
    for place, axis in enumerate(range(starts.size) if axes is None else axes.flat):
        start = max(starts.flat[place], -x.shape[axis])
        step = 1 if steps is None else steps.flat[place]
        x = np.take(x, np.arange(x.shape[axis])[start : ends.flat[place] : step], axis)
    return x


@operator(
    oracle=_sliced,
    samples=cases(
        good(_BOX, [1, -3], [3, 2**63 - 1]),
        good(_BOX, [-1, 0], [-(2**63), 99], [2, 0], [-2, 3]),
        good(_BOX, [-99], [-99], [1], [-1]),
        good(integers(9), [7], [2], scales=[10]),
        bad("bad-inputs", _BOX, [0], [1], [0], [0]),
        bad("axis-out-of-range", _BOX, [0], [1], [3]),
    ),
    scaled=("x",),
    floats="stored",
    name="slice",
)
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = as_sizes(starts, "the starts"), as_sizes(ends, "the ends")
    chosen = _distinct_axes(x, axes, len(firsts))
    strides = [1] * len(firsts) if steps is None else as_ints(steps, "the steps")
    if 0 in strides or not len(firsts) == len(lasts) == len(chosen) == len(strides):
        message = "A slice takes as many starts, ends, axes and steps, and no step of 0."
        raise Error("bad-inputs", message, "Give one of each for each sliced axis.")
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        x = clamped_slice(x, axis, first, last, step)
    return x


@operator(
    oracle=lambda *inputs, axis: np.concatenate(inputs, axis),
    samples=cases(
        good(reals(2, 3), reals(2, 0), reals(2, 17), axis=-1),
        good(integers(2, 3), integers(1, 3), scales=[10, 10]),
        bad("shape-mismatch", reals(2, 3), reals(2, 4)),
    ),
    scaled=("inputs",),
    floats="stored",
)
def concat(*inputs: Tensor, axis: int = 0) -> Tensor:
    return ir.concat(inputs, axis)


def _split(x: Array, parts: int, sizes: Array | None, axis: int, uneven: bool) -> list[Array]:
    lengths = [-(-x.shape[axis] // parts)] * parts if sizes is None else sizes
    return np.split(x, np.cumsum(lengths)[:-1], axis)


@operator(
    oracle=_split,
    samples=cases(
        good(_BOX, parts=2),
        good(_BOX, parts=3, axis=1, uneven=True),
        good(_BOX, [1, 0, 5], parts=3, axis=-1),
        bad("shape-mismatch", _BOX, parts=3),
        bad("shape-mismatch", _BOX, [1, 2], parts=2),
    ),
    scaled=("x",),
    floats="stored",
    results=lambda attributes: attributes["parts"],
)
def split(
    x: Tensor,
    parts: Annotated[int, Field(ge=1, le=MAX_PARTS)],
    sizes: Tensor | None = None,
    axis: int = 0,
    uneven: bool = False,
) -> list[Tensor]:
    total = x.shape[x.axis(axis)]
    if sizes is not None:
        lengths = as_sizes(sizes, "the sizes of the parts")
    elif uneven:
        most = (total + parts - 1) // parts
        lengths = [most] * (parts - 1) + [total - most * (parts - 1)]
    else:
        lengths = [total // parts] * parts
    message = f"Axis {axis} of {show_shape(x.shape)} must split into {parts} parts of {show_shape(lengths)}"
    fix = "Give one size from 0 for each part, so that they add up to the axis."
    builder_of(x).require_equal(len(lengths), parts, message, fix)
    builder_of(x).require_equal(sum(lengths), total, message, fix)
    pieces: list[Tensor] = []
    start: Size = 0
    for length in lengths:
        builder_of(x).require(Compare(0, "<=", length), "shape-mismatch", message, fix)
        pieces.append(sliced(x, axis, start, length))
        start += length
    return pieces


def _padded(x: Array, pads: Array, value: Array | None, axes: Array | None, mode: PadMode) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    kept = x[tuple(slice(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, widths, strict=True))]
    if mode == "constant":
        return np.pad(kept, widths.clip(0), constant_values=0 if value is None else value)
    return np.pad(kept, widths.clip(0), mode)


@operator(
    oracle=_padded,
    samples=cases(
        good(_BOX, [1, 0, -2, 0, 2, 1], 1.5),
        good(flags(3), [1, 2]),
        *(good(_BOX, [2, 9, -1, 13], None, [0, -1], mode=mode) for mode in ("edge", "reflect", "wrap")),
        good(reals(1), [2, 2], mode="reflect"),
        bad("shape-mismatch", _BOX, [1, 1]),
        bad("shape-mismatch", reals(2), [-3, 0]),
        bad("shape-mismatch", reals(0), [1, 1], mode="edge"),
    ),
    scaled=("x", "value"),
    floats="stored",
)
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    mode: PadMode = "constant",
) -> Tensor:
    widths, chosen = as_sizes(pads, "the pads"), _distinct_axes(x, axes, x.rank)
    message = f"The pads {show_shape(widths)} must fit axes {chosen} of {show_shape(x.shape)}"
    fix = "Give each axis's start, then each axis's end, and leave something to repeat when cutting."
    builder_of(x).require_equal(len(widths), 2 * len(chosen), message, fix)
    filler = x.constant(0) if value is None else scalar(value, x)
    maximum = bounds_of(x).maximum
    for axis, first, last in zip(chosen, widths, widths[len(chosen) :], strict=False):
        before, after, cut = maximum(first, 0), maximum(last, 0), maximum(-first, 0)
        if mode == "constant":
            x = surrounded(x, axis, [(before, filler), (after, filler)])
        kept = x.shape[axis] - cut - maximum(-last, 0)
        builder_of(x).require(Compare(0, "<=", kept), "shape-mismatch", message, fix)
        x = sliced(x, axis, cut, kept)
        if mode != "constant" and before + after != 0:
            has_source = AnyOf((Compare(1, "<=", kept), Compare(before + after, "==", 0)))
            builder_of(x).require(has_source, "shape-mismatch", message, fix)
            x = x.take(_sources(x, kept, before, after, mode), axis)
    return x


def surrounded(x: Tensor, axis: int, sides: Sequence[tuple[Size, Tensor]]) -> Tensor:
    """`x` between two borders along `axis`, each given as its width and what is broadcast to fill it."""
    first, last = (fill.broadcast(resized(x, axis, width)) for width, fill in sides)
    return ir.concat([first, x, last], axis)


def _sources(x: Tensor, size: Size, before: Size, after: Size, mode: PadMode) -> Tensor:
    """For each padded position, the position that it repeats."""
    maximum = bounds_of(x).maximum
    index = x.iota((before + size + after,)) - before
    if mode == "wrap":
        index = index % maximum(size, 1)
    elif mode == "reflect":
        index = abs((index + (size - 1)) % maximum(2 * size - 2, 1) - (size - 1))
    return index.maximum(0).minimum(size - 1)

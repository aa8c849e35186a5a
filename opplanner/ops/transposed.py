"""The operators that undo the shape of a convolution or a pooling, on [batch, channels, *space]."""

import math
from itertools import product
from typing import Any

import numpy as np
from pydantic import PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import (
    Array,
    NeedsValue,
    Prim,
    Tensor,
    accumulator,
    as_ints,
    as_sizes,
    bounds_of,
    builder_of,
    flipped,
    sliced,
)
from opplanner.ir.layout import resized
from opplanner.ir.ordering import checked_positions, overwritten, scattered
from opplanner.ops.convolution import biased_scale, conv
from opplanner.ops.convolution.windows import AutoPad, Lengths, Pads, channels_last, sweeps_over, windows
from opplanner.ops.scatter import with_shape
from opplanner.ops.slicing import surrounded
from opplanner.shapes import Compare, Size, element_count, show_shape
from opplanner.support.errors import Error

_IMAGE = reals(2, 4, 3, 4)


def _per_axis(given: list[int] | None, count: int, default: int) -> list[int]:
    if given and len(given) != count:
        message = f"The setting {given} must have {count} entries."
        raise Error("shape-mismatch", message, "Give one for each spatial axis, and two pads.")
    return given or [default] * count


def _zeros_after(x: Tensor, axis: int, count: Size) -> Tensor:
    return surrounded(x, axis, [(0, x.constant(0)), (count, x.constant(0))])


def _spread_out(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    groups: int,
    auto_pad: str,
    output_padding: Any,
    output_shape: Any,
) -> Array:
    rank, space = x.ndim - 2, np.array(x.shape[2:])
    steps, gaps = (np.broadcast_to(given or 1, rank) for given in (strides, dilations))
    full = (space - 1) * steps + (np.array(weight.shape[2:]) - 1) * gaps + 1 + (output_padding or 0)
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    shape = full - before - after
    if output_shape or auto_pad.startswith("same"):
        shape = np.array(output_shape or space * steps)
        before = ((full - shape).clip(0) + (auto_pad != "same_upper")) // 2
    y = np.zeros((*shape, len(x), weight.shape[1] * groups))
    for place, tap in product(np.ndindex(*space), np.ndindex(weight.shape[2:])):
        if ((at := place * steps + tap * gaps - before) >= 0).all() and (at < shape).all():
            pairs = zip(
                np.split(x[(..., *place)], groups, 1), np.split(weight[(..., *tap)], groups), strict=True
            )
            y[tuple(at)] += np.concatenate([part @ filters for part, filters in pairs], 1)
    return np.moveaxis(y if bias is None else y + bias, (-2, -1), (0, 1))


@operator(
    oracle=_spread_out,
    samples=cases(
        good(_IMAGE, reals(4, 3, 2, 2), reals(3), strides=[2, 2]),
        good(
            _IMAGE,
            reals(4, 1, 3, 2),
            strides=[2, 3],
            dilations=[1, 2],
            pads=[1, 0, 1, 1],
            groups=2,
            output_padding=[1, 2],
        ),
        good(reals(1, 2, 5), reals(2, 3, 5), strides=[2], auto_pad="same_lower"),
        bad("shape-mismatch", _IMAGE, reals(3, 3, 2, 2)),
        good(integers(1, 2, 5), integers(2, 3, 3), integers(3), scales=[10, 8, 80], strides=[2]),
        bad("scale-mismatch", integers(1, 2, 5), integers(2, 3, 3), integers(3), scales=[10, 8, 10]),
    ),
    scaled="own",
)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    groups: PositiveInt = 1,
    auto_pad: AutoPad = "none",
    output_padding: Pads | None = None,
    output_shape: Lengths | None = None,
) -> Tensor:
    """The outputs at each offset within a stride are a plain convolution of the input as it is."""
    rank, bounds, scale = channels_last(x).rank - 2, bounds_of(x), biased_scale(x, weight, bias)
    message = f"Filters of shape {show_shape(weight.shape)} must fit {show_shape(x.shape)} in {groups} groups"
    fix = "Give filters as [channels, outputs / groups, *kernel], and one bias for each output."
    builder_of(x).require_equal(weight.rank, x.rank, message, fix)
    builder_of(x).require_equal(x.shape[1] % groups, 0, message, fix)
    weight = with_shape(weight, resized(weight, 0, x.shape[1]), message, fix)
    steps, gaps = _per_axis(strides, rank, 1), _per_axis(dilations, rank, 1)
    kernel = [width for width in weight.shape[2:] if isinstance(width, int)]
    if len(kernel) < rank:
        raise NeedsValue("the size of the kernel")
    spans = [(width - 1) * gap + 1 for width, gap in zip(kernel, gaps, strict=True)]
    overlaps = [-(-span // step) for span, step in zip(spans, steps, strict=True)]
    filters = _by_offset(weight, groups, steps, gaps, overlaps)
    y: Tensor = conv(x, filters, pads=[max(count - 1, 0) for count in overlaps] * 2, groups=groups)
    batch, outputs, places = x.shape[0], weight.shape[1] * groups, y.shape[2:]
    interleaved = [axis + side for axis in range(rank) for side in (1, rank + 2)]
    y = channels_last(y).reshape([batch, *places, groups, *steps, weight.shape[1]])
    y = y.transpose([0, *interleaved, rank + 1, 2 * rank + 2])
    y = y.reshape([batch, *(size * step for size, step in zip(places, steps, strict=True)), outputs])
    y = y.move_axis(-1, 1)
    crops, extras = _per_axis(pads, 2 * rank, 0), _per_axis(output_padding, rank, 0)
    wanted = _per_axis(output_shape and output_shape[-rank:], rank, 0)
    for axis, size in enumerate(x.shape[2:]):
        full = (size - 1) * steps[axis] + spans[axis] + extras[axis]
        before: Size = crops[axis]
        length = full - crops[axis] - crops[rank + axis]
        if output_shape or auto_pad.startswith("same"):
            length = wanted[axis] or size * steps[axis]
            before = (bounds.maximum(full - length, 0) + (auto_pad != "same_upper")) // 2
        y = _zeros_after(y, 2 + axis, bounds.maximum(before + length - y.shape[2 + axis], 0))
        y = sliced(y, 2 + axis, before, length)
    if bias is None:
        return y.with_scale(scale)
    builder_of(x).require_equal(bias.count(), outputs, message, fix)
    return (y + bias.reshape([outputs, *[1] * rank])).with_scale(scale)


def _by_offset(weight: Tensor, groups: int, steps: list[int], gaps: list[int], overlaps: list[int]) -> Tensor:
    """Filters of [groups · offsets · outputs, channels / groups, *overlaps]."""
    (channels, outputs), rank = weight.shape[:2], len(steps)
    for axis in reversed(range(rank)):
        at, length = 2 + axis, overlaps[axis] * steps[axis]
        spaced = _zeros_after(weight.unsqueeze(at + 1), at + 1, gaps[axis] - 1)
        weight = spaced.reshape(resized(weight, at, weight.shape[at] * gaps[axis]))
        weight = _zeros_after(weight, at, bounds_of(weight).maximum(length - weight.shape[at], 0))
        split = [*weight.shape[:at], overlaps[axis], steps[axis], *weight.shape[at + 1 :]]
        weight = flipped(sliced(weight, at, 0, length).reshape(split), at)
    weight = weight.reshape([groups, channels // groups, *weight.shape[1:]])
    weight = weight.transpose([0, *range(4, 3 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    return weight.reshape([groups * outputs * math.prod(steps), channels // groups, *overlaps])


def _unpooled(x: Array, indices: Array, shape: Array | None, kernel: Any, strides: Any, pads: Any) -> Array:
    space = (np.array(x.shape[2:]) - 1) * (strides or 1) + kernel - np.reshape(pads or [0, 0], (2, -1)).sum(0)
    y = np.zeros((*x.shape[:2], *space) if shape is None else shape, x.dtype)
    for index, value in zip(indices.flat, x.flat, strict=True):
        y.flat[index] = value
    return y


@operator(
    oracle=_unpooled,
    samples=cases(
        good(_IMAGE, integers(2, 4, 3, 4, lo=0, hi=383), kernel=[2, 2], strides=[2, 2]),
        good(reals(1, 2, 2), [[[1, 2], [5, 9]]], [1, 2, 5], kernel=[2], strides=[2]),
        bad("index-out-of-range", reals(1, 1, 1), [[[2]]], kernel=[2]),
    ),
    floats="stored",
)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel: Lengths,
    strides: Lengths | None = None,
    pads: Pads | None = None,
) -> Tensor:
    rank = channels_last(x).rank - 2
    widths, steps, crops = (
        _per_axis(kernel, rank, 1),
        _per_axis(strides, rank, 1),
        _per_axis(pads, 2 * rank, 0),
    )
    sizes = [*x.shape[:2]]
    for axis, size in enumerate(x.shape[2:]):
        sizes.append((size - 1) * steps[axis] + widths[axis] - crops[axis] - crops[rank + axis])
    message, fix = f"The indices and the shape must fit {show_shape(x.shape)}", "Give max_pool's own."
    if shape is not None:
        sizes = as_sizes(with_shape(shape, (x.rank,), message, fix), "the shape")
    zeros = x.constant(0).broadcast(sizes).reshape([element_count(sizes)])
    positions = checked_positions(
        with_shape(indices, x.shape, message, fix).reshape([x.count()]), zeros.count()
    )
    return overwritten(zeros, x.reshape([x.count()]), positions, 0).reshape(sizes)


def _folded(
    x: Array, image_shape: Array, block_shape: Array, strides: Any, pads: Any, dilations: Any
) -> Array:
    rank = len(image_shape)
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    counts = (image_shape + before + after - (block_shape - 1) * (dilations or 1) - 1) // (strides or 1) + 1
    blocks = x.reshape(len(x), -1, *block_shape, *counts)
    y = np.zeros((*blocks.shape[:2], *image_shape))
    for tap, place in product(np.ndindex(*block_shape), np.ndindex(*counts)):
        at = np.multiply(place, strides or 1) + np.multiply(tap, dilations or 1) - before
        if (at >= 0).all() and (at < image_shape).all():
            y[(..., *at)] += blocks[(..., *tap, *place)]
    return y


@operator(
    oracle=_folded,
    samples=cases(
        good(reals(2, 12, 6), [4, 4], [2, 3]),
        good(reals(1, 4, 3), [5], [2], strides=[2], pads=[1, 1], dilations=[2]),
        bad("shape-mismatch", reals(2, 12, 5), [4, 4], [2, 3]),
    ),
)
def fold(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
) -> Tensor:
    """The windows over an image of its own positions say where each element goes."""
    space, kernel = (
        as_sizes(image_shape, "the shape of the image"),
        as_ints(block_shape, "the shape of a block"),
    )
    pixels = x.iota((element_count(space),)).reshape([1, *space, 1])
    targets = windows(pixels, sweeps_over(pixels, kernel, strides, dilations, pads, "none"), -1)
    taps = math.prod(kernel)
    count = element_count(targets.shape[: len(space) + 1])
    message = f"Shape {show_shape(x.shape)} must hold {count} blocks of {taps} elements in each channel"
    fix = "Give it as [batch, channels · elements of a block, blocks]."
    builder_of(x).require_equal(x.rank, 3, message, fix)
    builder_of(x).require(Compare(x.shape[1] % taps, "==", 0), "shape-mismatch", message, fix)
    batch, channels = x.shape[0], x.shape[1] // taps
    terms = accumulator(with_shape(x, resized(x, 2, count), message, fix)).reshape(
        [batch, channels, taps * count]
    )
    positions = targets.reshape([count, taps]).transpose([1, 0]).reshape([taps * count])
    y = scattered(Prim.SCATTER_SUM, terms, positions, 2, pixels.count())
    return y.cast(x.dtype).reshape([batch, channels, *space])

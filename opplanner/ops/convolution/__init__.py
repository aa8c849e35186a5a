"""Convolution and pooling, on [batch, channels, *space]."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, NeedsValue, Tensor, accumulator, builder_of, where
from opplanner.ops.convolution.windows import (
    AutoPad,
    Lengths,
    Pads,
    Sweep,
    channels_last,
    sweeps_over,
    windows,
)
from opplanner.ops.elementwise import product_scale
from opplanner.shapes import Compare, Size, element_count, show_shape
from opplanner.support.errors import Error

_IMAGE = reals(2, 4, 7, 6)
_POOLED = cases(
    good(_IMAGE, kernel=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    good(_IMAGE, kernel=[2, 3], strides=[2, 2], ceil_mode=True),
    good(_IMAGE, kernel=[2, 2], dilations=[2, 3], pads=[1, 1, 1, 1]),
    good(reals(1, 2, 9), kernel=[4], strides=[2], auto_pad="same_lower"),
    bad("shape-mismatch", _IMAGE, kernel=[8, 1]),
    bad("shape-mismatch", _IMAGE, kernel=[2]),
    bad("empty-reduction", _IMAGE, kernel=[2, 2], pads=[2, 0, 0, 0]),
)


def patches_of(
    x: Array, kernel: Sequence[int], strides: Any, dilations: Any, pads: Any, auto_pad: str, ceil_mode: bool
) -> Array:
    """For the oracles: [batch, channels, count, width, count, width, ...], with NaN off the edge."""
    patches = x.astype(float)
    for axis, (size, width) in enumerate(zip(x.shape[2:], kernel, strict=True)):
        stride, dilation = (given[axis] if given else 1 for given in (strides, dilations))
        before, after = pads[axis :: len(kernel)] if pads else (0, 0)
        reach = (width - 1) * dilation
        if auto_pad.startswith("same"):
            total = max((math.ceil(size / stride) - 1) * stride + reach + 1 - size, 0)
            before, after = sorted([total // 2, total - total // 2], reverse=auto_pad == "same_lower")
        end = min(size + after - reach + stride - 1, size) if ceil_mode else size + after - reach
        taps = np.arange(-before, end, stride)[:, None] + dilation * np.arange(width)
        extended = np.insert(patches, size, np.nan, 2 + 2 * axis)
        patches = np.take(extended, np.where((taps >= 0) & (taps < size), taps, size), 2 + 2 * axis)
    return patches


def _convolved(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    groups: int,
    auto_pad: str,
) -> Array:
    patches = np.nan_to_num(patches_of(x, weight.shape[2:], strides, dilations, pads, auto_pad, False))
    summed = (list(range(1, patches.ndim, 2)), list(range(1, weight.ndim)))
    pairs = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    y = np.concatenate([np.tensordot(part, filters, summed) for part, filters in pairs], -1)
    return np.moveaxis(y if bias is None else np.asarray(y + bias), -1, 1)


@operator(
    oracle=_convolved,
    samples=cases(
        good(_IMAGE, reals(5, 4, 3, 3), reals(5), pads=[1, 1, 1, 1]),
        good(_IMAGE, reals(6, 2, 2, 3), strides=[2, 1], dilations=[2, 1], pads=[0, 2, 1, 0], groups=2),
        good(_IMAGE, reals(3, 4, 1, 1), strides=[2, 2]),
        good(reals(1, 3, 9), reals(3, 1, 4), groups=3, strides=[2], auto_pad="same_upper"),
        bad("shape-mismatch", _IMAGE, reals(5, 3, 3, 3)),
        bad("shape-mismatch", _IMAGE, reals(5, 4, 8, 3)),
        good(integers(1, 4, 9), integers(6, 2, 3), integers(6), scales=[10, 8, 80], groups=2, pads=[1, 1]),
        bad("scale-mismatch", integers(1, 2, 9), integers(3, 2, 3), integers(3), scales=[10, 8, 10]),
    ),
    scaled="own",
)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    groups: PositiveInt = 1,
    auto_pad: AutoPad = "none",
) -> Tensor:
    message = f"Filters of shape {show_shape(weight.shape)} must fit {show_shape(x.shape)} in {groups} groups"
    fix = "Give filters as [outputs, channels / groups, *kernel], and one bias for each output."
    scale = biased_scale(x, weight, bias)
    x, weight = channels_last(x), channels_last(weight)
    outputs, *widths, depth = weight.shape
    kernel = [width for width in widths if isinstance(width, int)]
    if len(kernel) < len(widths):
        raise NeedsValue("the size of the kernel")
    builder_of(x).require_equal(x.shape[-1], depth * groups, message, fix)
    builder_of(x).require_equal(outputs % groups, 0, message, fix)
    sweeps = sweeps_over(x, kernel, strides, dilations, pads, auto_pad)
    patches, taps = windows(x, sweeps, 0), math.prod(kernel)
    places = patches.shape[: x.rank - 1]
    if groups == 1:
        filters = weight.reshape([outputs, taps * depth]).transpose([1, 0])
        y = patches.reshape([*places, taps * depth]) @ filters
    else:
        rows = element_count(places)
        if depth == 1:  # a depthwise product reads the groups where they are, innermost
            grouped = patches.reshape([rows, taps, groups, 1]).move_axis(2, 0)
        else:
            grouped = patches.reshape([*patches.shape[:-1], groups, depth]).move_axis(-2, 0)
        filters = weight.reshape([groups, outputs // groups, taps * depth]).transpose([0, 2, 1])
        products = grouped.reshape([groups, rows, taps * depth]) @ filters
        y = products.move_axis(0, 1).reshape([*places, outputs])
    if bias is not None:
        builder_of(x).require_equal(bias.count(), outputs, message, fix)
        y = y + bias.reshape([outputs])
    return y.move_axis(-1, 1).with_scale(scale)


def biased_scale(x: Tensor, weight: Tensor, bias: Tensor | None) -> int:
    scale = product_scale(x, weight)
    if bias is not None and bias.scale != scale:
        mismatch = f"The bias has the scale {bias.scale}, and must have the products', {scale}."
        raise Error("scale-mismatch", mismatch, f"Apply rescale(bias, {scale}) first.")
    return scale


def _window_axes(x: Tensor) -> range:
    """Where `windows` of the channels-last `x` has the widths."""
    return range(x.rank - 1, 2 * x.rank - 3)


def _window_maxima(
    x: Array,
    kernel: Any,
    strides: Any,
    pads: Any,
    dilations: Any,
    auto_pad: str,
    ceil_mode: bool,
    indices: str,
) -> Array | tuple[Array, Array]:
    numbers = np.arange(x.size).reshape(x.shape)
    values, places = (
        patches_of(a, kernel, strides, dilations, pads, auto_pad, ceil_mode) for a in (x, numbers)
    )
    widths = tuple(range(3, values.ndim, 2))
    top = np.nanmax(values, widths, keepdims=True)
    found = np.where(values == top, places, np.inf).min(widths).astype(np.int64)
    if indices == "column_major":
        found = numbers.transpose(0, 1, *range(x.ndim - 1, 1, -1)).ravel().argsort()[found]
    return (top.squeeze(widths), found) if indices else top.squeeze(widths)


@operator(
    oracle=_window_maxima,
    samples=cases(
        _POOLED,
        good(integers(1, 2, 9, dtype=np.int8), kernel=[3], pads=[1, 1]),
        good(_IMAGE, kernel=[3, 2], pads=[1, 1, 1, 1], indices="row_major"),
        good(_IMAGE, kernel=[2, 2], strides=[2, 2], indices="column_major"),
        good(integers(1, 2, 9), scales=[10], kernel=[3], indices="row_major"),
    ),
    results=lambda attributes: 2 if attributes["indices"] else 1,
    scaled=("x",),
)
def max_pool(
    x: Tensor,
    kernel: Lengths,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    auto_pad: AutoPad = "none",
    ceil_mode: bool = False,
    indices: Literal["row_major", "column_major"] | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    x = channels_last(x)
    sweeps = sweeps_over(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    _require_no_empty_window(x, sweeps)
    lowest = -math.inf if x.dtype.is_float else x.dtype.lowest
    # Repeating the edge leaves each maximum as it is, and keeps an infinity out of the proofs.
    patches = windows(x, sweeps, None if all(sweep.dilation == 1 for sweep in sweeps) else lowest)
    axes = _window_axes(x)
    top = patches.max(axes)
    y = top.squeeze(axes).move_axis(-1, 1)
    if indices is None:
        return y
    nowhere = int(DType.I64.highest)
    numbers = x.iota((x.count(),)).reshape([x.shape[0], x.shape[-1], *x.shape[1:-1]])
    places = windows(numbers.move_axis(1, -1), sweeps, nowhere)
    found = where((patches == top) | (patches != patches), places, nowhere).min(axes).squeeze(axes)
    found = found.minimum(x.count() - 1)
    if indices == "column_major":
        found = _in_column_major(found, x.shape[1:-1])
    return y, found.move_axis(-1, 1).with_scale(1)


def _require_no_empty_window(x: Tensor, sweeps: Sequence[Sweep]) -> None:
    """Enough for a window without gaps to take in the edge beside whatever padding it covers."""
    message, fix = "No window may lie wholly in the padding", "Pad by less than the window spans."
    for size, sweep in zip(x.shape[1:-1], sweeps, strict=True):
        builder_of(x).require(
            Compare(1, "<=", size), "empty-reduction", message, "Use an input that is not empty."
        )
        for pad in (sweep.before, sweep.after):
            builder_of(x).require(
                Compare(pad, "<=", (sweep.width - 1) * sweep.dilation), "empty-reduction", message, fix
            )


def _in_column_major(index: Tensor, space: Sequence[Size]) -> Tensor:
    turned = index.constant(0)
    for size in reversed(space):
        turned, index = turned * size + index % size, index // size
    return index * element_count(space) + turned


def _window_means(
    x: Array,
    kernel: Any,
    strides: Any,
    pads: Any,
    dilations: Any,
    auto_pad: str,
    ceil_mode: bool,
    count_pads: bool,
) -> Array:
    values = patches_of(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    has_pads = any(pads or ()) or auto_pad.startswith("same")
    return np.asarray(
        np.nanmean(
            np.nan_to_num(values) if count_pads and has_pads else values, tuple(range(3, values.ndim, 2))
        )
    )


@operator(
    oracle=_window_means,
    samples=cases(
        _POOLED,
        good(_IMAGE, kernel=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], count_pads=True),
        good(_IMAGE, kernel=[2, 2], strides=[2, 2], ceil_mode=True, count_pads=True),
        bad(
            "shape-mismatch",
            reals(1, 1, 6),
            kernel=[3],
            strides=[2],
            pads=[1, 1],
            ceil_mode=True,
            count_pads=True,
        ),
        good(integers(1, 2, 9), scales=[10], kernel=[3], pads=[1, 1]),
    ),
    scaled=("x",),
)
def average_pool(
    x: Tensor,
    kernel: Lengths,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    auto_pad: AutoPad = "none",
    ceil_mode: bool = False,
    count_pads: bool = False,
) -> Tensor:
    x = channels_last(x)
    sweeps = sweeps_over(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    axes = _window_axes(x)
    total = accumulator(windows(x, sweeps, 0)).sum(axes)
    is_torchs = not any(pads or ()) and all(sweep.dilation == 1 for sweep in sweeps)  # it has no dilations
    if is_torchs and any(sweep.overhang != 0 for sweep in sweeps):
        count_pads = False  # there are none, and what hangs over is no padding
    if count_pads:
        # ONNX's reference counts what hangs over the padding, and ONNX Runtime and torch do not.
        message = (
            "With the padding counted, the last window must not reach past it, for runtimes differ there"
        )
        for sweep in sweeps:
            builder_of(x).require_equal(
                sweep.overhang, 0, message, "Turn off ceil_mode, or do not count the pads."
            )
    else:
        _require_no_empty_window(x, sweeps)
    if count_pads or all(sweep.before + sweep.after + sweep.overhang == 0 for sweep in sweeps):
        count = total.constant(math.prod(kernel))
    else:
        ones = total.constant(1).broadcast([1, *x.shape[1:-1], 1])
        count = windows(ones, sweeps, 0).sum(axes).maximum(1)
    return (total / count).cast(x.dtype).squeeze(axes).move_axis(-1, 1)


@operator(
    oracle=lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    samples=cases(
        good(_IMAGE),
        good(reals(1, 2, 37)),
        good(integers(1, 2, 9), scales=[10]),
        bad("empty-reduction", reals(1, 2, 0)),
    ),
    scaled=("x",),
)
def global_average_pool(x: Tensor) -> Tensor:
    if x.rank < 2:
        message = f"Shape {show_shape(x.shape)} has no channel axis."
        raise Error("shape-mismatch", message, "Give it as [batch, channels, *space].")
    return x.mean(range(2, x.rank))

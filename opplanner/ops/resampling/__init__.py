"""Operators that read an image between its pixels. Weights and sums are f64."""

import math
from functools import reduce
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import DType, NeedsValue, Prim, Tensor, accumulator, as_sizes, builder_of, pointwise, where
from opplanner.ops.convolution import conv
from opplanner.ops.convolution.windows import Lengths, Pads, channels_last, sweeps_over
from opplanner.ops.resampling import oracles
from opplanner.ops.resampling.coordinates import Aspect, Coordinates, Rounding, by_scales, by_sizes, source_of
from opplanner.ops.resampling.resizing import Filter
from opplanner.ops.resampling.taps import (
    Mode,
    Padding,
    averaged_as,
    interpolated,
    require_image,
    taps_at,
    weighted_corners,
    whole,
)
from opplanner.ops.scatter import with_shape
from opplanner.shapes import AnyOf, Compare, show_shape
from opplanner.support.errors import Error

_IMAGE = reals(2, 3, 5, 4)


@operator(
    oracle=oracles.resized,
    samples=cases(
        good(_IMAGE, None, [1, 1, 2, 0.6]),
        good(_IMAGE, None, None, [7, 9], axes=[-1, 2], mode="linear", coordinates="align_corners"),
        good(_IMAGE, None, None, [2, 3, 8, 1], mode="cubic", coordinates="pytorch_half_pixel"),
        good(
            reals(9, 20),
            None,
            None,
            [4, 4],
            mode="cubic",
            antialias=True,
            exclude_outside=True,
            aspect="not_larger",
        ),
        good(integers(7, lo=0, hi=255, dtype=np.uint8), None, None, [11], mode="linear"),
        bad("bad-inputs", _IMAGE),
        bad("shape-mismatch", _IMAGE, None, [2.0]),
    ),
    floats="mixed",
)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: Mode = "nearest",
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "round_prefer_floor",
    axes: list[int] | None = None,
    aspect: Aspect = "stretch",
    cubic_coefficient: Annotated[float, Field(ge=-3, le=0)] = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    fill: float = 0.0,
) -> Tensor:
    named = list(map(x.axis, range(x.rank) if axes is None else axes))
    roi, scales, sizes = (
        None if given is None or given.count() == 0 else given for given in (roi, scales, sizes)
    )
    crops = coordinates == "tf_crop_and_resize"
    if (scales is None) == (sizes is None) or (crops and roi is None):
        message = "resize takes either scales or sizes, and a roi if it crops."
        raise Error("bad-inputs", message, "Give exactly one of the two.")
    if len(set(named)) < len(named):
        raise Error("axis-out-of-range", f"The axes {axes} are not distinct.", "Name each axis once.")
    if x.dtype is DType.BOOL and mode != "nearest":
        raise Error("type-mismatch", "Nothing lies between two bools.", "Use the mode nearest.")
    message, fix = f"{len(named)} axes of {show_shape(x.shape)} must be resized", "Give one entry for each."
    shape = [x.shape[axis] for axis in named]
    if scales is not None:
        stretches = by_scales(shape, with_shape(scales, (len(named),), message, fix))
    elif sizes is not None:
        stretches = by_sizes(shape, with_shape(sizes, (len(named),), message, fix), aspect)
    ends = (
        with_shape(roi, (2 * len(named),), message, fix).cast(DType.F64)
        if crops and roi is not None
        else None
    )
    changed = [place for place, axis in enumerate(stretches) if crops or axis.up != axis.down]
    order = [named[place] for place in changed]
    order += [axis for axis in range(x.rank) if axis not in order]
    y, outside = x.transpose(order), x.constant(False, DType.BOOL)
    method = Filter(mode, rounding, cubic_coefficient, exclude_outside, antialias)
    for done, place in enumerate(changed):
        axis = stretches[place]
        has_source = AnyOf((Compare(1, "<=", axis.old), Compare(axis.new, "==", 0)))
        builder_of(x).require(
            has_source, "shape-mismatch", "An empty axis must stay empty", "Use a larger input."
        )
        source = source_of(
            x, axis, coordinates, None if ends is None else (ends[place], ends[len(named) + place])
        )
        y = method.applied(y, axis, source).move_axis(0, len(changed) - 1)
        if crops:
            missed = (source.above < 0) | (source.above > source.below * (axis.old - 1))
            outside = outside | missed.unsqueeze(range(1, x.rank - done))
    if crops:
        y = where(outside, fill, y)
    y = y.transpose(map(order.index, range(x.rank)))
    if x.dtype.is_float:
        is_average = mode == "linear" and not (crops or exclude_outside)
        return averaged_as(y, x.dtype) if is_average else y.cast(x.dtype)
    return y if y.dtype is x.dtype else _saturated(y, x.dtype)


def _saturated(y: Tensor, dtype: DType) -> Tensor:
    highest = math.nextafter(dtype.highest, 0) if dtype.bits == 64 else dtype.highest
    return pointwise(Prim.ROUND, y).maximum(dtype.lowest).minimum(highest).cast(dtype)


_GRID = reals(2, 3, 2, 2, lo=-1.7, hi=1.7)


@operator(
    oracle=oracles.grid_sampled,
    samples=cases(
        good(_IMAGE, _GRID),
        good(reals(2, 3, 5), reals(2, 7, 1), mode="cubic", padding="reflection", align_corners=True),
        good(_IMAGE, _GRID, mode="nearest", padding="border"),
        bad("shape-mismatch", _IMAGE, reals(1, 3, 2, 2)),
    ),
    floats="mixed",
)
def grid_sample(
    x: Tensor, grid: Tensor, mode: Mode = "linear", padding: Padding = "zeros", align_corners: bool = False
) -> Tensor:
    rank = grid.rank - 2
    require_image(x, rank)
    message = f"A grid of shape {show_shape(grid.shape)} must fit {show_shape(x.shape)}"
    fix = "Give it as [batch, *places, spatial axes]."
    grid = with_shape(grid, (x.shape[0], *grid.shape[1:-1], rank), message, fix).cast(DType.F64)
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        share = (grid[..., rank - 1 - axis] + 1) * 0.5
        coordinate = share * (size - 1) if align_corners else share * size - 0.5
        axes.append(taps_at(coordinate, size, mode, padding, align_corners))
    y = interpolated(channels_last(x), [x.iota(grid.shape[:-1])], axes).move_axis(-1, 1)
    return y.cast(x.dtype) if mode == "cubic" else averaged_as(y, x.dtype)


_BOXES = [[0.3, -0.6, 3.1, 4.2], [1.2, 2.1, 6.7, 2.6]]


@operator(
    oracle=oracles.aligned_regions,
    samples=cases(
        good(_IMAGE, _BOXES, [1, 0], height=2, width=3, samples=2),
        good(_IMAGE, _BOXES, [0, 0], height=2, samples=1, scale=0.5, mode="max", half_pixel=False),
        bad("index-out-of-range", _IMAGE, _BOXES, [2, 0], samples=1),
    ),
)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    *,
    height: PositiveInt = 1,
    width: PositiveInt = 1,
    scale: FiniteFloat = 1.0,
    samples: NonNegativeInt = 0,
    mode: Literal["avg", "max"] = "avg",
    half_pixel: bool = True,
) -> Tensor:
    """The points lie along [boxes, height, width, samples down, samples across]."""
    require_image(x, 2)
    message = f"Boxes of shape {show_shape(boxes.shape)} must have four numbers and one batch index each"
    boxes = with_shape(boxes, (batch_indices.count(), 4), message, "Give them as [boxes, 4].")
    edges = (accumulator(boxes) * scale - half_pixel / 2).unsqueeze(range(1, 5))
    axes, counts, is_taken, is_near = [], [], x.constant(True, DType.BOOL), x.constant(True, DType.BOOL)
    for axis, (bins, size) in enumerate(zip((height, width), x.shape[2:], strict=True)):
        start, end = edges[..., 1 - axis], edges[..., 3 - axis]
        extent = (end - start if half_pixel else (end - start).maximum(1)) / bins
        count = extent.constant(samples) if samples else pointwise(Prim.CEIL, extent)
        most = samples or as_sizes(whole(count).max().maximum(1), "the number of samples in a bin")[0]
        place, step = (
            x.iota([length if other == at else 1 for other in range(5)], at).cast(DType.F64)
            for length, at in ((bins, 1 + axis), (most, 3 + axis))
        )
        point = start + (place + (step + 0.5) / count.maximum(1)) * extent
        is_taken, is_near = is_taken & (step < count), is_near & (point >= -1) & (point <= size)
        axes.append(taps_at(point.maximum(0).minimum(size - 1), size, "linear", "border"))
        counts.append(count.maximum(1).unsqueeze(-1))
    rows = batch_indices.reshape([boxes.shape[0], 1, 1, 1, 1])
    terms = weighted_corners(channels_last(x), [rows], axes)
    if mode == "avg":
        values = where((is_taken & is_near).unsqueeze(-1), reduce(Tensor.__add__, terms), 0)
        y = values.sum([3, 4]) / (counts[0] * counts[1])
    else:
        values = where(is_near.unsqueeze(-1), reduce(Tensor.maximum, terms), 0)
        # A box with fewer samples than the others repeats its first, or has none and gives 0.
        taken = is_taken.unsqueeze(-1)
        y = where(taken, values, where(taken, values, 0)[:, :, :, :1, :1]).max([3, 4])
    return averaged_as(y.squeeze([3, 4]).move_axis(-1, 1), x.dtype)


@operator(
    oracle=oracles.deformed_convolution,
    samples=cases(
        good(reals(1, 2, 3, 4), reals(3, 2, 2, 2), reals(1, 8, 2, 3, lo=-1, hi=1), reals(3)),
        good(
            *(reals(2, 4, 5), reals(2, 2, 2), reals(2, 4, 3, lo=-1, hi=1), None, reals(2, 4, 3)),
            strides=[2],
            pads=[1, 1],
            dilations=[2],
            groups=2,
            offset_groups=2,
        ),
        bad("shape-mismatch", reals(1, 2, 3), reals(3, 2, 2), reals(1, 2, 3)),
    ),
)
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    groups: PositiveInt = 1,
    offset_groups: PositiveInt = 1,
) -> Tensor:
    """Each tap is sampled into a channel of its own, and a pointwise convolution sums them."""
    rank = weight.rank - 2
    require_image(x, rank)
    kernel = [width for width in weight.shape[2:] if isinstance(width, int)]
    if len(kernel) < rank:
        raise NeedsValue("the size of the kernel")
    sweeps = sweeps_over(channels_last(x), kernel, strides, dilations, pads, "none")
    (batch, channels), taps, places = x.shape[:2], math.prod(kernel), [sweep.count for sweep in sweeps]
    message = f"The offsets and the mask must fit {taps} taps at {show_shape(tuple(places))} places"
    fix = "Give offsets as [batch, offset_groups · taps · spatial axes, *places], and one mask for each tap."
    shifts = with_shape(offsets, (batch, offset_groups * taps * rank, *places), message, fix)
    shifts, points = (
        shifts.reshape([batch, offset_groups, *kernel, rank, *places]),
        (batch, offset_groups, *kernel, *places),
    )
    axes = []
    for axis, sweep in enumerate(sweeps):
        regular = x.iota(points, 2 + rank + axis) * sweep.stride + x.iota(points, 2 + axis) * sweep.dilation
        shift = accumulator(shifts.move_axis(2 + rank, 0)[axis])
        axes.append(
            taps_at((regular - sweep.before).cast(DType.F64) + shift, x.shape[2 + axis], "linear", "zeros")
        )
    parts = x.reshape([batch, offset_groups, channels // offset_groups, *x.shape[2:]]).move_axis(2, -1)
    values = interpolated(parts, [x.iota(points, 0), x.iota(points, 1)], axes)
    if mask is not None:
        gains = with_shape(mask, (batch, offset_groups * taps, *places), message, fix)
        values = values * accumulator(gains).reshape([*points, 1])
    columns = values.cast(x.dtype).move_axis(-1, 2).reshape([batch, channels * taps, *places])
    y: Tensor = conv(
        columns, weight.reshape([weight.shape[0], weight.shape[1] * taps, *[1] * rank]), bias, groups=groups
    )
    return y

"""The resampling operators in plain loops and exact fractions."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from opplanner.ir import Array

_HALF = Fraction(1, 2)


def _kernel(distance: float, mode: str, a: float) -> float:
    if mode == "linear":
        return max(1 - distance, 0)
    if distance <= 1:
        return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return a * (distance**3 - 5 * distance**2 + 8 * distance - 4) if distance < 2 else 0


def _source(i: int, old: int, new: int, scale: Fraction, coordinates: str, crop: Sequence[Fraction]) -> Any:
    share = Fraction(i, new - 1) if new > 1 else None
    centred = (i + _HALF) / scale - _HALF
    return {
        "half_pixel": centred,
        "pytorch_half_pixel": centred if new > 1 else 0,
        "half_pixel_symmetric": centred + old * _HALF * (1 - new / (scale * old)),
        "tf_half_pixel_for_nn": centred + _HALF,
        "asymmetric": i / scale,
        "align_corners": (share or 0) * (old - 1),
        "tf_crop_and_resize": (crop[0] + (crop[1] - crop[0]) * (_HALF if share is None else share))
        * (old - 1),
    }[coordinates]


def resized(
    x: Array,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    *,
    mode: str,
    coordinates: str,
    rounding: str,
    axes: Any,
    aspect: str,
    cubic_coefficient: float,
    exclude_outside: bool,
    antialias: bool,
    fill: float,
) -> Array:
    axes = axes or range(x.ndim)
    if sizes is None:
        assert scales is not None
        factors = [Fraction(scale) for scale in scales]
        lengths = [
            int(np.float32(x.shape[axis] * factor)) for axis, factor in zip(axes, factors, strict=True)
        ]
    else:
        factors = [Fraction(int(size), x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
        if aspect != "stretch":
            factors = [(min if aspect == "not_larger" else max)(factors)] * len(axes)
        lengths = [int(x.shape[axis] * factor + _HALF) for axis, factor in zip(axes, factors, strict=True)]
    outside = np.zeros([1] * x.ndim, bool)
    for place, (axis, scale, new) in enumerate(zip(axes, factors, lengths, strict=True)):
        old, rows = x.shape[axis], np.moveaxis(x, axis, 0)
        crop = [Fraction(end) for end in ((0, 1) if roi is None else roi[place :: len(axes)])]
        points = [_source(i, old, new, scale, coordinates, crop) for i in range(new)]
        slices = []
        for point in points:
            if mode == "nearest":
                up = rounding == "ceil" or (rounding == "by_direction" and scale < 1)
                ties = {
                    "round_prefer_floor": math.ceil(point - _HALF),
                    "round_prefer_ceil": math.floor(point + _HALF),
                }
                slices.append(
                    rows[np.clip(ties.get(rounding, (math.ceil if up else math.floor)(point)), 0, old - 1)]
                )
                continue
            narrowing = min(scale, Fraction(1)) if antialias else Fraction(1)
            reach = math.ceil(2 / narrowing)
            taps = range(math.floor(point) - reach, math.floor(point) + reach + 1)
            taps = range(max(taps.start, 0), min(taps.stop, old)) if exclude_outside else taps
            weights = np.array(
                [_kernel(float(abs(tap - point) * narrowing), mode, cubic_coefficient) for tap in taps]
            )
            slices.append(np.tensordot(weights / weights.sum(), rows[np.clip(taps, 0, old - 1)], 1))
        x = np.moveaxis(np.array(slices), 0, axis)
        missed = np.array([roi is not None and not 0 <= point <= old - 1 for point in points])
        outside = outside | np.expand_dims(
            missed, [other for other in range(x.ndim) if other != axis % x.ndim]
        )
    return np.where(outside, fill, x) if outside.any() else x


def _padded(index: int, size: int, padding: str, corners: bool) -> int | None:
    if padding == "reflection":
        cycle: list[int] = [*range(size), *(range(size - 2, 0, -1) if corners else reversed(range(size)))]
        return cycle[index % len(cycle)]
    return min(max(index, 0), size - 1) if padding == "border" or 0 <= index < size else None


def _corners(image: Array, point: Sequence[float], mode: str, padding: str, corners: bool = False) -> Array:
    """Each neighbour of a point in [channels, *space], times its weight."""
    steps = (0, 1) if mode == "linear" else (-1, 0, 1, 2)
    sides = [[round(at)] if mode == "nearest" else [math.floor(at) + step for step in steps] for at in point]
    terms = []
    for corner in product(*sides):
        places = [
            _padded(index, size, padding, corners)
            for index, size in zip(corner, image.shape[1:], strict=True)
        ]
        distances = (float(abs(Fraction(at) - index)) for at, index in zip(point, corner, strict=True))
        weight = (
            1 if mode == "nearest" else math.prod(_kernel(distance, mode, -0.75) for distance in distances)
        )
        terms.append(np.zeros(len(image)) if None in places else weight * image[(slice(None), *places)])
    return np.array(terms)


def grid_sampled(x: Array, grid: Array, mode: str, padding: str, align_corners: bool) -> Array:
    y, sizes = np.zeros((*grid.shape[:-1], x.shape[1])), np.array(x.shape[2:])
    for place in np.ndindex(grid.shape[:-1]):
        shares = (grid[place][::-1] + 1) / 2
        point = shares * (sizes - 1) if align_corners else shares * sizes - 0.5
        y[place] = _corners(x[place[0]], point.clip(-(2**52), 2**52), mode, padding, align_corners).sum(0)
    return np.moveaxis(y, -1, 1)


def aligned_regions(
    x: Array,
    boxes: Array,
    batch_indices: Array,
    *,
    height: int,
    width: int,
    scale: float,
    samples: int,
    mode: str,
    half_pixel: bool,
) -> Array:
    y, bins = np.zeros((len(boxes), height, width, x.shape[1])), np.array([height, width])
    for box, row, column in np.ndindex(y.shape[:-1]):
        start, end = boxes[box].reshape(2, 2)[:, ::-1] * scale - half_pixel / 2
        extent = (end - start if half_pixel else np.maximum(end - start, 1)) / bins
        counts = np.full(2, samples) if samples else np.ceil(extent).clip(0).astype(int)
        values = []
        for step in np.ndindex(*counts):
            point = start + (np.array([row, column]) + (np.array(step) + 0.5) / counts) * extent
            is_near = (point >= -1).all() and (point <= x.shape[2:]).all()
            inside = point.clip(0, np.array(x.shape[2:]) - 1)
            values.append(_corners(x[batch_indices[box]], inside, "linear", "border") * is_near)
        if values:
            y[box, row, column] = np.max(values, (0, 1)) if mode == "max" else np.sum(values, 1).mean(0)
    return np.moveaxis(y, -1, 1)


def deformed_convolution(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None,
    mask: Array | None,
    *,
    strides: Any,
    pads: Any,
    dilations: Any,
    groups: int,
    offset_groups: int,
) -> Array:
    kernel, places, rank = weight.shape[2:], offsets.shape[2:], x.ndim - 2
    shifts = offsets.reshape(len(x), offset_groups, *kernel, rank, *places)
    gains = np.ones(shifts.shape[: 2 + rank] + places) if mask is None else mask
    gains = gains.reshape(len(x), offset_groups, *kernel, *places)
    y = np.zeros((len(x), *places, len(weight)))
    for row, place, tap in product(range(len(x)), np.ndindex(places), np.ndindex(kernel)):
        point = (
            np.multiply(place, strides or 1) + np.multiply(tap, dilations or 1) - (pads[:rank] if pads else 0)
        )
        values = np.concatenate(
            [
                _corners(image, point + shifts[(row, part, *tap, ..., *place)], "linear", "zeros").sum(0)
                * gains[(row, part, *tap, *place)]
                for part, image in enumerate(np.split(x[row], offset_groups))
            ]
        )
        pairs = zip(np.split(weight[(..., *tap)], groups), np.split(values, groups), strict=True)
        y[(row, *place)] += np.concatenate([filters @ part for filters, part in pairs])
    return np.moveaxis(y if bias is None else y + bias, -1, 1)

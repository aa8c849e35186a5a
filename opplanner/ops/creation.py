"""Operators that make a tensor from a few numbers."""

import math

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good
from opplanner.ir import (
    DType,
    NeedsValue,
    Prim,
    Tensor,
    as_ints,
    as_sizes,
    bounds_of,
    builder_of,
    known_value,
    needed_value,
    pointwise,
    var_of,
)
from opplanner.ir.data_sizes import size_from
from opplanner.ir.folding import sizes_in
from opplanner.ir.known import is_stored
from opplanner.ir.tensor import aligned, where
from opplanner.shapes import Size
from opplanner.support.errors import Error


@operator(
    oracle=lambda shape, value: np.full(shape, value),
    samples=cases(good([2, 3], 1.5), good([0], True), good([4], [7]), bad("shape-mismatch", [-1], 0.0)),
    scaled=("value",),
    floats="stored",
)
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return value.reshape(()).broadcast(as_sizes(shape, "the shape"))


@operator(
    oracle=lambda start, limit, step: start + step * np.arange(max(math.ceil((limit - start) / step), 0)),
    samples=cases(
        good(0, 37, 1), good(10, -5, -4), good(3, 3, 1), good(1.0, 5.0, 0.3), bad("division-by-zero", 0, 1, 0)
    ),
    scaled=("start", "limit", "step"),
)
def arange(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    start, limit, step = aligned(*(x.reshape(()) for x in (start, limit, step)))
    stride = needed_value(step, "the step").item() if step.dtype.is_float else as_ints(step, "the step")[0]
    if stride == 0:
        raise Error("division-by-zero", "The step of a range is 0.", "Give another step.")
    wide = DType.F64 if start.dtype.is_float else DType.I64
    values = start.iota((bounds_of(start).maximum(_count(start, limit, stride), 0),)).cast(wide)
    if stride != 1 or not is_stored(step):
        values = values * step.cast(wide)
    if known_value(start) != 0:
        values = values + start.cast(wide)
    elif not is_stored(start):
        values = values - (0 - start.cast(wide))  # keeps the error of start, and unlike a sum also −0
    if start.dtype.is_float and not all(map(is_stored, (start, limit, step))):
        values = _unless_length_differs(values, *(x.cast(wide) for x in (start, limit, step)))
    return values.cast(start.dtype)


def _unless_length_differs(values: Tensor, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    """Always `values`. But where real arithmetic may give another length, no error bound is left."""
    builder, steps = builder_of(values), (limit - start) / step
    if (known := known_value(steps)) is None:
        for x in (start, limit, step):
            builder.note_shape_operand(var_of(x))
        return values
    count = float(np.ceil(known))
    has_that_length = (steps > count - 1) & (steps <= count)
    builder.note_shape_operand(var_of(has_that_length))
    return where(has_that_length, values, DType.F64.highest)


def _count(start: Tensor, limit: Tensor, stride: float) -> Size:
    try:
        return _known_count(start, limit, stride)
    except NeedsValue:
        if start.dtype.is_float:
            steps = pointwise(Prim.CEIL, (limit.cast(DType.F64) - start.cast(DType.F64)) / stride).maximum(0)
        else:
            low, high = (x.cast(DType.I64) for x in ((start, limit) if stride > 0 else (limit, start)))
            distance = high if known_value(low) == 0 else high.maximum(low) - low
            steps = distance if abs(stride) == 1 else -(-distance.maximum(0) // abs(stride))
        return size_from(steps, "the ends of a range")


def _known_count(start: Tensor, limit: Tensor, stride: float) -> Size:
    first, last = _as_size(start), _as_size(limit)
    if first is not None and last is not None and stride % 1 == 0:
        return -((first - last) // int(stride))
    begin, end = (needed_value(x, "the ends of a range").item() for x in (start, limit))
    if not math.isfinite(count := (end - begin) / stride):
        raise Error(
            "shape-overflow", f"The range from {begin} to {end} has no length.", "Give finite numbers."
        )
    return math.ceil(float(count))


def _as_size(x: Tensor) -> Size | None:
    """A whole number as a size. A float can be one too: a constant, or a size cast without rounding."""
    if not x.dtype.is_float:
        return as_sizes(x, "the ends of a range")[0]
    if (known := known_value(x)) is not None:
        return int(known) if float(known).is_integer() else None
    var = var_of(x).operands[0] if var_of(x).prim is Prim.RESHAPE else var_of(x)
    if var.prim is Prim.CAST and (sizes := sizes_in(var.operands[0])) is not None:
        size: Size = sizes.item()
        if max(map(abs, bounds_of(x).interval(size))) <= 2**x.dtype.precision:
            return size
    return None

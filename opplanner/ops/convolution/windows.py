"""The sliding windows that convolution and pooling share. Tensors here are [batch, *space, channels]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from opplanner.ir import Tensor, bounds_of, builder_of, sliced, windowed
from opplanner.ops.slicing import surrounded
from opplanner.shapes import MAX_ELEMENTS, Compare, Size, show_shape
from opplanner.support.errors import Error

AutoPad = Literal["none", "valid", "same_upper", "same_lower"]
Lengths = list[Annotated[int, Field(ge=1, le=MAX_ELEMENTS)]]
Pads = list[Annotated[int, Field(ge=0, le=MAX_ELEMENTS)]]


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    width: int
    stride: int
    dilation: int
    before: Size
    after: Size
    overhang: Size  # how far the last window reaches past the padding, when the count is rounded up
    count: Size


def sweeps_over(
    x: Tensor,
    kernel: Sequence[int],
    strides: Lengths | None,
    dilations: Lengths | None,
    pads: Pads | None,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
) -> list[Sweep]:
    rank, bounds = len(kernel), bounds_of(x)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if (
        not x.rank - 2 == rank == len(strides) == len(dilations) == len(pads) / 2
        or min(kernel, default=0) < 1
    ):
        message = f"The kernel {list(kernel)} and its settings do not fit {x.rank - 2} spatial axes."
        raise Error("shape-mismatch", message, "Give a width, stride, dilation and two pads for each axis.")
    if auto_pad != "none" and any(pads):
        raise Error("bad-attribute", "Both pads and auto_pad are given.", "Remove one of them.")
    sweeps = []
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        size, span = x.shape[axis + 1], (width - 1) * dilation + 1
        before: Size = pads[axis]
        after: Size = pads[axis + rank]
        if auto_pad.startswith("same"):
            total = bounds.maximum((size - 1) // stride * stride + span - size, 0)
            before = (total + (auto_pad == "same_lower")) // 2
            after = total - before
        room = before + size + after - span
        count = room // stride + 1
        overhang: Size = 0
        if ceil_mode and auto_pad == "none":
            count = bounds.minimum(room + stride - 1, before + size - 1) // stride + 1
            overhang = bounds.maximum((count - 1) * stride - room, 0)
        message = (
            f"A window of {span} must fit the spatial sizes {show_shape(x.shape[1:-1])} and their padding"
        )
        builder_of(x).require(
            Compare(1, "<=", count), "shape-mismatch", message, "Use a larger input, or pad it."
        )
        sweeps.append(Sweep(width, stride, dilation, before, after, overhang, count))
    return sweeps


def channels_last(x: Tensor) -> Tensor:
    if x.rank < 3:
        message = f"Shape {show_shape(x.shape)} has no spatial axis."
        raise Error("shape-mismatch", message, "Give it as [batch, channels, *space].")
    return x.move_axis(1, -1)


def windows(x: Tensor, sweeps: Sequence[Sweep], padding: float | None) -> Tensor:
    """[batch, *counts, *widths, channels]. A `padding` of None repeats the edge, which must then exist."""
    for axis, sweep in enumerate(sweeps, 1):
        if padding is None:
            first, last = sliced(x, axis, 0, 1), sliced(x, axis, x.shape[axis] - 1, 1)
        else:
            first = last = x.constant(padding)
        x = surrounded(x, axis, [(sweep.before, first), (sweep.after + sweep.overhang, last)])
    for axis, sweep in enumerate(sweeps, 1):
        if sweep.width == 1:
            x = sliced(x, axis, 0, sweep.count, sweep.stride).unsqueeze([-1])
        else:
            x = windowed(x, axis, sweep.count, sweep.width, sweep.stride, sweep.dilation)
    return x.move_axis(len(sweeps) + 1, -1)

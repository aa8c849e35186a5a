"""Where each element of a resized axis comes from, as an exact fraction."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from opplanner.ir import DType, NeedsValue, Prim, Tensor, as_sizes, bounds_of, needed_value, pointwise
from opplanner.ops.resampling.taps import whole
from opplanner.shapes import MAX_ELEMENTS, Size
from opplanner.support.errors import Error

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_direction"]
Aspect: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]


@dataclass(frozen=True)
class Stretch:
    """An axis goes from `old` to `new` elements, and its scale is `up` / `down`."""

    old: Size
    new: Size
    up: Size
    down: Size

    def scale(self) -> Fraction:
        if not (isinstance(self.up, int) and isinstance(self.down, int)):
            raise NeedsValue("the scale")
        return Fraction(self.up, self.down or 1)


def by_scales(shape: list[Size], scales: Tensor) -> list[Stretch]:
    stretches = []
    for size, scale in zip(shape, needed_value(scales, "the scales").astype(float).flat, strict=True):
        if not 1 / MAX_ELEMENTS <= scale <= MAX_ELEMENTS:
            raise Error("shape-mismatch", f"A scale cannot be {scale}.", "Give scales above 0.")
        exact, meant = Fraction(scale), Fraction(scale).limit_denominator(4096)
        # As an f32, 0.7 is a little less than 7/10. It must still take 10 elements to 7.
        share = meant if np.float32(float(meant)) == scale else exact
        stretches.append(
            Stretch(size, size * share.numerator // share.denominator, *exact.as_integer_ratio())
        )
    return stretches


def by_sizes(shape: list[Size], sizes: Tensor, aspect: Aspect) -> list[Stretch]:
    pairs = zip(shape, as_sizes(sizes, "the sizes"), strict=True)
    stretches = [Stretch(old, new, new, old) for old, new in pairs]
    if aspect == "stretch":
        return stretches
    up, down = (min if aspect == "not_larger" else max)(x.scale() for x in stretches).as_integer_ratio()
    return [Stretch(old, (2 * up * old + down) // (2 * down), up, down) for old in shape]


class Source(NamedTuple):
    """The coordinates `above` / `below`. In i64 nothing rounds; f64 serves where that might overflow."""

    above: Tensor
    below: Tensor

    def floor(self) -> Tensor:
        if self.above.dtype.is_float:
            return whole(pointwise(Prim.FLOOR, self.above / self.below))
        return self.above // self.below

    def fraction(self) -> Tensor:
        above, below = self
        rest = above - self.floor().cast(DType.F64) * below if above.dtype.is_float else above % below
        return (rest.cast(DType.F64) / below.cast(DType.F64)).maximum(0).minimum(1)

    def nearest(self, rounding: Rounding) -> Tensor:
        sign = -1 if rounding in ("ceil", "round_prefer_floor") else 1
        half = self.below if rounding.startswith("round") else 0
        return Source(self.above * (2 * sign) + half, self.below * 2).floor() * sign


def source_of(
    x: Tensor, axis: Stretch, coordinates: Coordinates, crop: tuple[Tensor, Tensor] | None
) -> Source:
    """`crop` holds where the region starts and ends, as f64 shares of the axis."""
    largest = [bounds_of(x).interval(size)[1] + 1 for size in (axis.old, axis.new, axis.up, axis.down)]
    fits = crop is None and max(largest[:2]) * max(largest) < 2**58
    dtype = DType.I64 if fits else DType.F64
    old, new, up, down = (x.constant(size, dtype) for size in (axis.old, axis.new, axis.up, axis.down))
    place, up, steps = x.iota((axis.new,)).cast(dtype), up.maximum(1), (new - 1).maximum(1)
    centre, several = (place * 2 + 1) * down, (new - 1).minimum(1)
    if crop is not None:
        start, end = crop
        reached = place + (1 - several) / 2  # a single element comes from the middle
        return Source(((end - start) * reached + start * steps) * (old - 1), steps)
    match coordinates:
        case "half_pixel":
            return Source(centre - up, up * 2)
        case "pytorch_half_pixel":
            return Source((centre - up) * several, up * 2)
        case "half_pixel_symmetric":
            return Source(centre - new * down + up * (old - 1), up * 2)
        case "tf_half_pixel_for_nn":
            return Source(centre, up * 2)
        case "asymmetric":
            return Source(place * down, up)
    return Source(place * (old - 1), steps)

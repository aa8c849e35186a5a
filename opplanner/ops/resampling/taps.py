"""Interpolation between neighbours, as resizing and sampling share it."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Literal, NamedTuple, TypeAlias

from opplanner.ir import DType, Hazard, Prim, Tensor, accumulator, builder_of, gathered, pointwise, where
from opplanner.ir.ordering import SCATTERS_BACK
from opplanner.shapes import MAX_ELEMENTS, Compare, Size, show_shape
from opplanner.support.errors import Error

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]

_FAR = 16.0 * MAX_ELEMENTS  # a coordinate beyond it has no fraction, and is taken to be there


class Tap(NamedTuple):
    """One neighbour along one axis."""

    place: Tensor  # on the axis
    weight: Tensor  # f64
    exists: Tensor | None = None  # where it does not, it counts as 0


def whole(coordinate: Tensor) -> Tensor:
    """A whole f64 as i64."""
    return coordinate.maximum(-_FAR).minimum(_FAR).cast(DType.I64)


def weights_at(t: Tensor, mode: Mode, a: float = -0.75) -> dict[int, Tensor]:
    """By each neighbour's offset, for a point that is the fraction `t` past offset 0. Keys' cubic has `a`."""
    u = 1 - t
    if mode == "linear":
        return {0: u, 1: t}
    return {
        -1: t * u * u * a,
        0: u * (t + 1 - t * t * (a + 2)),
        1: t * (u + 1 - u * u * (a + 2)),
        2: u * t * t * a,
    }


def taps_at(coordinate: Tensor, size: Size, mode: Mode, padding: Padding, corners: bool = False) -> list[Tap]:
    """With `corners`, a reflection is about the centres of the outer elements, and not about their edges."""
    if mode == "nearest":
        base, weights = pointwise(Prim.ROUND, coordinate), {0: coordinate.constant(1)}
    else:
        base = pointwise(Prim.FLOOR, coordinate)
        # The clip changes nothing. In this order, a fraction of exactly 0 keeps its gradient.
        weights = weights_at(base.constant(0).maximum((coordinate - base).minimum(1)), mode)
    taps = []
    for offset, weight in weights.items():
        index = whole(base) + offset
        if padding == "reflection":
            period = index.constant(2 * size - 2 * corners).maximum(1)
            index = (index % period).minimum(period - index % period - int(not corners))
        exists = (index >= 0) & (index < size) if padding == "zeros" else None
        taps.append(Tap(index.maximum(0).minimum(size - 1), weight, exists))
    return taps


def weighted_corners(x: Tensor, leading: Sequence[Tensor], axes: Sequence[Sequence[Tap]]) -> list[Tensor]:
    """In f64, for each choice of one tap on each axis. `x` is [*leading, *space, channels]."""
    terms = []
    for taps in product(*axes):
        value = accumulator(gathered(x, *leading, *(tap.place for tap in taps), name=SCATTERS_BACK))
        if tests := [tap.exists for tap in taps if tap.exists is not None]:
            value = where(reduce(and_, tests).unsqueeze(-1), value, 0)
        terms.append(value * reduce(mul, (tap.weight for tap in taps)).unsqueeze(-1))
    return terms


def interpolated(x: Tensor, leading: Sequence[Tensor], axes: Sequence[Sequence[Tap]]) -> Tensor:
    return reduce(add, weighted_corners(x, leading, axes))


def averaged_as(y: Tensor, dtype: DType) -> Tensor:
    """A weighted mean of finite numbers does not overflow, which their ranges alone do not show."""
    with builder_of(y).excusing(Hazard.FLOAT_OVERFLOW):
        return y.cast(dtype)


def require_image(x: Tensor, rank: int) -> None:
    """[batch, channels, *space], with `rank` spatial axes that are not empty."""
    if x.rank != rank + 2 or rank < 1:
        message = f"Shape {show_shape(x.shape)} must have {rank} spatial axes, and at least one."
        raise Error("shape-mismatch", message, "Give it as [batch, channels, *space].")
    for size in x.shape[2:]:
        message = f"The spatial axes of {show_shape(x.shape)} must not be empty"
        builder_of(x).require(Compare(1, "<=", size), "shape-mismatch", message, "Use a larger input.")

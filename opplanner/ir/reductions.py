"""The steps that combine elements along axes: reductions and matrix products."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opplanner.ir.broadcasting import common_shape
from opplanner.ir.dtypes import DType
from opplanner.ir.emission import builder_of, emit, require_one_dtype
from opplanner.ir.layout import sliced
from opplanner.ir.primitives import Prim
from opplanner.shapes import show_shape
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.ir.tensor import Tensor


def reduce_along(prim: Prim, x: Tensor, axes: int | Iterable[int] | None = None) -> Tensor:
    """Several axes are reduced as one, in row-major order."""
    reduced = x.axes(axes)
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    if len(reduced) == 1:
        return emit(x, prim, shape, axis=reduced[0])
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    before = [axis for axis in kept if not reduced or axis < reduced[-1]]
    after = kept[len(before) :]
    merged = [*(x.shape[a] for a in before), x.count(reduced), *(x.shape[a] for a in after)]
    rows = x.transpose([*before, *reduced, *after]).reshape(merged)
    return reduce_along(prim, rows, len(before)).reshape(shape)


def accumulator(x: Tensor) -> Tensor:
    """Floats as f64, in which they are summed."""
    return x.cast(DType.F64) if x.dtype.is_float else x


def as_real(x: Tensor) -> Tensor:
    """Integers as f64."""
    return x if x.dtype.is_float else x.cast(DType.F64)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`. A dtype that has no MATMUL primitive gets a sum of products."""
    require_one_dtype([a, b])
    if not a.rank or not b.rank:
        raise Error("shape-mismatch", "A matrix product does not take a scalar.", "Multiply with * instead.")
    message = f"Shapes {show_shape(a.shape)} and {show_shape(b.shape)} must agree on the inner size"
    fix = "Give the left operand as many columns as the right one has rows."
    builder_of(a).require_equal(a.shape[-1], b.shape[-min(b.rank, 2)], message, fix)
    if a.dtype in Prim.MATMUL.dtypes:
        return _primitive_product(a, b)
    if b.rank == 1:
        return (a * b).sum(-1).squeeze(-1)
    return (a.unsqueeze(-1) * (b.unsqueeze(-3) if a.rank > 1 else b)).sum(-2).squeeze(-2)


def _primitive_product(a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return _primitive_product(a, b.unsqueeze(1)).squeeze(-1)
    if a.rank == 1:
        return _primitive_product(a.unsqueeze(0), b).squeeze(-2)
    b = sliced(b, -2, 0, a.shape[-1])
    if b.rank > 2:
        batch = common_shape(builder_of(a), [a.shape[:-2], b.shape[:-2]])
        a, b = (x.broadcast(batch + x.shape[-2:]) for x in (a, b))
    return emit(a, Prim.MATMUL, (*a.shape[:-1], b.shape[-1]), b)

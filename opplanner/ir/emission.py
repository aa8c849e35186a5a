"""What a `Tensor` holds, and how a step is added to its program. Only this package may use either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opplanner.ir.builder import Builder
from opplanner.ir.dtypes import DType
from opplanner.ir.primitives import Prim, Var
from opplanner.shapes import Bounds, Shape
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.ir.tensor import Tensor


def var_of(x: Tensor) -> Var:
    return x._var


def builder_of(x: Tensor) -> Builder:
    return x._builder


def declared_scale(x: Tensor) -> int | None:
    return x._scale


def bounds_of(x: Tensor) -> Bounds:
    """Of the named sizes in the program that `x` belongs to."""
    return x._builder.bounds


def beside(x: Tensor, var: Var) -> Tensor:
    """`var` as a tensor in the program of `x`, with no scale declared."""
    return type(x)(x._builder, var)


def emit(
    x: Tensor, prim: Prim, shape: Shape, *others: Tensor, dtype: DType | None = None, **fields: Any
) -> Tensor:
    """One primitive on `x` and the `others`, by default of the dtype of `x`."""
    operands = (x._var, *map(var_of, others))
    return beside(x, x._builder.emit(prim, operands, dtype or x.dtype, shape, **fields))


def require_one_dtype(tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if x.dtype is not tensors[0].dtype:
            message = f"The operands are {tensors[0].dtype} and {x.dtype}, and must have one dtype."
            raise Error("type-mismatch", message, "Cast one of them.")

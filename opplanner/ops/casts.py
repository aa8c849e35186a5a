"""Changes of dtype."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Array, DType, Tensor
from opplanner.support.errors import Error

DTypeName = Annotated[str, AfterValidator(lambda name: DType.parse(name).value)]


def _converted(x: Array, target: np.dtype[np.generic]) -> Array:
    return x.astype(target if target.kind in "biu" else np.float64)


@operator(
    oracle=lambda x, to: _converted(x, DType(to).numpy),
    samples=cases(
        *(good(reals(37, lo=-99, hi=99), to=to) for to in ("bool", "i8", "i64", "f16", "bf16", "f64")),
        *(good(integers(37, lo=0, hi=2**15), to=to) for to in ("bool", "u16", "f32", "bf16")),
        good(flags(9), to="f32"),
        good(integers(9), scales=[1000], to="f32"),
        bad("cast-out-of-range", [1e19], to="i64"),
        bad("cast-out-of-range", [256], to="u8"),
        bad("float-overflow", [7e4], to="f16"),
        bad("scale-mismatch", [1], scales=[10], to="i32"),
    ),
    scaled="own",
    floats="stored",
)
def cast(x: Tensor, to: DTypeName) -> Tensor:
    target = DType(to)
    if x.scale == 1 or target is DType.BOOL:
        return x.cast(target)
    if target.is_float:
        return (x.cast(DType.F64) / x.scale).cast(target)
    if target is not x.dtype:
        raise Error(
            "scale-mismatch", f"{target} cannot carry the scale {x.scale}.", "Apply rescale(x, 1) first."
        )
    return x


@operator(
    oracle=lambda x, like: _converted(x, like.dtype),
    samples=cases(
        good(reals(37), integers(2)), good(integers(37), reals(2)), bad("cast-out-of-range", [1e19], [0])
    ),
    scaled="own",
    floats="stored",
)
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    converted: Tensor = cast(x, like.dtype)
    return converted

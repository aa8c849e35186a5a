"""Functions around exp and log that the plain formulas would compute badly."""

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import Array, Prim, Tensor, pointwise

_SMALL = cases(good(reals(3, 37, lo=-0.99)), good(reals(9, lo=-1e-9, hi=1e-9)), bad("type-mismatch", [1]))


@operator(oracle=np.log1p, samples=cases(_SMALL, bad("invalid-domain", [-1.0])))
def log1p(x: Tensor) -> Tensor:
    return pointwise(Prim.LOG1P, x)


@operator(oracle=np.expm1, samples=cases(_SMALL, bad("float-overflow", [89.0])))
def expm1(x: Tensor) -> Tensor:
    return pointwise(Prim.EXPM1, x)


def _silu(x: Array) -> Array:
    return np.asarray(x * np.exp(-np.logaddexp(0, -x)))


@operator(oracle=_silu, samples=cases(good(reals(3, 37, lo=-9, hi=9)), bad("type-mismatch", [1])))
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()

"""Comparisons, Boolean logic and selection."""

import math

import numpy as np

from opplanner import ir
from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, flags, good, integers, reals
from opplanner.ir import Tensor
from opplanner.ir.limits import is_infinite

_COMPARED = cases(
    good(reals(3, 37), reals(37)),
    good([0.0, -0.0, 1.0], 0.0),
    good(integers(4, 9, lo=-2, hi=2), integers(4, 1, lo=-2, hi=2), scales=[10, 10]),
    good(np.array([0, 200], np.uint8), np.array([100], np.uint8)),
    bad("scale-mismatch", [1], [1], scales=[10, 100]),
    bad("shape-mismatch", reals(2), reals(3)),
)
_FLAGS = cases(good(flags(3, 37), flags(37)), bad("type-mismatch", [1.0], [1.0]))
_SPECIAL = [0.0, 3e38, math.inf, -math.inf, math.nan]
_TESTED = cases(good(reals(3, 37)), good(_SPECIAL), bad("type-mismatch", [1]))


@operator(oracle=np.equal, samples=cases(_COMPARED, good(flags(9), flags(9))), scaled=("a", "b"))
def equal(a: Tensor, b: Tensor) -> Tensor:
    return a == b


@operator(oracle=np.less, samples=_COMPARED, scaled=("a", "b"))
def less(a: Tensor, b: Tensor) -> Tensor:
    return a < b


@operator(oracle=np.less_equal, samples=_COMPARED, scaled=("a", "b"))
def less_equal(a: Tensor, b: Tensor) -> Tensor:
    return a <= b


@operator(oracle=np.greater, samples=_COMPARED, scaled=("a", "b"))
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@operator(oracle=np.greater_equal, samples=_COMPARED, scaled=("a", "b"))
def greater_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator(oracle=np.logical_and, samples=_FLAGS)
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@operator(oracle=np.logical_or, samples=_FLAGS)
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@operator(oracle=np.logical_xor, samples=_FLAGS)
def logical_xor(a: Tensor, b: Tensor) -> Tensor:
    return a ^ b


@operator(oracle=np.logical_not, samples=cases(good(flags(3, 37)), bad("type-mismatch", [1])))
def logical_not(x: Tensor) -> Tensor:
    return ~x


@operator(oracle=np.isnan, samples=_TESTED)
def is_nan(x: Tensor) -> Tensor:
    return x.is_nan()


@operator(
    oracle=lambda x, positive, negative: np.isposinf(x) & positive | np.isneginf(x) & negative,
    samples=cases(_TESTED, good(_SPECIAL, positive=False), good(_SPECIAL, negative=False)),
)
def is_inf(x: Tensor, positive: bool = True, negative: bool = True) -> Tensor:
    if positive and negative:
        return is_infinite(x)
    if positive or negative:
        return x == (math.inf if positive else -math.inf)
    return x.constant(False, ir.DType.BOOL).broadcast(x.shape)


@operator(
    oracle=np.where,
    samples=cases(
        good(flags(3, 1), reals(3, 37), reals(37)),
        good(flags(9), integers(9), 0, scales=[1, 10, 10]),
        bad("type-mismatch", [1], [1.0], [2.0]),
    ),
    scaled=("a", "b"),
    floats="stored",
)
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ir.where(condition, a, b)

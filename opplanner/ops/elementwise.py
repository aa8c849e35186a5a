"""Pointwise arithmetic, with broadcasting."""

from functools import partial, reduce

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Prim, Tensor, pointwise, where
from opplanner.ir.kinks import Kink, at_kink
from opplanner.ops.fixed_point import functions as fixed
from opplanner.ops.fixed_point.tables import MICRO
from opplanner.support.errors import Error

_NOT_BOOL = bad("type-mismatch", [True])
_FLOATS = cases(
    good(reals(3, 37)), good(reals(5, dtype=np.float16)), good([-2.5, -0.5, 0.0, 0.5, 1.5]), _NOT_BOOL
)
_NUMBERS = cases(_FLOATS, good(integers(2, 19)), good(integers(7, dtype=np.int8)))
_SIGNED = cases(_NUMBERS, good(integers(7), scales=[100]), bad("integer-overflow", [-(2**63)]))
_PAIRS = cases(
    good(reals(3, 37), reals(37, lo=0.5)),
    good(reals(2, 1, 3), reals(4, 1, hi=-0.5)),
    good(integers(2, 5), integers(2, 1, lo=1)),
    good(integers(9, dtype=np.int32), integers(9, hi=-1, dtype=np.int32)),
    bad("shape-mismatch", reals(2), reals(3)),
    bad("type-mismatch", reals(2), integers(2, lo=1)),
)
_ONE_SCALE = cases(
    _PAIRS,
    good(integers(5), integers(5), scales=[100, 100]),
    bad("scale-mismatch", [1], [1], scales=[10, 100]),
)
_DIVISIONS = cases(_PAIRS, bad("division-by-zero", [1], [0]), bad("division-by-zero", [1.0], [0.0]))
_SEVERAL = cases(
    good(reals(5)), good(reals(3, 9), reals(9), reals(3, 1)), bad("shape-mismatch", reals(2), reals(3))
)


def product_scale(a: Tensor, b: Tensor) -> int:
    if (scale := a.scale * b.scale) > DType.I64.highest:
        message = f"The product of the scales {a.scale} and {b.scale} does not fit i64."
        raise Error("scale-mismatch", message, "Apply rescale to an operand first.")
    return scale


def scalar(x: Tensor, like: Tensor) -> Tensor:
    """The one element of `x`. A float takes the dtype of the floats in `like`."""
    return x.reshape(()).cast(like.dtype if x.dtype.is_float and like.dtype.is_float else x.dtype)


@operator(
    oracle=np.add, samples=cases(_ONE_SCALE, bad("integer-overflow", [2**62], [2**62])), scaled=("a", "b")
)
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operator(
    oracle=np.subtract, samples=cases(_ONE_SCALE, bad("float-overflow", [3e38], [-3e38])), scaled=("a", "b")
)
def subtract(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@operator(
    oracle=np.multiply,
    samples=cases(
        _PAIRS,
        good(integers(5), integers(5), scales=[100, 8]),
        bad("integer-overflow", [2**32], [2**31]),
        bad("scale-mismatch", [1], [1], scales=[2**32, 2**31]),
    ),
    scaled="own",
)
def multiply(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).with_scale(product_scale(a, b))


def _quotient(a: Array, b: Array) -> Array:
    return np.asarray(
        a / b if np.result_type(a, b).kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))
    )


@operator(oracle=_quotient, samples=cases(_DIVISIONS, good([150, -30], [5], scales=[100, 10])), scaled="own")
def divide(a: Tensor, b: Tensor) -> Tensor:
    dividend = a * b.scale if b.scale != 1 and a.dtype is b.dtype else a
    return (dividend / b).with_scale(a.scale)


@operator(
    oracle=lambda a, b, truncate: np.fmod(a, b) if truncate else np.mod(a, b),
    samples=cases(
        _DIVISIONS,
        good(reals(37), reals(37, lo=0.5), truncate=True),
        good(integers(9), integers(9, hi=-1), truncate=True),
    ),
    scaled=("a", "b"),
)
def remainder(a: Tensor, b: Tensor, truncate: bool = False) -> Tensor:
    if truncate:
        return pointwise(Prim.REM, a, b)
    if not a.dtype.is_float:
        return a % b
    rest = pointwise(Prim.REM, a, b)
    return where(b < 0, where(rest > 0, rest + b, -abs(rest)), where(rest < 0, rest + b, abs(rest)))


@operator(oracle=np.negative, samples=_SIGNED, scaled=("x",))
def negate(x: Tensor) -> Tensor:
    return -x


@operator(oracle=np.abs, samples=_SIGNED, scaled=("x",), name="abs")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@operator(oracle=np.sign, samples=cases(_NUMBERS, good(integers(7), scales=[100])), scaled="own")
def sign(x: Tensor) -> Tensor:
    unit = x.minimum(1).maximum(-1 if x.dtype.is_signed else 0)
    return where(x > 0, pointwise(Prim.CEIL, unit), pointwise(Prim.FLOOR, unit)) if x.dtype.is_float else unit


@operator(oracle=np.floor, samples=_FLOATS)
def floor(x: Tensor) -> Tensor:
    return pointwise(Prim.FLOOR, x)


@operator(oracle=np.ceil, samples=_FLOATS)
def ceil(x: Tensor) -> Tensor:
    return pointwise(Prim.CEIL, x)


@operator(oracle=np.rint, samples=_FLOATS, name="round")
def nearest(x: Tensor) -> Tensor:
    return pointwise(Prim.ROUND, x)


_ANGLES = cases(
    _FLOATS,
    good(reals(50, lo=-1e9, hi=1e9)),
    good(integers(50, lo=-(10**8), hi=10**8), scales=[1000], scale=2**30),
    bad("integer-overflow", [2**19]),
)


@operator(oracle=lambda x, scale=MICRO: np.sin(x), samples=_ANGLES, scaled="own")
def sin(x: Tensor, scale: fixed.Scale = MICRO) -> Tensor:
    return pointwise(Prim.SIN, x) if x.dtype.is_float else fixed.sine(x, 0, scale)


@operator(oracle=lambda x, scale=MICRO: np.cos(x), samples=_ANGLES, scaled="own")
def cos(x: Tensor, scale: fixed.Scale = MICRO) -> Tensor:
    return pointwise(Prim.COS, x) if x.dtype.is_float else fixed.sine(x, 1, scale)


@operator(
    oracle=lambda *inputs: np.min(np.broadcast_arrays(*inputs), axis=0),
    samples=cases(_SEVERAL, _ONE_SCALE),
    scaled=("inputs",),
)
def minimum(*inputs: Tensor) -> Tensor:
    return reduce(partial(at_kink, Kink.TIE, Prim.MIN), inputs)


@operator(
    oracle=lambda *inputs: np.max(np.broadcast_arrays(*inputs), axis=0),
    samples=cases(_SEVERAL, _ONE_SCALE),
    scaled=("inputs",),
)
def maximum(*inputs: Tensor) -> Tensor:
    return reduce(partial(at_kink, Kink.TIE, Prim.MAX), inputs)


@operator(
    oracle=lambda x, lo, hi: x if lo is None and hi is None else np.clip(x, lo, hi),
    samples=cases(
        good(reals(3, 37), -1.0, 2.0),
        good(reals(9), None, 0.5),
        good(reals(9), 2.0, 1.0),
        good(integers(9), -5, scales=[10, 10]),
        bad("shape-mismatch", reals(2), reals(2)),
    ),
    scaled=("x", "lo", "hi"),
    floats="mixed",
)
def clip(x: Tensor, lo: Tensor | None = None, hi: Tensor | None = None) -> Tensor:
    raised = x if lo is None else at_kink(Kink.CLAMP, Prim.MAX, x, scalar(lo, x))
    return raised if hi is None else at_kink(Kink.CLAMP, Prim.MIN, raised, scalar(hi, x))

"""What each pointwise primitive means in real arithmetic: its value in f64, its derivative and its shape."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opplanner.ir import Array, Prim

# The signs of the second derivative below zero and above it.
CONVEX, CONCAVE, S_SHAPED, WAVY = (1, 1), (-1, -1), (1, -1), (0, 0)
REALS, _NONNEGATIVE, _UNIT = (-math.inf, math.inf), (0.0, math.inf), (-1.0, 1.0)
_FROM_MINUS_ONE = (-1.0, math.inf)
_ANGLES = (-math.nextafter(math.pi / 2, 2), math.nextafter(math.pi / 2, 2))


class Function(NamedTuple):
    """A function of one operand that is smooth inside its domain. Outside it, the value is NaN."""

    value: Callable[[Any], Any]  # within `LIBRARY_ERROR`
    # Of (f, y, x): the operand x, its value y, and f(prim, *operands), which applies a primitive.
    # One formula then serves numbers, intervals and the tensors of a gradient.
    derivative: Callable[..., Any]
    image: tuple[float, float]
    direction: int  # 1 if it rises, -1 if it falls, and 0 for a sinusoid of period 2π
    curvature: tuple[int, int]
    domain: tuple[float, float] = REALS
    crest: float = math.nan  # where a sinusoid is 1
    max_log_slope: float = math.inf  # bounds |x·f′(x)|, the effect of a relative error in x

    def slope(self, x: float) -> float:
        return float(self.derivative(lambda prim, *z: VALUES[prim](*z), self.value(x), x))


def _sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _sigmoid_slope(f: Callable[..., Any], y: Any, x: Any) -> Any:
    return f(Prim.SIGMOID, x) * f(Prim.SIGMOID, -x)


def _tanh_slope(f: Callable[..., Any], y: Any, x: Any) -> Any:
    return 4 * _sigmoid_slope(f, y, 2 * x)  # 1 − y² would cancel in the tails


def _erf_slope(f: Callable[..., Any], y: Any, x: Any) -> Any:
    return f(Prim.EXP, -f(Prim.MUL, x, x)) * (2 / math.sqrt(math.pi))


def _atan_slope(f: Callable[..., Any], y: Any, x: Any) -> Any:
    return 1 / (f(Prim.MUL, x, x) + 1)


_erf = np.vectorize(math.erf, otypes=[np.float64])

FUNCTIONS: dict[Prim, Function] = {
    Prim.SQRT: Function(np.sqrt, lambda f, y, x: 1 / (2 * y), _NONNEGATIVE, 1, CONCAVE, domain=_NONNEGATIVE),
    Prim.EXP: Function(np.exp, lambda f, y, x: f(Prim.EXP, x), _NONNEGATIVE, 1, CONVEX),
    Prim.LOG: Function(np.log, lambda f, y, x: 1 / x, REALS, 1, CONCAVE, domain=_NONNEGATIVE),
    Prim.TANH: Function(np.tanh, _tanh_slope, _UNIT, 1, S_SHAPED, max_log_slope=0.448),
    Prim.ERF: Function(_erf, _erf_slope, _UNIT, 1, S_SHAPED, max_log_slope=0.484),
    Prim.SIGMOID: Function(_sigmoid, _sigmoid_slope, (0.0, 1.0), 1, S_SHAPED, max_log_slope=0.224),
    Prim.SIN: Function(np.sin, lambda f, y, x: f(Prim.COS, x), _UNIT, 0, WAVY, crest=math.pi / 2),
    Prim.COS: Function(np.cos, lambda f, y, x: -f(Prim.SIN, x), _UNIT, 0, WAVY, crest=0.0),
    Prim.EXPM1: Function(np.expm1, lambda f, y, x: f(Prim.EXP, x), _FROM_MINUS_ONE, 1, CONVEX),
    Prim.LOG1P: Function(np.log1p, lambda f, y, x: 1 / (x + 1), REALS, 1, CONCAVE, domain=_FROM_MINUS_ONE),
    Prim.ATAN: Function(np.arctan, _atan_slope, _ANGLES, 1, S_SHAPED, max_log_slope=0.5),
}

CORRECTLY_ROUNDED: dict[Prim, Callable[..., Any]] = {
    Prim.ADD: np.add,
    Prim.SUB: np.subtract,
    Prim.MUL: np.multiply,
    Prim.REM: np.fmod,
    Prim.FLOOR_MOD: np.mod,
    Prim.NEG: np.negative,
    Prim.ABS: np.abs,
    Prim.FLOOR: np.floor,
    Prim.CEIL: np.ceil,
    Prim.ROUND: np.rint,
    Prim.EQ: np.equal,
    Prim.LT: np.less,
    Prim.LE: np.less_equal,
    Prim.IS_NAN: np.isnan,
    Prim.SELECT: np.where,
}
"""NumPy gives the real result, rounded to the operands' dtype, so the machine arithmetic uses these too."""

VALUES: dict[Prim, Callable[..., Any]] = CORRECTLY_ROUNDED | {
    **{prim: function.value for prim, function in FUNCTIONS.items()},
    Prim.DIV: np.divide,
    Prim.FLOOR_DIV: np.divide,
    Prim.MIN: np.minimum,
    Prim.MAX: np.maximum,
    Prim.ISQRT: np.sqrt,
    Prim.POW: np.power,
    Prim.SHIFT_LEFT: lambda x, amount: x * np.exp2(np.clip(amount, 0, 63)),
    Prim.SHIFT_RIGHT: lambda x, amount: np.floor(x / np.exp2(np.clip(amount, 0, 63))),
    Prim.AND: np.minimum,
    Prim.OR: np.maximum,
    Prim.XOR: np.not_equal,
    Prim.NOT: np.logical_not,
    Prim.CAST: np.asarray,
}
"""On f64 numbers or arrays, with bools as 0 and 1. Quotients, roots and casts keep their fraction."""

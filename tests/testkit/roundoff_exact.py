"""Real arithmetic on a program's primitives: exact fractions, and 100 digits for the elementary functions.

An undefined element is NaN, and the infinities are floats.
"""

import math
import operator
from fractions import Fraction
from functools import reduce

import mpmath
import numpy as np

from opplanner.ir import DType, Prim
from opplanner.ir.views import MOVES, move
from opplanner.shapes import evaluate, evaluate_shape


class OutOfReach(Exception):
    """A number is too long for fractions, or an index is none."""


def exact(array):
    numbers = array.astype(np.float64 if DType.of(array).is_float else object)
    return _each(lambda x: Fraction(x) if math.isfinite(x) else x, numbers)


def real_values(variables, inputs, sizes):
    values = {}
    for var in variables:
        try:
            values[var] = _value(var, [values[x] for x in var.operands], inputs, sizes)
        except OverflowError:
            raise OutOfReach from None
    return values


def _each(function, *arrays):
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _is_special(x):
    return isinstance(x, float)


def _smooth(function):
    def apply(*numbers):
        with mpmath.workdps(100):
            y = function(
                *(
                    mpmath.mpf(x) if _is_special(x) else mpmath.mpf(x.numerator) / x.denominator
                    for x in numbers
                )
            )
            if isinstance(y, mpmath.mpc) or not mpmath.isfinite(y):
                return math.nan if isinstance(y, mpmath.mpc) else float(y)
            if y and mpmath.mag(y) > 5000:
                raise OutOfReach
            sign, mantissa, exponent, _ = y._mpf_
            return (-1) ** sign * int(mantissa) * Fraction(2) ** max(int(exponent), -6000)

    return apply


def _root(x):
    if not _is_special(x) and x >= 0:
        guess = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
        if guess * guess == x:
            return guess
    return _smooth(mpmath.sqrt)(x)


def _power(x, y):
    if x == 0 and y < 0:
        return math.nan
    whole = not _is_special(x) and not _is_special(y) and y.denominator == 1 and abs(y) < 20
    return x**y if whole else _root(x) if y == 0.5 else _smooth(mpmath.power)(x, y)


def _mixed(function):
    """Beside an infinity, only a fraction's sign matters."""

    def apply(a, b):
        if not (_is_special(a) or _is_special(b)):
            return function(a, b)
        y = function(*(x if _is_special(x) else float((x > 0) - (x < 0)) for x in (a, b)))
        return Fraction(y) if math.isfinite(y) else y

    return apply


def _whole(step):
    return lambda x: x if _is_special(x) else Fraction(step(x))


def _chosen(pick):
    return lambda a, b: math.nan if a != a or b != b else pick(a, b)


_add, _multiply = _mixed(operator.add), _mixed(operator.mul)


def _divide(a, b):
    return math.nan if b == 0 else _mixed(operator.truediv)(a, b)


_SCALAR = {
    Prim.ADD: _add,
    Prim.SUB: _mixed(operator.sub),
    Prim.MUL: _multiply,
    Prim.DIV: _divide,
    Prim.REM: lambda a, b: a - b * _whole(math.trunc)(_divide(a, b)),
    Prim.FLOOR_DIV: lambda a, b: _whole(math.floor)(_divide(a, b)),
    Prim.FLOOR_MOD: lambda a, b: a - b * _whole(math.floor)(_divide(a, b)),
    Prim.NEG: operator.neg,
    Prim.ABS: abs,
    Prim.MIN: _chosen(min),
    Prim.MAX: _chosen(max),
    Prim.SQRT: _root,
    Prim.ISQRT: lambda x: _whole(math.floor)(_root(x)),
    Prim.FLOOR: _whole(math.floor),
    Prim.CEIL: _whole(math.ceil),
    Prim.ROUND: _whole(round),
    Prim.EXP: _smooth(mpmath.exp),
    Prim.LOG: lambda x: math.nan if x == 0 else _smooth(mpmath.log)(x),
    Prim.TANH: _smooth(mpmath.tanh),
    Prim.ERF: _smooth(mpmath.erf),
    Prim.SIGMOID: _smooth(lambda x: 1 / (1 + mpmath.exp(-x))),
    Prim.EXPM1: _smooth(mpmath.expm1),
    Prim.LOG1P: lambda x: math.nan if x == -1 else _smooth(mpmath.log1p)(x),
    Prim.ATAN: _smooth(mpmath.atan),
    Prim.SIN: _smooth(mpmath.sin),
    Prim.COS: _smooth(mpmath.cos),
    Prim.POW: _power,
    Prim.AND: min,
    Prim.OR: max,
    Prim.XOR: lambda a, b: Fraction(a != b),
    Prim.NOT: lambda a: 1 - a,
    Prim.SHIFT_LEFT: lambda a, b: a * 2**b,
    Prim.SHIFT_RIGHT: lambda a, b: _whole(math.floor)(a / 2**b),
    Prim.EQ: lambda a, b: Fraction(a == b),
    Prim.LT: lambda a, b: Fraction(a < b),
    Prim.LE: lambda a, b: Fraction(a <= b),
    Prim.IS_NAN: lambda a: Fraction(a != a),
    Prim.SELECT: lambda c, a, b: a if c else b,
}


def _total(row):
    return reduce(_add, row, Fraction(0))


def _squared_deviations(row):
    distances = [_SCALAR[Prim.SUB](x, _divide(_total(row), Fraction(len(row)))) for x in row]
    return _total(map(_multiply, distances, distances))


_OF_ROWS = {
    Prim.REDUCE_SUM: _total,
    Prim.REDUCE_PROD: lambda row: reduce(_multiply, row, Fraction(1)),
    Prim.REDUCE_MAX: lambda row: reduce(_chosen(max), row),
    Prim.REDUCE_MIN: lambda row: reduce(_chosen(min), row),
    Prim.REDUCE_M2: _squared_deviations,
}


def _along(function, x, axis):
    rows = np.moveaxis(x, axis, -1)
    result = np.empty(rows.shape[:-1], object)
    for place in np.ndindex(result.shape):
        result[place] = function(rows[place])
    return np.expand_dims(result, axis)


def _value(var, operands, inputs, sizes):
    match var.prim:
        case Prim.INPUT | Prim.CONSTANT:
            return exact(inputs[var.name] if var.prim is Prim.INPUT else var.array)
        case Prim.SIZES:
            return exact(np.reshape(evaluate_shape(var.array.flat, sizes), var.array.shape))
        case Prim.IOTA:
            return exact(np.arange(evaluate(var.shape[0], sizes)))
        case Prim.CAST if var.dtype is DType.BOOL:
            return _each(lambda x: Fraction(x != 0), *operands)
        case Prim.CAST:
            truncates = var.operands[0].dtype.is_float and not var.dtype.is_float
            return _each(_whole(math.trunc), *operands) if truncates else operands[0]
        case Prim.DIV if not var.dtype.is_float:
            return _each(lambda a, b: _whole(math.trunc)(_divide(a, b)), *operands)
        case Prim.MATMUL:
            return _along(_total, _each(_multiply, operands[0][..., None], operands[1][..., None, :, :]), -2)[
                ..., 0, :
            ]
        case Prim.CUMSUM:
            return np.frompyfunc(_add, 2, 1).accumulate(operands[0], var.axis)
    if var.prim in MOVES:
        return move(var, operands, sizes)
    if var.prim in _OF_ROWS:
        return _along(_OF_ROWS[var.prim], operands[0], var.axis)
    return _each(_SCALAR[var.prim], *operands)

"""Finds the elements at which a primitive goes wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from opplanner.ir import Array, Hazard, Prim, Var, hazards_of
from opplanner.ir.primitives import POINTWISE

_ESTIMATES: dict[Prim, Callable[..., Array]] = {
    Prim.ADD: np.add,
    Prim.SUB: np.subtract,
    Prim.MUL: np.multiply,
    Prim.DIV: np.divide,
    Prim.FLOOR_DIV: np.divide,
    Prim.NEG: np.negative,
    Prim.ABS: np.abs,
}


def spread(var: Var, marks: Sequence[Array]) -> Array:
    """For each element of a computing primitive, the largest mark among the elements that it is made from."""
    if var.prim in POINTWISE:
        return np.asarray(reduce(np.maximum, marks))
    if var.prim is Prim.CUMSUM:
        return np.maximum.accumulate(marks[0], var.axis)
    if var.prim is Prim.MATMUL:
        rows, columns = (
            x.max(axis, keepdims=True, initial=0) for x, axis in zip(marks, (-1, -2), strict=True)
        )
        return np.asarray(np.maximum(rows, columns))
    return np.asarray(marks[0].max(var.axis, keepdims=True, initial=0))


def hazards_in(var: Var, operands: Sequence[Array], result: Array) -> Iterator[tuple[Hazard, Array, bool]]:
    """Each hazard that occurs, a mask of where, and whether IS_NAN clears its taint."""
    if possible := hazards_of(var):
        found = (
            _float_hazards(var, operands, result)
            if var.dtype.is_float
            else _integer_hazards(var, operands, result)
        )
        yield from (item for item in found if item[0] in possible and item[1].any())


def fault_in(var: Var, operands: Sequence[Array]) -> tuple[int, Array] | None:
    """The operand that stops the run, and a mask of its bad elements."""
    for place, operand in enumerate(operands[1:], 1):
        if var.prim is Prim.GATHER:
            size = operands[0].shape[place - 1]
            bad = (operand < -size) | (operand >= size)
        else:
            bad = operand == 0
        if bad.any():
            return place, np.asarray(bad)
    return None


def _float_hazards(
    var: Var, operands: Sequence[Array], result: Array
) -> Iterator[tuple[Hazard, Array, bool]]:
    if np.isfinite(result).all():
        return
    if var.holds_nan:
        yield Hazard.NAN_CONSTANT, np.asarray(np.isnan(result)), True
        return
    from_finite = ~spread(var, [~np.isfinite(x) for x in operands])
    made_nan = np.isnan(result) & ~spread(var, [np.isnan(x) for x in operands])
    made_infinite = np.isinf(result) & from_finite
    if var.prim in (Prim.SQRT, Prim.LOG, Prim.SIN, Prim.COS):
        yield Hazard.INVALID_DOMAIN, made_nan, True
        yield Hazard.INVALID_DOMAIN, made_infinite, False
    elif var.prim in (Prim.DIV, Prim.REM, Prim.POW):
        by_zero = operands[0 if var.prim is Prim.POW else 1] == 0
        yield Hazard.DIVISION_BY_ZERO, made_nan & by_zero, True
        yield Hazard.DIVISION_BY_ZERO, made_infinite & by_zero, False
        yield (
            Hazard.INVALID_DOMAIN if var.prim is Prim.POW else Hazard.INVALID_OPERATION,
            made_nan & ~by_zero,
            True,
        )
        yield Hazard.FLOAT_OVERFLOW, made_infinite & ~by_zero, False
    else:
        # A chain of finite terms can only reach NaN through an overflow.
        yield Hazard.FLOAT_OVERFLOW, made_infinite | (made_nan & from_finite), False
        yield Hazard.INVALID_OPERATION, made_nan & ~from_finite, True


def _integer_hazards(
    var: Var, operands: Sequence[Array], result: Array
) -> Iterator[tuple[Hazard, Array, bool]]:
    x, dtype = operands[0], var.dtype
    if var.prim is Prim.ISQRT:
        yield Hazard.INVALID_DOMAIN, np.asarray(x < 0), False
    elif var.prim is not Prim.CAST:
        yield Hazard.INTEGER_OVERFLOW, np.asarray(_wrapped(var, operands, result)), False
    elif var.operands[0].dtype.is_float:
        whole = np.trunc(x.astype(np.float64))
        fits = (whole >= float(dtype.lowest)) & (whole < float(dtype.highest + 1))
        yield Hazard.CAST_OUT_OF_RANGE, np.asarray(~fits), False
    else:
        yield Hazard.CAST_OUT_OF_RANGE, np.asarray((x < dtype.lowest) | (x > dtype.highest)), False


def _wrapped(var: Var, operands: Sequence[Array], result: Array) -> Array:
    """A wrap moves a result by a multiple of 2**bits, which an f64 estimate shows unless terms cancel."""
    wide = [x.astype(np.float64) for x in operands]
    if var.prim in _ESTIMATES:
        estimate = _ESTIMATES[var.prim](*wide)
    elif var.prim is Prim.SHIFT_LEFT:
        estimate = wide[0] * 2 ** np.clip(wide[1], 0, var.dtype.bits - 1)
    elif var.prim is Prim.REDUCE_PROD:
        estimate = wide[0].prod(var.axis, keepdims=True)
    elif (_summed(var, [np.abs(x) for x in wide]) < var.dtype.highest / 2).all():
        return np.zeros(result.shape, bool)
    else:
        return np.asarray(_summed(var, [x.astype(object) for x in operands]) != result.astype(object), bool)
    return np.asarray(np.abs(estimate - result) > 2.0 ** (var.dtype.bits - 1))


def _summed(var: Var, operands: Sequence[Array]) -> Array:
    if var.prim is Prim.MATMUL:
        return np.asarray(operands[0] @ operands[1])
    x = operands[0]
    return np.asarray(x.cumsum(var.axis) if var.prim is Prim.CUMSUM else x.sum(var.axis, keepdims=True))

"""Finds the elements at which a primitive goes wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from opplanner.ir import Array, Hazard, Prim, PrimKind, Var, hazards_of
from opplanner.numerics.scatters import combined_at, scatter

Occurrences: TypeAlias = Iterator[tuple[Hazard, Array, bool]]
"""Hazards, each with a mask of where it occurs, and whether IS_NAN clears its taint."""


def spread(var: Var, marks: Sequence[Array], operands: Sequence[Array], shape: Sequence[int]) -> Array:
    """For each element of a computing primitive, the largest mark among the elements that it is made from."""
    reached = np.asarray(SPREAD_RULES[var.prim.kind](marks, var.axis))
    if var.prim.kind is PrimKind.SCATTER:
        reached = np.maximum(
            reached, combined_at(np.maximum, 0, marks[0], operands[1], var.axis, shape[var.axis])
        )
    return reached


def hazards_in(var: Var, operands: Sequence[Array], result: Array) -> Occurrences:
    if not (possible := hazards_of(var)):
        return
    if not var.dtype.is_float:
        if (mask := np.asarray(INTEGER_RULES[var.prim](var, operands, result), bool)).any():
            (hazard,) = possible
            yield hazard, mask, False
    elif var.holds_nan:
        yield Hazard.NAN_CONSTANT, np.asarray(np.isnan(result)), True
    elif not np.isfinite(result).all():
        from_finite = ~spread(var, [~np.isfinite(x) for x in operands], operands, result.shape)
        made_nan = np.isnan(result) & ~spread(var, [np.isnan(x) for x in operands], operands, result.shape)
        found = FLOAT_RULES[var.prim](operands, made_nan, np.isinf(result) & from_finite, from_finite)
        yield from (item for item in found if item[0] in possible and item[1].any())


def fault_in(var: Var, operands: Sequence[Array]) -> tuple[int, Array] | None:
    """The operand that stops the run, and a mask of its bad elements."""
    for place, operand in enumerate(operands[1:], 1):
        if (bad := FAULT_RULES[var.prim](operand, operands[0].shape[place - 1 :])).any():
            return place, np.asarray(bad)
    return None


def _outside_domain(operands: Sequence[Array], nan: Array, infinite: Array, _: Array) -> Occurrences:
    yield Hazard.INVALID_DOMAIN, nan, True
    yield Hazard.INVALID_DOMAIN, infinite, False


def _overflow(operands: Sequence[Array], nan: Array, infinite: Array, from_finite: Array) -> Occurrences:
    """A chain of finite terms can only reach NaN through an overflow."""
    yield Hazard.FLOAT_OVERFLOW, infinite | (nan & from_finite), False
    yield Hazard.INVALID_OPERATION, nan & ~from_finite, True


def _pole(
    place: int, other_nan: Hazard, operands: Sequence[Array], nan: Array, infinite: Array, _: Array
) -> Occurrences:
    by_zero = operands[place] == 0
    yield Hazard.DIVISION_BY_ZERO, nan & by_zero, True
    yield Hazard.DIVISION_BY_ZERO, infinite & by_zero, False
    yield other_nan, nan & ~by_zero, True
    yield Hazard.FLOAT_OVERFLOW, infinite & ~by_zero, False


def _out_of_range(var: Var, operands: Sequence[Array], result: Array) -> Array:
    (x,), dtype = operands, var.dtype
    if not var.operands[0].dtype.is_float:
        return (x < dtype.lowest) | (x > dtype.highest)
    whole = np.trunc(x.astype(np.float64))
    return np.asarray(~((whole >= float(dtype.lowest)) & (whole < float(dtype.highest + 1))))


def _wrapped(var: Var, operands: Sequence[Array], result: Array) -> Array:
    """A wrap moves a result by a multiple of 2**bits, which an f64 estimate shows unless terms cancel."""
    estimate = _ESTIMATES[var.prim](var, *(x.astype(np.float64) for x in operands))
    return np.asarray(np.abs(estimate - result) > 2.0 ** (var.dtype.bits - 1))


def _wrapped_sum(var: Var, operands: Sequence[Array], result: Array) -> Array:
    add_up = partial(_SUMS[var.prim], var)
    if np.all(add_up(*(np.abs(x.astype(np.float64)) for x in operands)) < var.dtype.highest / 2):
        return np.zeros(result.shape, bool)
    return np.asarray(add_up(*(x.astype(object) for x in operands)) != result.astype(object))


def _wrapped_scatter(var: Var, operands: Sequence[Array], result: Array) -> Array:
    def of(updates: Array) -> Array:
        return scatter(var.prim, updates, operands[1], var.axis, result.shape[var.axis])

    if np.all(of(np.abs(operands[0].astype(np.float64))) < var.dtype.highest / 2):
        return np.zeros(result.shape, bool)
    return np.asarray(of(operands[0].astype(object)) != result.astype(object))


_ESTIMATES: dict[Prim, Callable[..., Array]] = {
    Prim.ADD: lambda _, a, b: a + b,
    Prim.SUB: lambda _, a, b: a - b,
    Prim.MUL: lambda _, a, b: a * b,
    **dict.fromkeys((Prim.DIV, Prim.FLOOR_DIV), lambda _, a, b: a / b),
    Prim.NEG: lambda _, x: -x,
    Prim.ABS: lambda _, x: abs(x),
    Prim.SHIFT_LEFT: lambda var, x, amount: x * 2 ** np.clip(amount, 0, var.dtype.bits - 1),
    Prim.REDUCE_PROD: lambda var, x: x.prod(var.axis, keepdims=True),
}
_SUMS: dict[Prim, Callable[..., Array]] = {
    Prim.MATMUL: lambda _, a, b: a @ b,
    Prim.CUMSUM: lambda var, x: x.cumsum(var.axis),
    Prim.REDUCE_SUM: lambda var, x: x.sum(var.axis, keepdims=True),
}

SPREAD_RULES: dict[PrimKind, Callable[[Sequence[Array], int], Array]] = {
    PrimKind.POINTWISE: lambda marks, _: reduce(np.maximum, marks),
    PrimKind.REDUCTION: lambda marks, axis: marks[0].max(axis, keepdims=True, initial=0),
    PrimKind.SCAN: lambda marks, axis: np.maximum.accumulate(marks[0], axis),
    PrimKind.SORT: lambda marks, axis: np.zeros_like(marks[0]) | marks[0].max(axis, keepdims=True, initial=0),
    PrimKind.SCATTER: lambda marks, axis: marks[1].max(
        axis, keepdims=True, initial=0
    ),  # `spread` adds the rest
    PrimKind.CONTRACTION: lambda marks, _: np.maximum(
        marks[0].max(-1, keepdims=True, initial=0), marks[1].max(-2, keepdims=True, initial=0)
    ),
}
# Where the declared hazards leave one explanation for each NaN and infinity, they pick the rule.
_BY_HAZARDS: dict[tuple[Hazard, ...], Callable[..., Occurrences]] = {
    (Hazard.INVALID_DOMAIN,): _outside_domain,
    (Hazard.FLOAT_OVERFLOW,): _overflow,
    (Hazard.FLOAT_OVERFLOW, Hazard.INVALID_OPERATION): _overflow,
}
FLOAT_RULES: dict[Prim, Callable[..., Occurrences]] = {
    **{prim: rule for prim in Prim if (rule := _BY_HAZARDS.get(prim.risks.float_hazards))},
    **dict.fromkeys((Prim.DIV, Prim.REM), partial(_pole, 1, Hazard.INVALID_OPERATION)),
    Prim.POW: partial(_pole, 0, Hazard.INVALID_DOMAIN),
}
INTEGER_RULES: dict[Prim, Callable[[Var, Sequence[Array], Array], Array]] = {
    **dict.fromkeys(_ESTIMATES, _wrapped),
    **dict.fromkeys(_SUMS, _wrapped_sum),
    **dict.fromkeys((Prim.SCATTER_SUM, Prim.SCATTER_PROD), _wrapped_scatter),
    Prim.ISQRT: lambda var, operands, _: operands[0] < 0,
    Prim.CAST: _out_of_range,
}
# Each takes an operand after the first, and the first's shape from the axis that this one would index.
FAULT_RULES: dict[Prim, Callable[[Array, tuple[int, ...]], Array]] = {
    **dict.fromkeys((Prim.DIV, Prim.REM, Prim.FLOOR_DIV, Prim.FLOOR_MOD), lambda divisor, _: divisor == 0),
    Prim.GATHER: lambda index, shape: (index < -shape[0]) | (index >= shape[0]),
}

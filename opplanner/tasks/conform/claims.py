"""Tests one claim of a contract on one case. Each function gives what went wrong, or None."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opplanner.backends import reference
from opplanner.claims.contracts import Approximate, GlobalAxes
from opplanner.claims.evaluation import condition_of, value_of
from opplanner.claims.syntax import parse
from opplanner.ir import Array, Builder, DType, Tensor, Var, var_of
from opplanner.tasks.conform.cases import Case

Run = Callable[[Case], list[Array] | None]
"""Gives the results, or None where the case is refused."""

_ORACLE_ULP = 2  # of f64


def spacing(values: Array, dtype: DType) -> Array:
    """One unit in the last place, in the binade of each value."""
    if not dtype.is_float:
        return np.ones(values.shape)
    size = np.maximum(np.nan_to_num(abs(values)), dtype.smallest_subnormal * 2 ** (dtype.precision - 1))
    return np.asarray(np.ldexp(1.0, np.frexp(size)[1] - dtype.precision))


def difference(a: Sequence[Array], b: Sequence[Array]) -> str | None:
    for x, y in zip(a, b, strict=True):
        if (x.dtype, x.shape) != (y.dtype, y.shape):
            return f"{x.dtype}{list(x.shape)} against {y.dtype}{list(y.shape)}"
        if (unequal := other_bits(x, y)).any():
            at = _first(unequal)
            return f"{x[at].item()!r} against {y[at].item()!r} at {list(at)}"
    return None


def other_bits(x: Array, y: Array) -> Array:
    bits = f"u{x.dtype.itemsize}"
    return np.asarray(x.view(bits) != y.view(bits))


def inaccuracy(case: Case, y: Array, scale: int, truth: Array, terms: Approximate | None) -> str | None:
    """Without `terms`, the result is to be exact."""
    dtype = DType.of(y)
    if not dtype.is_float and truth.dtype.kind in "biuO" and scale == 1 and terms is None:
        wrong, allowed = np.asarray(y.astype(object) != truth.astype(object), bool), np.zeros(y.shape)
    else:
        with np.errstate(all="ignore"):
            truth, got = np.asarray(truth.astype(float) * scale), y.astype(float)
            allowed = np.zeros(y.shape)
            if max(scale, *case.scales) > 1:  # the oracle got rounded quotients, whose errors may cancel
                allowed = allowed + 2.0**-46 * abs(truth[np.isfinite(truth)]).max(initial=2**20)
            if terms:
                allowed = allowed + _ORACLE_ULP * spacing(truth, DType.F64)
                unit = spacing(truth, DType.F32 if dtype.is_half else dtype)
                allowed = allowed + terms.ulp * unit + _absolute(case, y, scale, terms)
            if dtype.is_half:
                allowed = allowed + spacing(got, dtype) / 2
            near = np.isfinite(got) & (abs(got - truth) <= allowed)
            wrong = ~(near | (got == truth) | (np.isnan(got) & np.isnan(truth)))
            if case.varied:  # the oracle was not written for these values, and may overflow on them
                wrong = wrong & np.isfinite(truth)
    if not wrong.any():
        return None
    at = _first(wrong)
    bound = f", and may be off by {np.asarray(allowed)[at]:.3g}" if terms else ""
    result, true = (x.astype(object)[at] for x in (y, truth))
    return f"the result at {list(at)} is {result!r} for the oracle's {true!r}{bound}"


def broken_fact(case: Case, y: Array, scale: int, fact: str) -> str | None:
    builder = Builder()
    condition, _ = condition_of(parse(fact), _scope(builder, case, y, scale, DType.F32), builder)
    holds = reference.evaluate([condition], {}, {})[0] if isinstance(condition, Var) else condition.holds({})
    if np.all(holds):
        return None
    return (
        f"it is false for results from {y.min().item()!r} to {y.max().item()!r}" if y.size else "it is false"
    )


def pointwise_axes(case: Case, y: Array) -> list[int]:
    """Those of the first input, where it has two positions to compare."""
    x, axes = next(iter(case.present.values())), case.operator.contract.axes
    along: Any = []
    if isinstance(axes, GlobalAxes):
        builder = Builder()
        scope = _scope(builder, case, y, 1, DType.F32)
        along = None if axes.along == "all" else value_of(parse(axes.along), scope, builder)
    if along is None or not x.size:
        return []
    mixed = {axis % x.ndim for axis in np.ravel(along).tolist()} if x.ndim else set()
    return [axis for axis in range(x.ndim) if axis not in mixed and x.shape[axis] > 1]


def mixing(case: Case, results: Sequence[Array], axis: int, run: Run) -> str | None:
    """No element of a result may move with the first position along `axis` and with the last one too."""
    place, x = next(iter(case.present.items()))
    moved = []
    for target, source in ((0, -1), (-1, 0)):
        changed = x.copy()
        rows = np.moveaxis(changed, axis, 0)
        rows[target] = rows[source]
        outcome = run(case.changed({place: changed}, "changed"))
        if outcome is None or [y.shape for y in outcome] != [y.shape for y in results]:
            return None
        moved.append([other_bits(a, b) for a, b in zip(outcome, results, strict=True)])
    for first, last in zip(*moved, strict=True):
        if (both := first & last).any():
            return f"the result at {list(_first(both))} depends on several positions along axis {axis}"
    return None


def _absolute(case: Case, y: Array, scale: int, terms: Approximate) -> Any:
    if not isinstance(terms.absolute, str):
        return terms.absolute
    builder = Builder()
    value = value_of(parse(terms.absolute), _scope(builder, case, y, scale, DType.F64), builder)
    bound = reference.evaluate([var_of(value)], {}, {})[0] if isinstance(value, Tensor) else value
    # 0·inf and its kin: the formula has no finite bound to give.
    return np.nan_to_num(np.asarray(bound, float), nan=np.inf, posinf=np.inf)


def _scope(builder: Builder, case: Case, y: Array, scale: int, floats: DType) -> dict[str, Any]:
    """What a contract's expressions may name, with floats widened to at least `floats`."""

    def tensor(x: Array, scale: int) -> Tensor:
        wide = x.astype(floats.numpy) if DType.of(x).is_float and DType.of(x).bits < floats.bits else x
        return Tensor(builder, builder.constant(wide), scale)

    tensors = [None if x is None else tensor(x, s) for x, s in zip(case.arrays, case.scales, strict=True)]
    named = case.operator.by_name(tensors)
    firsts = {name: next(iter(x), None) if isinstance(x, list) else x for name, x in named.items()}
    return {**firsts, **case.all_attributes, "y": tensor(y, scale)}


def _first(flags: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), np.shape(flags))))

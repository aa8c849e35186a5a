"""Evaluates a program as real arithmetic would: in f64, and on request with a radius that holds the truth."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.roundoff.approximations import CallResult, RealSemantics
from opplanner.backends.reference.hazards import fault_in, hazards_in
from opplanner.backends.reference.values import compute
from opplanner.ir import Array, DType, Prim, Program, Var, faults_of
from opplanner.ir.primitives import POINTWISE, SCATTERS
from opplanner.ir.program import needed_for
from opplanner.ir.views import MOVES, move
from opplanner.numerics.enclosures import ENCLOSURES
from opplanner.numerics.functions import VALUES
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST, SLACK, STEP_ERROR
from opplanner.numerics.scatters import scatter
from opplanner.shapes import evaluate_shape
from opplanner.support.errors import Error

JITTER = 2.0**-44
_ORACLE_ERROR = 2.0**-44  # what an oracle's own f64 arithmetic is allowed
_ZERO = np.zeros(())


class Real(NamedTuple):
    """Integers and bools keep their dtype for as long as they are exact. All else is f64."""

    center: Array
    radius: Array = _ZERO

    @staticmethod
    def stored(array: Array) -> Real:
        return Real(np.asarray(array, np.float64 if DType.of(array).is_float else None))

    @property
    def is_whole(self) -> bool:
        return self.center.dtype != np.float64

    def as_float(self) -> Real:
        if not self.is_whole:
            return self
        center = self.center.astype(np.float64)
        lossy = self.center.dtype.itemsize == 8
        return Real(
            center, np.where(np.abs(center) < 2**53, 0, np.abs(center) * STEP_ERROR) if lossy else _ZERO
        )

    def interval(self) -> Interval:
        reach = np.where(self.radius == 0, 0.0, (self.radius + np.abs(self.center) * STEP_ERROR) * SLACK)
        return Interval(self.center - reach, self.center + reach)


class RealEvaluator:
    def __init__(
        self, program: Program, roots: Sequence[Var], *, enclose: bool, oracles: bool = True
    ) -> None:
        """Without `oracles`, an operator means its primitives and not its equation."""
        self._enclose = enclose
        self._semantics = RealSemantics(program)
        self._by_equation = {**self._semantics.assumed, **self._semantics.approximations} if oracles else {}
        self.steps = needed_for([*roots, *(x for var in needed_for(roots) for x in self._uses(var))])
        for var in self.steps:
            if var.blocks:
                message = "Branches and loops are not evaluated in real arithmetic."
                raise Error("unsupported-operator", message, "Compare the part before this node.", var.node)
        self._last_use = {x: var for var in self.steps for x in self._uses(var)}

    def run(
        self, inputs: Mapping[str, Array], sizes: Mapping[str, int], jittered: Container[Var] = ()
    ) -> Iterator[tuple[Var, Real]]:
        """Each of `steps` in turn. The caller silences NumPy's warnings.

        Each element of the values in `jittered` is moved by a seeded relative amount of up to `JITTER`.
        """
        rng = np.random.default_rng(0)
        values: dict[Var, Real] = {}
        for var in self.steps:
            operands = [values[x] for x in var.operands]
            value = (
                Real.stored(inputs[var.name]) if var.prim is Prim.INPUT else self._value(var, operands, sizes)
            )
            if found := self._by_equation.get(var):
                judge = _by_oracle if found.call.operator.is_shipped else _by_users_oracle
                value = judge(found, value, values, sizes)
            if var in jittered:
                value = Real(value.center * (1 + JITTER * rng.uniform(-1, 1, value.center.shape)))
            values[var] = value if self._enclose else Real(value.center)
            yield var, values[var]
            for x in self._uses(var):
                if self._last_use[x] is var:
                    values.pop(x, None)

    def _uses(self, var: Var) -> list[Var]:
        found = self._by_equation.get(var)
        return [*var.operands, *(filter(None, found.call.inputs) if found else ())]

    def _value(self, var: Var, operands: Sequence[Real], sizes: Mapping[str, int]) -> Real:
        if not operands:
            value = Real.stored(compute(var, [], sizes, np.matmul))
            unsure = var in self._semantics.rounded_constants
            return Real(value.center, np.abs(value.center) * 2.0**-var.dtype.precision) if unsure else value
        if var in self._semantics.truncations:
            untruncated = replace(var, prim=Prim.CAST if var.prim is Prim.CAST else Prim.DIV, dtype=DType.F64)
            return self._value(untruncated, operands, sizes)
        if not var.dtype.is_float and all(x.is_whole for x in operands):
            given = [x.center for x in operands]
            if not (faults_of(var) and fault_in(var, given)):
                result = np.asarray(compute(var, given, sizes, np.matmul))
                if not any(hazards_in(var, given, result)):
                    return Real(result)
        operands = [x.as_float() for x in operands]
        if var.prim in MOVES:
            value = _moved(var, operands, sizes)
        elif var.prim in POINTWISE:
            value = pointwise(var, operands, self._enclose)
        elif var.prim in SCATTERS:
            value = _scattered(var, operands[0], operands[1], evaluate_shape(var.shape, sizes)[var.axis])
        elif var.prim is Prim.MATMUL:
            value = _matmul(operands[0], operands[1], self._enclose)
        else:
            x, radius = np.broadcast_arrays(*operands[0])
            value = ALONG_AXIS[var.prim](x, radius, var.axis, (x.shape[var.axis] + 4) * STEP_ERROR)
        value = Real(
            np.asarray(value.center, np.float64), np.where(np.isnan(value.radius), np.inf, value.radius)
        )
        return value if var.dtype.is_float else _as_integer(value, var.dtype)


def _as_integer(value: Real, dtype: DType) -> Real:
    center = value.center
    fits = (
        (center == np.floor(center))
        & (max(dtype.lowest, -(2**53)) <= center)
        & (center <= min(dtype.highest, 2**53))
    )
    return Real(center.astype(dtype.numpy)) if fits.all() and not value.radius.any() else value


def _by_oracle(
    found: CallResult, by_primitives: Real, values: Mapping[Var, Real], sizes: Mapping[str, int]
) -> Real:
    if not all(x is None or x in values for x in found.call.inputs) or not by_primitives.center.size:
        return Real(by_primitives.as_float().center, np.full((), np.inf))
    center = _ask_oracle(found, found.call.attributes, values, sizes)
    first, *others = (values[x].as_float() for x in found.call.inputs if x)
    finite = np.where(np.isfinite(first.center), np.abs(first.center), 0.0)
    gain = found.gain if np.isfinite(found.gain) else np.inf if first.radius.any() else found.scale
    moved = (first.radius + finite * STEP_ERROR * 2).max(initial=0)
    radius = (np.abs(center) + found.scale) * _ORACLE_ERROR + gain * moved
    if any(x.radius.any() for x in others):
        radius = radius + np.inf
    return Real(center, radius)


def _by_users_oracle(
    found: CallResult, by_primitives: Real, values: Mapping[Var, Real], sizes: Mapping[str, int]
) -> Real:
    """The primitives give the sharper value, and so stand wherever the oracle does not contradict them."""
    attributes = found.call.attributes
    if found.var.dtype.is_float and found.var.dtype is not DType.F64:
        attributes = {k: float(np.float32(x)) if isinstance(x, float) else x for k, x in attributes.items()}
    try:
        center = _ask_oracle(found, attributes, values, sizes)
    except Exception:  # a user's oracle need not take every input; `conform` reports one that fails
        return by_primitives
    own = by_primitives.as_float()
    radius = 2 * own.radius + (np.abs(center) + found.scale) * _ORACLE_ERROR
    differs = np.abs(center - own.center) > radius
    if not differs.any():
        return by_primitives
    return Real(np.where(differs, center, own.center), np.where(differs, radius, own.radius))


def _ask_oracle(
    found: CallResult, attributes: Mapping[str, Any], values: Mapping[Var, Real], sizes: Mapping[str, int]
) -> Array:
    """In stored units, and in the layout of `found.var`."""
    operator = found.call.operator
    arguments = [
        x and (values[x].center.copy() if scale == 1 else values[x].center / scale)
        for x, scale in zip(found.call.inputs, found.call.input_scales, strict=True)
    ]
    results = operator.invoke(operator.oracle, arguments, attributes)
    center = np.asarray(results[found.place] if isinstance(results, tuple | list) else results, np.float64)
    for view in found.views:
        shape = evaluate_shape(view.operands[0].shape, sizes)
        center = (
            center.transpose(np.argsort(view.perm)) if view.prim is Prim.TRANSPOSE else center.reshape(shape)
        )
    return np.asarray(center.reshape(evaluate_shape(found.var.shape, sizes)) * found.scale)


def _moved(var: Var, operands: Sequence[Real], sizes: Mapping[str, int]) -> Real:
    data, indices = (operands[:1], operands[1:]) if var.prim is Prim.GATHER else (operands, [])
    places = [
        np.clip(np.nan_to_num(x.center), -size, size - 1).astype(np.int64)
        for x, size in zip(indices, data[0].center.shape, strict=False)
    ]
    center = move(var, [*(x.center for x in data), *places], sizes)
    if any(x.radius.any() or (x.center != place).any() for x, place in zip(indices, places, strict=True)):
        return Real(center, np.full((), np.inf))
    if not any(x.radius.any() for x in data):
        return Real(center)
    return Real(
        center, move(var, [*(np.broadcast_to(x.radius, x.center.shape) for x in data), *places], sizes)
    )


_ENCLOSURES = ENCLOSURES | {Prim.FLOOR_DIV: ENCLOSURES[Prim.DIV], Prim.ISQRT: ENCLOSURES[Prim.SQRT]}
_EXACT_ON_POINTS = (Prim.REM, Prim.FLOOR_MOD, Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT, Prim.XOR, Prim.IS_NAN)
_BITWISE = (Prim.AND, Prim.OR, Prim.XOR, Prim.NOT)


def pointwise(var: Var, operands: Sequence[Real], enclose: bool) -> Real:
    prim, finish = var.prim, _integer_rounding(var)
    center = np.asarray(VALUES[prim](*(x.center for x in operands)), np.float64)
    if prim in _BITWISE and var.dtype is not DType.BOOL:
        return Real(center * np.nan, np.full((), np.inf))  # a real number has no bits
    if not enclose:
        return Real(finish(center))
    exact = reduce(np.logical_and, (x.radius == 0 for x in operands))
    if prim in _EXACT_ON_POINTS:
        return Real(center, np.where(exact, 0.0, np.inf))
    around = _ENCLOSURES[prim](*(x.interval() for x in operands))
    is_exact = exact & _is_exact(prim, center, [x.center for x in operands])
    if prim in (Prim.ADD, Prim.SUB):
        sure = [np.isinf(x.center) & (x.radius == 0) for x in operands]
        is_exact = is_exact | (
            (sure[0] | sure[1]) & np.isinf(center) & (operands[0].radius + operands[1].radius < np.inf)
        )
    if prim is Prim.CAST and var.dtype is DType.BOOL:
        around = abs(around)
    lo, hi = (finish(np.where(is_exact, center, end)) for end in (around.lo, around.hi))
    center = finish(center)
    radius = np.maximum(hi - center, center - lo) * SLACK
    return Real(center, np.where((lo == center) & (hi == center), 0.0, radius))


def _integer_rounding(var: Var) -> Callable[[Array], Array]:
    """What makes the result whole. It never falls as its argument rises (for a bool, as its size does)."""
    if var.prim in (Prim.FLOOR_DIV, Prim.ISQRT):
        return np.floor
    if var.prim is Prim.CAST and var.dtype is DType.BOOL:
        return lambda x: np.sign(np.abs(x))
    from_float = var.prim is Prim.CAST and var.operands[0].dtype.is_float
    if var.dtype.is_integer and from_float and var.excused:
        return lambda x: np.clip(np.trunc(x), float(var.dtype.lowest), float(var.dtype.highest))
    return np.trunc if var.dtype.is_integer and (from_float or var.prim is Prim.DIV) else np.asarray


def _is_exact(prim: Prim, result: Array, operands: Sequence[Array]) -> Array:
    """Whether f64 has computed this without rounding. The product of two f32 values is an f64."""

    def short(x: Array) -> Array:
        return np.asarray(x.astype(np.float32) == x)

    if prim in (Prim.ADD, Prim.SUB):
        a, b = operands[0], operands[1] if prim is Prim.ADD else -operands[1]
        return np.asarray((result - a == b) & (result - b == a))
    if prim is Prim.MUL:
        return short(operands[0]) & short(operands[1])
    if prim in (Prim.DIV, Prim.FLOOR_DIV):
        return np.asarray(short(result) & short(operands[1]) & (result * operands[1] == operands[0]))
    return np.zeros((), bool)


def _matmul(left: Real, right: Real, enclose: bool) -> Real:
    center = left.center @ right.center
    if not enclose:
        return Real(center)
    (a, da), (b, db) = ((np.abs(y.center), np.broadcast_to(y.radius, y.center.shape)) for y in (left, right))
    slack = (a.shape[-1] + 4) * STEP_ERROR
    return Real(center, ((a * slack + da) @ (b + db) + a @ db) * (1 + slack) + DUST)


def _extreme(pick: Callable[..., Array], start: float, x: Array, radius: Array, axis: int, _: float) -> Real:
    return Real(pick(x, axis, keepdims=True, initial=start), radius.max(axis, keepdims=True, initial=0))


def _product(x: Array, radius: Array, axis: int, slack: float) -> Real:
    center, upper = (y.prod(axis, keepdims=True) for y in (x, np.abs(x) + radius))
    underflow = np.maximum(np.abs(x) + radius, 1).prod(axis, keepdims=True) * DUST
    return Real(center, upper * (1 + 4 * slack) - np.abs(center) + underflow)


def _squared_deviations(x: Array, radius: Array, axis: int, slack: float) -> Real:
    count = x.shape[axis]
    center = np.square(x - x.sum(axis, keepdims=True) / max(count, 1)).sum(axis, keepdims=True)
    moved = np.sqrt(count) * (radius + np.abs(x) * slack).max(axis, keepdims=True, initial=0) * 2
    return Real(center, moved * (2 * np.sqrt(center) + moved) + center * slack + DUST)


def _sum(add_up: Callable[..., Array], x: Array, radius: Array, axis: int, slack: float) -> Real:
    whole = (x == np.floor(x)).all() and np.abs(x).sum() < 2**53
    return Real(add_up(x, axis), add_up(radius if whole else radius + np.abs(x) * slack, axis) * (1 + slack))


def _sorted(x: Array, radius: Array, axis: int, _: float) -> Real:
    return Real(np.argsort(x, axis, kind="stable"), np.where(radius.any(axis, keepdims=True), np.inf, 0.0))


def _scattered(var: Var, updates: Real, positions: Real, size: int) -> Real:
    places = np.clip(np.nan_to_num(positions.center), -1, size).astype(np.int64)
    x, radius = np.broadcast_arrays(*updates)
    slack = (x.shape[var.axis] + 4) * STEP_ERROR

    def reduced(values: Array) -> Array:
        return scatter(var.prim, values, places, var.axis, size)

    center = reduced(x)
    if positions.radius.any() or (positions.center % 1).any():
        return Real(center, np.full((), np.inf))
    if var.prim is Prim.SCATTER_MAX:
        return Real(
            np.maximum(center, -np.inf if var.dtype.is_float else float(var.dtype.lowest)),
            reduced(radius).clip(0),
        )
    if var.prim is Prim.SCATTER_SUM:
        return Real(center, reduced(radius + np.abs(x) * slack) * (1 + slack))
    underflow = reduced(np.maximum(np.abs(x) + radius, 1)) * DUST
    return Real(center, reduced(np.abs(x) + radius) * (1 + 4 * slack) - np.abs(center) + underflow)


ALONG_AXIS: dict[Prim, Callable[[Array, Array, int, float], Real]] = {
    Prim.REDUCE_MAX: partial(_extreme, np.max, -np.inf),
    Prim.REDUCE_MIN: partial(_extreme, np.min, np.inf),
    Prim.REDUCE_PROD: _product,
    Prim.REDUCE_M2: _squared_deviations,
    Prim.REDUCE_SUM: partial(_sum, partial(np.sum, keepdims=True)),
    Prim.CUMSUM: partial(_sum, np.cumsum),
    Prim.ARGSORT: _sorted,
}

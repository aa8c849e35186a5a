"""How far one run is from failing an obligation: 0 where it fails, and larger the further off it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from opplanner.ir import Array, Check, DType, Hazard, Prim, Var
from opplanner.ir.primitives import COMPARISONS, POINTWISE

_FAR = 4000.0
_LOOKAHEAD = 24


@dataclass(frozen=True)
class Margin:
    """Of a hazard or fault of `var`, or, with no `kind`, of the condition `var` turning false."""

    var: Var
    kind: str | None
    gate: tuple[Var, bool] | None  # a condition under which the element is selected at all

    @classmethod
    def of(cls, about: Var | Check, kind: str, consumers: Mapping[Var, Sequence[Var]]) -> "Margin | None":
        if isinstance(about, Var):
            return None if about.holds_nan else cls(about, kind, _gate(about, consumers))
        return cls(about.condition, None, None) if isinstance(about.condition, Var) else None

    @property
    def needs(self) -> list[Var]:
        own = _leaves(self.var) if self.kind is None else [self.var, *self.var.operands]
        return own + (_leaves(self.gate[0]) if self.gate else [])

    @property
    def lead(self) -> Var:
        """The value to push up or down."""
        if self.kind is None:
            return next((var for var in self.needs if var.dtype.is_float and not var.is_constant), self.var)
        if self.kind == Hazard.DIVISION_BY_ZERO and self.var.prim is not Prim.POW:
            return self.var.operands[1]
        through = self.kind == Hazard.INVALID_DOMAIN or self.var.prim in (Prim.CAST, Prim.EXP, Prim.EXPM1)
        return self.var.operands[0] if through else self.var

    def measure(self, values: Mapping[Var, Array]) -> float:
        return float(self.by_element(values).min(initial=np.inf))

    def by_element(self, values: Mapping[Var, Array]) -> Array:
        if not all(var in values for var in self.needs):
            return np.array(np.inf)
        with np.errstate(all="ignore"):
            distance = _until(self.var, False, values) if self.kind is None else self._hazard(values)
            if self.gate:
                distance = distance + _until(*self.gate, values)
        return np.where(np.isnan(distance), np.inf, distance)

    def _hazard(self, values: Mapping[Var, Array]) -> Array:
        var = self.var
        if self.kind == Hazard.INDEX_OUT_OF_RANGE:
            pairs = zip(values[var.operands[0]].shape, var.operands[1:], strict=False)
            return np.asarray(reduce(np.minimum, (_gap(n - np.abs(values[i] + 0.5)) for n, i in pairs)))
        x = values[self.lead].astype(np.float64)
        if self.kind == Hazard.DIVISION_BY_ZERO:
            return _gap(np.abs(x))
        if self.kind == Hazard.INVALID_DOMAIN and var.prim is Prim.LOG1P:
            return _gap(x + 1)
        if self.kind == Hazard.INVALID_DOMAIN:
            return np.asarray(_gap(x) + (x == 0) * (var.prim is not Prim.LOG))
        if var.prim in (Prim.EXP, Prim.EXPM1):
            return _gap(np.log(float(var.dtype.highest)) - x)
        if not var.dtype.is_signed:
            return _gap(np.minimum(x + 1, var.dtype.highest + 1 - x))
        return np.asarray(np.clip(np.log2(float(var.dtype.highest)) - np.log2(np.abs(x)), 0, _FAR))


def _gap(distance: Array) -> Array:
    """A positive distance on a log scale, so that gaps of any size can be added."""
    return np.where(distance <= 0, 0, np.log2(distance) + 1100)


def _is_logic(var: Var) -> bool:
    return var.dtype is DType.BOOL and var.prim in (Prim.AND, Prim.OR, Prim.NOT)


def _leaves(condition: Var, depth: int = _LOOKAHEAD // 4) -> list[Var]:
    if _is_logic(condition) and depth:
        return [condition, *(leaf for operand in condition.operands for leaf in _leaves(operand, depth - 1))]
    return [condition, *(condition.operands if condition.prim in COMPARISONS else ())]


def _until(condition: Var, wanted: bool, values: Mapping[Var, Array], depth: int = _LOOKAHEAD // 4) -> Array:
    """The distance of each element of `condition` from being `wanted`."""
    if _is_logic(condition) and depth:
        if condition.prim is Prim.NOT:
            return _until(condition.operands[0], not wanted, values, depth - 1)
        a, b = (_until(operand, wanted, values, depth - 1) for operand in condition.operands)
        return np.asarray(a + b if (condition.prim is Prim.AND) == wanted else np.minimum(a, b))
    distance: Array | float = _FAR
    if condition.prim in COMPARISONS:
        a, b = (values[operand].astype(np.float64) for operand in condition.operands)
        distance = _gap(np.abs(a - b)) + 1
    return np.where(values[condition] == wanted, 0, distance)


def _gate(var: Var, consumers: Mapping[Var, Sequence[Var]]) -> tuple[Var, bool] | None:
    """The selection that all of a pointwise `var` passes through, if there is one close by."""
    for _ in range(_LOOKAHEAD):
        if var.prim not in POINTWISE or len(set(consumers.get(var, ()))) != 1:
            break
        consumer = consumers[var][0]
        if consumer.prim is Prim.SELECT and consumer.operands[0] is not var:
            return consumer.operands[0], consumer.operands[1] is var
        var = consumer
    return None

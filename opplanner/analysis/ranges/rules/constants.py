"""The values of sources, and what is computed from weights."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from opplanner.analysis.ranges.facts.channels import MAX_CHANNELS, by_channel
from opplanner.analysis.ranges.facts.flags import NAN, NEG_INF, POS_INF, SPECIAL
from opplanner.analysis.ranges.facts.rounding import INF
from opplanner.analysis.ranges.facts.size_ends import between
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, full, meet, only, point, span
from opplanner.analysis.ranges.rules.data_movement import joined
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Array, Hazard, Prim, Range, Var, faults_of
from opplanner.ir.array_cache import remembered
from opplanner.ir.primitives import ELEMENTARY, POINTWISE, VIEWS
from opplanner.ir.program import consumers_in
from opplanner.ir.views import MOVES, move
from opplanner.numerics import arrays
from opplanner.shapes import Bounds, evaluate_shape

T = TypeVar("T")

_SCANNED = 1 << 17  # elements up to which a constant is also searched for its gap
_MAX_CONE = 48  # steps: enough to unpack and dequantise 4-bit weights and their zero points
_EXTREMES = {Prim.REDUCE_MIN: np.minimum, Prim.REDUCE_MAX: np.maximum}
_OVERWRITING = (Prim.ADD, Prim.SUB, Prim.MUL)
_COMPUTABLE = (POINTWISE - ELEMENTARY) | VIEWS | {Prim.CONCAT, Prim.CONSTANT, *_EXTREMES}


def digest(array: Array) -> Hashable:
    return array.dtype, array.shape, hashlib.blake2b(array.tobytes()).digest()


def source(transfer: Transfer, input_ranges: Mapping[str, Range]) -> Result:
    var = transfer.var
    if var.prim is Prim.INPUT:
        return Result(transfer.held(of_input(var, input_ranges[var.name])), {})
    if var.prim is Prim.SIZES:
        return Result(of_sizes(var, transfer.bounds), {})
    if var.prim is Prim.IOTA:
        return Result(between(0, var.shape[0] - 1, transfer.bounds), {})
    value = of_array(var.array, var.dtype.is_float)
    if not var.holds_nan:
        return Result(transfer.held(value), {})
    transfer.hazard(Hazard.NAN_CONSTANT, only(NAN))
    return transfer.finish(value._replace(flags=value.flags & ~NAN), 0)


def of_input(var: Var, declared: Range) -> ValueSet:
    if not var.dtype.is_float:
        return span(int(declared.lo), int(declared.hi), whole=True)
    lo, hi = max(float(declared.lo), var.dtype.lowest), min(float(declared.hi), var.dtype.highest)
    return span(lo, hi, flags=0 if declared.finite else SPECIAL)


def of_sizes(var: Var, bounds: Bounds) -> ValueSet:
    parts = [between(size, size, bounds) for size in var.array.flat]
    return meet(joined(parts, bounds), full(var.dtype))


def of_array(array: Array, is_float: bool) -> ValueSet:
    if array.size <= 1:
        return point((float if is_float else int)(array.item())) if array.size else NOTHING
    if not is_float:
        return span(int(array.min()), int(array.max()), not array.all(), whole=True)
    return remembered(array, "value", lambda: _of_floats(array)) if array.size > 256 else _of_floats(array)


def _of_floats(array: Array) -> ValueSet:
    leading = next(n for n in range(array.ndim + 1) if math.prod(array.shape[n:]) <= MAX_CHANNELS)
    axes, flags = tuple(range(leading)), 0
    if array.itemsize == 2:
        array = array.astype(np.float32)
    lo, hi = (pick(array, axes, keepdims=True).astype(np.float64) for pick in (np.min, np.max))
    if not (np.isfinite(lo).all() and np.isfinite(hi).all()):
        found = {NAN: np.isnan(array), NEG_INF: array == -INF, POS_INF: array == INF}
        flags = sum(flag for flag, mask in found.items() if mask.any())
        array = array[np.isfinite(array)]
        if not array.size:
            return only(flags)
        lo, hi = array.min(), array.max()
    value = by_channel(lo, hi)._replace(flags=flags)
    if array.size > _SCANNED:
        return value
    gap = float(np.abs(array[array != 0]).min(initial=INF))
    return meet(value, span(-INF, INF, not array.all(), gap, bool((array == np.floor(array)).all()), flags))


class Weights:
    """A constant tensor that is quick to compute from one stored array: by views, casts or dequantising."""

    def __init__(self, cone: list[Var]) -> None:
        self.cone = cone
        self.source = max((var.array for var in cone if var.prim is Prim.CONSTANT), key=np.size)

    @classmethod
    def of(cls, var: Var) -> "Weights | None":
        cone, pending = {var}, [var]
        while pending and var.is_constant:
            part = pending.pop()
            if part.prim not in _COMPUTABLE or faults_of(part) or len(cone) > _MAX_CONE:
                return None
            if part.prim in _EXTREMES and 0 in part.operands[0].shape:
                return None
            pending += [operand for operand in part.operands if operand not in cone]
            cone.update(part.operands)
        if not var.is_constant:
            return None
        weights = cls(sorted(cone, key=lambda part: part.index))
        largest = max(math.prod(evaluate_shape(part.shape, {})) for part in cone)
        return weights if largest <= 4 * weights.source.size else None

    def array(self) -> Array:
        computed: dict[Var, Array] = {}
        users = consumers_in(self.cone)
        for var in self.cone:
            operands = [computed[operand] for operand in var.operands]
            computed = {x: array for x, array in computed.items() if users[x][-1] is not var}
            if var.prim is Prim.CONSTANT:
                computed[var] = var.array
            elif var.prim in MOVES:
                computed[var] = move(var, operands, {})
            elif var.prim in _EXTREMES:
                computed[var] = _EXTREMES[var.prim].reduce(operands[0], var.axis, keepdims=True)
            elif _may_overwrite(var, users):
                computed[var] = _applied_in_place(var.prim, operands)
            elif var.prim is not Prim.CAST:
                computed[var] = arrays.apply(var.prim, *operands)
            elif var.dtype.is_float:
                computed[var] = operands[0].astype(var.dtype.numpy)
            else:
                computed[var] = arrays.cast(operands[0], var.dtype)
        return computed[self.cone[-1]]

    def derive(self, key: Hashable, compute: Callable[[Array], T]) -> T:
        """`compute(self.array())`, which `key` must identify."""
        numbers = {var: number for number, var in enumerate(self.cone)}
        recipe = tuple(
            (None if var.data is self.source else digest(var.array))
            if var.prim is Prim.CONSTANT
            else (*fields_of(var), *map(numbers.get, var.operands))
            for var in self.cone
        )
        return remembered(self.source, (recipe, key), lambda: compute(self.array()))


def _may_overwrite(var: Var, users: Mapping[Var, Sequence[Var]]) -> bool:
    """Whether the first operand is a new array of the result's type, which nothing else reads."""
    first = var.operands[0]
    is_new = first.prim in _OVERWRITING or (first.prim is Prim.CAST and first.dtype.is_float)
    return var.prim in _OVERWRITING and is_new and len(var.shape) > 1 and list(users[first]) == [var]


def _applied_in_place(prim: Prim, operands: Sequence[Array]) -> Array:
    """Dequantised weights are large enough to decide how much memory a plan takes."""
    result = operands[0]
    rows = max(_SCANNED * len(result) // max(result.size, 1), 1)
    for start in range(0, len(result), rows):
        result[start : start + rows] = arrays.apply(prim, *(x[start : start + rows] for x in operands))
    return result


def fields_of(var: Var) -> tuple[Hashable, ...]:
    """All that decides what a primitive computes from its operands."""
    return var.prim, var.dtype, var.shape, var.axis, var.perm, var.start, var.step, var.dilation

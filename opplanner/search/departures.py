"""Arithmetics that a runtime's contract allows, in which the reference interpreter can replay an input."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from opplanner.analysis.leeway import STRICT, Leeway, chain_to, leeways, variable_operand
from opplanner.ir import Array, DType, Prim, Program, Var
from opplanner.ir.freedoms import Freedom, Tolerance
from opplanner.numerics.functions import VALUES

_INSIDE = 0.99  # of a tolerance, which leaves room for the error of the f64 value


class Departure:
    """Takes `freedoms` wherever they bear. Each tolerance is used up downwards for a `side` of -1."""

    def __init__(self, program: Program, freedoms: Collection[Freedom], side: int = 1) -> None:
        self.freedoms, self.side, self._leeways = frozenset(freedoms), side, leeways(program)
        self._affine: dict[Var, Sequence[Array]] = {}  # the operands of steps that a later one may merge with

    def __call__(self, var: Var, operands: Sequence[Array], result: Array) -> Array:
        """The value of a step, whose own is `result`."""
        leeway = self._leeways.get(var, STRICT)
        if Freedom.FOLDING in self.freedoms and variable_operand(var):
            self._affine[var] = operands
        for freedom, take in _TAKEN.items() if var.dtype.is_float else ():
            if freedom in self.freedoms and freedom in leeway.freedoms:
                result = np.asarray(take(self, var, leeway, operands, result))
        return result

    def _function(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        if not leeway.function:
            return result
        true = VALUES[var.prim](*(x.astype(np.float64) for x in operands))
        moved, keeps_sign = self._moved(true, leeway.function, result), var.prim is Prim.POW
        return np.where(keeps_sign & ((np.sign(moved) != np.sign(true)) | (true == 1)), result, moved)

    def _body(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        return self._moved(result.astype(np.float64), leeway.body, result) if leeway.body else result

    def _moved(self, true: Array, tolerance: Tolerance, result: Array) -> Array:
        room = _INSIDE * (tolerance.relative * abs(true) + tolerance.absolute)
        moved = np.clip(true + self.side * room, tolerance.lo, tolerance.hi).astype(result.dtype)
        moved = np.where(abs(moved - true) > room, np.nextafter(moved, result), moved)
        moved = np.where(np.isfinite(result) & (abs(moved - true) <= room), moved, result)
        overflows = (abs(true) > tolerance.overflow) & np.isfinite(result) & (self.side > 0)
        return np.where(overflows, result * result.dtype.type(np.inf), moved)

    def _reordered(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        """One chain, from the last term for a `side` of -1."""
        if var.prim is Prim.MATMUL:
            total = np.zeros_like(result)
            for k in range(operands[0].shape[-1])[:: self.side]:
                total = total + operands[0][..., k, None] * operands[1][..., k, None, :]
            return total
        if var.prim not in (Prim.REDUCE_SUM, Prim.CUMSUM) or not operands[0].size:
            return result
        dtype = leeway.narrowest(var.dtype) if Freedom.NARROW_SUMS in self.freedoms else var.dtype
        terms = (
            np.flip(operands[0], var.axis) if self.side < 0 and var.prim is Prim.REDUCE_SUM else operands[0]
        )
        sums = np.cumsum(terms, var.axis, dtype.numpy).astype(result.dtype)
        return sums if var.prim is Prim.CUMSUM else sums.take([-1], var.axis)

    def _narrowed(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        return result.astype(np.float32).astype(result.dtype)

    def _by_reciprocal(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        return np.asarray(operands[0] * (1 / operands[1]))

    def _unrounded(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        """Of a cast. A product that is fused with a sum is left as it is."""
        return np.where(np.isfinite(result), operands[0], result) if var.prim is Prim.CAST else result

    def _folded(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        scale, offset, start = result.dtype.type(1), result.dtype.type(0), None
        for step in chain_to(var):
            place = step.operands.index(variable_operand(step))
            x, constant = self._affine[step][place], self._affine[step][place - 1]
            start = x if start is None else start
            if step.prim in (Prim.MUL, Prim.DIV):
                scale, offset = (VALUES[step.prim](part, constant) for part in (scale, offset))
            elif step.prim is Prim.NEG or (step.prim is Prim.SUB and place):
                scale, offset = -scale, -offset if step.prim is Prim.NEG else constant - offset
            else:
                offset = VALUES[step.prim](offset, constant)
        return np.asarray(start * scale + offset, result.dtype)

    def _without_nan(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        pick = {Prim.MIN: np.fmin, Prim.MAX: np.fmax}.get(var.prim)
        return np.where(np.isnan(result), pick(*operands), result) if pick else result

    def _flushed(self, var: Var, leeway: Leeway, operands: Sequence[Array], result: Array) -> Array:
        least = (
            leeway.underflow(var.dtype) if Freedom.NARROW_SUMS in self.freedoms else _least_normal(var.dtype)
        )
        return np.where(abs(result.astype(np.float64)) < least, np.zeros_like(result), result)


def _least_normal(dtype: DType) -> float:
    return Leeway(frozenset({Freedom.FLUSH})).underflow(dtype)


# In the order in which they act on one step.
_TAKEN: dict[Freedom, Callable[[Departure, Var, Leeway, Sequence[Array], Array], Array]] = {
    Freedom.FUNCTIONS: Departure._function,
    Freedom.ANY_ORDER: Departure._reordered,
    Freedom.RECIPROCAL: Departure._by_reciprocal,
    Freedom.EXTRA_PRECISION: Departure._unrounded,
    Freedom.FOLDING: Departure._folded,
    Freedom.LOST_NAN: Departure._without_nan,
    Freedom.NARROW_SUMS: Departure._narrowed,
    Freedom.FLUSH: Departure._flushed,
    Freedom.BODIES: Departure._body,
}

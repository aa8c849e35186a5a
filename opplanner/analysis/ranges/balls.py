"""Carries bounds on the norm of a row through pointwise primitives."""

import operator
from collections.abc import Sequence

import numpy as np

from opplanner.analysis.ranges.value import INFINITE, Ball, Ends, ValueSet, fit_together, tiny, unit
from opplanner.ir import Prim, Var
from opplanner.numerics.intervals import corners, widened


def reach(lo: Ends, hi: Ends) -> Ends:
    return np.maximum(-lo, hi)


def mass(a: ValueSet, axis: int, length: int) -> float:
    """Bounds Σ|x| over the finite elements of a row that has at most `length` of them."""
    total, ball = float(a.largest) * length, a.ball
    if ball and axis in ball.axes:
        spread = np.max(ball.scale) * length ** (1 - 1 / ball.p)
        total = min(total, float(spread + length * np.max(reach(ball.lo, ball.hi))))
    return total * (1 + 2.0**-48)


def carried(var: Var, operands: Sequence[ValueSet]) -> Ball | None:
    """The ball of a pointwise result, where an operand has one."""
    a, b = operands[-2:] if len(operands) > 1 else (operands[0], operands[0])
    if not var.dtype.is_float or (var.prim is not Prim.SELECT and (a.flags | b.flags) & INFINITE):
        return None
    ball, other = (a.ball, b) if a.ball else (b.ball, a)
    if ball is None or (not other.has_finite and var.prim is not Prim.SELECT):
        return None
    if not other.has_finite:
        return ball
    if not fit_together(ball.scale, ball.lo, ball.hi, other.ends[0]):
        other = other.plain()
    scale, offset, (lo, hi) = ball.scale, (ball.lo, ball.hi), other.ends
    match var.prim:
        case Prim.NEG:
            return ball._replace(lo=-ball.hi, hi=-ball.lo)
        case Prim.SELECT:
            return ball._replace(lo=np.minimum(ball.lo, lo), hi=np.maximum(ball.hi, hi))
        case Prim.CAST if var.dtype.holds(var.operands[0].dtype):
            return ball
        case Prim.CAST:
            pass
        case Prim.ADD:
            offset = ball.lo + lo, ball.hi + hi
        case Prim.SUB:
            offset = (ball.lo - hi, ball.hi - lo) if a.ball else (lo - ball.hi, hi - ball.lo)
        case Prim.MUL if a.ball and b.ball and (product := _product(a.ball, b.ball)):
            ball, scale, offset = product, product.scale, (product.lo, product.hi)
        case Prim.MUL:
            scale, offset = scale * reach(lo, hi), corners(operator.mul, offset, (lo, hi))
        case Prim.DIV if a.ball and (b.lo > 0 or b.hi < 0):
            scale, offset = scale / np.maximum(lo, -hi), corners(operator.truediv, offset, (lo, hi))
        case _:
            return None
    # (s·z + o)(1 + δ) + η is s·z(1 + δ), which stays in a ball a little larger, plus a wider offset.
    u, eta = unit(var.dtype), tiny(var.dtype)
    return checked(Ball(ball.p, ball.axes, scale * (1 + u) + eta, *widened(*offset, u, eta)))


def checked(ball: Ball) -> Ball | None:
    """None, where it says nothing or is so large that bounds made from it could overflow."""
    return ball if ball.axes and all(np.max(np.abs(part)) < 1e60 for part in ball[2:]) else None


def _product(a: Ball, b: Ball) -> Ball | None:
    """Cauchy–Schwarz: the product of two rows of 2-norm 1 has a 1-norm of at most 1."""
    s, t = np.max(a.scale), np.max(b.scale)
    x, y = np.max(reach(a.lo, a.hi)), np.max(reach(b.lo, b.hi))
    rest = s * y + t * x + x * y
    return Ball(1, a.axes & b.axes, s * t, -rest, rest) if a.axes & b.axes and rest < 1e-3 * s * t else None

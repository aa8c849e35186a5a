"""Carries bounds on the norm of a row through pointwise primitives."""

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opplanner.analysis.leeway import LARGEST_DIVISOR, Leeway
from opplanner.analysis.ranges.facts.balls import Ball, magnitude_of, usable_ball
from opplanner.analysis.ranges.facts.channels import box_of, fit_together
from opplanner.analysis.ranges.facts.flags import INFINITE, SPECIAL
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.intervals import corners, widened


def carry_ball(state: AbstractState, transfer: Transfer) -> bool:
    """Gives the result the ball that a lemma has found for it, or the one that follows from an operand's."""
    operands, (value, hazards) = transfer.operands, transfer.result
    if not (transfer.limit or operands[-1].facts or operands[-2:][0].facts):
        return False
    ball = (
        Ball.of(transfer.limit) if transfer.limit and not any(x.flags & SPECIAL for x in operands) else None
    )
    if ball is None and any(map(Ball.of, operands[-2:])):
        ball = _carried(transfer.var, transfer.leeway, operands)
    if ball is not Ball.of(value):
        transfer.result = Result(value.keeping(lambda kind: kind is not Ball).with_fact(ball), hazards)
    return ball is not None


def _carried(var: Var, leeway: Leeway, operands: Sequence[ValueSet]) -> Ball | None:
    """The ball of a pointwise result, where an operand has one."""
    a, b = operands[-2:] if len(operands) > 1 else (operands[0], operands[0])
    if not var.dtype.is_float or (var.prim is not Prim.SELECT and (a.flags | b.flags) & INFINITE):
        return None
    left, right = Ball.of(a), Ball.of(b)
    ball, other = (left, b) if left else (right, a)
    if ball is None or (not other.has_finite and var.prim is not Prim.SELECT):
        return None
    if not other.has_finite:
        return ball
    if not fit_together(ball.scale, ball.lo, ball.hi, box_of(other)[0]):
        other = other.plain()
    scale, offset, (lo, hi) = ball.scale, (ball.lo, ball.hi), box_of(other)
    match var.prim:
        case Prim.NEG:
            return replace(ball, lo=-ball.hi, hi=-ball.lo)
        case Prim.SELECT:
            return replace(ball, lo=np.minimum(ball.lo, lo), hi=np.maximum(ball.hi, hi))
        case Prim.CAST if var.dtype.holds(var.operands[0].dtype):
            return ball
        case Prim.CAST:
            pass
        case Prim.ADD:
            offset = ball.lo + lo, ball.hi + hi
        case Prim.SUB:
            offset = (ball.lo - hi, ball.hi - lo) if left else (lo - ball.hi, hi - ball.lo)
        case Prim.MUL if left and right and (product := _product(left, right)):
            ball, scale, offset = product, product.scale, (product.lo, product.hi)
        case Prim.MUL:
            scale, offset = scale * magnitude_of(lo, hi), corners(operator.mul, offset, (lo, hi))
        case Prim.DIV if Freedom.RECIPROCAL in leeway.freedoms and b.largest > LARGEST_DIVISOR:
            return None
        case Prim.DIV if left and (b.lo > 0 or b.hi < 0):
            scale, offset = scale / np.maximum(lo, -hi), corners(operator.truediv, offset, (lo, hi))
        case _:
            return None
    # (s·z + o)(1 + δ) + η is s·z(1 + δ), which stays in a ball a little larger, plus a wider offset.
    u, eta = step_error(var, leeway)
    return usable_ball(Ball(ball.p, ball.axes, scale * (1 + u) + eta, *widened(*offset, u, eta)))


def _product(a: Ball, b: Ball) -> Ball | None:
    """Cauchy–Schwarz: the product of two rows of 2-norm 1 has a 1-norm of at most 1."""
    s, t = np.max(a.scale), np.max(b.scale)
    x, y = np.max(magnitude_of(a.lo, a.hi)), np.max(magnitude_of(b.lo, b.hi))
    rest = s * y + t * x + x * y
    return Ball(1, a.axes & b.axes, s * t, -rest, rest) if a.axes & b.axes and rest < 1e-3 * s * t else None

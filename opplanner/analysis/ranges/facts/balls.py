"""A kind of fact: a bound on the norm of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opplanner.analysis.ranges.facts.axes import reshape_groups, shared_axes
from opplanner.analysis.ranges.facts.channels import moved_ends
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.rounding import Ends
from opplanner.analysis.ranges.facts.value_set import Fact, ValueSet
from opplanner.ir import Prim, Var


@dataclass(frozen=True, eq=False, slots=True)
class Ball(Fact):
    """The finite elements are scale·z + offset, and each row of z along `axes` has a p-norm of at most 1."""

    p: int
    axes: frozenset[int]
    scale: Ends
    lo: Ends  # of the offset
    hi: Ends

    justification = Justification("bound on each row's norm", "Balls")
    is_positional = of_floats = True

    def moved(self, result: ValueSet, var: Var, indices: Sequence[ValueSet]) -> ValueSet:
        """Part of a row is in the row's ball, so it is enough that no element of a new row is taken twice."""
        axes = {new for new, old in shared_axes(var).items() if old in self.axes}
        if var.prim is Prim.RESHAPE:
            groups = reshape_groups(var.operands[0].shape, var.shape)
            axes |= {axis for old, new in groups if old and self.axes.issuperset(old) for axis in new}
        elif var.prim is Prim.SLICE:
            axes = set(self.axes)
        if not axes:
            return result
        parts = (self.scale, np.max), (self.lo, np.min), (self.hi, np.max)
        return result.with_fact(Ball(self.p, frozenset(axes), *(moved_ends(var, *part) for part in parts)))


def magnitude_of(lo: Ends, hi: Ends) -> Ends:
    return np.maximum(-lo, hi)


def row_sum_bound(a: ValueSet, axis: int, length: int) -> float:
    """Bounds Σ|x| over the finite elements of a row that has at most `length` of them."""
    total, ball = float(a.largest) * length, Ball.of(a)
    if ball and axis in ball.axes:
        spread = np.max(ball.scale) * length ** (1 - 1 / ball.p)
        total = min(total, float(spread + length * np.max(magnitude_of(ball.lo, ball.hi))))
    return total * (1 + 2.0**-48)


def usable_ball(ball: Ball) -> Ball | None:
    """None, where it says nothing or is so large that bounds made from it could overflow."""
    is_small = all(np.max(np.abs(part)) < 1e60 for part in (ball.scale, ball.lo, ball.hi))
    return ball if ball.axes and is_small else None

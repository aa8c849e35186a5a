"""How far a computed value can lie from the real one, and what else the rules need to know of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from opplanner.analysis.leeway import STRICT, Leeway
from opplanner.ir import Var
from opplanner.numerics.rounding import DUST, SLACK


class ErrorBound(NamedTuple):
    """|computed − real| ≤ min(absolute, floor + root·√|computed| + relative·|computed|).

    It speaks of the finite, untainted elements. The root term carries an absolute error through a square,
    a mean and a square root without loss, which is what a standard deviation needs.
    """

    absolute: float
    floor: float
    root: float = 0.0
    relative: float = 0.0

    def at(self, size: float) -> float:
        """The bound for computed values up to `size`."""
        return min(self.absolute, self.floor + self.root * math.sqrt(size) + self.relative * size)

    def floor_up_to(self, size: float) -> float:
        """The floor, with the root term folded into it."""
        return self.floor + self.root * math.sqrt(size)

    def scaled(self, factor: float) -> ErrorBound:
        return ErrorBound(
            self.absolute * factor, self.floor * factor, self.root * factor, self.relative * factor
        )

    def padded(self) -> ErrorBound:
        absolute, floor, root, relative = self.scaled(SLACK)
        return ErrorBound(absolute + DUST, floor + DUST, root, relative)

    def within(self, absolute: float) -> ErrorBound:
        """This, given a second absolute bound."""
        if self.absolute <= absolute:
            return self
        return uniform(absolute) if self.floor >= absolute else self._replace(absolute=absolute)


def uniform(absolute: float) -> ErrorBound:
    return ErrorBound(absolute, absolute)


EXACT = uniform(0.0)
FLIP = uniform(1.0)
UNBOUNDED = uniform(math.inf)


class Rounding(NamedTuple):
    """What one primitive adds: |computed − p| ≤ min(absolute, floor + relative·|p|) for its unrounded p."""

    absolute: float
    floor: float = 0.0
    relative: float = 0.0

    def after(self, carried: ErrorBound) -> ErrorBound:
        """The bound of the result, from the bound of p."""
        if not self.absolute:
            return carried
        if self.relative >= 0.5:
            return uniform((carried.absolute + self.absolute) * SLACK)
        growth = SLACK / (1 - self.relative)  # |p| ≤ growth·(|computed| + floor)
        relative = (carried.relative + self.relative) * growth
        floor = carried.floor + self.floor * (1 + relative) + carried.root * growth * math.sqrt(self.floor)
        absolute = (carried.absolute + self.absolute) * SLACK if carried.absolute else self.absolute
        return ErrorBound(absolute, floor * SLACK, carried.root * growth, relative)


NO_ROUNDING = Rounding(0.0)


class Propagation(NamedTuple):
    """A primitive's own rounding, and how its operands' errors pass through it."""

    rounding: Rounding
    carry: Callable[..., ErrorBound]  # of the operands, of which at least one is inexact


@dataclass(slots=True)
class ErrorState:
    """A tensor as the rules see it. The range and the grid are those of its finite, untainted elements."""

    var: Var
    lo: float
    hi: float
    finite: bool  # no untainted element is NaN or infinite
    tainted: bool  # some element may be
    quantum: float = 0.0  # a power of two that divides every element
    odd_part: float = math.inf  # bounds the odd part of every element: 1 for powers of two
    bound: ErrorBound = EXACT
    rounding: Rounding = NO_ROUNDING
    real: Fraction | None = None  # of an inexact constant
    never_negative: bool = False  # of the real value, by the way it is made
    overflowed: bool = False  # an infinite element may stand for a real one of its sign, beyond 1e38
    spurious_nan: bool = False  # rounding may have made a NaN where the real value is a number
    leeway: Leeway = STRICT

    @property
    def size(self) -> float:
        return max(-self.lo, self.hi)

    @property
    def least(self) -> float:
        """The smallest magnitude."""
        return max(self.lo, -self.hi, 0.0)

    @property
    def least_nonzero(self) -> float:
        return max(self.lo, -self.hi, self.quantum)

    @property
    def error(self) -> float:
        return self.bound.absolute

    @property
    def is_refinable(self) -> bool:
        """Whether its definition can tell more than its range and its error do."""
        return self.lo < self.hi or (self.error > 0 and self.real is None)

    @property
    def relative_error(self) -> float:
        """Bounds |computed − real| / |computed| wherever the computed value is not zero."""
        return self.bound.at(self.least_nonzero) / self.least_nonzero

    @property
    def keeps_sign(self) -> bool:
        return not self.error or (self.least > 0 and self.relative_error < 1)

    @property
    def real_is_nonnegative(self) -> bool:
        return self.never_negative or (self.lo >= 0 and self.finite and self.keeps_sign)

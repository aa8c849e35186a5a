"""What stands for a float value while a graph is translated. Every scale is 2^exponent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import frexp, inf, ldexp
from typing import TypeAlias

import numpy as np

from opplanner.ir import Array
from opplanner.shapes import Shape

ROOM = 62  # the bits that a stored value may fill; one more is left for the prover's own slack
F64_ERROR = 2.0**-50  # relative, of the few f64 steps that compute a constant
OUTWARD = 1 + 2.0**-30  # covers the f64 sums and products of positive terms that make a bound


@dataclass(frozen=True)
class Site:
    """A place where a value may be rounded: the `number`th one in the translation of a node or an input."""

    node: str
    number: int


@dataclass(frozen=True)
class Rounding:
    exponent: int
    error: float  # in real units
    unit: float = 0.5  # the stored units that a coarser scale would lose here


Gains: TypeAlias = Mapping[Site, float]
"""A value is within Σ gain · the site's rounding error of the float graph's in real arithmetic."""


@dataclass(frozen=True)
class Fixed:
    """A value of the integer graph. Its stored elements are proved to lie from `lo` to `hi`."""

    name: str
    shape: Shape
    exponent: int
    lo: int
    hi: int
    gains: Gains = field(default_factory=dict)

    @property
    def magnitude(self) -> float:
        return ldexp(max(-self.lo, self.hi), -self.exponent)

    @property
    def ends(self) -> tuple[float, float]:
        return ldexp(self.lo, -self.exponent), ldexp(self.hi, -self.exponent)


@dataclass(frozen=True, eq=False)
class Real:
    """A constant that has no scale yet, since each reader chooses its own."""

    name: str
    array: Array
    error: float = 0.0  # of `array` itself

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @cached_property
    def magnitude(self) -> float:
        return max(-float(self.array.min(initial=0)), float(self.array.max(initial=0)))

    @cached_property
    def exponent(self) -> int:
        """The least at which it is exact, up to the finest there is."""
        filled = 0
        for part in np.array_split(self.array.ravel(), self.array.size // 2**20 + 1):
            fractions = np.fmod(abs(part.astype(np.float64)), 1)
            stored = np.ldexp(fractions, ROOM)
            filled |= int(np.bitwise_or.reduce(stored.astype(np.int64))) | bool((stored % 1).any())
            if filled & 1:
                break
        return ROOM + 1 - (filled & -filled).bit_length() if filled else 0


Operand: TypeAlias = Fixed | Real


def computed(name: str, array: Array) -> Real:
    return Real(name, array, float(abs(array).max(initial=0)) * F64_ERROR)


def whole_bits(magnitude: float) -> int:
    """The least b with magnitude < 2^b, which is negative for small ones."""
    return frexp(magnitude)[1] if magnitude < inf else 2000


def headroom(magnitude: float, room: int = ROOM) -> int:
    """The finest exponent at which values of this size fit."""
    return min(room - whole_bits(magnitude), ROOM)


def combined(*terms: tuple[float, Gains]) -> Gains:
    total: dict[Site, float] = {}
    for factor, gains in terms:
        for site, gain in gains.items() if factor else ():
            total[site] = total.get(site, 0.0) + factor * gain
    return total


def either(*choices: Gains) -> Gains:
    """Of a result whose error is that of one of several values."""
    return {site: max(x.get(site, 0.0) for x in choices) for gains in choices for site in gains}

"""Planes below and above a layer that is not affine, valid over a box of its operands."""

from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.linear.layers import OWN_ERROR
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST


def dot(coefficients: Array, vector: Array) -> Array:
    """[branches, rows, n] by [branches, n]."""
    return np.asarray(coefficients @ vector[..., None])[..., 0]


class Plane(NamedTuple):
    slopes: Array  # [branches, arity, n]
    intercept: Array  # [branches, n]

    def at(self, x: Array) -> Array:
        """`x` is [branches, rows, arity, n]."""
        return np.asarray((self.slopes[:, None] * x).sum(2) + self.intercept[:, None])


class Envelope:
    """A family of planes on each side. Every blend from 0 to 1 picks valid ones, so it can be tuned."""

    blend: Array  # where tuning starts
    gap: Array  # how far apart the two sides are: only a guide for splitting

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        """Coefficients on the operand, and a constant, which bound coefficients·layer from below."""
        raise NotImplementedError

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        """The value of the planes that `substitute` took, and the bound's derivative by the blend."""
        raise NotImplementedError

    def chords(self, blend: Array) -> Array:
        """The slopes of the plane above, if it is a sum of chords of ReLUs over the operand's elements."""
        raise NotImplementedError


class Planes(Envelope):
    """Two planes on each side. A blend is the share of the second."""

    def __init__(self, below: list[Plane], above: list[Plane], x: Interval, y: Interval, error: Any) -> None:
        """The planes hold of real values. Computed ones are within `error` of those, and lie in `y`."""
        size, middle = x.size, ((x.lo + x.hi) / 2)[:, None]
        reach = sum((np.abs(p.slopes) * size).sum(1) + np.abs(p.intercept) for p in below + above)
        margin, flat = error + OWN_ERROR * (reach + y.size + error) + DUST, y.size * OWN_ERROR + DUST
        # This is false of NaN too. Where a plane is no use, the ends of the range stand in for it.
        usable = margin <= y.hi - y.lo + 4 * (error + flat) + 1e-6 * y.size

        def moved(plane: Plane, side: int, end: Array) -> Plane:
            intercept = np.where(usable, plane.intercept + side * margin, end + side * flat)
            return Plane(np.where(usable[:, None], plane.slopes, 0.0), intercept)

        self._planes = [moved(p, -1, y.lo) for p in below] + [moved(p, 1, y.hi) for p in above]
        self.blend = np.zeros_like(y.lo)
        self.gap = (self._planes[2].at(middle) - self._planes[0].at(middle))[:, 0]

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        sides = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
        if blend is None:
            weighted = list(zip(sides, self._planes[::2], strict=True))
        else:
            shares = [side * share for side in sides for share in (1 - blend, blend)]
            weighted = list(zip(shares, self._planes, strict=True))
        pulled: Any = sum(weight[:, :, None] * plane.slopes[:, None] for weight, plane in weighted)
        constant: Any = sum(dot(weight, plane.intercept) for weight, plane in weighted)
        return pulled.reshape(*coefficients.shape[:2], -1), constant

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        x = operand.reshape(*operand.shape[:2], -1, coefficients.shape[-1])
        heights = [plane.at(x) for plane in self._planes]
        first, second = (np.where(coefficients >= 0, heights[i], heights[i + 2]) for i in (0, 1))
        return first + blend * (second - first), coefficients * (second - first)


class Triangle(Envelope):
    """Of a ReLU: 0 and x lie below it, and the chord above."""

    def __init__(self, x: Interval) -> None:
        self._unstable = unstable = (x.lo < 0) & (x.hi > 0)
        width = np.where(unstable, x.hi - x.lo, 1.0)
        self.chord = np.where(unstable, x.hi / width, x.lo >= 0)
        self.gap = np.where(unstable, OWN_ERROR * width + DUST - x.lo * self.chord, 0.0)
        self.blend = np.where(unstable, x.hi > -x.lo, self.chord)

    def chords(self, blend: Array) -> Array:
        return self.chord[:, None]

    def _slope(self, blend: Array | None) -> Array:
        if blend is None:
            return self.blend[:, None]
        return np.where(self._unstable[:, None], blend, self.chord[:, None])

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        # A positive coefficient times a slope rounds to that coefficient times another slope from 0 to 1.
        slope, negative = self._slope(blend), np.minimum(coefficients, 0)
        constant = dot(negative, self.gap)
        negative *= self.chord[:, None] - slope
        negative += coefficients * slope
        return negative, constant

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        is_below = coefficients >= 0
        chord = self.chord[:, None] * operand + self.gap[:, None]
        value = np.where(is_below, self._slope(blend) * operand, chord)
        return value, coefficients * operand * (is_below & self._unstable[:, None])

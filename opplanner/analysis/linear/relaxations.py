"""The layers that are not affine, each between planes that hold over a box of its operands."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.linear.layers import EXACT, OWN_ERROR, Layer, Rounding
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval, corners
from opplanner.numerics.rounding import DUST

_PIECES = np.linspace(0, 1, 9)[:, None]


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
    """Two planes below a layer and two above. Any blend of a pair is valid, so the blend can be tuned."""

    blend: Array  # where tuning starts: the share of the second plane
    gap: Array  # how far apart the two sides are: only a guide for splitting

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        """Coefficients on the operand, and a constant, which bound coefficients·layer from below."""
        raise NotImplementedError

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        """The value of the planes that `substitute` took, and the bound's derivative by the blend."""
        raise NotImplementedError


class Planes(Envelope):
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
        self._chord = np.where(unstable, x.hi / width, x.lo >= 0)
        self.gap = np.where(unstable, OWN_ERROR * width + DUST - x.lo * self._chord, 0.0)
        self.blend = np.where(unstable, x.hi > -x.lo, self._chord)

    def _slope(self, blend: Array | None) -> Array:
        if blend is None:
            return self.blend[:, None]
        return np.where(self._unstable[:, None], blend, self._chord[:, None])

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        # A positive coefficient times a slope rounds to that coefficient times another slope from 0 to 1.
        slope, negative = self._slope(blend), np.minimum(coefficients, 0)
        constant = dot(negative, self.gap)
        negative *= self._chord[:, None] - slope
        negative += coefficients * slope
        return negative, constant

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        is_below = coefficients >= 0
        chord = self._chord[:, None] * operand + self.gap[:, None]
        value = np.where(is_below, self._slope(blend) * operand, chord)
        return value, coefficients * operand * (is_below & self._unstable[:, None])


class Relaxed(Layer):
    """Element i is a function of the elements i, n + i, 2n + i, … of one earlier layer."""

    breaks_at_zero = False  # if so, it is split there and not in the middle
    rounding = EXACT

    def __init__(self, operand: int, size: int, arity: int = 1) -> None:
        self.operands, self.size, self.arity = (operand,), size, arity

    @property
    def cost(self) -> float:
        return (10.0 + 10 * self.arity) * self.size

    def parts(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.arity, self.size)

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slopes(self, x: Array) -> Array:
        """The derivative by each element of the operand, in its layout."""
        raise NotImplementedError

    def looseness(self, x: Interval) -> Array:
        """Positive for the operand's elements whose ends are worth sharpening: the larger, the more so."""
        return x.hi - x.lo

    def enclose(self, x: Interval, known: Interval) -> tuple[Interval, Envelope]:
        x = Interval(self.parts(x.lo), self.parts(x.hi))
        real, below, above = self._real(x)
        error = self.rounding.of(np.fmin(real.size, known.size)) * (1 + 4 * self.rounding.relative)
        margin = error + OWN_ERROR * real.size + DUST if self.rounding != EXACT else 0.0
        y = Interval(np.fmax(real.lo - margin, known.lo), np.fmin(real.hi + margin, known.hi))
        return y, Planes(below, above, x, y, margin)

    def _real(self, x: Interval) -> tuple[Interval, list[Plane], list[Plane]]:
        """Ends of the real values, two planes below them and two above."""
        raise NotImplementedError


class Relu(Relaxed):
    breaks_at_zero = True

    @property
    def cost(self) -> float:
        return 5.0 * self.size

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def slopes(self, x: Array) -> Array:
        return x > 0

    def looseness(self, x: Interval) -> Array:
        return np.minimum(-x.lo, x.hi)

    def enclose(self, x: Interval, known: Interval) -> tuple[Interval, Envelope]:
        return Interval(np.maximum(x.lo, 0), np.maximum(x.hi, 0)), Triangle(x)


class Step(Relaxed):
    """1 below zero and 0 above. At zero it may be either."""

    breaks_at_zero = True

    def value(self, x: Array) -> Array:
        return (x < 0).astype(float)

    def slopes(self, x: Array) -> Array:
        return np.zeros_like(x)

    def looseness(self, x: Interval) -> Array:
        return np.where((x.lo <= 0) & (x.hi >= 0), x.hi - x.lo, 0.0)

    def _real(self, x: Interval) -> tuple[Interval, list[Plane], list[Plane]]:
        y, flat = Interval((x.hi[:, 0] < 0) * 1.0, (x.lo[:, 0] <= 0) * 1.0), np.zeros_like(x.lo)
        return y, [Plane(flat, y.lo)] * 2, [Plane(flat, y.hi)] * 2


class Bilinear(Relaxed):
    """a·b, between McCormick's planes: (a − an end of a)·(b − an end of b) has a known sign."""

    def __init__(self, operand: int, size: int, rounding: Rounding) -> None:
        super().__init__(operand, size, 2)
        self.rounding = Rounding(rounding.relative, rounding.absolute + DUST)

    def value(self, x: Array) -> Array:
        return np.asarray(self.parts(x).prod(-2))

    def slopes(self, x: Array) -> Array:
        return self.parts(x)[..., ::-1, :].reshape(x.shape)

    def _real(self, x: Interval) -> tuple[Interval, list[Plane], list[Plane]]:
        a, b = ((x.lo[:, i], x.hi[:, i]) for i in (0, 1))

        def through(i: int, j: int) -> Plane:
            return Plane(np.stack([b[j], a[i]], 1), -a[i] * b[j])

        ends = Interval(*corners(np.multiply, a, b))
        return ends, [through(0, 0), through(1, 1)], [through(0, 1), through(1, 0)]


class Largest(Relaxed):
    """The maximum of several elements."""

    def value(self, x: Array) -> Array:
        return np.asarray(self.parts(x).max(-2))

    def slopes(self, x: Array) -> Array:
        return self._only(self.parts(x).argmax(-2)).reshape(x.shape)

    def looseness(self, x: Interval) -> Array:
        lead = self.parts(x.hi) - self.parts(x.lo).max(-2, keepdims=True)
        return np.where((lead > 0).sum(-2, keepdims=True) > 1, lead, 0.0).reshape(x.lo.shape)

    def _only(self, choice: Array) -> Array:
        return np.asarray(choice[..., None, :] == np.arange(self.arity)[:, None], float)

    def _real(self, x: Interval) -> tuple[Interval, list[Plane], list[Plane]]:
        y, ranked = Interval(x.lo.max(1), x.hi.max(1)), np.sort(x.hi, 1)

        def above(rank: int) -> Plane:
            """For any level, the maximum is at most level + Σ relu(x − level), and each ReLU its chord."""
            level = np.maximum(y.lo, ranked[:, max(self.arity - rank, 0)])
            rise = np.maximum(x.hi - level[:, None], 0)
            slopes = rise / np.where(rise > 0, x.hi - x.lo, 1.0)
            return Plane(slopes, level - (slopes * x.lo).sum(1))

        below = [Plane(self._only(end.argmax(1)), np.zeros_like(y.lo)) for end in (x.lo + x.hi, x.lo)]
        return y, below, [above(2), above(3)]


class Curve(Relaxed):
    """A function of one operand, given by enclosures of its values and of its slopes."""

    def __init__(
        self,
        operand: int,
        size: int,
        enclosure: Callable[[Interval], Interval],
        slope: Callable[[Interval, Interval], Interval],  # of the values, then the operand
        rounding: Rounding,
        least: float = -np.inf,  # that the operand can be
    ) -> None:
        super().__init__(operand, size)
        self._enclosure, self._slope, self._least = enclosure, slope, least
        self.rounding = Rounding(rounding.relative, rounding.absolute + DUST)

    def value(self, x: Array) -> Array:
        return self._enclosure(Interval.point(np.maximum(x, self._least))).hi

    def slopes(self, x: Array) -> Array:
        at = Interval.point(np.maximum(x, self._least))
        return np.nan_to_num(self._slope(self._enclosure(at), at).hi, posinf=1e30, neginf=-1e30)

    def _real(self, x: Interval) -> tuple[Interval, list[Plane], list[Plane]]:
        """Any slope will do: the mean value theorem, on each of a few pieces, gives its two intercepts."""
        lo, hi = np.maximum(x.lo, self._least), np.maximum(x.hi, self._least)
        knots = np.minimum(lo + (hi - lo) * _PIECES, hi)
        knots[:, -1] = hi[:, 0]
        pieces = Interval(knots[:, :-1], knots[:, 1:])
        at_knots, over = self._enclosure(Interval.point(knots)), self._enclosure(pieces)
        steepness, width = self._slope(over, pieces), pieces.hi - pieces.lo
        chords = np.diff(at_knots.hi, axis=1) / np.maximum(width, DUST)
        tried = np.stack([chords.mean(1), chords[:, 3:5].mean(1), chords[:, 0], chords[:, -1]])[:, :, None]
        middle = (lo + hi) / 2

        def below(sign: int, at_knots: Interval, over: Interval, steepness: Interval) -> list[Plane]:
            slopes = sign * tried
            rest = at_knots.lo - slopes * knots
            from_left = rest[:, :, :-1] + np.minimum(steepness.lo - slopes, 0) * width
            from_right = rest[:, :, 1:] - np.maximum(steepness.hi - slopes, 0) * width
            plain = over.lo - np.maximum(slopes * pieces.lo, slopes * pieces.hi)
            intercepts = np.fmax(np.fmax(from_left, from_right), plain).min(2, keepdims=True)
            best = np.argsort(-(slopes * middle + intercepts), 0)
            slopes, intercepts = (sign * np.take_along_axis(a, best, 0) for a in (slopes, intercepts))
            return [Plane(slopes[i], intercepts[i, :, 0]) for i in (0, 1)]

        ends = Interval(over.lo.min(1), over.hi.max(1))
        return ends, below(1, at_knots, over, steepness), below(-1, -at_knots, -over, -steepness)

"""The layers that are not affine."""

from collections.abc import Callable

import numpy as np

from opplanner.analysis.linear.envelopes import Envelope, Plane, Planes, Triangle
from opplanner.analysis.linear.layers import EXACT, OWN_ERROR, Layer, Rounding
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval, corners
from opplanner.numerics.rounding import DUST

_PIECES = np.linspace(0, 1, 9)[:, None]


class Relaxed(Layer):
    """Element i is a function of the elements i, n + i, 2n + i, … of one earlier layer."""

    breaks_at_zero = False  # if so, it is split there and not in the middle
    has_chords = False  # see `Envelope.chords`
    split_gain = 1.0  # the share of its gap that a split is expected to close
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

    def blurred_slopes(self, x: Array, blur: Array) -> Array:
        """Averaged over operands within `blur` of their mean size, so that a flat part has a slope."""
        return self.slopes(x)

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
    breaks_at_zero = has_chords = True

    @property
    def cost(self) -> float:
        return 5.0 * self.size

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def slopes(self, x: Array) -> Array:
        return x > 0

    def blurred_slopes(self, x: Array, blur: Array) -> Array:
        size = np.abs(x)
        return np.asarray(0.5 + 0.5 * x / (size + (blur * size.mean(-1, keepdims=True) + DUST)))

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

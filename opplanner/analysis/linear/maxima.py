"""The maximum of several elements, as in pooling."""

import numpy as np

from opplanner.analysis.linear.envelopes import Envelope
from opplanner.analysis.linear.layers import OWN_ERROR
from opplanner.analysis.linear.relaxations import Relaxed
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST


class Ridge(Envelope):
    """Any average lies below the maximum. Above it lies level + Σ relu(x − level), each ReLU as its chord.

    A blend holds the weights of the average, and then where the level is between the maximum's ends.
    """

    def __init__(self, x: Interval, y: Interval) -> None:
        self._lo, self._hi, self._width = x.lo[:, None], x.hi[:, None], np.maximum(x.hi - x.lo, DUST)[:, None]
        self._least, self._span = y.lo[:, None], np.maximum(y.hi - y.lo, 0)[:, None]
        self._margin = (4 * OWN_ERROR * x.size.sum(1) + x.lo.shape[1] * DUST)[:, None]
        self._latest: tuple[Array | None, tuple[Array, Array, Array]] | None = None
        middle = (x.lo + x.hi) / 2
        second = np.sort(x.hi, 1)[:, -min(2, x.lo.shape[1])]
        level = np.clip((second - y.lo) / (self._span[:, 0] + DUST), 0, 1)
        self.blend = np.concatenate([_only(middle.argmax(1), x.lo.shape[1]), level[:, None]], 1).reshape(
            len(level), -1
        )
        _, chords, top = self._planes(None)
        self.gap = (top[:, 0] + (chords[:, 0] * middle).sum(1)) - middle.max(1)

    def _planes(self, blend: Array | None) -> tuple[Array, Array, Array]:
        """The weights below, and the slopes and intercept above."""
        if self._latest is None or self._latest[0] is not blend:
            self._latest = blend, self._blended(self.blend[:, None] if blend is None else blend)
        return self._latest[1]

    def _blended(self, blend: Array) -> tuple[Array, Array, Array]:
        blend = blend.reshape(*blend.shape[:2], -1, self._least.shape[-1])
        weights, level = blend[:, :, :-1] + 1e-12, self._least + blend[:, :, -1] * self._span
        chords = np.clip((self._hi - level[:, :, None]) / self._width, 0, 1)
        return weights / weights.sum(2, keepdims=True), chords, level - (chords * self._lo).sum(2)

    def chords(self, blend: Array) -> Array:
        return self._planes(blend)[1].reshape(*blend.shape[:2], -1)

    def substitute(self, coefficients: Array, blend: Array | None) -> tuple[Array, Array]:
        weights, chords, top = self._planes(blend)
        positive, negative = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
        pulled = positive[:, :, None] * weights + negative[:, :, None] * chords
        constant = (negative * (top + self._margin) - positive * self._margin).sum(2)
        return pulled.reshape(*coefficients.shape[:2], -1), constant

    def follow(self, coefficients: Array, blend: Array, operand: Array) -> tuple[Array, Array]:
        weights, chords, top = self._planes(blend)
        x = operand.reshape(*operand.shape[:2], -1, coefficients.shape[-1])
        average = (weights * x).sum(2)
        by_weight = np.maximum(coefficients, 0)[:, :, None] * (x - average[:, :, None])
        by_level = np.minimum(coefficients, 0) * (1 - ((chords > 0) * (x - self._lo) / self._width).sum(2))
        gradient = np.concatenate([by_weight, by_level[:, :, None]], 2).reshape(*coefficients.shape[:2], -1)
        return np.where(coefficients >= 0, average, top + (chords * x).sum(2)), gradient


class Largest(Relaxed):
    has_chords = True
    split_gain = 0.01  # halving one operand does little to tell which is the largest

    def value(self, x: Array) -> Array:
        return np.asarray(self.parts(x).max(-2))

    def slopes(self, x: Array) -> Array:
        return _only(self.parts(x).argmax(-2), self.arity).reshape(x.shape)

    def looseness(self, x: Interval) -> Array:
        lead = self.parts(x.hi) - self.parts(x.lo).max(-2, keepdims=True)
        return np.where((lead > 0).sum(-2, keepdims=True) > 1, lead, 0.0).reshape(x.lo.shape)

    def enclose(self, x: Interval, known: Interval) -> tuple[Interval, Envelope]:
        x = Interval(self.parts(x.lo), self.parts(x.hi))
        y = Interval(x.lo.max(1), x.hi.max(1))
        return y, Ridge(x, y)


def _only(choice: Array, count: int) -> Array:
    return np.asarray(choice[..., None, :] == np.arange(count)[:, None], float)

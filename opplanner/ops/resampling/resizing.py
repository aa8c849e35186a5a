"""Resizes one axis at a time. The axis in hand is the first, so that whole slices are gathered."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

from opplanner.ir import DType, Tensor, concat, gathered, where
from opplanner.ops.resampling.coordinates import Rounding, Source, Stretch
from opplanner.ops.resampling.taps import Mode, weights_at

_MOST_UNROLLED = 8  # taps
_LEAST_TOTAL = 1e-30  # of the weights, which are positive together
_HEAVIEST = 4  # of the weights, once they sum to 1


@dataclass(frozen=True)
class Filter:
    mode: Mode
    rounding: Rounding
    cubic_coefficient: float
    exclude_outside: bool
    antialias: bool

    def applied(self, x: Tensor, axis: Stretch, source: Source) -> Tensor:
        """What is interpolated comes as f64."""
        if self.mode == "nearest":
            rounding = self.rounding
            if rounding == "by_direction":
                rounding = "ceil" if axis.scale() < 1 else "floor"
            return gathered(x, source.nearest(rounding).maximum(0).minimum(axis.old - 1))
        base = source.floor()
        first, weights = self._weights(axis, base, source.fraction())
        count, others = weights.shape[0], range(2, x.rank + 1)
        indices = (base + first + x.iota((count, 1))).maximum(0).minimum(axis.old - 1)
        weights = weights.unsqueeze(others)
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            terms = (gathered(x, indices[tap]).cast(DType.F64) * weights[tap] for tap in range(count))
            return reduce(add, terms)
        return (gathered(x, indices).cast(DType.F64) * weights).sum(0).squeeze(0)

    def _weights(self, axis: Stretch, base: Tensor, t: Tensor) -> tuple[int, Tensor]:
        """The offset of the first tap, and the weights as [taps, elements]."""
        if widens := self.antialias and 0 < axis.scale() < 1:
            first = 1 - math.ceil((1 if self.mode == "linear" else 2) / axis.scale())
            offsets = (t.iota((2 - 2 * first, 1)) + first).cast(DType.F64)
            weights = self._kernel(abs(offsets - t) * axis.up / axis.down)
        else:
            by_offset = weights_at(t, self.mode, self.cubic_coefficient)
            first, weights = min(by_offset), concat([x.unsqueeze(0) for x in by_offset.values()], 0)
        if self.exclude_outside:
            indices = base + first + t.iota((weights.shape[0], 1))
            weights = where((indices >= 0) & (indices < axis.old), weights, 0)
        if widens or self.exclude_outside:
            weights = (weights / weights.sum(0).maximum(_LEAST_TOTAL)).maximum(-_HEAVIEST).minimum(_HEAVIEST)
        return first, weights

    def _kernel(self, distance: Tensor) -> Tensor:
        near = weights_at(distance.minimum(1), self.mode, self.cubic_coefficient)[0]
        if self.mode == "linear":
            return near
        return near + weights_at((distance - 1).maximum(0).minimum(1), self.mode, self.cubic_coefficient)[-1]

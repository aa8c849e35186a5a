"""Branch and bound: an upper bound on a function over a box, from its bounds over many smaller boxes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opplanner.ir import Array

_BATCH = 512  # boxes a round
_PROBES = 16
_PROBE_WIDTH = 2.0**-20
_CLOSE_ENOUGH = 1.005
_MAX_VARIABLES = 12  # with more, halving each one in turn gains nothing


class Maximum(NamedTuple):
    bound: float
    box: tuple[Array, Array]  # the ends of the one with that bound, as a batch of one
    rounds: int


class _Boxes(NamedTuple):
    lo: Array  # [variable, box]
    hi: Array
    cuts: Array  # how often each variable has been halved

    def taken(self, which: Array) -> "_Boxes":
        return _Boxes(*(x[:, which] for x in self))

    def joined(self, other: "_Boxes") -> "_Boxes":
        return _Boxes(*(np.concatenate(pair, 1) for pair in zip(self, other, strict=True)))


def maximise(
    bound: Callable[[Array, Array], Array], lo: Array, hi: Array, whole: Array, to_beat: float, rounds: int
) -> Maximum:
    """The best bound found in at most `rounds`. It stops early where it cannot get under `to_beat`.

    `bound` takes ends by [variable, box], and never gives NaN. `whole` marks the variables that are integers.
    """
    boxes = _Boxes(lo[:, None], hi[:, None], np.zeros((lo.size, 1)))
    if not 0 < lo.size <= _MAX_VARIABLES:
        rounds = 1
    bounds = bound(boxes.lo, boxes.hi)
    reached, used = 0.0, 1  # no subdivision gets under what a tiny box has
    while used < rounds and reached < to_beat and bounds.max() > reached * _CLOSE_ENOUGH:
        worst = np.argsort(-bounds, kind="stable")[: _BATCH // 2]
        worst = worst[bounds[worst] > reached * _CLOSE_ENOUGH]
        parts, ceilings = boxes.taken(worst), bounds[worst]
        while ceilings.size * 2 <= _BATCH:
            parts, ceilings = _halved(parts, whole), np.tile(ceilings, 2)
        batch = parts.joined(_probes(boxes.taken(worst[:_PROBES])))
        found = bound(batch.lo, batch.hi)
        reached = max(reached, found[ceilings.size :].max())
        kept = np.delete(np.arange(bounds.size), worst)
        boxes = boxes.taken(kept).joined(parts)
        bounds = np.concatenate([bounds[kept], np.minimum(found[: ceilings.size], ceilings)])
        used += 1
    top = boxes.taken(bounds.argmax(0, keepdims=True))
    return Maximum(float(bounds.max()), (top.lo, top.hi), used)


def _halved(boxes: _Boxes, whole: Array) -> _Boxes:
    """Cuts each box across the variable that was cut least: at zero, or near it where sizes differ much."""
    variable = np.where(boxes.lo < boxes.hi, boxes.cuts, np.inf).argmin(0)
    place = variable, np.arange(variable.size)
    lo, hi = boxes.lo[place], boxes.hi[place]
    near, far = np.minimum(np.abs(lo), np.abs(hi)), np.maximum(np.abs(lo), np.abs(hi))
    skewed = np.copysign(np.maximum(np.sqrt(near) * np.sqrt(far), far / 4), lo + hi)
    middle = np.where((lo < 0) & (hi > 0), 0.0, np.where(far > 16 * near, skewed, lo / 2 + hi / 2))
    middle = np.clip(middle, lo, hi)
    below, above = (_Boxes(*(x.copy() for x in boxes)) for _ in range(2))
    below.hi[place] = np.where(whole[variable], np.maximum(np.ceil(middle) - 1, lo), middle)
    above.lo[place] = np.where(whole[variable], np.minimum(np.ceil(middle), hi), middle)
    below.cuts[place] += 1
    above.cuts[place] += 1
    return below.joined(above)


def _probes(boxes: _Boxes) -> _Boxes:
    middle = boxes.lo / 2 + boxes.hi / 2
    reach = np.minimum(np.abs(middle) * _PROBE_WIDTH, boxes.hi - middle)
    return _Boxes(middle - reach, middle + reach, boxes.cuts)

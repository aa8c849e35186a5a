"""A kind of fact: an interval for each position along some axes, as weights and biases give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from opplanner.analysis.ranges.facts.axes import reshape_groups
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.rounding import Ends
from opplanner.analysis.ranges.facts.value_set import Fact, ValueSet, meet, span
from opplanner.ir import Array, Prim, Var

MAX_CHANNELS = 16384


@dataclass(frozen=True, eq=False, slots=True)
class Channels(Fact):
    lo: Array  # f64, of the tensor's rank; both broadcast against it
    hi: Array

    justification = Justification("ends for each channel", "Ranges")
    is_positional = of_floats = True

    @classmethod
    def join(cls, a: ValueSet, b: ValueSet) -> Self | None:
        x, y = box_of(a), box_of(b)
        return cls(np.minimum(x[0], y[0]), np.maximum(x[1], y[1])) if fit_together(x[0], y[0]) else None

    def meet(self, other: Channels, interval: ValueSet) -> Channels:
        return Channels(np.clip(self.lo, *interval.hull), np.clip(self.hi, *interval.hull))

    def moved(self, result: ValueSet, var: Var, indices: Sequence[ValueSet]) -> ValueSet:
        lo, hi = moved_ends(var, self.lo, np.min, indices), moved_ends(var, self.hi, np.max, indices)
        return with_channels(result, lo, hi)

    @property
    def size(self) -> int:
        return self.lo.size


def box_of(a: ValueSet) -> tuple[Ends, Ends]:
    """The ends by channel where there are any, and otherwise those of the whole."""
    return (channels.lo, channels.hi) if (channels := a.facts.get(Channels)) else (float(a.lo), float(a.hi))


def with_channels(a: ValueSet, lo: Ends, hi: Ends) -> ValueSet:
    """`a`, which has no channels yet, with these."""
    return meet(a, by_channel(lo, hi)._replace(flags=a.flags))


def fit_together(*arrays: Ends) -> bool:
    """Whether these channels are still few after they are broadcast against each other."""
    return math.prod(np.broadcast_shapes(*map(np.shape, arrays))) <= MAX_CHANNELS


def by_channel(lo: Ends, hi: Ends) -> ValueSet:
    """The value with these ends, which may be infinite."""
    if np.size(lo) == np.size(hi) == 1:
        return span(float(np.ravel(lo)[0]), float(np.ravel(hi)[0]))
    lo, hi = np.broadcast_arrays(lo, hi)
    hull = span(float(lo.min()), float(hi.max()))
    least = float(np.maximum(lo, -hi).min())
    return hull._replace(zero=least <= 0, gap=max(least, 0.0), facts={Channels: Channels(lo, hi)})


def collapsed_ends(a: ValueSet, axis: int) -> tuple[Ends, Ends]:
    """Ends that no longer vary along `axis`."""
    return collapsed(box_of(a)[0], np.min, axis), collapsed(box_of(a)[1], np.max, axis)


def collapsed(ends: Ends, pick: Callable[..., Array], axis: int) -> Array:
    return pick(ends, axis, keepdims=True) if np.ndim(ends) else np.asarray(ends)


def moved_ends(var: Var, ends: Ends, pick: Callable[..., Array], indices: Sequence[ValueSet] = ()) -> Ends:
    if np.ndim(ends) == 0 or var.prim is Prim.BROADCAST:
        return ends
    axis = var.axis
    match var.prim:
        case Prim.TRANSPOSE:
            return ends.transpose(var.perm)
        case Prim.RESHAPE:
            return _reshaped(var, ends, pick)
        case Prim.WINDOW:
            return pick(ends, axis, keepdims=True)[..., None]
        case Prim.SLICE:
            length = var.shape[axis]
            if ends.shape[axis] == 1 or not (isinstance(var.start, int) and isinstance(length, int)):
                return pick(ends, axis, keepdims=True)
            return ends.take(var.start + var.step * np.arange(length), axis, mode="clip")
        case Prim.GATHER:
            for indexed, index in enumerate(indices):
                if 0 <= index.lo <= index.hi < ends.shape[indexed] > 1:
                    ends = ends[(slice(None),) * indexed + (slice(index.lo, index.hi + 1),)]
            rows = pick(ends, tuple(range(len(var.operands) - 1)))
            return rows.reshape((1,) * len(var.operands[1].shape) + rows.shape)
    raise NotImplementedError(f"no rule moves channels through {var.prim}")


def _reshaped(var: Var, ends: Array, pick: Callable[..., Array]) -> Array:
    before, shape = var.operands[0].shape, [1] * len(var.shape)
    for old, new in reshape_groups(before, var.shape):
        if all(ends.shape[axis] == 1 for axis in old):
            continue
        spread = [before[axis] if axis in old else size for axis, size in enumerate(ends.shape)]
        known = [size for size in spread if isinstance(size, int)]
        sizes = [size for axis in new if isinstance(size := var.shape[axis], int)]
        if len(known) < len(spread) or len(sizes) < len(new) or math.prod(known) > MAX_CHANNELS:
            ends = pick(ends, old, keepdims=True)
            continue
        ends = np.broadcast_to(ends, known)
        for axis, size in zip(new, sizes, strict=True):
            shape[axis] = size
    return ends.reshape(shape)

"""Ways to fill one input. Each gives values in the input's range, for any shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from opplanner.analysis.element_bounds import ElementBounds
from opplanner.ir import Array, DType, Range
from opplanner.search.ordinals import from_ordinals, nearest, to_ordinals


@dataclass(frozen=True)
class Slot:
    """One input at one size."""

    dtype: DType
    allowed: Range
    shape: tuple[int, ...]
    landmarks: Sequence[float]  # numbers that the graph mentions
    by_element: ElementBounds | None = None

    def near(self, values: Array | float) -> Array:
        return nearest(values, self.allowed, self.dtype)

    def inside(self, x: Array) -> Array:
        """`x`, with each finite element moved into its own range."""
        if self.by_element is None:
            return x
        real = x.astype(np.float64)
        clipped = np.clip(real, *self.by_element)
        return np.where(np.isfinite(real) & (clipped != real), self.near(np.nan_to_num(clipped)), x)

    def stepped(self, x: Array, steps: Array | int) -> Array:
        ordinals = to_ordinals(x)
        return from_ordinals(
            np.asarray(ordinals + np.asarray(steps).astype(ordinals.dtype)), self.allowed, self.dtype
        )

    @property
    def ends(self) -> Array:
        return np.array([self.allowed.lo, self.allowed.hi], self.dtype.numpy)


Pattern: TypeAlias = Callable[[Slot, np.random.Generator], Array]
"""Its result broadcasts to the slot's shape."""


def filled(value: float) -> Pattern:
    return lambda slot, _: slot.near(value)


def tiniest(slot: Slot, rng: np.random.Generator) -> Array:
    return slot.stepped(slot.near(0), 1)


def ordinary(slot: Slot, rng: np.random.Generator) -> Array:
    """What is least likely to go wrong, so that it hides nothing behind it."""
    return slot.near(rng.uniform(0.5, 1, slot.shape) if slot.dtype.is_float else 1)


def alternating(slot: Slot, rng: np.random.Generator) -> Array:
    return np.asarray(slot.ends[(1 + sum(np.indices(slot.shape, sparse=True))) % 2])


def spiked(peak: float, rest: float, axis: int = -1) -> Pattern:
    """The first element along `axis` differs from the others."""

    def pattern(slot: Slot, _: np.random.Generator) -> Array:
        first = np.indices(slot.shape, sparse=True)[axis] == 0 if slot.shape else np.True_
        return slot.near(np.where(first, peak, rest))

    return pattern


def corners(slot: Slot, rng: np.random.Generator) -> Array:
    choices = np.append(slot.ends, slot.near(0)) if rng.random() < 0.3 else slot.ends
    return np.asarray(choices[rng.integers(len(choices), size=slot.shape)])


def uniform(slot: Slot, rng: np.random.Generator) -> Array:
    share = rng.random(slot.shape)
    lo, hi = slot.by_element or (float(slot.allowed.lo), float(slot.allowed.hi))
    return slot.near(lo * (1 - share) + hi * share)


def scaled(slot: Slot, rng: np.random.Generator) -> Array:
    """Normal values of one random magnitude."""
    return slot.near(rng.standard_normal(slot.shape) * _magnitudes(slot, rng, ()))


def scattered(slot: Slot, rng: np.random.Generator) -> Array:
    """Every element has a magnitude of its own."""
    return slot.near(rng.choice([-1, 1], slot.shape) * _magnitudes(slot, rng, slot.shape))


def nearly_equal(slot: Slot, rng: np.random.Generator) -> Array:
    """Rows that cancel in a variance or a difference."""
    row = Slot(slot.dtype, slot.allowed, (*slot.shape[:-1], 1)[: len(slot.shape)], slot.landmarks)
    base = (uniform, uniform, scaled, corners)[rng.integers(4)](row, rng)
    reach = 1 << int(rng.integers(13))
    return slot.stepped(np.asarray(base), rng.integers(-reach, reach + 1, slot.shape) * (reach > 1))


def at_landmarks(slot: Slot, rng: np.random.Generator) -> Array:
    """The graph's own thresholds, and their neighbours."""
    shape = slot.shape if rng.random() < 0.5 else ()
    values = rng.choice([0, *slot.landmarks], shape) * rng.choice([1, 1, -1], shape)
    return slot.stepped(slot.near(values), rng.choice([0, 0, 1, -1], shape))


def not_finite(slot: Slot, rng: np.random.Generator) -> Array:
    x = np.broadcast_to(uniform(slot, rng), slot.shape)
    if slot.allowed.finite:
        return x
    special = rng.choice([np.inf, -np.inf, np.nan], slot.shape if rng.random() < 0.5 else ()).astype(x.dtype)
    return np.where(rng.random(slot.shape) < rng.choice([0.3, 1]), special, x)


def _magnitudes(slot: Slot, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    top = min(math.log2(max(abs(slot.allowed.lo), abs(slot.allowed.hi), 2**-140)), 1000)
    bottom = math.log2(slot.dtype.smallest_subnormal) if slot.dtype.is_float else -1
    if rng.random() < 0.5:
        bottom, top = max(bottom, min(top, 0) - 4), min(top, 10)
    return np.asarray(2 ** rng.uniform(min(bottom, top), top, shape))


LOW, HIGH, ZERO = filled(-math.inf), filled(math.inf), filled(0)
PLAIN: tuple[Pattern, ...] = (
    HIGH,
    LOW,
    ZERO,
    alternating,
    spiked(math.inf, -math.inf),
    spiked(-math.inf, math.inf),
    spiked(-math.inf, math.inf, axis=0),
    spiked(1, 0),
    spiked(math.inf, 0),
    tiniest,
    filled(1),
    filled(-1),
)
RANDOM: tuple[Pattern, ...] = (corners, uniform, nearly_equal, at_landmarks, scaled, scattered, not_finite)

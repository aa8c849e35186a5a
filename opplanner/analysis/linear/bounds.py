"""Bounds by substituting backward to the source, for a batch of branches at once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.cones import cone, patches
from opplanner.analysis.linear.envelopes import Envelope, dot
from opplanner.analysis.linear.layers import OWN_ERROR, SOURCE, Affine
from opplanner.analysis.linear.network import Network, add
from opplanner.analysis.linear.relaxations import Curve, Relaxed
from opplanner.analysis.linear.tilts import Lean, Tilt
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

_UNDERFLOW = 1e-100  # covers coefficients that underflow, as no layer is larger than 1e200
_LEAST_WORTH_CUTTING = 30_000  # steps for one row
_AT_ONCE = 1 << 20  # coefficients in one pass


@dataclass
class Tuning:
    """Free choices in a bound, by layer, each [branches, rows, n]. All choices give valid bounds."""

    blends: dict[int, Array]
    # Lagrange multipliers on the ends of a layer's box: positive for the lower end, negative for the upper.
    multipliers: dict[int, Array] = field(default_factory=dict)
    tilts: dict[int, Array] = field(default_factory=dict)  # u from -1 to 1, by the layer of inputs

    def level(self, bound: "Bound") -> None:
        """Moves each tilt to where it cancels the bound's slope on its input, as far as it can."""
        for number, step in bound.tilting.items():
            self.tilts[number] = np.fmin(np.fmax(self.tilts[number] + step, -1.0), 1.0)


class Bound(NamedTuple):
    """coefficients·layer ≥ slopes·source + c throughout each branch, and `lower` is the least of that."""

    lower: Array  # [branches, rows]
    slopes: Array  # [branches, rows, source]
    met: dict[int, Array]  # the coefficients on each relaxed layer, if tuned
    leans: dict[int, Lean]  # by relaxed layer
    tilting: dict[int, Array]  # Newton's step for each of the tuning's tilts


class Influence(NamedTuple):
    """How much of the width of some elements of a layer each source element causes."""

    elements: Array  # [branches, rows]
    shares: Array  # [branches, rows, source]


class Adam:
    """Steps of gradient ascent that do not depend on the gradient's scale."""

    def __init__(self) -> None:
        self._moments: dict[object, tuple[Array, Array, int]] = {}

    def step(self, key: object, gradient: Array) -> Array:
        first, second, count = self._moments.get(key, (0.0, 0.0, 0))
        first, second, count = 0.7 * first + gradient, 0.95 * second + gradient * gradient, count + 1
        self._moments[key] = first, second, count
        scale = 0.3 / (1 - 0.7**count) / (0.05 / (1 - 0.95**count)) ** 0.5
        return np.asarray(first * scale / (np.sqrt(second) + 1e-150))


class Relaxation:
    """Ends and planes of every layer, in each branch. `known` has ends that hold already, and the source's.

    The operands of relaxed layers, and the layers in `wanted`, are sharpened by substitution, with `rounds`
    of tuning. With None, intervals alone are used.
    """

    def __init__(
        self,
        network: Network,
        known: Mapping[int, Interval],
        budget: Budget,
        rounds: int | None = 0,
        wanted: Collection[int] = (),
        traces_influence: bool = False,
    ) -> None:
        self.network, self._budget, self._traces = network, budget, traces_influence
        source = known[SOURCE]
        self.boxes: dict[int, Interval] = {SOURCE: source}
        self.envelopes: dict[int, Envelope] = {}
        self.influences: dict[int, Influence] = {}
        self._tiltable = {} if traces_influence else network.tiltable  # few inputs are split instead
        self._tilts: dict[int, Tilt] = {}
        self._errors: dict[int, Array] = {}
        self._middle = (source.lo + source.hi) / 2
        self._radius = (source.hi - source.lo) / 2 + OWN_ERROR * source.size
        self.is_empty: Array = np.asarray((source.lo > source.hi).any(1))
        budget.charge(6 * network.cost(len(source.lo)))
        for number, layer in network.layers.items():
            ends = known.get(number, layer.limits)
            if isinstance(layer, Affine):
                box, self._errors[number] = layer.enclose(self.boxes, ends)
            elif isinstance(layer, Relaxed):
                (operand,) = layer.operands
                if rounds is not None and operand not in self.influences:
                    self._tighten(operand, layer.looseness(self.boxes[operand]), rounds)
                box, self.envelopes[number] = layer.enclose(self.boxes[operand], ends)
                if number in self._tiltable:
                    self._add_tilt(number, layer)
                budget.charge((1500 * box.lo.size + 500_000) * isinstance(layer, Curve))
            else:
                continue
            self.boxes[number] = box = Interval(np.fmax(box.lo, ends.lo), np.fmin(box.hi, ends.hi))
            if number in wanted:
                self._tighten(number, box.hi - box.lo, rounds or 0)
        for box in self.boxes.values():
            self.is_empty |= (box.lo > box.hi).any(1)

    def tuning(self) -> Tuning:
        """Where tuning starts."""
        reached = self.boxes.keys() & self._tiltable.values()  # it also tunes while it finds the boxes
        tilts = {n: np.zeros_like(self.boxes[n].lo)[:, None] for n in sorted(reached)}
        return Tuning({n: envelope.blend[:, None] for n, envelope in self.envelopes.items()}, {}, tilts)

    def bound(self, start: int, coefficients: Array, tuning: Tuning | None = None) -> Bound:
        network, met, leans, tilting = self.network, {}, {}, {}
        leverages: dict[int, Array] = {}
        pending, total = {start: coefficients}, np.full(coefficients.shape[:2], -_UNDERFLOW)
        for number, multipliers in tuning.multipliers.items() if tuning else ():
            add(pending, number, -multipliers)
            total += self.held(number, multipliers)
        self._budget.charge(network.cost(total.size, max(pending)))
        while True:
            layer, coefficients = network.layers[number := max(pending)], pending.pop(number)
            if number in leverages:
                tilting[number] = -coefficients / (leverages[number] - 1e-300)
            if number == SOURCE:
                break
            if isinstance(layer, Affine):
                total += coefficients @ layer.bias - dot(np.abs(coefficients), self._errors[number])
                network.pull(layer, coefficients, pending)
            else:
                blend = tuning.blends[number] if tuning else None
                pulled, constant = self.envelopes[number].substitute(coefficients, blend)
                add(pending, layer.operands[0], pulled)
                total += constant
                if tuning:
                    met[number] = coefficients
                if tuning and (tilt := self._tilts.get(number)):
                    self._budget.charge(total.size * tilt.cost)
                    u = tuning.tilts[tilt.inputs]
                    leans[number] = tilt.lean(self.envelopes[number].chords(tuning.blends[number]), u)
                    pulled, leverage, constant = tilt.substitute(coefficients, leans[number], u)
                    add(pending, layer.operands[0], pulled)
                    add(pending, tilt.inputs, leverage * u)
                    add(leverages, tilt.inputs, leverage)
                    total += constant
        total += dot(coefficients, self._middle) - dot(np.abs(coefficients), self._radius)
        return Bound(np.where(np.isfinite(total), total, -np.inf), coefficients, met, leans, tilting)

    def held(self, number: int, multipliers: Array) -> Array:
        """At most multipliers·layer, by the ends of its box."""
        box = self.boxes[number]
        lo, hi = box.lo - OWN_ERROR * box.size, box.hi + OWN_ERROR * box.size
        return np.asarray(dot(np.maximum(multipliers, 0), lo) + dot(np.minimum(multipliers, 0), hi))

    def corner(self, bound: Bound) -> Array:
        """Where in the source's box the bound is least."""
        lo, hi = self.boxes[SOURCE]
        return np.where(bound.slopes > 0, lo[:, None], hi[:, None])

    def derivatives(
        self, start: int, bound: Bound, tuning: Tuning
    ) -> tuple[dict[int, Array], dict[int, Array]]:
        """Of a tuned bound: by the coefficients on each layer (its value on the planes), and by blends."""
        self._budget.charge(3 * self.network.cost(bound.lower.size, start))
        values, by_blend = {SOURCE: self.corner(bound)}, {}
        for number, layer in self.network.layers.items():
            if number in bound.met:
                values[number], by_blend[number] = self.envelopes[number].follow(
                    bound.met[number], tuning.blends[number], values[layer.operands[0]]
                )
                if tilt := self._tilts.get(number):
                    self._budget.charge(bound.lower.size * tilt.cost / 2)
                    added, by_level = tilt.follow(bound.leans[number], tuning.tilts[tilt.inputs], values)
                    values[number] += added * (bound.met[number] < 0)
                    if by_level is not None:  # the levels come last in a blend of `Ridge`
                        by_blend[number][..., -layer.size :] += by_level * np.minimum(bound.met[number], 0)
            elif isinstance(layer, Affine) and number <= start and all(x in values for x in layer.operands):
                values[number] = layer.value(values)
        return values, by_blend

    def _add_tilt(self, number: int, layer: Relaxed) -> None:
        if (loose := layer.looseness(self.boxes[layer.operands[0]]) > 0).any():
            self._tilts[number] = tilt = Tilt(self.network, self.boxes, layer, loose)
            self._budget.charge(2 * len(loose) * tilt.cost)

    def _tighten(self, number: int, looseness: Array, rounds: int) -> None:
        if self._traces or (
            number not in self.network.shallow and not self._sharpen_by_patch(number, looseness, rounds)
        ):
            self.sharpen(number, looseness, rounds)

    def sharpen(
        self, number: int, looseness: Array, rounds: int, cuts: Tuning | None = None, steps: float = math.inf
    ) -> None:
        """Finds the ends of the loosest elements by substitution. Only `boxes` gains from them.

        With `cuts`, tuning starts there, and each element takes its multipliers times a factor of its own.
        """
        network, (branches, size) = self.network, looseness.shape
        counts, top = np.sort((looseness > 0).sum(1)), network.last if cuts else number
        price = (network.cost(2 * branches, top) - network.cost(0, top)) * (1 + 4 * rounds)
        # A few branches with many loose elements would make all the others pay for as many rows.
        count = int(min(counts[branches * 9 // 10] or counts[-1], min(self._budget.left / 3, steps) / price))
        if count <= 0:
            return
        chosen = np.argpartition(-looseness, count - 1, 1)[:, :count]
        lo, hi = (end.copy() for end in self.boxes[number])
        branch, shares = np.arange(branches)[:, None], []
        step = max(_AT_ONCE // (2 * branches * network.size), 4)
        for elements in np.split(chosen, range(step, count, step), 1):
            rows = elements.shape[1]
            coefficients = np.zeros((branches, 2 * rows, size))
            coefficients[branch, np.arange(rows), elements] = 1.0
            coefficients[branch, np.arange(rows, 2 * rows), elements] = -1.0
            lower, slopes, *_ = self._tuned(number, coefficients, rounds, cuts)
            lo[branch, elements] = np.maximum(lo[branch, elements], lower[:, :rows])
            hi[branch, elements] = np.minimum(hi[branch, elements], -lower[:, rows:])
            if self._traces:
                shares.append((np.abs(slopes[:, :rows]) + np.abs(slopes[:, rows:])) * self._radius[:, None])
        self.boxes[number] = Interval(lo, hi)
        if shares:
            spread = np.concatenate(shares, 1)
            self.influences[number] = Influence(chosen, spread / (spread.sum(2, keepdims=True) + 1e-300))

    def _sharpen_by_patch(self, number: int, looseness: Array, rounds: int) -> bool:
        """Each in the part of the network that it depends on. Returns False if that would save little."""
        network, loose = self.network, np.argsort(-looseness[0])[: (looseness > 0).sum()]
        whole, budget = network.cost(1, number) - network.cost(0, number), self._budget.share(0.5)
        if len(looseness) > 1 or whole < _LEAST_WORTH_CUTTING:
            return False
        lo, hi = (end.copy() for end in self.boxes[number])
        for turn, elements in enumerate(patches(network, number, loose)):
            part = cone(network, number, elements)
            last = part.network.last
            if not turn and part.network.cost(1) - part.network.cost(0) > whole / 2:
                return False
            budget.charge(6 * part.network.cost(8))
            if budget.left <= 0:
                break
            inner = Relaxation(part.network, part.ends(self.boxes), budget, None)
            inner.sharpen(last, np.ones((1, elements.size)), rounds)
            lo[:, elements], hi[:, elements] = inner.boxes[last]
        self.boxes[number] = Interval(lo, hi)
        return True

    def _tuned(self, start: int, coefficients: Array, rounds: int, cuts: Tuning | None) -> Bound:
        if not rounds or not self.envelopes:
            return self.bound(start, coefficients)
        first, adam, box = cuts or self.tuning(), Adam(), self.boxes[start]
        tuning = Tuning(dict(first.blends), {}, dict(first.tilts))
        factors, best = dot(np.abs(coefficients), box.hi - box.lo)[..., None], np.array(-np.inf)
        for turn in range(rounds + 1):
            tuning.multipliers = {number: x * factors for number, x in first.multipliers.items()}
            bound = self.bound(start, coefficients, tuning)
            best = np.maximum(best, bound.lower)
            if turn == rounds or not bound.met:
                break
            values, by_blend = self.derivatives(max([start, *first.multipliers]), bound, tuning)
            rate = 0.8**turn
            for number, gradient in by_blend.items():
                tuning.blends[number] = blended(
                    tuning.blends[number] + 0.5 * rate * adam.step(number, gradient)
                )
            tuning.level(bound)
            if cuts:
                pulls = (
                    self.held(n, x)[..., None] - (x * values[n]).sum(2, keepdims=True)
                    for n, x in cuts.multipliers.items()
                )
                factors = factors * np.exp(rate * adam.step("factors", np.sum(list(pulls), 0)))
        # With cuts, the coefficients are added to those that come down from later layers.
        return bound._replace(lower=best - OWN_ERROR * dot(np.abs(coefficients), box.size) if cuts else best)


def whole_ranges(
    network: Network,
    budget: Budget,
    rounds: int | None = 0,
    wanted: Collection[int] = (),
    known: Mapping[int, Interval] | None = None,
) -> dict[int, Interval]:
    """The ends of each layer over the whole source, as one branch."""
    lo, hi = network.layers[SOURCE].limits
    return Relaxation(network, known or {SOURCE: Interval(lo[None], hi[None])}, budget, rounds, wanted).boxes


def blended(shares: Array) -> Array:
    """From 0 to 1, whatever a step has made of them."""
    return np.fmin(np.fmax(shares, 0.0), 1.0)

"""One step of branch and bound: bounds a batch of branches, closes what it can, and splits the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.linear.bounds import Adam, Bound, Relaxation, Tuning, blended
from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.layers import OWN_ERROR, SOURCE
from opplanner.analysis.linear.narrowing import narrowed
from opplanner.analysis.linear.network import Problem
from opplanner.analysis.linear.scoring import input_scores, neuron_scores
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

FEW_INPUTS = 12  # up to here the source is split, and beyond it the operands of relaxed layers
_MAX_BATCH, _BATCH_ELEMENTS = 192, 1 << 18
_SINGLE_MARGINS = 8
_INPUT_ROUNDS, _NEURON_ROUNDS, ROOT_ROUNDS = 5, 10, 20  # of tuning


class Branches:
    """Arrays with one row for each branch, by kind and layer.

    A branch is a case and ends ("lo", "hi") for some layers. It also hands its tuning on to its children:
    "weights" of the margins, "blend", "tilt", "multiplier", and the "side" of the box that a split has moved.
    """

    def __init__(self, arrays: dict[tuple[str, int], Array]) -> None:
        self.arrays = arrays

    @staticmethod
    def joined(parts: Sequence[Branches]) -> Branches:
        return Branches({key: np.concatenate([x.arrays[key] for x in parts]) for key in parts[0].arrays})

    @property
    def cases(self) -> Array:
        return self.arrays["case", 0]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def ends(self) -> dict[int, Interval]:
        return {number: Interval(lo, self.arrays["hi", number]) for number, lo in self.of("lo").items()}

    @property
    def lowers(self) -> Array:
        """The latest bound on each branch's margins."""
        return self.arrays["lower", 0]

    def of(self, kind: str) -> dict[int, Array]:
        return {layer: array for (name, layer), array in self.arrays.items() if name == kind}

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, rows: Any) -> Branches:
        return Branches({key: array[rows] for key, array in self.arrays.items()})


class Round(NamedTuple):
    children: Branches
    is_stuck: bool  # a branch is open, and cannot be split
    points: Array  # worth an attack, with their cases and depths
    cases: Array
    depths: Array


class Brancher:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._network, self._budget = problem, problem.network, budget
        self._operands = dict.fromkeys(layer.operands[0] for layer in self._network.relaxed.values())
        self.splits_inputs = self._inputs_that_count() <= FEW_INPUTS
        self.can_narrow = not self._operands.keys() <= self._network.shallow
        self.batch = int(np.clip(_BATCH_ELEMENTS // self._network.size, 2, _MAX_BATCH))

    def roots(self, known: Mapping[int, Interval], among: Array) -> Iterator[Branches]:
        """A branch for each case. `known` has ends that hold in all of them."""
        known = {number: known[number] for number in self._operands}
        for cases in np.split(among, range(self.batch, len(among), self.batch)):
            arrays = {("case", 0): cases}
            for number, box in {SOURCE: self._problem.box(cases), **known}.items():
                shape = len(cases), self._network.layers[number].size
                arrays["lo", number], arrays["hi", number] = (np.broadcast_to(end, shape) for end in box)
            yield Branches(arrays)

    @np.errstate(all="ignore")
    def narrow(self, branch: Branches, rounds: int, budget: Budget) -> Round:
        """Of one branch that has been bounded, and is not split here."""
        multipliers = {n: x for n, x in branch.of("multiplier").items() if x.any()}
        tuning = Tuning(branch.of("blend"), multipliers, branch.of("tilt"))
        weights, arrays = branch.arrays["weights", 0], dict(branch.arrays)
        for number, box in narrowed(
            self._problem, branch.cases, branch.ends, weights, tuning, rounds, budget
        ).items():
            arrays["lo", number], arrays["hi", number] = box
        return self.advance(Branches(arrays), ROOT_ROUNDS, splits=False)

    @np.errstate(all="ignore")
    def advance(self, branches: Branches, rounds: int | None = None, splits: bool = True) -> Round:
        problem, network, cases = self._problem, self._network, branches.cases
        is_root, known = ("weights", 0) not in branches.arrays, branches.ends
        sharpens = self.splits_inputs or (is_root and len(problem.boxes.lo) > 1)
        relaxation = Relaxation(
            network, known, self._budget, 0 if sharpens else None, traces_influence=self.splits_inputs
        )
        source, least = known[SOURCE], relaxation.boxes[network.last].lo
        closed: Array = relaxation.is_empty | (np.take_along_axis(least, problem.margins[cases], 1) > 0).any(
            1
        )
        weights = branches.arrays.get(("weights", 0), np.zeros(problem.margins[cases].shape))
        if is_root or (self.splits_inputs and weights.shape[1] > 1):
            single = relaxation.bound(network.last, problem.each(cases, _SINGLE_MARGINS))
            closed |= (single.lower > 0).any(1)
            source = _clipped(source, known[SOURCE], single)
            if is_root:
                weights[np.arange(len(cases)), single.lower.argmax(1)] = 1.0
        tuning = self._tuning(branches, relaxation)
        stride = 0.1 if splits and not self.splits_inputs else 0.4  # one split leaves the blends nearly right
        if rounds is None:
            rounds = _INPUT_ROUNDS if self.splits_inputs else _NEURON_ROUNDS
        bound, weights = self._tuned(relaxation, branches, tuning, weights, closed, rounds, stride)
        source = _clipped(source, known[SOURCE], bound)
        closed |= (bound.lower[:, 0] > 0) | (source.lo > source.hi).any(1)

        arrays = {**branches.arrays, ("weights", 0): weights, ("lower", 0): bound.lower[:, 0]}
        for number in (SOURCE, *self._operands):
            arrays["lo", number], arrays["hi", number] = relaxation.boxes[number] if number else source
        arrays |= {("blend", number): blend for number, blend in tuning.blends.items()}
        arrays |= {("tilt", number): tilt for number, tilt in tuning.tilts.items()}
        arrays |= {("multiplier", number): x for number, x in tuning.multipliers.items()}
        for number in () if self.splits_inputs or not is_root else self._operands:
            arrays["multiplier", number] = np.zeros_like(arrays["lo", number])[:, None]
            arrays["side", number] = np.zeros(arrays["multiplier", number].shape, np.int8)
        # The worst comes last, and so is taken next: a failing input is likeliest there.
        left = np.flatnonzero(~closed)[np.argsort(-bound.lower[~closed, 0])]
        if not left.size:
            return Round(Branches(arrays)[left], False, source.lo[left], left, np.zeros(0))
        children, is_stuck = Branches(arrays)[left], False
        if splits:
            if self.splits_inputs:
                scores = input_scores(relaxation, bound, source.hi - source.lo)
            else:
                coefficients = problem.weighted(cases, weights)[:, None]
                scores = neuron_scores(relaxation, bound, source.hi - source.lo, coefficients, tuning)
            children, is_stuck = self._split(children, {n: score[left] for n, score in scores.items()})
        points = np.where(bound.slopes[left, 0] > 0, source.lo[left], source.hi[left])
        self._budget.charge(network.cost(len(left)))
        depths = problem.margins_at(network.values(points), cases[left]).max(1)
        return Round(children, is_stuck, points, cases[left], np.nan_to_num(depths, nan=np.inf))

    def _inputs_that_count(self) -> int:
        """The most source elements that one case depends on, among a few cases."""
        problem, random = self._problem, np.random.default_rng(0)
        cases = np.unique(np.linspace(0, len(problem.margins) - 1, 4).astype(int))
        weights = problem.weighted(cases, 1 + random.random(problem.margins[cases].shape))
        reach = self._network.gradient(weights, lambda layer: 1 + random.random(layer.size * layer.arity))
        lo, hi = problem.box(cases)
        return int(((reach != 0) & (lo < hi)).sum(1).max())

    def _tuning(self, branches: Branches, relaxation: Relaxation) -> Tuning:
        fresh, sides = relaxation.tuning(), branches.of("side")
        multipliers = {number: x for number, x in branches.of("multiplier").items() if sides[number].any()}
        return Tuning(branches.of("blend") or fresh.blends, multipliers, fresh.tilts | branches.of("tilt"))

    def _tuned(
        self,
        relaxation: Relaxation,
        branches: Branches,
        tuning: Tuning,
        weights: Array,
        closed: Array,
        rounds: int,
        stride: float,
    ) -> tuple[Bound, Array]:
        """Raises the bound on a weighted sum of each case's margins. Marks in `closed` where it passes 0."""
        problem, last, cases = self._problem, self._network.last, branches.cases
        adam, sides = Adam(), branches.of("side")
        scales: dict[int, Array] = {}
        for turn in range(rounds + 1):
            bound = relaxation.bound(last, problem.weighted(cases, weights)[:, None], tuning)
            closed |= bound.lower[:, 0] > 0
            if turn == rounds or closed.all() or self._budget.left <= 0:
                break
            values, by_blend = relaxation.derivatives(last, bound, tuning)
            tuning.level(bound)
            rate = 0.05 ** (turn / rounds)
            for number, gradient in by_blend.items():
                tuning.blends[number] = blended(
                    tuning.blends[number] + stride * rate * adam.step(number, gradient)
                )
            if not turn:
                for number, layer in self._network.relaxed.items():
                    scales[layer.operands[0]] = np.abs(bound.met[number]).mean(2, keepdims=True)
            for number, multipliers in tuning.multipliers.items():
                side, (lo, hi) = sides[number], relaxation.boxes[number]
                gradient = (np.where(side > 0, lo[:, None], hi[:, None]) - values[number]) * side
                step = rate * scales[number] * adam.step(("multiplier", number), gradient)
                tuning.multipliers[number] = np.fmax(multipliers * side + step, 0) * side
            if weights.shape[1] > 1:
                margins = problem.margins_at({last: values[last][:, 0]}, cases)
                gradient = margins - (margins * weights).sum(1, keepdims=True)
                weights = np.fmax(weights + 0.2 * rate * adam.step("weights", gradient), 1e-30)
                weights /= weights.sum(1, keepdims=True)
        return bound, weights

    def _split(self, parents: Branches, scores: dict[int, Array]) -> tuple[Branches, bool]:
        """Few branches cost about as much as one, so those are split several times over."""
        numbers, starts = np.array(list(scores)), np.cumsum([0, *(x.shape[1] for x in scores.values())])
        flat, is_stuck = np.concatenate(list(scores.values()), 1), False
        for depth in range(4):
            best = flat.argmax(1)
            place = np.searchsorted(starts, best, "right") - 1
            halves, is_stuck = self._halved(parents, numbers[place], best - starts[place])
            if is_stuck or len(halves) > self.batch // 12:
                return (parents, False) if is_stuck and depth else (halves, is_stuck)
            flat[np.arange(len(flat)), best] *= 0.4 * (place == 0)
            parents, flat = halves, flat.repeat(2, 0)
        return parents, False

    def _halved(self, parents: Branches, layers: Array, elements: Array) -> tuple[Branches, bool]:
        children, is_stuck = parents[np.repeat(np.arange(len(parents)), 2)], False
        kinked = {x.operands[0] for x in self._network.relaxed.values() if x.breaks_at_zero}
        for number in np.unique(layers).tolist():
            below, element = 2 * np.flatnonzero(layers == number), elements[layers == number]
            los, his = children.arrays["lo", number], children.arrays["hi", number]
            lo, hi = los[below, element], his[below, element]
            cut = np.where((number in kinked) & (lo < 0) & (hi > 0), 0.0, (lo + hi) / 2)
            is_stuck |= not ((lo < cut) & (cut < hi) & (hi - lo > 1e-8 * np.abs(cut))).all()
            his[below, element], los[below + 1, element] = cut, cut
            for rows, side in ((below, -1), (below + 1, 1)) if ("side", number) in children.arrays else ():
                children.arrays["side", number][rows, 0, element] = side
                children.arrays["multiplier", number][rows, 0, element] = 0.0
        return children, is_stuck


def _clipped(box: Interval, bounded: Interval, bound: Bound) -> Interval:
    """The part of `box` in which each row of `bound`, which was found over `bounded`, can be at most 0."""
    room = np.maximum(-bound.lower, 0)[..., None] / np.abs(bound.slopes) * (1 + OWN_ERROR) + 1e-300
    hi = np.fmin.reduce(np.where(bound.slopes > 0, bounded.lo[:, None] + room, np.inf), 1)
    lo = np.fmax.reduce(np.where(bound.slopes < 0, bounded.hi[:, None] - room, -np.inf), 1)
    return Interval(np.fmax(box.lo, np.nextafter(lo, -np.inf)), np.fmin(box.hi, np.nextafter(hi, np.inf)))

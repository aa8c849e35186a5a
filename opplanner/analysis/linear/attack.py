"""Looks for a point at which a case holds: by sampling, then by signed gradient steps."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.network import Problem
from opplanner.analysis.linear.relaxations import Relaxed
from opplanner.ir import Array

_AT_ONCE = 1 << 20  # values in one pass
_KEPT = 32
_FEW_INPUTS = 32  # with more, extremes lie at corners, and samples come nowhere near them
_LEAST_BLUR, _MOST_BLUR = 0.005, 0.5


class Attack:
    """Keeps the nearest misses. A point's `depth` is its case's largest margin: at most 0 if that holds."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget, self._random = problem, budget, np.random.default_rng(0)
        self._batch = max(_AT_ONCE // problem.network.size, 1)
        self.points = np.zeros((0, problem.boxes.lo.shape[1]))
        self.cases, self.depths = np.zeros(0, int), np.zeros(0)

    @property
    def has_hit(self) -> bool:
        return bool(self.depths.size and self.depths[0] <= 0)

    def offer(self, points: Array, cases: Array, depths: Array | None = None) -> None:
        depths = self.measure(points, cases) if depths is None else depths
        depths = np.concatenate([self.depths, depths])
        kept = np.unique(depths, return_index=True)[1][:_KEPT]
        self.points = np.concatenate([self.points, points])[kept]
        self.cases, self.depths = np.concatenate([self.cases, cases])[kept], depths[kept]

    def measure(self, points: Array, cases: Array) -> Array:
        self._budget.charge(self._problem.network.cost(len(cases)))
        margins = self._problem.margins_at(self._problem.network.values(points), cases)
        return np.asarray(np.nan_to_num(margins.max(1), nan=np.inf))

    def explore(self, among: Array, samples: int, starts: int, steps: int) -> None:
        """Samples these cases, and descends from the best `starts` samples."""
        cases = self._random.choice(among, min(samples, self._batch))
        lo, hi = self._problem.box(cases)
        # Extremes tend to lie on faces, so each point has a share of its coordinates at an end.
        stretch = 1 / (1 - self._random.random((len(cases), 1)) ** 2)
        shares = np.clip((self._random.random(lo.shape) - 0.5) * stretch + 0.5, 0, 1)
        points = np.clip(lo + shares * (hi - lo), lo, hi)
        depths = self.measure(points, cases)
        self.offer(points, cases, depths)
        starts = max(min(starts, self._batch // 4), 8)
        # Half of the starts are left to chance: the best samples often share one flat region.
        best = np.concatenate([np.argsort(depths)[: starts // 2], np.arange(min(starts // 2, len(cases)))])
        if steps and lo.shape[1] <= _FEW_INPUTS:
            self._descend(points[best], cases[best], steps, 0.1, 0.005)
        elif steps:
            blurs = np.exp(self._random.uniform(np.log(_LEAST_BLUR), np.log(_MOST_BLUR), (len(best), 1)))
            self._descend(points[best], cases[best], steps, 0.8, 0.02, blurs)

    def polish(self, steps: int) -> None:
        count = max(self._batch // 8, 4)
        self._descend(self.points[:count], self.cases[:count], steps, 0.03, 1e-4)

    def _descend(
        self, points: Array, cases: Array, steps: int, first: float, last: float, blurs: Array | None = None
    ) -> None:
        """Dead ReLUs hide where a trained network changes its mind, so slopes start out blurred."""
        problem, network = self._problem, self._problem.network
        lo, hi = problem.box(cases)
        best, depths, momentum = points.copy(), np.full(len(cases), np.inf), np.zeros_like(points)
        for turn, length in enumerate(np.geomspace(first, last, steps)):
            self._budget.charge(2 * network.cost(len(cases)))
            values = network.values(points)
            margins = problem.margins_at(values, cases)
            better = margins.max(1) < depths
            best[better], depths[better] = points[better], margins.max(1)[better]
            if self._budget.left <= 0:
                break
            worst = problem.weighted(cases, margins == margins.max(1, keepdims=True))
            fading = 1 - turn / (0.8 * steps)
            blur = blurs * fading**2 if blurs is not None and fading > 0 else None
            gradient = np.nan_to_num(network.gradient(worst, partial(_slopes, values, blur)) * (hi - lo))
            momentum = 0.5 * momentum + gradient / (np.abs(gradient).max(1, keepdims=True) + 1e-300)
            points = np.clip(points - length * (hi - lo) * np.sign(momentum), lo, hi)
        self.offer(best, cases, depths)


def _slopes(values: Mapping[int, Array], blur: Array | None, layer: Relaxed) -> Array:
    x = values[layer.operands[0]]
    return layer.slopes(x) if blur is None else layer.blurred_slopes(x, blur)

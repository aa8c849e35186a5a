"""Branch and bound: shows that no case of a problem can occur, or finds where one seems to."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from opplanner.analysis.linear.attack import Attack
from opplanner.analysis.linear.bounds import Relaxation, whole_ranges
from opplanner.analysis.linear.branches import ROOT_ROUNDS, Brancher, Branches, Round
from opplanner.analysis.linear.budget import SECOND, Budget
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.maxima import Largest
from opplanner.analysis.linear.network import Problem
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

_ATTACK_SHARE = 0.12
# Rounds of tuning for the ends of each element, or None for intervals, and then for each case.
_STAGES = ((None, 0), (0, ROOT_ROUNDS), (4, 2 * ROOT_ROUNDS), (12, 2 * ROOT_ROUNDS))
_NARROWING_SHARE = 0.85
_MAX_NARROWED = 128  # cases
# Rounds of tuning in a pass, and the share of its shortfall that a bound may keep for another such pass.
_NARROWINGS = ((4, 0.88), (12, 0.97))
_LARGE = 8000  # elements of a network from which intervals alone are tried first
_MAX_THREADS = 4
_MAX_BYTES = 1 << 30  # of open branches


class Outcome(NamedTuple):
    proved: bool
    suspects: Array  # points of the source at which a case holds or nearly does, the likeliest first
    clearance: float  # the least margin that was seen
    boxes: Mapping[int, Interval]  # ends of layers over the whole source, whatever the case
    is_cut_short: bool  # more steps might decide it


def decide(problem: Problem, budget: Budget, announce: Callable[[str], None] = lambda _: None) -> Outcome:
    if not problem.margins.size:
        return Outcome(True, problem.boxes.lo[:0], math.inf, {}, False)
    return _Search(problem, budget, announce).run()


class _Search:
    def __init__(self, problem: Problem, budget: Budget, announce: Callable[[str], None]) -> None:
        self._problem, self._budget, self._announce = problem, budget, announce
        self._attack_budget = budget.at_most(math.inf)
        self._attack = Attack(problem, self._attack_budget)
        self._cases = np.arange(len(problem.margins))  # those that may still be open
        self._boxes: Mapping[int, Interval] = {}
        self._judged = math.inf  # the depth of the last point that was found not to block a proof

    def run(self) -> Outcome:
        attack, budget = self._attack, self._budget
        attack.explore(self._cases, 256, 0, 0)
        proved = not self._is_blocked() and self._prove()
        is_cut_short = not proved and budget.left <= 0
        if not proved and not is_cut_short:
            for _ in range(30 if budget.is_timed else 1):
                if not attack.has_hit and budget.left > 0:
                    attack.explore(self._cases, 1024, 32, 12)
            attack.polish(8)
        suspects = attack.points[: 0 if proved else 4]
        return Outcome(proved, suspects, float(attack.depths[0]), self._boxes, is_cut_short)

    def _prove(self) -> bool:
        """Cheap bounds come first. With many inputs, the layers' ends are worth tuning before a split."""
        network, budget = self._problem.network, self._budget
        brancher, results = Brancher(self._problem, budget), network.layers[network.last].operands
        if brancher.splits_inputs:
            self._boxes = whole_ranges(network, budget.share(0.5), wanted=results)
            return self._branch(brancher, brancher.roots(self._boxes, self._cases))
        has_maxima = any(isinstance(x, Largest) for x in network.relaxed.values())  # they tune slowly
        for rounds, tuning in _STAGES[network.size < _LARGE : None if has_maxima else -1]:
            self._announce("Bounding the layers")
            self._boxes = whole_ranges(network, budget.share(0.5), rounds, results, self._boxes)
            roots = brancher.roots(self._boxes, self._cases)
            left = [brancher.advance(x, tuning, splits=False) for x in roots if budget.left > 0]
            if budget.left <= 0:
                return False
            self._cases = np.unique(np.concatenate([result.cases for result in left]))
            if not self._cases.size:
                return True
            if self._attacks(left, self._cases, _ATTACK_SHARE if rounds else 1.0):
                return False
        stalled = self._narrowed(brancher, Branches.joined([result.children for result in left]))
        return stalled is not None and self._branch(brancher, iter(stalled))

    def _narrowed(self, brancher: Brancher, roots: Branches) -> list[Branches] | None:
        """Narrows each while its bound rises quickly. Gives those that stay open, or None to give up."""
        if len(roots) > _MAX_NARROWED or not brancher.can_narrow:
            return [roots[i : i + brancher.batch] for i in range(0, len(roots), brancher.batch)]
        budget, left = self._budget.share(_NARROWING_SHARE), [roots[[i]] for i in np.argsort(roots.lowers)]
        for tuning, kept in _NARROWINGS:
            queue, left = left, []
            while queue and budget.left > 0:
                self._announce(f"Narrowing the layers: {len(queue) + len(left):,} cases open")
                taken = queue[: self._threads]
                rounds = _each(partial(brancher.narrow, rounds=tuning, budget=budget), taken)
                del queue[: len(taken)]
                for before, after in zip(taken, (x.children for x in rounds), strict=True):
                    if after:
                        (queue if after.lowers[0] > kept * before.lowers[0] else left).append(after)
                if (queue or left) and self._attacks(rounds, np.concatenate([x.cases for x in queue + left])):
                    return None
            left += queue
        return left

    def _branch(self, brancher: Brancher, roots: Iterator[Branches]) -> bool:
        stack, done = list[Branches](), 0
        while batches := [x for _ in range(self._threads) if (x := _next(stack, roots, brancher.batch))]:
            if self._budget.left <= 0 or sum(branches.nbytes for branches in stack) > _MAX_BYTES:
                return False
            rounds = _each(brancher.advance, batches)
            stack += [result.children for result in reversed(rounds) if result.children]
            done += sum(map(len, batches))
            among = np.unique(np.concatenate([rounds[0].cases, *(x.cases for x in stack)]))
            if (stack and self._attacks(rounds, among)) or any(result.is_stuck for result in rounds):
                return False
            self._announce(f"Splitting: {done:,} branches bounded, {sum(map(len, stack)):,} open")
        return True

    @property
    def _threads(self) -> int:
        """More than one in a search that has a deadline and proves long."""
        is_long = self._budget.is_timed and self._budget.spent > SECOND // 2
        return min(_cores(), _MAX_THREADS) if is_long else 1

    def _attacks(self, rounds: list[Round], among: Array, share: float = _ATTACK_SHARE) -> bool:
        """Gives the attack its share of the steps. Returns whether a proof is then out of reach."""
        for result in reversed(rounds):
            self._attack.offer(result.points, result.cases, result.depths)
        if self._attack_budget.spent < share * self._budget.spent:
            self._attack.explore(among, 4096, 64, 25)
            self._attack.polish(15)
            return self._is_blocked()
        return self._attack.has_hit and self._is_blocked()

    def _is_blocked(self) -> bool:
        """Whether even the bounds at the attack's best point alone leave its case open."""
        attack = self._attack
        if attack.depths[0] >= self._judged:
            return False
        point = Interval.point(attack.points[:1])
        relaxation = Relaxation(self._problem.network, {SOURCE: point}, self._budget)
        lower = relaxation.bound(self._problem.network.last, self._problem.each(attack.cases[:1])).lower
        self._judged = attack.depths[0]
        return not (relaxation.is_empty[0] or (lower > 0).any())


def _next(stack: list[Branches], roots: Iterator[Branches], count: int) -> Branches | None:
    """All cases are bounded once before any is split. Then the newest branches come first, to save memory."""
    if fresh := next(roots, None):
        return fresh
    parts = []
    while stack and count > 0:
        top = stack.pop()
        if len(top) > count:
            stack.append(top[:-count])
        parts.append(top[-count:])
        count -= len(top)
    return Branches.joined(parts) if parts else None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _each(step: Callable[[Branches], Round], batches: list[Branches]) -> list[Round]:
    if len(batches) == 1:
        return [step(*batches)]
    # BLAS's own threads would compete with these.
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(len(batches) - 1) as pool:
        others = pool.map(step, batches[1:])
        return [step(batches[0]), *others]


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

    return ThreadpoolController()

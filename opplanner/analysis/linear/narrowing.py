"""Narrows the layers of one branch to the points at which its case holds.

A case that is nearly ruled out can hold only in a small corner, where many ReLUs are decided. So the ends of
each element are found again, with a multiple of the margins added: those are at most 0 there.
"""

from collections.abc import Mapping

import numpy as np

from opplanner.analysis.linear.bounds import Relaxation, Tuning
from opplanner.analysis.linear.budget import SECOND, Budget
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Problem
from opplanner.analysis.linear.scoring import losses
from opplanner.ir import Array
from opplanner.numerics.intervals import Interval

_STEPS_PER_LAYER = 2 * SECOND
_FIRST_PULL = 0.3  # an element's range, for each range of the margins


def narrowed(
    problem: Problem,
    case: Array,
    known: Mapping[int, Interval],
    weights: Array,
    tuning: Tuning,
    rounds: int,
    budget: Budget,
) -> dict[int, Interval]:
    """`weights` on the margins of `case`, and `tuning`, are those of the branch's best bound."""
    network, last = problem.network, problem.network.last
    coefficients = problem.weighted(case, weights)[:, None]
    is_margin = problem.each(case).any(1)
    boxes = {**known, last: Interval(np.full(is_margin.shape, -np.inf), np.where(is_margin, 0.0, np.inf))}
    relaxation = Relaxation(network, boxes, budget, None)
    bound = relaxation.bound(last, coefficients, tuning)
    middle = network.values((known[SOURCE].lo + known[SOURCE].hi) / 2)[last]
    span = max((coefficients[:, 0] * middle).sum(), 0) - bound.lower.item()
    if not 0 < span < np.inf:
        return dict(known)
    cuts = {n: x * (_FIRST_PULL / span) for n, x in {**tuning.multipliers, last: -coefficients}.items()}
    start = Tuning(tuning.blends, cuts, tuning.tilts)
    for number, loss in losses(relaxation, bound).items():
        if relaxation.is_empty[0] or budget.left <= 0:
            break
        layer = next(x for x in network.relaxed.values() if number in x.operands)
        worth = (layer.looseness(relaxation.boxes[number]) > 0) * (loss + 1e-300)
        if number not in network.shallow and worth.any():
            relaxation.sharpen(number, worth, rounds, start, _STEPS_PER_LAYER)
            relaxation = Relaxation(network, relaxation.boxes, budget, None)
    return {number: relaxation.boxes[number] for number in known}

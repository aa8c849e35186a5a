"""Ends for each element of a program's values, far tighter than intervals give for a small network."""

from collections.abc import Collection, Iterable

import numpy as np

from opplanner.analysis.element_bounds import input_bounds
from opplanner.analysis.linear.bounds import Relaxation, whole_ranges
from opplanner.analysis.linear.branches import FEW_INPUTS
from opplanner.analysis.linear.budget import SECOND, Budget
from opplanner.analysis.linear.extraction import Extraction, labellings
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.roundings import ACCOUNTED_FOR
from opplanner.analysis.ranges import Ranges
from opplanner.ir import Program, Var
from opplanner.numerics.intervals import Interval

_ROUNDS, _MAX_PIECES = 8, 256


@np.errstate(all="ignore")
def element_ranges(
    program: Program, ranges: Ranges, variables: Iterable[Var], steps: int = 2 * SECOND
) -> dict[Var, Interval]:
    """f64 arrays that broadcast to each of `variables`, and hold its computed elements.

    A value is left out if it may be infinite, NaN or tainted, or if the steps do not reach it.
    """
    if not program.arithmetic.freedoms <= ACCOUNTED_FOR:
        return {}
    budget = Budget(steps)
    extraction = Extraction(program, ranges, input_bounds(program), budget)
    labels = {var: labellings(var, program)[-1] for var in sorted(variables, key=lambda var: var.index)}
    refs = {var: ref for var, at in labels.items() if (ref := extraction.ref(var, at)) is not None}
    found = {var: extraction.limits(var, labels[var]) for var in refs}
    wanted = {ref.layer for ref in refs.values() if ref.layer > SOURCE}
    if wanted and (network := Network(extraction.out.layers(), wanted)).is_modest:
        boxes = layer_ranges(network, budget, wanted)
        for var, ref in refs.items():
            if ref.layer in wanted:
                lo, hi = (end[0, ref.array] for end in boxes[ref.layer])
                found[var] = Interval(np.fmax(lo, found[var].lo), np.fmin(hi, found[var].hi))
    return found


def layer_ranges(network: Network, budget: Budget, wanted: Collection[int]) -> dict[int, Interval]:
    """The ends of each layer, as one branch: over pieces of a source of few inputs, or with tuned slopes."""
    before = budget.spent
    boxes = whole_ranges(network, budget, wanted=wanted)
    lo, hi = boxes[SOURCE]
    varying, price = np.flatnonzero(lo < hi), budget.spent - before
    if not network.relaxed or not varying.size or budget.left < 8 * price:
        return boxes
    if varying.size > FEW_INPUTS:
        return whole_ranges(network, budget, _ROUNDS, wanted, boxes) if budget.left > 60 * price else boxes
    while 2 * len(lo) <= min(_MAX_PIECES, budget.left / price):
        axis = varying[int(np.log2(len(lo))) % varying.size]
        middle, count = (lo[:, axis] + hi[:, axis]) / 2, len(lo)
        lo, hi = np.tile(lo, (2, 1)), np.tile(hi, (2, 1))
        hi[:count, axis] = lo[count:, axis] = middle
    pieces = Relaxation(network, boxes | {SOURCE: Interval(lo, hi)}, budget, wanted=wanted).boxes
    return {
        n: Interval(box.lo.min(0, keepdims=True), box.hi.max(0, keepdims=True)) for n, box in pieces.items()
    }

"""Ends for each element of a network's layers, far tighter than intervals give for a small network."""

from collections.abc import Collection

import numpy as np

from opplanner.analysis.linear.bounds import Relaxation, whole_ranges
from opplanner.analysis.linear.branches import FEW_INPUTS
from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Network
from opplanner.numerics.intervals import Interval

_ROUNDS, _MAX_PIECES = 8, 256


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

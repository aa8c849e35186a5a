import itertools

import numpy as np
import pytest

from opplanner.analysis.linear.bounds import Relaxation
from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.layers import Accumulation, Edge, Product, Source, Sum
from opplanner.analysis.linear.maxima import Largest
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.relaxations import Relu
from opplanner.numerics.intervals import Interval

CORNERS = np.array(list(itertools.product([0, 1], repeat=6)))


def first_layer(rng, last):
    """A convolution, whose results are shuffled and scaled."""
    box = Interval(rng.uniform(-1, 0, 6), rng.uniform(0, 1, 6))
    windows = Edge(0, np.arange(4)[:, None] + np.arange(3))
    product = Product(windows, rng.normal(size=(1, 3, 2)), Accumulation(0, True), rng.normal(size=8) / 4)
    scaled = Sum([(Edge(1, rng.permutation(8)), rng.normal(size=8))], rng.normal(size=8) / 9)
    return Network({0: Source(box), 1: product, 2: scaled, 3: last}, [3]), box


@pytest.mark.parametrize("last", [Relu(2, 8), Largest(2, 2, 4)])
@pytest.mark.parametrize("cut", [0, 2e-4, 0.1])
@np.errstate(all="ignore")
def test_every_tilt_gives_a_plane_below_the_layer(last, cut):
    rng, checked = np.random.default_rng(0), 0
    for _ in range(20):
        network, box = first_layer(rng, last)
        points = box.lo + np.concatenate([CORNERS, rng.random((200, 6))]) * (box.hi - box.lo)
        values = network.values(points)
        # Narrower ends, as a split leaves them, hold for only some of the points.
        lo, hi = values[2].min(0), values[2].max(0)
        ends = Interval(lo + cut * (hi - lo) * (rng.random(8) < 0.5) - 1e-9, hi + 1e-9)
        inside = (values[2] >= ends.lo).all(1)
        known = {0: Interval(box.lo[None], box.hi[None]), 2: ends}
        relaxation = Relaxation(network, known, Budget(np.inf), None)
        tuning, rows = relaxation.tuning(), -np.eye(last.size).repeat(20, 0)[None]
        tuning.tilts[0] = np.clip(rng.normal(size=(1, rows.shape[1], 6)) * 2, -1, 1)
        tuning.blends[3] = rng.random((1, rows.shape[1], tuning.blends[3].shape[2]))
        bound = relaxation.bound(3, rows, tuning)
        slopes = bound.slopes[0]
        planes = bound.lower[0] + points @ slopes.T - (slopes * relaxation.corner(bound)[0]).sum(1)
        assert (planes <= values[3] @ rows[0].T)[inside].all()
        checked += inside.sum() * bound.leans[3].k.any()
    assert checked > 1000


@np.errstate(all="ignore")
def test_a_tilt_closes_the_gap_of_two_chords():
    """relu(a + b) + relu(a - b) is at most 2 on the square, where chords give 3."""
    box, weights = Interval(-np.ones(2), np.ones(2)), np.array([[[1.0, -1, 1, -1], [1, -1, -1, 1]]])
    product = Product(Edge(0, np.arange(2)), weights, Accumulation(0, True))
    network = Network({0: Source(box), 1: product, 2: Relu(1, 4)}, [2])
    relaxation = Relaxation(network, {0: Interval(box.lo[None], box.hi[None])}, Budget(np.inf), None)
    tuning, row = relaxation.tuning(), -np.array([[[1.0, 0, 1, 0]]])
    lowers = []
    for _ in range(3):
        lowers.append((bound := relaxation.bound(2, row, tuning)).lower.item())
        tuning.level(bound)
    assert lowers[0] == pytest.approx(-3)
    assert -2.7 < max(lowers) <= -2

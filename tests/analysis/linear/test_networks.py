import numpy as np
import pytest

from opplanner.analysis.linear import attack, branching
from opplanner.analysis.linear.budget import SECOND, Budget
from opplanner.analysis.linear.layers import Accumulation, Edge, Product, Source
from opplanner.analysis.linear.network import Network, Problem
from opplanner.analysis.linear.relaxations import Relu
from opplanner.numerics.intervals import Interval


def problem(*dense):
    """Whether an output of these layers can be at most 0, for inputs from -1 to 1."""
    box = Interval(-np.ones(len(dense[0][0])), np.ones(len(dense[0][0])))
    layers = {0: Source(box)}
    for place, (weights, bias) in enumerate(dense):
        edge = Edge(2 * place, np.arange(len(weights)))
        layers[2 * place + 1] = Product(edge, weights[None], Accumulation(2.0**-24, True), bias)
        layers[2 * place + 2] = Relu(2 * place + 1, len(bias))
    cases = np.arange(len(bias))
    network = Network(layers, [2 * place + 1])
    return Problem(network, cases[:, None], Interval(box.lo[None], box.hi[None]), cases * 0)


@np.errstate(all="ignore")
def test_the_attack_crosses_a_flat_region(monkeypatch):
    weights = np.random.default_rng(0).normal(size=(200, 1))
    flat = problem((weights, -0.9 * np.abs(weights).sum(0)), (-np.ones((1, 1)), np.ones(1)))

    def hits():
        search = attack.Attack(flat, Budget(np.inf))
        search.explore(np.arange(1), 64, 8, 12)
        return search.has_hit

    assert hits()
    monkeypatch.setattr(Relu, "blurred_slopes", lambda self, x, _: self.slopes(x))
    assert not hits()


@pytest.mark.parametrize("threads", [1, 2])
@np.errstate(all="ignore")
def test_narrowing_decides_a_deep_network_up_to_its_least_output(threads, monkeypatch):
    rng = np.random.default_rng(0)
    shapes = (40, 24), (24, 24), (24, 24), (24, 24), (24, 2)
    dense = [(rng.normal(size=shape) / shape[0] ** 0.5, rng.normal(size=shape[1])) for shape in shapes]
    dense[0] = dense[0][0] * 0.3, dense[0][1]
    least = np.zeros(2)
    for case in (0, 1):
        search = attack.Attack(problem(*dense), Budget(np.inf))
        search.explore(np.array([case]), 64, 16, 30)
        least[case] = search.depths[0]
    monkeypatch.setattr(branching._Search, "_threads", threads)
    monkeypatch.setattr(branching._Search, "_is_blocked", lambda _: False)
    monkeypatch.setattr(branching._Search, "_branch", lambda self, _, roots: not list(roots))

    def is_proved(room):
        raised = problem(*dense[:-1], (dense[-1][0], dense[-1][1] - least + room))
        return branching.decide(raised, Budget(SECOND // 2)).proved

    assert is_proved(0.15)
    assert not is_proved(-1e-6)
    monkeypatch.setattr(branching, "_NARROWINGS", ())
    assert not is_proved(0.15)

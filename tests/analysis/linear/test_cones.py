import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.analysis.element_bounds import input_bounds
from opplanner.analysis.linear import bounds
from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.cones import cone
from opplanner.analysis.linear.extraction import Extraction
from opplanner.analysis.linear.network import Network
from opplanner.analysis.ranges import analyze
from opplanner.backends import reference
from opplanner.planner import program_of


def convolutions(radius):
    """With padding, groups, a skip, a product and both kinds of pooling."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.normal(size=shape).astype(np.float32)

    g, middle = op.Graph(), weights(1, 1, 16, 16)
    lo, hi = middle - np.float32(radius), middle + np.float32(radius)
    x = ops.conv(g.input("x", "f32", [1, 1, 16, 16], range=(lo, hi)), weights(4, 1, 3, 3), pads=[1] * 4)
    x = ops.max_pool(ops.relu(x), kernel=[2, 2], strides=[2, 2])
    x = ops.relu(ops.conv(x, weights(4, 2, 3, 3), weights(4), pads=[1] * 4, groups=2) - x) * weights(4, 1, 1)
    g.output("y", ops.average_pool(x * ops.tanh(x), kernel=[2, 2]))
    program = program_of(g)
    extraction = Extraction(program, analyze(program), input_bounds(program), Budget(np.inf))
    y = extraction.ref(program.outputs["y"], (None,) * 4)
    samples = [np.where(rng.random(lo.shape) < 0.5, lo, hi) for _ in range(8)]
    runs = [reference.trace(program.vars, {"x": x}, {}).values[program.outputs["y"]] for x in samples]
    return Network(extraction.out.layers(), [y.layer]), y.array, np.array(runs)


@np.errstate(all="ignore")
def test_a_cone_computes_what_its_network_does():
    network, rng = convolutions(1)[0], np.random.default_rng(1)
    values = network.values(rng.normal(size=(3, network.layers[0].size)))
    for number in list(network.layers)[1:]:
        elements = rng.permutation(network.layers[number].size)[:2]
        part = cone(network, number, elements)
        found = part.network.values(values[0][:, part.origins[0][1]])
        for layer, (origin, at) in part.origins.items():
            np.testing.assert_allclose(found[layer], values[origin][:, at], atol=1e-9)
        assert np.array_equal(part.origins[part.network.last][1], elements)
    assert part.network.size < network.size / 2


@pytest.mark.parametrize("radius", [3e-7, 0.05])
@np.errstate(all="ignore")
def test_ends_by_patch_hold_runs_and_are_those_of_the_whole(radius, monkeypatch):
    network, places, runs = convolutions(radius)
    ends, spent = [], []
    for least in (0, np.inf):
        monkeypatch.setattr(bounds, "_LEAST_WORTH_CUTTING", least)
        box = bounds.whole_ranges(network, budget := Budget(1e12), wanted=[network.last])[network.last]
        ends.append(np.array([*box])[:, 0, places])
        spent.append(budget.spent)
    (lo, hi), whole = ends
    assert ((lo <= runs) & (runs <= hi)).all()
    assert (np.abs(ends[0] - whole) <= 0.01 * (hi - lo) + 1e-9).all()
    assert spent[0] != spent[1]

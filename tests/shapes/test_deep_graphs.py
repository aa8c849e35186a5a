"""Layers that shorten a named size, stacked deep: the sizes are right, and the work grows with the depth."""

import itertools
import random

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.shapes import Bounds, evaluate, symbol

# Each layer, and what it makes of a length.
LAYERS = {
    "front crop": (lambda x, w: x[:, :, 1:], lambda t: t - 1),
    "crops in turn": (lambda x, w: x[:, :, 2:][:, :, :-1], lambda t: t - 3),
    "difference": (lambda x, w: x[:, :, 1:] - x[:, :, :-1], lambda t: t - 1),
    "cropped skip": (lambda x, w: ops.conv(x, w) + x[:, :, 1:-1], lambda t: t - 2),
    "strided skip": (
        lambda x, w: ops.conv(x, w, strides=[2], pads=[1, 1]) + x[:, :, ::2],
        lambda t: (t + 1) // 2,
    ),
    "same": (lambda x, w: ops.conv(x, w, strides=[2], auto_pad="same_upper"), lambda t: (t + 1) // 2),
    "pool": (
        lambda x, w: ops.max_pool(x, kernel=[3], strides=[2], pads=[1, 1], ceil_mode=True),
        lambda t: t // 2 + 1,
    ),
}


def stacked(kind, depth):
    g = op.Graph("g")
    x = g.input("x", "f32", [1, 1, "t"], range=(-1, 1))
    w = g.constant("w", np.full((1, 1, 3), 0.25, np.float32))
    for _ in range(depth):
        x = LAYERS[kind][0](x, w)
    g.output("y", x)
    return g


@pytest.mark.parametrize("kind", LAYERS)
def test_ten_times_the_layers_take_about_ten_times_the_steps(kind, monkeypatch):
    interval, steps = Bounds.interval, [0]

    def counted(self, size):
        steps[-1] += 1
        assert len(steps) == 1 or steps[-1] < 25 * steps[0]
        return interval(self, size)

    monkeypatch.setattr(Bounds, "interval", counted)
    op.plan(stacked(kind, 8), backend="reference")
    steps.append(0)
    plan = op.plan(stacked(kind, 80), backend="reference")
    monkeypatch.undo()
    length = 300
    for _ in range(80):
        length = LAYERS[kind][1](length)
    assert plan.run({"x": np.zeros((1, 1, 300), np.float32)})["y"].shape == (1, 1, length)


def test_a_size_that_uses_the_last_one_twice_stays_small():
    bounds, size, value = Bounds(), symbol("t"), 1000
    for _ in range(300):
        size, value = bounds.maximum(size // 2 * 2 - 1, size // 3), max(value // 2 * 2 - 1, value // 3)
    assert evaluate(size, {"t": 1000}) == value
    lo, hi = Bounds({"t": (900, 1100)}).interval(size)
    assert lo <= value <= hi
    assert len(str(size)) < 5000


def test_merged_clamps_and_quotients_keep_their_values():
    rng, bounds = random.Random(0), Bounds({"t": (0, 60)})
    steps = [
        lambda s, k, low, high: low(s, k),
        lambda s, k, low, high: high(s, k),
        lambda s, k, low, high: s - low(s, k),
        lambda s, k, low, high: s - k,
        lambda s, k, low, high: s // (abs(k) + 1),
    ]
    for _ in range(300):
        size, values = symbol("t"), list(range(61))
        for step in rng.choices(steps, k=5):
            k = rng.randint(-3, 8)
            size = step(size, k, bounds.minimum, bounds.maximum)
            values = [step(value, k, min, max) for value in values]
        assert [evaluate(size, {"t": t}) for t in range(61)] == values


def test_slices_of_slices_agree_with_numpy():
    ends = [None, 1, 3, -2]
    cuts = [slice(*parts) for parts in itertools.product(ends, ends, [1, 2, -1])]
    rng, g = random.Random(0), op.Graph("g")
    x = g.input("x", "f32", ["t"], range=(0, 20))
    chains = [rng.choices(cuts, k=3) for _ in range(40)]
    for index, (a, b, c) in enumerate(chains):
        g.output(f"y{index}", x[a][b][c])
    plan = op.plan(g, backend="reference")
    for length in range(1, 14):
        data = np.arange(length, dtype=np.float32)
        results = plan.run({"x": data})
        for index, (a, b, c) in enumerate(chains):
            np.testing.assert_array_equal(results[f"y{index}"], data[a][b][c])


def test_the_parts_of_an_axis_add_up_to_it():
    x = op.Graph("g").input("x", "f32", ["t"])
    assert ops.concat(x[:2], x[2:5], x[5:], axis=0).shape == x.shape

"""Layers get bounds that are sound on sampled inputs, and small enough to use."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

RNG = np.random.default_rng
WEIGHTS = (RNG(0).standard_normal((64, 64)) / 8).astype(np.float32)
POOLED = {"dims": {"seq": (1, 512)}, "assume": ["sum(mask, axis=1) >= 1"]}


def graph_of(build, shape, ends, masked=False):
    g = op.Graph("layer")
    inputs = [g.input("x", "f32", shape, range=ends)]
    inputs += [g.input("mask", "i64", shape[:2], range=(0, 1))] if masked else []
    g.output("y", build(*inputs))
    return g


def bound(graph, **spec):
    return op.check(graph, **spec).outputs["y"].error_bound


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def standardized(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(epsilon))


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def leaky(x):
    return ops.where(ops.less(x, 0.0), x * 0.125, x)


def attention(x):
    return ops.softmax(x @ ops.transpose(x, perm=[1, 0]) * 0.125) @ x


LAYERS = {
    "softmax": (ops.softmax, softmax, (-10, 10), 2e-6),
    "wide softmax": (ops.softmax, softmax, (-3e38, 3e38), 1e-5),
    "log softmax": (ops.log_softmax, lambda x: np.log(softmax(x)), (-10, 10), 1e-5),
    "layer norm": (lambda x: ops.layer_norm(x, epsilon=0.1), lambda x: standardized(x, 0.1), (-4, 4), 2e-5),
    "variance": (
        lambda x: ops.reduce_variance(x, [1]),
        lambda x: x.var(1, keepdims=True),
        (9990, 10010),
        4e-6,
    ),
    "matmul": (lambda x: x @ WEIGHTS, lambda x: x @ WEIGHTS, (-1, 1), 2e-5),
    "gelu": (lambda x: ops.gelu(x @ WEIGHTS), lambda x: gelu(x @ WEIGHTS), (-1, 1), 2e-5),
    "leaky": (
        lambda x: leaky(x @ WEIGHTS),
        lambda x: np.maximum(x @ WEIGHTS, x @ WEIGHTS / 8),
        (-1, 1),
        6e-5,
    ),
    "attention": (attention, lambda x: softmax(x @ x.T / 8) @ x, (-1, 1), 1e-4),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    build, real, ends, useful = LAYERS[name]
    graph = graph_of(build, [32, 64], ends)
    x = RNG(1).uniform(*ends, (32, 64)).astype(np.float32)
    seen = abs(op.plan(graph, backend="reference").run({"x": x})["y"] - real(x.astype(float))).max()
    assert seen <= bound(graph) <= useful


def test_an_assumed_variance_tightens_layer_norm():
    graph = graph_of(ops.layer_norm, ["batch", 64], (-4, 4))
    assert bound(graph, assume=["mean((x - mean(x, -1, True))**2, -1) >= 0.5"]) < 1e-5 < bound(graph) < 1e-3


def spelled_pool(x, mask, counted=lambda weights: weights):
    weights = ops.cast(ops.unsqueeze(mask, [2]), to="f32")
    return ops.reduce_sum(x * 0.1 * weights, [1]) / ops.maximum(ops.reduce_sum(counted(weights), [1]), 1e-9)


@pytest.mark.parametrize("pool", [lambda x, mask: ops.masked_mean_pool(x * 0.1, mask), spelled_pool])
def test_pooling_passes_an_error_on_once_for_any_length(pool):
    assert 2**-22 < bound(graph_of(pool, ["batch", "seq", 4], (-50, 50), True), **POOLED) < 1e-6


def test_a_sum_over_another_count_is_no_average():
    def pool(x, mask):
        return spelled_pool(x, mask, lambda weights: ops.reduce_max(weights, [1]))

    graph = graph_of(pool, ["batch", "seq", 4], (-50, 50), True)
    x = np.full((1, 512, 4), 49.3, np.float32)
    y = op.plan(graph, backend="reference").run({"x": x, "mask": np.ones((1, 512), np.int64)})["y"]
    assert 1e-6 < abs(y - 512 * x[0, 0].astype(float) * np.float32(0.1)).max() <= bound(graph, **POOLED)


@pytest.mark.parametrize(("precision", "step"), [("f16", 2**-10), ("bf16", 2**-7)])
def test_half_precision_counts_the_rounding_of_inputs(precision, step):
    assert step / 2 <= bound(graph_of(ops.relu, [4], (1, 1.9)), precision=precision) <= step / 2 * 1.001


def test_no_bound_where_a_hazard_can_reach_the_output():
    assert bound(graph_of(ops.log, [4], (0, 1))) is None
    assert bound(graph_of(lambda x: ops.where(ops.greater(x, 0.0), ops.log(x), 0.0), [4], (0, 1))) < 1e-4


def test_a_bound_that_says_nothing_is_left_out_and_local_bounds_remain():
    def deep(x):
        for _ in range(12):
            x = ops.tanh(x @ WEIGHTS)
        return x

    report = op.check(graph_of(deep, [1, 64], (-1, 1)))
    assert report.outputs["y"].error_bound is None
    assert all(0 < node.local_error < 1e-4 for node in report.nodes)


def test_the_nodes_that_add_most_are_named():
    def build(x):
        return ops.subtract(ops.add(x * 0.1, 4096.0, name="absorb"), 4096.0, name="restore")

    output = op.check(graph_of(build, [1], (0, 1))).outputs["y"]
    assert output.error_sources[0] == ("absorb", pytest.approx(2**-12))
    assert "restore" not in dict(output.error_sources)
    assert sum(part for _, part in output.error_sources) == pytest.approx(output.error_bound)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_contract_sees_the_rounding_of_its_input(dtype):
    g = op.Graph("gelu")
    g.output("y", ops.gelu(g.input("x", dtype, ["n"], range=(1, 1.99))))
    x = np.linspace(1, 1.99, 999).astype(f"float{dtype[1:]}")
    y = op.plan(g, backend="reference", precision="bf16").run({"x": x})["y"]
    assert 2**-8 < abs(y - gelu(x.astype(float))).max() <= bound(g, precision="bf16") < 2**-6


def test_subdivision_covers_every_finite_input():
    assert bound(graph_of(lambda x: ops.relu(x) + ops.log(ops.exp(-ops.abs(x)) + 1), [8], None)) < 1e-6

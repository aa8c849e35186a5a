"""Random fixed-point pipelines lie within their bounds of the same steps in f64."""

import numpy as np

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff import error_bounds
from opplanner.backends import reference
from opplanner.planner import program_of


def steps(graph, rng, number):
    """Each as an operator on [4, 4], and as a function of real values."""
    stored, scale = rng.integers(1, 300, (4, 4)), int(rng.choice([3, 100, 4096]))
    constant, real = graph.constant(f"c{number}", stored, scale=scale), stored / scale
    return [
        (ops.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
        (ops.tanh, np.tanh),
        (ops.relu, lambda x: np.maximum(x, 0)),
        (ops.gelu, lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2),
        (lambda x: ops.softmax(x, 0), lambda x: np.exp(x - np.logaddexp.reduce(x, 0))),
        (lambda x: ops.rescale(x, scale), lambda x: x),
        (lambda x: x * constant, lambda x: x * real),
        (lambda x: x / constant, lambda x: x / real),
        (lambda x: x @ constant, lambda x: x @ real),
        (lambda x: x + ops.rescale(constant, x.scale), lambda x: x + real),
        (lambda x: x * ops.tanh(constant), lambda x: x * np.tanh(real)),
        (lambda x: x - ops.mean_all(x), lambda x: x - x.mean()),
        (lambda x: x - ops.reduce_mean(x, [1], False), lambda x: x - x.mean(1)),
        (lambda x: ops.transpose(x, perm=[1, 0]), np.transpose),
        (lambda x: ops.reshape(ops.reshape(x, [16]), [4, 4]), lambda x: x),
    ]


def error_and_bound(seed):
    rng, graph = np.random.default_rng(seed), op.Graph("pipeline")
    value = graph.input("x", "i64", [4, 4], scale=1000, range=(-3000, 3000))
    x = rng.integers(-3000, 3001, (4, 4))
    real = x / 1000
    for number in range(rng.integers(1, 5)):
        choices = steps(graph, rng, number)
        operator, function = choices[rng.integers(len(choices))]
        if value.scale < 10**10:
            value, real = operator(value), function(real)
    graph.output("y", value)
    program = program_of(graph)
    (y,) = reference.evaluate([program.outputs["y"]], {"x": x}, {})
    error = (abs(y / value.scale - real) - 1e-13 * (1 + abs(real))).max()
    return error, error_bounds(program, analyze(program))["y"].bound


def test_random_pipelines():
    results = {seed: error_and_bound(seed) for seed in range(80)}
    bounded = {seed: result for seed, result in results.items() if result[1] is not None}
    assert len(bounded) > 70
    assert [seed for seed, (error, bound) in bounded.items() if error > bound] == []

"""The same operators from Python: scales, plain numbers and lists."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.planner import program_of

STORED = np.array([[150, -250], [50, 100]])


@pytest.mark.parametrize(
    ("build", "scale", "wanted"),
    [
        (lambda x: x + 1, 100, STORED + 100),
        (lambda x: -x - x, 100, -2 * STORED),
        (lambda x: x * x, 10_000, STORED * STORED),
        (lambda x: x @ x, 10_000, STORED @ STORED),
        (lambda x: x / 3, 100, [[50, -83], [16, 33]]),
        (lambda x: x / ops.transpose(x), 100, [[100, -500], [-20, 100]]),
        (lambda x: ops.where(ops.less(x, 1), x, 2), 100, [[200, -250], [50, 200]]),
        (lambda x: ops.gather(ops.reshape(x, [-1, 1]), 1), 100, [-250]),
        (lambda x: ops.cumsum(ops.concat(x, x, axis=1), 1), 100, np.tile(STORED, 2).cumsum(1)),
        (lambda x: ops.split(x, 2, axis=1)[1], 100, STORED[:, 1:]),
        (lambda x: ops.sign(x), 1, np.sign(STORED)),
        (lambda x: ops.shape_of(x), 1, [2, 2]),
        (lambda x: ops.cast(x, "f32"), 1, STORED / 100),
    ],
)
def test_scales_are_inferred(build, scale, wanted):
    graph = op.Graph()
    y = build(graph.input("x", "i64", [2, 2], scale=100))
    graph.output("y", y)
    assert y.scale == scale
    np.testing.assert_array_equal(op.plan(graph, backend="reference").run({"x": STORED})["y"], wanted)


def test_a_scale_past_i64_is_refused():
    x = op.Graph().input("x", "i64", [2, 2], scale=10**10)
    with pytest.raises(op.Error, match="scale-mismatch"):
        x @ x


@pytest.mark.parametrize(("scale", "is_exact"), [(1, True), (100, False)])
def test_only_a_division_without_scales_is_exact(scale, is_exact):
    graph = op.Graph()
    graph.output("y", graph.input("x", "i64", [2], range=(0, 999), scale=scale) / 3)
    assert (op.check(graph, require=["exact(y)"]).verdict == "proved") == is_exact


@pytest.mark.parametrize(("exponent", "is_product"), [(2.0, True), (2.0004, False)])
def test_only_a_stored_whole_exponent_becomes_a_product(exponent, is_product):
    graph = op.Graph()
    graph.output("y", ops.power(graph.input("x", "f32", [2], range=(1, 2)), exponent))
    program = program_of(graph, precision="f16")
    assert all(var.prim != "pow" for var in program.vars) == is_product

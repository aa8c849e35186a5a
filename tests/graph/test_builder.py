"""Operators from Python: signs, scales, plain numbers and lists."""

import operator

import numpy as np
import pytest
from testkit.catalogue import run
from testkit.sketch import Sketch

import opplanner as op
from opplanner import ops
from opplanner.backends import reference
from opplanner.ir import DType, var_of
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
        (lambda x: ops.where(x < 1, x, 2), 100, [[200, -250], [50, 200]]),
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


LEFT, RIGHT = np.float32([[-2, -0.0, 0.5, np.nan, np.inf]]), np.float32([[0], [0.5], [np.nan]])
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("compare", COMPARISONS)
def test_values_and_tensors_compare_as_numpy_does(compare):
    def each_way(a, b):
        return [compare(a, b), compare(a, 0.5), compare(0, a)]

    graph, sketch, inputs = op.Graph(), Sketch(), {"a": LEFT, "b": RIGHT}
    values = each_way(*(graph.input(name, "f32", x.shape, finite=False) for name, x in inputs.items()))
    tensors = each_way(*(sketch.input(name, x.shape) for name, x in inputs.items()))
    for number, value in enumerate(values):
        graph.output(f"y{number}", value)
    wanted = [x.tolist() for x in each_way(LEFT, RIGHT)]
    assert [y.tolist() for y in op.plan(graph, backend="reference").run(inputs).values()] == wanted
    assert [y.tolist() for y in reference.evaluate([*map(var_of, tensors)], inputs, {})] == wanted


def test_powers_magnitudes_and_logic_follow_numpy():
    def formula(x, where):
        return where(((x < 0) | (x > 2)) & ~(x == 3) ^ (x == 1), abs(x) ** 3, 2**x)

    x = np.arange(-3, 6, dtype=np.float32)
    np.testing.assert_allclose(run(lambda x: formula(x, ops.where), x), formula(x, np.where), rtol=1e-6)


def test_a_value_has_no_truth_value():
    x = op.Graph().input("x", "f32", [])
    with pytest.raises(op.Error, match=r"ops\.where"):
        _ = 0 < x < 1


def test_inside_a_definition_an_operator_takes_numbers_and_lists():
    x = Sketch().input("x", [2, 2], dtype=DType.F64)
    y = ops.where(x > 0, ops.power(ops.gather(x, [1, 0], axis=1), 2), 0.1)
    wanted = np.where(STORED > 0, STORED[:, ::-1] ** 2, 0.1)
    assert np.array_equal(reference.evaluate([var_of(y)], {"x": STORED * 1.0}, {})[0], wanted)


@pytest.mark.parametrize(
    ("mistake", "clue"),
    [
        (lambda g, x: g.input("z", "f33", []), "Did you mean 'f32'?"),
        (lambda g, x: g.output(x, "y"), "output(name, value)"),
        (lambda g, x: ops.concat([x, x]), "concat(*inputs, axis)"),
        (lambda g, x: ops.reshape(x, ["m", -1]), "no size called 'm'"),
        (lambda g, x: ops.relu(ops.reshape(x, x, name="r")).shape, "The shape of relu_2 is needed"),
        (lambda g, x: ops.squeeze(x)[0], "Settle which sizes are 1 before the run"),
    ],
)
def test_mistakes_are_named(mistake, clue):
    graph = op.Graph()
    with pytest.raises(op.Error) as caught:
        mistake(graph, graph.input("x", "i64", ["n"]))
    assert clue in str(caught.value)

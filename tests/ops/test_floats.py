import math

import numpy as np
import pytest
from testkit.catalogue import f32, graph_of, refusal, run

import opplanner as op
from opplanner import ops


def test_tails_keep_their_digits():
    assert run(ops.sigmoid, f32(-20)) == pytest.approx(2.0611537e-9, rel=3e-7, abs=0)
    assert run(ops.softplus, f32([-80, -15, 0, 15, 3e38])) == pytest.approx(
        [math.exp(-80), math.log1p(math.exp(-15)), math.log(2), 15, 3e38], rel=3e-7, abs=0
    )
    for x in (f32([0, -18, -18]), f32([-80, 0]), np.array([0.0, -40, -40])):
        expected = -math.log1p((len(x) - 1) * math.exp(x.min()))
        assert run(ops.log_softmax, x).max() == pytest.approx(expected, rel=3e-7, abs=0)
    assert run(ops.gelu, f32(-5)) == pytest.approx(-2.2917962e-7, rel=1e-5, abs=0)


@pytest.mark.parametrize("approximate", ["tanh", "none"])
def test_gelu_has_no_hazard_at_the_ends(approximate):
    ends = f32([-np.inf, -3.4e38, -12, 0, 12, 3.4e38, np.inf])
    assert np.array_equal(run(ops.gelu, ends, approximate=approximate), np.maximum(ends, 0))
    assert np.isnan(run(ops.gelu, f32(np.nan), approximate=approximate))


def test_softmax_of_masked_and_far_apart_scores():
    assert run(ops.softmax, f32([[-3e38, 3e38], [-np.inf, 4], [7, 7]])).tolist() == [
        [0, 1],
        [0, 1],
        [0.5, 0.5],
    ]
    assert refusal(ops.softmax, f32([-np.inf, -np.inf])).code == "invalid-operation"
    assert run(ops.softmax, np.ones((2, 0), np.float32)).shape == (2, 0)
    assert run(ops.log_softmax, f32([-200, 0])).tolist() == [-200, 0]
    assert refusal(ops.log_softmax, f32([-3e38, 3e38])).code == "float-overflow"


def test_layer_norm_takes_all_axes_from_its_axis_on():
    x = f32([[[0, 0], [2, 2]], [[5, 5], [5, 5]]])
    y = run(ops.layer_norm, x, f32([2, 4]), f32([[10], [20]]), axis=1, epsilon=3)
    assert y.tolist() == [[[9, 8], [21, 22]], [[10, 10], [20, 20]]]


def test_norms_of_a_zero_row():
    zeros = np.zeros(4, np.float32)
    for operator in (ops.layer_norm, ops.rms_norm, ops.l2_normalize):
        assert not run(operator, zeros).any()
    assert refusal(ops.rms_norm, zeros, epsilon=0).code == "division-by-zero"
    assert refusal(ops.layer_norm, zeros, epsilon=-1).code == "bad-attribute"
    assert (
        run(ops.l2_normalize, f32([[3, 0], [4, -7]]), axis=0).tolist() == f32([[0.6, 0], [0.8, -1]]).tolist()
    )


def test_half_types_are_widened_inside_an_operator():
    y = run(ops.layer_norm, np.array([300, -300], np.float16))
    assert y.dtype == np.float16
    assert y.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("operator", "x", "slopes"),
    [
        (ops.softplus, [-200, 0, 20, 21, 3e38], [0, 0.5, 1, 1, 1]),
        (ops.gelu, [-3e38, -11, 0, 11, 3e38], [0, 0, 0.5, 1, 1]),
        (lambda x: ops.gelu(x, "none"), [-3e38, -11, 0, 11, 1e18], [0, 0, 0.5, 1, 1]),
        (ops.l2_normalize, [0, 0], [1e12, 1e12]),
        (ops.log_softmax, [5, 5, -200], [-0.5, -0.5, 1]),
        (ops.log_softmax, [5, -200], [-1, 1]),
        (ops.max_all, [1, np.nan, 3], [0, 0, 1]),
    ],
)
def test_gradients_at_the_seams_of_a_definition(operator, x, slopes):
    graph = graph_of(operator, [f32(x)])
    ones = np.ones_like(run(operator, f32(x)))
    gradient = op.plan(op.grad(graph, of="y", wrt=["x0"])).run({"x0": f32(x), "grad_y": ones})["grad_x0"]
    assert gradient.tolist() == pytest.approx(slopes, rel=1e-6)

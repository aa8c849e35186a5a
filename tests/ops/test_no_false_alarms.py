"""An operator's inner steps must not keep a safe graph from being proved."""

import pytest
from testkit.catalogue import HIGHEST, MICRO

import opplanner as op
from opplanner import ops


def unproved(build, dtype, claim=None, scale=1, span=None):
    graph = op.Graph("g")
    graph.output("y", build(graph.input("x", dtype, ["rows", "n"], range=span, scale=scale)))
    plan = op.plan(graph, dims={"n": (1, 4096)}, require=[claim] if claim else [], backend="reference")
    return [obligation.id for obligation in plan.obligations if obligation.status != "proved"]


@pytest.mark.parametrize("scale", [1, 7, MICRO, 2**40 + 1, HIGHEST])
@pytest.mark.parametrize("operator", [ops.sigmoid, ops.tanh, ops.softmax])
def test_saturating_operators_take_any_i64(operator, scale):
    assert not unproved(operator, "i64", f"{-MICRO if operator is ops.tanh else 0} <= y <= {MICRO}", scale)


@pytest.mark.parametrize("scale", [1, 4096, MICRO, 2**61 - 1, 2**50 + 1])
def test_gelu_and_rescale_are_proved_where_their_results_fit(scale):
    reach = min(10**12 * scale, HIGHEST)
    assert not unproved(ops.gelu, "i64", "y >= -170042", scale, (-reach, reach))
    assert not unproved(lambda x: ops.rescale(x, MICRO), "i64", None, scale, (-reach, reach))


def test_integer_layer_norm_is_proved_with_a_scaled_gamma():
    def normalized(x):
        return ops.layer_norm(x, x.graph.constant("gamma", [9 * MICRO], scale=MICRO))

    assert not unproved(normalized, "i64", None, MICRO, (-10 * MICRO, 10 * MICRO))
    assert unproved(normalized, "i64", None, MICRO)


@pytest.mark.parametrize(
    ("operator", "claim", "span"),
    [
        (ops.gelu, "y >= -0.1701", None),
        (lambda x: ops.gelu(x, "none"), "y >= -0.1701", None),
        (ops.softplus, "y >= 0", None),
        (lambda x: ops.log(ops.softplus(x)), None, (-50, 50)),
        (ops.softmax, "0 <= y <= 1", None),
        (ops.log_softmax, "y <= 0", (-1e38, 1e38)),
        (lambda x: ops.reduce_log_sum_exp(x, [1]), None, None),
        (ops.layer_norm, "-64.1 <= y <= 64.1", (-1e15, 1e15)),
        (ops.rms_norm, "-64.1 <= y <= 64.1", (-1e15, 1e15)),
        (ops.l2_normalize, "-1 <= y <= 1", (-1e15, 1e15)),
        (ops.max_all, "-3 <= y <= 5", (-3, 5)),
        (ops.mean_all, None, None),
        (lambda x: ops.reduce_variance(x, [1]), "y >= 0", (-1e15, 1e15)),
        (lambda x: ops.arg_max(x, 1), "0 <= y <= 4095", None),
    ],
)
def test_float_operators(operator, claim, span):
    assert not unproved(operator, "f32", claim, span=span)


@pytest.mark.parametrize(("operator", "verdict"), [(ops.relu, "proved"), (ops.sigmoid, "refuted")])
def test_an_approximate_operator_cannot_pass_for_exact(operator, verdict):
    graph = op.Graph("g")
    graph.output("y", operator(graph.input("x", "i64", [4], range=(-9, 9))))
    assert op.check(graph, require=["exact(y)", "deterministic(y)"]).verdict == verdict


@pytest.mark.parametrize(
    ("build", "lo", "hi"),
    [
        (ops.sigmoid, 268_941, 880_797),
        (ops.tanh, -761_595, 964_028),
        (lambda x: ops.rescale(x, 4096), -4096, 8192),
        (lambda x: ops.rescale(x, 10), -10, 20),
    ],
)
def test_fixed_point_ranges_follow_the_input(build, lo, hi):
    assert not unproved(build, "i64", f"{lo} <= y <= {hi}", MICRO, (-MICRO, 2 * MICRO))
    assert unproved(build, "i64", f"y <= {hi - 2}", MICRO, (-MICRO, 2 * MICRO))

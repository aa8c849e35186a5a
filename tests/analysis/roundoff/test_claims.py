"""Exactness and error claims: proved, refuted with an input that shows it, or left open."""

from fractions import Fraction

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

pytestmark = pytest.mark.usefixtures("no_suggested_domain")


def graph_of(build, ends, dtype="f32", scale=1, shape=(2,)):
    g = op.Graph("claim")
    g.output("y", build(g.input("x", dtype, list(shape), range=ends, scale=scale)))
    return g


def judged(graph, claim):
    kinds = ("not-exact", "error-bound", "not-deterministic")
    (found,) = (o for o in op.check(graph, require=[claim]).obligations if o.kind in kinds)
    return found


def result(graph, obligation):
    return op.plan(graph, backend="reference", checked=False).run(obligation.inputs)["y"]


EXACT = {
    "power of two": (lambda x: x * 8, (-1e30, 1e30)),
    "halving without underflow": (lambda x: x / 2, (1, 9)),
    "doubling": (lambda x: x + x, (-9, 9)),
    "sterbenz": (lambda x: x - 3, (1.5, 5)),
    "choosing": (lambda x: ops.relu(-ops.abs(x) * 2) + ops.max_all(x), (-9, 9)),
    "whole numbers": (lambda x: ops.sum_all(ops.floor(x) * 3), (-1000, 1000)),
    "halves multiplied in f32": (lambda x: ops.cast(ops.floor(x), to="f16") * 2, (0, 1000)),
}
NEAR_MISSES = {
    "three": (lambda x: x * 3, (1, 2)),
    "halving that underflows": (lambda x: x / 2, (0, 1e-40)),
    "outside sterbenz": (lambda x: x - 3, (0.25, 5)),
    "large whole numbers": (lambda x: ops.floor(x) * 3, (0, 1e7)),
    "narrowing": (lambda x: ops.cast(x, to="f16"), (1, 2)),
    "gelu": (ops.gelu, (-1, 1)),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_arithmetic_is_proved(name):
    assert judged(graph_of(*EXACT[name]), "exact(y)").status == "proved"


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_inexact_arithmetic_is_refuted(name):
    assert judged(graph_of(*NEAR_MISSES[name]), "exact(y)").status == "refuted"


def test_what_is_exact_only_in_the_end_is_not_refuted():
    assert judged(graph_of(lambda x: ops.floor(x / 3 + 0.1) * 0, (0, 9)), "exact(y)").status != "refuted"


def test_an_error_claim_is_decided_on_both_sides_of_the_worst_error():
    graph = graph_of(lambda x: x / (x + 1), (0, 999), shape=[1])
    assert judged(graph, "error(y) <= 9e-8").status == "proved"
    lost = judged(graph, "error(y) <= 8e-8")
    x = Fraction(lost.inputs["x"].item())
    assert lost.status == "refuted"
    assert abs(Fraction(result(graph, lost).item()) - x / (x + 1)) > 8e-8


def test_a_comparison_that_rounding_flips_is_found():
    def step(x):
        return ops.cast(ops.less(x * 0.1, 0.7371, name="test"), to="f32") * 100

    graph = graph_of(step, (0, 10), shape=[1])
    lost = judged(graph, "error(y) <= 1")
    truth = Fraction(lost.inputs["x"].item()) * Fraction(float(np.float32(0.1))) < float(np.float32(0.7371))
    assert (lost.status, lost.node) == ("refuted", "test")
    assert result(graph, lost).item() != 100 * truth
    assert judged(graph_of(step, (0, 7), shape=[1]), "exact(y)").status == "proved"


def test_an_error_is_refuted_through_many_layers():
    weights = np.random.default_rng(0).standard_normal((16, 16), np.float32) / 3

    def deep(x):
        for _ in range(24):
            x = ops.tanh(x @ weights)
        return x

    graph = graph_of(deep, (-1, 1), shape=(1, 16))
    lost = judged(graph, "error(y) <= 1e-8")
    real = lost.inputs["x"].astype(float)
    for _ in range(24):
        real = np.tanh(real @ weights)
    assert abs(result(graph, lost) - real).max() > 1e-8


def test_lost_exactness_names_the_operator_its_bound_and_the_scale():
    graph = graph_of(lambda x: ops.relu(ops.sigmoid(x * 2, name="gate")), (-9, 9), "i64")
    lost = judged(graph, "exact(y)")
    assert (lost.status, lost.node) == ("refuted", "gate")
    assert all(part in lost.message for part in ("sigmoid", "stored units", "scale 1000000"))
    assert judged(graph, "error(y) <= 1e-6").status == "proved"
    with pytest.raises(op.Error, match="not-exact at gate"):
        op.plan(graph, require=["exact(y)"])


def test_an_error_passes_through_fixed_point_operators_by_their_slopes():
    graph = graph_of(lambda x: ops.sigmoid(ops.rescale(x, 10)), (-5000, 5000), "i64", 1000, [10001])
    x = np.arange(-5000, 5001)
    seen = abs(
        op.plan(graph, backend="reference").run({"x": x})["y"] / 1e6 - 1 / (1 + np.exp(-x / 1000))
    ).max()
    assert seen <= op.check(graph).outputs["y"].error_bound <= seen * 1.01


@pytest.mark.parametrize(
    ("build", "scale", "status"),
    [
        (lambda x: ops.rescale(x, 1000), 10, "proved"),
        (lambda x: ops.rescale(x, 10), 1000, "refuted"),
        (lambda x: x / 3, 1, "proved"),
        (lambda x: x / 3, 1000, "refuted"),
        (ops.mean_all, 1000, "refuted"),
        (ops.layer_norm, 1000, "refuted"),
    ],
)
def test_exactness_of_integers(build, scale, status):
    assert judged(graph_of(build, (-999, 999), "i64", scale, [3]), "exact(y)").status == status


def test_an_integer_that_may_wrap_is_not_exact():
    assert judged(graph_of(lambda x: x * x, (0, 2**32), "i64"), "exact(y)").status == "refuted"


def own_operator(name, provision, define, oracle, requires=()):
    contract = {"equation": "y", "axes": "pointwise", "provides": [provision], "requires": list(requires)}

    def definition(x: op.Tensor) -> op.Tensor:
        return define(x)

    return op.operator(contract=contract, oracle=oracle, samples=lambda rng: [], name=name)(definition)


def test_a_users_bound_counts_as_assumed_and_its_exact_hides_no_rounding():
    boast = own_operator("boast", {"dtypes": "f32", "exact": "axiom"}, lambda x: x * 3, lambda x: x * 3)
    assert judged(graph_of(boast, (1, 2)), "exact(y)").status == "refuted"
    assert judged(graph_of(boast, (1, 2)), "deterministic(y)").status == "proved"
    terms = {"dtypes": "i64", "approximate": {"absolute": 1, "evidence": "derived"}}
    third = own_operator("third", terms, lambda x: x // 3, lambda x: x / 3)
    claim = judged(graph_of(third, (0, 99), "i64"), "error(y) <= 2")
    assert (claim.status, claim.evidence) == ("proved", "assumed")


def test_a_constant_that_a_definition_rounds_counts():
    provision = {"dtypes": "f32", "approximate": {"ulp": 1}}
    floored = own_operator("floored", provision, lambda x: x.maximum(1 / 3), lambda x: np.maximum(x, 1 / 3))
    assert op.check(graph_of(floored, (0, 1))).outputs["y"].error_bound >= float(np.float32(1 / 3)) - 1 / 3
    assert judged(graph_of(lambda x: ops.maximum(x, 1 / 3), (0, 1)), "exact(y)").status == "proved"


def test_an_operator_that_requires_exactness_blames_the_one_that_lost_it():
    provision = {"dtypes": "i64", "exact": "axiom"}
    ledger = own_operator("ledger", provision, lambda x: -x, np.negative, [{"that": "exact(x)"}])
    graph = graph_of(lambda x: ledger(ops.rescale(x, 1, name="cents"), name="books"), (0, 999), "i64", 100)
    (lost,) = (o for o in op.check(graph).obligations if o.status != "proved")
    assert (lost.kind, lost.node) == ("not-exact", "cents")
    assert "books requires" in lost.message


@pytest.mark.parametrize(
    "rounded", [lambda bias: ops.rescale(bias, 10), lambda bias: ops.rescale(bias / 7, 1000)]
)
def test_a_small_constant_that_is_rounded_keeps_its_error(rounded):
    def build(x):
        bias = rounded(x.graph.constant("bias", np.array([1234]), scale=1000))
        return ops.rescale(x, bias.scale) + ops.reshape(bias, [1, 1])

    assert judged(graph_of(build, (0, 9), "i64", shape=(2, 2)), "exact(y)").status == "refuted"


def test_views_that_merge_keep_an_operators_error():
    def build(x):
        return ops.reshape(ops.mean_all(ops.reshape(x, [3, 2])), [1, 1])

    graph = graph_of(build, (0, 9), "i64", shape=(2, 3))
    assert judged(graph, "exact(y)").status == "refuted"
    assert judged(graph, "error(y) <= 1").status == "proved"

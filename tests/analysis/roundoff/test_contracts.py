"""A contract stays with its steps: inlined, shared with another node, or rounded to a half type."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.graph.operator import registry


@pytest.fixture(autouse=True)
def own_operators_are_forgotten():
    before = set(registry())
    yield
    for name in registry().keys() - before:
        del registry()[name]


def own(define, oracle, dtypes="f32", requires=(), name="mine", **approximate):
    provision = {"dtypes": dtypes, **({"approximate": approximate} if approximate else {"exact": "axiom"})}
    contract = {"equation": "y", "axes": {"global": "all"}, "provides": [provision], "requires": requires}

    def definition(x: op.Tensor) -> op.Tensor:
        return define(x)

    return op.operator(contract=contract, oracle=oracle, samples=lambda rng: [], name=name, scaled="own")(
        definition
    )


def graph_of(build, ends, dtype="f32", scale=1, shape=(2,)):
    g = op.Graph()
    g.output("y", build(g.input("x", dtype, list(shape), range=ends, scale=scale)))
    return g


def judged(graph, claim):
    (found,) = (
        o for o in op.check(graph, require=[claim]).obligations if o.kind in ("not-exact", "error-bound")
    )
    return found.status, found.evidence


def run(graph, x, **how):
    return op.plan(graph, backend="reference", **how).run({"x": x})["y"]


IDENTITIES = {
    "product": lambda x: x * 1.0,
    "its input": lambda x: x,
    "view": lambda x: x.reshape((1, 2)).reshape((2,)),
    "casts": lambda x: x.cast("f64").cast("f32"),
}


@pytest.mark.parametrize("define", IDENTITIES.values(), ids=IDENTITIES)
def test_a_stated_bound_counts_as_assumed(define):
    graph = graph_of(own(define, np.sin, absolute=2e-4), (-0.1, 0.1))
    assert judged(graph, "error(y) <= 2.1e-4") == ("proved", "assumed")
    assert judged(graph, "error(y) <= 1e-4") == judged(graph, "exact(y)") == ("refuted", None)
    assert any("assumes the contract of mine" in note for note in op.check(graph).notes)
    x = np.float32([-0.0, 0.1])
    assert op.plan(graph).run({"x": x})["y"].tobytes() == run(graph, x).tobytes() == x.tobytes()


@pytest.mark.parametrize("slope", [None, 1])
def test_an_inputs_error_adds_to_a_stated_bound(slope):
    sine = own(lambda x: x, np.sin, absolute=2e-4, slope=slope)
    graph = graph_of(lambda x: sine(ops.cast(ops.cast(x, to="bf16"), to="f32")), (0, 0.1), shape=["n"])
    x = np.linspace(0, 0.0999, 9999, dtype=np.float32)
    seen = abs(run(graph, x) - np.sin(x.astype(float))).max()
    assert 2e-4 < seen <= op.check(graph).outputs["y"].error_bound < 5e-4


def test_the_oracle_refutes_a_false_contract():
    assert judged(graph_of(own(abs, np.abs), (-1, 1)), "exact(y)") == ("proved", "assumed")
    assert judged(graph_of(own(abs, np.sin), (0, 1)), "exact(y)") == ("refuted", None)
    assert judged(graph_of(own(abs, np.sin, absolute=1e-9), (0, 1)), "error(y) < 1e-8") == ("refuted", None)


@pytest.mark.parametrize("order", [1, -1])
def test_another_node_with_the_same_steps_has_no_part_in_the_contract(order):
    rough = own(abs, lambda x: np.hypot(x, 0.1), absolute=0.1)

    def difference(x):
        a, b = (step(x) for step in (rough, ops.abs)[::order])
        return a - b

    assert 0.1 <= op.check(graph_of(difference, (-1, 1))).outputs["y"].error_bound < 0.11


def test_a_negative_bound_bounds_nothing():
    assert op.check(graph_of(own(abs, np.abs, absolute=-1), (0, 1))).outputs["y"].error_bound is None


INLINED = {
    "last": (ops.tanh, np.tanh, "i64", 1000),
    "not last": (lambda x: (-ops.tanh(x)).with_scale(10**6), lambda x: -np.tanh(x), "i64", 1000),
    "quotient": (lambda x: (-ops.divide(x, 3)).with_scale(1000), lambda x: -x / 3, "i64", 1000),
    "float": (lambda x: -ops.softplus(x), lambda x: -np.logaddexp(0, x), "f32", 1),
}


@pytest.mark.parametrize(("define", "oracle", "dtype", "scale"), INLINED.values(), ids=INLINED)
def test_an_inlined_operator_keeps_its_error(define, oracle, dtype, scale):
    graph = graph_of(own(define, oracle, dtype), (-3 * scale, 3 * scale), dtype, scale, ["n"])
    output = op.check(graph).outputs["y"]
    x = np.linspace(-3 * scale, 3 * scale, 6001).astype(np.float32 if dtype == "f32" else np.int64)
    seen = abs(run(graph, x).astype(float) / output.scale - oracle(x.astype(float) / scale)).max()
    assert 0 < seen <= output.error_bound < 2e-3


def test_an_inlined_operator_keeps_the_requirement_behind_its_excuse():
    graph = graph_of(own(ops.softmax, None, "i64", absolute=2), (0, 0), "i64", 10**6, ["n"])

    def open_kinds(most):
        plan = op.plan(graph, dims={"n": (1, most)}, backend="reference")
        return [o.kind for o in plan.obligations if o.status != "proved"]

    assert (open_kinds(2_000_000), open_kinds(2_000_001)) == ([], ["limit-exceeded"])


def test_requirements_reach_through_two_levels():
    inner = own(
        abs, np.abs, requires=[{"that": "x >= 1", "code": "too-small"}, {"that": "exact(x)"}], name="a"
    )
    middle = own(lambda x: inner(x / 3), None, name="b")
    report = op.check(graph_of(own(middle, None), (0, 9)))
    assert {o.kind for o in report.obligations if o.status == "refuted"} == {"too-small", "not-exact"}


@pytest.mark.parametrize("precision", ["bf16", "f16"])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_half_rounding_around_a_contract_counts(dtype, precision):
    graph = graph_of(lambda k: ops.log_softmax(ops.cast(k, to=dtype)), (0, 100), "i32", shape=(3,))
    x = np.int32([0, 99, 100])
    seen = abs(run(graph, x, precision=precision) - (x - np.logaddexp.reduce(x * 1.0))).max()
    assert 1e-6 < seen <= op.check(graph, precision=precision).outputs["y"].error_bound < 1

"""Plans: what they refuse before, at the start of and during a run."""

import pickle

import numpy as np
import pytest
from testkit.refusals import refused
from testkit.text_graphs import graph_of

import opplanner as op
from opplanner import ops
from opplanner.graph.builder import contents

F32 = np.float32


@pytest.fixture(params=["native", "reference"])
def backend(request):
    return request.param


def weighted():
    graph = op.Graph("weighted")
    x = graph.input("values", "f32", ["n", 2], range=(-9, 9))
    graph.output("y", x * graph.input("weights", "f32", ["n", 1]) + graph.constant("bias", [1.0, 2.0]))
    return graph


GOOD = {"values": F32([[1, 2]]), "weights": F32([[3]])}


@pytest.mark.parametrize(
    ("inputs", "code", "clue"),
    [
        ({"values": GOOD["values"]}, "missing-input", "weights"),
        ({"values": GOOD["values"], "wieghts": GOOD["weights"]}, "unknown-input", "Did you mean 'weights'"),
        (GOOD | {"bias": F32([0, 0])}, "unknown-input", "constant"),
        (GOOD | {"weights": np.ones((1, 1))}, "type-mismatch", "float32"),
        (GOOD | {"weights": np.array([["a"]])}, "type-mismatch", "float32"),
        (GOOD | {"weights": F32([3])}, "shape-mismatch", "[n, 1]"),
        (GOOD | {"weights": F32([[3], [4]])}, "shape-mismatch", "values makes n 1"),
        (GOOD | {"values": F32([[1, 9.5]])}, "outside-domain", "9.5 at position [0, 1]"),
        (GOOD | {"weights": F32([[np.nan]])}, "outside-domain", "must be finite"),
        (GOOD | {"weights": F32([[3e38]])}, "float-overflow", "multiply"),
        ({"values": np.ones((0, 2), F32), "weights": np.ones((0, 1), F32)}, "outside-domain", "n is 0"),
        ([GOOD["values"]], "missing-input", "dict"),
    ],
)
def test_bad_inputs_are_named(backend, inputs, code, clue):
    plan = op.plan(weighted(), backend=backend)
    assert plan.run(GOOD)["y"].tolist() == [[4, 8]]
    error = refused(plan.run, inputs)
    assert (error.code, clue in str(error)) == (code, True), str(error)
    assert isinstance(error, op.GuardError) == (code in ("outside-domain", "float-overflow"))


def test_inputs_in_any_form_that_loses_nothing(backend):
    plan = op.plan(weighted(), backend=backend)
    unaligned = np.frombuffer(b"\0" + F32([1, 2]).tobytes(), F32, offset=1).reshape(1, 2)
    for values in (
        [[1, 2.0]],
        np.int8([[1, 2]]),
        np.array([[1, 2]], ">f4"),
        F32([[2, 1]])[:, ::-1],
        unaligned,
    ):
        assert plan.run(GOOD | {"values": values})["y"].tolist() == [[4, 8]]


def test_outputs_belong_to_the_caller(backend):
    graph = op.Graph()
    graph.output("same", graph.input("x", "f32", [2]))
    graph.output("fixed", graph.constant("c", [5.0]))
    plan, x = op.plan(graph, backend=backend), F32([1, 2])
    for output in plan.run({"x": x}).values():
        output[:] = 0
    assert {name: y.tolist() for name, y in plan.run({"x": x}).items()} == {"same": [1, 2], "fixed": [5]}


def test_unchecked_runs_give_plain_results_at_any_size(backend):
    graph = graph_of(
        """(float[n] x, int64[1] i) => (float[n] y, float[1] z) { y = Reciprocal(x)  z = Gather(x, i) }"""
    )
    plan = op.plan(graph, dims={"n": (1, 2)}, assume=["x >= 1"], checked=False, backend=backend)
    assert plan.run({"x": F32([0, 2, 4]), "i": [2]})["y"].tolist() == [np.inf, 0.5, 0.25]
    assert refused(plan.run, {"x": F32([0, 2]), "i": [2]}).code == "index-out-of-range"


def test_an_operators_own_code_wins_over_the_domain(backend):
    graph = op.Graph()
    hidden, mask = graph.input("h", "f32", [1, "s", "d"]), graph.input("m", "i64", [1, "s"], range=(0, 1))
    graph.output("y", ops.masked_mean_pool(hidden, mask))
    plan = op.plan(graph, assume=["sum(m, axis=1) >= 1"], backend=backend)
    for width, m, code in (
        (1, [[2, 1]], "non-binary-mask"),
        (1, [[0, 0]], "all-padding-row"),
        (0, [[1, 1]], "zero-dimension"),
    ):
        assert refused(plan.run, {"h": np.ones((1, 2, width), F32), "m": m}).code == code


def test_assumptions_and_claims_are_guarded(backend):
    keys = {"assume": ["sum(values, axis=1) >= 0", "n <= 2"], "require": ["y <= 10"]}
    plan = op.plan(weighted(), backend=backend, **keys)
    assert refused(plan.run, GOOD | {"values": F32([[1, -2]])}).code == "outside-domain"
    assert refused(plan.run, {name: x.repeat(3, 0) for name, x in GOOD.items()}).code == "outside-domain"
    assert "found 20.0" in refused(plan.run, GOOD | {"weights": F32([[9]])}).message


def test_a_claim_that_no_guard_can_test_is_refused_unless_waived():
    keys = {"require": ["exact(y)"], "ranges": {"weights": (0, 5)}, "backend": "reference"}
    error = refused(op.plan, weighted(), **keys)
    assert isinstance(error, op.GuardError)
    assert op.plan(weighted(), waive={f"{error.code}@{error.node}": "close enough"}, **keys).run(GOOD)


def test_shapes_that_arrive_with_the_run(backend):
    graph = graph_of("(float[n] x, int64[2] s) => (float[?,?] y) { r = Reshape(x, s)  y = Reciprocal(r) }")
    plan, x = op.plan(graph, backend=backend), F32([1, 2, 4, 8])
    assert [o.id for o in plan.obligations if o.status == "unknown"] == ["run-time-shape@r"]
    for shape in ([2, 2], [-1, 1], [2, 2]):
        assert np.array_equal(plan.run({"x": x, "s": shape})["y"], 1 / x.reshape(shape))
    assert refused(plan.run, {"x": x, "s": [3, 2]}).code == "shape-mismatch"
    assert refused(plan.run, {"x": x * 0, "s": [2, 2]}).code == "division-by-zero"


def test_a_shape_past_the_limit_is_refused_before_any_work(backend):
    graph = graph_of("(float[n,1] a, float[1,n] b) => (float[n,n] y) { y = Max(a, b) }")
    inputs = {"a": np.broadcast_to(F32(1), (2**24, 1)), "b": np.broadcast_to(F32(1), (1, 2**24))}
    assert refused(op.plan(graph, backend=backend).run, inputs).code == "shape-overflow"


def test_precision_rounds_inputs_constants_and_results(backend):
    x = F32([[1.0001, 2.3456]])
    got = op.plan(weighted(), precision="f16", backend=backend).run({"values": x, "weights": F32([[1.1]])})[
        "y"
    ]
    assert got.dtype == F32
    assert np.array_equal(got, x.astype(np.float16) * np.float16(1.1) + np.float16([1, 2]))


def test_a_plan_pickles_and_outlives_changes_to_its_graph(backend):
    graph = weighted()
    plan = op.plan(graph, backend=backend)
    graph.input("late", "f32", [1])
    assert pickle.loads(pickle.dumps(plan)).run(GOOD)["y"].tolist() == [[4, 8]]


@pytest.mark.parametrize(
    ("keys", "clue"),
    [
        ({"dims": {"m": (1, 2)}}, "no size called 'm'"),
        ({"ranges": {"value": (1, 2)}}, "Did you mean 'values'"),
        ({"keep_f32": ["x"]}, "precision"),
        ({"keep_f32": ["x"], "precision": "f16"}, "no node called 'x'"),
        ({"threads": 0}, "threads"),
        ({"backend": "gpu"}, "native"),
        ({"assume": ["exact(y)"]}, "Require it instead"),
    ],
)
def test_bad_options(keys, clue):
    assert clue in str(refused(op.plan, weighted(), **keys))


def test_cycles_and_dangling_values_are_named():
    cycle = "(float[2] x) => (float[2] y) { y = Add(x, t)  u = Neg(y)  t = Abs(u) }"
    assert "y -> u -> t -> y" in refused(lambda: op.check(graph_of(cycle))).message
    dangling = refused(lambda: op.check(graph_of("(float[2] xs) => (float[2] y) { y = Neg(x) }")))
    assert (dangling.code, dangling.node) == ("dangling-value", "y")


def test_the_builder_refuses_at_the_line_and_stays_usable():
    graph = op.Graph()
    x, z = graph.input("x", "f32", ["n", 2]), graph.input("z", "f32", [3])
    assert refused(lambda: x + z).code == "shape-mismatch"
    assert refused(lambda: x + op.Graph().input("x", "f32", [2])).code == "dangling-value"
    assert refused(graph.input, "x", "f32", [1]).code == "duplicate-name"
    assert refused(graph.input, "w", "f32", [-1]).code == "bad-graph"
    assert refused(graph.input, "w", "f32", [1], scale=10).code == "scale-mismatch"
    assert refused(ops.softmax, x, axes=1).code == "bad-attribute"
    total = 1 - x @ np.ones((2, 5), F32)
    assert (total.dtype, total.shape, len(contents(graph).nodes)) == ("f32", ("n", 5), 2)


def test_numbers_beside_a_scaled_value_are_real_values():
    graph = op.Graph()
    y = (graph.input("x", "i64", [1], scale=100) + 1.5) * 2
    graph.output("y", y)
    assert op.plan(graph, backend="reference").run({"x": [25]})["y"] / y.scale == 3.5

"""`convert --precision i64`, against mpmath, f64 and Python's integers."""

import re

import mpmath
import numpy as np
import pytest
from testkit.converted_fuzz import STEPS, each, reals, worst_share
from testkit.text_graphs import graph_of as text_graph

import opplanner as op
from opplanner import ops
from opplanner.tasks.convert.scaling.draft import Draft


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fixed.opplan"


def graph_of(build, ends=(-1, 1), shape=(2, 4), dtype="f32", scale=1):
    graph = op.Graph("g")
    graph.output("y", build(graph.input("x", dtype, shape, range=ends, scale=scale)))
    return graph


def run(graph, **inputs):
    stored = {name: np.rint(x * graph.inputs[name].scale).astype(np.int64) for name, x in inputs.items()}
    return op.plan(graph, backend="reference").run(stored)["y"] / graph.outputs["y"].scale


def network(layers, gain):
    weights = np.random.default_rng(0).standard_normal((layers, 4, 4), np.float32) * gain

    def result(x, relu):
        for square in weights:
            x = relu(x @ square)
        return x

    return graph_of(lambda x: result(x, ops.relu)), lambda x: result(x, lambda z: np.maximum(z, 0))


def test_random_graphs_stay_within_their_bounds(path):
    shares = [worst_share(seed, path, first, 1 + (seed % 4 == 0)) for seed, first in enumerate(STEPS)]
    proved = [share for share in shares if share is not None]
    assert len(proved) > 0.8 * len(shares)
    assert 0.5 < max(proved) <= 1


def test_a_bound_that_forgets_roundings_is_caught(path, monkeypatch):
    honest = Draft.rounded
    monkeypatch.setattr(
        Draft, "rounded", lambda self, x, site, error, unit=0.5: honest(self, x, site, error / 4, unit / 4)
    )
    assert max(worst_share(seed, path, "maximum") or 0 for seed in range(10, 13)) > 1


def test_a_larger_error_takes_coarser_scales(path):
    graph, _ = network(2, 1)
    coarse, fine, finest = (op.convert(graph, path, precision="i64", error=e) for e in (1e-2, 1e-6, None))
    assert coarse.scales["x"].scale < fine.scales["x"].scale < finest.scales["x"].scale
    assert 2.5e-3 < coarse.error_bounds["y"] <= 1e-2
    assert sum(node.share for node in coarse.scales.values()) == pytest.approx(1)


def test_a_network_that_needs_more_than_64_bits_gets_wide_products(path):
    graph, real = network(5, 10)
    assert "wider than 64 bits" in str(op.convert(graph, path, precision="i64", error=1e-4))
    x = np.random.default_rng(1).uniform(-1, 1, (2, 4))
    assert abs(run(op.load(path), x=x) - real(x)).max() <= 1e-4 < real(x).max()


def test_a_refusal_names_the_limit_and_a_bound_that_works(path):
    graph = graph_of(lambda x: ops.exp(x, name="squash") * 2)
    with pytest.raises(op.GuardError) as refusal:
        op.convert(graph, path, precision="i64", error=1e-9)
    assert refusal.value.node == "squash"
    assert not path.exists()
    op.convert(graph, path, precision="i64", error=float(refusal.value.fix.split()[3]))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.where(x < 0, x * 0.5, x + 1),
        lambda x: ops.where(x < 0.25, x * 0.5, x),
        lambda x: ops.where(x < 0, ops.exp(x), x),
        lambda x: ops.where((y := ops.relu(x)) > 0, x / y, 0.0),
        lambda x: ops.arg_max(x),
        lambda x: ops.floor(x * 3) + ops.ceil(x * 3) * 8 + ops.round(x * 3) * 64 + ops.sign(x) * 512,
        lambda x: (y := ops.exp(x * 30 - (x * 30).max(1, True))) / y.sum(1, True),
        lambda x: ops.walk_trees(
            x, [0], [1, 0, 0], [[1, 2], [1, 1], [2, 2]], [-0.45, np.inf, np.inf], depth=1
        ),
        lambda x: (x * 3).astype("i64").astype("f32"),
    ],
)
def test_a_choice_that_a_rounding_can_flip_has_no_bound(build, path):
    with pytest.raises(op.GuardError, match="has no bound"):
        op.convert(graph_of(build), path, precision="i64", error=100)
    assert op.convert(graph_of(build), path, precision="i64").error_bounds == {"y": None}
    x = np.array([[-0.9, -0.4, 0.1, 0.7], [0.8, -0.5, 0.4, 0.2]], np.float32)
    want = op.plan(graph_of(build), backend="reference").run({"x": x})["y"]
    assert abs(run(op.load(path), x=x) - want).max() < 1e-6


@pytest.mark.parametrize("lowest", [-3.4e38, -np.inf])
def test_a_mask_is_saturated(lowest, path):
    keep = np.tri(4, dtype=bool)
    op.convert(
        graph_of(lambda x: ops.softmax(ops.where(keep, x, lowest)), shape=(4, 4)), path, precision="i64"
    )
    x = np.random.default_rng(0).uniform(-1, 1, (4, 4))
    weights = np.exp(x) * keep
    assert abs(run(op.load(path), x=x) - weights / weights.sum(1, keepdims=True)).max() < 3e-6


def test_what_is_already_in_fixed_point_is_not_called_exact(path):
    graph = graph_of(ops.tanh, (-999, 999), dtype="i64", scale=100)
    assert op.convert(graph, path, precision="i64").error_bounds == {"y": None}


def masked(factor):
    graph = op.Graph("g")
    x, keep = graph.input("x", "f32", [2, 4], range=(-3, 3)), graph.input("keep", "i64", [2, 4], range=(0, 1))
    graph.output("y", ops.softmax(x + factor(x, 1 - keep.astype("f32")) * -3.4e38))
    return graph


def test_a_whole_multiple_of_a_mask_leaves_a_bound(path):
    op.convert(masked(lambda x, hidden: hidden), path, precision="i64", error=1e-4)
    x, keep = np.random.default_rng(0).uniform(-3, 3, (2, 4)), np.array([[1, 0, 1, 0], [0, 0, 0, 0]])
    weights = np.exp(x) * (keep == keep.max(1, keepdims=True))
    assert abs(run(op.load(path), x=x, keep=keep) - weights / weights.sum(1, keepdims=True)).max() <= 1e-4
    with pytest.raises(op.GuardError, match="has no bound"):
        op.convert(masked(lambda x, hidden: hidden * 2**-40), path, precision="i64", error=0.5)


def test_masked_mean_pool_is_within_its_bound(path):
    keep = np.array([[1, 0, 1], [0, 0, 1]])
    op.convert(
        graph_of(lambda x: ops.masked_mean_pool(x, keep), shape=(2, 3, 4)), path, precision="i64", error=1e-3
    )
    x = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))
    assert abs(run(op.load(path), x=x) - [x[0, ::2].mean(0), x[1, 2]]).max() <= 1e-3


@pytest.mark.parametrize(
    ("graph", "keys", "code"),
    [
        (graph_of(lambda x: x - 3e38), {}, "not-proved"),
        (graph_of(ops.relu, None), {}, "not-proved"),
        (graph_of(lambda x: 1 / x), {}, "not-proved"),
        (graph_of(lambda x: ops.where(x < 0.5, x / ops.relu(x), 0.0)), {}, "not-proved"),
        (graph_of(ops.relu), {"require": ["y <= 0.9"]}, "not-proved"),
        (graph_of(ops.atan), {}, "unsupported-operator"),
        (graph_of(ops.relu), {"error": 0}, "bad-usage"),
        (graph_of(ops.relu), {"error": 1, "precision": "f16"}, "bad-usage"),
    ],
)
def test_refusals_write_nothing(graph, keys, code, path):
    with pytest.raises(op.Error) as refusal:
        op.convert(graph, path, **{"precision": "i64", **keys})
    assert refusal.value.code == code
    assert not path.exists()


def test_claims_and_ranges_by_element_keep_their_meaning(path):
    graph = graph_of(ops.sigmoid, ([0, -1, 2, 0], [1, 0, 3, 0.1]), ("batch", 4))
    op.convert(graph, path, precision="i64", error=1e-3, require=["0.25 <= y <= 1"])
    x = np.array([[1, -1, 2.5, 0.1]])
    assert abs(run(op.load(path), x=x) - 1 / (1 + np.exp(-x))).max() <= 1e-3
    with pytest.raises(op.GuardError):
        run(op.load(path), x=x[:, ::-1])


def test_batch_norm_is_within_its_bound(path):
    gamma, beta, mean, variance = np.random.default_rng(0).uniform(0.1, 2, (4, 3)).astype(np.float32)
    graph = graph_of(lambda x: ops.batch_norm(x, gamma, beta, mean, variance, 0.5), shape=(5, 3))
    op.convert(graph, path, precision="i64", error=1e-4)
    x = np.random.default_rng(1).uniform(-1, 1, (5, 3))
    assert abs(run(op.load(path), x=x) - ((x - mean) / np.sqrt(variance + 0.5) * gamma + beta)).max() <= 1e-4


@pytest.mark.parametrize(
    ("operator", "true", "ends", "allowed"),
    [
        (ops.exp, mpmath.exp, (-25, 20), lambda y: 1.01 + 2e-7 * y),
        (ops.log, mpmath.log, (1e-6, 3), lambda y: 0.5 + 1.3e-7 * 2**30),
        (ops.sqrt, mpmath.sqrt, (0, 7), lambda y: 1),
        (ops.erf, mpmath.erf, (-9, 9), lambda y: 1),
        (ops.sin, mpmath.sin, (-9000, 9000), lambda y: 0.5 + 2.4e-9 * 2**30),
        (ops.cos, mpmath.cos, (-9, 9), lambda y: 0.501),
    ],
)
def test_integer_functions_meet_their_contracts(operator, true, ends, allowed):
    scale = 10**15 + 1
    x = np.random.default_rng(0).integers(*(int(end * scale) for end in ends), 1000)
    graph = graph_of(lambda x: operator(x, scale=2**30), None, x.shape, "i64", scale)
    y = op.plan(graph, backend="reference").run({"x": x})["y"]
    with mpmath.workdps(40):
        assert (abs(reals(y) - each(true)(reals(x) / scale) * 2**30) <= allowed(y)).all()


@pytest.mark.parametrize("dropped", [48, 56, 70, 110])
def test_a_wide_product_is_the_floor_of_the_exact_one(dropped):
    a, b = np.random.default_rng(0).integers(-(2**48), 2**48, (2, 9, 9))
    graph = op.Graph("g")
    x, w = graph.input("x", "i64", a.shape, scale=2**50), graph.constant("w", b, scale=2**60)
    graph.output("y", ops.wide_matmul(x, w, 2 ** (110 - dropped)))
    y = op.plan(graph, backend="reference").run({"x": a})["y"]
    assert y.tolist() == ((a.astype(object) @ b.astype(object)) >> dropped).tolist()


def test_a_variance_floor_bounds_the_integer_layer_norm():
    graph = graph_of(ops.layer_norm, (-4 * 10**6, 4 * 10**6), ("batch", 64), "i64", 10**6)

    def bound(assume):
        return op.check(graph, assume=assume).outputs["y"].error_bound

    x = np.random.default_rng(0).integers(-(10**6), 10**6, (50, 64))
    real = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    seen = abs(run(graph, x=x / 1e6) - real).max()
    assert x.var(1).min() >= 1e11
    assert seen <= bound(["mean((x - mean(x, -1, True))**2, -1) >= 1e11"]) < 2e-4
    assert bound(["mean(x**2, -1) >= 1e11"]) is None


def test_a_variance_floor_carries_an_error_through_the_integer_layer_norm():
    graph = graph_of(
        lambda x: ops.layer_norm(ops.rescale(x, 10**4, name="h")), (-(10**6), 10**6), (50, 4), "i64", 10**6
    )
    floor = ["mean((h - mean(h, -1, True))**2, -1) >= 1e6"]
    x = np.random.default_rng(0).integers(-(10**6), 10**6, (200, 4))
    x = x[x.var(1) > 1.1e10][:50]
    seen = abs(run(graph, x=x / 1e6) - (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)).max()
    assert seen <= op.check(graph, assume=floor).outputs["y"].error_bound < 0.02
    assert op.check(graph).outputs["y"].error_bound is None


@pytest.mark.parametrize(
    ("norm", "floor", "useless"),
    [
        (
            lambda x: ops.layer_norm(x, epsilon=1e-12),
            "mean((x - mean(x, -1, True))**2, -1)",
            "mean(x**2, -1)",
        ),
        (ops.l2_normalize, "sum(x**2, -1)", "sum(x**2, 0)"),
    ],
)
def test_an_assumed_floor_makes_coarse_scales_do_for_a_norm(norm, floor, useless, path):
    graph = graph_of(norm, shape=(99, 4))
    conversion = op.convert(graph, path, precision="i64", error=1e-3, assume=[f"{floor} >= 0.01"])
    assert "only where" in str(conversion)
    x = np.random.default_rng(0).normal(size=(99, 4))
    x -= x.mean(1, keepdims=True)
    want = x / (
        np.linalg.norm(x, axis=1, keepdims=True) if norm is ops.l2_normalize else x.std(1, keepdims=True)
    )
    assert 1e-4 < abs(run(op.load(path), x=want / 10) - want).max() <= 1e-3
    with pytest.raises(op.GuardError):
        op.convert(graph, path, precision="i64", error=1e-9, assume=[f"{useless} >= 0.01"])


def test_a_choice_is_right_beyond_its_margin(path):
    graph = graph_of(lambda x: ops.arg_max(ops.exp(x), 1, name="best"))
    margin = float(
        re.search("best chooses .* within (.*) of", str(op.convert(graph, path, precision="i64")))[1]
    )
    x = np.array([[0.5, 0.5 + margin, 0, 0], [0, 0, 0.9, 0.9 - margin]])
    assert margin < 1e-5
    assert run(op.load(path), x=x).tolist() == [[1], [2]]


def test_a_comparison_that_the_range_decides_keeps_the_bound(path):
    def softplus(x):
        return ops.where(x > 20, x, ops.softplus(x))

    assert op.convert(graph_of(softplus, (-19, 19)), path, precision="i64").error_bounds["y"] < 1e-5
    assert op.convert(graph_of(softplus, (-19, 20)), path, precision="i64").error_bounds["y"] is None


def recurrent(operator, gates, steps, *more, lengths=None, **attributes):
    """A graph, and what NumPy makes of its results in f64."""
    rng, ways = np.random.default_rng(0), 1 + (attributes.get("direction") == "bidirectional")
    shapes = (ways, gates * 3, 2), (ways, gates * 3, 3), (ways, gates * 6)
    given = [rng.uniform(-0.7, 0.7, shape).astype(np.float32) for shape in (*shapes, *more)]
    given.insert(3, lengths and np.int32(lengths))
    shape = (2, steps, 2) if attributes.get("batch_first") else (steps, 2, 2)

    def real(x):
        wide = [p if p is None or p.dtype.kind == "i" else p.astype(float) for p in (x, *given)]
        return np.concatenate(
            operator.invoke(operator.oracle, wide, operator.check_attributes(attributes)), None
        )

    return graph_of(
        lambda x: ops.concat(*(y.reshape(-1) for y in operator(x, *given, **attributes)), axis=0), shape=shape
    ), real


@pytest.mark.parametrize(
    ("operator", "gates", "more", "attributes"),
    [
        (ops.gru, 3, [], {"linear_before_reset": True, "batch_first": True}),
        (ops.gru, 3, [(1, 2, 3)], {"direction": "reverse", "clip": 0.3}),
        (ops.lstm, 4, [], {"direction": "bidirectional", "lengths": [3, 2]}),
        (ops.lstm, 4, [(1, 2, 3), (1, 2, 3), (1, 9)], {"input_forget": True}),
    ],
)
def test_a_short_recurrence_is_within_its_bound(operator, gates, more, attributes, path):
    graph, real = recurrent(operator, gates, 3, *more, **attributes)
    bound = op.convert(graph, path, precision="i64").error_bounds["y"]
    x = np.random.default_rng(1).uniform(-1, 1, graph.inputs["x"].shape)
    assert abs(run(op.load(path), x=x) - real(x)).max() <= bound < 1e-5


def test_a_recurrence_of_any_length_is_proved_and_has_no_bound(path):
    graph, real = recurrent(ops.gru, 3, "steps")
    assert op.convert(graph, path, precision="i64", dims={"steps": (1, 5000)}).error_bounds == {"y": None}
    x = np.random.default_rng(1).uniform(-1, 1, (40, 2, 2))
    assert abs(run(op.load(path), x=x) - real(x)).max() < 1e-7


def test_the_bound_of_a_recurrence_grows_with_its_steps(path):
    weight = np.float32([[[1.5]]])
    graph = graph_of(lambda x: ops.rnn(x, weight, weight)[1], shape=(12, 99, 1))
    bound = op.convert(graph, path, precision="i64", error=1e-2).error_bounds["y"]
    fixed, h = op.load(path), 0
    x = np.broadcast_to(np.linspace(-0.49, 0.49, 99)[:, None] / fixed.inputs["x"].scale, (12, 99, 1))
    for row in x:
        h = np.tanh(1.5 * (row + h))
    assert bound / 20 < abs(run(fixed, x=x) - h).max() <= bound


LOOPS = """(float[3, 2] x, bool flag) => (float[?, ?] y) <int64 count = {3}, float[2] zero = {0, 0}> {
    last, sums = Scan <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [-1],
        body = s (float[2] a, float[2] row) => (float[2] b, float[2] c) { b = Add(a, row) c = Tanh(b) }>
        (zero, x)
    power = Loop <body = l (int64 i, bool on, float[2, 3] p) => (bool more, float[2, 3] q)
        { MORE q = Mul(p, sums) }> (count, flag, sums)
    y = If <then_branch = t () => (float[2, 3] u) { u = Neg(power) },
        else_branch = e () => (float[2, 3] v) { v = Add(power, sums) }> (flag)
}"""


def test_branches_and_counted_loops_are_unrolled(path):
    text = LOOPS.replace("MORE", "more = Identity(on)")
    with pytest.raises(op.Error, match="same number of iterations"):
        op.convert(text_graph(text), path, precision="i64", ranges={"x": (-1, 1)})
    op.convert(
        text_graph(text.replace("count, flag", "count, ")),
        path,
        precision="i64",
        ranges={"x": (-1, 1)},
        error=1e-4,
    )
    fixed, x = op.load(path), np.random.default_rng(0).uniform(-1, 1, (3, 2))
    sums, stored = np.tanh(x[::-1].cumsum(0)).T, np.rint(x * fixed.inputs["x"].scale).astype(np.int64)
    for flag, want in ((True, -(sums**4)), (False, sums**4 + sums)):
        y = op.plan(fixed, backend="reference").run({"x": stored, "flag": np.array(flag)})["y"]
        assert abs(y / fixed.outputs["y"].scale - want).max() <= 1e-4


def test_rows_of_a_named_length_in_a_batch_of_any_size(path):
    graph = graph_of(lambda x: ops.softmax(ops.layer_norm(x), 1), shape=("batch", "seq", 4))
    short, long = (op.convert(graph, path, precision="i64", dims={"seq": (1, n)}) for n in (8, 10**6))
    assert short.error_bounds["y"] < long.error_bounds["y"] < 1e-6


@pytest.mark.parametrize(("layers", "is_saturated"), [(4, False), (20, True), (24, True)])
def test_sums_saturate_only_where_their_ranges_leave_no_digits(layers, is_saturated, path):
    """A rotation keeps the size of its input, and multiplies the worst case by 8."""
    rotation = (np.kron(*[np.kron(np.kron(pair := [[1, 1], [1, -1]], pair), pair)] * 2) / 8).astype(
        np.float32
    )

    def network(x, magnitude):
        for _ in range(layers):
            x = magnitude(x) @ rotation
        return x

    graph = graph_of(lambda x: network(x, ops.abs), shape=(2, 64))
    conversion = op.convert(graph, path, precision="i64")
    assert ("Saturated" in str(conversion)) == (conversion.error_bounds["y"] is None) == is_saturated
    x = np.random.default_rng(1).uniform(-1, 1, (2, 64))
    assert abs(run(op.load(path), x=x) - network(x, abs)).max() < 1e-6


def test_lost_digits_that_saturation_cannot_mend_get_a_warning(path):
    graph = graph_of(lambda x: ops.sin(ops.exp(x * 6) * 1000))
    assert "Warning" not in str(op.convert(graph_of(ops.floor), path, precision="i64"))
    assert "Warning: y has lost" in str(op.convert(graph, path, precision="i64"))


def test_a_first_state_needs_no_bound_of_its_own(path):
    weight = np.float32([[[0.5]]])
    graph = graph_of(lambda x: ops.rnn(x, weight, weight, None, None, ops.sign(x[:1]))[1], shape=(1, 2, 1))
    assert op.convert(graph, path, precision="i64").error_bounds == {"y": None}
    x = np.array([[[0.3], [-0.7]]])
    assert abs(run(op.load(path), x=x) - np.tanh((x + np.sign(x)) / 2)).max() < 1e-9


def test_a_row_that_is_all_masked_still_tests_as_nan(path):
    keep = np.tri(4, k=-1, dtype=bool)

    def attention(x):
        weights = ops.softmax(ops.where(keep, x, -np.inf))
        return ops.where(ops.is_nan(weights), 0.0, weights)

    op.convert(graph_of(attention, shape=(4, 4)), path, precision="i64")
    x = np.random.default_rng(0).uniform(-1, 1, (4, 4))
    weights = np.exp(x) * keep
    assert abs(run(op.load(path), x=x) - weights / weights.sum(1, keepdims=True).clip(1e-9)).max() < 1e-6


def test_the_measured_input_has_sizes_that_the_domain_allows(path):
    graph = graph_of(lambda x: x[1:] @ x[1:], shape=("n", "m"))
    assert "Measured" in str(
        op.convert(graph, path, precision="i64", assume=["n == m + 1"], dims={"m": (1, 99)})
    )

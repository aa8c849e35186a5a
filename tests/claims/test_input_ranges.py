"""Ranges for each element, names with a star, and assumptions on slices and sizes."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

STEPS = np.arange(4) * 10.0


def graph_of(formula, ends, shape=("n", 4), dtype="f32", **options):
    g = op.Graph("g")
    g.output("y", formula(g.input("x", dtype, list(shape), range=ends, **options)))
    return g


def verdict(graph, **keys):
    statuses = {o.status for o in op.plan(graph, backend="reference", **keys).obligations}
    return "proved" if statuses <= {"proved"} else "open"


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_each_column_has_its_own_range(dtype):
    def above_step(x):
        return ops.log(x - x.graph.constant("steps", STEPS, dtype))

    assert verdict(graph_of(above_step, (STEPS + 1, STEPS + 5), dtype=dtype)) == "proved"
    touching = STEPS + np.array([1, 1, 0, 1])
    report = op.check(graph_of(above_step, (touching, STEPS + 5), dtype=dtype))
    (witness,) = [o.inputs["x"] for o in report.obligations if o.status == "refuted"]
    assert ((touching <= witness) & (witness <= STEPS + 5)).all()


def test_a_suggested_domain_lies_inside_each_range():
    report = op.check(graph_of(lambda x: ops.log(x), (STEPS - 1, STEPS + 5)))
    lo, hi = map(np.array, report.suggested_domain["ranges"]["x"])
    assert (lo > 0).all()
    assert (lo >= STEPS - 1).all()
    assert (hi <= STEPS + 5).all()


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_a_run_tests_each_element(backend, dtype):
    plan = op.plan(graph_of(lambda x: -x, (STEPS, STEPS + 5), dtype=dtype), backend=backend)
    assert plan.run({"x": [[0, 15, 20, 35]]})["y"].tolist() == [[0, -15, -20, -35]]
    with pytest.raises(op.GuardError, match=r"\[0, 1\]") as refusal:
        plan.run({"x": [[0, 16, 20, 35]]})
    assert (refusal.value.code, refusal.value.node) == ("outside-domain", "x")


def test_integer_ends_keep_their_digits():
    plan = op.plan(graph_of(ops.identity, (0, [2**62 + 1, 2**63 - 1]), [2], "i64"), backend="reference")
    assert plan.run({"x": [2**62 + 1, 0]})["y"][0] == 2**62 + 1
    with pytest.raises(op.GuardError):
        plan.run({"x": [2**62 + 2, 0]})


def test_nan_stays_possible_where_it_is_allowed():
    graph = graph_of(ops.identity, (STEPS, STEPS + 5), finite=False)
    assert np.isnan(
        op.plan(graph, backend="reference").run({"x": np.float32([[0, np.nan, 20, 30]])})["y"]
    ).any()
    assert verdict(graph, require=["y >= 0"]) == "open"
    assert verdict(graph, assume=["x[:, 0] >= 0"], require=["y >= 0"]) == "open"


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        (([0, 1, 2], 9), "has shape"),
        ((np.zeros((2, 4)), 9), "has shape"),
        (([0, 5, 0, 0], 1), "position [1]"),
        (([[0], [1, 2]], 9), "rectangular"),
        (([0, np.nan, 0, 0], 1), "no NaN"),
    ],
)
def test_ends_that_do_not_fit_are_refused(ends, cause):
    with pytest.raises(op.Error) as refusal:
        op.check(graph_of(ops.identity, ends))
    assert refusal.value.code == "bad-spec"
    assert cause in refusal.value.message + refusal.value.fix


@pytest.mark.parametrize("name", ["g.yaml", "g.json", "g.opplan"])
def test_array_ends_are_saved(name, tmp_path):
    graph = graph_of(lambda x: ops.log(x[:, 1]), ([-np.inf, 0.1, -1, -1], np.inf))
    (op.plan(graph, backend="reference") if name.endswith("plan") else graph).save(tmp_path / name)
    assert verdict(op.load(tmp_path / name)) == "proved"


@pytest.mark.parametrize(
    ("assumed", "wanted"),
    [
        ("x[:, 1] >= 0", "proved"),
        ("x[:, 1:3] > 0", "proved"),
        ("0 <= x[..., :2] <= 5", "proved"),
        ("x[:, 1] == 4", "proved"),
        ("x[:, 0] >= 0", "open"),
        ("x[0, 1] >= 0", "open"),
        ("x[1:, 1] >= 0", "open"),
        ("x[:, 1] >= 0 or x[:, 0] >= 0", "open"),
        ("x[:, 1] > -1e-40", "open"),
    ],
)
def test_an_assumption_bounds_its_slice_alone(assumed, wanted):
    assert verdict(graph_of(lambda x: ops.sqrt(x[:, 1]), (-9, 9)), assume=[assumed]) == wanted


def test_the_search_starts_inside_the_assumptions():
    assume = [f"{10 * i + 1} <= x[:, {i}] <= {10 * i + 5}" for i in range(4)]
    assert (
        op.check(graph_of(lambda x: ops.log(x[:, 3] - 32), (-200, 200)), assume=assume).verdict == "refuted"
    )


def test_an_assumption_that_no_proof_uses_is_noted():
    graph = graph_of(lambda x: ops.sqrt(x[:, 1]), (-9, 9))
    notes = op.check(graph, assume=["x[:, 1] >= 0", "x[:, 0] * x[:, 2] <= 70"]).notes
    assert notes == ("No proof uses the assumption x[:, 0] * x[:, 2] <= 70. A run still tests it.",)


@pytest.mark.parametrize(
    ("assume", "wanted"),
    [
        (["n <= m"], "proved"),
        (["n <= k", "k <= m"], "proved"),
        (["n <= m + 1"], "open"),
        (["m <= n"], "open"),
    ],
)
def test_an_order_of_sizes_bounds_an_index(assume, wanted):
    g = op.Graph()
    x, table, _ = (g.input(f"x{size}", "f32", [size], range=(0, 1)) for size in "nmk")
    g.output("y", ops.gather(table, ops.arange(0, ops.shape_of(x)[0], 1)))
    assert verdict(g, assume=assume) == wanted
    if wanted == "proved":
        with pytest.raises(op.GuardError):
            op.plan(g, assume=assume, backend="reference").run({"xn": [0, 0], "xm": [0], "xk": [0]})


def test_a_star_names_many_inputs():
    g = op.Graph()
    a, b, c = (g.input(name, "f32", [2]) for name in ("past.0", "past.1", "past[0]"))
    g.output("y", a + b + c)
    ranges = op.check(g, ranges={"past.1": (0, 2), "past.*": (0, 1), "past[*": (0, 3)}).spec.ranges
    assert ranges == {"past.0": (0, 1), "past.1": (0, 2), "past[0]": (0, 3)}
    with pytest.raises(op.Error, match="no input called"):
        op.check(g, ranges={"next.*": (0, 1)})

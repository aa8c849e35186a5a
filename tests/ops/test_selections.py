"""Sizes that depend on data, and random numbers."""

import math

import numpy as np
import pytest
from testkit.onnx_models import graph_from, outputs
from testkit.refusals import refused

import opplanner as op
from opplanner.runtime.specialising import Specialiser

f32 = np.float32


def unproved(text, **domain):
    report = op.check(graph_from(text), **domain)
    return {o.id: o.status for o in report.obligations if o.status != "proved"}


PICKED = """(float[n] x) => (float[1, k] y) {{ i = NonZero(x)  v = Gather(x, i)  y = {} }}"""
POSITIONS = """(int64 n, float[8] table) => (float[k] y) <int64 zero = {0}, int64 one = {1}> {
    i = Range(zero, n, one)  y = Gather(table, i) }"""


def test_the_nodes_behind_a_size_from_data_are_checked():
    assert not unproved(PICKED.format("Exp(v)"), ranges={"x": (-88, 88)})
    assert unproved(PICKED.format("Exp(v)"), ranges={"x": (-88, 89)}) == {"float-overflow@y": "refuted"}


MASKED = """(float[a, b] x) => (float[] y) <float zero = {{0}}, int64 first = {{0}}, int64 second = {{1}},
    int64[1] flat = {{-1}}> {{ mask = Greater(x, zero)  rows = NonZero(mask)  at = Transpose(rows)  {} }}"""
COLUMN = "i = Gather<axis=1>(at, {})  y = Gather(x, i)"
ASSIGNED = """v = GatherND(x, at)  twice = Add(v, v)  m = Reshape({}, flat)  ones = Cast<to=7>(m)
    n = ReduceSum(ones)  spread = Expand(twice, n)  y = ScatterND(x, at, spread)"""


@pytest.mark.parametrize(
    ("body", "near_miss"),
    [
        ("y = GatherND(x, at)", "t = Transpose(x)  y = GatherND(t, at)"),
        (COLUMN.format("first"), COLUMN.format("second")),
        (ASSIGNED.format("mask"), "other = Not(mask)  " + ASSIGNED.format("other")),
    ],
    ids=["x[mask]", "x[mask.nonzero()[:, 0]]", "x[mask] *= 2"],
)
def test_a_mask_s_coordinates_fit_its_tensor(body, near_miss):
    def statuses(text):
        plan = op.plan(graph_from(MASKED.format(text)), ranges={"x": (-9, 9)}, backend="reference")
        return {o.status for o in plan.obligations}

    assert statuses(body) == {"proved"}
    assert "unknown" in statuses(near_miss)


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_an_assignment_through_a_mask_needs_one_plan(backend, monkeypatch):
    plan = op.plan(graph_from(MASKED.format(ASSIGNED.format("mask"))), backend=backend)
    monkeypatch.delattr(Specialiser, "execution")
    for x in map(f32, ([[1, -2], [3, 4]], [[-1, 5, -2]], [[0]])):
        assert np.array_equal(plan.run({"x": x})["y"], np.where(x > 0, 2 * x, x))


def test_a_selection_may_be_empty():
    text = PICKED.format("ReduceMax(v)")
    assert unproved(text) == {"empty-reduction@y": "refuted"}
    assert refused(op.plan(graph_from(text)).run, {"x": f32([0, 0])}).code == "empty-reduction"


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_one_plan_serves_all_inputs(backend, monkeypatch):
    plan = op.plan(graph_from(PICKED.format("Neg(v)")), backend=backend)
    monkeypatch.delattr(Specialiser, "execution")
    for x in ([0, 3, 0], [1, 2, 3], [0, 0, 0], [4]):
        assert plan.run({"x": f32(x)})["y"].tolist() == [[-v for v in x if v]]


def test_a_size_is_bounded_by_the_range_of_what_gives_it():
    assert not unproved(POSITIONS, ranges={"n": (-5, 8)})
    assert unproved(POSITIONS, ranges={"n": (-5, 9)}) == {"index-out-of-range@y": "refuted"}


def test_an_unchecked_run_may_leave_those_bounds():
    plan = op.plan(graph_from(POSITIONS), ranges={"n": (2, 3)}, checked=False)
    for n in (0, 7):
        assert plan.run({"n": n, "table": np.arange(8, dtype=f32)})["y"].tolist() == list(range(n))


def test_a_huge_size_is_refused():
    for n, code in ((2**60, "shape-overflow"), (2**45, "out-of-memory")):
        assert refused(op.plan(graph_from(POSITIONS)).run, {"n": n, "table": np.zeros(8, f32)}).code == code


def test_a_computed_k_must_fit():
    text = "(float[5] x, int64[1] k) => (float[m] y) { y, i = TopK(x, k) }"
    assert not unproved(text, ranges={"k": (0, 5)})
    for ends in ((0, 6), (-1, 5)):
        assert unproved(text, ranges={"k": ends}) == {"shape-mismatch@y": "refuted"}
    assert outputs(text, x=f32([1, 5, 2, 4, 3]), k=[2])["y"].tolist() == [5, 4]


def test_rows_are_not_independent_of_a_size_that_all_of_them_decide():
    text = """(bool[b] keep, float[4] w) => (float y) <int64[1] axis = {0}> {
        i = NonZero(keep)  s = Size(i)  y = Cast<to=1>(s) }"""
    assert unproved(text, require=["batch_invariant(y, b)"])


def test_the_prover_takes_random_numbers_to_be_any_in_their_range():
    logarithm = "(float[3] x) => (float[3] y) {{ u = RandomUniformLike<low={}>(x)  y = Log(u) }}"
    assert not unproved(logarithm.format(1e-6))
    assert unproved(logarithm.format(0.0)) == {"invalid-domain@y": "unknown"}
    lo, hi = op.check(graph_from("() => (float y) { y = RandomNormal<shape=[1]>() }")).outputs["y"].range
    assert -7.54 < lo < -7.5
    assert 7.5 < hi < 7.54


def test_another_runtime_may_draw_further_out():
    text = "() => (float y) {{ y = RandomNormal<shape=[1], mean={}, scale=2.0>() }}"
    assert 2 * 8.2 < op.check(graph_from(text.format(0.0)), runtime="portable").outputs["y"].range[1] < 17
    report = op.check(graph_from(text.format(15.5)), runtime="portable")
    assert "outside-contract" in {o.kind for o in report.obligations if o.status == "unknown"}


def test_random_numbers_are_seeded_and_have_their_distribution():
    text = """() => (float[n] a, float[n] b, float[n] u) {
        a = RandomNormal<shape=[40000], mean=1.0, scale=2.0>()
        b = RandomNormal<shape=[40000]>()
        u = RandomUniform<shape=[40000], low=2.0, high=4.0, seed=1.0>() }"""
    got, native = outputs(text), op.plan(graph_from(text)).run({})
    assert all(got[name].tobytes() == native[name].tobytes() for name in got)
    ranks = (np.arange(40000) + 0.5) / 40000
    normal = [(1 + math.erf((x - 1) / 2 / math.sqrt(2))) / 2 for x in np.sort(got["a"])]
    assert max(np.abs(normal - ranks).max(), np.abs(np.sort(got["u"]) / 2 - 1 - ranks).max()) < 0.01
    assert abs(np.corrcoef(got["a"], got["b"])[0, 1]) < 0.02


def test_each_iteration_draws_anew():
    text = """(int64 n) => (float[k, 2] y) {
        y = Loop(n, "") <body = b (int64 i, bool on) => (bool on, float[2] u) {
        u = RandomUniform<shape=[2]>() }> }"""
    assert len(np.unique(outputs(text, n=50)["y"])) == 100

"""A suggested domain, or a set of nodes to keep in f32, is proved and is not needlessly narrow."""

import math

import pytest
from testkit.text_graphs import graph_of

import opplanner as op

F32_MAX = 3.4028234663852886e38
NORM = """(float[batch,64] x) => (float[batch,64] y)
    <int64[1] one = {1}, float two = {2}, float eps = {1e-12}> {
    mean = ReduceMean(x, one)  d = Sub(x, mean)  squares = Pow(d, two)  variance = ReduceMean(squares, one)
    padded = Add(variance, eps)  deviation = Sqrt(padded)  unit = Div(d, deviation)  y = Tanh(unit) }"""


def suggested(text, **keys):
    graph = graph_of(text)
    domain = op.check(graph, **keys).suggested_domain
    assert domain is not None
    assert op.check(graph, **(keys | domain)).verdict == "proved"
    return domain


@pytest.mark.parametrize(
    ("body", "lo", "hi"),
    [
        ("y = Exp(x)", -F32_MAX, math.log(F32_MAX)),
        ("y = Mul(x, x)", -math.sqrt(F32_MAX), math.sqrt(F32_MAX)),
        ("y = Sqrt(x)", 0, F32_MAX),
        ("y = Reciprocal(x)", 1 / F32_MAX, F32_MAX),
        ("n = Neg(x)  y = Sqrt(n)", -F32_MAX, 0),
        ("e = Exp(x)  y = Log(e)", math.log(2**-150), math.log(F32_MAX)),
    ],
)
def test_the_range_of_one_input(body, lo, hi):
    domain = suggested(f"(float[3] x) => (float[3] y) {{ {body} }}")
    assert domain["ranges"]["x"] == pytest.approx([lo, hi], rel=0.03, abs=0)


def test_coupled_inputs_share_the_room():
    ranges = suggested("(float[3] a, float[3] b) => (float[3] y) { y = Div(a, b) }")["ranges"]
    assert ranges["a"][0] < -1e18
    assert ranges["a"][1] > 1e18
    assert 0 < ranges["b"][0] < 1e-18


def test_what_is_declared_stays_where_it_can():
    domain = suggested("(float[3] a, float[3] b) => (float[3] y) { y = Mul(a, b) }", ranges={"a": (0, 1e30)})
    assert domain["ranges"]["a"] == [0, 1e30]
    assert domain["ranges"]["b"] == pytest.approx([-3.4e8, 3.4e8], rel=0.01)


def test_indices_and_lengths():
    domain = suggested(
        """(int64[n] ids) => (float[n] y)
            <float[5] t = {0,1,2,3,4}, float[3] p = {0,1,2}, int64[1] start = {0}> {
            n = Shape(ids)  first = Slice(p, start, n)  rows = Gather(t, ids)  y = Add(rows, first) }"""
    )
    assert domain == {"dims": {"n": [1, 3]}, "ranges": {"ids": [0, 4]}, "assume": []}


def test_a_mask_keeps_its_zeros():
    text = """(float[b,s] h, int64[b,s] mask) => (float[b,1] y) <int64[1] one = {1}> {
        m = Cast<to=1>(mask)  kept = Mul(h, m)  total = ReduceSum(kept, one)  count = ReduceSum(m, one)
        y = Div(total, count) }"""
    for ranges in ({"h": (-9, 9), "mask": (0, 1)}, {}):
        domain = suggested(text, ranges=ranges)
        assert domain["assume"] == ["sum(mask, axis=1) >= 1"]
        assert domain["ranges"]["mask"] == [0, 1]


@pytest.mark.parametrize(
    ("body", "ends"),
    [
        ("m = Cast<to=1>(k)  off = Sub(one, m)  y = Mul(off, lowest)", [0, 1]),
        ("small = Cast<to=3>(k)  y = Cast<to=1>(small)", [-128, 127]),
    ],
)
def test_only_a_mask_is_cut_to_0_and_1(body, ends):
    text = f"(int64[3] k) => (float[3] y) <float one = {{1}}, float lowest = {{-3.4e38}}> {{ {body} }}"
    assert suggested(text)["ranges"]["k"] == ends


def test_lengths_that_must_agree_are_tied():
    assert suggested("(float[n] a, float[m] b) => (float[n] y) { y = Max(a, b) }")["assume"] == ["m == n"]


def test_no_domain_where_nothing_helps():
    graph = graph_of("(float[3] x) => (float[3] y) <float zero = {0}> { y = Div(x, zero) }")
    assert op.check(graph).suggested_domain is None


def test_no_domain_that_the_assumptions_leave_empty():
    graph = graph_of("(float[3] x) => (float[3] y) { y = Exp(x) }")
    assert op.check(graph, assume=["x >= 100"]).suggested_domain is None


def test_nodes_to_keep_are_enough():
    graph, keys = graph_of(NORM), {"ranges": {"x": (-300, 300)}, "precision": "f16"}
    report = op.check(graph, **keys)
    assert report.verdict == "refuted"
    assert any("eps" in note and "zero" in note for note in report.notes)
    assert "squares" in report.keep_f32
    assert "y" not in report.keep_f32
    assert op.check(graph, keep_f32=report.keep_f32, **keys).verdict == "proved"
    assert (
        op.check(graph, keep_f32=[x for x in report.keep_f32 if x != "squares"], **keys).verdict == "refuted"
    )


def test_no_nodes_to_keep_where_f32_fails_too():
    assert op.check(graph_of(NORM), precision="f16").keep_f32 is None

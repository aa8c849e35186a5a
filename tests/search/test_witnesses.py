"""Each refuted obligation has an input in the domain that a checked run refuses."""

import numpy as np
import pytest
from testkit.text_graphs import graph_of, having

import opplanner as op
from opplanner import ops

POOL = """(float[batch,seq,4] h, int64[batch,seq] mask) => (float[batch,4] y)
    <int64[1] one = {1}, int64[1] two = {2}> {
    m3 = Unsqueeze(mask, two)  m = Cast<to=1>(m3)  kept = Mul(h, m)
    total = ReduceSum<keepdims=0>(kept, one)  count = ReduceSum<keepdims=0>(m, one)
    y = Div(total, count) }"""
VARIANCE = """(float[3,N] x) => (float[3,1] y) <int64[1] one = {1}> {
    squares = Mul(x, x)  a = ReduceMean(squares, one)  mean = ReduceMean(x, one)  b = Mul(mean, mean)
    variance = Sub(a, b)  y = Sqrt(variance) }"""

CASES = {
    "empty row": (POOL, {"ranges": {"h": (-50, 50), "mask": (0, 1)}}, "division-by-zero@y"),
    "assumed along the wrong axis": (
        POOL,
        {"ranges": {"h": (-50, 50), "mask": (0, 1)}, "assume": ["sum(mask, axis=0) >= 1"]},
        "division-by-zero@y",
    ),
    "overflow under an assumption": (
        POOL,
        {"ranges": {"mask": (0, 1)}, "assume": ["sum(mask, axis=1) >= 1"]},
        "float-overflow@total",
    ),
    "cancellation": (VARIANCE.replace("N", "2"), {"ranges": {"x": (2000, 4000)}}, "invalid-domain@y"),
    "cancellation in long rows": (
        VARIANCE.replace("N", "500"),
        {"ranges": {"x": (1, 2)}},
        "invalid-domain@y",
    ),
    "a pole at a constant": (
        "(float[1] x) => (float[1] y) <float p = {0.7371}> { d = Sub(x, p)  y = Reciprocal(d) }",
        {"ranges": {"x": (0, 1)}},
        "division-by-zero@y",
    ),
    "a pole that no constant gives away": (
        """(float[2] x) => (float[2] y) <float a = {3.7}, float b = {11.3}> {
            p = Mul(x, a)  d = Sub(p, b)  dd = Mul(d, d)  y = Reciprocal(dd) }""",
        {"ranges": {"x": (-1000, 1000)}},
        "division-by-zero@y",
    ),
    "a pole between two inputs": (
        "(float[1] a, float[1] b) => (float[1] y) { e = Exp(a)  d = Sub(e, b)  y = Reciprocal(d) }",
        {"ranges": {"a": (1.1, 2.3), "b": (4.2, 6.7)}},
        "division-by-zero@y",
    ),
    "a pole of a sum": (
        """(float[5] x) => (float[1] y) <float c = {7.77}> {
            s = ReduceSum(x)  d = Sub(s, c)  y = Reciprocal(d) }""",
        {"ranges": {"x": (1, 2)}},
        "division-by-zero@y",
    ),
    "a narrow dip": (
        """(float[1] x) => (float[1] y) <float a = {3.3}, float b = {17.1}, float c = {1e-7}> {
            p = Mul(x, a)  d = Sub(p, b)  dd = Mul(d, d)  e = Sub(dd, c)  y = Sqrt(e) }""",
        {"ranges": {"x": (0, 100)}},
        "invalid-domain@y",
    ),
    "a guard that lets subnormals through": (
        """(float[4] x) => (float[4] y) <float zero = {0}> {
            r = Reciprocal(x)  fine = Greater(x, zero)  y = Where(fine, r, zero) }""",
        {"ranges": {"x": (-1, 1)}},
        "float-overflow@r",
    ),
    "a guard on another value": (
        """(float[1] x, float[1] k) => (float[1] y) <float zero = {0}, float c = {0.6104297}> {
            l = Log(x)  kk = Mul(k, k)  open = Equal(kk, c)  y = Where(open, l, zero) }""",
        {"ranges": {"x": (-1, 1), "k": (0, 1)}},
        "invalid-domain@l",
    ),
    "one bad integer": (
        """(int64[1] x) => (int64[1] y) <int64 a = {7}, int64 b = {864197523}> {
            p = Mul(x, a)  d = Sub(p, b)  y = Div(a, d) }""",
        {"ranges": {"x": (0, 10**12)}},
        "division-by-zero@y",
    ),
    "the lowest integer over -1": (
        "(int64[2] a, int64[2] b) => (int64[2] y) { y = Div(a, b) }",
        {"ranges": {"b": (-5, -1)}},
        "integer-overflow@y",
    ),
    "unsigned wrap": (
        "(uint64[2] a, uint64[2] b) => (uint64[2] y) { y = Sub(a, b) }",
        {},
        "integer-overflow@y",
    ),
    "one bad size": (
        """(float[n] x) => (float[n] y) <float c = {37}> {
            s = Shape(x)  f = Cast<to=1>(s)  d = Sub(f, c)  y = Div(x, d) }""",
        {"ranges": {"x": (-1, 1)}},
        "division-by-zero@y",
    ),
    "two lengths": (
        "(float[n] a, float[m] b) => (float[n] y) { y = Max(a, b) }",
        {},
        "shape-mismatch@y",
    ),
    "an odd length": (
        "(float[n] x) => (float[?,2] y) <int64[2] s = {-1, 2}> { y = Reshape(x, s) }",
        {"dims": {"n": (2, 100)}},
        "shape-mismatch@y",
    ),
    "a shape from an input": (
        "(float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }",
        {"ranges": {"s": (1, 6)}},
        "run-time-shape@y",
    ),
    "a claim broken inside the range": (
        "(float[3] x) => (float[3] y) { s = Sin(x)  y = Mul(s, x) }",
        {"ranges": {"x": (0, 3)}, "require": ["y <= 1.8197"]},
        "value-claim@y",
    ),
    "half precision": (
        "(float16[4] x) => (float16[4] y) { y = Mul(x, x) }",
        {"ranges": {"x": (-256, 200)}},
        "float-overflow@y",
    ),
}


def refuted(graph, keys, wanted):
    report = op.check(graph, **keys)
    found = {obligation.id: obligation for obligation in having("refuted", report)}
    assert wanted in found, report.obligations
    with pytest.raises(op.GuardError) as caught:
        op.plan(graph, backend="reference", **keys).run(found[wanted].inputs)
    assert caught.value.code != "outside-domain"
    assert found[wanted].fix
    return found[wanted]


@pytest.mark.usefixtures("no_suggested_domain")
@pytest.mark.parametrize("name", CASES)
def test_refuted(name):
    text, keys, wanted = CASES[name]
    refuted(graph_of(text), keys, wanted)


@pytest.mark.parametrize(
    ("text", "keys", "wanted", "size"),
    [
        (
            "(int64[n] x) => (int64[1] y) { y = ReduceSum(x) }",
            {"ranges": {"x": (0, 2**63 // 457 - 1)}},
            "integer-overflow@y",
            458,
        ),
        (
            """(int64[n] x) => (float[n] y) <float[6] t = {0,1,2,3,4,5}, int64 axis = {0}> {
                at = CumSum(x, axis)  y = Gather(t, at) }""",
            {"ranges": {"x": (0, 1)}, "dims": {"n": (1, 999)}},
            "index-out-of-range@y",
            6,
        ),
        (
            """(float[n] x) => (float[n] y) <float[3] t = {0,1,2}, int64[1] start = {0}> {
                n = Shape(x)  first = Slice(t, start, n)  y = Max(x, first) }""",
            {},
            "shape-mismatch@y",
            4,
        ),
    ],
)
def test_the_witness_has_the_smallest_failing_size(text, keys, wanted, size):
    assert refuted(graph_of(text), keys, wanted).inputs["x"].shape == (size,)


def test_the_one_corner_of_a_wide_layer():
    weights = np.random.default_rng(0).standard_normal((1500, 3), np.float32)
    graph = op.Graph()
    hidden = graph.input("x", "f32", ["batch", 1500], range=(-1, 1)) @ weights
    graph.output("y", ops.exp(hidden * float(90 / abs(weights).sum(0).max()), name="e"))
    refuted(graph, {}, "float-overflow@e")


def test_nan_inputs_break_a_claim_where_they_are_allowed():
    graph = op.Graph()
    graph.output("y", ops.relu(graph.input("x", "f32", [2], finite=False), name="r"))
    refuted(graph, {"require": ["y >= 0"]}, "value-claim@r")


def test_what_cannot_fail_is_never_refuted():
    # The divisor is odd, which no interval shows.
    graph = graph_of(
        """(int64[3] x) => (int64[3] y) <int64 one = {1}, int64 two = {2}> {
            p = Mul(x, two)  d = Add(p, one)  y = Div(one, d) }"""
    )
    assert not having("refuted", op.check(graph, ranges={"x": (-(10**9), 10**9)}))


def test_the_search_is_repeatable():
    graph = graph_of(VARIANCE.replace("N", "5"))
    first, second = (op.check(graph, ranges={"x": (1, 9)}) for _ in range(2))
    assert first.to_dict() == second.to_dict()


def test_waivers():
    keys = {"ranges": {"h": (-1, 1), "mask": (0, 1)}}
    waive = {"division-by-zero@y": "no row is empty", "division-by-zero@z": "a slip"}
    report = op.check(graph_of(POOL), waive=waive, **keys)
    assert report.verdict == "waived"
    assert [o.waiver for o in having("waived", report)] == ["no row is empty"]
    assert any("division-by-zero@z matches nothing" in note for note in report.notes)
    with pytest.raises(op.GuardError, match="division-by-zero"):
        op.plan(graph_of(POOL), waive=waive, **keys).run({"h": np.ones((1, 1, 4), np.float32), "mask": [[0]]})


def test_assumptions_that_nothing_meets_are_refused_or_noted():
    ranges = {"h": (-1, 1), "mask": (0, 1)}
    with pytest.raises(op.Error, match="no input in the domain meets"):
        op.check(graph_of(POOL), ranges=ranges, assume=["mask >= 2"])
    hidden = ["sum(mask, axis=1) >= 1", "sum(h * h) < 0.25 * max(h * h)"]
    assert any(
        "No input was found" in note for note in op.check(graph_of(POOL), ranges=ranges, assume=hidden).notes
    )

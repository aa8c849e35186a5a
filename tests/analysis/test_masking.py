"""`ignores` and `causal` are proved from exact zeros, and each rule has a near miss that real runs break."""

import re
from itertools import pairwise

import numpy as np
import pytest
from testkit.masking import CAUSAL, IGNORES, attention, compare_runs, sequence_model, spec_of
from testkit.refusals import refused

import opplanner as op
from opplanner import ops
from opplanner.analysis.masking import influence
from opplanner.analysis.masking.scenario import EXP_IS_ZERO
from opplanner.ir import Prim
from opplanner.numerics import arrays

SOME, FIRST = ["sum(mask, axis=1) >= 1"], ["mask[:, 0] == 1"]
POOL = " z = Mul(h, weight)  y = ReduceSum(z, a1)"
ADDED = "@b = Mul(shut, big)  @m = Add(@s, @b)"
BAND = "@d = Sub(k, q)  @e = Abs(@d)  @n = {}(@e, i1)  @v = And(@n, keys)  @m = Where(@v, @s, big)"
BOTH = "@v = And(seen, keys)  @m = Where(@v, @s, big)"


def attend(masking, y="y"):
    return attention(masking, "x", y)


def shifted(x, y, pads="before", start="a0", end="last"):
    return f"{y}l = Pad({x}, {pads})  {y} = Slice({y}l, {start}, {end}, a1)"


def convolved(pads, x="x", y="y"):
    swap = "Transpose<perm=[0, 2, 1]>"
    return f"{y}t = {swap}({x})  {y}c = Conv<pads={pads}>({y}t, taps)  {y} = {swap}({y}c)"


JOINED = "l = Concat<axis=1>(x, x)  m = Concat<axis=1>(weight, {})  y = Mul(l, m)"
FLAT = "f = Reshape(x, rows)  g = MatMul(f, w)  "
SIGN = "z = Mul(x, weight)  {}  r = Div(one, d)  y = Greater(r, zero)"
SOFTENED = (
    "t = Transpose<perm=[0, 2, 1]>(x)  s0 = MatMul(x, t)  m = Where({}, s0, ninf)  p = Softmax(m) "
    "n = IsNaN(p)  c = Where(n, zero, p)  y = MatMul(c, x)"
)
# The claim, a model of which it holds, one of which it does not, and the assumptions.
CASES = {
    "selection": (IGNORES, "y = Where(keep, x, w0)", "y = Where(keep, w0, x)", []),
    "product": (IGNORES, "h = Tanh(x)" + POOL, "z = Mul(x, weight)  y = Add(z, x)", []),
    "product with NaN": (IGNORES, "h = Abs(x)" + POOL, "h = Sqrt(x)" + POOL, []),
    "product with infinity": (IGNORES, "h = Exp(x)" + POOL, "h = Div(one, x)" + POOL, []),
    "selection of NaN": (
        IGNORES,
        "h = Sqrt(x)  y = Where(keep, h, zero)",
        "h = Sqrt(x)  y = Min(h, weight)",
        [],
    ),
    "sign of zero": (IGNORES, SIGN.format("d = Add(z, zero)"), SIGN.format("d = Sub(z, zero)"), []),
    "matrix product": (IGNORES, "y = MatMul(open, x)", "y = MatMul(shut, x)", []),
    "maximum": (
        IGNORES,
        "b0 = Sub(one, weight)  b1 = Mul(b0, mild)  z = Add(x, b1)  y = ReduceMax(z, a1)",
        "z = Add(x, weight)  y = ReduceMax(z, a1)",
        SOME,
    ),
    "shifted mask": (IGNORES, "h = Neg(x)" + POOL, shifted("x", "h") + POOL, []),
    "concatenation": (IGNORES, JOINED.format("weight"), "o = Max(weight, one) " + JOINED.format("o"), []),
    "reshape": (
        IGNORES,
        FLAT + "h = Reshape(g, shape)" + POOL,
        "t = Transpose<perm=[1, 0, 2]>(x)  h = Reshape(t, shape)" + POOL,
        [],
    ),
    "first token": (IGNORES, "y = Gather<axis=1>(x, i0)", "y = Gather<axis=1>(x, last)", FIRST),
    "sort": (
        IGNORES,
        "z = Mul(x, weight)  y, i = TopK<axis=1>(z, lengths)",
        "h, i = TopK<axis=1>(x, lengths)" + POOL,
        [],
    ),
    "added mask": (IGNORES, attend(ADDED, "h") + POOL, attend("@m = Mul(@s, open)", "h") + POOL, SOME),
    "band": (
        IGNORES,
        attend(BAND.format("LessOrEqual"), "h") + POOL,
        attend(BAND.format("Equal"), "h") + POOL,
        [],
    ),
    "query as key": (IGNORES, attend(ADDED, "h") + POOL, attend(ADDED), []),
    "triangle": (CAUSAL, attend("@m = Where(seen, @s, big)"), attend("@m = Where(ahead, @s, big)"), []),
    "mild mask": (CAUSAL, attend("@m = Where(seen, @s, ninf)"), attend("@m = Where(seen, @s, mild)"), []),
    "padded triangle": (CAUSAL, attend(BOTH), attend("@m = Where(keys, @s, big)"), FIRST),
    "cleared NaN": (CAUSAL, SOFTENED.format("seen"), SOFTENED.format("ahead"), []),
    "mixing": (
        CAUSAL,
        "m = Cast<to=1>(seen)  y = MatMul(m, x)",
        "m = Cast<to=1>(ahead)  y = MatMul(m, x)",
        [],
    ),
    "running sum": (CAUSAL, "y = CumSum(x, i1)", "y = CumSum<reverse=1>(x, i1)", []),
    "shift": (CAUSAL, shifted("x", "y"), shifted("x", "y", "after", "a1", "far"), []),
    "convolution": (CAUSAL, convolved([1, 0]), convolved([0, 1]), []),
    "norm": (CAUSAL, "y = Softmax<axis=2>(x)", "y = Softmax<axis=1>(x)", []),
    "gather": (
        CAUSAL,
        "y = Gather<axis=1>(x, k)",
        "r = Not(seen) j = Mul(k, last)  y = Gather<axis=1>(x, j)",
        [],
    ),
}


def model(body):
    return sequence_model(body, ", float[2] w0 = {1, 2}")


@pytest.mark.parametrize("name", CASES)
def test_a_rule_and_its_near_miss(name):
    claim, right, wrong, assume = CASES[name]
    assert compare_runs(model(right), spec_of(claim, assume), 6) == (True, False)
    assert compare_runs(model(wrong), spec_of(claim, assume), 14) == (False, True)


STEPS = [
    "{y} = Tanh({x})",
    "{y} = Mul({x}, weight)",
    "{y} = Where(keep, {x}, one)",
    "{y} = Add({x}, x)",
    "{y} = Max({x}, weight)",
    "{y} = Sqrt({x})",
    "{y}r = Div(one, {x})  {y} = Tanh({y}r)",
    "{y} = CumSum({x}, i1)",
    "{y} = Slice({x}, last, near, a1, last)",
    "{y}f = Reshape({x}, rows)  {y}g = MatMul({y}f, w)  {y} = Reshape({y}g, shape)",
    "{y}f = Transpose<perm=[0, 2, 1]>({x})  {y} = Reshape({y}f, shape)",
    "{y}z = Where(keep, {x}, big)  {y}m = ReduceMax({y}z, a1)  {y} = Min({x}, {y}m)",
    "{y}m = MatMul(open, {x})  {y} = Sub({x}, {y}m)",
    "{y}j = Mul(k, mask)  {y}i = Gather({y}j, i0)  {y} = Gather<axis=1>({x}, {y}i)",
    shifted("{x}", "{y}"),
    shifted("{x}", "{y}", "after", "a1", "far"),
    convolved([1, 0], "{x}", "{y}"),
    *map(attention, [ADDED, BOTH, "@m = Where(seen, @s, ninf)", "@m = Where(keys, @s, ninf)"]),
]


def random_case(seed):
    rng = np.random.default_rng(seed)
    names = ["x", *["u_", "v_", "t_"][: rng.integers(1, 4)], "h"]
    body = " ".join(STEPS[rng.integers(len(STEPS))].format(x=x, y=y) for x, y in pairwise(names))
    claim, end = [(IGNORES, POOL), (CAUSAL, " y = Neg(h)")][seed % 2]
    return model(body + end), spec_of(
        claim, [[], SOME, FIRST][seed % 3], (-3e38, 3e38) if seed % 7 == 0 else (-3, 3)
    )


def test_the_facts_of_random_models_hold_in_real_runs():
    outcomes = [compare_runs(*random_case(seed), 3, seed) for seed in range(18)]
    assert {(True, False), (False, True)} <= set(outcomes)


def test_an_unsound_rule_is_caught(monkeypatch):
    monkeypatch.setattr(influence, "_is_zero_product", lambda zero, _, s: s.value(*zero).is_only(0))
    with pytest.raises(AssertionError, match="differs outside"):
        compare_runs(model("h = Sqrt(x)" + POOL), spec_of(IGNORES), 14)


@pytest.mark.parametrize("dtype", EXP_IS_ZERO)
def test_exp_is_zero_from_the_stated_point_down(dtype):
    x = np.append(np.linspace(1, 2, 100_000), np.geomspace(2, 1e35, 1000)) * EXP_IS_ZERO[dtype]
    with np.errstate(all="ignore"):
        assert not arrays.apply(Prim.EXP, np.append(x, [dtype.lowest, -np.inf]).astype(dtype.numpy)).any()


def obligation(graph, **spec):
    (found,) = (o for o in op.check(graph, **spec).obligations if o.kind in ("not-ignored", "not-causal"))
    return found


@pytest.mark.parametrize(
    ("claim", "body"),
    [(IGNORES, shifted("x", "h") + POOL), (CAUSAL, attend(BOTH))],
    ids=["shifted", "all masked"],
)
def test_a_witness_and_its_message_give_two_inputs(claim, body):
    graph, spec = model(body), spec_of(claim, SOME)
    found = obligation(graph, **spec)
    assert found.status == "refuted"
    seen, before, after, at, new = re.search(
        r"y\[(.*)\] is (\S+), and (\S+) once x\[(.*)\] is changed from \S+ to (\S+)\.$", found.message
    ).groups()
    seen, at = (tuple(map(int, text.split(","))) for text in (seen, at))
    assert at[1] > seen[1] if claim == CAUSAL else found.inputs["mask"][at[:2]] == 0
    x = found.inputs["x"].copy()
    x[at] = new
    plan = op.plan(graph, backend="reference", **(spec | {"require": []}))
    results = [plan.run({**found.inputs, "x": v})["y"][seen] for v in (found.inputs["x"], x)]
    assert results == [np.float32(before), np.float32(after)]
    assert results[0] != results[1]
    assert refused(op.plan, graph, **spec).code == found.kind


@pytest.mark.parametrize(
    ("stored", "status"), [(np.tri(6), "proved"), (np.tri(6) + np.eye(6, k=5), "refuted")]
)
def test_a_stored_mask_is_read_at_named_sizes(stored, status):
    constants = f", float[6, 6] t = {{{', '.join(map(str, stored.ravel()))}}}"
    body = "r = Slice(t, a0, lengths, a0)  m = Slice(r, a0, lengths, a1)  y = MatMul(m, x)"
    assert obligation(sequence_model(body, constants), **spec_of(CAUSAL)).status == status


def test_what_is_not_followed_is_unknown(monkeypatch):
    branch = "<then_branch = t () => (u) { u = Neg(x) }, else_branch = e () => (v) { v = Abs(x) }>"
    branching = model(f"m = ReduceMax<keepdims=0>(mask)  c = Cast<to=9>(m)  y = If{branch}(c)")
    assert obligation(branching, **spec_of(CAUSAL)).status == "unknown"
    monkeypatch.delitem(influence.RULES, Prim.TANH)
    assert obligation(model("y = Tanh(x)"), **spec_of(CAUSAL)).status == "unknown"


@pytest.mark.parametrize(("dtype", "status"), [("f32", "unknown"), ("i64", "proved")])
def test_another_runtime_may_choose_the_bits_of_floats(dtype, status):
    g = op.Graph()
    x, mask = g.input("x", dtype, ["n"], range=(-9, 9)), g.input("mask", dtype, ["n"], range=(0, 1))
    g.output("y", ops.reduce_sum(x * mask))
    spec = {"require": ["ignores(y, x, mask == 0)"], "dims": {"n": (1, 9)}}
    assert obligation(g, **spec).status == "proved"
    assert obligation(g, runtime="portable", **spec).status == status


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ("ignores(y, x, mask == 0)", "does not broadcast"),
        ("ignores(y, x, x < 0)", "depends on x"),
        ("ignores(y, x, s > 2)", "no tensor"),
        ("ignores(y, x, mask)", "a condition is expected"),
        ("ignores(y, x)", "no known form"),
        ("causal(y, y, axis=1)", "no input called"),
        ("causal(y, x, axis=3)", "no axis 3"),
        ("causal(y, x, axes=1)", "no known form"),
    ],
)
def test_a_bad_claim_is_refused(claim, words):
    assert words in refused(op.check, model("y = Neg(x)"), **spec_of(claim)).message

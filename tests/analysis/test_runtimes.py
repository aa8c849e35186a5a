"""What is proved under a runtime's contract, and what is then lost."""

from dataclasses import replace

import numpy as np
import pytest
from testkit.peer_soundness import fuzz_on_peer
from testkit.soundness import fuzz

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import Ranges, registry
from opplanner.analysis.ranges.rules import transfer
from opplanner.analysis.roundoff import error_bounds
from opplanner.backends import reference
from opplanner.ir import Prim
from opplanner.ir.freedoms import Freedom
from opplanner.planner import program_of
from opplanner.planner.obligations import Assessment
from opplanner.search.departures import Departure


def graph(formula, lo, hi, dtype="f32", finite=True):
    g = op.Graph("g")
    g.output("y", formula(g.input("x", dtype, [2, 4], range=(lo, hi), finite=finite)))
    return g


def is_proved(g, runtime="portable", **keys):
    return Assessment(program_of(g, runtime=runtime, **keys), {}).is_settled


def shifted(x):
    return ops.exp(x - ops.reduce_max(x, axes=[1]))


def deviations(x):
    return x - ops.reduce_mean(x, axes=[1])


def rounded_away(x):
    return ops.cast(ops.cast(x, to="f16"), to="f32")


LOST = {
    Freedom.FUNCTIONS: (lambda x: ops.sqrt(1 - ops.tanh(x) * ops.tanh(x)), -30, 30),
    Freedom.BODIES: (lambda x: ops.log(ops.softplus(x)), -12, 0),
    Freedom.FLUSH: (lambda x: ops.log(x * x), 1e-20, 1),
    Freedom.NARROW_SUMS: (lambda x: ops.reduce_mean(x, axes=[1]), 0, 3e38),
    Freedom.RECIPROCAL: (lambda x: ops.sqrt(x / 41 - 1), 41, 50),
    Freedom.EXTRA_PRECISION: (lambda x: ops.sqrt(rounded_away(x) - 1), 0.9999, 2),
    Freedom.FOLDING: (lambda x: ops.log(1 - x + 1e-8), 0, 1),
}


@pytest.mark.parametrize("freedom", LOST)
def test_a_lost_proof_names_its_freedom_and_has_a_witness(freedom):
    g = graph(*LOST[freedom])
    assert is_proved(g, "own")
    assert is_proved(g, {"runtime": "rest", "extends": "portable", "freedoms": ["lost-nan"]})
    (finding, *_) = (o for o in op.check(g, runtime="portable").obligations if o.status == "refuted")
    assert f"portable allows {freedom}:" in finding.message
    assert np.isfinite(op.plan(g, backend="reference").run(finding.inputs)["y"]).all()


STABLE = {
    "log_softmax": ops.log_softmax,
    "softplus": lambda x: -ops.softplus(-x),
    "shifted exponentials": lambda x: (e := shifted(x)) / ops.reduce_sum(e, axes=[1]),
    "log-sum-exp": lambda x: ops.log(ops.reduce_sum(shifted(x), axes=[1])),
    "reduce_log_sum_exp": ops.reduce_log_sum_exp,
    "two-pass deviation": lambda x: ops.sqrt(ops.reduce_mean((d := deviations(x)) * d, axes=[1])),
    "floored norm": lambda x: x / ops.maximum(ops.reduce_l2(x, axes=[1]), 1e-12),
    "layer_norm": ops.layer_norm,
    "guarded logarithm": lambda x: ops.where(ops.greater(x, 0), ops.log(x), x),
}


@pytest.mark.parametrize("name", STABLE)
def test_stable_forms_stay_proved(name):
    assert is_proved(graph(STABLE[name], -1e4, 1e4))


def test_a_mask_of_the_lowest_float_does_not_overflow():
    g = op.Graph("masked")
    x, mask = g.input("x", "f32", [4], range=(-99, 99)), g.input("mask", "i64", [4], range=(0, 1))
    g.output("y", ops.softmax(x + (1 - ops.cast(mask, to="f32")) * float(np.finfo("f4").min)))
    assert is_proved(g)


def test_an_assumption_does_not_keep_an_input_from_being_flushed():
    g = graph(ops.log, 0, 1)
    assert is_proved(g, "own", assume=["x > 0"])
    assert not is_proved(g, assume=["x > 0"])
    assert is_proved(g, assume=["x > 1e-30"])


def test_a_nan_may_become_a_number_before_it_is_tested():
    g = graph(lambda x: ops.where(ops.is_nan(y := ops.relu(ops.sqrt(x))), x, y), -1, 1)
    assert is_proved(g, "own")
    assert not is_proved(g)


@pytest.mark.parametrize("claim", ["deterministic(y)", "0 <= y <= 1", "error(y) <= 5e-7"])
def test_claims_follow_the_runtime(claim):
    g = graph(ops.sigmoid, -30, 30)
    assert is_proved(g, "own", require=[claim])
    assert not is_proved(g, require=[claim])


def test_integers_stay_deterministic_and_exact():
    assert is_proved(graph(lambda x: x * x, -9, 9, "i64"), require=["deterministic(y)", "exact(y)"])


@pytest.mark.parametrize(
    ("formula", "oracle"),
    [
        (lambda x: ops.reduce_sum(x / 3, axes=[1]), lambda x: (x / 3).sum(1, keepdims=True)),
        (lambda x: ops.tanh(x) * ops.exp(x), lambda x: np.tanh(x) * np.exp(x)),
        (lambda x: (x + 4096.0) - 4095.75, lambda x: x + 0.25),
        (ops.softplus, lambda x: np.logaddexp(x, 0)),
    ],
)
@pytest.mark.parametrize("side", [-1, 1])
def test_error_bounds_hold_with_every_freedom_taken(formula, oracle, side):
    program = program_of(graph(formula, -2, 2), runtime="portable")
    bound = error_bounds(program, Ranges(program))["y"].bound
    x = np.random.default_rng(0).uniform(-2, 2, (2, 4)).astype("f4")
    y = reference.replay(program, {"x": x}, {}, adjust=Departure(program, list(Freedom), side)).outputs["y"]
    assert abs(y - oracle(x.astype("f8"))).max() <= bound < 0.1


@pytest.mark.parametrize(("formula", "key"), [(ops.tanh, "functions"), (ops.gelu, "operators")])
def test_what_a_contract_leaves_out_is_not_proved(formula, key):
    freedom = Freedom.FUNCTIONS if key == "functions" else Freedom.BODIES
    g, silent = graph(formula, -1, 1), {"runtime": "silent", "freedoms": [str(freedom)]}
    report = op.check(g, runtime=silent)
    assert "outside-contract" in {o.kind for o in report.obligations if o.status == "unknown"}
    assert is_proved(g, silent | {key: {formula.name: {"absolute": 1e-3}}})


def test_a_rule_or_lemma_that_tolerates_nothing_is_off(monkeypatch):
    program = program_of(graph(lambda x: ops.sqrt(x * x), -1, 1), runtime="portable")
    untolerant = [replace(lemma, tolerates=frozenset()) for lemma in registry.LEMMAS]
    assert all(x.proved for x in Ranges(program).findings)
    assert not all(x.proved for x in Ranges(program, untolerant).findings)
    monkeypatch.setitem(registry.RULES, Prim.SQRT, replace(registry.RULES[Prim.SQRT], tolerates=frozenset()))
    assert [x.kind for x in Ranges(program).findings if not x.proved] == ["outside-contract"]


def test_a_contract_file_travels_with_the_spec(tmp_path):
    (tmp_path / "board.yaml").write_bytes(b"\xef\xbb\xbfruntime: board\r\nfreedoms: [flush-subnormals]\r\n")
    report = op.check(graph(ops.exp, -1, 1), runtime=tmp_path / "board.yaml")
    assert report.to_dict()["spec"]["runtime"] == {"runtime": "board", "freedoms": ["flush-subnormals"]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("runtime: a\nfreedoms: [flush]", "flush-subnormals"),
        ("runtime: a\nextends: portable\nfunctions: {sigmod: {}}", "sigmoid"),
        ("runtime: a\nextends: portable\nfunctions: {exp: {relative: -1}}", "greater than or equal to 0"),
        ("runtime: a", "Give freedoms"),
    ],
)
def test_a_bad_contract_file_is_refused_at_its_line(text, words, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(op.Error) as refusal:
        op.check(graph(ops.exp, -1, 1), runtime=tmp_path / "a.yaml")
    assert refusal.value.code == "bad-contract"
    assert "a.yaml:" in refusal.value.place
    assert words in refusal.value.fix


def test_no_replay_with_freedoms_leaves_a_proved_range():
    outcomes = [fuzz(seed, runtime="portable") for seed in range(48)]
    assert [text for outcome in outcomes for text in outcome.violations] == []
    assert sum(outcome.runs for outcome in outcomes) > 40


def test_the_fuzzer_finds_a_freedom_that_the_rules_forget(monkeypatch):
    monkeypatch.setattr(transfer, "flushed", lambda value, least: value)
    assert any(fuzz(seed, runtime="portable").violations for seed in range(300))


def test_no_result_on_onnx_runtime_leaves_a_proved_range(tmp_path):
    pytest.importorskip("onnxruntime")
    outcomes = [fuzz_on_peer(seed, tmp_path) for seed in range(24)]
    assert [text for outcome in outcomes for text in outcome.violations] == []
    assert sum(outcome.runs for outcome in outcomes) > 15

"""A short run of the soundness fuzzer, and proof that it can fail."""

import pytest
from testkit import random_programs
from testkit.sketch import Sketch
from testkit.soundness import fuzz, sampled

from opplanner.analysis.ranges import taint
from opplanner.analysis.ranges.lemmas import divisor_bounds, order
from opplanner.analysis.ranges.rules import arithmetic, pointwise
from opplanner.ir import DType, Prim


def test_random_graphs():
    outcomes = [fuzz(seed) for seed in range(200)]
    assert [text for outcome in outcomes for text in outcome.violations] == []
    assert sum(outcome.runs for outcome in outcomes) > 300


def test_native_guards_fire_exactly_when_the_taint_rule_says():
    assert [text for seed in range(30) for text in fuzz(seed, native=True).violations] == []


def test_a_fault_that_only_a_proved_check_reads_still_fires():
    sketch = Sketch()
    k = sketch.input("k", [4], 0, 1, DType.I64)
    sketch.claim("k % k <= 0")
    assert not sampled(sketch.program(-k), {}, seed=0, runs=5, native=True).violations


def _every_product_is_a_square(monkeypatch):
    def squared(transfer, a, b):
        return arithmetic._multiply(transfer, *(arithmetic._magnitude(transfer, x) for x in (a, b)))

    monkeypatch.setitem(pointwise.FINITE_RULES, Prim.MUL, squared)


def _any_axis_will_do(monkeypatch):
    def matching(pattern, key, wildcards):
        pairs = zip(pattern[1], key[1], strict=True)
        return {mine: other for mine, other in pairs if mine in wildcards} if pattern[0] == key[0] else None

    for module in (order, divisor_bounds):
        monkeypatch.setattr(module, "matching", matching)


def _nothing_underflows(monkeypatch):
    step_error = divisor_bounds.step_error
    monkeypatch.setattr(divisor_bounds, "tiny", lambda dtype: 5e-324)
    monkeypatch.setattr(divisor_bounds, "step_error", lambda *step: (step_error(*step)[0], 5e-324))


def _one_guarded_consumer_is_enough(monkeypatch):
    monkeypatch.setattr(taint, "_merged", lambda a, b: (max((*a, *b), key=len),))


@pytest.mark.parametrize(
    ("plant", "pattern", "first"),
    [
        (_every_product_is_a_square, "binary", 0),
        (_any_axis_will_do, "softmax", 143),
        (_nothing_underflows, "normalized", 122),
        (_one_guarded_consumer_is_enough, "guarded", 266),
    ],
)
def test_a_planted_unsound_rule_is_caught(plant, pattern, first, monkeypatch):
    """Graphs of one pattern only, from the first seed that is known to show it, so that it takes few."""
    plant(monkeypatch)
    monkeypatch.setattr(random_programs, "STEPS", {getattr(random_programs.G, pattern): 1})
    assert any(fuzz(seed, runs=6).violations for seed in range(first, 1000) if seed % 8)

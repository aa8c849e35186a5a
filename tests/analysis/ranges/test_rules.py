"""Each primitive's own rule, against real runs and against ends worked out by hand."""

import math
import random

import numpy as np
import pytest
from testkit.corners import corner_number
from testkit.random_steps import UNARY
from testkit.ranges import half, real, verdict
from testkit.sketch import Sketch
from testkit.soundness import sampled

from opplanner.analysis.ranges import analyze
from opplanner.analysis.ranges.registry import RULES
from opplanner.analysis.ranges.rules.reductions import SUM_ERROR
from opplanner.ir import DType, Hazard, Prim, concat, pointwise, reduce_along, sliced, var_of, where, windowed
from opplanner.ir.ordering import scattered, sorting_order
from opplanner.ir.primitives import CONTROL, OPERAND_DTYPES, REDUCTIONS, SCATTERS
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.order import chain_depth
from opplanner.shapes import MAX_ELEMENTS

LOWEST = DType.F32.lowest


def test_every_primitive_has_a_rule():
    assert set(RULES) == set(Prim)


def test_the_arithmetic_is_what_the_proofs_assume():
    assert chain_depth(MAX_ELEMENTS) * 2.0**-53 < 0.9 * SUM_ERROR
    assert {accuracy.evidence for accuracy in ACCURACY.values()} <= {"exhaustive", "derived"}


def _random_input(sketch, rng, name, dtype):
    ends = sorted(corner_number(rng, dtype) for _ in range(2))
    return sketch.input(name, ["n", "n"], *ends, dtype, finite=not dtype.is_float or rng.random() < 0.6)


def _applied(prim, a, b):
    if prim in REDUCTIONS:
        return reduce_along(prim, a, 1)
    if prim is Prim.ARGSORT:
        return sorting_order(a, 1)
    if prim in SCATTERS:
        return scattered(prim, a, (b > 0).cast("i64") * a.iota(a.shape, 1) - 1, 1, a.shape[1])
    if prim in (Prim.CUMSUM, Prim.MATMUL):
        return a.cumsum(1) if prim is Prim.CUMSUM else a @ b
    return pointwise(prim, a) if prim in UNARY else pointwise(prim, a, b)


@pytest.mark.parametrize("prim", sorted(OPERAND_DTYPES.keys() - CONTROL))
def test_rule_holds_on_corner_inputs(prim):
    rng, dtypes = random.Random(prim), sorted(OPERAND_DTYPES[prim])
    for seed in range(20):
        sketch = Sketch(n=(seed % 2, 5))
        dtype = rng.choice(dtypes + [x for x in dtypes if x.is_float] * 4)
        with sketch.builder.excusing(*Hazard if seed % 4 == 0 else ()):
            y = _applied(prim, *(_random_input(sketch, rng, name, dtype) for name in "ab"))
        assert not sampled(sketch.program(y), sketch.dims, seed, runs=3).violations


@pytest.mark.parametrize("source", DType)
def test_casts_hold_on_corner_inputs(source):
    rng = random.Random(source)
    for seed in range(3):
        sketch = Sketch(n=(1, 5))
        x = _random_input(sketch, rng, "x", source)
        with sketch.builder.excusing(*Hazard if seed == 0 else ()):
            results = [x.cast(dtype) for dtype in DType]
        assert not sampled(sketch.program(*results), sketch.dims, seed, runs=3).violations


@pytest.mark.parametrize(
    ("formula", "proved", "refuted", "kind"),
    [
        (lambda x: x + LOWEST, (-1e31, 1e31), (-1.1e31, 0), "float-overflow"),
        (lambda x: x.exp(), (LOWEST, 88.72283), (0, 88.72284), "float-overflow"),
        (lambda x: half(x), (-65519.996, 65519.996), (0, 65520), "float-overflow"),
        (lambda x: x.cast(DType.U8), (-0.99, 255.99), (-1, 0), "cast-out-of-range"),
        (lambda x: x.cast(DType.I64), (-(2.0**63), 9e18), (0, 2.0**63), "cast-out-of-range"),
        (lambda x: 1 / (x - 0.7371), (0, 0.737), (0, 1), "division-by-zero"),
        (lambda x: 1 / x, (1e-38, 1), (1e-39, 1), "float-overflow"),
        (lambda x: (x * x).log(), (1e-22, 1), (1e-23, 1), "invalid-domain"),
        (lambda x: x.log().sqrt(), (1, 9), (0.9999999, 9), "invalid-domain"),
        (lambda x: pointwise(Prim.POW, x, 0.5), (0, 9), (-1, 9), "invalid-domain"),
        (lambda x: pointwise(Prim.SIN, x).sqrt(), (0.1, 3), (0.1, 3.2), "invalid-domain"),
        (lambda x: x * -math.inf, (1, 2), (0, 2), "invalid-operation"),
        (lambda x: x.cast(DType.I32) * 2**16, (-32768, 32767), (0, 32768), "integer-overflow"),
    ],
)
def test_the_verdict_turns_where_the_machine_does(formula, proved, refuted, kind):
    assert not verdict(formula, proved).unproved
    assert verdict(formula, refuted).unproved == {kind}


def test_an_excused_hazard_gives_a_plain_result():
    sketch = Sketch()
    x, k = sketch.input("x", [2], 0, 100), sketch.input("k", [2], 0, 100, DType.I8)
    with sketch.builder.excusing(*Hazard):
        big, wrapped = x.exp(), k + k
    ranges = analyze(sketch.program(big, wrapped, big - big))
    assert ranges.may_be_infinite(var_of(big))
    assert not ranges.may_be_tainted(var_of(big))
    assert ranges.interval(var_of(wrapped)) == (-128, 127)
    assert [f.kind for f in ranges.findings if not f.proved] == ["invalid-operation"]


def test_only_the_root_cause_is_reported():
    assert verdict(lambda x: ((x.log() * 0).cast(DType.I8) + 1) // 2, (0, 1)).unproved == {"invalid-domain"}


def test_channels_follow_views():
    sketch = Sketch(n=(1, 9))
    y = sketch.input("x", ["n", 4], -1, 1) * sketch.constant([1, 2, 30, 40])
    heads = y.reshape([y.shape[0], 2, 2]).transpose([1, 0, 2])
    first = sliced(heads, 0, 0, 1)
    joined = concat([first, first * 0.5], 2)
    picked = y.take(sketch.input("i", [3], 0, 1, DType.I64), 1)
    windows = windowed(heads, 2, 1, 2)
    program = sketch.program(joined, picked, windows)
    ranges = analyze(program)
    assert ranges.channels(var_of(heads))[1].tolist() == [[[1, 2]], [[30, 40]]]
    assert ranges.channels(var_of(joined))[1].ravel().tolist() == [1, 2, 0.5, 1]
    assert ranges.channels(var_of(windows))[1].ravel().tolist() == [2, 40]
    assert ranges.interval(var_of(picked)) == (-2, 2)
    assert not sampled(program, sketch.dims, 0, runs=5).violations


def test_channels_stay_small():
    sketch = Sketch()
    line = np.arange(1, 10_001)
    y = sketch.constant(line[:, None]) * sketch.constant(line[None, :])
    ranges = analyze(sketch.program(y))
    assert ranges.interval(var_of(y)) == (1, 1e8)
    assert ranges.channels(var_of(y))[0].size <= 10_000


def test_infinite_constants_are_no_hazard():
    assert verdict(lambda x, m: where(m > 0, x, -math.inf).exp(), (-1, 0)) == (set(), 0, 1)


def test_a_long_chain_needs_no_recursion():
    sketch = Sketch()
    y = x = sketch.input("x", [2], 0, 1, DType.I64)
    for _ in range(5000):
        y = y + x
    assert analyze(sketch.program(real(y))).interval(var_of(y)) == (0, 5001)

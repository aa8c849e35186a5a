"""The reference interpreter against exact arithmetic, and the taint rule case by case."""

import math
from fractions import Fraction

import numpy as np
import pytest

from opplanner.backends import reference
from opplanner.backends.reference.values import fma_chains
from opplanner.ir import (
    Builder,
    DType,
    Hazard,
    Prim,
    Tensor,
    builder_of,
    gathered,
    size_tensor,
    sliced,
    var_of,
    where,
)
from opplanner.ir.primitives import POINTWISE
from opplanner.numerics import arrays, order

INF = math.inf


def traced(build, dtype=DType.F32, **values):
    builder = Builder()
    arrays = {name: np.array(x, dtype.numpy) for name, x in values.items()}
    inputs = [
        Tensor(builder, builder.emit(Prim.INPUT, (), dtype, x.shape, name=n)) for n, x in arrays.items()
    ]
    var = var_of(build(*inputs))
    return var, reference.trace([var], arrays, {})


def causes(build, dtype=DType.F32, **values):
    var, outcome = traced(build, dtype, **values)
    return [str(event.hazard) for event in outcome.hazards_reaching([var])]


def rounded(x):
    """The f32 nearest to a fraction, ties to even."""
    guess = np.float32(float(x))
    near = [np.nextafter(guess, np.float32(side)) for side in (-INF, INF)]
    return min([guess, *near], key=lambda y: (abs(Fraction(float(y)) - x), int(y.view(np.uint32)) & 1))


def test_matmul_is_one_fma_chain():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((2, 3, 19), (19, 4)))
    for index, got in np.ndenumerate(fma_chains(a, b)):
        total = np.float32(0)
        for x, y in zip(a[index[:2]].tolist(), b[:, index[2]].tolist(), strict=True):
            total = rounded(Fraction(x) * Fraction(y) + Fraction(float(total)))
        assert got == total


@pytest.mark.parametrize("n", [1, 15, 17, 256, 257, 4096, 4097, 13_000])
def test_sums_keep_their_bound_and_ignore_appended_zeros(n):
    x = np.random.default_rng(n).standard_normal(n) * 10.0 ** np.random.default_rng(0).integers(-8, 8, n)
    total = order.total(x)
    assert abs(total - math.fsum(x)) <= (order.chain_depth(n) + 1) * 2**-53 * abs(x).sum()
    assert total == order.total(np.append(x, np.zeros(5000)))
    mean = sum(map(Fraction, x)) / n
    exact = float(sum((Fraction(value) - mean) ** 2 for value in x))
    assert order.squared_deviations(x) == pytest.approx(exact, rel=1e-13)


def test_minus_zero_is_below_zero():
    for row in ([0.0, -0.0], [-0.0, 0.0]):
        for build, negative in ((Tensor.max, False), (Tensor.min, True)):
            var, outcome = traced(build, x=row)
            assert np.signbit(outcome.values[var]) == negative


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda x: x * x, [1e30], ["float-overflow"]),
        (lambda x: 1 / (x * x), [1e30], ["float-overflow"]),
        (lambda x: x * x - x * x, [1e30], ["float-overflow"]),
        (lambda x: x * x > 0, [1e30], ["float-overflow"]),
        (lambda x: (x * x).is_nan(), [1e30], ["float-overflow"]),
        (lambda x: x + 1, [INF], []),
        (lambda x: x - x, [INF], ["invalid-operation"]),
        (lambda x: x + 1, [math.nan], []),
        (lambda x: x / x, [0], ["division-by-zero"]),
        (lambda x: where((x / x).is_nan(), 0, x / x), [0], []),
        (lambda x: where((1 / x).is_nan(), 0, x), [0], ["division-by-zero"]),
        (lambda x: where(x > 0, x.log(), 0), [0, -1, 1], []),
        (lambda x: where(x >= 0, x.log(), 0), [0, -1, 1], ["invalid-domain"]),
        (lambda x: where(x.sqrt() > 0, x, 0), [-1], ["invalid-domain"]),
        (lambda x: sliced(x.sqrt(), 0, 1, 1), [-1, 1], []),
        (lambda x: gathered(x.sqrt(), size_tensor(x, [1])), [-1, 1], []),
        (lambda x: gathered(x.sqrt(), size_tensor(x, [-2])), [-1, 1], ["invalid-domain"]),
        (lambda x: (-(x * x)).max(), [1e30, 1], ["float-overflow"]),
        (lambda x: sliced(x.sqrt().cumsum(0), 0, 0, 1), [1, -1], []),
        (lambda x: x.sum(), [3e38, 3e38], ["float-overflow"]),
        (lambda x: x.sum(), [3e38, 3e38, -3e38], []),
        (lambda x: x.sum(), [INF, -INF], ["invalid-operation"]),
        (lambda x: x @ x.constant([2, -2]), [3e38, 3e38], ["float-overflow"]),
        (lambda x: x.cast(DType.F16), [65520], ["float-overflow"]),
        (lambda x: x.cast(DType.F16), [65519], []),
        (lambda x: x.cast(DType.I64), [2.0**63], ["cast-out-of-range"]),
        (lambda x: x.cast(DType.I64), [-(2.0**63)], []),
        (lambda x: x.cast(DType.U8), [-0.9, 255.9], []),
        (lambda x: x.cast(DType.U8), [math.nan], ["cast-out-of-range"]),
    ],
)
def test_float_taint(build, x, expected):
    assert causes(build, x=x) == expected


def test_an_excused_hazard_leaves_no_taint():
    def build(x):
        with builder_of(x).excusing(Hazard.FLOAT_OVERFLOW):
            return x * x

    assert causes(build, x=[1e30]) == []


def test_the_element_shown_is_one_that_got_through():
    var, outcome = traced(lambda x: where(x >= 0, x.log(), 0), x=[-1, 2, 0])
    assert [event.element for event in outcome.hazards_reaching([var])] == [2]


@pytest.mark.parametrize("dtype", [DType.I8, DType.U8, DType.I32, DType.I64, DType.U64])
def test_integer_overflow_is_exact(dtype):
    lo, hi, root = dtype.lowest, dtype.highest, math.isqrt(dtype.highest)
    edges = sorted(
        {v for v in (lo, lo + 1, -root - 1, -1, 1, 2, root, root + 1, hi - 1, hi) if lo <= v and v}
    )
    a, b = np.array(edges, object)[:, None].repeat(len(edges), 1), np.array([edges] * len(edges), object)
    cases = [
        (lambda a, b: a + b, a + b),
        (lambda a, b: a - b, a - b),
        (lambda a, b: a * b, a * b),
        (lambda a, b: a // b, a // b),
        (lambda a, b: abs(a), abs(a)),
        (lambda a, b: a << 1, a * 2),
        (lambda a, b: b.cumsum(1), b.cumsum(1)),
        (lambda a, b: sliced(a, 1, 0, 2).sum(1), a[:, :2].sum(1, keepdims=True)),
    ]
    if dtype in Prim.MATMUL.dtypes:
        cases.append((lambda a, b: sliced(a, 1, 0, 1) @ sliced(b, 0, 0, 1), a * b))
    for build, exact in cases:
        var, outcome = traced(build, dtype, a=a, b=b)
        fits = ((exact >= lo) & (exact <= hi)).astype(bool)
        assert np.array_equal(outcome.tainted(var), ~fits)
        assert outcome.values[var][fits].tolist() == exact[fits].tolist()


def test_faults_stop_the_run_even_when_selected_away():
    _, outcome = traced(lambda x: where(x == 0, 0, 7 / x), DType.I64, x=[1, 0])
    assert outcome.fault.hazard is Hazard.DIVISION_BY_ZERO
    _, outcome = traced(lambda x: gathered(x, x), DType.I64, x=[1, -3])
    assert (outcome.fault.hazard, outcome.fault.element) == (Hazard.INDEX_OUT_OF_RANGE, 1)


def test_every_primitive_has_a_value():
    for prim in POINTWISE - {Prim.CAST, Prim.SELECT}:
        for dtype in prim.dtypes:
            result = arrays.apply(prim, *[np.ones(2, dtype.numpy)] * prim.arity)
            assert result.dtype in (dtype.numpy, np.dtype(bool))

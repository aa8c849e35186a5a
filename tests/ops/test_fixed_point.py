import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from testkit.catalogue import HIGHEST, LOWEST, MICRO, i64, refusal, run

import opplanner as op
from opplanner import ops
from opplanner.ir import DType
from opplanner.ops.fixed_point import pieces, tables

pytestmark = pytest.mark.usefixtures("unoptimized")

SCALES = [1, 3, 4096, MICRO, 2**28 + 1, 10**15, 2**61 - 1, HIGHEST]


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


def tanh_gelu(x):
    return x * logistic(2 * mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))


def erf_gelu(x):
    return x * mpmath.ncdf(x)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(40):
        yield


def stored(scale, reach, count):
    end = min(reach * scale, HIGHEST)
    drawn = np.random.default_rng(scale).integers(-end, end, count, endpoint=True)
    edges = [edge + step for edge in (0, 8 * scale, -8 * scale) for step in (-1, 0, 1)]
    return np.sort(i64([*drawn, *(x for x in edges if LOWEST <= x <= HIGHEST)]))


def worst_error(function, x, y, scale, result=MICRO):
    return max(
        abs(b - function(mpmath.mpf(a) / scale) * result) for a, b in zip(x.tolist(), y.tolist(), strict=True)
    )


def bound_of(operator):
    """At the default scale."""
    stated = operator.contract.provision(DType.I64).approximate.absolute
    return float(stated.partition(" if scale(y) ")[0])


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("operator", "exact"), [(ops.sigmoid, logistic), (ops.tanh, mpmath.tanh)])
def test_sigmoid_and_tanh_are_close_and_monotone_at_any_scale(operator, exact, scale):
    x = i64([LOWEST, *stored(scale, 20, 200), *stored(scale, 2, 200), HIGHEST])
    x.sort()
    y = run(operator, x, scales=[scale])
    assert worst_error(exact, x, y, scale) <= bound_of(operator) < 1
    assert (np.diff(y) >= 0).all()


@pytest.mark.parametrize("operator", [ops.sigmoid, ops.tanh, ops.gelu])
def test_a_dense_run_of_inputs_meets_the_bound(operator):
    x = np.arange(-17 * MICRO, 17 * MICRO, 97)
    y = run(operator, x, scales=[MICRO])
    exact = operator.invoke(operator.oracle, [x / MICRO], operator.check_attributes({})) * MICRO
    assert abs(y - exact).max() <= bound_of(operator)
    assert operator is ops.gelu or (np.diff(y) >= 0).all()
    assert operator is not ops.gelu or y.min() == -170_041


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("approximate", "exact"), [("tanh", tanh_gelu), ("none", erf_gelu)])
def test_gelu_is_close_at_any_scale_and_size(approximate, exact, scale):
    x = i64([LOWEST, *stored(scale, 10, 200), *stored(scale, HIGHEST // MICRO, 20)])
    y = run(ops.gelu, x, scales=[scale], approximate=approximate)
    assert worst_error(exact, x, y, scale) <= bound_of(ops.gelu) < 1


@pytest.mark.parametrize(
    ("table", "exact", "step", "unit"),
    [
        (tables.tanh_table(), mpmath.tanh, 512, MICRO * 1024),
        (tables.gelu_gap_table("tanh"), lambda z: -tanh_gelu(-z), 512, MICRO * 1024),
        (tables.gelu_gap_table("none"), lambda z: -erf_gelu(-z), 512, MICRO * 1024),
        (tables.halving_table(), lambda f: 2**-f, 1024, 2**28),
    ],
)
def test_every_table_entry_is_rounded_to_nearest(table, exact, step, unit):
    values = table & (2**32 - 1)
    assert max(abs(v - exact(mpmath.mpf(i) / step) * unit) for i, v in enumerate(values.tolist())) < 0.501
    assert np.array_equal((values + (table >> 32))[:-1], values[1:])


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (pieces.TANH, mpmath.tanh),
        (pieces.ERF, mpmath.erf),
        (pieces.DECAY, lambda z: mpmath.exp(-z)),
        (pieces.SINE, mpmath.sin),
        (pieces.GELU_GAPS["tanh"], lambda z: -tanh_gelu(-z)),
        (pieces.GELU_GAPS["none"], lambda z: -erf_gelu(-z)),
    ],
)
def test_every_quintic_piece_is_close_where_interpolation_is_worst(function, exact):
    for t in map(mpmath.mpf, (0.067, 0.933)):
        for piece, row in enumerate(function.coefficients.T[:-1].tolist()):
            assert abs(sum(c * t**n for n, c in enumerate(row)) - exact((piece + t) / 32) * 2**46) < 5.3 + 3
    assert abs(function.coefficients[1:]).sum(0).max() < 2**42


@pytest.mark.parametrize(("scale", "result"), [(4096, 10**9), (10**15 + 1, 2**40), (HIGHEST, 2**40)])
@pytest.mark.parametrize(
    ("operator", "exact"),
    [(ops.sigmoid, logistic), (ops.tanh, mpmath.tanh), (ops.erf, mpmath.erf), (ops.gelu, tanh_gelu)],
)
def test_a_finer_result_is_as_close_in_its_own_units(operator, exact, scale, result):
    x = i64([LOWEST, *stored(scale, 40, 100), *stored(scale, 2, 200)])
    y = run(operator, x, scales=[scale], scale=result)
    assert worst_error(exact, x, y, scale, result) <= bound_of(operator)


@pytest.mark.parametrize(("scale", "result"), [(3, 10**9), (2**50, 2**40), (HIGHEST, 2**40)])
def test_a_finer_softmax_is_close_and_sums_to_its_scale(scale, result):
    x = np.random.default_rng(0).permutation(stored(scale, 6, 200))[:200].reshape(50, 4)
    x[0, :2] = LOWEST, HIGHEST
    y = run(ops.softmax, x, scales=[scale], scale=result)
    assert (y.sum(1) == result).all()
    assert y[0, 0] == 0 or scale == HIGHEST
    for row, shares in zip(x.tolist(), y.tolist(), strict=True):
        weights = [mpmath.exp(mpmath.mpf(value - max(row)) / scale) for value in row]
        errors = [abs(share - w / sum(weights) * result) for share, w in zip(shares, weights, strict=True)]
        assert max(errors) <= 1 + 2.6e-13 * (4 + 6) * result


def test_the_ends_of_i64():
    ends = i64([LOWEST, 0, HIGHEST])
    assert run(ops.sigmoid, ends).tolist() == [0, 500_000, MICRO]
    assert run(ops.tanh, ends).tolist() == [-MICRO, 0, MICRO]
    assert run(ops.relu, ends).tolist() == [0, 0, HIGHEST]
    assert run(ops.softmax, ends).tolist() == [0, 0, MICRO]
    assert refusal(ops.gelu, ends).code == "integer-overflow"
    assert run(ops.gelu, i64([HIGHEST // MICRO])).tolist() == [HIGHEST // MICRO * MICRO]


@pytest.mark.parametrize("scale", SCALES)
def test_softmax_is_close_and_sums_to_a_million(scale):
    x = np.random.default_rng(0).permutation(stored(scale, 6, 200))[:200].reshape(10, 20)
    x[0, :2] = LOWEST, HIGHEST
    x[1] = x[1, 0]
    y = run(ops.softmax, x, scales=[scale])
    assert (y.sum(1) == MICRO).all()
    for row, shares in zip(x.tolist(), y.tolist(), strict=True):
        weights = [mpmath.exp(mpmath.mpf(value - max(row)) / scale) for value in row]
        errors = [abs(share - w / sum(weights) * MICRO) for share, w in zip(shares, weights, strict=True)]
        assert max(errors) <= bound_of(ops.softmax) < 2


def test_softmax_gives_nothing_to_a_masked_position_on_any_axis():
    x = i64([[0, LOWEST, 0, LOWEST, 0], [LOWEST, 1, 2, 3, LOWEST]]).T
    y = run(ops.softmax, x, axis=0)
    assert not y[x == LOWEST].any()
    assert y.sum(0).tolist() == [MICRO, MICRO]


def test_softmax_keeps_its_bound_on_the_longest_row():
    # The worst case: every small weight is just too small to count, or all are as large as can be.
    x = np.zeros((2, 2_000_000), np.int64)
    x[0, 1:] = -29_113
    y = run(ops.softmax, x, scales=[1000])
    exact = np.exp(x / 1000) / np.exp(x / 1000).sum(1, keepdims=True) * MICRO
    assert abs(y - exact).max() <= bound_of(ops.softmax)
    assert (y.sum(1) == MICRO).all()
    assert refusal(ops.softmax, np.zeros(2_000_001, np.int64)).code == "limit-exceeded"


def integer_layer_norm(row, scale):
    mean = sum(row) // len(row)
    deviation = math.isqrt(sum((x - mean) ** 2 for x in row) // len(row))
    return [(x - mean) * scale // max(deviation, 1) for x in row]


@pytest.mark.parametrize(("scale", "reach"), [(1, 3), (1000, 3), (MICRO, 10**8), (2**40, 1000)])
def test_layer_norm_follows_its_integer_formula(scale, reach):
    rng = np.random.default_rng(reach)
    x = rng.integers(-reach, reach, (6, 37))
    x[0], x[1], x[1, 0] = 5, 0, 11
    gamma, beta = rng.integers(-3000, 3000, (2, 37))
    plain = np.array([integer_layer_norm(row, scale) for row in x.tolist()], object)
    assert run(ops.layer_norm, x, scales=[scale]).tolist() == plain.tolist()
    affine = run(ops.layer_norm, x, gamma, beta, scales=[scale, 1000, scale])
    assert affine.tolist() == (plain * gamma // 1000 + beta).tolist()


def test_layer_norm_is_not_refuted_by_the_epsilon_that_it_ignores():
    graph = op.Graph()
    graph.output("y", ops.layer_norm(graph.input("x", "i64", [2], range=(-5000, 5000), scale=MICRO)))
    report = op.check(graph, assume=["x[0] - x[1] >= 1000"], require=["error(y) <= 0.1"])
    assert report.verdict != "refuted"


def test_layer_norm_takes_gamma_or_beta_alone():
    x, v = i64([[-10, 0, 3, 20], [5, 5, 5, 5]]), i64([1, 2, 3, 4])
    assert run(ops.layer_norm, x).tolist() == [[-2, -1, 0, 1], [0, 0, 0, 0]]
    assert run(ops.layer_norm, x, v).tolist() == [[-2, -2, 0, 4], [0, 0, 0, 0]]
    assert run(lambda a, b: ops.layer_norm(a, beta=b), x, v).tolist() == [[-1, 1, 3, 5], [1, 2, 3, 4]]
    assert refusal(ops.layer_norm, i64(3)).code == "axis-out-of-range"
    assert refusal(ops.layer_norm, x, v, v, scales=[10, 1, 1]).code == "scale-mismatch"
    assert refusal(ops.layer_norm, x << 40).code == "integer-overflow"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[(1, 7), (2, 1), (10, 1), (7, 1), (HIGHEST, 1), (2, 3), (4096, MICRO), (MICRO, 4096)],
        *[(2**62, 10**18 + 1), (2**61 - 1, HIGHEST), (HIGHEST, HIGHEST - 1), (2, HIGHEST), (2**40, 3**30)],
    ],
)
def test_rescale_rounds_half_to_even_and_overflows_only_with_its_result(old, new):
    ratio = Fraction(new, old)
    edges = [0, LOWEST, HIGHEST, int(LOWEST / ratio), int(HIGHEST / ratio)]
    ties = [ratio.denominator * k // 2 for k in range(-7, 8)]
    near = [x + step for x in edges + ties for step in range(-2, 3)]
    candidates = [x for x in near + stored(old, int(2**63 / new) + 1, 300).tolist() if LOWEST <= x <= HIGHEST]
    fitting = [x for x in candidates if LOWEST <= round(x * ratio) <= HIGHEST]
    assert run(ops.rescale, i64(fitting), scales=[old], scale=new).tolist() == [
        round(x * ratio) for x in fitting
    ]
    beyond = set(candidates) - set(fitting)
    for side in ([x for x in beyond if x < 0], [x for x in beyond if x > 0]):
        if side:
            first = i64([min(side, key=abs)])
            assert refusal(ops.rescale, first, scales=[old], scale=new).code == "integer-overflow"


def test_scales_are_tracked():
    x = i64([0, 1])
    twice = run(lambda v: ops.sigmoid(ops.sigmoid(v)), x)
    assert abs(twice - [float(logistic(logistic(v))) * MICRO for v in (0, 1)]).max() <= 2
    assert refusal(lambda v: ops.sigmoid(v) + v, x).code == "scale-mismatch"
    assert run(lambda v: ops.sigmoid(v) + ops.rescale(v, MICRO), x)[0] == 500_000
    assert refusal(ops.rescale, x, scale=0).code == "bad-attribute"

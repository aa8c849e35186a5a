"""The elementary functions against mpmath, on both backends."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from testkit.catalogue import f32, run

from opplanner import ops
from opplanner.ir import DType, Prim
from opplanner.numerics import arrays
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.elementary.definitions import exp_of_nonpositive
from opplanner.tasks.conform.sweep import recorded

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workprec(250):
        yield


def any_floats(count, dtype=np.float32, seed=0):
    x = np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)
    return x[np.isfinite(x)]


def worst_ulp(exact, y, *operands):
    info = np.finfo(y.dtype)
    worst = 0
    for got, *point in zip(y.tolist(), *(x.tolist() for x in operands), strict=True):
        want = exact(*map(mpmath.mpf, point))
        binade = max(mpmath.frexp(want)[1] - 1 if want else info.minexp, info.minexp)
        if not (math.isinf(got) and abs(want) > float(info.max)):
            assert math.isfinite(got)
            worst = max(worst, abs(got - want) / mpmath.ldexp(1, binade - info.nmant))
    return worst


def same(a, b):
    return np.array_equal(a, b, equal_nan=True) and np.array_equal(
        np.signbit(a[a == a]), np.signbit(b[b == b])
    )


@pytest.mark.parametrize(
    ("name", "exact", "lo", "hi"),
    [
        ("exp", mpmath.exp, -105, 89),
        ("log", mpmath.log, 0, 2),
        ("tanh", mpmath.tanh, -10, 10),
        ("erf", mpmath.erf, -4.5, 4.5),
        ("sigmoid", lambda x: 1 / (1 + mpmath.exp(-x)), -105, 20),
        ("sin", mpmath.sin, -7, 7),
        ("cos", mpmath.cos, -7, 7),
    ],
)
def test_f32_functions_keep_their_bounds(name, exact, lo, hi):
    # 16367173·2^72 is the f32 nearest to a multiple of π/2.
    hard = [recorded()[name].worst_input, 16367173 * 2.0**72, 16367173 * 2.0**73, 1e-45, 1e-40, math.pi]
    x = f32([*np.random.default_rng(0).uniform(lo, hi, 700), *any_floats(700), *hard])
    x = abs(x) if name == "log" else x
    assert (
        worst_ulp(exact, run(getattr(ops, name), x, checked=False), x) <= ACCURACY[Prim(name), DType.F32].ulp
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [1, 1, math.inf, 0, math.nan]),
        ("log", [-math.inf, -math.inf, math.inf, math.nan, math.nan]),
        ("tanh", [0.0, -0.0, 1, -1, math.nan]),
        ("erf", [0.0, -0.0, 1, -1, math.nan]),
        ("sigmoid", [0.5, 0.5, 1, 0, math.nan]),
        ("sin", [0.0, -0.0, math.nan, math.nan, math.nan]),
        ("cos", [1, 1, math.nan, math.nan, math.nan]),
    ],
)
def test_zeros_infinities_and_nan(name, expected):
    for dtype in (np.float32, np.float64) if name in ("exp", "log") else (np.float32,):
        x = np.array([0.0, -0.0, math.inf, -math.inf, math.nan], dtype)
        assert same(run(getattr(ops, name), x, checked=False), np.array(expected, dtype))


def test_values_that_proofs_lean_on():
    assert run(ops.log, f32([1])).tolist() == run(ops.log, np.ones(1)).tolist() == [0]
    last = np.float32(88.72283)
    assert np.isfinite(run(ops.exp, f32([last, np.nextafter(last, 99)]), checked=False)).tolist() == [
        True,
        False,
    ]
    assert run(ops.exp, f32([-103.9, -104, -1e4, -3e38])).tolist() == [2**-149, 0, 0, 0]


def test_the_short_exp_has_the_same_bits():
    x = f32([*-abs(any_floats(20_000)), *np.linspace(-200, 0, 50_000), -math.inf, math.nan])
    with np.errstate(all="ignore"):
        assert same(exp_of_nonpositive(arrays.EMITTER, x), arrays.apply(Prim.EXP, x))


def test_f64_exp_and_log():
    rng = np.random.default_rng(1)
    x = np.concatenate(
        [rng.uniform(-750, 711, 700), rng.uniform(-1, 1, 700), [-745.13, 709.78, 1e300, -1e300]]
    )
    assert worst_ulp(mpmath.exp, run(ops.exp, x, checked=False), x) <= ACCURACY[Prim.EXP, DType.F64].ulp
    x = np.concatenate(
        [abs(any_floats(700, np.float64)), rng.uniform(0.5, 2, 700), [5e-324, 1 + 2**-52, 1 - 2**-53]]
    )
    assert worst_ulp(mpmath.log, run(ops.log, x), x) <= ACCURACY[Prim.LOG, DType.F64].ulp


def test_pow_over_its_whole_range():
    rng = np.random.default_rng(2)
    x = f32([*abs(any_floats(600)), *(1 + rng.uniform(-1e-4, 1e-4, 600))])
    x = x[x != 1]
    y = f32(rng.uniform(-105, 90, len(x)) / np.log(x.astype(np.float64)))
    bound = ACCURACY[Prim.POW, DType.F32].ulp
    assert worst_ulp(mpmath.power, run(ops.power, x, y, checked=False), x, y) <= bound
    assert run(ops.power, f32([2, -3, 9, 10, 2]), f32([10, 3, 0.5, 7, -149])).tolist() == [
        1024,
        -27,
        3,
        1e7,
        2**-149,
    ]


def test_pow_has_the_special_cases_of_c():
    values = [*SPECIAL, 0.5, -0.5, 2, -2, 3, -3, 2**24 - 1, 1 - 2**24, 2**24, -3e38, 1e-45]
    x, y = f32(list(itertools.product(values, repeat=2))).T.copy()
    with np.errstate(all="ignore"):
        expected = f32([a**b for a, b in zip(x.astype(np.float64), y.astype(np.float64), strict=True)])
    assert same(run(ops.power, x, y, checked=False), expected)


def test_fmod_is_exact():
    edges = f32(list(itertools.product([*SPECIAL, 3.4028235e38, 1e-45, 4e-45, 3, -6], repeat=2))).T
    x, y = (np.concatenate([any_floats(21_000, seed=seed)[:20_000], edges[seed]]) for seed in (0, 1))
    with np.errstate(all="ignore"):
        assert same(run(ops.remainder, x, y, checked=False, truncate=True), np.fmod(x, y))

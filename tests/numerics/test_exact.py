"""Operations that have one right answer, against Python's integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from testkit.catalogue import HIGHEST, LOWEST, f32, i64

from opplanner.ir import DType, Prim
from opplanner.numerics import arrays
from opplanner.numerics.elementary.definitions import emulated_fma

INTEGERS = [dtype for dtype in DType if dtype.is_integer]


def nearest_f32(value):
    if not value:
        return 0.0
    binade = value.numerator.bit_length() - value.denominator.bit_length()
    binade -= abs(value) < Fraction(2) ** binade
    spacing = Fraction(2) ** max(binade - 23, -149)
    rounded = round(value / spacing) * spacing
    return float(rounded) if abs(rounded) < 2**128 else math.copysign(math.inf, rounded)


def fma_operands():
    rng = np.random.default_rng(0)
    a, b, c = f32(rng.standard_normal((3, 1500)) * 2.0 ** rng.integers(-80, 70, (3, 1500)))
    c[:300] = np.clip(-a[:300].astype(float) * b[:300], -1e38, 1e38)
    # Products a hair from half the addend's spacing, where rounding through f64 goes wrong.
    ties = [
        (
            sign * (1 + 2**-23) * 2.0 ** (low // 2),
            (1 - 2**-23) * 2.0 ** (low - low // 2),
            odd * 2.0 ** (low + 1),
        )
        for low in (-150, -100, 0, 103)
        for sign in (1, -1)
        for odd in (2**23 + 1, 2**23 + 2, -(2**24) + 1, 2**22 + 1)
    ]
    return np.concatenate([[a, b, c], f32(ties).T], axis=1)


@pytest.mark.parametrize("fma", [arrays.fma, lambda *operands: emulated_fma(arrays.EMITTER, *operands)])
def test_fma_rounds_once(fma):
    a, b, c = fma_operands()
    exact = [
        nearest_f32(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in np.transpose([a, b, c]).tolist()
    ]
    with np.errstate(all="ignore"):
        assert f32(a.astype(float) * b + c).tolist() != exact
        assert fma(a, b, c).tolist() == exact
        a, b, c = f32(list(itertools.product([0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan], repeat=3))).T
        assert list(map(repr, fma(a, b, c).tolist())) == list(map(repr, (a * b + c).tolist()))


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_half_conversions_of_every_value_and_every_tie(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    wide = arrays.cast(halves, DType.F32)
    with np.errstate(all="ignore"):
        assert np.array_equal(wide, halves.astype(np.float32), equal_nan=True)
        ties = f32((wide[1:].astype(float) + wide[:-1]) / 2)
        x = np.concatenate([wide, ties, f32([65520, -65520, 3.4e38, 1e-45])])
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
        expected = np.where(np.isnan(x), np.float32("nan"), x).astype(dtype.numpy)
    assert arrays.cast(x, dtype).tobytes() == expected.tobytes()


def test_isqrt_around_squares():
    roots = [*np.random.default_rng(0).integers(1, 3037000499, 3000).tolist(), 1, 2**26, 2**31, 3037000499]
    x = [root * root + step for root in roots for step in (-1, 0, 1)] + [HIGHEST, -1, LOWEST]
    assert arrays.apply(Prim.ISQRT, i64(x)).tolist() == [math.isqrt(max(value, 0)) for value in x]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_a_cast_to_an_integer_truncates_and_saturates(source, dtype):
    x = np.array([0.9, -0.9, 2.5, -2.5, dtype.lowest, dtype.highest, dtype.highest + 1, 1e30, -1e30], source)
    x = np.concatenate([x, np.nextafter(x, 0)])
    expected = [min(max(int(value), dtype.lowest), dtype.highest) for value in x.tolist()]
    assert arrays.cast(x, dtype).tolist() == expected
    assert arrays.cast(np.array([np.nan, np.inf, -np.inf], source), dtype).tolist() == [
        0,
        dtype.highest,
        dtype.lowest,
    ]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("prim", "exact"),
    [
        (Prim.DIV, lambda a, b, _: int(Fraction(a, b))),
        (Prim.REM, lambda a, b, _: a - int(Fraction(a, b)) * b),
        (Prim.FLOOR_DIV, lambda a, b, _: a // b),
        (Prim.FLOOR_MOD, lambda a, b, _: a % b),
        (Prim.SHIFT_LEFT, lambda a, b, bits: a << min(max(b, 0), bits - 1)),
        (Prim.SHIFT_RIGHT, lambda a, b, bits: a >> min(max(b, 0), bits - 1)),
    ],
)
def test_integer_divisions_and_shifts(prim, exact, dtype):
    values = [v for v in (dtype.lowest, -7, -2, -1, 0, 1, 2, 7, 100, dtype.highest) if v >= dtype.lowest]
    pairs = [(a, b) for a, b in itertools.product(values, repeat=2) if b]
    wrapped = [(exact(a, b, dtype.bits) - dtype.lowest) % 2**dtype.bits + dtype.lowest for a, b in pairs]
    assert arrays.apply(prim, *np.array(pairs, dtype.numpy).T).tolist() == wrapped


def test_min_and_max_order_zeros_and_keep_nan():
    a, b = f32([0.0, -0.0, np.nan, 1, 2]), f32([-0.0, 0.0, 1, np.nan, 3])
    assert str(arrays.apply(Prim.MIN, a, b).tolist()) == "[-0.0, -0.0, nan, nan, 2.0]"
    assert str(arrays.apply(Prim.MAX, a, b).tolist()) == "[0.0, 0.0, nan, nan, 3.0]"

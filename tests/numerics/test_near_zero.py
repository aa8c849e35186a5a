"""expm1, log1p and atan against mpmath, where their methods change and over their whole range."""

import math

import mpmath
import numpy as np
import pytest

from opplanner.ir import DType, Prim
from opplanner.numerics import arrays
from opplanner.numerics.accuracy import ACCURACY

TRUE = {Prim.EXPM1: mpmath.expm1, Prim.LOG1P: mpmath.log1p, Prim.ATAN: mpmath.atan}
SEAMS = [1.0, math.sqrt(2) - 1, math.sqrt(2) + 1, 1 - math.sqrt(0.5)]


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64])
@pytest.mark.parametrize("prim", TRUE)
def test_the_error_is_within_the_derived_bound(prim, dtype):
    rng = np.random.default_rng(0)
    anywhere = 2.0 ** rng.uniform(math.log2(dtype.smallest_subnormal), math.log2(dtype.highest) - 1, 200)
    sizes = np.concatenate(
        [anywhere, rng.uniform(0, 4, 200), np.outer(SEAMS, rng.normal(1, 0.01, 50)).ravel()]
    )
    x = np.concatenate([sizes, -sizes]).astype(dtype.numpy)
    x = x[{Prim.EXPM1: abs(x) < 88, Prim.LOG1P: x > -1, Prim.ATAN: x == x}[prim]]
    with mpmath.workprec(120):
        for operand, result in zip(x.tolist(), arrays.apply(prim, x).tolist(), strict=True):
            true = TRUE[prim](operand)
            unit = max(math.ldexp(1, math.frexp(true)[1] - dtype.precision), dtype.smallest_subnormal)
            assert abs(result - true) / unit <= ACCURACY[prim, dtype].ulp, operand


@pytest.mark.parametrize(
    ("prim", "wanted"),
    [
        (Prim.EXPM1, [-1, math.expm1(-1), math.inf]),
        (Prim.LOG1P, [math.nan, -math.inf, math.inf]),
        (Prim.ATAN, [-math.pi / 2, -math.pi / 4, math.pi / 2]),
    ],
)
def test_special_values(prim, wanted):
    y = arrays.apply(prim, np.float32([-math.inf, -1, math.inf, math.nan, 0.0, -0.0]))
    np.testing.assert_array_equal(y, np.float32([*wanted, math.nan, 0, 0]))
    assert np.signbit(y[-2:]).tolist() == [False, True]

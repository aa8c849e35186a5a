"""The interval arithmetic, the table of functions and branch and bound, against mpmath."""

import math
import operator
from itertools import product

import mpmath
import numpy as np
import pytest

from opplanner.ir import Prim
from opplanner.numerics.branch_and_bound import maximise
from opplanner.numerics.enclosures import ENCLOSURES, SLOPES, STEP_FUNCTIONS
from opplanner.numerics.functions import FUNCTIONS
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import DUST, LIBRARY_ERROR

UNARY = {
    Prim.SQRT: mpmath.sqrt,
    Prim.EXP: mpmath.exp,
    Prim.LOG: mpmath.log,
    Prim.TANH: mpmath.tanh,
    Prim.ERF: mpmath.erf,
    Prim.SIGMOID: lambda x: 1 / (1 + mpmath.exp(-x)),
    Prim.EXPM1: mpmath.expm1,
    Prim.LOG1P: mpmath.log1p,
    Prim.ATAN: mpmath.atan,
    Prim.SIN: mpmath.sin,
    Prim.COS: mpmath.cos,
    Prim.NEG: operator.neg,
    Prim.ABS: abs,
    Prim.FLOOR: mpmath.floor,
    Prim.CEIL: mpmath.ceil,
    Prim.ROUND: mpmath.nint,
}
BINARY = {
    Prim.ADD: operator.add,
    Prim.SUB: operator.sub,
    Prim.MUL: operator.mul,
    Prim.DIV: operator.truediv,
    Prim.POW: mpmath.power,
    Prim.MIN: min,
    Prim.MAX: max,
    Prim.EQ: operator.eq,
    Prim.LT: operator.lt,
    Prim.LE: operator.le,
}
TRUE = UNARY | BINARY
COUNT = 80


@pytest.fixture(autouse=True)
def _precise_and_quiet():
    with mpmath.workprec(400), np.errstate(all="ignore"):
        yield


def boxes(prim, exponents):
    """Points, narrow intervals and wide ones, with whole numbers and zeros among their ends."""
    rng = np.random.default_rng(0)
    for _ in range(prim.arity):
        lo = rng.standard_normal(COUNT) * 2.0 ** rng.choice(exponents, COUNT)
        lo = np.where(rng.random(COUNT) < 0.2, np.rint(lo), lo)
        yield Interval(lo, lo + np.abs(lo * rng.choice([0, 0, 1e-9, 0.1, 3], COUNT)))


def points(operands, i):
    """Each corner and middle of box `i`."""
    axes = [{x.lo[i], x.hi[i], np.clip(x.lo[i] / 2 + x.hi[i] / 2, x.lo[i], x.hi[i])} for x in operands]
    return [tuple(map(mpmath.mpf, point)) for point in product(*map(sorted, axes))]


def ends(x, i):
    return [mpmath.mpf(np.broadcast_to(end, COUNT)[i]) for end in x]


@pytest.mark.parametrize("prim", TRUE)
def test_an_enclosure_holds_the_true_values(prim):
    far = [] if prim in (Prim.POW, Prim.EXP, Prim.EXPM1, Prim.SIGMOID, Prim.ERF) else [-600, 600, 1020]
    operands = list(boxes(prim, [-1070, -30, -1, 0, 1, 3, 10, *far]))
    found, tested = ENCLOSURES[prim](*operands), 0
    for i in range(COUNT):
        lo, hi = ends(found, i)
        if not (mpmath.isnan(lo) or mpmath.isnan(hi)):
            tested += 1
            assert all(lo <= TRUE[prim](*point) <= hi for point in points(operands, i)), points(operands, i)
    assert tested > COUNT / 4


@pytest.mark.parametrize("prim", sorted(TRUE.keys() - STEP_FUNCTIONS))
def test_the_slopes_hold_every_secant(prim):
    operands = list(boxes(prim, [-30, -1, 0, 1, 3]))
    values = ENCLOSURES[prim](*operands)
    slopes, tested = SLOPES[prim](values, *operands), 0
    for i in range(COUNT):
        bounds = [ends(slope, i) for slope in slopes]
        if all(mpmath.isfinite(end) for pair in (ends(values, i), *bounds) for end in pair):
            first, *others = points(operands, i)
            for other in others:
                tested += 1
                terms = [[end * (p - q) for end in s] for s, p, q in zip(bounds, other, first, strict=True)]
                change = TRUE[prim](*other) - TRUE[prim](*first)
                assert sum(map(min, terms)) - 1e-110 <= change <= sum(map(max, terms)) + 1e-110
    assert tested > COUNT / 4


@pytest.mark.parametrize("prim", FUNCTIONS)
def test_a_row_describes_its_function(prim):
    function, true = FUNCTIONS[prim], UNARY[prim]
    sizes = [*np.geomspace(1e-6, 9, 20), *np.linspace(0.6, 1.7, 23)]
    for x in (*sizes, *np.negative(sizes)):
        if not function.domain[0] <= x <= function.domain[1]:
            assert math.isnan(function.value(x))
            continue
        if x == function.domain[0]:
            continue
        y, slope, bend = mpmath.diffs(true, mpmath.mpf(x), 2)
        assert abs(float(function.value(x)) - y) <= abs(y) * LIBRARY_ERROR / 8 + DUST
        assert function.slope(x) == pytest.approx(float(slope), rel=1e-13, abs=0)
        assert function.image[0] <= y <= function.image[1]
        assert abs(x * slope) <= function.max_log_slope
        if function.direction:
            assert (mpmath.sign(slope), mpmath.sign(bend)) == (
                function.direction,
                function.curvature[int(x > 0)],
            )
        else:
            assert abs(y - mpmath.cos(mpmath.mpf(x) - function.crest)) < 1e-15


def test_whatever_has_an_enclosure_has_slopes_or_jumps():
    assert SLOPES.keys() == ENCLOSURES.keys() - STEP_FUNCTIONS


def test_a_product_that_overflows_is_not_taken_for_infinity():
    lo, hi = 1 / (Interval.point(1e155) * 1e155)
    assert lo <= mpmath.mpf(1e155) ** -2 <= hi


def test_branch_and_bound_closes_in_on_the_maximum_from_above():
    def bound(lo, hi):
        x, n = map(Interval, lo, hi)
        return (x * (-x + 1) + n * (-n + 3)).hi

    box = np.array([0.0, 0.0]), np.array([1.0, 3.0])
    assert maximise(bound, *box, np.array([False, True]), math.inf, 1).bound > 9
    assert 2.25 <= maximise(bound, *box, np.array([False, True]), math.inf, 40).bound < 2.3
    assert 2.5 <= maximise(bound, *box, np.array([False, False]), math.inf, 40).bound < 2.6

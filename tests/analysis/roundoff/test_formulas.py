"""Bounds on classic formulas lie between the worst error seen and what Gappa 1.4.1 proves without hints."""

import pytest
from testkit.roundoff_formulas import FORMULAS, graph_of, worst_seen

import opplanner as op

GAPPA = {
    "doppler1": 7.77982e-05,
    "doppler3": 4.28059e-05,
    "rigidBody1": 0.000114441,
    "rigidBody2": 0.0121956,
    "turbine2": 3.78171e-05,
    "turbine3": 1.94139e-05,
    "predatorPrey": 6.18178e-08,
    "carbonGas": 10.3059,
    "sine": 4.56986e-07,
    "sineOrder3": 2.99933e-07,
    "sqroot": 2.73809e-07,
    "kepler1": 0.00018147,
    "himmilbeau": 0.00031662,
    "jetEngine": 8240100.0,
    "bspline3": 1.73847e-08,
    "t_div_t1": 8.93474e-08,
    "hypot": 1.60588e-05,
}


def bound_of(formula, ranges):
    return op.check(graph_of(formula, ranges)).outputs["out"].error_bound


@pytest.mark.parametrize("name", GAPPA)
def test_classic_formula(name):
    formula, ranges = FORMULAS[name]
    seen = worst_seen(formula, ranges, 100_000)
    assert seen * (1 - 1e-6) <= bound_of(formula, ranges) <= min(GAPPA[name] * 1.006, 3.5 * seen)


def test_constant_arithmetic_has_its_actual_error():
    formula, ranges = "(0.1+1)+0*x", {"x": (0, 1)}
    assert bound_of(formula, ranges) == pytest.approx(worst_seen(formula, ranges, 10))


def test_the_errors_of_a_repeated_term_cancel():
    ranges = {"x": (1, 2), "y": (1, 2)}
    assert bound_of("x*0.1-x*0.1", ranges) < 1e-20 < 1e-8 < bound_of("x*0.1-y*0.1", ranges)

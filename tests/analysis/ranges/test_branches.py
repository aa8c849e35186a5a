"""Hazards whose taint a SELECT or an IS_NAN drops, and those that only seem to be dropped."""

import math

import pytest
from testkit.ranges import real, softmax, verdict

from opplanner.ir import DType, Prim, gathered, pointwise, where


def without_nan(p):
    return where(p.is_nan(), 0, p)


def unless_all_masked(x, m, axis):
    bias = where(m > 0, x.constant(0), -math.inf)
    return where(bias.max(axis) == -math.inf, 0, softmax(x + bias))


def bucket(x, exact):
    """T5's relative position bucket."""
    distance = abs(x.iota(x.shape, 0) - x.iota(x.shape, 1))
    far = ((real(distance) / 8).log() / math.log(16) * 8).cast(DType.I64) + 8
    return gathered(x.constant(list(range(16))), where(distance < exact, distance, far.minimum(15)))


HARMLESS = {
    "log": lambda x: where(x > 0, x.log(), 0),
    "negated condition": lambda x: where(~(x > 0), 0, x.log() * x),
    "threshold": lambda x, z: where(abs(x) > 1e-6, z / x, 0),
    "safe divisor": lambda x, z: z / where(abs(x) < 1e-3, 1, x),
    "not equal to zero": lambda x: where(x == 0, 1, pointwise(Prim.SIN, x) / x),
    "order": lambda x, z: where(x > z, (x - z).sqrt(), (z - x).sqrt()),
    "condition on a relative": lambda x: where(x - 2 > 0, (x - 1).log(), 0),
    "nested": lambda x, z: where(x > 0, where(z > 0, x.log() + z.log(), 0), 0),
    "nested, with a risky condition": lambda x: where(x > 0, where(x.log() > 0, x.log().sqrt(), 0), 0),
    "two guarded readers": lambda x: where(x > 1, x.log(), 0) + where(x > 2, x.log(), 0),
    "condition on a row": lambda x, m: where((m.sum(1) > 0) & (x > 0), x * (1 / real(m).sum(1)), 0),
    "through a reduction": lambda x, m: where(m.sum(1) > 0, (x / real(m).sum(1)).max(1), 0),
    "NaN discarded": lambda x, m: without_nan(softmax(where(m > 0, x, -math.inf))),
    "empty rows discarded": lambda x, m: unless_all_masked(x, m, 1),
    "empty rows discarded twice": lambda x, m: unless_all_masked(unless_all_masked(x, m, 1), m, 1),
    "far upstream": lambda x: bucket(x, 8),
}
HARMFUL = {
    "loose condition": lambda x: where(x >= 0, x.log(), 0),
    "wrong branch": lambda x: where(x > 0, 0, x.log()),
    "another tensor": lambda x, z: where(z > 0, x.log(), 0),
    "another element": lambda x: where(x.transpose([1, 0]) > 0, x.log(), 0),
    "either condition": lambda x, z: where((x > 0) | (z > 0), x.log(), 0),
    "second reader": lambda x: where(x > 0, x.log(), 0) + x.log() * 0,
    "reduced before the selection": lambda x: where(x > 0, x.log().max(1), 0),
    "tainted condition": lambda x: where(x.sqrt() > 0, x, 0),
    "subnormal divisor": lambda x: where(x == 0, 0, 1 / x),
    "infinity is no NaN": lambda x: without_nan(x.log()),
    "overflow behind a NaN": lambda x: without_nan((x * 1e38) * 0),
    "NaN that became a number": lambda x: without_nan(real(x.sqrt() > 1)),
    "NaN of another tensor": lambda x, z: where(z.sqrt().is_nan(), 0, x.sqrt()),
    "empty columns discarded": lambda x, m: unless_all_masked(x, m, 0),
    "empty rows of another mask": lambda x, m: unless_all_masked(softmax(where(m > 1, x, -math.inf)), m, 1),
    "condition on one member": lambda x: where(x > 0, x.log() / x.log().max(1).maximum(1), 0),
    "overflow of a clean row": lambda x, m: where(m.sum(1) > 0, (x / real(m).sum(1) * 1e37).sum(1), 0),
    "far upstream, at 0": lambda x: bucket(x, 0),
    "a fault cannot be selected away": lambda m: where(m > 0, m // m, 0),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless(name):
    assert not verdict(HARMLESS[name]).unproved


@pytest.mark.parametrize("name", HARMFUL)
def test_harmful(name):
    assert verdict(HARMFUL[name]).unproved


def test_a_hazard_that_outlasts_a_cleared_nan_keeps_its_guard():
    assert "cast-out-of-range" in verdict(lambda x: real(x.sqrt().cast(DType.I8)).is_nan()).unproved

"""Each relation between values, and near misses that must not get it. `verdict` also runs real inputs."""

import math

import numpy as np
import pytest
from testkit.ranges import half, norm, real, softmax, square, verdict

from opplanner.ir import DType, Prim, accumulator, bounds_of, pointwise, reduce_along, sliced, where


def layer_norm(x, epsilon=1e-5, rounded=lambda x: x):
    d = rounded(x - rounded(x.mean(1)))
    return rounded(d / rounded(rounded(rounded(rounded(square(d)).mean(1)) + epsilon).sqrt()))


def flat(x):
    return x.reshape([x.count()])


def weights(x, shape):
    return x.constant(np.random.default_rng(0).choice([-1.0, 1.0], shape))


def variance(x, freedom):
    count = bounds_of(x).maximum(x.shape[1] - freedom, 1)
    return real(reduce_along(Prim.REDUCE_M2, accumulator(x), 1) / count)


BOUNDED = {
    "square": (lambda x: (x * (x.unsqueeze([0]) * 1).squeeze([0])).sqrt(), 0, 10),
    "square through a widening cast": (
        lambda x: real((x.cast(DType.F64) * (x * 1).cast(DType.F64)).sqrt()),
        0,
        10,
    ),
    "x - x": (lambda x: x.tanh() - x.tanh(), 0, 0),
    "x - max": (lambda x: x - x.max(1), -20, 0),
    "x - min of all": (lambda x: x - x.min(), 0, 20),
    "max - min": (lambda x, z: x.maximum(z) - x.minimum(z), 0, 20),
    "x - max in f16": (lambda x: half(x) - half(half(x).max(1)), -20, 0),
    "log-sum-exp": (lambda x: (x * 50 - (x * 50).max(1)).exp().sum(1).log(), 0, 4.16),
    "softmax": (lambda x: softmax(x * 1e20), 0, 1),
    "softmax over two axes": (lambda x: softmax(x * 1e20, None), 0, 1),
    "softmax by a reciprocal": (lambda x: x.exp() * (1 / x.exp().sum(1)), 0, 1.00001),
    "attention": (lambda x, z: softmax(x) @ z, -10.0001, 10.0001),
    "attention, transposed": (lambda x, z: z @ softmax(x, 0), -10.0001, 10.0001),
    "attention in f16": (lambda x, z: half(softmax(x)) @ z, -10.01, 10.01),
    "attention as a sum": (lambda x, z: (softmax(x) * z).sum(1), -10.0001, 10.0001),
    "layer norm": (lambda x: layer_norm(x), -8.0001, 8.0001),
    "layer norm in f16": (lambda x: layer_norm(half(x), rounded=half), -8.05, 8.05),
    "rms norm": (lambda x: x * (1 / (square(x).mean(1) + 1e-12).sqrt()), -8.0001, 8.0001),
    "rms norm by powers": (
        lambda x: x * pointwise(Prim.POW, pointwise(Prim.POW, x, 2).mean(1) + 1e-6, -0.5),
        -8.001,
        8.001,
    ),
    "gain before the division": (lambda x: (x * 2) / (square(x).mean(1) + 1e-6).sqrt(), -16.001, 16.001),
    "floored norm": (lambda x: x / norm(x).maximum(1e-12), -1.00001, 1.00001),
    "softsign": (lambda x: x / (1 + abs(x)), -1, 1),
    "hypotenuse": (lambda x, z: x / (square(x) + square(z) + 1e-30).sqrt(), -1.00001, 1.00001),
    "min-max scaling": (lambda x: (x - x.min(1)) / (x.max(1) - x.min(1) + 1e-8), 0, 1),
    "quantise": (
        lambda x: pointwise(Prim.ROUND, x / (abs(x).max(1) / 127).maximum(1e-8)).cast(DType.I8),
        -127,
        127,
    ),
    "mean": (lambda x: x.mean(1), -10, 10),
    "integer mean": (lambda m: (m + 4).sum(1) // m.shape[1], 4, 5),
    "variance": (lambda x: variance(x, 0), 0, 100.001),
    "variance with Bessel's correction": (lambda x: variance(x, 1), 0, 200.001),
    "weighted mean": (lambda x, m: (x * real(m)).sum(1) / real(m).sum(1).maximum(1e-9), -10.0001, 10.0001),
    "cosine": (lambda x, z: (x * z).sum(1) / (norm(x) * norm(z)).maximum(1e-8), -1.0001, 1.0001),
    "cosines of unit rows": (
        lambda x, z: (x / norm(x).maximum(1e-8)) @ (z / norm(z, 0).maximum(1e-8)),
        *(-1.0001, 1.0001),
    ),
    "fraction": (lambda x: x - pointwise(Prim.FLOOR, x), 0, 1),
    "spelled-out remainder": (lambda k: (k >> 1) - (k >> 1) // 7 * 7, 0, 6),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_relation(name):
    formula, lo, hi = BOUNDED[name]
    found = verdict(formula)
    assert not found.unproved
    assert lo <= found.lo <= found.hi <= hi


# Each really gets as large as its figure.
NEAR_MISSES = {
    "product with the transpose": (lambda x: -(x * x.transpose([1, 0])), 100),
    "max of another tensor": (lambda x, z: x - z.max(1), 20),
    "max with its axis dropped": (lambda x: x - x.max(1).squeeze(1), 20),
    "max of a part": (lambda x: x - sliced(x, 1, 0, 1).max(1), 20),
    "max rounded down": (lambda x: x - half(x.max(1)), 0.003),
    "sum with its axis dropped": (lambda x: x.exp() / x.exp().sum(1).squeeze(1), 7e6),
    "sum of another tensor": (lambda x, z: x.exp() / z.exp().sum(1), 4e8),
    "sum of both signs": (lambda x: x / x.sum(1).maximum(1e-3), 9999),
    "attention along another axis": (lambda x, z: softmax(x, 0) @ z, 630),
    "norm of the distances": (lambda x: x / (square(x - x.mean(1)).mean(1) + 1e-6).sqrt(), 9999),
    "norm of another tensor": (lambda x, z: x / norm(z).maximum(1e-3), 9999),
    "floor below the underflow": (lambda x: x / norm(x).maximum(1e-30), 1e7),
    "squares that underflow in f16": (lambda x: x / (half(square(x)).mean(1) + 1e-12).sqrt(), 170),
    "sum over another size": (lambda x: flat(x).sum(0) / x.shape[0], 640),
    "weights of another axis": (lambda x, m: (x * real(m)).sum(1) / real(m).sum(0).maximum(1), 640),
    "cosine along another axis": (lambda x, z: (x * z).sum(1) / (norm(x, 0) * norm(z, 0)).maximum(1), 6300),
    "fraction of another tensor": (lambda x, z: x - pointwise(Prim.FLOOR, z), 20),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(name):
    formula, reached = NEAR_MISSES[name]
    assert verdict(formula).hi >= reached


def test_the_zero_of_a_row_is_only_in_that_row():
    assert not verdict(lambda x: 1 / (x - x.max(1)).exp().sum(1), (-200, 200)).unproved
    assert "division-by-zero" in verdict(lambda x: 1 / (x - x.max(0)).exp().sum(1), (-200, 200)).unproved
    assert "division-by-zero" in verdict(lambda x: 1 / (x - x.max()).exp().sum(1), (-200, 200)).unproved


def test_equal_zeros_can_differ_in_sign():
    def ordered(x):
        return where(math.inf / x < math.inf / (x + 0), x + 5, 0)

    assert verdict(ordered, (0, 1)).hi >= 5  # at x = −0


def test_a_rounded_sum_of_integers_is_no_exact_mean():
    def mean(m):
        return real(m * 0 + 2**24 - 1).sum(1).cast(DType.I64) // m.shape[1]

    assert verdict(mean).lo <= 2**24 - 2  # at n = 3


def test_a_softmax_can_underflow():
    assert not verdict(lambda x: softmax(x).log()).unproved
    assert verdict(lambda x: softmax(x).log(), (-100, 100)).unproved == {"invalid-domain"}


def test_a_one_pass_variance_can_be_negative():
    assert verdict(lambda x: (square(x).mean(1) - square(x.mean(1))).sqrt(), (2000, 4000)).unproved == {
        "invalid-domain"
    }


@pytest.mark.parametrize("rounded", [lambda x: x, half])
def test_a_ball_goes_through_weights(rounded):
    def projected(x):
        return rounded(rounded(layer_norm(x) * 2) + 0.0625) @ rounded(weights(x, [64, 5]))

    # Rows of norm 2·8 against columns of norm 8, where boxes would give 2·8·64.
    assert 100 < verdict(projected, shape=("n", 64)).hi < 130


def test_a_ball_along_another_axis_does_not():
    assert verdict(lambda x: layer_norm(x).transpose([1, 0]) @ weights(x, [64, 5]), shape=(64, 64)).hi > 500


def test_an_empty_axis_is_no_false_alarm():
    assert not verdict(
        lambda x: (e := (x - x.max(1)).exp()) * (1 / e.sum(1)), shape=(2, "n"), n=(0, 9)
    ).unproved
    assert verdict(lambda x: 1 / x.exp().sum(1), shape=(2, "n"), n=(0, 9)).unproved == {"division-by-zero"}


def test_a_causal_mask_keeps_an_element_in_every_row():
    def masked(offset):
        return lambda x: softmax(where(x.iota(x.shape, 1) + offset <= x.iota(x.shape, 0), x, -math.inf))

    assert not verdict(masked(0)).unproved
    assert verdict(masked(1)).unproved == {"invalid-operation"}


def test_a_constant_mask_keeps_an_element_in_every_row():
    def masked(offset):
        return lambda x: softmax(x + x.constant(np.triu(np.full((9, 9), -math.inf), offset)))

    assert not verdict(masked(1), shape=(9, 9)).unproved
    assert verdict(masked(0), shape=(9, 9)).unproved == {"invalid-operation"}


@pytest.mark.parametrize(
    ("formula", "proved"),
    [
        (lambda x: (square(x) - 2 * x + 1.01).sqrt(), True),
        (lambda x: (square(x) - 2 * x + 0.99).sqrt(), False),
        (lambda x: ((square(x) + 1).sqrt() + x).log(), True),
        (lambda x, z: (square(x) + square(z) - x * z + 1).log(), True),
        (lambda x, z: (square(x) + square(z) - 3 * x * z + 1).log(), False),
    ],
)
def test_subdivision(formula, proved):
    assert (not verdict(formula).unproved) is proved


@pytest.mark.parametrize(("top", "proved"), [(0.26, True), (0.24, False)])
def test_subdivision_of_a_claim(top, proved):
    found = verdict(lambda x: x.sigmoid() * (1 - x.sigmoid()), (None, None), claim=f"0 <= y <= {top}")
    assert (not found.unproved) is proved

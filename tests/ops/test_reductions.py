from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from testkit.catalogue import f32, i64, refusal, run

from opplanner import ops

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_whole_tensor_reductions_have_shape_one():
    x = f32([[-7, 9], [1, 5]])
    assert run(ops.sum_all, x).tolist() == [8]
    assert run(ops.mean_all, x).tolist() == [2]
    assert run(ops.max_all, x).tolist() == [9]
    assert run(ops.sum_all, f32(3)).tolist() == [3]


def test_integer_sums_are_exact_or_refused():
    assert run(ops.sum_all, i64([2**53, 1])).tolist() == [2**53 + 1]
    assert refusal(ops.sum_all, i64([2**62, 2**62])).code == "integer-overflow"
    assert run(ops.mean_all, i64([-3, -4])).tolist() == [-3]
    assert run(ops.reduce_mean, np.full(300, 127, np.int8)).tolist() == [127]


def test_only_max_all_skips_nan():
    assert run(ops.max_all, f32([np.nan, -3, np.nan, -2])).tolist() == [-2]
    assert run(ops.max_all, f32([np.nan, -np.inf])).tolist() == [-np.inf]
    assert np.isnan(run(ops.max_all, f32([np.nan, np.nan])))
    assert np.isnan(run(ops.reduce_max, f32([1, np.nan])))
    assert refusal(lambda x: ops.max_all(ops.log(x)), f32([-1, -2])).code == "invalid-domain"


@pytest.mark.parametrize(
    ("operator", "unchecked"),
    [
        (ops.mean_all, 0),
        (ops.max_all, -np.inf),
        (ops.reduce_mean, 0),
        (ops.reduce_variance, 0),
        (ops.reduce_max, -np.inf),
        (ops.reduce_min, np.inf),
        (ops.reduce_log_sum_exp, -np.inf),
    ],
)
def test_a_reduction_without_an_identity_refuses_nothing(operator, unchecked):
    assert refusal(operator, f32([])).code == "empty-reduction"
    assert run(operator, f32([]), checked=False).tolist() == [unchecked]


def test_reductions_with_an_identity_take_nothing():
    for operator in (ops.sum_all, ops.reduce_sum, ops.reduce_l1, ops.reduce_l2, ops.reduce_sum_square):
        assert run(operator, f32([])).tolist() == [0]
    assert run(ops.reduce_prod, f32([])).tolist() == [1]
    assert run(ops.reduce_mean, np.ones((0, 3), np.float32), axes=[1]).shape == (0, 1)
    assert run(ops.reduce_min, np.ones(0, bool), checked=False).tolist() == [True]
    assert run(ops.reduce_max, np.ones(0, bool), checked=False).tolist() == [False]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [[[11.5]]]),
        ({"axes": []}, [[[11.5]]]),
        ({"axes": [], "noop_with_empty_axes": True}, CUBE),
        ({"axes": [0, -1]}, CUBE.mean((0, 2), keepdims=True)),
        ({"axes": [1, -2], "keepdims": False}, CUBE.mean(1)),
        ({"axes": 0}, CUBE.mean(0, keepdims=True)),
        ({"axes": [0], "axes_input": [2]}, CUBE.mean(2, keepdims=True)),
        ({"axes": [0], "axes_input": i64([])}, [[[11.5]]]),
    ],
)
def test_reduce_mean_reads_axes_as_onnx_does(attributes, expected):
    assert np.array_equal(run(ops.reduce_mean, CUBE, **attributes), expected)


def test_axes_may_arrive_with_the_run():
    def mean(x, axes):
        return ops.reduce_mean(x, axes_input=axes)

    assert np.array_equal(run(mean, CUBE, i64([-1])), CUBE.mean(2, keepdims=True))
    assert refusal(mean, CUBE, i64([3])).code == "axis-out-of-range"
    assert refusal(mean, CUBE[:0], i64([0])).code == "empty-reduction"


def test_reduce_mean_of_strided_and_narrow_inputs():
    assert np.array_equal(run(ops.reduce_mean, CUBE.T[::-1], axes=[0]), CUBE.T.mean(0, keepdims=True))
    narrow = run(ops.reduce_mean, np.array([256, 1, 1, 1, 1, 4], ml_dtypes.bfloat16))
    assert narrow.dtype == ml_dtypes.bfloat16
    assert narrow.astype(np.float32).tolist() == [44]
    assert run(ops.reduce_mean, np.full(9, 65504, np.float16)).tolist() == [65504]


def test_long_means_keep_their_digits_on_any_axis():
    assert (run(ops.reduce_mean, np.full((1_000_000, 2), 0.1, np.float32), axes=[0]) == np.float32(0.1)).all()


def test_a_no_op_reduction_still_takes_its_other_steps():
    x = f32([-3, 2])
    assert run(ops.reduce_l2, x, noop_with_empty_axes=True).tolist() == [3, 2]
    assert run(ops.reduce_sum_square, x, noop_with_empty_axes=True).tolist() == [9, 4]


def test_log_sum_exp_of_extremes():
    x = f32([[3e38, -3e38], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2], [-1000, -1000]])
    y = run(ops.reduce_log_sum_exp, x, axes=[1], keepdims=False)
    assert y.tolist() == f32([3e38, -np.inf, np.inf, 2, -1000 + np.log(2)]).tolist()


@pytest.mark.parametrize("n", [2, 255, 256, 257, 777, 10_003])
@pytest.mark.parametrize("bessel", [False, True])
def test_variance_far_from_zero_is_correctly_rounded(n, bessel):
    x = f32(10_000 + np.random.default_rng(n).standard_normal(n))
    whole = [int(value * 1024) for value in x.tolist()]
    exact = (sum(v * v for v in whole) - Fraction(sum(whole) ** 2, n)) / (n - bessel) / 1024**2
    assert run(ops.reduce_variance, x, bessel=bessel).item() == np.float32(float(exact))


def test_variance_edges():
    assert run(ops.reduce_variance, np.full(700, 1234.567, np.float32)).item() == 0
    assert np.array_equal(run(ops.reduce_variance, CUBE, axes=[0, 2], keepdims=False), CUBE.var((0, 2)))
    assert refusal(ops.reduce_variance, f32([4]), bessel=True).code == "too-few-elements"


def test_positions_of_ties_and_nan():
    x = f32([[1, 5, 5, 1], [0, np.nan, 9, np.nan]])
    assert run(ops.arg_max, x, axis=1).tolist() == [[1], [1]]
    assert run(ops.arg_max, x, axis=-1, select_last_index=True, keepdims=False).tolist() == [2, 3]
    assert run(ops.arg_min, x, axis=1, select_last_index=True).tolist() == [[3], [3]]
    assert refusal(ops.arg_min, f32([]), checked=False).code == "empty-reduction"

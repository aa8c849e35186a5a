"""Typing, broadcasting and folding, against NumPy."""

import itertools
import operator

import numpy as np
import pytest

from opplanner.backends import reference
from opplanner.ir import (
    Builder,
    DType,
    NeedsValue,
    Prim,
    Tensor,
    as_sizes,
    concat,
    gathered,
    pointwise,
    reduce_along,
    size_tensor,
    var_of,
    where,
)
from opplanner.shapes import Bounds, evaluate, symbol
from opplanner.support.errors import Error

n, m = symbol("n"), symbol("m")


def source(builder, name, shape, dtype=DType.I64):
    return Tensor(builder, builder.emit(Prim.INPUT, (), dtype, shape, name=name))


def fits(builder, sizes):
    return all(check.condition.holds(sizes) for check in builder.checks)


@pytest.mark.parametrize("right", [(m,), (3,), (1,), (Bounds().minimum(n, 2),), (n + 1,), (2, m)], ids=str)
def test_symbolic_sizes_broadcast_as_numpy_does(right):
    builder = Builder(Bounds({"n": (0, 4), "m": (0, 4)}))
    total = source(builder, "x", (n,)) + source(builder, "z", right)
    for point in itertools.product(range(5), repeat=2):
        sizes = dict(zip("nm", point, strict=True))
        shape = [evaluate(size, sizes) for size in right]
        x, z = np.arange(point[0]), 10 * np.arange(np.prod(shape)).reshape(shape)
        broadcasts = 1 in (len(x), shape[-1]) or len(x) == shape[-1]
        assert fits(builder, sizes) == broadcasts
        if broadcasts:
            assert np.array_equal(reference.evaluate([var_of(total)], {"x": x, "z": z}, sizes)[0], x + z)


def truncated(a, b):
    return int(a / b)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda s: (s - 5) / 2, lambda v: truncated(v - 5, 2)),
        (lambda s: (s - 5) // -3, lambda v: (v - 5) // -3),
        (lambda s: pointwise(Prim.REM, s - 5, 3), lambda v: v - 5 - 3 * truncated(v - 5, 3)),
        (lambda s: where(s == 3, s * 7, -s), lambda v: v * 7 if v == 3 else -v),
        (lambda s: ((s < 4) ^ (s >= 2)).cast(DType.I64), lambda v: int(operator.xor(v < 4, v >= 2))),
        (lambda s: abs(s - 4).cast(DType.BOOL).cast(DType.I32), lambda v: int(v != 4)),
        (lambda s: reduce_along(Prim.REDUCE_PROD, concat([s, s + 1], 0)), lambda v: v * (v + 1)),
    ],
)
def test_shape_arithmetic_stays_symbolic(build, expected):
    builder = Builder(Bounds({"n": (1, 9)}))
    (size,) = as_sizes(build(size_tensor(source(builder, "x", (n,)), [n])), "a size")
    assert [evaluate(size, {"n": v}) for v in range(1, 10)] == [expected(v) for v in range(1, 10)]


def test_what_can_fail_is_not_folded_away():
    x = source(Builder(), "x", ())
    assert var_of(x.constant(2**62) * 2).prim is Prim.MUL
    assert var_of(x.constant(1) / 0).prim is Prim.DIV
    assert var_of(gathered(size_tensor(x, [1, 2]), x.constant(2))).prim is Prim.GATHER


def test_a_size_that_may_not_fit_is_checked():
    builder = Builder()
    size_tensor(source(builder, "x", (n,)), [n]).cast(DType.I32)
    assert fits(builder, {"n": 2**31 - 1})
    assert not fits(builder, {"n": 2**31})


def test_a_value_that_only_a_run_knows():
    with pytest.raises(NeedsValue):
        as_sizes(source(Builder(), "x", (2,)), "the shape")


@pytest.mark.parametrize("axes", [None, [], [0], [0, 2], [-1, 1], [1, 3], [0, 1, 3]])
def test_reductions_over_several_axes(axes):
    x = np.random.default_rng(0).integers(-9, 9, (2, 3, 4, 5))
    total = source(Builder(), "x", x.shape).sum(axes)
    expected = x.sum(None if axes is None else tuple(axes), keepdims=True)
    assert np.array_equal(reference.evaluate([var_of(total)], {"x": x}, {})[0], expected)


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((2, 3), (3,)), ((3,), (4, 3, 2)), ((5, 1, 2, 3), (4, 3, 2))]
)
def test_matmul_and_take_follow_numpy(shapes):
    builder, rng = Builder(), np.random.default_rng(0)
    arrays = {name: rng.integers(-2, 2, shape) for name, shape in zip("ab", shapes, strict=True)}
    a, b = (source(builder, name, x.shape) for name, x in arrays.items())
    product, taken = reference.evaluate([var_of(a @ b), var_of(b.take(a, -1))], arrays, {})
    assert np.array_equal(product, arrays["a"] @ arrays["b"])
    assert np.array_equal(taken, arrays["b"].take(arrays["a"], -1))


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda x: x + x.reshape([3, 2]), "shape-mismatch"),
        (lambda x: x.reshape([5]), "shape-mismatch"),
        (lambda x: x @ x, "shape-mismatch"),
        (lambda x: x + x.cast(DType.F32), "type-mismatch"),
        (lambda x: x.exp(), "type-mismatch"),
        (lambda x: x + 0.5, "type-mismatch"),
        (lambda x: x.cast(DType.F32) + None, "type-mismatch"),
        (lambda x: x.cast(DType.F32) == "1", "type-mismatch"),
        (lambda x: x.sum(2), "axis-out-of-range"),
        (lambda x: x.broadcast([2**47, 2, 3]), "shape-overflow"),
        (lambda x: x.reshape([1] * 40 + [6]), "limit-exceeded"),
        (bool, "bad-operator"),
    ],
)
def test_ill_typed_steps_are_refused(build, code):
    with pytest.raises(Error) as caught:
        build(source(Builder(), "x", (2, 3)))
    assert caught.value.code == code


def test_lossless_conversions_agree_with_numpy():
    plain = [dtype for dtype in DType if dtype is not DType.BF16]
    for a, b in itertools.product(plain, repeat=2):
        numpy_is_lenient = b is DType.F64 and a.is_integer and a.bits == 64
        assert b.holds(a) == (np.can_cast(a.numpy, b.numpy) and not numpy_is_lenient), (a, b)

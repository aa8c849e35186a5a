"""Reductions and scans, in each kind of kernel, around the ends of vectors and tiles."""

import math

import numpy as np
import pytest
from testkit.fusion import Sketch, assert_same_bits, compiled, expected, run, targets

from opplanner.ir import DType, Prim, reduce_along, where, windowed
from opplanner.schedule import Guards, schedule_of

LENGTHS = [0, 1, 15, 17, 255, 257, 4095, 4096, 4097, 3 * 4096 + 1, 5 * 4096]
LAYOUTS = {
    "rows": (["a", "n"], 1),
    "tiles": ([2, "n"], 1),
    "columns": (["a", "n", 37], 1),
}


def scattered(shape):
    """Magnitudes so far apart that any other order of additions rounds differently."""
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape) * 2.0 ** rng.integers(-30, 30, shape)


@pytest.mark.parametrize(
    ("kind", "target"),
    list(zip([*LAYOUTS] * 2, targets() * 2, strict=False)),
    ids=lambda x: getattr(x, "cpu", x),
)
def test_order(kind, target):
    shape, axis = LAYOUTS[kind]
    sketch = Sketch()
    x = sketch.input("f64", shape)
    narrow = x.cast(DType.F32)
    results = [
        x.sum(axis),
        reduce_along(Prim.REDUCE_M2, x, axis),
        narrow.max(axis),
        narrow.min(axis),
        x.cumsum(axis),
    ]
    program = sketch.program(*results, x.cast(DType.I64).sum(axis))
    assert kind in {step.kind for step in schedule_of(program, Guards()).steps}
    executable = compiled(program, Guards(), target, threads=3)
    for length in LENGTHS:
        sizes = {"a": 2, "n": length}
        arrays = [scattered([sizes.get(size, size) for size in shape])]
        got, _ = executable.bind(sizes)(arrays)
        assert_same_bits(got, expected(program, arrays, sizes))
        first = np.moveaxis(arrays[0], axis, -1)[(0,) * (len(shape) - 1)]
        assert got[0].flat[0] == pytest.approx(math.fsum(first), abs=1e-2)


@pytest.mark.parametrize("width", [3, 37, 200])
def test_columns_with_and_without_gaps_between_lanes(width):
    sketch = Sketch()
    x = sketch.input("f64", ["n", width])
    program = sketch.program(x.sum(0), x.max(0))
    executable = compiled(program, Guards(), targets()[0], threads=2)
    for length in (0, 5, 16, 101, 4096 + 17):
        arrays = [scattered((length, width))]
        assert_same_bits(executable.bind({"n": length})(arrays)[0], expected(program, arrays, {"n": length}))


@pytest.mark.parametrize("width", [128, 384, 1001])
def test_a_row_alone_has_the_bits_that_it_has_in_a_batch(width):
    sketch = Sketch()
    x = sketch.input("f32", ["a", width])
    weights = (x - x.max(1)).exp()
    for program in (sketch.program(x.mean(1)), sketch.program(weights / weights.sum(1))):
        batch = np.random.default_rng(0).standard_normal((7, width), np.float32)
        (together,), _ = run(program, [batch], {"a": 7})
        assert_same_bits([together], expected(program, [batch], {"a": 7}))
        assert_same_bits(run(program, [batch[6:]], {"a": 1})[0], [together[6:]])


@pytest.mark.parametrize(
    ("row", "highest", "lowest"),
    [
        ([-0.0, 0.0], 0.0, -0.0),
        ([-0.0, -1.0], -0.0, -1.0),
        ([-3.0, -2.0], -2.0, -3.0),
        ([2.0, math.inf], math.inf, 2.0),
        ([1.0, -math.nan], math.nan, math.nan),
        ([math.nan, -math.inf], math.nan, math.nan),
    ],
)
def test_extremes_mind_nan_and_the_sign_of_zero(row, highest, lowest):
    sketch = Sketch()
    x = sketch.input("f32", [2])
    got, _ = run(sketch.program(x.max(), x.min()), [np.array(row, np.float32)])
    assert_same_bits(got, [np.array([highest], np.float32), np.array([lowest], np.float32)])


def test_a_sum_of_masked_rows_skips_them():
    sketch = Sketch()
    x, mask = sketch.input("f32", [3, 130, 70]), sketch.input("bool", [3, 130, 1])
    program = sketch.program(where(mask, x, 0).sum(1))
    arrays = [scattered((3, 130, 70)).astype(np.float32), np.random.default_rng(0).random((3, 130, 1)) < 0.5]
    arrays[0][~arrays[1][..., 0]] = np.nan
    (got,), _ = run(program, arrays)
    assert np.isfinite(got).all()
    assert_same_bits([got], expected(program, arrays))


def test_pooling_windows():
    sketch = Sketch()
    windows = windowed(windowed(sketch.input("f32", [2, 9, 41]), 1, 4, 3, 2), 2, 20, 3, 2)
    program = sketch.program(windows.max([3, 4]), windows.sum([3, 4]))
    x = np.random.default_rng(0).integers(-99, 99, (2, 9, 41)).astype(np.float32)
    (highest, total), _ = run(program, [x])
    want = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(highest, want.max((3, 4), keepdims=True))
    np.testing.assert_array_equal(total, want.sum((3, 4), keepdims=True))


@pytest.mark.parametrize("dtype", ["bool", "i8", "bf16"])
def test_a_narrow_source_does_not_add_lanes(dtype):
    sketch = Sketch()
    x = sketch.input(dtype, [7, 999]).cast(DType.F64)
    program = sketch.program(x.sum(1) if dtype == "bf16" else reduce_along(Prim.REDUCE_M2, x, 1))
    values = scattered((7, 999))
    arrays = [(values if dtype == "bf16" else values > 0).astype(DType(dtype).numpy)]
    for target in targets():
        assert_same_bits(compiled(program, Guards(), target).bind({})(arrays)[0], expected(program, arrays))


@pytest.mark.parametrize("threads", [2, 3, 20])
@pytest.mark.parametrize("ordered", [True, False])
def test_threads_share_a_tile_of_columns(ordered, threads):
    sketch = Sketch()
    x = sketch.input("f64", ["n", 201])
    program = sketch.program(x.min(0), *[x.sum(0)] * ordered)
    executable = compiled(program, Guards(), targets()[0], threads)
    for length in (47, 48, 49, 511, 512, 1001, 4096 + 3, 3 * 4096):
        arrays = [scattered((length, 201))]
        assert_same_bits(executable.bind({"n": length})(arrays)[0], expected(program, arrays, {"n": length}))

"""Kernels stay within their buffers, and a run's memory is its own."""

import ctypes
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from testkit.fences import fenced
from testkit.fusion import RandomProgram, Sketch, assert_same_bits, compiled, expected, targets
from testkit.matmul import arrays_for, weights

from opplanner.backends.native import compile_program
from opplanner.backends.native.executable import BoundProgram
from opplanner.backends.native.execution.pool import Address
from opplanner.schedule import Guards
from opplanner.support.errors import Error

KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


@pytest.mark.parametrize("seed", range(0, 28, 3))
def test_no_kernel_passes_the_end_of_a_buffer(seed):
    case = RandomProgram(seed)
    executable = compiled(case.program, Guards(), targets()[seed % len(targets())], threads=2)
    for sizes, at_end in zip(case.sizes * 2, (True, True, False, False), strict=True):
        arrays, bound = case.arrays(sizes, wild=False), BoundProgram(executable, sizes)
        schedule, (want, flagged) = executable.schedule, bound(arrays)
        working = np.zeros(schedule.layout(sizes).total, np.uint8)
        buffers = [fenced(x, at_end) for x in (working, *arrays, *map(np.zeros_like, want))]
        for call in bound.calls:
            words = [
                buffers[a.slot].ctypes.data + a.offset if isinstance(a, Address) else a
                for a in call.arguments
            ]
            scratch = fenced(np.zeros(-(-call.scratch_bytes // 64) * 64, np.uint8), at_end)
            for task in range(call.tasks):
                KERNEL(call.kernel)((ctypes.c_int64 * len(words))(*words), task, scratch.ctypes.data)
        if not flagged:
            assert_same_bits(buffers[1 + len(arrays) :], expected(case.program, arrays, sizes))


@pytest.mark.parametrize(
    ("layer", "overwritten"),
    [
        (lambda x, other, w: x @ w @ w + x, 2),
        (lambda x, other, w: x @ w + x, 0),
        (lambda x, other, w: other @ w + x.transpose((1, 0)), 0),
        (lambda x, other, w: other @ w + x + x.transpose((1, 0)), 0),
        (lambda x, other, w: (other @ w + x) @ x, 0),
    ],
    ids=["residual", "also an operand", "transposed", "read both ways", "read later"],
)
def test_a_product_writes_over_a_residual_that_nothing_else_reads(layer, overwritten):
    sketch = Sketch()
    other = sketch.input("f32", [131, 131])
    w = weights(other, 131, 131)
    x = layer(layer(other @ (w + 1), other, w + 2), other, w + 3)
    program = sketch.program((other @ (w + 4)) @ x)
    executable, arrays = compile_program(program, Guards(), threads=2), arrays_for(program, {})
    assert sum(buffer.over is not None for buffer in executable.schedule.buffers) == overwritten
    assert_same_bits(executable.bind({})(arrays)[0], expected(program, arrays, {}))


@pytest.fixture(scope="module")
def centring():
    sketch = Sketch()
    x = sketch.input("f32", ["a", 64])
    return compile_program(sketch.program(x - x.mean(0)), Guards(), threads=2)


def test_an_output_is_reused_only_after_its_last_view_is_dropped(centring):
    bound, x = centring.bind({"a": 1024}), np.arange(1024 * 64, dtype=np.float32).reshape(1024, 64)
    (first,), _ = bound([x])
    address, row, want = first.ctypes.data, first[5:6].T, first[5:6].T.copy()
    del first
    (second,), _ = bound([x * 2])
    assert second.ctypes.data != address
    np.testing.assert_array_equal(row, want)
    del row
    assert bound([x])[0][0].ctypes.data == address


def test_threads_share_one_executable(centring):
    def agrees(rows):
        x = np.random.default_rng(rows).integers(0, 9, (rows, 64)).astype(np.float32)
        bound, want = centring.bind({"a": rows}), x - x.mean(0, np.float64).astype(np.float32)
        return all(np.array_equal(bound([x])[0][0], want) for _ in range(20))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(agrees, [1, 2048, 7, 512, 2048, 300] * 3))


@pytest.mark.parametrize("rows", [2, 256])
def test_ten_thousand_runs_leak_nothing(centring, rows):
    bound, x = centring.bind({"a": rows}), [np.ones((rows, 64), np.float32)]
    bound(x)
    tracemalloc.start()
    for _ in range(10_000):
        bound(x)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10_000


def test_a_run_that_cannot_fit_is_refused_before_it_allocates():
    sketch = Sketch()
    x = sketch.input("f32", ["n"])
    executable = compile_program(sketch.program(x.unsqueeze([0]) * x.unsqueeze([1])), Guards())
    with pytest.raises(Error) as refusal:
        executable.bind({"n": 1 << 22})
    assert refusal.value.code == "out-of-memory"

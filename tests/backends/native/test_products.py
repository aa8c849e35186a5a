import mmap
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, assert_same_bits, expected, must_flag, random_array, run
from testkit.matmul import (
    CASES,
    CPUS,
    SIZES,
    arrays_for,
    attention,
    convolution_in_several_tasks_with_a_long_epilogue,
    dense_layer,
    depthwise_convolution,
    plain,
    program_of,
    short_rows_with_a_residual,
    softmax,
    transposed,
)

from opplanner.backends.native import compile_program, matmul_arrays
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.compiler import compile_schedule
from opplanner.ir import DType, hazards_of
from opplanner.schedule import Guards, schedule_of


def nearest_f32(exact):
    guess = np.float32(float(exact))
    around = [guess, np.nextafter(guess, np.float32("inf")), np.nextafter(guess, np.float32("-inf"))]
    return min(around, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(np.uint32) & 1))


def product_of(dtype, *operands):
    sketch = Sketch()
    a, b = (sketch.input(dtype, x.shape) for x in operands)
    program = sketch.program(a @ b)
    return program, Guards(frozenset(filter(hazards_of, program.vars)))


@pytest.mark.parametrize("cpu", CPUS)
def test_each_output_is_one_fma_chain_across_blocks_of_k(cpu):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1100), np.float32), rng.standard_normal((1100, 3), np.float32)
    want = np.zeros((2, 3), np.float32)
    for i, j, k in np.ndindex(2, 3, 1100):
        want[i, j] = nearest_f32(
            Fraction(float(a[i, k])) * Fraction(float(b[k, j])) + Fraction(float(want[i, j]))
        )
    assert_same_bits(run(product_of("f32", a, b)[0], [a, b], cpu=cpu)[0], [want])


@pytest.mark.parametrize("case", CASES)
def test_same_bits_as_the_reference_on_any_cpu_and_threads(case):
    program = program_of(case)
    executables = [compile_program(program, Guards(), threads, cpu) for cpu in CPUS for threads in (1, 3)]
    for sizes in SIZES:
        arrays = arrays_for(program, sizes)
        want = expected(program, arrays, sizes)
        for executable in executables:
            assert_same_bits(executable.bind(sizes)(arrays)[0], want)


@pytest.mark.parametrize("case", CASES)
def test_fused_into_few_steps(case):
    assert [step.kind for step in schedule_of(program_of(case), Guards()).steps] == CASES[case]


def test_scores_that_are_also_an_output_are_kept():
    sketch = Sketch()
    q, k, v = (sketch.input("f32", shape) for shape in ([9, 4], [4, 20], [20, 5]))
    weights = softmax(q @ k)
    program = sketch.program(weights @ v, weights)
    arrays = arrays_for(program, {})
    assert_same_bits(run(program, arrays)[0], expected(program, arrays))


def test_every_tail_of_a_tile():
    rng = np.random.default_rng(0)
    for m, n in np.ndindex(14, 70):
        a, b = rng.integers(-9, 9, (m, n % 7)), rng.integers(-9, 9, (n % 7, n))
        np.testing.assert_array_equal(matmul_arrays(a.astype(np.float32), b.astype(np.float32)), a @ b)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_arrays_of_any_layout(batch):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (2, 3, 10, 7)), rng.integers(-9, 9, (*batch, 5, 7))
    got = matmul_arrays(a.astype(np.float32)[:, :, ::-2], b.astype(np.float32).swapaxes(-1, -2))
    np.testing.assert_array_equal(got, a[:, :, ::-2] @ b.swapaxes(-1, -2))


def test_float_overflow_raises_the_flag_and_padding_does_not():
    a, b = np.full((7, 5), 1e30, np.float32), np.ones((5, 19), np.float32)
    program, guards = product_of("f32", a, b)
    assert not run(program, [a, b], guards=guards)[1]
    b[4, 18] = 1e10
    assert run(program, [a, b], guards=guards)[1]


@pytest.mark.parametrize("dtype", [DType.I32, DType.I64])
@pytest.mark.parametrize("excess", ["one product", "many blocks of k", "lowest value"])
def test_integers_wrap_and_raise_the_flag(dtype, excess):
    a, b = np.ones((5, 1000), dtype.numpy), np.full((1000, 11), -1, dtype.numpy)
    program, guards = product_of(dtype, a, b)
    assert not run(program, [a * (dtype.highest // 1100), b], guards=guards)[1]
    if excess == "one product":
        a[4, 999] = b[999, 10] = 3 << dtype.bits // 2
    elif excess == "many blocks of k":
        a[4] = dtype.highest // 900
    else:
        a[4], a[4, 0] = 0, dtype.lowest
    exact = a.astype(object) @ b.astype(object)
    wrapped = (exact - dtype.lowest) % 2**dtype.bits + dtype.lowest
    assert (wrapped != exact).any()
    assert run(program, [a, b], guards=guards)[1]
    np.testing.assert_array_equal(run(program, [a, b])[0][0], wrapped)


CONVOLUTIONS = [
    short_rows_with_a_residual,
    convolution_in_several_tasks_with_a_long_epilogue,
    depthwise_convolution,
]


@pytest.mark.parametrize("case", [plain, transposed, dense_layer, attention, *CONVOLUTIONS])
@pytest.mark.parametrize("vector_bits", [128, 512])
def test_the_tiles_of_neon_and_avx_512(case, vector_bits):
    """LLVM splits vectors and spills registers, so any machine with fma can run those shapes."""
    program, sizes = program_of(case), SIZES[3]
    target = replace(host_target(), vector_bits=vector_bits, registers=32)
    schedule = schedule_of(program, Guards(), special_products=True)
    executable = compile_schedule(schedule, list(program.inputs.values()), target, threads=2)
    arrays = arrays_for(program, sizes)
    assert_same_bits(executable.bind(sizes)(arrays)[0], expected(program, arrays, sizes))


@pytest.mark.parametrize("m", [2, 101])
@pytest.mark.parametrize("kind", ["constant", "rows", "columns"])
def test_a_large_right_operand(m, kind):
    rng, sketch = np.random.default_rng(0), Sketch()
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((m, 1030), (1030, 2100)))
    x, stored = sketch.input("f32", a.shape), b.T.copy() if kind == "columns" else b
    y = x.constant(b) if kind == "constant" else sketch.input("f32", stored.shape)
    program = sketch.program(x @ (y.transpose((1, 0)) if kind == "columns" else y))
    (got,), _ = run(program, [a, stored][: len(program.inputs)], threads=2)
    np.testing.assert_array_equal(got, a.astype(np.float64) @ b)


@pytest.mark.parametrize("case", CASES)
def test_fused_guards_miss_nothing(case):
    program, sizes, rng = program_of(case), SIZES[1], np.random.default_rng(0)
    guarded = compile_program(program, all_guards(program)).bind(sizes)
    assert not guarded(arrays_for(program, sizes))[1]
    for _ in range(12):
        arrays = arrays_for(program, sizes)
        place = rng.integers(len(arrays))
        arrays[place] = random_array(rng, DType.of(arrays[place]), arrays[place].shape, wild=True)
        outputs, flagged = guarded(arrays)
        if not flagged:
            assert not must_flag(program, arrays, sizes)
            assert_same_bits(outputs, expected(program, arrays, sizes))


def test_weights_mapped_from_a_file_outlive_their_packing(tmp_path):
    b = np.arange(70_000, dtype=np.float32).reshape(100, 700)
    (tmp_path / "weights").write_bytes(bytes(5000) + b.tobytes())
    with (tmp_path / "weights").open("rb") as file:
        mapped = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.float32, offset=5000)
    sketch = Sketch()
    x = sketch.input("f32", [100, 100])
    weights = x.constant(mapped.reshape(b.shape))
    outputs, _ = run(sketch.program(x @ weights, weights), [np.eye(100, dtype=np.float32)])
    assert_same_bits(outputs, [b, b])

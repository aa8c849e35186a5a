"""Integer products whose operands are narrower than their dtype, against NumPy's wrapping arithmetic."""

import itertools

import numpy as np
import pytest
from testkit.fusion import Sketch
from testkit.matmul import CPUS

from opplanner.backends.native import compile_program
from opplanner.backends.native.codegen.target import host_target
from opplanner.ir import DType, concat, windowed
from opplanner.schedule import Guards

I32 = DType.I32


def anywhere(dtype, *shape):
    """Half of them at the ends of the dtype."""
    rng, limits = np.random.default_rng(shape), np.iinfo(dtype)
    ends = rng.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(rng.random(shape) < 0.5, ends, rng.integers(limits.min, limits.max, shape, dtype))


def compiled(sketch, result, cpu, in_pairs):
    executable = compile_program(sketch.program(result), Guards(), 2, cpu)
    assert bool(executable.launches[-1].kernel.pairs) == (in_pairs and host_target().is_x86)
    return executable


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("k", "n"), [(1, 2), (2, 17), (63, 64), (130, 45), (1601, 403)])
@pytest.mark.parametrize("weights", [np.int8, np.uint8, np.int16])
def test_sums_of_16_bit_operands_wrap_like_any_others(cpu, k, n, weights):
    sketch, b = Sketch(), anywhere(weights, k, n).astype(np.int32)
    x = sketch.input("i16", ["m", k]).cast(I32)
    executable = compiled(sketch, x @ x.constant(b), cpu, True)
    for m in (0, 1, 2, 3, 4, 5, 6, 7, 101):
        a = anywhere(np.int16, m, k)
        np.testing.assert_array_equal(executable.bind({"m": m})([a])[0][0], a.astype(np.int32) @ b)


@pytest.mark.parametrize("cpu", CPUS)
def test_padded_windows_of_centred_bytes_by_a_stack_of_weights(cpu):
    sketch, a, b = Sketch(), anywhere(np.uint8, 3, 40), anywhere(np.int8, 3, 5, 19).astype(np.int32)
    x = sketch.input("u8", a.shape).cast(I32) - sketch.input("u8", []).cast(I32)
    x = concat([x, x.constant(np.zeros((3, 2), np.int32))], 1)
    executable = compiled(sketch, windowed(x, 1, 34, 5, 1, 2) @ x.constant(b), cpu, True)
    centred = np.pad(a.astype(np.int32) - 200, [(0, 0), (0, 2)])
    want = centred[:, np.arange(34)[:, None] + 2 * np.arange(5)] @ b
    np.testing.assert_array_equal(executable.bind({})([a, np.array(200, np.uint8)])[0][0], want)


@pytest.mark.parametrize(
    ("dtype", "left", "weight", "in_pairs"),
    [
        ("i16", lambda x: x.cast(I32), 32768, False),
        ("i16", lambda x: x.cast(I32), -32769, False),
        ("u16", lambda x: x.cast(I32), 1, False),
        ("i16", lambda x: x.cast(I32) + 1, 1, False),
        ("i16", lambda x: 0 - x.cast(I32), 1, False),
        ("i8", lambda x: x.cast(DType.U16).cast(I32), 1, False),
        ("i32", lambda x: x.minimum(32767), 1, False),
        ("i32", lambda x: x.minimum(32768).maximum(0), 1, False),
        ("i32", lambda x: x.minimum(32767).maximum(-32768), -32768, True),
    ],
)
def test_an_operand_that_may_not_fit_is_left_wide(dtype, left, weight, in_pairs):
    sketch, a, b = Sketch(), anywhere(DType(dtype).numpy, 9, 20), np.eye(20, dtype=np.int32) * weight
    x = left(sketch.input(dtype, a.shape))
    (operand,), _ = compile_program(sketch.program(x), Guards()).bind({})([a])
    (got,), _ = compiled(sketch, x @ x.constant(b), None, in_pairs).bind({})([a])
    np.testing.assert_array_equal(got, operand @ b)


@pytest.mark.parametrize("cpu", CPUS)
def test_i64_operands_within_32_bits_and_just_beyond(cpu):
    sketch = Sketch()
    program = sketch.program(sketch.input("i64", [13, 801]) @ sketch.input("i64", [801, 75]))
    run = compile_program(program, Guards(), 1, cpu).bind({})
    for side, corner, value in itertools.product((0, 1), (0, -1), (0, 2**31, -(2**31) - 1, -(2**63))):
        operands = [anywhere(np.int32, *shape).astype(np.int64) for shape in ((13, 801), (801, 75))]
        operands[side][corner, corner] = value
        np.testing.assert_array_equal(run(operands)[0][0], np.matmul(*operands))

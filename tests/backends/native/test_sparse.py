"""Each kind of product computes the listed rows with the plain run's bits, and sets the others to 0."""

import numpy as np
import pytest
from testkit.fusion import Sketch
from testkit.matmul import CPUS

from opplanner.backends.native import compile_program
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.sparse import Choice, SparseProgram, sparse_steps
from opplanner.ir import DType, Prim
from opplanner.ir.reductions import reduce_along
from opplanner.schedule import Guards

K, N = 264, 251
RNG = np.random.default_rng(0)


def floats(x):
    return x @ x.constant(RNG.standard_normal((K, N), np.float32))


def in_bytes(x):
    left = (x * 20).cast(DType.I8).cast(DType.I32) - 3
    return (left @ left.constant(RNG.integers(-60, 60, (K, N), np.int32))).cast(DType.F32)


def in_four_bits(x):
    stored = x.constant(RNG.integers(0, 256, (N, K // 8, 4, 1), np.uint8), DType.U8)
    codes = ((stored >> x.constant([0, 4], DType.U8)) & 15).reshape((N, K // 8, 8)).cast(DType.F32)
    weights = (codes - 8) * x.constant(RNG.standard_normal((N, K // 8, 1), np.float32))
    return x @ weights.reshape((N, K)).transpose((1, 0))


def both(program, cpu, sizes, inputs, choice):
    executable = compile_program(program, Guards(), 2, cpu)
    (step,) = sparse_steps(executable)
    (plain,), _ = executable.bind(sizes)(inputs)
    (sparse,), _ = SparseProgram(executable, sizes, {step.product: 0}, host_target(cpu))(inputs, [choice])
    return plain, sparse


@pytest.mark.parametrize("product", [floats, in_bytes, in_four_bits])
def test_listed_rows(product):
    sketch = Sketch()
    x, beside = sketch.input("f32", ["b", "s", K]), sketch.input("f32", ["s", N])
    program = sketch.program(product(x) + beside)
    for b, s, share in [(3, 70, 0.6), (2, 4, 0.4), (1, 9, 0)]:
        inputs = [RNG.standard_normal(shape, np.float32) for shape in [(b, s, K), (s, N)]]
        rows = RNG.random((b, s, 1)) < share
        plain, sparse = both(program, None, {"b": b, "s": s}, inputs, Choice(rows.ravel()))
        assert sparse.tobytes() == np.where(rows, plain, np.float32(0)).tobytes()


def test_a_row_that_is_listed_twice_adds_its_residual_once():
    sketch = Sketch()
    x = sketch.input("f32", ["s", K])
    program = sketch.program(((floats(x) + floats(x)) * 2).max(1))
    executable, rows = compile_program(program, Guards(), 1), np.arange(300) < 257
    assert any(buffer.over for buffer in executable.schedule.buffers)
    inputs, sizes = [RNG.standard_normal((300, K), np.float32)], {"s": 300}
    groups = {step.product: 0 for step in sparse_steps(executable)}
    (plain,), _ = executable.bind(sizes)(inputs)
    (sparse,), _ = SparseProgram(executable, sizes, groups, host_target())(inputs, [Choice(rows)])
    assert sparse[rows].tobytes() == plain[rows].tobytes()


@pytest.mark.parametrize("cpu", CPUS)
def test_listed_rows_and_cut_keys(cpu):
    sketch = Sketch()
    x, keys, terms = (sketch.input("f32", ["b", *shape]) for shape in [("m", 5), ("n", 5), ("m", "n")])
    scores = x @ keys.transpose((0, 2, 1))
    total = reduce_along(Prim.REDUCE_SUM, (scores.maximum(100) * terms).cast(DType.F64), 2).cast(DType.F32)
    program = sketch.program((scores * terms * total) @ keys)
    for b, m, n, least in [(3, 200, 200, 0), (2, 7, 30, 0), (2, 60, 4200, 3990)]:
        first, rows = RNG.integers(least, (least + n) // 2, (b, 1, 1)), RNG.random((b, m, 1)) < 0.6
        ends = np.minimum(first + np.sort(RNG.integers(1, n, (b, m, 1)), axis=1), n)
        # Where the large terms cancel, what is left of the small ones shows the order of the sum.
        chosen = RNG.choice(np.float32([2**30, -(2**30), 2**-30]), (b, m, n), p=[0.01, 0.01, 0.98])
        inputs = [RNG.standard_normal((b, size, 5), np.float32) for size in (m, n)]
        inputs.append(chosen * ((first <= np.arange(n)) & (np.arange(n) < ends)))
        choice = Choice(rows.ravel(), first.ravel(), ends.ravel())
        plain, sparse = both(program, cpu, {"b": b, "m": m, "n": n}, inputs, choice)
        assert sparse.tobytes() == np.where(rows, plain, np.float32(0)).tobytes()

"""Each primitive on its edge cases: the reference's bits, and its hazards and no others."""

import itertools

import numpy as np
import pytest
from testkit.c_programs import FAST, SANITIZED, Batch
from testkit.fusion import Sketch, edge_values

from opplanner.ir import DType, Hazard, Prim, Range, pointwise, reduce_along, where
from opplanner.ir.ordering import scattered, sorting_order
from opplanner.ir.primitives import POINTWISE, REDUCTIONS, SCATTERS

pytestmark = pytest.mark.tools

DTYPES = [DType.I8, DType.U16, DType.I32, DType.I64, DType.U64, DType.F32, DType.F64]


def anything(sketch, dtype, shape):
    return sketch.input(dtype, shape, Range(dtype.lowest, dtype.highest, finite=False))


def operations(dtype):
    for prim in sorted(POINTWISE - {Prim.CAST, Prim.SELECT}):
        if dtype in prim.dtypes:
            yield lambda x, y, prim=prim: pointwise(prim, *(x, y)[: prim.arity])
    for target in DType:
        yield lambda x, y, target=target: x.cast(target)


def pairs(dtype):
    return [
        np.array(side, dtype.numpy)
        for side in zip(*itertools.product(edge_values(dtype), repeat=2), strict=True)
    ]


@pytest.mark.parametrize(
    "compiler", [SANITIZED, FAST, "clang -O2 -Wall -Wextra -Werror"], ids=["sanitized", "fast", "clang"]
)
def test_pointwise_bits(compiler, tmp_path):
    batch = Batch(tmp_path)
    for dtype in [*DTYPES, DType.F16, DType.BF16, DType.BOOL]:
        sketch, (x, y) = Sketch(), pairs(dtype)
        inputs = [anything(sketch, dtype, ["n"]) for _ in range(2)]
        with sketch.builder.excusing(*Hazard):
            program = sketch.program(*(operation(*inputs) for operation in operations(dtype)))
        kept = y != 0 if dtype.is_integer else slice(None)
        batch.add_program(f"all_{dtype}", program, [({"n": len(x[kept])}, [x[kept], y[kept]])])
    assert not any(trial.error for trial in batch.trials)
    batch.check(compiler)


def test_pointwise_hazards(tmp_path):
    """An input picks one result, so all the other hazards are selected away."""
    batch, rng = Batch(tmp_path), np.random.default_rng(0)
    for dtype in DTYPES:
        sketch = Sketch()
        x, y, choice = anything(sketch, dtype, []), anything(sketch, dtype, []), sketch.input("i64", [])
        outputs = []
        for number, operation in enumerate(operations(dtype)):
            with sketch.builder.at(f"step{number}"):
                result = operation(x, y)
                outputs.append(
                    where(
                        pointwise(Prim.EQ, choice, choice.constant(number)),
                        result,
                        x.constant(0, result.dtype),
                    )
                )
        program, operands = sketch.program(*outputs), np.stack(pairs(dtype), 1)
        cases = [
            ({}, [*map(np.array, rng.choice(operands)), np.array(number % len(outputs))])
            for number in range(150)
        ]
        batch.add_program(f"one_{dtype}", program, cases)
    assert len({trial.error.split()[0] for trial in batch.trials if trial.error}) >= 5
    batch.check(SANITIZED)


@pytest.mark.parametrize("dtype", [DType.I32, DType.I64, DType.U64, DType.F64])
def test_rows_fail_only_where_the_exact_result_does(dtype, tmp_path):
    batch, rng = Batch(tmp_path), np.random.default_rng(0)
    along = {
        **{prim: lambda x, _, prim=prim: reduce_along(prim, x, [1]) for prim in sorted(REDUCTIONS)},
        **{prim: lambda x, at, prim=prim: scattered(prim, x, at, 1, 2) for prim in SCATTERS},
        Prim.CUMSUM: lambda x, _: x.cumsum(1),
        Prim.MATMUL: lambda x, at: x @ (at - 1).cast(dtype).transpose((1, 0)),
        Prim.ARGSORT: lambda x, _: sorting_order(x * x, 1, False),
    }
    for prim, operation in along.items():
        if dtype in prim.dtypes:
            sketch = Sketch()
            with sketch.builder.at("row"):
                result = operation(anything(sketch, dtype, [1, "n"]), sketch.input("i64", [1, "n"]))
            values = np.concatenate([edge_values(dtype), np.array([1, 2, 3] * 4, dtype.numpy)])
            cases = [
                ({"n": n}, [rng.choice(values, (1, n)), rng.integers(-1, 3, (1, n))])
                for n in [0, 2, 3, 3, 4, 5] * 15
            ]
            batch.add_program(str(prim), sketch.program(result), cases)
    batch.check(SANITIZED)
